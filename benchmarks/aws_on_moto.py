"""A real cloud provider, once: the AWS provider against moto on loopback, through apply, drift and destroy.

Run `python -m benchmarks.aws_on_moto`. The first run downloads the provider (315 MB) into the user's cache.
With `fleet-diff` it only plans a dozen workspaces, three of them odd, and prints the comment for you to read.
"""

import itertools
import json
import os
import re
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import httpx

from tests.support.engines import mirror_config, tofu_binary
from tests.support.waiting import wait_until

AWS_PROVIDER = "6.46.0"

PROVIDER = """
provider "aws" {
  region                      = "eu-west-1"
  access_key                  = "testing"
  secret_key                  = "testing"
  skip_credentials_validation = true
  skip_metadata_api_check     = true
  skip_requesting_account_id  = true
}
"""
MODULES = {
    "network": """
resource "aws_vpc" "main" {
  cidr_block = "10.0.0.0/16"
  tags       = { team = "platform" }
}
output "vpc_id" { value = aws_vpc.main.id }
""",
    "subnets": """
variable "vpc_id" { type = string }
resource "aws_subnet" "app" {
  count      = 2
  vpc_id     = var.vpc_id
  cidr_block = "10.0.${count.index}.0/24"
}
""",
    "firewall": """
variable "vpc_id" { type = string }
resource "aws_security_group" "web" {
  name   = "web"
  vpc_id = var.vpc_id
}
""",
}
SERVICE = """
variable "name" {}
variable "env" {}
variable "cidr" { default = "10.1.0.0/16" }
variable "actions" { default = ["s3:GetObject"] }
variable "ports" { default = [443] }
data "aws_vpc" "default" { default = true }
resource "aws_security_group" "web" {
  name   = "fw-${var.name}"
  vpc_id = data.aws_vpc.default.id
  tags   = { env = var.env, "kubernetes.io/cluster/${var.name}" = "owned" }
  dynamic "ingress" {
    for_each = var.ports
    content {
      from_port   = ingress.value
      to_port     = ingress.value
      protocol    = "tcp"
      cidr_blocks = [var.cidr]
    }
  }
}
resource "aws_iam_policy" "read" {
  for_each    = toset([var.name])
  name        = "${each.key}-read"
  description = md5(var.name)
  policy = jsonencode({
    Version   = "2012-10-17"
    Statement = [{ Effect = "Allow", Action = var.actions, Resource = "arn:aws:s3:::${var.name}/*" }]
  })
}
resource "aws_ssm_parameter" "token" {
  name  = "/${var.env}/token"
  type  = "SecureString"
  value = "SECRET-${sha1(var.name)}"
}
"""
# Each with what its line among the outliers must say.
ODD_ONES = {
    "web-prod": ({"cidr": "0.0.0.0/0"}, '"0.0.0.0/0"'),
    "api-dev": ({"actions": ["s3:*", "s3:GetObject"]}, 'policy.Statement[0].Action[] = "s3:*"'),
    "jobs-staging": ({"ports": [22, 443]}, "from_port = 22"),
}


@contextmanager
def moto_server() -> Iterator[str]:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "moto.server", "--host", "127.0.0.1", "--port", str(port)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            wait_until(lambda: _is_listening(port), "moto to start")
            yield f"http://127.0.0.1:{port}"
        finally:
            server.terminate()


def _is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def ec2(address: str, action: str, **parameters: str) -> str:
    """moto picks the service and the region from the credential's scope, and checks no signature."""
    scope = "AWS4-HMAC-SHA256 Credential=testing/20260101/eu-west-1/ec2/aws4_request, SignedHeaders=host, Signature=0"
    form = {"Action": action, "Version": "2016-11-15", **parameters}
    return httpx.post(address, data=form, headers={"Authorization": scope}, trust_env=False).raise_for_status().text


