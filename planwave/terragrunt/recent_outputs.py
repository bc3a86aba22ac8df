"""The outputs that a rollout has just seen, so that Terragrunt need not start an engine to ask for them again."""

import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from planwave.model import Outputs
from planwave.terragrunt.call import EngineCall, Launch
from planwave.terragrunt.known_answers import STATE_VARIABLES, KnownOutputs
from planwave.values import as_exact_json, exact_value

_FRESH_SECONDS = 60.0  # after that, somebody may well have changed the state by hand


@dataclass(frozen=True, repr=False)
class _Seen:
    launch_env: Mapping[str, str]
    known: KnownOutputs
    at: float = field(default_factory=time.monotonic)


class RecentOutputs:
    """By unit's folder."""

    def __init__(self) -> None:
        self._seen: dict[Path, _Seen] = {}

    def forget(self, unit: Path) -> None:
        self._seen.pop(unit, None)

    def note(self, launch: Launch, call: EngineCall, outputs: Outputs | None) -> None:
        """Keeps only what is just as `output -json` would say it."""
        self._seen = {
            folder: seen for folder, seen in self._seen.items() if _is_fresh(seen) and folder != launch.folder
        }
        if not outputs or any(output.withheld or output.type is None for output in outputs.values()):
            return
        answer = {
            name: {"sensitive": output.sensitive, "type": output.type, "value": exact_value(output)}
            for name, output in outputs.items()
        }
        state_env = {name: call.env.get(name, launch.env.get(name, "")) for name in STATE_VARIABLES}
        self._seen[launch.folder] = _Seen(launch.env, KnownOutputs(call.folder, state_env, as_exact_json(answer)))

    def answers(self, units: Iterable[Path], launch_env: Mapping[str, str]) -> list[KnownOutputs]:
        """With another environment, the engine might read another state."""
        found = filter(None, map(self._seen.get, units))
        return [seen.known for seen in found if _is_fresh(seen) and seen.launch_env == launch_env]


def _is_fresh(seen: _Seen) -> bool:
    return time.monotonic() - seen.at < _FRESH_SECONDS
