"""Plans seeded set-ups with the schema cache and without it, on both engines, and compares the JSON and the warnings.

    python -m benchmarks.schema_campaign [--seeds 300] [--first 0]

A set-up is a module and a kind of plan, over the state that another seeded module left. Two run at once. One pair in
18 uses the AWS provider against moto, with aliases in three regions and an account each. The others use the
random, local and null providers, which get the cache here although they are too small to gain from it.
"""

import argparse
import asyncio
import difflib
import json
import logging
import os
import random
import shutil
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from unittest import mock

import boto3

from benchmarks.aws_on_moto import AWS_PROVIDER, moto_server
from planwave.errors import RunEnded
from planwave.local.backend import LocalBackend
from planwave.model.backend import PlanRequest
from planwave.modules import provider_packages
from planwave.specs.backend_settings import EngineSettings
from planwave.tofu import operations
from planwave.tofu.schema_cache import schemas
from planwave.vocabulary import Operation
from planwave.workspace import TofuSpec, Workspace
from tests.support.engines import PROVIDERS, mirror_config, terraform_binary, tofu_binary

SMALL_PROVIDERS = PROVIDERS | {"null": "3.2.4"}
_AWS_EVERY, _SMALL_STATES = 18, 4
_ACCOUNTS = ("111111111111", "222222222222")
_TARGETS = ("aws_sns_topic.a", "random_pet.a", "null_resource.a", "terraform_data.a")
_REGIONS = {"aws": "eu-west-1", "aws.east": "us-east-1", "aws.south": "ap-southeast-2"}

# `@n` is a seeded number, and `@p` one of the provider's configurations. A `;` ends a line.
_SMALL = (
    'resource "random_pet" "a" { length = @n }; output "pet" { value = random_pet.a.id }',
    'resource "random_password" "a" { length = 1@n }',
    'resource "random_integer" "a" {; count = @n; min = 1; max = 9; }',
    'resource "random_shuffle" "a" { input = ["x", "y", "@n"] }',
    'resource "random_string" "a" {; length = 4; number = true; }',  # deprecated, so it warns
    'resource "random_id" "a" {; for_each = toset(["k", "k@n"]); byte_length = 4; }',
    'resource "local_file" "a" {; filename = "a.txt"; content = "@n"; }',
    'resource "local_sensitive_file" "a" {; filename = "b.txt"; content = "secret @n"; }',
    'data "local_file" "a" { filename = "given.txt" }; output "given" { value = data.local_file.a.content }',
    'output "has_folder" { value = provider::local::direxists("child") }',
    'ephemeral "random_password" "a" { length = 2@n }',
    'resource "random_uuid" "a" { provider = random.b }',
    'module "child" {; source = "./child"; size = @n; }',
)
_SMALL_EDITS = (
    'resource "null_resource" "a" { triggers = { n = @n } }',
    'moved {; from = null_resource.a; to = terraform_data.a; }; resource "terraform_data" "a" {}',
    "removed {; from = null_resource.a; lifecycle { destroy = false }; }",
    'import {; to = random_uuid.b; id = "aabbccdd-eeff-0011-2233-44556677889@n"; }; resource "random_uuid" "b" {}',
    "",
)
_SLIPS = ('resource "random_pett" "a" {}', 'resource "random_pet" "b" { length = "x" }', 'data "random_pet" "a" {}')
_CHILD = 'variable "size" {}; resource "random_bytes" "a" { length = var.size }'
_AWS = (
    'resource "aws_sns_topic" "a" {; provider = @p; name = "a-@s"; tags = { n = @n }; }',
    'resource "aws_ssm_parameter" "a" {; provider = @p; count = @n; name = "/@s/${count.index}"; type = "String"'
    '; value = "@n"; }',
    'resource "aws_cloudwatch_log_group" "a" {; provider = @p; name = "a-@s"; tags = { n = @n }; }',
    'resource "aws_vpc" "a" {; provider = @p; cidr_block = "10.@n.0.0/16"; }',
    'data "aws_iam_policy_document" "a" {; statement {; actions = ["s3:Get@n"]; resources = ["*"]; }; }',
    'output "arn" { value = provider::aws::arn_parse("arn:aws:iam::444455556666:role/r@n") }',
    'ephemeral "aws_secretsmanager_random_password" "a" { provider = @p }',
)


