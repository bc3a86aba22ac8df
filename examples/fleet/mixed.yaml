# The fleet of planwave.yaml, with a check and three HCP Terraform workspaces that take its outputs.
# The address comes from TFE_ADDRESS, which `planwave demo` points at the simulator.
version: 1

hcp: {organization: acme}

rollout:
  concurrency: 6
  waves: [1, 50%, 100%]
  check: [sh, health-check.sh]
  on_failure: rollback

defaults:
  vars: {owner: platform}

workspaces:
  # Foundations
  - name: network
    path: stacks/network
    tags: [foundation]
  - name: dns
    path: stacks/dns
    tags: [foundation]
  - name: identity
    path: stacks/identity
    tags: [foundation]

  # Platform
  - name: certificates  # follows dns, whose state it reads
    path: stacks/certificates
    tags: [platform]
  - name: cluster
    path: stacks/cluster
    inputs: {subnets: network.subnets, role_id: identity.role_id}
    tags: [platform]
  - name: database
    path: stacks/database
    inputs: {vpc_id: network.vpc_id}
    tags: [platform, data]
  - name: queue
    path: stacks/queue
    inputs: {vpc_id: network.vpc_id}
    tags: [platform, data]
  - name: storage
    path: stacks/storage
    inputs: {role_id: identity.role_id}
    tags: [platform, data]

  # Applications. The three app workspaces share one folder.
  - name: app-staging
    path: stacks/app
    workspace: staging
    vars: {region: eu-north}
    inputs:
      cluster_id: cluster.cluster_id
      database_host: database.host
      database_password: database.password
    tags: [app, staging]
  - name: app-eu
    path: stacks/app
    workspace: eu
    vars: {region: eu-west}
    inputs:
      cluster_id: cluster.cluster_id
      database_host: database.host
      database_password: database.password
    tags: [app, prod]
  - name: app-us
    path: stacks/app
    workspace: us
    vars: {region: us-east}
    inputs:
      cluster_id: cluster.cluster_id
      database_host: database.host
      database_password: database.password
    tags: [app, prod]
  - name: jobs
    path: stacks/jobs
    inputs: {cluster_id: cluster.cluster_id, queue_id: queue.queue_id}
    tags: [app, prod]

  # In front of the applications
  - name: cdn
    path: stacks/cdn
    inputs:
      eu_origin: app-eu.url
      us_origin: app-us.url
      bucket_id: storage.bucket_id
      certificate_id: certificates.certificate_id
    tags: [edge, prod]
  - name: monitoring
    path: stacks/monitoring
    inputs: {eu_url: app-eu.url, us_url: app-us.url}
    depends_on: [jobs]
    tags: [prod]

  # On HCP Terraform
  - hcp: sim-billing
    inputs: {vpc_id: network.vpc_id}
  - hcp: sim-edge-eu
    inputs: {origin: app-eu.url}
  - hcp: sim-edge-us
    inputs: {origin: app-us.url}
