"""Three-deep chains on the AWS provider and moto, with states in S3: from nothing to applied with one review.

    python -m benchmarks.aws_chains [--way inputs|remote-state|dependency] [--engine tofu|terraform]

The review and the apply each run in a fresh clone, without Prefect. By default all six chains run.
"""

import argparse
import asyncio
import itertools
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import boto3

from benchmarks.aws_on_moto import AWS_PROVIDER, PROVIDER, moto_server
from benchmarks.figures import WorkNotDone, require
from planwave.specs.module import LOCK_FILE
from tests.support.engines import mirror_config, terraform_binary, tofu_binary
from tests.support.modules import fleet_file
from tests.support.samples.previews import approved, diff_of, review_of, reviewed, write
from tests.support.units import dependency, terragrunt_binary

WAYS = ("inputs", "remote-state", "dependency")
ENGINES = {"tofu": tofu_binary, "terraform": terraform_binary}
_NOT_INHERITED = ("AWS_", "TF_", "TFE_", "TOFU_", "TG_", "TERRAGRUNT_", "PLANWAVE_")
_CODE = {
    "network": """
resource "aws_vpc" "main" { cidr_block = "10.0.0.0/16" }
resource "aws_subnet" "main" {
  count      = 2
  vpc_id     = aws_vpc.main.id
  cidr_block = "10.0.${count.index}.0/24"
}
output "vpc" { value = aws_vpc.main.id }
output "cidr" { value = aws_vpc.main.cidr_block }
output "subnets" { value = aws_subnet.main[*].id }
""",
    "firewall": """
resource "aws_security_group" "web" {
  name   = "CHAIN"
  vpc_id = var.vpc
  dynamic "ingress" {
    for_each = [80, 443]
    content {
      from_port   = ingress.value
      to_port     = ingress.value
      protocol    = "tcp"
      cidr_blocks = [var.cidr]
      description = "from ${var.vpc}"
    }
  }
}
output "group" { value = aws_security_group.web.id }
""",
    "app": """
data "aws_partition" "current" {}
resource "aws_network_interface" "app" {
  count           = length(var.subnets)
  subnet_id       = var.subnets[count.index]
  security_groups = [var.group]
  description     = "CHAIN"
}
data "aws_iam_policy_document" "describe" {
  statement {
    actions   = ["ec2:DescribeSecurityGroups"]
    resources = ["arn:${data.aws_partition.current.partition}:ec2:*:*:security-group/${var.group}"]
  }
}
resource "aws_iam_policy" "describe" {
  name   = "CHAIN"
  policy = data.aws_iam_policy_document.describe.json
}
""",
}
_READS = {"firewall": {"vpc": "network", "cidr": "network"}, "app": {"subnets": "network", "group": "firewall"}}


def _state(chain: str, name: str) -> str:
    return f"""{{
    bucket                      = "states"
    key                         = "{chain}/{name}"
    region                      = "eu-west-1"
    endpoints                   = {{ s3 = "{os.environ["AWS_ENDPOINT_URL"]}" }}
    use_path_style              = true
    use_lockfile                = true
    skip_credentials_validation = true
    skip_metadata_api_check     = true
    skip_requesting_account_id  = true
  }}"""


def _write_workspace(folder: Path, chain: str, way: str) -> dict[str, object]:
    """Returns its entry in the fleet file."""
    name, reads = folder.name, _READS.get(folder.name, {})
    code, upstreams = PROVIDER + _CODE[name].replace("CHAIN", chain), dict.fromkeys(reads.values())
    for output, upstream in reads.items():
        if way == "remote-state":
            code = code.replace(f"var.{output}", f"data.terraform_remote_state.{upstream}.outputs.{output}")
        else:
            code += f'variable "{output}" {{ type = {"list(string)" if output == "subnets" else "string"} }}\n'
    for upstream in upstreams if way == "remote-state" else ():
        code += (
            f'data "terraform_remote_state" "{upstream}" {{\n backend = "s3"\n config = {_state(chain, upstream)}\n}}\n'
        )
    settings = "{}" if way == "dependency" else _state(chain, name)
    write(folder, f'{code}terraform {{\n  backend "s3" {settings}\n}}\n')
    if way != "dependency":
        inputs = {output: f"{upstream}.{output}" for output, upstream in reads.items() if way == "inputs"}
        return {"path": name, "inputs": inputs}
    given = ", ".join(f"{output} = dependency.{upstream}.outputs.{output}" for output, upstream in reads.items())
    unit = f'remote_state {{\n  backend = "s3"\n  config = {_state(chain, name)}\n}}\ninputs = {{ {given} }}\n'
    write(folder, unit + "".join(map(dependency, upstreams)), "terragrunt.hcl")
    return {"terragrunt": name}


