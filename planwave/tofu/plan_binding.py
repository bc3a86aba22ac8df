"""What a review of a saved plan is bound to, beside its digest. All of it is the same in any clone."""

import json
from dataclasses import replace

from pydantic import JsonValue

from planwave.environment.variables import credentials_in
from planwave.model.backend import PlanRequest
from planwave.model.binding import (
    GENERATED_CODE,
    LINEAGE,
    PORTABLE_DIGEST,
    REMOTE_OUTPUTS,
    VARIABLES,
    VARIABLES_OF_PREVIEW,
    public_hash,
    settings_hash,
)
from planwave.modules.config_file import code_files, read_content, read_file
from planwave.modules.sources import places_among
from planwave.plan import Plan
from planwave.plan.foresight import Preview
from planwave.plan.reader import Document, read_plan
from planwave.plan.spelling import parse_number
from planwave.plan.within import beyond, is_read_again, previewed_changes, previewed_read
from planwave.secrets.hashes import check_digits
from planwave.states.contents import contents_before_plan
from planwave.system.files import real_path
from planwave.system.git import top_of
from planwave.tofu.preview.reads import REMOTE_STATE, Readings, hidden_reads, reads_to_keep
from planwave.tofu.preview.tracing import UNREADABLE, unreadable, variables_in_resources
from planwave.tofu.target import Target


def bound(plan: Plan, target: Target, request: PlanRequest, document: Document, plan_json: bytes) -> Plan:
    """With its binding, and with what a preview keeps or is compared with. Reads files, and starts no process."""
    binding, foresight, reviewed = _binding_of(target, document, plan_json), request.foresight, request.reviewed_preview
    is_preview = foresight and foresight.awaits
    if not is_preview and (outputs := _hidden_remote_outputs(target, document)):
        binding[REMOTE_OUTPUTS] = check_digits(_portable(_as_json(outputs), target).decode())
    if not (reviewed or is_preview):
        return replace(plan, binding=binding)
    redactor, before = target.run_dir.redactor.copy(), contents_before_plan(target.run_dir.plan_file)
    lineage = (before.resources and before.lineage) or ""
    if PORTABLE_DIGEST in binding:
        document = json.loads(_portable(plan_json, target), parse_float=parse_number)
    readings = Readings(document)
    if reviewed:
        found = [*beyond(document, reviewed.changes, lineage)] + [
            f"{name} has changed since the preview, and goes into a value that was pending"
            for name, hashes in reviewed.reads.items()
            if not is_read_again(name, readings.values_of(name), hashes, lineage)
        ]
        plan, preview = replace(plan, beyond_preview=tuple(map(redactor, found))), reviewed
    else:
        assert foresight is not None
        try:
            reads = dict(reads_to_keep(target, document, readings, foresight))
        except UNREADABLE:
            raise unreadable() from None
        preview = Preview(
            variables=tuple(foresight.variables),
            settings=tuple(_settings_among_variables(target, document)),
            changes=previewed_changes(document, redactor, lineage),
            reads={name: previewed_read(name, values, redactor, lineage) for name, values in reads.items()},
        )
        plan = replace(plan, preview=preview)
        binding.pop(VARIABLES, None)
    binding[VARIABLES_OF_PREVIEW] = _hash_for_preview(target, document, preview, lineage)
    return replace(plan, binding=binding)


def _hash_for_preview(target: Target, document: Document, preview: Preview, lineage: str) -> str:
    """Where a pending value comes from stands in for it.

    A secret that goes into a resource counts too. An ordinary plan's digest has it, but a pending value may hide it.
    The real plan knows more secrets than the preview did, so nothing here may depend on which texts are masked.
    """
    workspace, flags, redactor = target.given.workspace, target.given.text_vars, target.run_dir.redactor
    values = {name: each.get("value") for name, each in (document.get("variables") or {}).items()}
    settings = {name: values.get(name) for name in preview.settings} | {
        name: [name in flags, str(workspace.inputs.get(name, name in workspace.vars))] for name in preview.variables
    }
    secrets = {name: values[name] for name in variables_in_resources(target, values.keys() - settings.keys())}
    code = {
        name: [None if redactor.holds_credential(part) else part for part in text.split('"')]
        for name, text in _working_code(target).items()
    }
    digits = check_digits(_portable(_as_json([secrets, code]), target).decode(), lineage) if secrets or code else ""
    return settings_hash(_portable(_as_json(settings), target).decode()) + digits


