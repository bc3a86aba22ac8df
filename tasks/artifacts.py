"""A flow run's artifacts. Each is best effort and bounded in time: the journal is the record."""

import asyncio
from collections.abc import Awaitable
from typing import TypeVar
from uuid import UUID

from prefect.artifacts import acreate_markdown_artifact, acreate_progress_artifact
from prefect.client.orchestration import get_client
from prefect.client.schemas.filters import ArtifactFilter, ArtifactFilterFlowRunId, ArtifactFilterKey
from prefect.client.schemas.objects import Artifact

from planwave.fleet_diff.review import FleetDiff
from planwave.model.report import Report
from planwave.report.facts.summary import count_shown_states, describe_states
from planwave.report.markdown import code, merged_diffs, outlier_section, render_markdown, shape_table, workspace_table
from planwave.report.rollout_page import RolloutPage, Surroundings

T = TypeVar("T")

OVERVIEW, _PROGRESS, _DIFFS = "overview", "progress", "diffs"
_AT_THE_END = ("summary", "failures", "shapes", "links")
# From any page that shows an artifact. It holds behind a proxy, and for a run whose own server had no UI.
UI_ROOT = "../.."
_PREFIX = "planwave-"
_NO_LONGER_ASKED = "Plans that were asked about earlier. They wait no more."
_CALL_SECONDS = 10.0
_MOST_DIFFS, _MOST_DIFF_LINES = 50, 200
_MOST_GROUPS, _MOST_LINKS, _MOST_NAMED = 100, 1000, 5


async def publish_markdown(name: str, description: str, markdown: str) -> UUID | None:
    return await _try(acreate_markdown_artifact(markdown, _PREFIX + name, description))


class RunArtifacts:
    """The artifacts that change in place. A retry is the same flow run, and so finds those of before."""

    def __init__(self, flow_run_id: UUID) -> None:
        self._flow_run_id = flow_run_id
        self.ids: dict[str, UUID] = {}
        self._may_exist: set[str] = set()  # sent, and never answered
        self._stale: list[UUID] = []
        self._has_taken_over = False

    async def take_over(self) -> bool:
        """Removes an earlier try's result, which would pass for this one's. True, once, if there was such a try."""
        if self._has_taken_over or (found := await _try(self._read(OVERVIEW, _PROGRESS, *_AT_THE_END))) is None:
            return False
        self._has_taken_over = True
        for artifact in found:
            name = str(artifact.key).removeprefix(_PREFIX)
            if name in _AT_THE_END or self.ids.setdefault(name, artifact.id) != artifact.id:
                self._stale.append(artifact.id)
        await self.remove_stale()
        return bool(found)

    async def remove_stale(self) -> None:
        self._stale = [each for each in self._stale if not await _try(_delete(each))]

    async def put(self, name: str, description: str, data: str | float) -> UUID | None:
        """Markdown, or a percentage. None if Prefect did not take it."""
        return await _try(self._put(name, description, data))

    async def renew(self, name: str, description: str, markdown: str) -> None:
        """As the latest version of its key, and in place of an earlier try's."""
        earlier = await _try(self._read(name)) or ()
        if await publish_markdown(name, description, markdown):
            self._stale += [artifact.id for artifact in earlier]
            await self.remove_stale()

    async def close_questions(self) -> None:
        for artifact in await _try(self._read(_DIFFS)) or ():
            if artifact.description != _NO_LONGER_ASKED:
                await _try(_update(artifact.id, description=_NO_LONGER_ASKED))

    async def _put(self, name: str, description: str, data: str | float) -> UUID:
        if name not in self.ids and name in self._may_exist and (found := await self._read(name)):
            self.ids[name] = found[0].id
        if name in self.ids:
            return await _update(self.ids[name], description=description, data=data)
        self._may_exist.add(name)
        if isinstance(data, str):
            self.ids[name] = await acreate_markdown_artifact(data, _PREFIX + name, description)
        else:
            self.ids[name] = await acreate_progress_artifact(data, _PREFIX + name, description)
        return self.ids[name]

    async def _read(self, *names: str) -> list[Artifact]:
        wanted = ArtifactFilter(
            flow_run_id=ArtifactFilterFlowRunId(any_=[self._flow_run_id]),
            key=ArtifactFilterKey(any_=[_PREFIX + name for name in names]),
        )
        async with get_client() as client:
            return await client.read_artifacts(artifact_filter=wanted)


async def publish_report(artifacts: RunArtifacts, report: Report, diff: FleetDiff, around: Surroundings) -> None:
    """Created only at the end, which automations may rely on. An artifact with nothing to say is left out."""
    overview = RolloutPage(report, around, diff)
    summary, overview_id = overview.summary, artifacts.ids.get(OVERVIEW)
    link = f"There is more in [the overview]({UI_ROOT}/artifacts/artifact/{overview_id})." if overview_id else ""

    async def publish(name: str, what: str, markdown: str) -> None:
        await publish_markdown(name, f"{what}\n\n{describe_states(summary.shown_counts)}\n\n{link}".rstrip(), markdown)

    await publish("summary", summary.title, render_markdown(report, diff, around.next_steps))
    if summary.causes:
        await publish("failures", "What did not succeed, by cause", overview.failures())
    if summary.shapes:
        merged = merged_diffs(summary.shapes, diff, _MOST_DIFFS, _MOST_DIFF_LINES)
        shapes = filter(None, (outlier_section(diff), shape_table(summary.shapes, _MOST_GROUPS), merged))
        await publish("shapes", "The plans, by their change", "\n\n".join(shapes))
    if linked := [row for row in report.workspaces if row.url]:
        await publish("links", "The runs in HCP Terraform", workspace_table(linked, report.operation, _MOST_LINKS))


class Progress:
    """One progress bar, sent only when it would look different."""

    def __init__(self, artifacts: RunArtifacts) -> None:
        self._artifacts = artifacts
        self._shown: tuple[float, str] | None = None

    async def show(self, report: Report) -> None:
        percent, words = now = _progress_of(report)
        if now != self._shown:
            self._shown = now if await self._artifacts.put(_PROGRESS, words, percent) else None


def _progress_of(report: Report) -> tuple[float, str]:
    rows = report.workspaces
    words = describe_states(count_shown_states(report)) or "nothing to do"
    if flagged := [code(row.name) for row in rows if row.needs_attention][:_MOST_NAMED]:
        words += f". Needs attention: {', '.join(flagged)}"
    return (100 * sum(row.is_finished for row in rows) // len(rows) if rows else 100), words


async def _update(artifact_id: UUID, **fields: object) -> UUID:
    """Not `update_artifact`, which would send the whole content again as an event."""
    async with get_client() as client:
        await client.request("PATCH", "/artifacts/{id}", path_params={"id": artifact_id}, json=fields)
    return artifact_id


async def _delete(artifact_id: UUID) -> UUID:
    async with get_client() as client:
        await client.delete_artifact(artifact_id)
    return artifact_id


async def _try(call: Awaitable[T]) -> T | None:
    try:
        return await asyncio.wait_for(call, _CALL_SECONDS)
    except Exception:
        return None
