import json
import re
from pathlib import Path

import jsonschema
import pytest
from ruamel.yaml import YAML

from planwave.fleet_file.load import load_fleet
from planwave.fleet_file.schema import json_schema

DOCS = Path(__file__).parents[3] / "docs"
PAGE = (DOCS / "fleet.md").read_text()


def test_the_published_schema_is_current():
    published = json.loads((DOCS / "planwave.schema.json").read_text())
    assert published == json_schema(), "run: python -m planwave.fleet_file.schema > docs/planwave.schema.json"


def test_the_schema_catches_a_typo():
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"workspaces": [{"path": "a", "depend_on": []}]}, json_schema())


@pytest.mark.parametrize("example", re.findall(r"```yaml\n(.*?)```", PAGE, re.DOTALL), ids=len)
def test_examples_load_and_fit_the_schema(write, example):
    content = YAML(typ="safe").load(example)
    jsonschema.validate(content, json_schema())
    fleet = load_fleet(write({"planwave.yaml": example, "regions/eu.tfvars": ""}))
    written = {fleet.where("workspaces", index) for index in range(len(fleet.entries))}
    assert len(written) == len(content["workspaces"])
