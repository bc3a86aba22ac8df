"""What `--set-var` and `--set-terraform-version` cannot be used with."""

import re
from collections.abc import Iterator, Sequence

from planwave.environment.variables import credentials_in
from planwave.options import Options, Overrides
from planwave.vocabulary import Operation
from planwave.wording.text import some
from planwave.workspace import HcpSpec, Workspace

_EXACT_VERSION = re.compile(r"[0-9]+\.[0-9]+\.[0-9]+([-+][0-9A-Za-z.+-]+)?")
_VARIABLE_NAME = re.compile(r"[^\W\d][\w-]{0,127}")
_MOST_VALUE_BYTES = 256 * 1024
_OUTCOME_IS_UNSEEN = "does not see how a run ends, and so cannot keep a setting or put it back"
_GOES_BY_CODE = "selects by code, and would leave out workspaces whose setting differs"


def setting_conflicts(options: Options, overrides: Overrides) -> list[str]:
    """Those that show before any workspace is known."""
    if not (flag := _flag_given(overrides)):
        return []
    problems = [
        f"{flag} cannot be used with {other}, which {why}."
        for is_given, other, why in (
            (options.operation is Operation.DESTROY, "`destroy`", "can take a variable with --var"),
            (options.operation is Operation.DRIFT, "`drift`", "compares what is set now; `plan` previews a setting"),
            (options.no_wait, "--no-wait", _OUTCOME_IS_UNSEEN),
            (options.changed, "--changed", _GOES_BY_CODE),
            (options.since is not None, "--since", _GOES_BY_CODE),
        )
        if is_given
    ]
    if overrides.set_var and options.refresh_only:
        problems.append("--refresh-only changes no resource, so --set-var would leave its value unapplied.")
    if overrides.set_var and options.target:
        problems.append("--target plans only some resources, so --set-var would leave its value unapplied to the rest.")
    version = overrides.set_terraform_version
    if version is not None and not _EXACT_VERSION.fullmatch(version):
        problems.append(
            f"--set-terraform-version takes one exact version, such as 1.9.8, not {version!r}. With a constraint, "
            "later waves could get another version than the canaries."
        )
    return problems + [f"--set-var {name}: {each}" for name in overrides.set_var for each in _faults(name, overrides)]


def _faults(name: str, overrides: Overrides) -> Iterator[str]:
    text = overrides.set_var[name]
    if not _VARIABLE_NAME.fullmatch(name):
        yield "a variable's name has up to 128 letters, digits, underscores and dashes, and starts with no digit."
    if len(text.encode()) > _MOST_VALUE_BYTES:
        yield "HCP Terraform takes no value of more than 256 KB."
    if name in overrides.var:
        yield "--var has it too. Drop one of the two."
    if credentials_in({name: text}):
        yield (
            "by its name this is a secret, and it would be shown in the workspace, the run and the report. "
            "Set it in HCP Terraform, as a sensitive variable."
        )


def selection_conflicts(workspaces: Sequence[Workspace], overrides: Overrides) -> list[str]:
    if not (flag := _flag_given(overrides)):
        return []
    problems = []
    if local := [each.name for each in workspaces if not isinstance(each.spec, HcpSpec)]:
        problems.append(
            f"{some(local, 10)}: {flag} is for HCP Terraform workspaces, and these would run without it. Use --exclude."
        )
    for name in overrides.set_var:
        if passed := [w.name for w in workspaces if isinstance(w.spec, HcpSpec) and name in (*w.vars, *w.inputs)]:
            problems.append(
                f"{some(passed, 10)}: the fleet file passes {name} to each run, which would override what --set-var "
                "stores. Change it in the fleet file, or remove it there."
            )
    return problems


def _flag_given(overrides: Overrides) -> str | None:
    if overrides.set_var:
        return "--set-var"
    return None if overrides.set_terraform_version is None else "--set-terraform-version"
