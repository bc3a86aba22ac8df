"""Rollouts in the test's own process, with no Prefect."""

import asyncio
import itertools

from planwave.fleet_file.home import Home
from planwave.options import Options, Overrides, Settings
from planwave.prepare.spec import build_spec, check, keep_changed
from planwave.record.rollouts import Journal
from planwave.rollout.hooks import Hooks
from planwave.rollout.spec import RolloutConfig
from planwave.rollout.start import roll_out
from planwave.ui import Answer, Observer
from planwave.workspace import Edge, Origin, OutputRef, Workspace

_numbers = itertools.count(1)


def workspace(name, *after, inputs=None, edges=(), **fields):
    """`inputs` maps a variable to "WORKSPACE.OUTPUT"."""
    refs = {variable: OutputRef(*source.rsplit(".", 1)) for variable, source in (inputs or {}).items()}
    declared = [Edge(other, Origin.DEPENDS_ON) for other in after]
    declared += [Edge(ref.workspace, Origin.INPUTS) for ref in refs.values()]
    return Workspace(name, "scripted", f"state of {name}", inputs=refs, edges=(*declared, *edges), **fields)


class Person:
    """Answers each question with the next function; approves all once they run out."""

    def __init__(self, *answers):
        self.questions = []
        self._answers = list(answers)

    async def ask(self, question):
        self.questions.append(question)
        answer = self._answers.pop(0)(question) if self._answers else approve_all(question)
        return await answer if asyncio.iscoroutine(answer) else answer


def approve_all(question):
    return Answer(frozenset(row.name for row in question.rows))


class Rollout:
    """`workspaces` come upstreams first. Flags default to `apply --auto-approve` with no waiting between retries."""

    def __init__(
        self, home, backend, workspaces, *, selected=None, person=None, journal=None, file=None, observer=None, **flags
    ):
        home = home if isinstance(home, Home) else Home(home)
        overrides = Overrides(**{name: flags.pop(name) for name in flags.keys() & Overrides.model_fields.keys()})
        operation = flags.get("operation", "apply")
        automatic = operation in ("apply", "destroy") and not (
            person or flags.keys() & {"approve_from", "manual_confirm"}
        )
        defaults = {"operation": operation, "auto_approve": automatic, "backoff_min": 0, "backoff_max": 0}
        self.config = RolloutConfig(
            Options(**(defaults | {"fleet": home.folder} | flags)),
            home.folder,
            home,
            overrides,
            from_file=file or Settings(),
        )
        self.journal = journal or Journal(home, f"20260101-100000-{next(_numbers):06x}")
        self.hooks = Hooks(approver=person, observer=observer or Observer())
        self.stop = self.hooks.stop
        self._workspaces = {each.name: each for each in workspaces}
        self._backends = {each.backend: backend for each in workspaces}
        self._selected = selected or list(self._workspaces)

    async def run(self):
        selected, unsure = self._selected, set()
        if self.config.options.changed:
            selected, unsure = await keep_changed(self.config, self._workspaces, selected, self._backends)
            if self.journal.exists:
                wanted = {*selected, *(entry.name for entry in self.journal.header().workspaces)}
                selected = [name for name in self._selected if name in wanted]
        spec = build_spec(self.config, self._workspaces, selected, unsure)
        await check(spec, self._backends)
        self.report = await roll_out(spec, self._backends, self.journal, self.hooks)
        return self

    def start(self):
        return asyncio.create_task(self.run())

    def row(self, name):
        """As `status` would show it now; None before the rollout has begun."""
        rows = self.journal.report().workspaces if self.journal.exists else []
        return next((row for row in rows if row.name == name), None)

    def phase(self, name):
        return (row := self.row(name)) and row.phase

    @property
    def outcomes(self):
        return {row.name: row.outcome for row in self.report.workspaces}
