"""Reads outputs without a rollout."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress

from planwave.errors import PlanwaveError
from planwave.model.backend import Backend
from planwave.record.rollout_documents import Entry
from planwave.record.rollouts import Journal, new_rollout_id
from planwave.rollout.outputs import UpstreamOutputs
from planwave.rollout.spec import RolloutSpec
from planwave.system.concurrency import for_each
from planwave.vocabulary import Outputs


@contextmanager
def outputs_reader(spec: RolloutSpec, backends: Mapping[str, Backend]) -> Iterator[UpstreamOutputs]:
    """Its journal never gets a header, so no command takes it for a rollout."""
    journal = Journal(spec.config.home, new_rollout_id())
    journal.keep_local()
    try:
        with journal.owned():
            yield UpstreamOutputs(spec, backends, journal)
    finally:
        with suppress(PlanwaveError):
            journal.remove()


async def current_outputs(spec: RolloutSpec, backends: Mapping[str, Backend]) -> dict[str, Outputs | PlanwaveError]:
    """Of each selected workspace, in order, or why they cannot be read."""

    async def read(entry: Entry) -> tuple[str, Outputs | PlanwaveError]:
        try:
            return entry.name, await reader.to_show(entry.name)
        except PlanwaveError as error:
            return entry.name, error

    with outputs_reader(spec, backends) as reader:
        return dict(await for_each(spec.entries, read, spec.options.concurrency))
