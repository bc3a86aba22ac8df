"""`planwave exec` never hands over a list for a set."""

import json

from tests.support.modules import fleet_file, module

CODE = 'variable "ids" { default = "none" }\noutput "ids" { value = var.ids }\n'


def test_a_set_needs_the_type_that_the_refusal_gives_unless_the_person_gives_a_value(site, command):
    def type_after_apply(*own):
        assert command("exec", "app", "--", "apply", "-auto-approve", *own).code == 0
        return json.loads((app / "terraform.tfstate").read_text())["outputs"]["ids"]["type"]

    module(site.folder / "net", extra='output "ids" { value = toset(["a"]) }')
    app = module(site.folder / "app", extra=CODE)
    fleet_file(site.folder, ["net", {"path": "app", "inputs": {"ids": "net.ids"}}])
    assert command("exec", "net", "--", "apply", "-auto-approve").code == 0

    refused = command("exec", "app", "--", "apply", "-auto-approve")
    assert refused.code != 0 and "`type = set(string)`" in " ".join(refused.stderr.split())
    assert type_after_apply("-var", "ids=text") == "string"
    (app / "main.tf").write_text(CODE.replace('default = "none"', "type = set(string)"))
    assert type_after_apply() == ["set", "string"]
