"""What is generated from the code is current, and leaves nothing out."""

import re

import jsonschema
import pytest

from planwave.fleet_file.schema import json_schema
from planwave.notify.deliver import VARIABLE as INTERNAL_VARIABLE
from tests.docs.pages import ROOT
from tests.docs.reference import pages

REFERENCE = (ROOT / "docs/reference.md").read_text("utf-8")


def in_the_source(pattern):
    files = (path for package in ("blocks", "flows", "planwave", "tasks") for path in (ROOT / package).rglob("*.py"))
    return {found for path in files for found in re.findall(pattern, path.read_text("utf-8"))}


def test_the_generated_files_are_current():
    assert [path.name for path, text in pages().items() if path.read_text("utf-8") != text] == [], "run: make reference"


def test_the_variables_are_those_of_the_source():
    variable = r"\bPLANWAVE_[A-Z_]+"
    assert set(re.findall(variable, REFERENCE)) == in_the_source(variable) - {INTERNAL_VARIABLE}


def test_every_stored_document_is_listed():
    stored = in_the_source(r"class (\w+)\((?:Stored|OfRollout)\)") - {"OfRollout"}
    assert set(re.findall(r"\|\[(\w+)\]\(\.\./planwave/", REFERENCE)) == stored


def test_every_key_of_the_fleet_file_is_listed():
    schema = json_schema()
    keys = {key for model in [schema, *schema["$defs"].values()] for key in model.get("properties", ())}
    section = REFERENCE.partition("## The fleet file")[2].partition("### Limits")[0]
    assert [key for key in keys if not re.search(rf"[`.{{]{key}[`.\[:]", section)] == []


def test_the_schema_catches_a_typo():
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"workspaces": [{"path": "a", "depend_on": []}]}, json_schema())
