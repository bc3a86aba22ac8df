"""A Terragrunt tree as data, and its files before and after an edit."""

import posixpath
from dataclasses import dataclass, field

LIVE, REPOSITORY = "live", "repository"
NAMES = ("network", "database", "service")  # a unit's name is in the place of all that it changes
MOCK = "mock of a missing output"

_MODULE = """
variable "name" {}
variable "revision" { type = number }
variable "word" { type = string }
variable "script" { type = string }
variable "extra" { default = "none" }
variable "hooked" { default = 0 }
variable "shared" { default = "none" }
variable "upstream" {
  type    = map(string)
  default = {}
}
locals {
  values = {
    place    = "${terraform.workspace} ${local.module}"
    given    = "${var.word}, ${var.extra}, ${var.hooked}, ${var.shared}"
    typed    = var.typed
    upstream = var.upstream
  }
}
resource "terraform_data" "updated" {
  for_each = local.values
  input    = each.value
}
resource "terraform_data" "replaced" {
  triggers_replace = var.revision
  provisioner "local-exec" { command = var.script }
}
output "name" { value = "${var.name} ${var.revision} in ${terraform.workspace}" }
output "id" { value = terraform_data.replaced.id }
output "tags" { value = { team = "team ${var.revision}" } }
output "secret" {
  value     = "password-${var.revision}-of-${var.name}"
  sensitive = true
}
"""


def block(header, *lines):
    return "".join([f"{header} {{\n", *(f"  {line.rstrip()}\n" for line in lines), "}\n"])


def _attribute(name, values):
    return block(f"{name} =", *(f"{key} = {value}" for key, value in values.items()))


@dataclass
class Unit:
    """Values are HCL. What is `later` comes with the edit."""

    name: str
    is_edited: bool = True
    inputs: dict[str, str] = field(default_factory=dict)
    reads: dict[str, str] = field(default_factory=dict)
    later_reads: dict[str, str] = field(default_factory=dict)
    dependencies: list[tuple["Unit", list[str]]] = field(default_factory=list)
    after: list["Unit"] = field(default_factory=list)
    terraform: list[str] = field(default_factory=list)
    blocks: list[str] = field(default_factory=list)
    later_blocks: list[str] = field(default_factory=list)