def _hidden_remote_outputs(target: Target, document: Document) -> dict[str, JsonValue]:
    """They are a reader's variables, by another way."""
    readings = Readings(document)
    if not any(REMOTE_STATE in address for address in readings.instances):
        return {}
    try:
        names = [name for name in hidden_reads(target, document, readings) if REMOTE_STATE in name]
    except UNREADABLE:
        read = ((address, each) for address, found in readings.instances.items() for each in found.values())
        names = [f"{address}.{key}" for address, each in read if REMOTE_STATE in address for key in each.keys]
    return {name: {at: each.value for at, each in readings.values_of(name).items()} for name in names}


def _binding_of(target: Target, document: Document, plan_json: bytes) -> dict[str, str]:
    binding = {"engine": public_hash(target.engine.title)}  # a worker's is known only here
    printed = places_among({name: target.env[name] for name in target.credential_names if name in target.env})
    parts = {VARIABLES: _settings_among_variables(target, document), "login's region or account": printed}
    masked = ((name, target.run_dir.redactor(text)) for name, text in _working_code(target).items())
    parts[GENERATED_CODE] = {name: list(text.split('"')) for name, text in masked}
    for name, values in parts.items():
        if values:
            binding[name] = settings_hash(_portable(_as_json(values), target).decode())
    # It tells two states apart even where the environment supplies the address.
    if (before := contents_before_plan(target.run_dir.plan_file)).resources and before.lineage:
        binding[LINEAGE] = public_hash(before.lineage)
    if (portable := _portable(plan_json, target)) != plan_json:
        redactor = target.run_dir.redactor.copy()  # the run's own is in use on the event loop
        binding[PORTABLE_DIGEST] = read_plan(json.loads(portable), redactor, lineage=before.lineage or "").digest or ""
    return binding


def _as_json(values: object) -> bytes:
    return json.dumps(values, sort_keys=True, ensure_ascii=False).encode(errors="replace")


def _working_code(target: Target) -> dict[str, str]:
    """What Terragrunt has put together. A backend alone is bound by the state that it names."""
    return {
        path.name: (read_content(path) or b"").decode(errors="replace")
        for path in (code_files(target.spec.path) if target.spec.unit else ())
        if (file := read_file(path)).providers or not file.backend
    }


def _settings_among_variables(target: Target, document: Document) -> dict[str, JsonValue]:
    """Without credentials: the job that applies has other ones than the job that planned."""
    declared = target.module.variables
    values = {name: each.get("value") for name, each in (document.get("variables") or {}).items()}
    return {
        name: value
        for name, value in values.items()
        if not (name in declared and (declared[name].sensitive or declared[name].ephemeral))
        and not (credentials_in({name: value}) or target.run_dir.redactor.finds(value))
    }


def _portable(text: bytes, target: Target) -> bytes:
    """`abspath()`, `path.cwd` and a fetched module's `path.module` name folders that only this clone has."""
    real = real_path(target.spec.path)
    folders = [(target.data_dir, b"<data>"), (real, b"<module>"), (top_of(real) or real, b"<repository>")]
    folders += [(target.spec.unit.root, b"<fleet>")] if target.spec.unit else []
    for folder, stand_in in folders:
        written = json.dumps(str(folder), ensure_ascii=False)[1:-1].encode(errors="replace")
        for end in (b"/", b'"'):
            # Only at the start of a value: a clone in /app must leave alone the end of "repo/app".
            text = text.replace(b'"' + written + end, b'"' + stand_in + end)
    return text
