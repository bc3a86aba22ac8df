"""Check requests and replies against HashiCorp's OpenAPI description of HCP Terraform.

Paths are beneath the API base, as in the simulator's request log. Each check returns its problems as short, stable
strings, so that a test can compare them with its own list of the description's known gaps.
"""

import functools
import json
import os
import re
from pathlib import Path

import pytest
from jsonschema import Draft4Validator

VARIABLE = "PLANWAVE_TEST_OPENAPI"


def load():
    """The description, or a skipped test."""
    if not (path := os.environ.get(VARIABLE)):
        pytest.skip(f"set {VARIABLE} to a copy of v2/openapi/spec.json from hashicorp/go-tfe")
    return _load(path)


@functools.cache
def _load(path):
    return OpenApi(json.loads(Path(path).read_text(), object_hook=_allow_null))


def _allow_null(node):
    """JSON Schema does not know OpenAPI's `nullable`."""
    if node.get("nullable") is not True:
        return node
    if "type" in node and not node.keys() & {"enum", "allOf", "oneOf", "anyOf"}:
        return node | {"type": [node["type"], "null"]}
    return {"anyOf": [{"type": "null"}, node]}


class OpenApi:
    def __init__(self, document):
        self._document = document
        self._validator = Draft4Validator(document)
        templates = sorted(document["paths"], key=lambda template: template.count("{"))
        self._patterns = [(re.compile(re.sub(r"\{.*?\}", "[^/]+", template)), template) for template in templates]

    def request_problems(self, method, path, query=(), body=None):
        name, operation = self._operation(method, path)
        if operation is None:
            return [f"{name}: not described"]
        known = {self._follow(parameter)["name"] for parameter in operation["parameters"]}
        problems = [f"{name}: parameter {parameter}" for parameter in query if parameter not in known]
        described = self._follow(operation.get("requestBody", {}))
        if body is None:
            return problems + ([f"{name}: no body"] if described.get("required") else [])
        return problems + self._body_problems(name, described, body)

    def reply_problems(self, method, path, status, body=None):
        name, operation = self._operation(method, path)
        if operation is None:
            return [f"{name}: not described"]
        replies = operation["responses"]
        described = replies.get(str(status)) or (replies.get("default") if status >= 400 else None)
        if described is None:
            return [f"{name}: status {status}"]
        return [] if body is None else self._body_problems(name, self._follow(described), body)

    def _operation(self, method, path):
        for pattern, template in self._patterns:
            item = self._document["paths"][template]
            if pattern.fullmatch(f"/{path}") and (operation := item.get(method.lower())):
                parameters = [*item.get("parameters", ()), *operation.get("parameters", ())]
                return f"{method} {re.sub(r'{.*?}', '*', template[1:])}", operation | {"parameters": parameters}
        return f"{method} {re.sub(r'^([^/]+)/[^/]*-[0-9a-f]{16}[^/]*', _without_id, path)}", None

    def _follow(self, node):
        if "$ref" not in node:
            return node
        return functools.reduce(dict.__getitem__, node["$ref"].split("/")[1:], self._document)

    def _body_problems(self, name, described, body):
        schemas = [media["schema"] for media in described.get("content", {}).values() if "schema" in media]
        if not schemas:
            return [f"{name}: body not described"]
        errors = self._validator.evolve(schema=schemas[0]).iter_errors(body)
        return [f"{name}: {_place(error)}: {_complaint(error)}" for error in errors]


def _without_id(match):
    return f"{match[1]}/*"


def _complaint(error):
    return f"{error.instance!r} is not listed" if error.validator == "enum" else error.message[:80]


def _place(error):
    return ".".join(part for part in error.absolute_path if isinstance(part, str))
