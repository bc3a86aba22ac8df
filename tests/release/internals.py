"""All that the surface needs from behind the public names. When code moves, change this file and never the data."""

import asyncio

from flows.cli.app import make_app
from flows.runtime.events import Events
from flows.worker_flow import run_job
from planwave import exit_codes
from planwave.fleet.resolve import resolve
from planwave.fleet_file.load import load_fleet
from planwave.fleet_file.schema import json_schema
from planwave.hcp.runs.marker import message_for, read_marker
from planwave.model.backend import Request
from planwave.options import Approval, Options, Selection
from planwave.record.rollout_documents import Header
from planwave.rollout.start import recorded_flags
from planwave.ui import Question
from planwave.vocabulary import Confirmer, Operation

__all__ = ["Confirmer", "Events", "Header", "Operation", "Question", "Request", "message_for", "read_marker"]

EMIT_EVENT = "flows.runtime.events.emit_event"
WORKER_FLOW = run_job

EXIT_CODES = {
    "failed": exit_codes.EXIT_FAILED,
    "changes": exit_codes.EXIT_CHANGES,
    "bad input": exit_codes.EXIT_BAD_INPUT,
    "cancelled": exit_codes.EXIT_CANCELLED,
}


def command_arguments():
    """Each command's arguments, as cyclopts parses them."""
    app = make_app()
    return {
        name: []
        if name.startswith("-")
        else app[name].assemble_argument_collection(default_parameter=app.default_parameter)
        for name in app
    }


def fleet_schema():
    return json_schema()


def state_identities(folder):
    resolved = asyncio.run(resolve(load_fleet(folder), Selection(), None))
    return {name: workspace.identity for name, workspace in resolved.workspaces.items()}


def recordable_flags():
    return set(Options.model_fields) - set(Approval.model_fields)


def flags_read_from(header):
    return recorded_flags(header, Approval())
