"""What one configuration file declares. Both syntaxes are first brought to the shape of the JSON one."""

import hashlib
import json
import re
from collections.abc import Iterator
from fractions import Fraction
from functools import lru_cache

from planwave.hcl import expressions as forms
from planwave.hcl.errors import HclSyntaxError
from planwave.hcl.json_syntax import Body, blocks, labelled, load_document
from planwave.hcl.source_text import decode_source
from planwave.hcl.syntax import Block, parse_file
from planwave.hcl.values import to_json
from planwave.model import Frozen

__all__ = ["STATE_SOURCES", "Body", "FileFacts", "blocks", "digest_of", "facts_of", "strings_in"]

STATE_SOURCES = ("terraform_remote_state", "tfe_outputs")
_STATE_ARGUMENTS = ("backend", "config", "workspace", "organization")
_STATE_READ = re.compile(
    r"\bdata\s*\.\s*(terraform_remote_state|tfe_outputs)\s*\.\s*([\w-]+)(?:\[[^\]]*\]|\.\*|\.[0-9]+)?"
    r'(?:\.(?:outputs|values|nonsensitive_values)(?:\.([\w-]+)|\["([\w-]+)"\]))?'
)
# By kind of block: how many labels it has, and the arguments that are converted.
_WANTED = {
    "variable": (1, ("sensitive", "ephemeral")),
    "output": (1, ("sensitive",)),
    "module": (1, ("source", "version")),
    "provider": (1, ()),
    "resource": (2, ("provider",)),
    "ephemeral": (2, ("provider",)),
    "data": (2, ("provider",)),
}
_RELATIVE_PATH = re.compile(r'"(\.\.?/[^"\n]*)')
_UNCLEAR_SOURCE = re.compile(r'\bsource"?\s*[=:]\s*+(?!"[^"\\$%\n]*")')


class FileFacts(Frozen):
    """Blocks keep only the arguments that were written, so that an override file can be laid on top."""

    variables: dict[str, Body] = {}
    outputs: dict[str, Body] = {}
    calls: dict[str, Body] = {}
    state_sources: dict[str, Body] = {}
    backend: tuple[str, Body] | None = None
    reads: dict[str, list[str]] = {}  # each state source's outputs in use; "" stands for any
    providers: list[str] = []
    required_providers: dict[str, Body] = {}
    top_level_names: list[str] = []  # in a .tfvars file, the variables that it sets
    settings_digest: str = ""  # of the `terraform` blocks
    values_digest: str = ""  # of what OpenTofu may evaluate during init
    problem: str | None = None
    possible_sources: list[str] | None = []  # with a problem: the local modules that it may call; None for any


@lru_cache(maxsize=4096)  # in memory only: even a backend's settings or a module's source can hold a secret
def facts_of(content: bytes, *, is_json: bool) -> FileFacts:
    try:
        text = decode_source(content)
        return _json_facts(text) if is_json else _native_facts(text.replace("\r\n", "\n"))
    except (ValueError, RecursionError) as error:
        return FileFacts(
            problem=_describe(error),
            settings_digest=hashlib.sha256(content).hexdigest(),
            possible_sources=_possible_sources(content),
        )


