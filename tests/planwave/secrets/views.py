"""Everything that a rollout shows or leaves in its records."""

from planwave.report.html import render_html
from planwave.report.markdown import render_markdown
from tests.support.units import rolled

TOKEN = 'variable "token" {}\n'


def write(folder, code):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "main.tf").write_text(code)


async def shown(site, operation="apply", **flags):
    """The rollout, with all of its text. The log is also what the terminal and Prefect get."""
    rollout = await rolled(site, operation, **flags)
    report = rollout.journal.report()
    diff = rollout.journal.fleet_diff(report.workspaces)
    files = [path for path in (site / ".planwave").rglob("*") if path.is_file() and "data" not in path.parts]
    views = [report.model_dump_json(), render_markdown(report, diff), render_html(report, diff)]
    rollout.text = "\n".join([*views, *(path.read_text(errors="replace") for path in files)])
    return rollout


def leaks(rollout, *parts):
    """Each in its context."""
    text = rollout.text.lower()
    return [text[max(0, at - 100) : at + 40] for part in parts if (at := text.find(part.lower())) >= 0]
