"""A workspace's own credentials: the variables of `from_env`, and those that its `env_command` prints."""

import json
import os
import re
from collections.abc import Iterator, Mapping

from planwave.environment.variables import OWNED, credentials_in
from planwave.errors import RunEnded
from planwave.system.commands import Execution, is_runnable, run_command
from planwave.tofu.running.run_dir import RunDirectory
from planwave.workspace import EnvCommand, TofuSpec

_MOST_BYTES = 2**20
_LONGEST_MESSAGE = 600
_JSON_VALUE = re.compile(r':\s*"((?:[^"\\]|\\.)+)')


def credential_problems(name: str, spec: TofuSpec) -> Iterator[str]:
    """Why this machine could not get the workspace's credentials. Runs nothing."""
    yield from (f"{name}: {problem}" for problem in _unset_variables(spec))
    if command := spec.env_command:
        program = command.words[0]
        if not is_runnable(program, command.folder, spec.env.get("PATH")):
            yield (
                f"{name}: the env_command {program!r} is not an executable file. `env_command` is a program and its "
                f"arguments, such as [./assume-role.sh, prod], run in {command.folder}."
            )


def values_from_env(spec: TofuSpec) -> dict[str, str]:
    """Those that are set."""
    return {name: value for name, source in spec.from_env.items() if (value := os.environ.get(source))}


async def fetch_credentials(
    name: str, spec: TofuSpec, run_dir: RunDirectory, secret_env: Mapping[str, str]
) -> dict[str, str]:
    """Afresh at each call. The run masks them from then on, and stores none. Raises `RunEnded`."""
    if unset := list(_unset_variables(spec)):
        raise RunEnded(" ".join(unset))
    credentials = values_from_env(spec)
    run_dir.learn_credentials(list(credentials.values()))
    if spec.env_command:
        run_dir.learn_credentials(credentials_in(os.environ))
        run_dir.redactor.add([*secret_env.values(), *credentials_in(spec.env)])
        env = {**os.environ, **secret_env, **spec.env, **credentials, "PLANWAVE_WORKSPACE": name}
        printed = _variables_in(await _output_of(spec.env_command, env, run_dir))
        run_dir.learn_credentials(list(printed.values()))
        credentials |= printed
    return credentials


def _unset_variables(spec: TofuSpec) -> Iterator[str]:
    """A CI service gives an empty text for a secret that it does not have."""
    for name, source in spec.from_env.items():
        if not os.environ.get(source):
            state = "empty" if source in os.environ else "not set"
            yield f"`env` takes {name} from the environment variable {source}, which is {state}. Set it."


async def _output_of(command: EnvCommand, env: Mapping[str, str], run_dir: RunDirectory) -> str:
    def watch(execution: Execution) -> None:
        run_dir.refuse_if_discarded()  # how a stop reaches a worker that is about to apply
        if len(execution.out) > _MOST_BYTES:
            raise RunEnded(f"The env_command printed more than {_MOST_BYTES // 2**20} MiB.")

    try:
        done = await run_command(
            command.words,
            command.folder,
            env,
            timeout=command.timeout,
            as_one_stream=False,
            most_bytes=_MOST_BYTES + 1,
            watch=watch,
        )
    except OSError as error:
        raise RunEnded(f"Cannot run the env_command {command.words[0]!r}: {error.strerror}.") from None
    watch(done)
    printed, said = (each.decode("utf-8-sig", errors="replace") for each in (done.out, done.err))
    if done.code == 0:
        return printed
    # It may have got some credentials before it failed, and have repeated them in its message.
    run_dir.redactor.add_credentials([printed, *_JSON_VALUE.findall(printed)])
    message = " ".join(run_dir.redactor(said).split())[-_LONGEST_MESSAGE:]
    how = f"did not finish within its `env_command_timeout` of {command.timeout:g}s"
    how = how if done.code is None else f"exited with status {done.code}"
    raise RunEnded(f"The env_command {command.words[0]!r} {how}{f': {message}' if message else '.'}")


def _variables_in(printed: str) -> dict[str, str]:
    """No message quotes a value."""
    try:
        variables = json.loads(printed, parse_int=str, parse_float=str)
    except (ValueError, RecursionError):
        variables = None
    if not isinstance(variables, dict):
        raise RunEnded(
            'The env_command must print one JSON object, such as {"NAME": "value"}, and nothing else. '
            "Send other output to standard error."
        )
    for name, value in variables.items():
        if not name or "=" in name or not name.isprintable():
            raise RunEnded("The env_command printed a name that an environment variable cannot have.")
        if name in OWNED:
            raise RunEnded(f"The env_command may not set {name}. Use {OWNED[name]} instead.")
        if isinstance(value, bool):
            variables[name] = json.dumps(value)
        elif not isinstance(value, str) or re.search("[\0\ud800-\udfff]", value):
            raise RunEnded(f"The env_command must print text as the value of {name}.")
    return variables
