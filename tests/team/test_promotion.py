"""A pipeline's commands, each from a fresh clone. Real OpenTofu, with the states and the record in moto."""

import itertools
import json

import pytest

from tests.team.fleets import s3_backend

pytestmark = pytest.mark.extended

FLEET = """
record: RECORD
rollout:
  check: [./smoke-test.sh]
  waves:
    - {tags: [staging], soak: 1s}
    - {tags: [prod]}
workspaces:
  - {path: staging, tags: [staging]}
  - {path: prod, tags: [prod]}
"""
NAMES = ("staging", "prod")


@pytest.fixture
def push(team, bucket):
    (check := team.origin / "smoke-test.sh").write_text("#!/bin/sh\n")
    check.chmod(0o755)
    files = {"planwave.yaml": FLEET.replace("RECORD", bucket.url)}
    for name in NAMES:
        uses = 'module "app" { source = "../app" }\noutput "value" { value = module.app.value }\n'
        files[f"{name}/main.tf"] = s3_backend(bucket, name) + uses

    def push(value, in_staging=""):
        app = f'resource "terraform_data" "main" {{ input = "{value}" }}\noutput "value" {{ value = "{value}" }}\n'
        return team.push(files | {"app/main.tf": app, "staging/more.tf": in_staging})

    return push


@pytest.fixture
def job(team, planwave):
    numbers = itertools.count()

    def job(*arguments, code=0):
        clone = team.clone(f"job-{next(numbers)}", shares=False)
        result = planwave(*arguments, env=clone.env, cwd=clone.folder)
        assert result.code == code, result
        clone.remove()
        return result

    return job


def values(bucket):
    states = [bucket.ask("GET", f"/{bucket.name}/states/{name}") for name in NAMES]
    return [json.loads(each.data)["outputs"]["value"]["value"] if each.status_code == 200 else None for each in states]


def test_a_commit_is_promoted_and_rolled_back_past_a_freeze_and_a_newer_commit(push, job, bucket):
    one = push("one")
    job("promote", "--auto-approve")
    assert values(bucket) == ["one", None]

    push("two")
    waves = job("promote", "--auto-approve", "--json").json["waves"]
    assert (values(bucket), waves[1]["commit"]) == (["two", "one"], one)
    push("two", 'output "unrelated" { value = module.app.value }')
    *_, of_prod, _ = job("promote", "--auto-approve", "--json").json["rollouts"]
    assert values(bucket) == ["two", "two"]

    job("freeze", "--tag", "prod", "--reason", "holidays")
    assert f"rollback of {of_prod}" in job("rollback", "--tag", "prod", "--auto-approve").stderr
    assert values(bucket) == ["two", "one"]

    job("unfreeze", "--tag", "prod")
    waves = job("promote", "--auto-approve", "--json").json["waves"]
    assert (values(bucket), [each["state"] for each in waves]) == (["two", "one"], ["not_rolled_back", "rolled_back"])
