"""What Prefect's UI is given for a block, and blocks that were saved under an earlier schema."""

import json
import re
from uuid import uuid4

import pytest
import yaml
from jsonschema import Draft202012Validator

from blocks import HcpTerraform, OpenTofu
from planwave.fleet_file.load import load_fleet
from tests.support import prefect_api as stored
from tests.support.modules import fleet_file, module


@pytest.mark.parametrize("block", [HcpTerraform, OpenTofu])
def test_an_unset_field_opens_on_its_input_and_still_accepts_null(block):
    for name, field in block.model_json_schema()["properties"].items():
        # The UI opens the first choice whose `type` or `const` fits the value, or else the first of all.
        assert not [choice for choice in field.get("anyOf", ()) if choice.get("type") == "null" or "const" in choice]
        assert field.get("anyOf", [field])[0]["type"] in ("string", "number", "object")
        assert Draft202012Validator(field).is_valid(None) == (name != "env")


def test_the_env_editor_has_an_example_that_it_accepts():
    example = json.loads(re.search(r"\{.*?\}", OpenTofu.model_json_schema()["properties"]["env"]["description"])[0])
    assert OpenTofu(env=example).env["NAME"].get_secret_value() == "value"


@pytest.mark.parametrize(("block", "key"), [(HcpTerraform, "hcp"), (OpenTofu, "tofu")])
def test_the_snippet_is_the_fleet_files_line(fleet, block, key):
    shown = re.search(r"```python(.*?)```", block.get_code_example(), re.DOTALL)[1].replace("BLOCK_NAME", "2026")
    module(fleet / "app")
    fleet_file(fleet, ["app"], **yaml.safe_load(shown))
    assert getattr(load_fleet(fleet), key).block == "2026"


@pytest.mark.parametrize(
    "block",
    [HcpTerraform(token="secret", requests_per_second=3), OpenTofu(version="1.11.5", env={"KEY": "secret"})],
    ids=["hcp", "tofu"],
)
async def test_a_block_that_was_saved_under_the_released_schema_loads_whole(in_prefect, block):
    kind, name = type(block), f"old-{uuid4().hex}"
    await kind.aregister_type_and_schema()
    type_id = stored.call(in_prefect, "GET", f"/block_types/slug/{kind.get_block_type_slug()}")["id"]
    fields = kind.model_json_schema()
    for field in fields["properties"].values():
        if choices := field.get("anyOf"):
            del choices[0]["title"]
            choices[1] = {"type": "null"}
    schema = stored.call(in_prefect, "POST", "/block_schemas/", {"block_type_id": type_id, "fields": fields})
    assert schema["checksum"] != kind._calculate_schema_checksum()
    data = block.model_dump(mode="json", context={"include_secrets": True})
    document = {"name": name, "data": data, "block_type_id": type_id, "block_schema_id": schema["id"]}
    stored.call(in_prefect, "POST", "/block_documents/", document)

    loaded = await kind.aload(name)
    assert [getattr(loaded, field) for field in kind.model_fields] == [getattr(block, f) for f in kind.model_fields]
