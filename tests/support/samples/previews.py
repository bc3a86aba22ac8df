"""Chains of root modules that read each other's outputs, and a review of them."""

import json

from tests.support.modules import fleet_file
from tests.support.units import rolled

NETWORK = """
variable "generation" { default = 1 }
resource "terraform_data" "vpc" { triggers_replace = var.generation }
resource "terraform_data" "subnet" { count = 2 }
output "id" { value = terraform_data.vpc.id }
output "subnets" { value = terraform_data.subnet[*].id }
output "name" { value = "net-${var.generation}" }
"""
NO_PREVIEW = 'resource "terraform_data" "zone" { count = PENDING == "" ? 1 : 0 }\n'


def write(folder, code, name="main.tf"):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / name).write_text(code if isinstance(code, str) else json.dumps(code))


def reads(name, label=None):
    config = f'config = {{ path = "../{name}/terraform.tfstate" }}'
    return f'data "terraform_remote_state" "{label or name}" {{\n  backend = "local"\n  {config}\n}}\n'


def fleet_of(root, engine, entries, **sections):
    """`entries` has each workspace's settings, by its name and folder."""
    workspaces = [{"name": name, "path": name, **entry} for name, entry in entries.items()]
    return fleet_file(root, workspaces, tofu={"binary": str(engine)}, **sections)


async def reviewed(fleet, **flags):
    """A `plan`, whose report `approved` goes by."""
    plan = await rolled(fleet, "plan", **flags)
    plan.text = plan.journal.report().model_dump_json()
    review_of(fleet).write_text(plan.text)
    return plan


async def approved(fleet, **flags):
    return await rolled(
        fleet, **{"approve_from": review_of(fleet), "auto_approve": False, "allow_deletes": False} | flags
    )


def review_of(fleet):
    return fleet.parent / "review.json"


def diff_of(rollout, name):
    return rollout.journal.diff_of(name)
