"""`planwave outputs`."""

import asyncio
import shutil

import pytest

from planwave.simulator import Output
from tests.support.modules import module

SECRET = "hunter2-from-above"


def test_both_backends_and_secrets_that_are_only_repeated(site, command):
    site.local("db", extra=f'output "password" {{\n  value = "{SECRET}"\n  sensitive = true\n}}')
    echo = 'variable "p" {}\noutput "url" { value = "db://${var.p}" }\noutput "n" { value = 0.12345678901234567890123 }'
    site.local("app", extra=echo, inputs={"p": "db.password"})
    site.remote("billing", outputs={"zones": ["a"], "key": Output("remote-secret", sensitive=True)})
    asyncio.run(site.rollout().run())
    rollouts = list(site.home.glob("rollouts/*"))

    shown = command("outputs")
    assert "app:\n  n   = 0.12345678901234567890123\n  url = (sensitive)\n" in shown.stdout, shown
    assert 'billing:\n  key   = (sensitive)\n  zones = ["a"]\n' in shown.stdout
    revealed = command("outputs", "--reveal", "--json").rows
    assert (revealed["app"]["outputs"]["url"], revealed["billing"]["outputs"]["key"]) == (
        f"db://{SECRET}",
        "remote-secret",
    )
    assert (list(site.home.glob("rollouts/*")), len(site.simulator.runs())) == (rollouts, 1)

    shutil.rmtree(site.home)
    assert command("outputs", "--select", "app", "--json").rows["app"]["sensitive"] == ["url"]
    shutil.rmtree(site.home)
    (site.folder / "db" / "terraform.tfstate").write_text("damaged")
    unsure = command("outputs", "--json")
    assert (unsure.code, unsure.rows["db"]["outputs"], unsure.rows["app"]["sensitive"]) == (1, None, ["n", "url"])


@pytest.mark.extended
def test_an_output_that_has_changed_by_hand_is_judged_again(site, command):
    site.local("db", extra=f'output "password" {{\n  value = "{SECRET}"\n  sensitive = true\n}}')
    site.local("app", extra='variable "p" {}\noutput "url" { value = "none" }', inputs={"p": "db.password"})
    asyncio.run(site.rollout().run())
    module(site.folder / "app", inputs=["p"], extra='output "url" { value = var.p }')
    assert SECRET not in command("exec", "--select", "app", "--", "apply", "-auto-approve").stdout
    # `id` is a hash of the password.
    assert command("outputs", "--select", "app", "--json").rows["app"]["sensitive"] == ["id", "url"]