def _clones(root: Path, way: str, engine: Path) -> list[Path]:
    """The fleet files of two."""
    origin, locked = root / "origin", root.parent / engine.name
    if not locked.exists():
        write(locked, PROVIDER)
        subprocess.run([engine, "init"], cwd=locked, check=True, capture_output=True)
    entries = [_write_workspace(origin / name, root.name, way) for name in _CODE]
    for name in _CODE:
        shutil.copy(locked / LOCK_FILE, origin / name)
    fleet = fleet_file(origin, entries, tofu={"binary": str(engine)}, terragrunt={"binary": str(terragrunt_binary())})
    git = ["git", "-c", "user.name=Benchmark", "-c", "user.email=benchmark@example.com"]
    clones = (["clone", ".", f"../{name}"] for name in ("review", "apply"))
    for arguments in (["init"], ["add", "."], ["commit", "-m", "Add a chain"], *clones):
        subprocess.run([*git, *arguments], cwd=origin, check=True, capture_output=True)
    return [root / name / fleet.name for name in ("review", "apply")]


async def _take_through(root: Path, way: str, engine: Path) -> None:
    for_review, for_apply = _clones(root, way, engine)
    plan = await reviewed(for_review)
    found = {name: row.changes.add if row.is_preview else row.reason for name, row in plan.rows.items()}
    require("resources in the previews", found, {"network": None, "firewall": 1, "app": 3})
    require("pending subnets", diff_of(plan, "app").count("subnet_id = (known after network is applied)"), 2)
    states = boto3.client("s3").list_objects_v2(Bucket="states", Prefix=f"{root.name}/")
    require("objects that the review left in the bucket", states["KeyCount"], 0)
    rows = (await approved(for_apply, approve_from=review_of(for_review))).rows
    found = {name: (row.outcome, row.approval, row.reason) for name, row in rows.items()}
    require("the apply", found, dict.fromkeys(_CODE, ("applied", "review", None)))
    made = boto3.client("ec2").describe_network_interfaces(Filters=[{"Name": "description", "Values": [root.name]}])
    groups = [[group["GroupName"] for group in each["Groups"]] for each in made["NetworkInterfaces"]]
    require("the groups of the interfaces in moto", groups, [[root.name]] * 2)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--way", choices=WAYS, action="append")
    parser.add_argument("--engine", choices=ENGINES, action="append")
    given, failures = parser.parse_args(), 0
    mirror = mirror_config({"aws": AWS_PROVIDER})
    with moto_server() as address, tempfile.TemporaryDirectory(prefix="planwave-aws-chains-") as scratch:
        for name in [name for name in os.environ if name.startswith(_NOT_INHERITED)]:
            del os.environ[name]
        os.environ.update(AWS_ACCESS_KEY_ID="testing", AWS_SECRET_ACCESS_KEY="testing", AWS_DEFAULT_REGION="eu-west-1")
        os.environ.update(AWS_ENDPOINT_URL=address, AWS_EC2_METADATA_DISABLED="true", TFE_ADDRESS="http://127.0.0.1:9")
        os.environ.update(CHECKPOINT_DISABLE="1", TF_CLI_CONFIG_FILE=str(mirror))
        boto3.client("s3").create_bucket(Bucket="states", CreateBucketConfiguration={"LocationConstraint": "eu-west-1"})
        for engine, way in itertools.product(given.engine or ENGINES, given.way or WAYS):
            before, verdict = sum(os.times()[:4]), "applied with one review"
            try:
                asyncio.run(_take_through(Path(scratch).resolve() / f"{engine}-{way}", way, ENGINES[engine]()))
            except WorkNotDone as error:
                failures, verdict = failures + 1, f"FAILED: {error}"
            print(f"{engine:<10}{way:<13}{sum(os.times()[:4]) - before:>4.0f} CPU s  {verdict}", flush=True)
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main())
