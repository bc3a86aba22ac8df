"""Honest plans, shapes, canaries, reviews and drift, with real OpenTofu."""

import json
import os
import pty
import select
import subprocess

import pytest

from planwave.simulator import Output, Script, Settings, Simulator
from tests.support import prefect_api as stored
from tests.support.cli import COMMAND
from tests.support.modules import fleet_file, module
from tests.support.waiting import wait_until


def reading(name, *upstreams):
    return {"name": name, "path": name, "inputs": {upstream: f"{upstream}.id" for upstream in upstreams}}


def copies(count):
    """Workspaces that share the folder `app`, each with its own state."""
    return [{"name": f"app{n:02}", "path": "app", "workspace": f"w{n}"} for n in range(count)]


def test_three_layers_plan_honestly_and_converge_in_one_apply(planwave, fleet):
    graph = {"net": [], "db": ["net"], "queue": ["net"], "api": ["db"], "jobs": ["db", "queue"], "web": ["queue"]}
    for name, upstreams in graph.items():
        module(fleet / name, inputs=upstreams)
    fleet_file(fleet, [reading(name, *upstreams) for name, upstreams in graph.items()])
    honest = {"net": "planned"} | dict.fromkeys(list(graph)[1:], "deferred")

    first = planwave("plan", "--json", "--detailed-exitcode")
    assert (first.code, first.outcomes) == (2, honest), first
    assert set(planwave("apply", "--auto-approve", "--json").outcomes.values()) == {"applied"}

    module(fleet / "net", value="v2")
    edited = planwave("plan", "--json")
    assert edited.outcomes == honest
    assert edited.rows["db"]["reason"] == "waits on net.id"
    assert edited.rows["jobs"]["reason"] == "waits on db.id, queue.id"
    assert set(planwave("apply", "--auto-approve", "--json").outcomes.values()) == {"applied"}
    settled = planwave("plan", "--json", "--detailed-exitcode")
    assert (settled.code, set(settled.outcomes.values())) == (0, {"no_changes"})

    assert planwave("destroy", "--auto-approve", "--select", "api", "--json").outcomes == {"api": "applied"}
    assert planwave("destroy", "--auto-approve").code == 0
    assert set(planwave("destroy", "--auto-approve", "--json").outcomes.values()) == {"no_changes"}


@pytest.mark.extended
def test_a_known_new_output_is_planned_with_however_it_is_read(planwave, fleet):
    def network(cidr):
        module(fleet / "net", extra=f'output "cidr" {{ value = "{cidr}" }}')

    def reader(output):
        return f"""data "terraform_remote_state" "net" {{
          backend = "local"
          config  = {{ path = "../net/terraform.tfstate" }}
        }}
        output "seen" {{ value = data.terraform_remote_state.net.outputs.{output} }}"""

    network("10.0.0.0/16")
    module(fleet / "fed", inputs=["cidr"], extra='output "seen" { value = var.cidr }')
    module(fleet / "reads", extra=reader("cidr"))
    module(fleet / "unaffected", extra=reader("id"))
    fleet_file(fleet, ["reads", "unaffected", "net", {"name": "fed", "path": "fed", "inputs": {"cidr": "net.cidr"}}])
    assert planwave("apply", "--auto-approve").code == 0

    network("10.9.0.0/16")
    review = planwave("plan", "--json", "--report", fleet / "review.json")
    assert review.outcomes == {"net": "planned", "fed": "planned", "reads": "planned", "unaffected": "no_changes"}
    assert "10.9.0.0/16" in planwave.log("fed")
    assert "terraform_remote_state" in planwave("graph").stdout

    tonight = planwave("apply", "--approve-from", "review.json", "--json")
    assert tonight.outcomes == {"net": "applied", "fed": "applied", "reads": "applied", "unaffected": "no_changes"}


def test_a_bad_change_to_30_modules_stops_at_one_canary(planwave, fleet, tmp_path):
    module(fleet / "app", run=f"echo tried >> {tmp_path}/tries; exit 1")
    fleet_file(fleet, copies(30))
    result = planwave("apply", "--auto-approve", "--waves", "1,10%,100%", "--retries", "0", "--json")
    assert (result.code, list(result.outcomes.values())) == (1, ["failed"] + ["skipped"] * 29)
    assert (tmp_path / "tries").read_text() == "tried\n"


