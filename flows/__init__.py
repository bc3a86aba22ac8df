"""planwave's Prefect flows. They load on first use, so that commands which need no Prefect do not import it."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from flows.cleanup_flow import cleanup
    from flows.outcome import RolloutFailed
    from flows.rollout_flow import rollout

__all__ = ["RolloutFailed", "cleanup", "rollout"]

_MODULES = {"RolloutFailed": "outcome", "cleanup": "cleanup_flow", "rollout": "rollout_flow"}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        import_module("flows.shadowing").refuse_shadowed_packages()
        return getattr(import_module(f"flows.{_MODULES[name]}"), name)