def expect(fleet: Path, arguments: list[str], code: int, outcomes: list[str]) -> dict[str, dict]:
    began = time.monotonic()
    command = [sys.executable, "-m", "flows", *arguments, str(fleet), "--json", "-q", "--binary", str(tofu_binary())]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    rows = {row["name"]: row for row in json.loads(result.stdout).get("workspaces", [])}
    found = [rows.get(name, {}).get("outcome") for name in MODULES]
    print(f"{arguments[0]:8} exit {result.returncode}  {time.monotonic() - began:5.1f} s  {found}")
    if (result.returncode, found) != (code, outcomes):
        sys.exit(f"Expected exit {code} and {outcomes}.\n{result.stderr}")
    return rows


def life_cycle(fleet: Path, address: str) -> None:
    for name, text in MODULES.items():
        (fleet / name).mkdir(parents=True)
        (fleet / name / "main.tf").write_text(PROVIDER + text)
    fed = [{"path": name, "inputs": {"vpc_id": "network.vpc_id"}} for name in ("subnets", "firewall")]
    (fleet / "planwave.yaml").write_text(json.dumps({"workspaces": [{"path": "network"}, *fed]}))

    expect(fleet, ["plan"], 0, ["planned", "deferred", "deferred"])
    vpc = expect(fleet, ["apply", "--auto-approve"], 0, ["applied"] * 3)["network"]["outputs"]["vpc_id"]
    expect(fleet, ["apply", "--auto-approve"], 0, ["no_changes"] * 3)
    ec2(address, "CreateTags", **{"ResourceId.1": vpc, "Tag.1.Key": "team", "Tag.1.Value": "somebody-else"})
    drifted = expect(fleet, ["drift"], 2, ["planned", "no_changes", "no_changes"])["network"]["drift"]
    print(f"         drifted: {drifted}")
    if vpc not in ec2(address, "DescribeSubnets"):
        sys.exit("The subnets are not in the network's VPC.")
    expect(fleet, ["destroy", "--auto-approve"], 0, ["applied"] * 3)
    if vpc in ec2(address, "DescribeVpcs"):
        sys.exit("The VPC is still there.")


def fleet_diff(fleet: Path) -> None:
    entries = []
    for app, env in itertools.product(("api", "web", "jobs", "search"), ("dev", "staging", "prod")):
        name = f"{app}-{env}"
        (fleet / name).mkdir(parents=True)
        (fleet / name / "main.tf").write_text(PROVIDER + SERVICE)
        variables = {"name": name, "env": env} | (ODD_ONES[name][0] if name in ODD_ONES else {})
        entries.append({"path": name, "tags": [f"env={env}"], "vars": variables})
    (fleet / "planwave.yaml").write_text(json.dumps({"workspaces": entries}))
    comment = fleet / "comment.md"
    flags = ["-q", "--concurrency", "4", "--report", str(comment), "--binary", str(tofu_binary())]
    subprocess.run([sys.executable, "-m", "flows", "plan", str(fleet), *flags], check=True)
    print(text := comment.read_text())
    outliers = re.findall(r"^! ([\w-]+): (.*)", text, re.MULTILINE)
    found = {name for name, line in outliers if name in ODD_ONES and ODD_ONES[name][1] in line}
    if not found == {name for name, _ in outliers} == set(ODD_ONES) or "SECRET" in text:
        sys.exit(f"Expected the outliers {', '.join(ODD_ONES)}, no other, and no secret.")


def main() -> None:
    if sys.argv[1:] not in ([], ["fleet-diff"]):
        sys.exit(__doc__)
    mirror = mirror_config({"aws": AWS_PROVIDER})
    with moto_server() as address, tempfile.TemporaryDirectory() as scratch:
        for name in [name for name in os.environ if name.startswith(("AWS_", "PREFECT_", "PLANWAVE_"))]:
            del os.environ[name]
        os.environ.update(
            AWS_ENDPOINT_URL=address,
            AWS_EC2_METADATA_DISABLED="true",
            CHECKPOINT_DISABLE="1",
            PREFECT_HOME=f"{scratch}/prefect",
            TF_CLI_CONFIG_FILE=str(mirror),
        )
        if sys.argv[1:]:
            fleet_diff(Path(scratch) / "fleet")
        else:
            life_cycle(Path(scratch) / "fleet", address)


if __name__ == "__main__":
    main()
