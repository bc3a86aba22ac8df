# A Prefect server on PostgreSQL, two workers in the work pool `tofu`, and `planwave serve`. See docs/prefect.md.
name: planwave

x-image: &image
  build:
    context: ..
    dockerfile: deployments/Dockerfile
    args:
      UID: ${PLANWAVE_UID:-1000}
  init: true

x-client: &client
  PREFECT_API_URL: http://server:4200/api
  PREFECT_API_AUTH_STRING: &auth ${PREFECT_AUTH:?set it to USER:PASSWORD for Prefect's UI and API}

# The same two paths wherever planwave runs.
x-shared: &shared
  - type: bind
    source: ${FLEET:?set it to the absolute path of your fleet's folder}
    target: /fleet
  - records:/records

services:
  database:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: prefect
      POSTGRES_DB: prefect
      POSTGRES_PASSWORD: &password ${POSTGRES_PASSWORD:?set it to a password for the database}
    volumes:
      - database:/var/lib/postgresql/data
    networks: [database]
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, prefect]
      interval: 2s
      retries: 60

  server:
    <<: *image
    restart: unless-stopped
    command: [prefect, server, start, --host, 0.0.0.0, --port, "4200"]
    environment:
      PREFECT_SERVER_API_AUTH_STRING: *auth
      PREFECT_API_AUTH_STRING: *auth
      PREFECT_API_URL: http://127.0.0.1:4200/api
      PREFECT_SERVER_UI_API_URL: /api
      PREFECT_SERVER_UI_STATIC_DIRECTORY: /tmp/prefect-ui
      PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT: "false"
      PREFECT_SERVER_DATABASE_DRIVER: postgresql+asyncpg
      PREFECT_SERVER_DATABASE_HOST: database
      PREFECT_SERVER_DATABASE_PORT: "5432"
      PREFECT_SERVER_DATABASE_NAME: prefect
      PREFECT_SERVER_DATABASE_USER: prefect
      PREFECT_SERVER_DATABASE_PASSWORD: *password
      # A lease that is kept in memory is lost in a restart, and its slot is then never freed.
      PREFECT_SERVER_CONCURRENCY_LEASE_STORAGE: prefect.server.concurrency.lease_storage.filesystem
      # Unbatched, the server falls far behind a wide rollout.
      PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_BATCH_SIZE: "500"
      PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_FLUSH_INTERVAL: "1"
      PREFECT_SERVER_SERVICES_EVENT_PERSISTER_BATCH_SIZE: "500"
    ports:
      - 127.0.0.1:4200:4200
    volumes:
      - server:/prefect
    networks: [default, database]
    depends_on:
      database: {condition: service_healthy}
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:4200/api/health')"]
      interval: 5s
      retries: 60

  create-pool:
    <<: *image
    command:
      [prefect, work-pool, create, tofu, --type, process, --overwrite, --base-job-template, /etc/planwave/work-pool.json]
    environment: *client
    depends_on:
      server: {condition: service_healthy}

  worker:
    <<: *image
    restart: unless-stopped
    command: [prefect, worker, start, --pool, tofu, --limit, "4", --install-policy, never]
    environment:
      <<: *client
      PREFECT_WORKER_QUERY_SECONDS: "1"
    # The engine's environment: cloud credentials and TF_VAR_ values. No other service sees them.
    env_file:
      - path: ${WORKER_ENV_FILE:-/dev/null}
    volumes: *shared
    deploy:
      replicas: 2
    depends_on:
      create-pool: {condition: service_completed_successfully}

  planwave:
    <<: *image
    restart: unless-stopped
    command: [planwave, serve, /fleet]
    environment:
      <<: *client
      PREFECT_UI_URL: http://127.0.0.1:4200
    volumes: *shared
    # A rollout that is asked to stop needs up to 30 s to end its runs and write its report.
    stop_grace_period: 45s
    depends_on:
      create-pool: {condition: service_completed_successfully}

networks:
  database:
    internal: true

volumes:
  database:
  server:
  records:
