"""Prefect with no set-up. Importing this does not import Prefect, so a server can boot while the caller does that."""

from flows.server.api import Api, prefect_api
from flows.server.configured import configured_api_url
from flows.server.process import Server
from flows.server.tuning import tune_client

__all__ = ["Api", "Server", "configured_api_url", "prefect_api", "tune_client"]
