"""Registers the commands, and turns errors into messages and exit codes."""

import atexit
import json
import shlex
import sys
from collections.abc import Sequence

from cyclopts import App, CycloptsError, Group, Parameter, UnknownOptionError, UnusedCliTokensError

from flows.cli import commands
from flows.cli.engine_arguments import pack
from flows.cli.exiting import HURRIED_SECONDS, deliver
from flows.runtime.shadowing import refuse_shadowed_packages
from planwave.errors import BadInput, PlanwaveError
from planwave.exit_codes import EXIT_BAD_INPUT, EXIT_CANCELLED, EXIT_FAILED
from planwave.report.streams import wait_for_stderr

_EXAMPLES = """Examples:
  planwave demo
  planwave plan stacks/
  planwave apply stacks/ --waves 1,10%,100%
  planwave apply --organization acme --tag prod --auto-approve
  planwave resume --auto-approve

Exit codes: 0 success, 1 failure, 2 changes found, 3 bad input, 130 cancelled."""

_GROUPS = {
    "Roll out": (commands.plan, commands.apply, commands.promote, commands.destroy, commands.drift),
    "Look": (
        commands.overview,
        commands.status,
        commands.logs,
        commands.history,
        commands.outputs,
        commands.list_,
        commands.validate,
        commands.graph,
    ),
    "Hold": (commands.freeze, commands.unfreeze),
    "Recover": (
        commands.rollback,
        commands.resume,
        commands.cancel,
        commands.exec_,
        commands.release,
        commands.cleanup,
        commands.prune,
    ),
    "Serve and try": (commands.serve, commands.simulate, commands.demo),
}


def make_app() -> App:
    app = App(
        name="planwave",
        help="Roll a Terraform or OpenTofu operation across many workspaces, on Prefect.",
        help_epilogue=_EXAMPLES,
        help_format="plaintext",
        version=_version,
        default_parameter=Parameter(negative=(), show_default=False),
        result_action="return_value",
    )
    for place, (title, members) in enumerate(_GROUPS.items()):
        group = Group(title, sort_key=place)
        for order, command in enumerate(members):
            app.command(command, group=group, sort_key=order, help_epilogue="")
    app.register_install_completion_command()
    about = Group("Options", sort_key=len(_GROUPS))
    for flag in ("--help", "--version", "--install-completion"):
        app[flag].group = about
    return app


def run_as_process() -> int:
    # For a traceback, and for what the exit handlers of libraries print: the first to be registered runs last.
    atexit.register(wait_for_stderr, HURRIED_SECONDS)
    return deliver(run(sys.argv[1:]))


def run(arguments: Sequence[str]) -> int:
    arguments = pack(arguments)
    try:
        refuse_shadowed_packages()
        return make_app()(list(arguments), exit_on_error=False, print_error=False) or 0
    except CycloptsError as error:
        return _print_errors([_explain_usage(error, arguments)], arguments, EXIT_BAD_INPUT)
    except BadInput as error:
        return _print_errors(error.problems, arguments, EXIT_BAD_INPUT)
    except PlanwaveError as error:
        return _print_errors([str(error)], arguments, EXIT_FAILED)
    except KeyboardInterrupt:
        return EXIT_CANCELLED
    except UnicodeEncodeError as error:
        return _print_errors([_explain_encoding(error)], arguments, EXIT_BAD_INPUT)


def _version() -> str:
    from importlib.metadata import version

    return version("planwave")


def _explain_usage(error: CycloptsError, arguments: Sequence[str]) -> str:
    command = " ".join(("planwave", *(error.command_chain or ())))
    listed = "flags" if error.command_chain else "commands"
    return f"{_cause(error, arguments)} `{command} --help` lists the {listed}."


def _cause(error: CycloptsError, arguments: Sequence[str]) -> str:
    if isinstance(error, UnusedCliTokensError):
        return (
            f"Too many arguments: {shlex.join(error.unused_tokens or ())}. Put a glob or a name with spaces in quotes, "
            "and repeat a flag for each of its values."
        )
    if isinstance(error, UnknownOptionError):
        known = {name for argument in error.argument_collection for name in argument.names}
        # Terraform's flags have one dash.
        if meant := [word for word in (f"-{word.partition('=')[0]}" for word in arguments) if word in known]:
            return f"Unknown option: {meant[0][1:]}. Write it with two dashes: {meant[0]}."
    return str(error)


def _explain_encoding(error: UnicodeEncodeError) -> str:
    """Names the characters alone, since the text around them may be a secret."""
    characters = ascii(error.object[error.start : error.end][:3])
    return (
        f"A path or setting holds {characters}, which cannot be written in {error.encoding}. "
        "Use UTF-8, and a UTF-8 locale such as LC_ALL=C.UTF-8, or set PYTHONUTF8=1."
    )


def _print_errors(problems: Sequence[str], arguments: Sequence[str], code: int) -> int:
    from planwave.wording.text import safe_lines

    for problem in problems:
        print("Error:", "\n".join(safe_lines(problem)), file=sys.stderr)
    if "--json" in arguments:
        print(json.dumps({"format": 1, "errors": list(problems)}, indent=1))
    return code
