"""Has Terragrunt make a unit ready for one command, and judges what it made before the engine may run."""

import asyncio
import contextlib
import json
import logging
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Self

from pydantic import JsonValue

from planwave.environment.variables import credentials_in
from planwave.errors import BadInput, RunEnded
from planwave.modules import provider_cache
from planwave.modules.module_reader import parse as parse_now
from planwave.modules.parse import parse
from planwave.specs.module import ParsedModule
from planwave.specs.unit import CACHE_FOLDER, HOOKS, RenderedUnit, UnitSpec
from planwave.states.unit_cache import cached_files, keeping_states
from planwave.terragrunt import remote_source
from planwave.terragrunt.call import EngineCall, Launch, TerragruntCall, TerragruntCalls
from planwave.terragrunt.config.arguments import extra_flags, extra_variables
from planwave.terragrunt.config.by_command import decides_plan
from planwave.terragrunt.config.files import digest_of_files
from planwave.terragrunt.config.rendering import documents_in, read_rendered
from planwave.terragrunt.dependencies import Fetched, fetched_for, refuse_missing
from planwave.terragrunt.known_outputs import KnownOutputs
from planwave.terragrunt.program import choose_terragrunt, terragrunt_environment
from planwave.terragrunt.turns import turn
from planwave.terragrunt.working_folder import note_place, noted_place, place_of, workspace_of
from planwave.tofu.engine.version import platform_of
from planwave.tofu.launcher import LocalSetup
from planwave.tofu.running.run_dir import RunDirectory
from planwave.tofu.settings.variables import Variables, declares, sensitive_values
from planwave.tofu.state.reading import outputs_in_answer
from planwave.tofu.target import Target
from planwave.vocabulary import LogLine, Outputs
from planwave.wording.suggestions import did_you_mean
from planwave.workspace import Workspace, spec_of

READ_MARKER = "-planwave-read"  # tells our own `output` from those that fetch a dependency's; no engine sees it
APPLY_MARKER = "-planwave-apply"
_OF_APPLY_ALONE = ("-auto-approve",)


@dataclass(frozen=True, repr=False)
class UnitSetup(LocalSetup):
    """What all runs on this machine share, with what only units need."""

    known_outputs: KnownOutputs = field(default_factory=KnownOutputs)


