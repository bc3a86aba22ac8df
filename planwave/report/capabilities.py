"""What `validate` prints about a service."""

from planwave.model.capabilities import ServerCheck, Support
from planwave.report.terminal import Line, table_lines

_STYLES = {Support.YES: "green", Support.PARTLY: "yellow", Support.NO: "red", Support.UNKNOWN: "dim"}


def server_check_lines(check: ServerCheck) -> list[Line]:
    version = f", API {check.api_version}" if check.api_version else ""
    limit = f"{check.requests_per_second} requests a second" if check.requests_per_second else "no announced rate limit"
    rows: list[Line] = []
    for each in check.capabilities:
        rows.append([each.title, (each.support, _STYLES[each.support]), each.detail or ""])
        if each.without and each.support is not Support.UNKNOWN:
            rows.append(["", "", f"Without it: {each.without}"])
    return [
        [],
        [(f"{check.host} is {check.server}{version}, with {limit}.", "bold")],
        [f"Organization {check.organization}; {check.token_kind} token from {check.token_source}."],
        [f"Nothing was changed. Reads were tried in {', '.join(check.sample) or 'no workspace'}."],
        *table_lines(("CAPABILITY", "WORKS", "NOTE"), rows),
        [],
    ]
