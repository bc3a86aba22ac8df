"""Writes a case as a fleet."""

import json
import re

from tests.differential.chains.cases import ENVIRONMENT_VARIABLE, OUTPUTS, SECRET
from tests.support.engines import terraform_binary, tofu_binary
from tests.support.modules import fleet_file
from tests.support.samples.previews import write
from tests.support.units import dependency, terragrunt_binary

_CHILD = """
variable "input" {}
variable "trigger" {}
resource "terraform_data" "main" {
  input            = var.input
  triggers_replace = var.trigger
}
"""
_ID = "terraform_data.main.id"
_OUTPUTS = {
    "id": _ID,
    "name": '"name-${GENERATION}"',
    "ids": "terraform_data.part[*].id",
    "all": f'{{ a = {{ id = {_ID}, port = 80 }}, b = {{ id = "fixed", port = 443 }} }}',
    "secret": f'"{SECRET}-${{DISGUISE({_ID})}}"',
}
_LOOPS = {"count": "length(UP.ids)", "for_each": "UP.all"}
_ITEMS = {"count": "UP.ids[count.index]", "for_each": "each.value.id"}
_NOT_EXPRESSIONS = ("type", "ignore_changes", "source", "backend", "create_before_destroy", "sensitive")


def state_file(root, name):
    return root / "states" / f"{name}.tfstate"


def write_fleet(case, root, reviewed, changed=None):
    """Both are like `constants`. Of the chain's own code and variables, only the victim's are `changed`."""
    values = reviewed | (changed or {})
    outputs = {
        "zone": {"value": values["zone"], "type": "string"},
        "order": {"value": values["order"], "type": ["list", "string"]},
    }
    write(root / "states", {"version": 4, "serial": 1, "lineage": "o", "outputs": outputs}, "outside.tfstate")
    entries = [_write_link(case, link, root, values if link is case.victim else reviewed) for link in case.links]
    if case.has_side:
        write(root / "fleet" / "side", f'output "side" {{ value = "{values["side"]}" }}\n{_backend(root, "side")}')
        entries.append(_entry(case, root / "fleet" / "side", "", {}))
    engine = tofu_binary() if case.engine == "tofu" else terraform_binary()
    keep = [{"name": "keep", "command": ["sh", "-c", f'cat > "{root}/$PLANWAVE_WORKSPACE-$PLANWAVE_OPERATION.json"']}]
    programs = {"tofu": {"binary": str(engine)}, "terragrunt": {"binary": str(terragrunt_binary())}}
    return fleet_file(root / "fleet", entries, policies=keep, **programs)


def _backend(root, name):
    return f'terraform {{\n  backend "local" {{ path = "{state_file(root, name)}" }}\n}}\n'


def _entry(case, folder, unit, settings):
    if case.way != "dependency":
        return {"path": folder.name, **settings}
    write(folder, unit, "terragrunt.hcl")
    return {"terragrunt": folder.name, "vars": settings.get("vars", {})}