def digest_of(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()


def strings_in(value: object) -> Iterator[str]:
    pending = [value]
    while pending:
        item = pending.pop()
        if isinstance(item, str):
            yield item
        elif isinstance(item, dict):
            pending += [*item, *item.values()]
        elif isinstance(item, list | tuple):
            pending += item


def _describe(error: Exception) -> str:
    """Never quotes the file, which may hold a secret."""
    if isinstance(error, HclSyntaxError):
        return str(error)
    if isinstance(error, UnicodeError):
        return "it is not UTF-8 text"
    if isinstance(error, RecursionError):
        return "it is nested too deeply"
    line = f" at line {error.lineno}" if isinstance(error, json.JSONDecodeError) else ""
    return f"syntax not understood{line}"


def _possible_sources(content: bytes) -> list[str] | None:
    """However a file is broken, a call's source is a relative path in it, unless some source is no plain string."""
    text = content.decode(errors="replace").replace("\0", "")  # UTF-16 has a zero beside each ASCII character
    return None if _UNCLEAR_SOURCE.search(text) else _RELATIVE_PATH.findall(text)


def _json_facts(text: str) -> FileFacts:
    document = load_document(text)
    json.dumps(document, ensure_ascii=False).encode()  # refuses half of a surrogate pair, which no path can hold
    values = [document.get("variable"), document.get("locals")]
    return _summarize(document, list(strings_in(document)), document.get("terraform"), values)


def _native_facts(text: str) -> FileFacts:
    file = parse_file(text)
    document: Body = dict.fromkeys(file.attributes)
    settings, values = [], []
    for block in file.blocks:
        if block.kind == "terraform":
            settings.append(block.text)
        elif block.kind in ("variable", "locals"):
            values.append(block.text)
        elif block.kind == "module":
            values += [value.text for name, value in block.attributes.items() if name in ("source", "version")]
        _add_block(document, block, _wanted_body(block))
    return _summarize(document, [file.text], settings, values)


def _add_block(parent: Body, block: Block, body: Body) -> None:
    for label in reversed(block.labels):
        body = {label: body}
    if not isinstance(parent.get(block.kind), list):
        parent[block.kind] = []
    parent[block.kind].append(body)


def _wanted_body(block: Block) -> Body:
    body: Body = {}
    for inner in block.blocks if block.kind in ("terraform", "check") else ():
        if inner.kind in ("backend", "cloud", "data", "required_providers"):
            _add_block(body, inner, _wanted_body(inner) if inner.kind == "data" else _whole_body(inner))
    if block.kind not in _WANTED:
        return body
    label_count, names = _WANTED[block.kind]
    if len(block.labels) != label_count:
        raise block.error("a block has the wrong number of labels")
    attributes = block.attributes
    if block.kind == "data" and block.labels[0] in STATE_SOURCES:
        names = (*names, *_STATE_ARGUMENTS)
    if block.kind == "variable":
        body = {"default": None} if "default" in attributes else {}
        if "type" in attributes:
            body["type"] = re.sub(r'^"(\w+)"$', r"\1", attributes["type"].text)
    return body | {name: _as_json(attributes[name].expression) for name in names if name in attributes}


def _whole_body(block: Block) -> Body:
    body = {name: _as_json(attribute.expression) for name, attribute in block.attributes.items()}
    for inner in block.blocks:
        _add_block(body, inner, _whole_body(inner))
    return body


def _as_json(expression: forms.Expression) -> object:
    """Nothing is evaluated, not even a heredoc: a state's identity depends on which settings count as literal."""
    match expression:
        case forms.Constant(value):
            return _escape(value) if isinstance(value, str) else to_json(value)
        case forms.Unary("-", forms.Constant(int() | Fraction() as number)):
            return to_json(-number)
        case forms.TupleOf(items):
            return [_as_json(item) for item in items]
        case forms.ObjectOf(pairs):
            return {str(_as_json(key)): _as_json(item) for key, item in pairs}
        case forms.Template(parts, is_heredoc=False):
            return "".join(_escape(part) if isinstance(part, str) else _interpolation(part) for part in parts)
        case forms.Index(collection, key) if not isinstance(key, forms.Constant):
            return f"${{{forms.dotted_name(collection) or '...'}[...]}}"  # an instance of a provider, for one
    return _interpolation(expression)


def _escape(text: str) -> str:
    return text.replace("${", "$${").replace("%{", "%%{")


def _interpolation(expression: forms.Expression) -> str:
    return f"${{{forms.dotted_name(expression) or '...'}}}"


def _only(body: Body, *names: str) -> Body:
    return {name: body[name] for name in names if name in body}


def _summarize(document: Body, code: list[str], settings: object, values: object) -> FileFacts:
    checked_data = [check.get("data") for _, check in labelled(document.get("check"))]
    data = [pair for group in (document.get("data"), *checked_data) for pair in labelled(group)]
    return FileFacts(
        variables={
            name: _only(body, "type", "sensitive", "ephemeral") | ({"required": False} if "default" in body else {})
            for name, body in labelled(document.get("variable"))
        },
        outputs={name: _only(body, "sensitive") for name, body in labelled(document.get("output"))},
        calls={name: _only(body, "source", "version") for name, body in labelled(document.get("module"))},
        state_sources={
            f"data.{kind}.{name}": _only(body, *_STATE_ARGUMENTS)
            for kind, named in data
            if kind in STATE_SOURCES
            for name, body in labelled(named)
        },
        backend=_backend(document),
        reads=_reads(code),
        top_level_names=list(document),
        providers=_providers(document, data),
        required_providers={
            name: _only(each, "source", "version") if isinstance(each, dict) else {"version": each}
            for block in blocks(document.get("terraform"))
            for required in blocks(block.get("required_providers"))
            for name, each in required.items()
            if name != "//"
        },
        settings_digest=digest_of(settings) if settings else "",
        values_digest=digest_of(values),
    )


def _backend(document: Body) -> tuple[str, Body] | None:
    for settings in blocks(document.get("terraform")):
        for kind, body in [*labelled(settings.get("backend")), *labelled(_only(settings, "cloud"))]:
            workspaces = blocks(body.get("workspaces"))
            return kind, body | ({"workspaces": workspaces[0]} if workspaces else {})
    return None


def _reads(code: list[str]) -> dict[str, list[str]]:
    reads: dict[str, set[str]] = {}
    for text in code:
        if any(kind in text for kind in STATE_SOURCES):
            for kind, name, attribute, index in _STATE_READ.findall(text):
                reads.setdefault(f"data.{kind}.{name}", set()).add(attribute or index)
    return {address: sorted(outputs) for address, outputs in reads.items()}


def _providers(document: Body, data: list[tuple[str, Body]]) -> list[str]:
    """A resource's type implies its provider, with no declaration needed."""
    names = {name for name, _ in labelled(document.get("provider"))}
    for kind, named in [*data, *labelled(document.get("resource")), *labelled(document.get("ephemeral"))]:
        for _, body in labelled(named):
            names.add(re.split(r"[_.\[]", str(body.get("provider", kind)).strip("${}"))[0])
    return sorted(names - {"terraform"})
