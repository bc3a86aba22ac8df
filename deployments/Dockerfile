# One image for the server, the workers and the command. Build it from the project's root:
#   docker build --file deployments/Dockerfile --tag planwave .
FROM python:3.11-slim

# git fetches module sources.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates git \
    && rm -rf /var/lib/apt/lists/*

RUN --mount=type=bind,target=/source \
    pip install --no-cache-dir --constraint /source/requirements.txt /source

# The OpenTofu that planwave pins, from conda-forge. Every worker must run the same version.
RUN XDG_CACHE_HOME=/opt python -c "import asyncio, os; \
from planwave.tofu.engine.program import PINNED_VERSION, install_opentofu; \
os.symlink(asyncio.run(install_opentofu(PINNED_VERSION)).path, '/usr/local/bin/tofu')" \
    && chmod -R a+rX /opt/planwave

COPY deployments/work-pool.json /etc/planwave/work-pool.json

# The records are private to one user, who must also be able to write to the fleet's folder.
ARG UID=1000
RUN useradd --create-home --uid "$UID" planwave \
    && install -d -o planwave -m 0700 /fleet /records /prefect
USER planwave
WORKDIR /fleet

ENV PLANWAVE_HOME=/records \
    PREFECT_HOME=/prefect \
    CHECKPOINT_DISABLE=1 \
    DO_NOT_TRACK=1 \
    PREFECT_SERVER_ANALYTICS_ENABLED=false \
    PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY=false \
    PREFECT_TELEMETRY_ENABLE_RESOURCE_METRICS=false

CMD ["planwave", "--help"]
