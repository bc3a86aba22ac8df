"""The file behind `--workspaces-from`: one name a line, a table with a name column, or a report."""

import csv
import io
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from planwave.errors import BadInput
from planwave.fleet_file.encoding import read_text
from planwave.fleet_file.limits import MAX_WORKSPACES
from planwave.model.saved_report import read_saved_report

_DELIMITERS = ",;\t|"
_HEADINGS = ("workspacename", "workspacenames", "workspace", "workspaces", "name", "names", "workspaceid")  # best first
_HEADER_WITHIN = 30  # rows

_Row = tuple[int, list[str]]


@dataclass(frozen=True)
class NameList:
    source: str
    names: dict[str, int]  # each with its line
    skipped: dict[str, int]  # the title and heading of a lone column, which only the fleet can tell from names


def read_names(path: Path) -> NameList:
    """A report may list nobody, as that of a pull request which touches no workspace does."""
    if path.suffix.lower() == ".json" and not _is_plain_list(path):
        report = read_saved_report(path, "--workspaces-from")
        return NameList(str(path), {row.name: 1 for row in report.workspaces}, {})
    return read_name_list(read_text(path), str(path))


def _is_plain_list(path: Path) -> bool:
    with suppress(BadInput):
        return not read_text(path).lstrip().startswith(("{", "[", '"'))
    return False


def read_name_list(text: str, source: str) -> NameList:
    # Comments go first, so that a quote in one cannot swallow the lines after it. "#," heads a column of numbers.
    text = re.sub(r"(?im)^[^\S\n]*(#(?![,;\t|]).*|sep=.)$", "", text)
    readings = [_rows(text, delimiter) for delimiter in _DELIMITERS]
    tables = [(found, rows) for rows in readings if (found := _find_header(rows))]
    if tables:
        (position, column), rows = min(tables, key=lambda table: table[0][0])
        result = NameList(source, _read_column(rows[position:], column, source), {})
    else:
        result = _read_plain(text, readings, source)
    if not result.names:
        raise BadInput(f"{source}: lists no workspace; write one name on each line")
    if len(result.names) > MAX_WORKSPACES:
        raise BadInput(f"{source}: more than the limit of {MAX_WORKSPACES:,} names; split it")
    return result


def _rows(text: str, delimiter: str) -> list[_Row]:
    """Rows that hold something. None at all if the quotes make no sense with this delimiter."""
    tidy = re.sub(rf'" +(?={re.escape(delimiter)}|$)', '"', text, flags=re.MULTILINE)
    reader = csv.reader(io.StringIO(tidy), delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        rows = [(reader.line_num, [_clean(cell) for cell in row]) for row in reader]
    except csv.Error:
        return []
    return [(line, cells) for line, cells in rows if any(cells)]


def _clean(cell: str) -> str:
    """Spreadsheets guard text such as 007 by writing ="007" or '007."""
    return re.sub(r"""^="(.*)"$|^'(.*?)'?$""", r"\1\2", cell.replace("\u200b", "").strip())


def _heading(cell: str) -> str:
    return re.sub(r"[\s_:-]", "", cell).casefold()


def _find_header(rows: list[_Row]) -> tuple[int, int] | None:
    """The row and the column of the name heading, in a table of several columns."""
    for position, (_, cells) in enumerate(rows[:_HEADER_WITHIN]):
        headings = [_heading(cell) for cell in cells]
        if sum(map(bool, cells)) > 1 and (best := next((h for h in _HEADINGS if h in headings), None)):
            return position, headings.index(best)
    return None


def _read_column(rows: list[_Row], column: int, source: str) -> dict[str, int]:
    header = rows[0][1]
    names: dict[str, int] = {}
    for line, cells in rows[1:]:
        if cells == header or all(re.fullmatch(r"(:?-+:?)?", cell) for cell in cells):
            continue
        if column >= len(cells) or not cells[column]:
            raise BadInput(f"{source}:{line}: nothing in the column {header[column]!r}; fill it in or remove the row")
        names.setdefault(cells[column], line)
    return names


def _read_plain(text: str, readings: list[list[_Row]], source: str) -> NameList:
    lines = {number: re.sub(r"\s#.*", "", line) for number, line in enumerate(text.split("\n"), 1)}
    cells = {number: _clean(line.strip().strip(_DELIMITERS).strip().strip('"')) for number, line in lines.items()}
    found = [(name, number) for number, name in cells.items() if name.strip("-=")]
    headings = [index for index, (name, _) in enumerate(found[:_HEADER_WITHIN]) if _heading(name) in _HEADINGS]
    start = headings[-1] + 1 if headings else 0
    split = {line for rows in readings for line, row in rows if sum(map(bool, row)) > 1}
    for name, number in found[start:]:
        if number in split and re.search(f"[{_DELIMITERS}]", name):
            raise BadInput(
                f"{source}:{number}: several columns, and none is headed `name` or `workspace`; "
                "add such a header, or write one name on each line"
            )
    return NameList(source, dict(found[start:]), dict(found[:start]))
