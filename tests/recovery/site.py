"""A mixed fleet on real OpenTofu and the simulator, whose workspaces can be parked in any phase."""

import asyncio
import json
import socket
import threading
from contextlib import suppress

import psutil

from planwave.fleet_file.home import Home, home_of
from planwave.options import Options, Overrides
from planwave.prepare import load, prepare
from planwave.record.leases import lease_holders
from planwave.record.migration import open_record
from planwave.record.rollouts import Journal, journals
from planwave.rollout.hooks import Hooks
from planwave.rollout.start import roll_out
from planwave.simulator import Script
from tests.planwave.tofu.state_server import BACKEND, StateServer
from tests.support.modules import blocked_until, fleet_file

CONSENT = ("--auto-approve", "--allow-deletes")
HELD_LOCK = json.dumps({"ID": "4f1c-held", "Who": "ci@runner-7", "Created": "2026-01-01T10:00:00Z"}).encode()


class SlowStates(dict):
    """A write waits until it is let through, which makes the engine slow to stop."""

    def __init__(self):
        self.may_write = threading.Event()

    def __setitem__(self, key, state):
        self.may_write.wait(240)
        super().__setitem__(key, state)


class Site:
    def __init__(self, folder, simulator, stack):
        self.folder, self.simulator, self.home = folder, simulator, folder / ".planwave"
        self.gate = folder / "gate"
        self._stack = stack
        self._entries = []
        stack.callback(self.kill_engines)

    def local(self, name, *, then="", extra="", states=None, **entry):
        """Every plan replaces its resource, so a second apply cannot pass for "no changes"."""
        (self.folder / name).mkdir()
        command = json.dumps(f"echo applied >> applies; {then}")
        (self.folder / name / "main.tf").write_text(
            f'resource "terraform_data" "main" {{\n  triggers_replace = timestamp()\n'
            f'  provisioner "local-exec" {{ command = {command} }}\n}}\n{BACKEND if states else ""}{extra}\n'
        )
        self._add({"name": name, "path": name, **entry} | ({"backend_config": states.config()} if states else {}))

    def applying(self, name, **options):
        """Its apply waits for the gate."""
        self.local(name, then=blocked_until(self.gate), **options)

    def remote(self, name, *, hold=None, depends_on=(), entry=None, **script):
        self.simulator.add_workspace(name, Script(converges=False, **script))
        if hold:
            self.simulator.hold(name, hold)
        self._add({"hcp": name, "depends_on": list(depends_on)} | (entry or {}))

    def state_server(self, *, slow=False, lock=None):
        server = self._stack.enter_context(StateServer())
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        self._stack.callback(server.shutdown)
        server.lock = lock
        if slow:
            server.states = SlowStates()
            self._stack.callback(server.states.may_write.set)
        return server

    def silent_port(self):
        listener = self._stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        return listener.getsockname()[1]

    def applies(self, name):
        """As seen from outside planwave."""
        if not (self.folder / name).exists():
            return self.simulator.applies(name)
        path = self.folder / name / "applies"
        return len(path.read_text().split()) if path.exists() else 0

    def engines(self):
        """Processes at work in the fleet's modules."""
        found = psutil.process_iter(["cwd"])
        return [each for each in found if (each.info["cwd"] or "").startswith(f"{self.folder}/")]

    def unfinished_runs(self):
        return {run.workspace.name: run.status for run in self.simulator.runs() if not run.is_final}

    def actions(self, name):
        return [action for action, _ in self.simulator.run(name).actions]

    def private_files(self):
        return list(self.home.glob("rollouts/*/workspaces/*/run-*"))

    def holders(self):
        holders, damaged = lease_holders(open_record(Home(self.home)))
        return [*holders, *damaged]

    def record_file(self, name):
        return self.home / "record" / self.journal.record_path(name)

    @property
    def journal(self):
        return journals(Home(self.home))[0]

    def rows(self):
        found = journals(Home(self.home))
        return {row.name: row for row in found[0].report().workspaces} if found else {}

    def is_in(self, **phases):
        rows = self.rows()
        return all(name in rows and rows[name].phase == phase for name, phase in phases.items())

    def log(self, name):
        logs = [journal.files(name).log for journal in journals(Home(self.home))[:1]]
        return "".join(path.read_text() for path in logs if path.exists())

    def is_blocked(self, name):
        return "): blocked" in self.log(name)

    def rollout(self, number=1, **flags):
        return Rollout(self.folder, number, **flags)

    def _add(self, entry):
        self._entries.append(entry)
        uses_hcp = any("hcp" in each for each in self._entries)
        fleet_file(self.folder, self._entries, **({"hcp": {"organization": "acme"}} if uses_hcp else {}))

    def kill_engines(self):
        for process in self.engines():
            with suppress(psutil.NoSuchProcess):
                process.kill()


class Rollout:
    """`apply` in this process, with no Prefect. The same number again resumes it."""

    def __init__(self, folder, number=1, *, person=None, var=None, overrides=None, ran_before=False, **flags):
        unasked = flags.get("operation") in ("plan", "drift") or person or "manual_confirm" in flags
        consent = {} if unasked else {"auto_approve": True, "allow_deletes": True}
        defaults = {"operation": "apply", "fleet": folder, "backoff_min": 0, "backoff_max": 0} | consent
        self.journal = Journal(home_of(folder), f"20260101-1000{number:02}-abcdef")
        self.hooks = Hooks(approver=person)
        self.stop = self.hooks.stop
        self._flags, self._overrides, self._ran_before = (
            Options(**(defaults | flags)),
            Overrides(var=var or {}, **(overrides or {})),
            ran_before,
        )

    async def run(self):
        async with prepare(load(self._flags, self._overrides), self.journal) as ready:
            self.report = await roll_out(
                ready.spec, ready.backends, self.journal, self.hooks, ran_before=self._ran_before
            )
        self.rows = {row.name: row for row in self.report.workspaces}
        self.outcomes = {name: row.outcome for name, row in self.rows.items()}
        return self

    def start(self):
        return asyncio.create_task(self.run())