@dataclass
class Tree:
    folder: str
    server_url: str
    units: list[Unit] = field(default_factory=list)
    layout: str = "folders"
    source: str = "local"
    backend: str = "none"
    includes: str = "none"
    type_: str = "string"
    edits_module: bool = False
    has_autoinclude: bool = False
    reads_states_directly: bool = True
    shared: list[str] = field(default_factory=list)  # in the root file, or else in each unit
    more_files: dict[str, str] = field(default_factory=dict)
    later_files: dict[str, str] = field(default_factory=dict)

    def files(self, *, is_edited):
        stage = f'stage = "stage {1 + is_edited}"\n'
        files = {"stage.hcl": block("locals", stage), "stage.tfvars": stage, "extra.tfvars": 'extra = "file"\n'}
        module = self._module(1 + (is_edited and self.edits_module))
        if self.source != "the unit's folder":
            files[f"{REPOSITORY if self.source == 'git' else 'modules'}/thing/main.tf"] = module
        if self.includes != "none":
            files[f"{LIVE}/root.hcl"] = self._shared("${basename(get_terragrunt_dir())}")
        for unit in self.units:
            written_in = f"catalog/{unit.name}" if self._is_stack else self.path_of(unit)
            files[f"{written_in}/terragrunt.hcl"] = self._unit(unit, is_edited)
            if self.source == "the unit's folder":
                files[f"{written_in}/main.tf"] = module
            if self.includes == "root and shared":
                links = "" if self.has_autoinclude else self._dependencies(unit)
                files[f"shared/{unit.name}.hcl"] = links + _attribute("inputs", {"shared": '"included"'})
        if self._is_stack:
            files |= self._stack_files(is_edited)
        return files | self.more_files | (self.later_files if is_edited else {})

    @property
    def _is_stack(self):
        return self.layout.endswith("stack")

    def path_of(self, unit):
        parent = {
            "folders": LIVE,
            "hidden folder": f"{LIVE}/.hidden" if unit is self.units[-1] else LIVE,
            "stack": f"{LIVE}/.terragrunt-stack",
            "nested stack": f"{LIVE}/.terragrunt-stack/inner/.terragrunt-stack",
        }
        return f"{parent[self.layout]}/{unit.name}"

    def _from(self, unit, path):
        return posixpath.relpath(f"/{path}", f"/{self.path_of(unit)}")

    def _module(self, revision):
        parts = [_MODULE, block('variable "typed"', f"type = {self.type_}"), block("locals", f"module = {revision}")]
        parts += [block('output "added"', 'value = "added to ${var.name}"')] * (revision == 2)
        parts += [block("terraform", 'backend "local" {}')] * (self.backend == "empty block")
        return "".join(parts)

    def _shared(self, name):
        states = f"{self.folder}/states/{name}"
        local = {"path": f'"{states}/default.tfstate"', "workspace_dir": f'"{states}"'}
        generate = 'generate = { path = "backend.tf", if_exists = "overwrite" }'
        in_module = block("terraform", block('backend "local"', *(f"{key} = {it}" for key, it in local.items())))
        remote_state = ['backend = "local"', _attribute("config", local)]
        remote_state += ["disable_dependency_optimization = true"] * (not self.reads_states_directly)
        backend = {
            "remote_state": block("remote_state", *remote_state, generate),
            "empty block": block("remote_state", *remote_state),
            "http": block(
                "remote_state", 'backend = "http"', generate, f'config = {{ address = "{self.server_url}/{name}" }}'
            ),
            "generate": block(
                'generate "backend"',
                'path = "backend.tf"',
                'if_exists = "overwrite"',
                f"contents = <<END\n{in_module}END",
            ),
            "none": "",
        }
        return "\n".join([backend[self.backend], *self.shared, ""])

    def _unit(self, unit, is_edited):
        revision = "values.revision" if self._is_stack else 1 + (is_edited and unit.is_edited)
        # What an earlier unit wrote shows the order, where no output does.
        seen = "".join(f"cat {self.folder}/{each.name}.seen; " for each in unit.after)
        script = f'"({seen}echo ${{local.revision}}) > {self.folder}/{unit.name}.seen"'
        inputs = {"name": f'"{unit.name}"', "revision": "local.revision", "script": script, **unit.inputs}
        parts = [block("locals", f"revision = {revision}"), block('feature "flag"', "default = false")]
        if self.includes == "none":
            parts.append(self._shared(unit.name))
        else:
            parts.append(block('include "root"', 'path = find_in_parent_folders("root.hcl")'))
        if self.includes == "root and shared":
            path = f'path = "{self.folder}/shared/{unit.name}.hcl"'
            parts.append(block('include "shared"', path, 'merge_strategy = "deep"'))
        elif not self.has_autoinclude:
            parts.append(self._dependencies(unit))
        if not self.has_autoinclude:
            inputs |= self._reads(unit, is_edited)
        if unit.after:
            paths = ", ".join(f'"{self._from(unit, self.path_of(each))}"' for each in unit.after)
            parts.append(block("dependencies", f"paths = [{paths}]"))
        parts.append(block("terraform", *self._source(unit, is_edited), *unit.terraform))
        return "\n".join([*parts, *unit.blocks, *unit.later_blocks * is_edited, _attribute("inputs", inputs)])

    def _source(self, unit, is_edited):
        source = {
            "local": self._from(unit, "modules/thing"),
            "local, with //": f"{self._from(unit, 'modules')}//thing",
            "git": f"git::file://{self.folder}/{REPOSITORY}//thing?ref={tag_of(is_edited and self.edits_module)}",
        }.get(self.source)
        return [f'source = "{source}"'] if source else []

    def _dependencies(self, unit):
        def path(upstream):
            if self.has_autoinclude:
                return f"unit.{upstream.name}.path"
            return f'"{self._from(unit, self.path_of(upstream))}"'

        return "".join(
            block(f'dependency "{upstream.name}"', f"config_path = {path(upstream)}", *settings)
            for upstream, settings in unit.dependencies
        )

    def _reads(self, unit, is_edited):
        reads = unit.reads | (unit.later_reads if is_edited else {})
        return {"upstream": "{ " + ", ".join(f"{name} = {it}" for name, it in reads.items()) + " }"} if reads else {}

    def _stack_files(self, is_edited):
        text = ""
        for unit in self.units:
            settings = [f'source = "{self.folder}/catalog/{unit.name}"', f'path = "{unit.name}"']
            settings.append(f"values = {{ revision = {1 + (is_edited and unit.is_edited)} }}")
            if self.has_autoinclude and unit.dependencies:
                inputs = _attribute("inputs", self._reads(unit, is_edited))
                settings.append(block("autoinclude", self._dependencies(unit), inputs))
            text += block(f'unit "{unit.name}"', *settings)
        if self.layout == "stack":
            return {f"{LIVE}/terragrunt.stack.hcl": text}
        outer = block('stack "inner"', 'source = "../catalog/inner"', 'path = "inner"')
        return {f"{LIVE}/terragrunt.stack.hcl": outer, "catalog/inner/terragrunt.stack.hcl": text}


def tag_of(is_edited):
    return "after" if is_edited else "before"
