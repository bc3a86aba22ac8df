"""Which task runs hold each workspace's log, so that an artifact can link to them."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from uuid import UUID

from prefect.client.orchestration import get_client
from prefect.client.schemas.filters import FlowRunFilter, FlowRunFilterId
from prefect.client.schemas.sorting import TaskRunSort
from prefect.context import TaskRunContext

_LABELS = {"create": "start", "await_plan": "plan", "confirm": "approval", "await_apply": "apply"}
_WITH_ENGINE_OUTPUT = ("plan", "apply")
_PAGE, _MOST_PAGES = 200, 20

_current: ContextVar["TaskRunIndex | None"] = ContextVar("task_run_index", default=None)


class TaskRunIndex:
    def __init__(self) -> None:
        self._steps: dict[str, dict[str, UUID]] = {}  # of each workspace's last attempt

    @contextmanager
    def recording(self) -> Iterator[None]:
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)

    def add(self, workspace: str, step: str, task_run_id: UUID) -> None:
        """Replaces the entry, since another thread may be reading it."""
        before = {} if step == "create" else self._steps.get(workspace, {})
        kept = {label: each for label, each in before.items() if label in _WITH_ENGINE_OUTPUT}
        self._steps[workspace] = kept | {_LABELS[step]: task_run_id}

    def of(self, workspace: str) -> dict[str, UUID]:
        """By label: the plan, the apply, and the step that it got to."""
        return self._steps.get(workspace, {})

    async def add_earlier(self, flow_run_id: UUID) -> None:
        """A retry does not run again what has succeeded, so those logs are in the task runs of before."""
        earlier, of_run = TaskRunIndex(), FlowRunFilter(id=FlowRunFilterId(any_=[flow_run_id]))
        async with get_client() as client:
            for page in range(_MOST_PAGES):
                runs = await client.read_task_runs(
                    flow_run_filter=of_run, sort=TaskRunSort.EXPECTED_START_TIME_ASC, limit=_PAGE, offset=page * _PAGE
                )
                for run in runs:
                    step, _, label = run.name.partition(" ")
                    if step in _LABELS:
                        earlier.add(label.partition(" (attempt ")[0], step, run.id)
                if len(runs) < _PAGE:
                    break
        self._steps = earlier._steps | self._steps


def note_task_run(workspace: str) -> None:
    if (index := _current.get()) and (context := TaskRunContext.get()):
        index.add(workspace, context.task.name, context.task_run.id)
