"""The simulator as tests use it: set the scene, act as somebody else, and observe. Safe from any thread."""

import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Literal, Self

from planwave.simulator import actions, diffs, tarballs
from planwave.simulator.clock import Clock, real_clock
from planwave.simulator.lifecycle import life_of
from planwave.simulator.script import Script
from planwave.simulator.settings import Settings
from planwave.simulator.state import Access, Actor, Configuration, RefusedConfirm, SimulatedRun, SimulatedWorkspace
from planwave.simulator.traffic import Exchange, Fault, Traffic
from planwave.simulator.variables import SimulatedVariable, SimulatedVariableSet
from planwave.simulator.web import includes
from planwave.simulator.web.app import App
from planwave.simulator.web.documents import Renderer
from planwave.simulator.web.links import Links
from planwave.simulator.web.server import BackgroundServer
from planwave.simulator.world import World

_SOMEBODY = "colleague"


class Simulator:
    """Serves HTTP inside `with`. Outside it, everything else works, and `app` answers in-process.

    Workspaces are given by name. A run is given as itself, by id, or by its workspace's name for the newest there.
    """

    def __init__(
        self,
        settings: Settings | None = None,
        *,
        clock: Clock | None = None,
        host: str = "127.0.0.1",
        port: int = 0,
        keep_requests: bool = True,
    ) -> None:
        self.settings = settings or Settings()
        self.token = self.settings.token
        self.organization = self.settings.organization
        self._world = World(self.settings, clock or real_clock(), life_of)
        self._traffic = Traffic(self.settings, keep_requests)
        self._links = Links()
        self._lock = threading.RLock()
        self._bind_to = host, port
        self.app = App(self._world, self._traffic, self._links, self._lock)

    def __enter__(self) -> Self:
        self._server = BackgroundServer(self.app, *self._bind_to)
        return self

    def __exit__(self, *exception: object) -> None:
        self._server.stop()

    @property
    def address(self) -> str:
        return self._links.api

    @property
    def api_url(self) -> str:
        return self.address + self.settings.api_base

    @property
    def archive_address(self) -> str:
        return self._links.archive

    @contextmanager
    def _now(self) -> Iterator[World]:
        with self._lock:
            self._world.advance()
            yield self._world
            self._world.advance()

    # Setting the scene

    def add_workspace(
        self,
        name: str,
        script: Script | Sequence[Script] | None = None,
        *,
        tags: Sequence[str] = (),
        project: str = "Default Project",
        execution_mode: Literal["remote", "agent", "local"] = "remote",
        auto_apply: bool = False,
        allow_destroy_plan: bool = True,
        structured_logs: bool = True,
        access: Access = "admin",
        configuration: Literal["uploaded", "processing", "missing"] = "uploaded",
        applied: bool = False,
        triggered_by: Sequence[str] = (),
        auto_apply_run_trigger: bool = False,
        working_directory: str = "",
        repository: str | None = None,
    ) -> SimulatedWorkspace:
        """Several scripts serve one run each, and the last repeats. A tag is `plain` or `key=value`."""
        with self._now() as world:
            if name in world.workspaces_by_name:
                raise ValueError(f"There is already a workspace named {name!r}")
            workspace = SimulatedWorkspace(
                id=world.new_id("ws"),
                name=name,
                project=world.project(project),
                scripts=[script] if isinstance(script, Script) else script or [Script()],
                created=world.now,
                tags=tuple(tag for tag in tags if "=" not in tag),
                bindings=dict(tag.split("=", 1) for tag in tags if "=" in tag),
                execution_mode=execution_mode,
                auto_apply=auto_apply,
                auto_apply_run_trigger=auto_apply_run_trigger,
                allow_destroy_plan=allow_destroy_plan,
                structured_logs=structured_logs,
                access=access,
                working_directory=working_directory,
                repository=repository,
                upstream=[world.workspaces_by_name[source] for source in triggered_by],
            )
            world.workspaces[workspace.id] = world.workspaces_by_name[name] = workspace
            for source in workspace.upstream:
                source.downstream.append(workspace)
            if configuration != "missing":
                world.add_configuration(workspace, "uploaded" if configuration == "uploaded" else "pending")
            if applied:
                diffs.seed_state(workspace, world.now)
            return workspace

    def tag_project(self, project: str, tags: Mapping[str, str]) -> None:
        """Its workspaces inherit these."""
        with self._now() as world:
            world.project(project).tags.update(tags)

    def set_variable(
        self,
        workspace: str,
        key: str,
        value: str,
        *,
        category: Literal["terraform", "env"] = "terraform",
        hcl: bool = False,
        sensitive: bool = False,
    ) -> SimulatedVariable:
        """Creates it, or replaces the one with that key and category."""
        with self._now() as world:
            variables = self.workspace(workspace).variables
            same = (each.id for each in variables.values() if (each.key, each.category) == (key, category))
            variable = SimulatedVariable(next(same, None) or world.new_id("var"), key, value, category, hcl, sensitive)
            variables[variable.id] = variable
            return variable

    def add_variable_set(
        self,
        name: str,
        variables: Mapping[str, str],
        *,
        priority: bool = False,
        workspaces: Sequence[str] = (),
        projects: Sequence[str] = (),
        category: Literal["terraform", "env"] = "terraform",
        sensitive: bool = False,
    ) -> SimulatedVariableSet:
        """With neither workspaces nor projects, it is global."""
        with self._now() as world:
            added = SimulatedVariableSet(
                world.new_id("varset"),
                name,
                [
                    SimulatedVariable(world.new_id("var"), key, value, category, sensitive=sensitive)
                    for key, value in variables.items()
                ],
                priority,
                is_global=not (workspaces or projects),
                workspace_ids=[self.workspace(each).id for each in workspaces],
                project_ids=[world.project(each).id for each in projects],
            )
            world.variable_sets[added.id] = added
            return added

    def add_token(
        self,
        kind: Literal["user", "team", "organization"] = "user",
        access: Access = "admin",
        can_override: bool = True,
    ) -> str:
        with self._now() as world:
            token = f"{world.new_id(kind)}.atlasv1.simulated"
            world.actors[token] = Actor(f"{kind}{len(world.actors)}", kind, access, can_override)
            return token

    def set_script(self, workspace: str, script: Script) -> None:
        """For runs created from now on."""
        with self._now():
            self.workspace(workspace).scripts = [script]

    def finish_configuration(self, workspace: str) -> None:
        with self._now() as world:
            target = self.workspace(workspace)
            world.finish_upload(target.configuration or world.add_configuration(target, "pending"))

    def inject(self, fault: Fault) -> Fault:
        with self._now():
            self._traffic.faults.append(fault)
            return fault

    def hold(self, workspace: str, status: str) -> None:
        """Stop the workspace's runs as they enter this status. A held run is not confirmable."""
        with self._now():
            self.workspace(workspace).holds.add(status)

    def release(self, workspace: str, status: str | None = None) -> None:
        """Lift one hold, or all of the workspace's."""
        with self._now() as world:
            target = self.workspace(workspace)
            target.holds -= {status} if status else set(target.holds)
            for run in list(target.runs):
                if run.held and run.status not in target.holds:
                    world.wake(run)

    # Acting as somebody else. These raise `Refused` where the API would refuse.

    def queue_run(
        self, workspace: str, message: str = "Queued by hand", *, by: str = _SOMEBODY, **options: Any
    ) -> SimulatedRun:
        """Options are the API's attributes with underscores, such as `auto_apply=True`."""
        attributes = {"message": message} | {name.replace("_", "-"): value for name, value in options.items()}
        with self._now() as world:
            return world.create_run(self.workspace(workspace), Actor(by), attributes, source="tfe-ui")

    def push_commit(self, workspace: str, commit: str, message: str, by: str = _SOMEBODY) -> SimulatedRun:
        """Queue a run as a webhook from version control does."""
        with self._now() as world:
            target = self.workspace(workspace)
            configuration = world.add_configuration(target, "uploaded")
            configuration.commit, configuration.uploader = commit, Actor(by)
            return world.create_run(
                target, Actor("webhook"), {"message": message}, configuration, source="tfe-configuration-version"
            )

    def upload(self, workspace: str, files: Mapping[str, str], *, speculative: bool = False) -> Configuration:
        """Starts no run."""
        with self._now() as world:
            configuration = world.add_configuration(self.workspace(workspace), "uploaded", speculative)
            configuration.archive = tarballs.pack(files)
            return configuration

    def set_commit(self, workspace: str, commit: str) -> None:
        """Makes it the workspace's default code. Starts no run."""
        with self._now() as world:
            world.add_configuration(self.workspace(workspace), "uploaded").commit = commit

    def confirm(self, run: SimulatedRun | str, by: str = _SOMEBODY) -> None:
        with self._now() as world:
            actions.confirm(world, self.run(run), Actor(by))

    def discard(self, run: SimulatedRun | str) -> None:
        with self._now() as world:
            actions.discard(world, self.run(run), Actor(_SOMEBODY))

    def cancel(self, run: SimulatedRun | str, force: bool = False) -> None:
        with self._now() as world:
            (actions.force_cancel if force else actions.cancel)(world, self.run(run), Actor(_SOMEBODY))

    def override(self, run: SimulatedRun | str) -> None:
        with self._now() as world:
            actions.override(world, self.run(run), Actor(_SOMEBODY))

    def lock(self, workspace: str, by: str = _SOMEBODY, reason: str | None = None, team: bool = False) -> None:
        with self._now():
            actions.lock(self.workspace(workspace), Actor(by, "team" if team else "user"), reason)

    def unlock(self, workspace: str) -> None:
        with self._now() as world:
            actions.unlock(world, self.workspace(workspace), Actor(_SOMEBODY), force=True)

    def backdate(self, run: SimulatedRun | str, seconds: float) -> None:
        """Move the run's creation, and its statuses so far, into the past."""
        with self._now():
            target = self.run(run)
            target.created -= seconds
            target.history = [(status, moment - seconds) for status, moment in target.history]

    # Observing. Workspaces and runs are the live records.

    def workspace(self, name: str) -> SimulatedWorkspace:
        with self._now() as world:
            return world.workspaces_by_name[name]

    def run(self, run: SimulatedRun | str) -> SimulatedRun:
        with self._now() as world:
            return (
                run if isinstance(run, SimulatedRun) else world.runs.get(run) or world.workspaces_by_name[run].runs[-1]
            )

    def runs(self, workspace: str | None = None) -> list[SimulatedRun]:
        """Oldest first."""
        with self._now() as world:
            return list(world.runs.values() if workspace is None else self.workspace(workspace).runs)

    def variables(self, workspace: str, category: str = "terraform") -> dict[str, str]:
        """The workspace's own, as they are stored."""
        with self._now():
            own = self.workspace(workspace).variables.values()
            return {each.key: each.value for each in own if each.category == category}

    def configurations(self, workspace: str) -> list[Configuration]:
        """Oldest first."""
        with self._now() as world:
            return [each for each in world.configurations.values() if each.workspace.name == workspace]

    def status(self, workspace: str) -> str | None:
        """Of the workspace's newest run, if it has one."""
        runs = self.runs(workspace)
        return runs[-1].status if runs else None

    def applies(self, workspace: str) -> int:
        """How many applies started there, whatever became of them."""
        return self.workspace(workspace).applies

    def snapshot(self, run: SimulatedRun | str, include: Sequence[str] = ()) -> dict[str, Any]:
        """What `GET runs/:id` would answer now."""
        with self._now() as world:
            view = Renderer(world, self._links, world.actors[self.token])
            return includes.single(view, self.run(run), view.run, includes.RUN, include)

    @property
    def refused_confirms(self) -> list[RefusedConfirm]:
        with self._now() as world:
            return list(world.refused_confirms)

    @property
    def peak_active(self) -> int:
        """The most runs created through the API that were queued or working at once."""
        with self._now() as world:
            return world.peak_active

    @property
    def requests(self) -> list[Exchange]:
        with self._lock:
            return list(self._traffic.api)

    @property
    def archive_requests(self) -> list[Exchange]:
        """Log reads, plan downloads and uploads."""
        with self._lock:
            return list(self._traffic.archive)

    @property
    def rate_limited(self) -> int:
        return self._traffic.totals["rate_limited"]

    @property
    def token_reached_archive(self) -> bool:
        return self._traffic.token_reached_archive

    def counters(self) -> dict[str, Any]:
        with self._now():
            return self.app.counters()
