"""Values that cross from one real module to another, compared in the two states."""

import pytest

from planwave.engine_output.values import load_exactly
from planwave.local.backend import LocalBackend
from planwave.specs.backend_settings import EngineSettings
from planwave.workspace import TofuSpec
from tests.support.engines import engine_binary
from tests.support.marks import first_then_extended
from tests.support.rollouts import Rollout, workspace

# name: (the value, the reader's type)
VALUES = {
    "digits": ("0.1234567890123456789012345678901", "number"),
    "numbers": ("[123456789012345678901234567890, 1 / 3, -1e-400, 1e30, 0.1]", "any"),
    "list": ('tolist(["b", "a", null])', "any"),
    "map": ("tomap({a = 1, for = 2})", None),
    "object": ('{a = 1, b = "1", c = tostring(null), d = null, "$${e}" = ["%%{f}", "\\u0001é😀"]}', "any"),
    "empty": (
        "[slice(tolist([{a = [1]}]), 0, 0), tolist([]), tomap({}), [], {}, true ? {} : {a = tolist([1])}]",
        "any",
    ),
    "nested": (
        "tomap({a = tolist([{n = tomap({x = 1})}, {n = true ? null : tomap({x = 1})},"
        " true ? null : {n = tomap({x = 1})}]), b = []})",
        "any",
    ),
    "tuples": ('tolist([[1, "a"], [2, "b"]])', "list(any)"),
    "set": ('toset(["b", "a"])', "set(string)"),
    "inner_set": ('{s = toset([1]), m = tomap({a = "b"})}', "object({s = set(any), m = any})"),
    "any_set": ('toset(["b", "a"])', "any"),
    "untyped_sets": ('{"for" = toset([{n = 1 / 3, l = tolist([1])}]), t = [toset([toset([true])]), "a", null]}', None),
    "empty_sets": (
        "[toset([]), setsubtract([{a = tolist([1])}], [{a = tolist([1])}]), true ? null : toset([1])]",
        "any",
    ),
    "list_of_sets": ('tolist([toset(["a"]), toset([])])', "list(any)"),
    "map_of_sets": ('tomap({"a b" = {s = toset([1]), l = tolist(["x"])}})', "map(any)"),
}


class Pair:
    def __init__(self, root, release):
        self.root, self.settings = root, EngineSettings(binary=str(engine_binary(release)))

    def write(self, outputs, types=None, extra=""):
        declared = {name: f"type = {kind}" for name, kind in (types or {}).items() if kind}
        self.names = list(outputs)
        code = {
            "up": "".join(f'output "{name}" {{ value = {value} }}\n' for name, value in outputs.items()) + extra,
            "down": "".join(f'variable "{name}" {{\n{declared.get(name, "")}\n}}\n' for name in outputs)
            + f'output "got" {{ value = {{ {", ".join(f"{name} = var.{name}" for name in outputs)} }} }}',
        }
        for name, text in code.items():
            (self.root / name).mkdir(exist_ok=True)
            (self.root / name / "main.tf").write_text(text, encoding="utf-8")

    async def roll_out(self, *selected, **flags):
        up = workspace("up", spec=TofuSpec(self.root / "up"))
        down = workspace("down", inputs={name: f"up.{name}" for name in self.names}, spec=TofuSpec(self.root / "down"))
        backend = LocalBackend(self.root / "home", self.settings)
        return await Rollout(self.root / "home", backend, [up, down], selected=list(selected), **flags).run()

    def state(self, name):
        return load_exactly((self.root / name / "terraform.tfstate").read_bytes())["outputs"]


@pytest.fixture
def pair(tmp_path):
    return Pair(tmp_path, "tofu-1.11.5")


