"""Nothing that the code makes of a secret is shown or stored, and the rest of a plan still is.

The passwords are plain letters under no telling label, so that only following the code can find them.
"""

import base64
import json
import random
import shutil

import pytest

from tests.planwave.secrets.views import TOKEN, leaks, shown, write
from tests.support.marks import first_then_extended
from tests.support.modules import fleet_file
from tests.support.units import LOCAL_STATES, dependency, terragrunt_binary, unit

UPSTREAM = """
variable "secret" { sensitive = true }
output "secret" {
  value     = var.secret
  sensitive = true
}
output "zones" { value = "north,south" }
"""
STATE = """
data "terraform_remote_state" "%s" {
  backend = "local"
  config  = { path = %s }
}
"""
FROM_ENV = {"env": {"TF_VAR_token": {"from_env": "DEPLOY"}}}


def upstream(site, secret):
    write(site / "db", UPSTREAM)
    (site / "db" / "terraform.tfvars.json").write_text(json.dumps({"secret": secret}))


async def test_a_password_is_cut_from_a_url_or_a_document(site):
    upstream(site, {"url": "postgres://admin:hunter2x@db/app", "login": '{"password":"opensesame"}'})
    code = """
    variable "db" {}
    resource "terraform_data" "a" {
      input = { a = regex("admin:(.*)@", var.db.url)[0], b = jsondecode(var.db.login).password, size = "large" }
    }"""
    write(site / "app", code)
    fleet_file(site, ["db", {"path": "app", "inputs": {"db": "db.secret"}}])
    rollout = await shown(site)
    assert rollout.outcomes == {"db": "applied", "app": "applied"}
    assert not leaks(rollout, "hunter2x", "opensesame")
    assert 'input.size = "large"' in rollout.log("app")


CUTS = [
    "substr(S, 2, 9)",
    'split("-", S)[1]',
    'upper(regex("-([a-z]+)-", S)[0])',
    "trimprefix(S, substr(S, 0, 3))",
    'replace(S, "-", "")',
    "base64decode(base64encode(substr(S, 8, 8)))",
    '[for part in split("-", S) : title(part)][2]',
    'format("%.10s", S)',
    '"at ${element(split("-", S), 0)}"',
]
CARRIERS = [
    "S",
    "{ a = S, b = 1 }.a",
    "[S][0]",
    'lookup(merge({ x = "y" }, { z = S }), "z", "")',
    "one([{ k = S }][*].k)",
    "values({ for key, each in { k = S } : key => each })[0]",
    'true ? "${S}" : ""',
    "flatten([[S]])[0]",
    "jsondecode(jsonencode([S]))[0]",
]


@pytest.mark.parametrize(
    "arrival", first_then_extended("input", "state", "unforeseen state", "from_env", "env_command")
)
async def test_no_fragment_is_in_any_view(site, monkeypatch, arrival):
    chance = random.Random(arrival)
    secrets = ["-".join("".join(chance.choices("bcdfghjkqvwxz", k=8)) for _ in range(3)) for _ in range(2)]

    def cut(source):
        return chance.choice(CUTS).replace("S", f"({chance.choice(CARRIERS).replace('S', source)})")

    is_state = arrival.endswith("state")
    path = '"../db/terraform.tfstate"' if arrival == "state" else 'file("where")'
    source = "data.terraform_remote_state.db.outputs.secret" if is_state else "var.token"
    write(
        site / "app",
        (STATE % ("db", path) if is_state else TOKEN)
        + f"""
        locals {{ all = {{ secret = {source}, plain = "kept" }} }}
        module "child" {{
          source   = "./child"
          for_each = toset(["one"])
          given    = local.all
        }}
        resource "terraform_data" "values" {{ input = [{", ".join(cut("local.all.secret") for _ in range(12))}] }}
        output "cut" {{ value = {cut('module.child["one"].passed')} }}
        output "plain" {{ value = upper(module.child["one"].plain) }}
        """,
    )
    write(
        site / "app" / "child",
        f"""
        variable "given" {{}}
        resource "terraform_data" "run" {{
          for_each = toset([{cut("var.given.secret")}])
          input = {{ a = {cut("var.given.secret")}, header = "Key ${{var.given.secret}}" }}
          provisioner "local-exec" {{ command = "echo ${{{cut("var.given.secret")}}}" }}
        }}
        output "passed" {{ value = var.given.secret }}
        output "plain" {{ value = var.given.plain }}
        """,
    )
    (site / "app" / "where").write_text("../db/terraform.tfstate")
    entry = {
        "input": {"inputs": {"token": "db.secret"}},
        "unforeseen state": {"depends_on": ["db"]},
        "from_env": FROM_ENV,
        "env_command": {"env_command": ["sh", "-c", 'printf \'{"TF_VAR_token": "%s"}\' "$DEPLOY"']},
    }.get(arrival, {})
    fleet_file(site, ["db", {"path": "app", **entry}])

    words = [word for secret in secrets for word in secret.split("-")]
    fragments = [word[start : start + 5] for word in words for start in range(4)]
    for secret, outcome in [(secrets[0], "applied"), (secrets[0], "no_changes"), (secrets[1], "applied")]:
        monkeypatch.setenv("DEPLOY", secret)
        upstream(site, secret)
        rollout = await shown(site)
        assert rollout.outcomes["app"] == outcome, rollout.log("app")
        assert rollout.rows["app"].outputs == {"cut": "(sensitive)", "plain": "KEPT"}
        assert not leaks(rollout, *fragments)


