"""The rules on which state is used, as tables."""

from dataclasses import replace
from pathlib import Path

import pytest

from planwave.checks.rules.new_state import FormerState, has_lost_resources, has_resources_after
from planwave.plan.states import NO_STATE, StateContents
from planwave.record.documents import LastState
from planwave.specs.module import StateLocation
from planwave.states.conflicts import (
    InitEvidence,
    differing_settings,
    is_init_outdated,
    is_workspace_unsettled,
)
from planwave.states.names import name_of_location, state_name
from planwave.workspace import HcpSpec, TofuSpec, Workspace
from tests.support.scripted import plan_of

SPEC = TofuSpec(Path("/srv/app"))
UNSEEN, FULL, EMPTIED = StateContents(), StateContents(2, "a", 3), StateContents(0, "a", 4)
S3 = {"bucket": "b", "key": "k"}


@pytest.mark.parametrize(
    ("by_hand", "own", "in_folder", "expected"),
    [
        ("staging", None, [None], True),
        ("staging", None, [None, "prod"], True),
        ("staging", None, [None, "staging"], False),
        ("staging", "default", ["default"], False),
        ("default", None, [None], False),
        (None, None, [None], False),
    ],
)
def test_a_selected_workspace(by_hand, own, in_folder, expected):
    assert is_workspace_unsettled(by_hand, own, in_folder) is expected


@pytest.mark.parametrize(
    ("backend", "by_hand", "ours", "expected"),
    [
        ("local", {"path": None, "workspace_dir": None}, {}, {}),
        ("local", {"path": "./terraform.tfstate"}, {}, {}),
        ("local", {"path": "/srv/app/x"}, {"path": "x"}, {}),
        ("local", {"path": None}, {"path": "x"}, {"path": None}),
        ("s3", S3 | {"secret_key": "s", "region": "r", "endpoints": {"s3": None}}, S3, {}),
        ("s3", S3 | {"endpoints": {"s3": "http://e", "sts": None}}, S3 | {"endpoints": {"s3": "http://e"}}, {}),
        ("s3", S3 | {"workspace_key_prefix": "w"}, S3, {}),
        ("s3", S3 | {"key": "prod"}, S3, {"key": "prod"}),
        ("gcs", {"bucket": "b", "prefix": ""}, {"bucket": "b"}, {}),
        ("azurerm", {"key": "k", "environment": "public", "sas_token": "t"}, {"key": "k"}, {}),
        ("http", {"address": "http://u:p@h/a?token=1"}, {"address": "http://h/a"}, {}),
        ("http", {"address": "http://h/a?env=1"}, {"address": "http://h/a?env=2"}, {"address": "http://h/a?env=1"}),
        ("http", {"address": "http://from/env"}, {}, {}),
        ("pg", {"conn_str": "host=h password=1"}, {"conn_str": "host=h password=2"}, {}),
        ("cloud", {"workspaces": {"name": "w", "tags": None}, "token": "t"}, {"workspaces": [{"name": "w"}]}, {}),
    ],
)
def test_which_settings_differ(backend, by_hand, ours, expected):
    one, other = (StateLocation(backend=backend, config=config) for config in (by_hand, ours))
    assert differing_settings(one, other, SPEC, {"TF_HTTP_ADDRESS": "http://from/env"}) == expected


@pytest.mark.parametrize(
    ("evidence", "expected"),
    [
        (InitEvidence(FULL, FULL, False), True),
        (InitEvidence(FULL, replace(FULL, serial=2), True), False),
        (InitEvidence(FULL, replace(FULL, lineage="b"), True), False),
        (InitEvidence(NO_STATE, NO_STATE, True), True),
        (InitEvidence(NO_STATE, NO_STATE, False), False),
        (InitEvidence(UNSEEN, UNSEEN, True), False),
        (InitEvidence(UNSEEN, UNSEEN, True, applied_there=True), True),
        (InitEvidence(FULL, NO_STATE, True, allow_new_state=True), True),
        (InitEvidence(FULL, NO_STATE, False, allow_new_state=True), False),
    ],
)
def test_when_a_hand_init_no_longer_counts(evidence, expected):
    assert is_init_outdated(evidence) is expected


@pytest.mark.parametrize(
    ("had", "there", "identity", "now", "expected"),
    [
        (True, UNSEEN, "old", FULL, False),
        (True, UNSEEN, "old", NO_STATE, True),
        (True, UNSEEN, "old", EMPTIED, False),
        (True, UNSEEN, "old", StateContents(0, "b", 1), True),
        (True, UNSEEN, "new", NO_STATE, True),
        (True, FULL, "new", FULL, False),
        (True, EMPTIED, "new", NO_STATE, False),
        (True, NO_STATE, "new", NO_STATE, True),
        (False, UNSEEN, "new", NO_STATE, False),
        (False, FULL, "new", NO_STATE, True),
        (None, UNSEEN, "old", NO_STATE, True),
        (None, UNSEEN, "new", StateContents(0, "b", 1), False),
    ],
)
def test_when_resources_are_lost(had, there, identity, now, expected):
    last = LastState(workspace="app", identity="old", state="old", has_resources=had, lineage="a", serial=3)
    assert has_lost_resources(FormerState(last, there), identity, now) is expected


@pytest.mark.parametrize(
    ("action", "before", "expected"),
    [("create", 0, True), ("delete", 1, False), ("delete", 2, True), ("delete", None, None), ("replace", None, True)],
)
def test_whether_an_apply_leaves_resources(action, before, expected):
    assert has_resources_after(plan_of((action, "thing.main")), before, destroys_all=False) is expected


@pytest.mark.parametrize(
    ("backend", "config", "expected"),
    [
        ("s3", S3 | {"secret_key": "SECRET"}, "s3:bucket=b key=k"),
        ("http", {"address": "https://me:SE/C@RET@h/a?token=SECRET"}, "http:https://h/a?..."),
        ("http", {"address": "https://h/a?token=x@SECRET"}, "http:https://..."),
        ("http", {}, "http:(set by the environment)"),
        ("pg", {"conn_str": "postgres://me:SECRET@h/db"}, "pg:conn_str=postgres://h/db"),
        ("pg", {"conn_str": "host=h password='x host=SECRET' dbname=db"}, "pg:conn_str=host=h dbname=db"),
        ("cloud", {"organization": "acme", "token": "SECRET", "workspaces": {"name": "app"}}, "cloud:acme/app"),
    ],
)
def test_a_name_holds_no_secret(backend, config, expected):
    assert name_of_location(StateLocation(backend=backend, config=config), SPEC) == expected


def test_an_hcp_workspace_is_named_by_host_and_organization():
    workspace = Workspace("app", "hcp", "hcp:tfe.example.com/ws-1", HcpSpec("acme", "ws-1", "app"))
    assert state_name(workspace) == "hcp:tfe.example.com/acme/app"
