"""Prefect's settings for wide rollouts, on the flow's side and on the server's."""

import os
from collections.abc import Mapping

from flows.server.cloud_limits import stated_limits
from flows.server.internals import silence_backlog_warning
from flows.server.user_settings import user_settings

CLIENT_SETTINGS = {
    "PREFECT_LOGGING_TO_API_BATCH_INTERVAL": "0.25",
    # The least that Prefect allows: the sooner heartbeats are missed, the sooner a killed run is marked Crashed.
    "PREFECT_FLOWS_HEARTBEAT_FREQUENCY": "30",
    "DO_NOT_TRACK": "1",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "PREFECT_TELEMETRY_ENABLE_RESOURCE_METRICS": "false",
}

# Each request costs both sides, and what is left is sent at the end.
UNWATCHED_CLIENT_SETTINGS = {"PREFECT_LOGGING_TO_API_BATCH_INTERVAL": "3"}

RUNNER_SETTINGS = {
    "PREFECT_RUNNER_POLL_FREQUENCY": "2",
    # A run that waits for approval keeps its place, and Prefect's five are soon taken.
    "PREFECT_RUNNER_PROCESS_LIMIT": "20",
    # The engines' output is in the UI and in the journal.
    "PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL": "ERROR",
}

SERVER_SETTINGS = CLIENT_SETTINGS | {
    # Unbatched, the server writes each event alone and falls far behind a wide rollout.
    "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_BATCH_SIZE": "500",
    "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_FLUSH_INTERVAL": "1",
    "PREFECT_SERVER_SERVICES_EVENT_PERSISTER_BATCH_SIZE": "500",
    "PREFECT_SERVER_LOG_RETRYABLE_ERRORS": "true",
    # A relative address lets the UI find the API under whatever name the browser used.
    "PREFECT_SERVER_UI_API_URL": "/api",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
    # A library of the server's would wrap each of its functions in type checks, which only warn.
    "PY_KEY_VALUE_DISABLE_BEARTYPE": "true",
}

PRIVATE_SERVER_SETTINGS = {
    # Saving a block registers its type, so only the UI's catalogue needs this.
    "PREFECT_SERVER_REGISTER_BLOCKS_ON_START": "false",
    # Left on, it would note the skipped registration as done, and a later server would skip it too.
    "PREFECT_SERVER_MEMOIZE_BLOCK_AUTO_REGISTRATION": "false",
    # The database may hold the user's automations. A server that lives for one command must not fire them.
    "PREFECT_SERVER_SERVICES_TRIGGERS_ENABLED": "false",
    "PREFECT_SERVER_EVENTS_STREAM_OUT_ENABLED": "false",
    "PREFECT_SERVER_LOGS_STREAM_OUT_ENABLED": "false",
    "PREFECT_SERVER_LOGS_STREAM_PUBLISHING_ENABLED": "false",
}

OLDER_NAMES = {
    "PREFECT_FLOWS_HEARTBEAT_FREQUENCY": "PREFECT_RUNNER_HEARTBEAT_FREQUENCY",
    "PREFECT_SERVER_LOG_RETRYABLE_ERRORS": "PREFECT_API_LOG_RETRYABLE_ERRORS",
    "PREFECT_SERVER_SERVICES_EVENT_PERSISTER_BATCH_SIZE": "PREFECT_API_SERVICES_EVENT_PERSISTER_BATCH_SIZE",
    "PREFECT_SERVER_UI_API_URL": "PREFECT_UI_API_URL",
}


def unless_set_by_user(defaults: Mapping[str, str]) -> dict[str, str]:
    theirs = {*user_settings(), *os.environ}
    return {name: value for name, value in defaults.items() if not theirs & {name, OLDER_NAMES.get(name)}}


def tune_client(*, has_ui: bool = True) -> None:
    """Call before importing Prefect. A setting that the user made, wherever Prefect would find it, stands."""
    stated_limits()  # A mistake in them is refused before anything starts.
    os.environ.update(unless_set_by_user(CLIENT_SETTINGS | ({} if has_ui else UNWATCHED_CLIENT_SETTINGS)))
    silence_backlog_warning()
