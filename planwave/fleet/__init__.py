"""The fleet file, discovery, selection and the dependency graph.

Exports load on first use, so that importing `planwave.fleet.home` costs nothing.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from planwave.fleet.checks import Findings, check_modules
    from planwave.fleet.loading import Fleet, load_fleet
    from planwave.fleet.resolving import Resolved, resolve

__all__ = ["Findings", "Fleet", "Resolved", "check_modules", "load_fleet", "resolve"]

_MODULES = {
    "Findings": "checks",
    "check_modules": "checks",
    "Fleet": "loading",
    "load_fleet": "loading",
    "Resolved": "resolving",
    "resolve": "resolving",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
