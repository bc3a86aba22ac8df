import pytest

from planwave.modules.pending_flow import PendingFlow, where_unknown
from planwave.modules.secret_flow import bodies_by_name
from tests.support.samples.previews import write

ROOT = """
variable "net" {}
locals { both = merge({ fixed = "eu" }, var.net, { list = [{ id = var.net.id, zone = "a" }] }) }
module "one" { in = var.net }
module "many" {
  for_each = { a = var.net }
  in       = each.value
}
resource "cluster" "main" { vpc = var.net.id }
data "lookup" "main" { vpc = var.net.id }
data "lookup" "other" { name = var.net.name }
"""
CHILD = 'variable "in" {}\noutput "id" { value = var.in.id }\noutput "name" { value = var.in.name }'


@pytest.mark.parametrize(
    ("setting", "is_pending"),
    [
        ("a = var.net.id", True),
        ("a = var.net.name", False),
        ('a = "arn:${local.both.id}"', True),
        ("a = local.both.fixed", False),
        ("a = local.both.list[0].id", True),
        ("a = local.both.list[*].zone", False),
        ('a = var.net.id == "" ? "x" : "y"', True),
        ('a = { x = "eu" }[var.net.id]', True),
        ('a = lookup(var.net, "name", "")', False),
        ("a = var.net[terraform.workspace]", True),
        ("a = [for each in local.both.list : each.zone]", False),
        ('a = [for each in local.both.list : each.zone if each.id != ""]', True),
        ("a = jsonencode(var.net)", True),
        ("a = module.one.id", True),
        ("a = module.one.name", False),
        ('a = module.many["a"].id', True),
        ('a = module.many["a"].name', False),
        ("a = cluster.main.endpoint", True),
        ("a = data.lookup.main.role", True),
        ("a = data.lookup.other.role", False),
        ("assume_role { arn = var.net.id }", True),
        ('dynamic "role" {\n for_each = [var.net]\n content { arn = role.value.id }\n}', True),
        ('dynamic "role" {\n for_each = [var.net]\n content { arn = role.value.name }\n}', False),
    ],
)
def test_a_providers_setting_is_traced_through_locals_modules_and_resources(tmp_path, setting, is_pending):
    write(tmp_path, f'{ROOT}provider "aws" {{\n{setting}\n}}')
    write(tmp_path / "child", CHILD)
    child = bodies_by_name(tmp_path / "child")
    modules = {"": bodies_by_name(tmp_path), "module.one.": child, "module.many.": child}

    flow = PendingFlow(modules, {"var.net": where_unknown({"id": True}, "network")}, through_resources=True)

    assert {(name, each.upstream) for name, each in flow.in_providers()} == (
        {("aws", "network")} if is_pending else set()
    )