@dataclass
class Campaign:
    scratch: Path
    logins: tuple[Mapping[str, str], ...] = ()  # one for each account in moto
    tally: Counter[str] = field(default_factory=Counter)

    async def try_seed(self, seed: int) -> str | None:
        """What differs, if anything does."""
        pair, lane = divmod(seed, 2)
        is_aws = bool(self.logins) and pair % _AWS_EVERY == _AWS_EVERY - 1
        engine = (tofu_binary, terraform_binary)[(pair + pair // _AWS_EVERY) % 2]()
        env, choice = dict(self.logins[lane]) if is_aws else {}, random.Random(seed)
        name = f"{engine.name}-{lane}-{'aws' if is_aws else choice.randrange(_SMALL_STATES)}"
        if not (before := self.scratch / name).exists():
            _write_module(before, random.Random(name), name, is_aws=is_aws, is_first=True)
            await self._plan(engine, TofuSpec(before, env=env), PlanRequest(Operation.APPLY))
        folder = shutil.copytree(before, self.scratch / str(seed))
        request = choice.choice(
            [PlanRequest(Operation.PLAN)] * 5
            + [PlanRequest(Operation.DESTROY), PlanRequest(Operation.DRIFT)]
            + [PlanRequest(Operation.PLAN, targets=_TARGETS)]
        )
        # With an ephemeral resource, OpenTofu 1.11 fails a refresh-only plan, cache or no cache.
        left_out = ("ephemeral",) if request.operation is Operation.DRIFT and engine.name == "tofu" else ()
        _write_module(folder, choice, name, is_aws=is_aws, is_first=False, left_out=left_out)
        if not is_aws and choice.random() < 0.3:
            (folder / "a.txt").write_text("drift")
        cached, was_served = await self._plan(engine, TofuSpec(folder, env=env), request)
        stock, _ = await self._plan(engine, TofuSpec(folder, env=env, schema_cache=False), request)
        kind = f"a failure ({stock['failure'][:50]})" if "failure" in stock else "a plan"
        self.tally[f"{engine.name}, {'aws' if is_aws else 'small'}: {kind}, {'cached' if was_served else 'stock'}"] += 1
        if cached != stock:
            texts = (json.dumps(each, indent=1, sort_keys=True).splitlines() for each in (stock, cached))
            return "\n".join(difflib.unified_diff(*texts, "stock", "cached", lineterm=""))
        if "failure" not in stock and not was_served:
            return "The cache was not used."
        if is_aws and ("failure" in stock or _ACCOUNTS[1 - lane] in json.dumps(cached)):
            return f"It failed, or names the other account: {stock.get('failure')}"
        return None

    async def _plan(self, engine: Path, spec: TofuSpec, request: PlanRequest) -> tuple[dict[str, Any], bool]:
        """Also returns whether the plan went through the proxy."""
        said: list[str] = []

        def log(lines: Any) -> None:
            said.extend(line.text for line in lines if line.level >= logging.WARNING)

        backend = LocalBackend(self.scratch / "home", EngineSettings(binary=str(engine)))
        async with backend.open(Workspace(spec.path.name, "tofu", str(spec.path), spec)) as target:
            await operations.init(target)
            try:
                await operations.plan(target, log, request)
                result = json.loads(await target.capture("show", ["show", "-json", str(target.run_dir.plan_file)]))
            except RunEnded as error:
                result = {"failure": error.reason}
            if request.operation is Operation.APPLY:
                await operations.apply(target)
            was_served = (target.run_dir.command("plan").folder / "sweep").exists()
        result.pop("timestamp", None)
        for unordered in ("relevant_attributes", "checks"):  # the engine writes them in the order of a Go map
            result[unordered] = sorted(map(json.dumps, result.get(unordered) or ()))
        return result | {"warnings and errors": sorted(said)}, was_served


def _write_module(
    folder: Path, choice: random.Random, state: str, *, is_aws: bool, is_first: bool, left_out: tuple[str, ...] = ()
) -> None:
    kinds = [each for each in (_AWS if is_aws else _SMALL) if not each.startswith(left_out)]
    blocks = [each for each in kinds if choice.random() < (0.8 if is_first else 0.6)]
    if is_aws:
        for reference, region in _REGIONS.items():
            alias = reference.partition(".")[2]
            blocks += [
                f'provider "aws" {{; {alias and f"alias = {json.dumps(alias)}"}; region = "{region}"; }}',
                f'data "aws_region" "in_{alias}" {{ provider = {reference} }}',
                f'data "aws_caller_identity" "in_{alias}" {{ provider = {reference} }}',
            ]
    else:
        blocks += ['provider "random" { alias = "b" }', _SMALL_EDITS[0] if is_first else choice.choice(_SMALL_EDITS)]
        blocks += [choice.choice(_SLIPS)] if not is_first and choice.random() < 0.05 else []
    required = "".join(
        f'{name} = {{ source = "hashicorp/{name}" }}; ' for name in (["aws"] if is_aws else SMALL_PROVIDERS)
    )
    text = f"terraform {{; required_providers {{; {required}}}; }}"
    for block in blocks:
        provider = random.Random(f"{state} {block}").choice(list(_REGIONS))  # a resource stays in its region
        text += "; " + block.replace("@n", str(choice.randint(1, 3))).replace("@p", provider).replace("@s", state)
    (folder / "child").mkdir(parents=True, exist_ok=True)
    for name, content in {"main.tf": text, "child/main.tf": _CHILD, "given.txt": str(choice.random())}.items():
        (folder / name).write_text(content.replace(";", "\n") + "\n")


@contextmanager
def cache_for_any_provider() -> Iterator[None]:
    with mock.patch.object(provider_packages, "SMALLEST_PACKAGE", 1), mock.patch.object(schemas, "SMALLEST_SCHEMA", 0):
        yield


def _login(address: str, account: str) -> dict[str, str]:
    """moto takes whoever has a role's keys to be in that role's account."""
    keys = {"aws_access_key_id": "testing", "aws_secret_access_key": "testing", "region_name": "us-east-1"}
    sts = boto3.client("sts", endpoint_url=address, **keys)
    given = sts.assume_role(RoleArn=f"arn:aws:iam::{account}:role/plan", RoleSessionName="plan")["Credentials"]
    names = {"aws_access_key_id": "AccessKeyId", "aws_secret_access_key": "SecretAccessKey"}
    iam = boto3.client("iam", endpoint_url=address, **keys | {ours: given[theirs] for ours, theirs in names.items()})
    iam.create_role(RoleName="plan", AssumeRolePolicyDocument="{}")  # or moto makes up a new user's id for each call
    return {
        "AWS_ENDPOINT_URL": address,
        "AWS_ACCESS_KEY_ID": given["AccessKeyId"],
        "AWS_SECRET_ACCESS_KEY": given["SecretAccessKey"],
        "AWS_SESSION_TOKEN": given["SessionToken"],
    }


async def _run(campaign: Campaign, seeds: range) -> int:
    failures = 0
    for start in range(0, len(seeds), 2):
        pair = seeds[start : start + 2]
        for seed, difference in zip(pair, await asyncio.gather(*map(campaign.try_seed, pair)), strict=True):
            if difference:
                failures += 1
                print(f"Seed {seed}: {difference}", flush=True)
    for kind, count in sorted(campaign.tally.items()):
        print(f"{count:4} {kind}")
    print(f"{failures} of {len(seeds)} set-ups differ.")
    return int(failures > 0)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seeds", type=int, default=300)
    parser.add_argument("--first", type=int, default=0)
    arguments = parser.parse_args()
    mirror = mirror_config(SMALL_PROVIDERS | {"aws": AWS_PROVIDER})
    for name in [name for name in os.environ if name.startswith(("AWS_", "TF_", "TOFU_"))]:
        del os.environ[name]
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory())).resolve()
        os.environ.update(TF_CLI_CONFIG_FILE=str(mirror), XDG_CACHE_HOME=str(scratch / "cache"))
        os.environ.update(AWS_EC2_METADATA_DISABLED="true")
        stack.enter_context(cache_for_any_provider())
        address = stack.enter_context(moto_server())
        campaign = Campaign(scratch, tuple(_login(address, account) for account in _ACCOUNTS))
        return asyncio.run(_run(campaign, range(arguments.first, arguments.first + arguments.seeds)))


if __name__ == "__main__":
    sys.exit(main())