async def test_an_error_of_the_plan_quotes_no_part_and_an_unrelated_one_is_whole(site, monkeypatch):
    monkeypatch.setenv("DEPLOY", "user opensesame")
    code = """
    locals {
      word  = split(" ", var.token)[1]
      zones = split(",", "north,south")
    }
    resource "terraform_data" "a" { input = %s }"""
    write(site / "app", TOKEN + code % "tonumber(local.word)")
    write(site / "other", TOKEN + code % "local.zones[2]")
    fleet_file(site, [{"path": name, **FROM_ENV} for name in ("app", "other")])
    rollout = await shown(site, "plan", concurrency=2)
    assert "Invalid function argument" in rollout.log("app") and not leaks(rollout, "opensesame")
    assert "local.zones is list of string with 2 elements" in rollout.log("other")


@pytest.mark.parametrize("is_fetched", [False, True])
async def test_the_log_of_a_plan_quotes_no_secret_of_a_state_that_only_it_finds(site, is_fetched):
    upstream(site, "user opensesame")
    code = """
    locals { up = data.terraform_remote_state.db.outputs }
    resource "terraform_data" "whole" { input = tonumber(local.up.secret) }
    resource "terraform_data" "part" { input = tonumber(split(" ", local.up.secret)[1]) }
    resource "terraform_data" "key" { for_each = toset([local.up.secret]) }
    resource "terraform_data" "plain" { input = tonumber("north,south") }"""
    write(site / "app", STATE % ("db", 'file("where")') + code)
    if is_fetched:
        archive = shutil.make_archive(site / "reader", "zip", site / "app")
        write(site / "app", f'module "reader" {{ source = "{archive}" }}')
    (site / "app" / "where").write_text("../db/terraform.tfstate")
    fleet_file(site, ["db", "app"])
    await shown(site, select=["db"])
    for path in (site / "db").glob("*.tf"):  # as for a unit or an HCP workspace, no code says what is sensitive
        path.write_text("")
    rollout = await shown(site, "plan", select=["app"])
    assert rollout.outcomes == {"app": "failed"}
    assert not leaks(rollout, "opensesame")
    assert 'cannot convert "north,south"' in rollout.log("app")


async def test_an_unrelated_split_hides_no_error(site):
    upstream(site, "opensesame")
    code = """
    variable "marked" { sensitive = true }
    locals { up = data.terraform_remote_state.db.outputs }
    resource "terraform_data" "fail" {
      input = split(",", local.up.zones)
      provisioner "local-exec" { command = "echo no ${self.input[0]} for ${var.marked} ${local.up.secret}; false" }
    }"""
    write(site / "app", STATE % ("db", '"../db/terraform.tfstate"') + code)
    fleet_file(site, ["db", {"path": "app", "vars": {"marked": "swordfish"}}])
    rollout = await shown(site)
    assert "echo no north for (sensitive) (sensitive); false" in rollout.rows["app"].reason
    assert not leaks(rollout, "opensesame", "swordfish")


