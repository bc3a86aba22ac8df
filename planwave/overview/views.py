"""The overview for a terminal, as Markdown and as HTML."""

from importlib.resources import files

from planwave.overview.sections import (
    Line,
    Section,
    counts_of,
    freezes_of,
    in_words,
    sections_of,
    title_of,
    waves_of,
)
from planwave.overview.standing import Overview, Status
from planwave.report import terminal
from planwave.report.markdown import code, paragraphs
from planwave.wording.durations import format_moment
from planwave.wording.text import some

_LINES_IN_A_TERMINAL = 20  # for each section
_LINES_IN_MARKDOWN = 100
_FEW_NAMES, _MOST_NAMES = 6, 1000  # for a line, and for a whole section

# A terminal's style, and a class of the report's style sheet.
_TONES = {
    Status.DAMAGED: ("bold magenta", "unknown"),
    Status.BLOCKED: ("bold magenta", "unknown"),
    Status.UNKNOWN: ("bold magenta", "unknown"),
    Status.FAILED: ("red", "failed"),
    Status.DRIFTED: ("cyan", "drifted"),
    Status.IN_USE: ("cyan", "preparing"),
    Status.BEHIND: ("yellow", "held"),
    Status.NEVER_APPLIED: ("yellow", "held"),
    Status.UNVERIFIED: ("yellow", "cancelled"),
    Status.SOAKING: ("blue", "no_changes"),
    Status.FROZEN: ("blue", "deferred"),
    Status.DESTROYED: ("dim", "skipped"),
    Status.REMOTE_CODE: ("green", "no_changes"),
    Status.CURRENT: ("green", "applied"),
}


def terminal_lines(overview: Overview) -> list[terminal.Line]:
    counts: list[terminal.Cell] = []
    for status, number in counts_of(overview).items():
        counts += [", ", (f"{number:,} {in_words(status)}", _TONES[status][0])]
    lines: list[terminal.Line] = [[(title_of(overview), "bold")], counts[1:]]
    lines += [[text] for text in (*waves_of(overview), *freezes_of(overview))]
    lines += [[(f"Warning: {text}", "yellow")] for text in overview.warnings]
    for section in (sections := sections_of(overview)):
        shown, rest = section.lines[:_LINES_IN_A_TERMINAL], section.lines[_LINES_IN_A_TERMINAL:]
        lines += [[], [(section.title, f"bold {_TONES[section.status][0]}"), (f": {section.meaning}", "dim")]]
        lines += _terminal_table(shown)
        if rest:
            lines.append([(f"  and {sum(len(line.names) for line in rest):,} more", "dim")])
    if any(len(section.lines[:_LINES_IN_A_TERMINAL]) < section.size for section in sections):
        lines += [[], [("For more names: --select shows some, and --report FILE.html all.", "dim")]]
    return lines


def _terminal_table(shown: list[Line]) -> list[terminal.Line]:
    """A note has a line of its own, so that the table stays narrow."""
    names = [some(line.names, 1) for line in shown]
    width, commit_width = max(map(len, names)), max(len(line.commit) for line in shown)
    lines: list[terminal.Line] = []
    for name, line in zip(names, shown, strict=True):
        lines.append([f"  {name:{width}}  {line.commit:{commit_width}}  {line.applied}  {line.by}".rstrip()])
        if line.note:
            lines.append([(f"    {line.note}", "dim")])
    return lines


def describe_counts(overview: Overview) -> str:
    return ", ".join(f"{number:,} {in_words(status)}" for status, number in counts_of(overview).items())


def render_markdown(overview: Overview) -> str:
    """Lists and no tables, which Prefect's UI would not wrap. Foreign text goes only in code."""
    notes, sections = (*waves_of(overview), *freezes_of(overview), *overview.warnings), sections_of(overview)
    # Long lists of names come last, where they bury no section.
    in_full = [
        f"- {in_words(section.status)}: {_markdown_item(line, len(line.names) * _MOST_NAMES // section.size)}"
        for section in sections
        for line in section.lines[:_LINES_IN_MARKDOWN]
        if len(line.names) > _FEW_NAMES
    ]
    page = paragraphs(
        f"## {title_of(overview, code)}",
        f"**{describe_counts(overview) or 'Nothing is selected'}.** As of {format_moment(overview.at)}.",
        "\n".join(f"- {code(note, 1000)}" for note in notes),
        *map(_markdown_section, sections),
        "\n".join(["### The names in the larger groups\n", *in_full]) if in_full else "",
    )
    return f"{page}\n"


def _markdown_section(section: Section) -> str:
    items = [f"- {_markdown_item(line, _FEW_NAMES)}" for line in section.lines[:_LINES_IN_MARKDOWN]]
    if rest := section.lines[_LINES_IN_MARKDOWN:]:
        items.append(f"- and {sum(len(line.names) for line in rest):,} more, which `--report FILE.html` lists")
    return paragraphs(f"### {section.title}: {section.meaning}", "\n".join(items))


def _markdown_item(line: Line, most_names: int) -> str:
    names = some([code(name) for name in line.names], max(most_names, _FEW_NAMES))
    facts = (
        line.commit and f"at {code(line.commit)}",
        line.by and f"by {code(line.by)}",
        line.applied and f"on {line.applied}",
    )
    about = "".join(f" {fact}" for fact in facts if fact) + (f": {code(line.note, 500)}" if line.note else "")
    return f"**{len(line.names):,} workspaces**{about}\n  - {names}" if line.names[1:] else names + about


def render_html(overview: Overview) -> str:
    from planwave.report.html import html_environment, style_sheet  # only HTML pays for importing Jinja

    template = html_environment().from_string((files(__package__) / "overview.html.jinja").read_text("utf-8"))
    return template.render(
        style=style_sheet(),
        title=title_of(overview),
        at=format_moment(overview.at),
        counts=counts_of(overview),
        waves=waves_of(overview),
        notices=[*freezes_of(overview), *overview.warnings],
        sections=sections_of(overview),
        words=in_words,
        tones={status: tone for status, (_, tone) in _TONES.items()},
    )


def render(overview: Overview, suffix: str) -> str:
    if suffix == ".json":
        return overview.model_dump_json(indent=2) + "\n"
    return render_html(overview) if suffix == ".html" else render_markdown(overview)