@dataclass(repr=False)
class UnitPreparer:
    """For one attempt, or one reading of the state."""

    setup: UnitSetup
    workspace: Workspace
    unit: UnitSpec
    launch: Launch
    calls: TerragruntCalls
    credentials: Mapping[str, str]
    inputs: Outputs
    text_vars: Mapping[str, str]

    @classmethod
    async def of(
        cls,
        setup: UnitSetup,
        workspace: Workspace,
        calls: TerragruntCalls,
        inputs: Outputs,
        text_vars: Mapping[str, str],
    ) -> Self:
        spec = spec_of(workspace)
        assert spec.unit is not None
        try:
            terragrunt, engine = await choose_terragrunt(spec.unit.settings), await setup.engines.engine_for(spec)
        except BadInput as error:
            raise RunEnded(calls.run_dir.redactor(" ".join(error.problems))) from error
        credentials = await setup.credentials(workspace, calls.run_dir)
        env, own = terragrunt_environment({**setup.secret_env, **spec.env, **credentials}), spec.unit.workspace
        # As by hand, a dependency is read in the unit's own workspace, unless the fleet gives it another.
        others = {folder: name or "default" for folder, name in spec.unit.upstream_workspaces if name != (own or "")}
        env |= {"TF_WORKSPACE": own} if own else {}
        launch = Launch(terragrunt, engine, spec.path, env, others, platform_of(engine) if spec.schema_cache else None)
        if not others:  # only the shim's Python chooses those
            launch = replace(launch, known=partial(setup.known_outputs.above, spec.unit))
        return cls(setup, workspace, spec.unit, launch, calls, credentials, inputs, text_vars)

    @property
    def run_dir(self) -> RunDirectory:
        return self.calls.run_dir

    @contextlib.asynccontextmanager
    async def prepared(
        self,
        name: str,
        arguments: Sequence[str],
        marker: str | None,
        last_check: Callable[[], None] | None = None,
        rehearsal: Path | None = None,
    ) -> AsyncIterator[Target]:
        """Terragrunt waits meanwhile. Start the engine's command of that name inside, and it goes on when that ends."""
        call = self.calls[name]
        self._learn_given_secrets()
        try:
            async with call.wanted():
                # A rehearsal takes place within the turn of its plan.
                async with contextlib.nullcontext() if rehearsal else self.turn(name):
                    with self._keeping_states(), provider_cache.own_init(self.launch.folder, self.setup.home / "data"):
                        await call.launch(self.launch, arguments, marker, last_check, rehearsal)
                        engine_call = await call.handed_over(self._log_gate(call))
                if engine_call:
                    target = await self.target(name, engine_call)
                    await call.look()
                    yield target
                    return
        except RunEnded:
            await call.follow()  # its error hooks
            raise
        raise await self._why_not_handed_over(call)

    async def fetch_again(self) -> None:
        if "plan" not in self.calls.names():
            place = noted_place(self.setup.home, self.workspace.identity)
            folders = self.launch.folder, Path(place.folder) if place else None
            async with self.turn("plan"):
                await asyncio.to_thread(remote_source.fetch_again, *folders, self.unit.rendered, self.launch.env)

    async def init(self, name: str, *flags: str) -> None:
        """Never with `-reconfigure`: the cache is also the user's, who may want to migrate a state."""
        call = self.calls[name]
        self._learn_given_secrets()
        async with self.turn(name):
            with self._keeping_states(), provider_cache.own_init(self.launch.folder, self.setup.home / "data"):
                await call.launch(self.launch, ["init", *flags])
                status = await call.finish(may_log=False)
        if status.code != 0:
            raise await self._why_not_handed_over(call)
        await asyncio.to_thread(self._learn_from_cache, call)
        await call.follow()

    def warn(self, text: str) -> None:
        self.run_dir.open_log("terragrunt-warning")([LogLine(self.run_dir.redactor(text), logging.WARNING)])

    def turn(self, name: str) -> contextlib.AbstractAsyncContextManager[None]:
        return turn(self.setup.home, spec_of(self.workspace).path, self.calls[name])

    async def target(self, name: str, call: EngineCall | None = None) -> Target:
        """Also in a later process, from what the shim wrote down."""
        if (call := call or self.calls[name].engine_call) is None:
            raise RunEnded(f"Terragrunt did not get as far as the {name}.", retryable=True)
        module = await parse(call.folder)
        variables, added = extra_variables(call.arguments), dict(call.env)
        if name == "apply" and (planned := self.calls[self.last_plan].engine_call):
            # The engine refuses values that differ from the saved plan's, as a new `timestamp()` would.
            variables = extra_variables(planned.arguments)
            fresh = {f"TF_VAR_{name}" for name, declared in module.variables.items() if declared.ephemeral}
            added = {key: value for key, value in added.items() if not key.startswith("TF_VAR_") or key in fresh}
            added = {key: value for key, value in planned.env.items() if key.startswith("TF_VAR_")} | added
        self._learn_inputs(module, call.folder, variables, call.env)
        spec = spec_of(self.workspace)
        if workspace := workspace_of(call, spec):
            added["TF_WORKSPACE"] = workspace
        flags = extra_flags(call.arguments, ["-destroy", READ_MARKER, APPLY_MARKER, *_OF_APPLY_ALONE])
        is_reading = call.arguments[0] == "output"
        if not is_reading and (unknown := [key for key in self.workspace.own_vars if not declares(module, key)]):
            fix = did_you_mean(unknown[0], module.variables) or "correct it or remove it"
            raise RunEnded(f"`vars` sets {unknown[0]!r}, which its module does not declare; {fix}")
        target = Target.prepare(
            replace(self.workspace, spec=replace(spec, path=call.folder, env=spec.env | added)),
            module,
            self.launch.engine,
            self.run_dir,
            self.setup.home,
            inputs={key: each for key, each in self.inputs.items() if not is_reading or declares(module, key)},
            text_vars=self.text_vars,
            secret_env=self.setup.secret_env,
            credentials=self.credentials,
        )
        encryption = {key: value for key, value in target.env.items() if key == "TF_ENCRYPTION"}
        return replace(
            target,
            env={**self.launch.env, **added, **encryption},
            extra_variables=variables,
            extra_flags=[flag for flag in flags if name != "apply" or not decides_plan(flag)],
            terragrunt_command=self.launch.by_hand,
        )

    @property
    def last_plan(self) -> str:
        return "plan-again" if self.run_dir.has("plan-again") else "plan"

    async def fetched(self, name: str, rendered: RenderedUnit, module: ParsedModule) -> Fetched:
        has_hooks = any(map(rendered.blocks, HOOKS))
        variables = None if has_hooks or module.problems else module.variables  # a hook gets every input
        seen = self.calls[name].outputs_seen()
        return await fetched_for(self.unit, rendered, seen, variables, self.launch.env, self._outputs_of)

    def note_place(self, name: str, rendered: RenderedUnit | None) -> None:
        call, spec = self.calls[name].engine_call, spec_of(self.workspace)
        assert call is not None
        place = place_of(call, spec, rendered)
        planned = self.calls[self.last_plan].engine_call if name == "apply" else None
        if planned and (planned.folder, place_of(planned, spec, None)) != (call.folder, place):
            raise RunEnded("The unit's source or state has changed since it was planned.", retryable=True)
        note_place(self.setup.home, self.workspace.identity, replace(place, state=self.run_dir.redactor(place.state)))

    async def note_outputs(self, target: Target) -> None:
        """Its readers' calls of Terragrunt will ask for them."""
        await asyncio.to_thread(self.setup.known_outputs.note, self.launch.folder, self.unit, target)

    async def rendered(self, *, anew: bool = False) -> RenderedUnit:
        """As it was listed, unless that failed or a file has been edited since. Anew, it has the real outputs."""
        unit, listed = self.unit, self.unit.rendered
        if not anew and listed and listed.files_digest == digest_of_files((*unit.config_files, *unit.read_files)):
            return listed
        call = self.calls[f"render-{len(self.calls.names())}"]
        with self._keeping_states():
            await call.render(self.launch)
            status = await call.follow()
        documents = list(documents_in((call.folder / "out").read_text(errors="replace")))
        if status.code != 0 or not documents:
            raise call.failure(status)
        rendered = await asyncio.to_thread(
            read_rendered, documents[-1], self.launch.folder, unit.config_files, unit.read_files, self.launch.env
        )
        needed = {*rendered.ordered_after, *(block.folder for block in rendered.dependencies if block.is_enabled)}
        if unknown := sorted(map(self.unit.name_of, needed - set(unit.upstream_folders))):
            raise RunEnded(
                f"It depends on {', '.join(unknown)}, which was not known when this rollout was put in order. "
                "See what `planwave list` says of it, and start a new rollout."
            )
        if rendered.engine != (listed.engine if listed else None) and rendered.engine != self.launch.engine.path.name:
            raise RunEnded("Its `terraform_binary` was not known when this rollout began. See `planwave list`.")
        return rendered

    def _keeping_states(self) -> contextlib.AbstractContextManager[None]:
        folder, noted = spec_of(self.workspace).path, noted_place(self.setup.home, self.workspace.identity)
        caches = [each / CACHE_FOLDER for each in (folder, *self.unit.upstream_folders)]
        return keeping_states(folder, caches + ([Path(noted.folder)] if noted else []))

    async def _outputs_of(self, folder: Path) -> Outputs:
        call = self.calls[f"output-{len(self.calls.names())}"]
        await call.launch(replace(self.launch, folder=folder), ["output", "-json"])
        if (status := await call.follow()).code != 0:
            raise call.failure(status, retryable=True)
        return outputs_in_answer((call.folder / "out").read_bytes()) or {}

    async def _why_not_handed_over(self, call: TerragruntCall) -> RunEnded:
        was_left = call.engine_call is not None
        if not was_left:
            # A hook may have printed an input, and only the module says which are sensitive.
            await call.finish(may_log=False)
            await asyncio.to_thread(self._learn_from_cache, call)
        status = await call.follow()
        if call.was_interrupted:
            return call.failure(status)
        if was_left:
            return RunEnded(f"The {call.name} never started.", retryable=True)
        if status.code == 0:
            return NotRun(f"Terragrunt ended without running the {call.name}. See its `exclude` and `errors` blocks.")
        refuse_missing(self.unit, call.outputs_seen(), call.error())
        return call.failure(status, retryable=status.code is None or call.may_pass_next_time())

    def _log_gate(self, call: TerragruntCall) -> Callable[[], bool]:
        """Hooks get the inputs, so their lines wait until we know which of those are sensitive."""
        rendered = self.unit.rendered
        modules = (
            [parse_now(folder) for folder in {self.launch.folder, rendered.source}]
            if rendered and rendered.source
            else []
        )
        is_open = self.run_dir.has("plan") or (bool(modules) and not any(map(_may_have_secrets, modules)))

        def may_log() -> bool:
            nonlocal is_open
            if not is_open and any(init.folder.is_relative_to(self.launch.folder) for init in call.inits):
                self._learn_from_cache(call)
                is_open = True
            return is_open

        return may_log

    def _learn_given_secrets(self) -> None:
        rendered, sensitive = self.unit.rendered, [each.value for each in self.inputs.values() if each.sensitive]
        by_name = {**spec_of(self.workspace).env, **(rendered.inputs if rendered else {})}
        backend = rendered.location.config if rendered and rendered.location else {}
        self.run_dir.learn(
            [*sensitive, *self.setup.secret_env.values(), *credentials_in(by_name), *credentials_in(backend)]
        )
        self.run_dir.learn_credentials(credentials_in(self.launch.env))

    def _learn_from_cache(self, call: TerragruntCall) -> None:
        for init in call.inits:
            self._learn_inputs(parse_now(init.folder), init.folder, (), init.env)
        if rendered := self.unit.rendered:
            cached = {path.parent for path in cached_files(self.launch.folder, self.unit.config_files[0].name)}
            for folder in cached | {self.launch.folder, rendered.source or self.launch.folder}:
                values = Variables(rendered.inputs)
                self.run_dir.learn(
                    list(sensitive_values(parse_now(folder), values, self.launch.env, rendered.var_files))
                )

    def _learn_inputs(
        self, module: ParsedModule, folder: Path, variables: Sequence[str], env: Mapping[str, str]
    ) -> None:
        given = [flag.split("=", 1) for flag in variables if "=" in flag]
        files = [folder / value for flag, value in given if flag == "-var-file"]
        pairs = {
            f"TF_VAR_{value.partition('=')[0]}": value.partition("=")[2] for flag, value in given if flag == "-var"
        }
        for source in (env, pairs):
            secrets = list(sensitive_values(module, Variables(), source, files))
            self.run_dir.learn([*secrets, *map(_decoded, secrets)])


class NotRun(RunEnded):
    """Terragrunt succeeded without calling the engine."""


def _may_have_secrets(module: ParsedModule) -> bool:
    return bool(module.problems) or any(each.sensitive or each.ephemeral for each in module.variables.values())


def _decoded(value: JsonValue) -> JsonValue:
    """Terragrunt passes a list or a map as JSON, also to a variable with no type."""
    with contextlib.suppress(ValueError):
        if isinstance(value, str) and value.startswith(("[", "{")):
            decoded: JsonValue = json.loads(value)
            return decoded
    return None