@pytest.mark.parametrize("release", first_then_extended("tofu-1.11.5", "terraform-1.5.7", "terraform-1.15.5"))
async def test_values_arrive_with_their_types_and_digits_by_every_way(tmp_path, release):
    pair = Pair(tmp_path, release)
    pair.write(*({name: row[column] for name, row in VALUES.items()} for column in (0, 1)))
    applied = await pair.roll_out()
    assert applied.outcomes == {"up": "applied", "down": "applied"}, [row.reason for row in applied.report.workspaces]
    left, got = pair.state("up"), pair.state("down")["got"]
    assert got["value"] == {name: output["value"] for name, output in left.items()}
    assert got["type"] == ["object", {name: output["type"] for name, output in left.items()}]

    # Any other type or digit would be a change of the reader's output.
    assert (await pair.roll_out()).outcomes == {"up": "no_changes", "down": "no_changes"}
    assert (await pair.roll_out("down")).outcomes == {"down": "no_changes"}
    (tmp_path / "up/terraform.tfstate").unlink()
    assert (await pair.roll_out(operation="plan")).outcomes == {"up": "planned", "down": "no_changes"}


@pytest.mark.parametrize("release", first_then_extended("tofu-1.9.1", "terraform-1.10.3"))
async def test_sets_are_converted_as_in_a_module_call(tmp_path, release):
    cases = {
        "with_empty": ('[toset(["a"]), []]', "list(any)"),
        "with_list": ('{a = toset(["a"]), b = tolist(["b"])}', "map(any)"),
        "mixed": ('[{s = toset([1])}, {s = toset(["a"])}]', "list(any)"),
        "optional": ("{s = toset([1])}", "object({\n s = any # any\n any = optional(number, 1.5)\n})"),
        "defaulted": ("toset([1])", 'any\n default = "none"\n nullable = false'),
    }
    pair = Pair(tmp_path, release)
    outputs, types = ({name: row[column] for name, row in cases.items()} for column in (0, 1))
    arguments = "".join(f"{name} = {value}\n" for name, value in outputs.items())
    call = f'module "m" {{\n source = "../down"\n{arguments}}}\noutput "called" {{ value = module.m.got }}'
    pair.write(outputs, types, extra=call)
    applied = await pair.roll_out()
    assert applied.outcomes == {"up": "applied", "down": "applied"}, [row.reason for row in applied.report.workspaces]
    assert pair.state("down")["got"] == pair.state("up")["called"]


async def test_a_set_whose_type_cannot_be_written_is_refused(pair):
    pair.write({"ids": '{"a b" = toset(["a"])}'}, {"ids": "any"})
    row = (await pair.roll_out()).row("down")
    assert row.outcome == "failed" and "'ids' holds a set" in row.reason and "set(string)" in row.reason
    assert not (pair.root / "down/terraform.tfstate").exists()


@pytest.mark.extended
async def test_null_is_passed_and_an_output_that_was_never_applied_is_not(pair):
    resource = 'resource "terraform_data" "a" {}'
    pair.write({"o": "null"}, extra=resource)
    assert "apply it first" in (await pair.roll_out("down")).row("down").reason
    assert (await pair.roll_out(operation="plan")).outcomes == {"up": "planned", "down": "planned"}
    assert (await pair.roll_out()).outcomes == {"up": "applied", "down": "applied"}
    assert pair.state("down")["got"]["value"] == {"o": None}
    assert (await pair.roll_out()).outcomes == {"up": "no_changes", "down": "no_changes"}
    assert (await pair.roll_out("down")).outcomes == {"down": "no_changes"}

    pair.write({"o": "null", "new": '"not yet applied"'}, extra=resource)
    assert "has no output 'new'" in (await pair.roll_out("down")).row("down").reason


@pytest.mark.extended
async def test_an_output_that_becomes_null_is_planned_and_destroyed_as_null(pair):
    pair.write({"o": '"a"', "other": "1"})
    await pair.roll_out()
    pair.write({"o": "null", "other": "1"})
    assert (await pair.roll_out(operation="plan")).outcomes == {"up": "planned", "down": "planned"}
    await pair.roll_out()
    assert (await pair.roll_out(operation="destroy")).outcomes == {"up": "applied", "down": "applied"}
