"""A `Run` that keeps everything in memory, to test a backend alone."""

from datetime import UTC, datetime, timedelta

from planwave.model.backend import PlanRequest, Request
from planwave.secrets.redaction import Redactor
from planwave.vocabulary import Confirmer, LogLine, Operation


def request(operation=Operation.APPLY, **fields):
    defaults = {
        "rollout_id": "20260101-100000-abcdef",
        "attempt": 1,
        "confirmer": Confirmer.PLANWAVE if operation.applies else Confirmer.NOBODY,
        "deadline": datetime.now(UTC) + timedelta(hours=1),
    }
    planned = {name: fields.pop(name) for name in fields.keys() & vars(PlanRequest())}
    return Request(plan=PlanRequest(operation, **planned), **(defaults | fields))


class MemoryRun:
    def __init__(self, workspace, directory, operation=Operation.APPLY, **fields):
        self.workspace = workspace
        self.directory = directory
        self.request = request(operation, **fields)
        self.redactor = Redactor()
        self.run_id = self.url = self.commit = self.phase = self.waiting_for = None
        self.needs_attention = False
        self.notes, self.timings, self.resource_times, self.logged = {}, {}, {}, {}
        self.lines, self.phases, self.tainted = [], [], []

    @property
    def log(self):
        return "\n".join(line.text for line in self.lines)

    def remember(self, **notes):
        self.notes |= notes

    def identify(self, run_id, url=None):
        self.run_id, self.url = run_id, url

    def report(self, phase, *, waiting_for=None, needs_attention=False):
        if phase != self.phase:
            self.phases.append(phase)
        self.phase, self.waiting_for, self.needs_attention = phase, waiting_for, needs_attention

    def open_log(self, name):
        seen = 0

        def write(lines):
            nonlocal seen
            for line in lines:
                seen += 1
                if seen > self.logged.get(name, 0):
                    self.logged[name] = seen
                    self.say(line.text, line.level)

        return write

    def say(self, text, level=20):
        self.lines.append(LogLine(self.redactor(text), level))

    def set_warning(self, text):
        if text:
            self.say(text, 30)

    def add_timing(self, name, seconds):
        self.timings[name] = self.timings.get(name, 0) + seconds

    def add_resource_time(self, address, seconds):
        self.resource_times[address] = seconds

    def set_commit(self, commit):
        self.commit = commit

    def mark_tainted(self, address):
        self.tainted.append(address)
