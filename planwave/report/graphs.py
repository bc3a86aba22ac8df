"""A graph of workspaces or of resources, as Mermaid or DOT."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from planwave.wording.text import one_line

# All but plain words: Mermaid reads Markdown, HTML and icons in a label, and `direction TB` anywhere.
_MERMAID_SPECIAL = re.compile(r"[^\w ./,-]|(?<![^\W_])_|_(?![^\W_])|(?<=direction) |^[ -]|(?<=\d)\.(?= )")


class DrawnEdge(NamedTuple):
    source: str
    target: str
    label: str = ""


def render_mermaid(nodes: Iterable[str], edges: Sequence[DrawnEdge], notes: Iterable[str] = ()) -> str:
    ids = {name: f"n{index}" for index, name in enumerate(_all_nodes(nodes, edges))}
    lines = ["flowchart LR"]
    lines += [f"  {node}[{_mermaid_text(name)}]" for name, node in ids.items()]
    for source, target, label in edges:
        lines.append(f"  {ids[source]} -->{f'|{_mermaid_text(label)}|' if label else ''} {ids[target]}")
    # `%%{` opens a directive even inside a comment.
    lines += [f"  %% {one_line(note).replace('%{', '% {')}" for note in notes if one_line(note).strip()]
    return "\n".join(lines) + "\n"


def render_dot(nodes: Iterable[str], edges: Sequence[DrawnEdge], notes: Iterable[str] = ()) -> str:
    ids: dict[str, str] = {}
    taken = set()
    for name in _all_nodes(nodes, edges):
        shown = re.sub("^%", " %", one_line(name))  # Graphviz keeps a leading % for nodes without a name
        while shown in taken:  # names that differ only in control characters are still two nodes
            shown += " "
        taken.add(shown)
        ids[name] = _dot_text(shown)
    lines = ["digraph planwave {", "  rankdir=LR;", "  node [shape=box];"]
    lines += [f"  {node};" for node in ids.values()]
    for source, target, label in edges:
        lines.append(f"  {ids[source]} -> {ids[target]}{f' [label={_dot_text(label)}]' if label else ''};")
    lines += [f"  // {one_line(note)}" for note in notes]
    return "\n".join([*lines, "}"]) + "\n"


def _all_nodes(nodes: Iterable[str], edges: Sequence[DrawnEdge]) -> Iterable[str]:
    return dict.fromkeys([*nodes, *(name for source, target, _ in edges for name in (source, target))])


def _mermaid_text(text: str) -> str:
    escaped = _MERMAID_SPECIAL.sub(lambda match: f"#{ord(match[0])};", one_line(text) or " ")
    return f'"{escaped}"'


def _dot_text(text: str) -> str:
    escaped = one_line(text).replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;")
    return f'"{escaped}"'
