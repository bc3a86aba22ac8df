"""Reviews a chain, perhaps disturbs it, and applies it from the review."""

import json
import os
from copy import deepcopy
from dataclasses import dataclass, field
from unittest import mock

from tests.differential.chains.cases import ENVIRONMENT_VARIABLE, FORESEEN, SECRET, Resource, constants
from tests.differential.chains.files import state_file, write_fleet
from tests.differential.chains.oracle import read_state, unseen_changes
from tests.support.engines import mirror_config
from tests.support.samples.previews import approved, diff_of, reviewed
from tests.support.units import rolled

PROVIDERS = {"archive": "2.7.1"}
_OTHER_VALUES = {
    "code": {"word": "unseen"},
    "variable": {"size": "4"},
    "secret variable": {"password": f"{SECRET}-unseen"},
    "data source": {"zone": "unseen"},
    "order": {"order": ["deny", "allow"]},
    "another workspace's output": {"side": "unseen"},
}


@dataclass
class Finding:
    previews: int = 0  # readers of a pending value, with a preview or without
    approved: int = 0
    objections: list[str] = field(default_factory=list)  # why planwave did not apply a workspace
    faults: list[str] = field(default_factory=list)


async def try_case(case, root, **flags):
    """`flags` are for the last apply."""
    with mock.patch.dict(
        os.environ, {ENVIRONMENT_VARIABLE: "label", "TF_CLI_CONFIG_FILE": str(mirror_config(PROVIDERS))}
    ):
        if case.is_applied or case.has_side:
            await _apply(write_fleet(case, root, constants(1)), select=() if case.is_applied else ("side",))
        fleet = write_fleet(case, root, values := constants(2))
        plan, at_review = await reviewed(fleet), _states(case, root)
        files = {link.name: root / f"{link.name}-plan.json" for link in case.links}
        plans = {name: json.loads(file.read_text()) if file.exists() else {} for name, file in files.items()}
        await _disturb(case, root, values)
        before = _states(case, root)
        rollout = await approved(fleet, **flags)
    after, finding = _states(case, root), Finding()
    for link in case.links:
        name, seen, row = link.name, plan.rows[link.name], rollout.rows[link.name]
        upstream = (at_review if after.get(link.upstream) == before.get(link.upstream) else after).get(
            link.upstream, {}
        )
        states = {"at_review": at_review[name], "before": before[name], "after": after[name]}
        finding.faults += (f"{name}: {each}" for each in unseen_changes(link, plans[name], values, upstream, **states))
        if SECRET in "".join([plan.text, *(each.log(name) + diff_of(each, name) for each in (plan, rollout))]):
            finding.faults.append(f"{name}: a secret is shown")
        finding.faults += (f"{name} failed: {each.reason}" for each in (seen, row) if each.outcome == "failed")
        is_through = row.outcome in ("applied", "no_changes")
        finding.previews += seen.outcome == "deferred"
        finding.approved += seen.is_preview and is_through
        if not is_through and row.outcome != "skipped":
            finding.objections.append(f"{name}: {row.reason}")
        if seen.outcome == "deferred" and not seen.is_preview:
            finding.objections.append(f"{name}: {seen.reason}")
    return finding


def _states(case, root):
    return {link.name: read_state(state_file(root, link.name)) for link in case.links}


async def _apply(fleet, **flags):
    rows = (await rolled(fleet, **flags)).rows.values()
    assert all(row.outcome == "applied" for row in rows), [row.reason for row in rows]


async def _disturb(case, root, values):
    kind, case = case.disturbance, deepcopy(case)
    if kind == "resource added":
        case.victim.resources["extra"] = Resource(FORESEEN)
    elif kind == "resource removed":
        del case.victim.resources["r0"]
    elif kind == "environment":
        os.environ[ENVIRONMENT_VARIABLE] = "unseen"
    elif kind == "upstream applied otherwise":
        case.victim = case.links[0]
        await _apply(write_fleet(case, root, values, {"generation": 3}), select=("w0",))
        return
    elif kind and kind.startswith("resource"):
        _edit_state(state_file(root, case.victim.name), kind)
    fleet = write_fleet(case, root, values, _OTHER_VALUES.get(kind))
    if case.has_side:
        await _apply(fleet, select=("side",))


def _edit_state(file, kind):
    """A `terraform_data` has no real object but the one in its state."""
    state = json.loads(file.read_text())
    name = {"resource that is read": "base", "resource tainted": "base"}.get(kind, "main")
    resource = next(each for each in state["resources"] if each["name"] == name and "module" not in each)
    (instance,) = resource["instances"]
    if kind == "resource deleted":
        state["resources"].remove(resource)
    elif kind == "resource tainted":
        instance["status"] = "tainted"
    else:
        instance["attributes"] |= {key: {"value": "unseen", "type": "string"} for key in ("input", "output")}
    file.write_text(json.dumps(state | {"serial": state["serial"] + 1}))
