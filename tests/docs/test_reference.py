"""What is generated from the code is current."""

import json

import jsonschema
import pytest

from planwave.fleet_file.schema import json_schema
from tests.docs.pages import ROOT


def test_the_published_schema_is_current():
    assert json.loads((ROOT / "docs/planwave.schema.json").read_text()) == json_schema(), "run: make reference"


def test_the_schema_catches_a_typo():
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"workspaces": [{"path": "a", "depend_on": []}]}, json_schema())
