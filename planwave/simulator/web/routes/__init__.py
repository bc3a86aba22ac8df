"""The API's endpoints. Paths are beneath the API base."""

from planwave.simulator.web.routes import checks, configurations, runs, service, states, variables, workspaces

ENDPOINTS = [
    *service.routes,
    *workspaces.routes,
    *configurations.routes,
    *variables.routes,
    *states.routes,
    *runs.routes,
    *checks.routes,
]
