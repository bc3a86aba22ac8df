"""Prefect's form drops a field whose text is not JSON. Nothing runs with such a block."""

from uuid import uuid4

import pytest

from blocks import HcpTerraform, OpenTofu
from flows.runtime.blocks import PrefectBlocks, engine_and_secrets
from planwave.errors import BadInput
from planwave.prepare.connect import connect
from planwave.specs.backend_settings import EngineSettings, HcpSettings
from tests.support import prefect_api as stored


async def saved(api, kind, data, *, by_a_release=False):
    """With the data that the form sends."""
    await kind.aregister_type_and_schema()
    type_id = stored.call(api, "GET", f"/block_types/slug/{kind.get_block_type_slug()}")["id"]
    fields = kind.model_json_schema()
    if by_a_release:
        del fields["properties"]["env"]["default"]
    schema = stored.call(api, "POST", "/block_schemas/", {"block_type_id": type_id, "fields": fields})
    document = {"name": uuid4().hex, "data": data, "block_type_id": type_id, "block_schema_id": schema["id"]}
    return stored.call(api, "POST", "/block_documents/", document)["name"]


@pytest.mark.parametrize(
    ("data", "by_a_release", "problem"),
    [
        ({"binary": "tofu", "version": None}, False, "saved without its Env"),
        ({"binary": None, "version": None}, True, "saved without its Env"),
        ({"env": "KEY=opensesame"}, False, r"not valid \(env: Input should be a valid dictionary\)"),
    ],
)
async def test_a_block_whose_env_was_dropped_is_refused(in_prefect, data, by_a_release, problem):
    name = await saved(in_prefect, OpenTofu, data, by_a_release=by_a_release)
    with pytest.raises(BadInput, match=problem):
        await engine_and_secrets(EngineSettings(block=name))


@pytest.mark.parametrize(("data", "by_a_release"), [({"env": {}}, False), ({}, True)])
async def test_a_block_without_secrets_is_used(in_prefect, data, by_a_release):
    name = await saved(in_prefect, OpenTofu, {"binary": "tofu", "version": None, **data}, by_a_release=by_a_release)
    assert await engine_and_secrets(EngineSettings(block=name)) == (EngineSettings(binary="tofu"), {})


async def test_the_environments_token_does_not_stand_in_for_a_dropped_one(in_prefect, tmp_path, monkeypatch):
    monkeypatch.setenv("TFE_TOKEN", "somebody-elses")
    name = await saved(in_prefect, HcpTerraform, {"address": None, "organization": "acme", "proxy": None})
    with pytest.raises(BadInput, match="saved without its token"):
        async with connect(tmp_path, EngineSettings(), HcpSettings(block=name), blocks=PrefectBlocks()):
            pass
