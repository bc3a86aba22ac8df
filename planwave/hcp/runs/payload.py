"""The body of the request that creates a run."""

from pydantic import JsonValue

from planwave.engine_output.values import exact_value, hcl_literal
from planwave.errors import RunEnded
from planwave.hcp.runs.marker import message_for
from planwave.model.backend import Request
from planwave.model.setting_changes import SettingKind
from planwave.vocabulary import Confirmer, Operation
from planwave.workspace import Workspace


def run_payload(
    workspace_id: str, workspace: Workspace, request: Request, version: str | None = None
) -> dict[str, object]:
    """`version` is the configuration version's id. Without one, the run gets the workspace's default."""
    attributes: dict[str, object] = {
        "message": message_for(request),
        # Left out, the workspace's own setting would apply, and could bypass the guard and the approval.
        "auto-apply": asks_for_auto_apply(request),
        "is-destroy": request.operation is Operation.DESTROY,
        "refresh-only": request.operation is Operation.DRIFT or request.plan.refresh_only,
    }
    for change in request.settings:
        # The service takes it from a plan-only run alone.
        if change.kind is SettingKind.TERRAFORM_VERSION and not request.operation.applies:
            attributes["terraform-version"] = change.new
    if not request.operation.applies:
        # Never false: on OTF, that would make somebody's speculative upload appliable.
        attributes["plan-only"] = True
    relationships = {"workspace": {"data": {"type": "workspaces", "id": workspace_id}}}
    if version:
        relationships["configuration-version"] = {"data": {"type": "configuration-versions", "id": version}}
    lists = {
        "target-addrs": list(request.plan.targets),
        "replace-addrs": list(request.plan.replacements),
        "variables": [{"key": key, "value": value} for key, value in run_variables(workspace, request).items()],
    }
    return {
        "data": {
            "type": "runs",
            "attributes": attributes | {name: items for name, items in lists.items() if items},
            "relationships": relationships,
        }
    }


def asks_for_auto_apply(request: Request) -> bool:
    return request.confirmer is Confirmer.SERVICE and request.operation.applies


def run_variables(workspace: Workspace, request: Request) -> dict[str, str]:
    inputs = {name: output for name, output in request.inputs.items() if name not in request.text_vars}
    if sensitive := sorted(name for name, output in inputs.items() if output.sensitive or output.withheld):
        raise RunEnded(
            f"the input {', '.join(sensitive)} is sensitive, and HCP Terraform shows run variables to everybody who "
            "can read the run. Use a sensitive workspace variable, or read the value with tfe_outputs"
        )
    values = workspace.vars | {name: exact_value(output) for name, output in inputs.items()}
    literals = {name: hcl_literal(value) for name, value in values.items()}
    for change in request.settings:
        if change.kind is SettingKind.VARIABLE and change.new is not None:
            literals[change.name] = change.new if change.new_is_hcl else hcl_literal(change.new)
    return literals | {name: _literal_for_text(text, values.get(name)) for name, text in request.text_vars.items()}


def _literal_for_text(text: str, overridden: JsonValue) -> str:
    """`tofu -var` takes text as a string, unless the variable's type is a collection. We cannot see the type.

    A string converts to a number or a bool where one is wanted, so only brackets and braces leave a doubt. They
    mean a collection, unless the value that they override is a string.
    """
    stripped = text.strip()
    is_collection = stripped[:1] + stripped[-1:] in ("[]", "{}") and not isinstance(overridden, str)
    return stripped if is_collection else hcl_literal(text)