@pytest.mark.extended
def test_one_odd_plan_among_30_is_a_shape_of_its_own(planwave, fleet):
    extra = 'variable "odd" { default = 0 }\nresource "terraform_data" "odd" { count = var.odd }'
    module(fleet / "app", inputs=["size"], extra=extra)
    workspaces = [entry | {"vars": {"size": n, "odd": int(n == 17)}} for n, entry in enumerate(copies(30))]
    fleet_file(fleet, workspaces)
    result = planwave("plan", "--json")
    usual = result.rows["app00"]["shape"]
    assert [name for name, row in result.rows.items() if row["shape"] != usual] == ["app17"]
    assert len({row["digest"] for row in result.rows.values()}) == 30
    assert "29 workspaces: create terraform_data.main, create output.id; 1 differs" in result.stderr


def test_only_what_was_reviewed_is_applied(planwave, fleet):
    for name in ("same", "edited", "deletes"):
        module(fleet / name, extra='resource "terraform_data" "old" {}' if name == "deletes" else "")
    assert planwave("apply", "--auto-approve").code == 0
    for name in ("same", "edited", "deletes"):
        module(fleet / name, value="v2")
    assert planwave("plan", "--report", "review.json").code == 0
    module(fleet / "edited", value="v3")
    module(fleet / "new")
    before = (fleet / "edited" / "terraform.tfstate").read_bytes()

    result = planwave("apply", "--approve-from", "review.json", "--json")
    assert (result.code, result.outcomes) == (
        1,
        {"same": "applied", "deletes": "applied", "edited": "held", "new": "held"},
    )
    assert (fleet / "edited" / "terraform.tfstate").read_bytes() == before


@pytest.mark.extended
def test_a_file_edited_by_hand_is_found_as_drift(planwave, fleet, mirror, monkeypatch):
    monkeypatch.setenv("TF_CLI_CONFIG_FILE", str(mirror))
    for name in ("touched", "intact"):
        module(fleet / name, extra='resource "local_file" "motd" {\n filename = "motd"\n content = "hello"\n}')
    assert planwave("apply", "--auto-approve").code == 0
    (fleet / "touched" / "motd").write_text("edited by hand")
    result = planwave("drift", "--json")
    assert (result.code, result.outcomes) == (2, {"touched": "planned", "intact": "no_changes"})
    assert [change["address"] for change in result.rows["touched"]["drift"]] == ["local_file.motd"]
    assert (fleet / "touched" / "motd").read_text() == "edited by hand"


@pytest.mark.extended
def test_changed_follows_child_modules_variable_files_and_inputs(planwave, fleet, mirror, monkeypatch):
    monkeypatch.setenv("TF_CLI_CONFIG_FILE", str(mirror))
    module(fleet / "shared")
    module(fleet / "parent", extra='module "child" { source = "../shared" }')
    module(fleet / "tuned", inputs=["size"])
    module(fleet / "below_parent", inputs=["parent"])
    module(fleet / "below_tuned", inputs=["tuned"])
    module(fleet / "pinned", extra='resource "random_pet" "name" {}')
    (fleet / "size.tfvars").write_text("size = 1")
    tuned = {"name": "tuned", "path": "tuned", "var_files": ["size.tfvars"]}
    fleet_file(fleet, ["parent", "pinned", tuned, reading("below_parent", "parent"), reading("below_tuned", "tuned")])
    assert len(planwave("apply", "--auto-approve", "--changed", "--json").rows) == 5
    nothing = planwave("apply", "--auto-approve", "--changed", "--json")
    assert (nothing.code, nothing.rows) == (0, {})

    module(fleet / "shared", value="v2")
    (fleet / "size.tfvars").write_text("size = 2")
    result = planwave("apply", "--auto-approve", "--changed", "--json")
    assert result.outcomes == {"parent": "applied", "tuned": "applied", "below_tuned": "applied"}

    with (fleet / "pinned" / ".terraform.lock.hcl").open("a") as lock:
        lock.write("# as a provider upgrade would\n")
    assert list(planwave("list", "--changed", "--json").rows) == ["pinned"]


