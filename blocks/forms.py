"""How a block appears in Prefect's UI: its form, and the snippet on its page."""

from typing import Any

from prefect.blocks.core import Block, schema_extra


def fleet_file_snippet(key: str) -> str:
    """The UI shows only what is fenced as Python, and fills in the block's name."""
    return f'```python\n# In planwave.yaml\n{key}: {{block: "BLOCK_NAME"}}\n```'


def with_inputs_shown(schema: dict[str, Any], block: type[Block]) -> None:
    """An optional field is a pair of tabs, and an unset one opens on the tab whose type is null, which has no input.

    An enum of null accepts the same, and the UI then opens the first tab.
    """
    schema_extra(schema, block)
    for field in schema["properties"].values():
        if {"type": "null"} in field.get("anyOf", ()):
            field["anyOf"] = [{"title": "Value", **field["anyOf"][0]}, {"title": "Not set", "enum": [None]}]
