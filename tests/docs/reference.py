"""Writes docs/reference.md and the fleet file's JSON Schema from the code. `make reference` runs it.

The frame is reference.md.jinja. A field's meaning is the comment at the end of its line.
"""

import ast
import inspect
import json
import re
from collections import Counter, defaultdict
from enum import Enum
from functools import cache
from pathlib import Path
from pkgutil import resolve_name
from typing import Literal, get_args, get_origin

import jinja2
from pydantic import BaseModel

from flows.cli.app import make_app
from planwave.fleet_file.schema import json_schema
from planwave.wording.durations import format_duration

DOCS = Path(__file__).parents[2] / "docs"


def commands():
    app = make_app()
    return {
        name: (app[name], app[name].assemble_argument_collection(default_parameter=app.default_parameter))
        for name in app
        if not name.startswith("-")
    }


def flags_by_command():
    return {
        name: {each.name: each for each in arguments if each.name.startswith("--") and each.show}
        for name, (_, arguments) in commands().items()
    }


def quoted(names):
    return ", ".join(f"`{name}`" for name in names)


def table(headings, rows):
    lines = [headings, ["---"] * len(headings), *rows]
    return "\n".join(f"|{'|'.join(map(str, line))}|" for line in lines)


def command_table():
    rows = []
    for name, (command, arguments) in commands().items():
        given = [each for each in arguments if each.field_info.is_positional_only]
        usage = [name, *(each.name.upper() if each.required else f"[{each.name.upper()}]" for each in given)]
        rows.append([f"`{' '.join(usage)}`", inspect.getdoc(command.default_command).splitlines()[0]])
    return table(["Command", "What it does"], rows)


def flag_tables():
    """Under the headings of `--help`, and then those that have none."""
    groups = defaultdict(lambda: defaultdict(list))
    for command, flags in flags_by_command().items():
        for flag in flags.values():
            usage = " ".join(filter(None, [", ".join(flag.names), flag.parameter.metavar]))
            heading = flag.parameter.group[0].name.partition(" (")[0]
            is_own = heading in ("Parameters", "Which runs") or flag.name in ("--json", "--report")
            groups["Other flags" if is_own else heading][f"`{usage}`", flag.parameter.help].append(command)
    sections = []
    for heading, flags in sorted(groups.items(), key=lambda group: group[0] == "Other flags"):
        usual = Counter(map(tuple, flags.values())).most_common(1)[0][0]
        if heading == "Other flags":
            usual, intro = tuple(commands()), ""
        else:
            intro = f"For {', '.join(usual)}.\n\n"
        rows = [[*flag, difference(names, usual)] for flag, names in flags.items()]
        sections.append(f"### {heading}\n\n{intro}{table(['Flag', 'Meaning', 'Commands'], rows)}")
    return "\n\n".join(sections)


def difference(names, usual):
    more, fewer = [name for name in names if name not in usual], [name for name in usual if name not in names]
    if len(names) <= len(more) + len(fewer):
        return f"only {', '.join(names)}"
    return "; ".join(f"{word} {', '.join(each)}" for word, each in (("also", more), ("not", fewer)) if each)


@cache
def comments_in(owner):
    """By name, for each assignment in a class or a module."""
    lines = inspect.getsource(owner).splitlines()
    body = ast.parse("\n".join(lines)).body
    return {
        ast.unparse(node.target if isinstance(node, ast.AnnAssign) else node.targets[0]): comment[1]
        for node in (body if inspect.ismodule(owner) else body[0].body)
        if isinstance(node, ast.Assign | ast.AnnAssign)
        and (comment := re.match(r"\s*# (.*)", lines[node.end_lineno - 1][node.end_col_offset :]))
    }


def sentence(text):
    return text and f"{text[0].upper()}{text[1:]}."


def fields_of(model):
    fields = model.model_fields | model.model_computed_fields
    return {field.alias or name: field for name, field in fields.items() if not getattr(field, "exclude", False)}


def parts_of(annotation):
    """The values that it may have, or the fields of what it holds."""
    if get_origin(annotation) is Literal:
        return list(get_args(annotation))
    if inspect.isclass(annotation) and issubclass(annotation, Enum):
        return [each.value for each in annotation]
    if inspect.isclass(annotation) and issubclass(annotation, BaseModel):
        return list(fields_of(annotation))
    return next(filter(None, map(parts_of, get_args(annotation))), [])


def meaning(model, name, *, unfolds=True):
    ours = [each for each in model.__mro__ if each.__module__.startswith("planwave.")]
    comment = next((comments_in(each)[name] for each in ours if name in comments_in(each)), "")
    field = model.model_fields[name]
    parts = parts_of(field.annotation) if unfolds else []
    text = f"{sentence(comment).removesuffix('.')}: {quoted(parts)}." if comment and parts else sentence(comment)
    return text or quoted(parts)


def field_table(model, *, folded=()):
    """Fields whose names say all share the first row."""
    meanings = {name: meaning(model, name, unfolds=name not in folded) for name in fields_of(model)}
    rows = [[f"`{name}`", text] for name, text in meanings.items() if text]
    plain = quoted(name for name, text in meanings.items() if not text)
    return table(["Field", "Meaning"], [[plain, "As named."], *rows])


def default_of(field):
    if isinstance(field.default, float) and field.default:
        return format_duration(field.default)
    if isinstance(field.default, tuple):
        return ", ".join(field.default)
    return str(field.default).lower() if isinstance(field.default, str | int) and field.default else ""


def key_table(sections, elsewhere):
    """Keys that are also flags, and those whose names say all, share a row for each section."""
    rows = []
    for prefix, model in sections.items():
        rest = []
        for name, field in model.model_fields.items():
            if not prefix and (name in elsewhere or sections.keys() & {f"{name}.", f"{name}[]."}):
                continue
            if text := meaning(model, name, unfolds=name not in ("waves", "url")):
                rows.append([f"`{prefix}{name}`", text, default_of(field)])
            else:
                rest.append(name)
        rows += [[f"`{prefix}…`", quoted(rest), ""]] * bool(rest)
    return table(["Key", "Meaning", "Default"], rows)


def entry_table(kinds):
    rows = defaultdict(list)
    for name in dict.fromkeys(name for model in kinds.values() for name in model.model_fields):
        where = [kind for kind, model in kinds.items() if name in model.model_fields]
        text = next(filter(None, (meaning(kinds[kind], name, unfolds=name == "tofu") for kind in where)), "")
        rows[text or "As the flags.", difference(where, kinds) or "all"].append(name)
    return table(["Key", "Meaning", "In"], [[quoted(names), *rest] for rest, names in rows.items()])


def constants(owner):
    return [(getattr(owner, name), comment) for name, comment in comments_in(owner).items()]


def find(name):
    return resolve_name(f"planwave.{name}")


def document(name):
    """A link to a stored model, and its own fields."""
    model = find(name)
    fields = [field for field in fields_of(model) if field not in ("format", "revision")]
    return f"[{model.__name__}](../{model.__module__.replace('.', '/')}.py): {quoted(fields)}"


def pages():
    template = jinja2.Template(
        Path(__file__).with_name("reference.md.jinja").read_text("utf-8"),
        undefined=jinja2.StrictUndefined,
        keep_trailing_newline=True,
        trim_blocks=True,
    )
    reference = template.render(globals())
    return {DOCS / "reference.md": reference, DOCS / "planwave.schema.json": json.dumps(json_schema(), indent=1) + "\n"}


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, "utf-8")