@pytest.mark.extended
def test_outputs_keep_their_types_across_backends_and_secrets_stay_out(planwave, fleet, prefect_api, monkeypatch):
    secret, remote_secret = "hunter2-local-secret", "hunter3-remote-secret"
    value = {"ports": [80, 443], "on": True, "text": "a ${literal}", "none": None}
    module(
        fleet / "source",
        extra=f'output "typed" {{ value = {json.dumps(value).replace("$", "$$")} }}\n'
        f'output "password" {{\n value = "{secret}"\n sensitive = true\n}}',
    )
    echoes = """resource "terraform_data" "echo" {
      provisioner "local-exec" { command = "echo ${var.password} ${var.token}" }
    }
    output "url" { value = "https://me:${var.password}@db" }
    output "back" { value = var.back }"""
    module(fleet / "sink", inputs=["password", "token", "back"], extra=echoes)
    sink_inputs = {"password": "source.password", "token": "remote.token", "back": "remote.typed"}
    workspaces = [
        "source",
        {"hcp": "remote", "inputs": {"typed": "source.typed"}},
        {"hcp": "refused", "inputs": {"url": "sink.url"}},
        {"name": "sink", "path": "sink", "inputs": sink_inputs},
    ]
    with Simulator(Settings.unlimited()) as service:
        service.add_workspace(
            "remote", Script(outputs={"typed": value, "token": Output(remote_secret, sensitive=True)})
        )
        service.add_workspace("refused")
        monkeypatch.setenv("TFE_TOKEN", service.token)
        monkeypatch.setenv("TFE_ADDRESS", service.address)
        fleet_file(fleet, workspaces, hcp={"organization": service.organization})
        result = planwave("apply", "--auto-approve", "--json", "--report", "report.html")
        assert result.code == 1, result
        flow_run_id = planwave.journal().header().flow_run_id
        alone = planwave("apply", "--auto-approve", "--json", "--select", "refused")
        assert "[80, 443]" in str(service.run("remote").variables)
        assert service.runs("refused") == []

    assert result.outcomes == {"source": "applied", "remote": "applied", "sink": "applied", "refused": "failed"}
    assert "sensitive" in result.rows["refused"]["reason"]
    assert alone.rows["refused"]["reason"] == result.rows["refused"]["reason"]
    assert result.rows["sink"]["outputs"]["back"] == value
    assert result.rows["sink"]["outputs"]["url"] == "(sensitive)"
    wait_until(lambda: "(sensitive) (sensitive)" in stored.log_text(prefect_api, flow_run_id))
    paths = (*fleet.glob(".planwave/rollouts/**/*"), *fleet.glob(".planwave/record/**/*"))
    records = [path.read_text() for path in paths if path.is_file()]
    in_prefect = [
        read(prefect_api, flow_run_id) for read in (stored.logs, stored.artifacts, stored.task_runs, stored.flow_run)
    ]
    everything = str([result.stdout, result.stderr, (fleet / "report.html").read_text(), records, in_prefect])
    assert secret not in everything
    assert remote_secret not in everything


def at_a_terminal(fleet, arguments, dialogue):
    """Types each answer once its cue is on the screen. Returns the exit code."""
    ours, theirs = pty.openpty()
    with subprocess.Popen([*COMMAND, *arguments], cwd=fleet, stdin=theirs, stdout=theirs, stderr=theirs) as process:
        screen = bytearray()

        def shows(cue):
            while select.select([ours], [], [], 0)[0]:
                screen.extend(os.read(ours, 65536))
            return cue.encode() in screen if cue else process.poll() is not None

        try:
            for cue, answer in dialogue:
                wait_until(lambda cue=cue: shows(cue), f"{cue!r} on the screen")
                screen.clear()
                os.write(ours, f"{answer}\n".encode())
            wait_until(lambda: shows(None), "the command to end")
        finally:
            process.terminate()
            os.close(ours)
            os.close(theirs)
    return process.returncode


def test_a_person_approves_one_shape_and_types_the_number_to_destroy(planwave, fleet):
    module(fleet / "a")
    module(fleet / "b")
    module(fleet / "odd", extra='resource "terraform_data" "more" {}')
    assert at_a_terminal(fleet, ["apply"], [("Apply 3 plans?", "shape 2")]) == 1
    assert [planwave.row(name).outcome for name in ("a", "b", "odd")] == ["applied", "applied", "held"]

    assert at_a_terminal(fleet, ["destroy"], [("Destroy 2 workspaces?", "all"), ("Type the number", "2")]) == 0
    assert json.loads((fleet / "a" / "terraform.tfstate").read_text())["resources"] == []