def _write_link(case, link, root, values):
    folder, blocks = root / "fleet" / link.name, _blocks(link, root, values)
    used = json.dumps([body for _, body in blocks])
    read = {name: (link.upstream, name) for name in OUTPUTS if re.search(rf"UP\.{name}\b", used)}
    read |= {"side": ("side", "side")} if "SIDE" in used else {}
    inputs = {f"up_{name}": f"dependency.{up}.outputs.{output}" for name, (up, output) in read.items()}
    spelling = {"UP.": "var.up_", "SIDE": "var.up_side", "GENERATION": str(values["generation"])}
    spelling["DISGUISE"] = "tostring" if "id within a secret" in case.kinds else "sha1"
    upstreams = dict.fromkeys(up for up, _ in read.values())
    if case.way == "remote state":
        blocks += [_remote_state(root, up) for up in upstreams]
        whole = f"data.terraform_remote_state.{link.upstream}.outputs"
        blocks += [(("locals",), {"up": whole})] * (case.seed // 2 % 2) * bool(link.upstream in upstreams)
        spelling["UP."] = "local.up." if case.seed // 2 % 2 else f"{whole}."
        spelling["SIDE"] = "data.terraform_remote_state.side.outputs.side"
    else:
        for name in read:
            body = {"type": OUTPUTS.get(name, "string"), "sensitive": name == "secret"}
            blocks.append((("variable", f"up_{name}"), body))
    if case.way == "dependency" and "side" in read:
        # The two meet in Terragrunt, so the engine is given neither alone.
        inputs["up_side"] = f'dependency.{link.upstream}.outputs.id == "" ? "" : {inputs["up_side"]}'
    if "var.labelled" in used:
        blocks.append((("variable", "labelled"), {"type": "string"}))
        inputs["labelled"] = f'"${{dependency.{link.upstream}.outputs.id}}/${{get_env("{ENVIRONMENT_VARIABLE}")}}"'
    text = json.dumps(_as_json(blocks), indent=1) if link.is_json else "".join(_as_native(*each) for each in blocks)
    for marker, code in spelling.items():
        text = text.replace(marker, code)
    write(folder, text, "main.tf.json" if link.is_json else "main.tf")
    write(folder, _backend(root, link.name), "backend.tf")
    write(folder / "child", _CHILD)
    unit = "".join(map(dependency, upstreams)) + "".join(
        ["inputs = {\n", *map("%s = %s\n".__mod__, inputs.items()), "}\n"]
    )
    fed = {f"up_{name}": ".".join(source) for name, source in read.items() if case.way == "inputs"}
    return _entry(case, folder, unit, {"inputs": fed, "vars": {name: values[name] for name in ("size", "password")}})


def _remote_state(root, name):
    body = {"backend": "local", "config": f'{{ path = "{state_file(root, name)}" }}'}
    return ("data", "terraform_remote_state", name), body


def _blocks(link, root, values):
    """Each with its labels. In a body, a list is of nested blocks."""
    reads_pending = any("UP.id" in each.input.code for each in link.resources.values())
    trigger = "UP.id" if reads_pending else "GENERATION"
    keeps_its_input = [(("lifecycle",), {"ignore_changes": "all"})]
    blocks = [
        (("variable", "size"), {"type": "string"}),
        (("variable", "password"), {"type": "string", "sensitive": True}),
        (("locals",), {"word": json.dumps(values["word"])}),
        _remote_state(root, "outside"),
        (("resource", "terraform_data", "main"), {"triggers_replace": trigger}),
        (("resource", "terraform_data", "part"), {"count": "2", "triggers_replace": _ID}),
        (("resource", "terraform_data", "base"), {"input": '"base"', "blocks": keeps_its_input}),
        *((("output", name), {"value": code, "sensitive": name == "secret"}) for name, code in _OUTPUTS.items()),
    ]
    for name, each in link.resources.items():
        value = f"[{each.input.code}, {_ITEMS[each.repeats]}]" if each.repeats else each.input.code
        body = {"input": value} | ({each.repeats: _LOOPS[each.repeats]} if each.repeats else {})
        trigger = each.trigger.code if each.trigger else "null"
        if each.is_in_module:
            blocks.append((("module", name), body | {"source": "./child", "trigger": trigger}))
        else:
            lifecycle = [(("lifecycle",), {"create_before_destroy": each.creates_first})]
            blocks.append(
                (("resource", "terraform_data", name), body | {"triggers_replace": trigger, "blocks": lifecycle})
            )
    if link.has_blocks:
        content = [(("content",), {"filename": '"file-${source.key}"', "content": "source.value"})]
        sources = [(("dynamic", "source"), {"for_each": "concat(UP.ids, [local.word])", "blocks": content})]
        body = {"type": "zip", "output_path": f'"{root}/{link.name}.zip"', "blocks": sources}
        blocks.append((("resource", "archive_file", "main"), body))
    return blocks


def _as_native(labels, body):
    def spelled(name, value):
        is_bare = name == "ignore_changes" or labels[0] == "variable"
        return json.dumps(value) if isinstance(value, bool) or (name in _NOT_EXPRESSIONS and not is_bare) else value

    lines = [f"{name} = {spelled(name, value)}\n" for name, value in body.items() if name != "blocks"]
    lines += [_as_native(*inner) for inner in body.get("blocks", ())]
    return f"{' '.join([labels[0], *map(json.dumps, labels[1:])])} {{\n{''.join(lines)}}}\n"


def _as_json(blocks):
    document = {}
    for labels, body in blocks:
        place = document
        for label in labels:
            place = place.setdefault(label, {})
        place |= _as_json(body.get("blocks", ()))
        for name in body.keys() - {"blocks"}:
            place[name] = body[name] if name in _NOT_EXPRESSIONS else f"${{{body[name]}}}"
    return json.loads(json.dumps(document, sort_keys=True))