async def test_a_part_that_is_cut_only_during_the_apply(site, monkeypatch):
    monkeypatch.setenv("DEPLOY", "user opensesame")
    code = """
    resource "terraform_data" "copy" { input = var.token }
    resource "terraform_data" "late" {
      input = split(" ", terraform_data.copy.output)[1]
      provisioner "local-exec" { command = "echo got ${self.input}" }
    }
    output "late" { value = terraform_data.late.output }"""
    write(site / "app", TOKEN + code)
    fleet_file(site, [{"path": "app", **FROM_ENV}])
    rollout = await shown(site)
    assert "got (sensitive)" in rollout.log("app") and not leaks(rollout, "opensesame")


@pytest.mark.extended
async def test_a_part_stays_secret_downstream_of_a_workspace_that_is_only_read(site):
    upstream(site, "user opensesame")
    write(site / "mid", TOKEN + 'output "word" { value = split(" ", var.token)[1] }')
    write(site / "app", TOKEN + 'resource "terraform_data" "a" { input = var.token }')
    entries = [{"path": "mid", "inputs": {"token": "db.secret"}}, {"path": "app", "inputs": {"token": "mid.word"}}]
    fleet_file(site, ["db", *entries])
    await shown(site, select=["db", "mid"])
    (site / ".planwave").rename(site / "another clone")
    rollout = await shown(site, select=["app"])
    assert rollout.outcomes == {"app": "applied"} and not leaks(rollout, "opensesame")


@pytest.mark.extended
async def test_a_unit_cuts_a_dependencys_secret_and_so_does_its_module(site):
    upstream(site / "modules", "opensesame swordfish")
    code = """
    variable "word" {}
    resource "terraform_data" "a" { input = [var.word, split(" ", var.token)[1], "plain"] }"""
    write(site / "modules" / "app", TOKEN + code)
    (site / "live").mkdir()
    (site / "live" / "root.hcl").write_text(LOCAL_STATES)
    unit(site / "live" / "db", "../../modules/db")
    inputs = 'inputs = { token = dependency.db.outputs.secret, word = split(" ", dependency.db.outputs.secret)[0] }'
    unit(site / "live" / "app", "../../modules/app", dependency("db") + inputs)
    fleet_file(site, [{"terragrunt": "live/*"}], terragrunt={"binary": str(terragrunt_binary())})
    rollout = await shown(site)
    assert set(rollout.outcomes.values()) == {"applied"} and '"plain"' in rollout.text
    assert not leaks(rollout, "opensesame", "swordfish")


async def test_the_json_syntax_is_followed_too(site, monkeypatch):
    monkeypatch.setenv("DEPLOY", base64.b64encode(b"user opensesame").decode())
    word = '${split(" ", base64decode(var.token))[1]}'
    resource = {"input": {"a": word, "b": "plain"}, "provisioner": [{"local-exec": {"command": f"echo {word}"}}]}
    (site / "app").mkdir()
    code = {"variable": {"token": {}}, "resource": {"terraform_data": {"a": resource}}}
    (site / "app" / "main.tf.json").write_text(json.dumps(code))
    fleet_file(site, [{"path": "app", **FROM_ENV}])
    rollout = await shown(site)
    assert 'input.b = "plain"' in rollout.log("app") and not leaks(rollout, "opensesame")


async def test_a_state_that_only_the_plan_leads_to(site):
    upstream(site, "user opensesame")
    code = 'resource "terraform_data" "a" { input = split(" ", data.terraform_remote_state.db.outputs.secret)[1] }'
    write(site / "app", STATE % ("db", 'file("where")') + code)
    (site / "app" / "where").write_text("../db/terraform.tfstate")
    fleet_file(site, ["db", "app"])
    await shown(site, select=["db"])
    rollout = await shown(site, "plan", select=["app"])
    assert rollout.outcomes == {"app": "planned"} and not leaks(rollout, "opensesame")


async def test_a_plan_without_changes_shows_no_copy_of_what_the_state_marks(site):
    code = """
    resource "terraform_data" "a" { input = sensitive(file("login")) }
    output "copy" { value = terraform_data.a.output }
    output "word" { value = split(" ", terraform_data.a.output)[1] }"""
    write(site / "app", code)
    (site / "app" / "login").write_text("user opensesame")
    fleet_file(site, ["app"])
    for outcome in ("applied", "no_changes"):
        rollout = await shown(site)
        assert rollout.outcomes == {"app": outcome} and not leaks(rollout, "opensesame")
