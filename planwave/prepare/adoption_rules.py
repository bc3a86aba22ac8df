"""For `--adopt-waiting`: the flags that it rules out."""

from planwave.option_parsing import flag_for
from planwave.options import Options, Overrides

_SHAPE_A_RUN = ("var", "set_var", "set_terraform_version", "target", "replace", "upgrade", "message")
_CONFIRM_OTHERWISE = ("manual_confirm", "no_wait")
_SELECT_BY_CODE = ("changed", "since")


def adoption_conflicts(options: Options, overrides: Overrides) -> list[str]:
    if not options.adopt_waiting:
        return []
    given = options.given() | overrides.given()
    reasons = {
        _SHAPE_A_RUN: "creates no run, and a waiting run cannot be changed",
        _CONFIRM_OTHERWISE: "has planwave confirm each run and follow it",
        _SELECT_BY_CODE: "selects the workspaces in which a run waits",
    }
    return [
        f"--adopt-waiting {reason}, so it cannot be used with {flag_for(name)}. Drop one of the two."
        for names, reason in reasons.items()
        for name in names
        if given.get(name)
    ]
