"""The API's endpoints. Paths are beneath the API base."""

from planwave.simulator.routes import checks, runs, service, workspaces

ENDPOINTS = [*service.routes, *workspaces.routes, *runs.routes, *checks.routes]
