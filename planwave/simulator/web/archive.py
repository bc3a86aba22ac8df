"""The second origin: logs, plan files, states and uploads, reached by signed URL and without a token."""

from starlette.responses import JSONResponse, RedirectResponse, Response

from planwave.simulator.state import Configuration, Refused
from planwave.simulator.traffic import Exchange
from planwave.simulator.web import logs
from planwave.simulator.web.links import Links
from planwave.simulator.web.plans import plan_json
from planwave.simulator.web.resources import state_file
from planwave.simulator.world import World


def answer(world: World, links: Links, exchange: Exchange, kind: str, subject: str) -> Response:
    if exchange.method != ("PUT" if kind.endswith("upload") else "GET"):
        raise Refused(405)
    if kind == "moved-upload":
        return RedirectResponse(links.sign("upload", subject, world.now + 60))
    if kind == "upload":
        return _take_upload(world, world.configurations[subject], exchange.body)
    if kind == "state":
        return Response(state_file(world.workspaces[subject]), media_type="application/json")
    prefix, _, suffix = subject.partition("-")
    run = world.runs[f"run-{suffix}"]
    if kind == "log":
        phase = run.plan if prefix == "plan" else run.apply
        log = logs.read(run, phase, world.now, world.settings.log_markers, world.settings.plain_logs)
        return Response(_window(log, exchange.query)[: world.settings.log_chunk_bytes], media_type="text/plain")
    if kind == "errored-state":
        return JSONResponse(
            {"version": 4, "serial": run.workspace.applies, "lineage": run.workspace.id, "resources": []}
        )
    return JSONResponse(plan_json(run.diff, kind == "redacted-plan", world.settings.redacted_plan_version_key))


def _take_upload(world: World, configuration: Configuration, body: bytes) -> Response:
    if configuration.archive is not None:
        raise Refused(409, "Something has been uploaded to this address already")
    if (limit := world.settings.max_upload_bytes) is not None and len(body) > limit:
        raise Refused(413)
    configuration.archive = body
    world.after(world.settings.step_seconds, lambda: world.finish_upload(configuration))
    return Response()


def _window(log: bytes, query: dict[str, str]) -> bytes:
    offset, limit = query.get("offset", "0"), query.get("limit", str(len(log)))
    if not (offset.isdecimal() and limit.isdecimal()):
        raise Refused(400, "offset and limit must be numbers of bytes")
    return log[int(offset) : int(offset) + int(limit)]
