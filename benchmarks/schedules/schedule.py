"""One schedule: starts its jobs, answers their requests one at a time, and lets each fault strike at one of them."""

import os
import random
import sched
import signal
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from multiprocessing.connection import Connection
from pathlib import Path
from selectors import EVENT_READ, DefaultSelector
from typing import Any

from benchmarks.schedules import job as job_process
from benchmarks.schedules.fleets import LAYOUTS, NAMES, VERSIONS, Repository
from benchmarks.schedules.job import EXPIRY, Command
from benchmarks.schedules.oracle import Oracle
from benchmarks.schedules.world import Documents, Engines, Reply
from planwave.model.backend import ApplyStatus
from planwave.record.rollouts import new_rollout_id
from planwave.record.store import Unavailable

FAULTS = ("killed", "machine lost", "suspended", "suspended", "bucket lost", "bucket lost", "answers lost", "overtaken")
# A fault waits for a request that begins so, and lets up to this many of them pass. The first is any request.
_AIMS = (("", 100), ("", 60), ("plan", 2), ("plan", 0), ("plan", 0), ("apply", 1), ("follow", 1), ("check", 0))
_WRITES = (("put leases", 4), ("put workspaces", 3), ("put runs", 6), ("get owners", 4))
_OF_THE_BUCKET = ("get", "put", "list", "age_of", "delete")
_SKEWS = (0.0, 0.0, 90.0, -90.0, 86_400.0, -86_400.0)
_WHILE_WAITING = ("owners/", "leases/", "cancel.json")
_LONGEST_LULL, _PATIENCE = 3 * EXPIRY, 240.0


@dataclass
class Trigger:
    start: str
    skips: int

    def is_met_by(self, request: str) -> bool:
        self.skips -= request.startswith(self.start)
        return self.skips < 0


@dataclass
class Machine:
    checkout: Path
    skew: float
    commit: int = 0


@dataclass
class Job:
    number: int
    command: Command
    machine: Machine
    fault: str | None
    trigger: Trigger  # of the fault among its own requests, and then of the fault's end among those of later jobs
    pid: int = 0
    stage: str = "before"  # or "during" or "after" its fault
    is_over: bool = False
    code: int | None = None
    planned: set[str] = field(default_factory=set)


class Schedule:
    def __init__(self, seed: int, folder: Path, repository: Repository) -> None:
        self.oracle, self.lines = Oracle(LAYOUTS[repository.layout]), list[str]()
        self._folder, self._repository = folder, repository
        # Apart, so that the order in which requests arrive does not change which jobs and faults a seed has.
        self._chance, self._luck = random.Random(seed), random.Random(f"luck {seed}")
        self._timers, self._selector = sched.scheduler(), DefaultSelector()
        self._documents = Documents(self.oracle, repository.commits, tells_age=self._chance.random() < 0.8)
        self._engines = Engines(self.oracle, self._luck, self._timers, self._log)
        self._jobs: list[Job] = []
        self._began = self._last_progress = time.monotonic()
        self._problems_logged = 0
        self._tip = self._chance.randint(0, 2)
        folder.mkdir()
        repository.push(folder, self._tip)
        self._machines = [self._new_machine(place) for place in range(3)]

    def play(self) -> None:
        os.chdir(self._folder)  # a socket's path must be short
        with socket.create_server("line", family=socket.AF_UNIX, backlog=128) as self._listener:
            self._selector.register(self._listener, EVENT_READ)
            try:
                for left in reversed(range(self._chance.randint(3, 4))):
                    self._take_step(is_last=not left)
                self._converge()
            except TimeoutError:
                self.oracle.problems.append("no end: a job hangs")
            finally:
                for job in self._jobs:
                    self._end(job)
                for key in list(self._selector.get_map().values()):
                    key.fileobj.close()  # type: ignore[union-attr]
                self._selector.close()

    def _take_step(self, *, is_last: bool) -> None:
        """The next step begins once this one's job has ended, or its fault has struck."""
        chance, machine = self._chance, self._chance.choice(self._machines)
        if self._jobs and self._tip < len(VERSIONS) - 1 and chance.random() < 0.6:
            self._tip += 1
            self._repository.push(self._folder, self._tip)
        if chance.random() < 0.7 and all(job.is_over for job in self._jobs if job.machine is machine):
            self._pull(machine)
        if chance.random() < 0.3 and (names := self._in_doubt()):
            self._serve_until_over(self._start(Command("release", names), machine))
        fault = chance.choice(FAULTS) if chance.random() < (0.3 if is_last else 0.9) else None
        job = self._start(self._choose_command(machine), machine, fault)
        self._serve(lambda: job.is_over or job.stage != "before")

    def _choose_command(self, machine: Machine) -> Command:
        chance = self._chance
        applies = [job.command for job in self._jobs if job.command.verb == "apply"]
        if applies and chance.random() < 0.35:
            earlier = chance.choice([*applies, applies[-1]])
            return Command("resume", earlier.names, earlier.rollout)
        # By size, each of two selections may have a canary of its own.
        names = chance.choice(["", "", "", "a", "c", "ab", "bc"]) if LAYOUTS[self._repository.layout] else ""
        return self._new_apply(machine, names, retries=chance.randint(0, 1), changed=chance.random() < 0.2)

    def _new_apply(self, machine: Machine, names: str = "", **flags: object) -> Command:
        rollout = new_rollout_id(datetime.now(UTC) + timedelta(seconds=machine.skew), f"{len(self._jobs):06}")
        self.oracle.rollout_begins(rollout)
        return Command("apply", names, rollout, flags)

    def _converge(self) -> None:
        self._serve(lambda: all(job.is_over for job in self._jobs) and not self._is_applying(NAMES))
        self._engines.is_calm = True
        self._pull(machine := self._chance.choice(self._machines))
        if names := self._in_doubt():
            self._serve_until_over(self._start(Command("release", names), machine))
        self._serve_until_over(last := self._start(self._new_apply(machine), machine))
        if last.code != 0:
            self.oracle.problems.append(f"no convergence: the last apply exited with {last.code}")
        for each in self._machines:  # what they could not send arrives last of all
            if any(each.checkout.glob(".planwave/shared/*/unsent/*/workspaces/*")):
                self._serve_until_over(self._start(Command("status"), each))
        self.oracle.expect_all_to_run(self._tip)

    def _in_doubt(self) -> str:
        """Those to which a job that did not succeed had an apply to make."""
        runs = self._engines.runs.values()
        return "".join(sorted({run.name for run in runs if run.has_changes and self._jobs[run.job].code != 0}))

    def _is_applying(self, names: str | tuple[str, ...]) -> bool:
        return any(self.oracle.states[name].applying for name in names)

    def _may_release(self, names: str) -> bool:
        """A person is told to make sure first that the job and its engine have stopped."""
        waiting = [run for run in self._engines.runs.values() if run.status is ApplyStatus.UNCONFIRMED]
        may_start = any(run.name in names and run.has_changes and not self._jobs[run.job].is_over for run in waiting)
        return not (may_start or self._is_applying(names))

    def _new_machine(self, place: int) -> Machine:
        checkout = self._folder / f"clone-{place}-{len(self._jobs)}" / "checkout"
        machine = Machine(checkout, self._luck.choice(_SKEWS))
        self._pull(machine)
        return machine

    def _pull(self, machine: Machine) -> None:
        if machine.commit != self._tip or not machine.checkout.exists():
            machine.commit = self._tip
            self._repository.check_out(machine.checkout, self._tip)

    def _start(self, command: Command, machine: Machine, fault: str | None = None) -> Job:
        start, most = self._luck.choice(_AIMS + _WRITES)
        job = Job(len(self._jobs), command, machine, fault, Trigger(start, self._luck.randint(0, most)))
        self._jobs.append(job)
        self.oracle.counts[command.verb] += 1
        self.oracle.rollout_goes_on(command.rollout, machine.commit)
        self._log(f"{job.number} starts: {command} in {machine}")
        if not (pid := os.fork()):
            job_process.run(command, machine.checkout, "line", job.number, machine.skew)
        job.pid = pid
        return job

    def _end(self, job: Job) -> None:
        if not job.is_over:
            job.is_over = True
            os.kill(job.pid, signal.SIGKILL)
            os.waitpid(job.pid, 0)

    def _serve_until_over(self, job: Job) -> None:
        self._serve(lambda: job.is_over)

    def _serve(self, is_done: Callable[[], bool]) -> None:
        while True:
            wait = self._timers.run(blocking=False)
            if is_done():
                return
            if time.monotonic() - self._began > _PATIENCE:
                raise TimeoutError
            for key, _ in self._selector.select(1.0 if wait is None else wait):
                if isinstance(key.fileobj, Connection):
                    self._receive(key.fileobj)
                else:
                    self._selector.register(Connection(self._listener.accept()[0].detach()), EVENT_READ)

    def _receive(self, connection: Connection) -> None:
        def reply(answer: object) -> None:
            with suppress(OSError):
                connection.send(answer)

        try:
            number, kind, subject, *rest = connection.recv()
        except (EOFError, OSError):
            self._selector.unregister(connection)
            connection.close()
            return
        job, request = self._jobs[number], f"{kind} {subject}"
        if job.command.verb == "release" and not self._may_release(job.command.names):
            self._end(job)
        if job.is_over:
            return
        self._log(f"{number} {request}")
        if job.stage != "during" and not any(each in request for each in _WHILE_WAITING):
            self._last_progress = time.monotonic()
        for other in self._jobs[:number]:
            if other.stage == "during" and (other.trigger.is_met_by(request) or kind == "exit"):
                self._heal(other)
        is_due = job.fault and job.stage == "before" and kind != "exit" and job.trigger.is_met_by(request)
        if is_due and self._luck.random() < 0.5:  # else the request has had its effect
            self._strike(job)
        if not job.is_over:
            self._answer(job, kind, subject, rest, reply)
        if is_due and job.stage == "before":
            self._strike(job)

    def _answer(self, job: Job, kind: str, subject: str, rest: list[Any], reply: Reply) -> None:
        engines, command = self._engines, job.command
        if kind in _OF_THE_BUCKET:
            reply(self._ask_bucket(job, kind, subject, rest))
        elif kind == "plan":
            job.planned.add(subject)
            reply(engines.plan(job.number, subject, *rest))
        elif kind == "apply":
            engines.apply(rest[0], command.rollout, job.machine.commit)
            reply(None)
        elif kind == "follow":
            engines.follow(rest[0], reply)
        elif kind == "stop":
            reply(engines.stop(*rest))
        elif kind == "serial":
            reply(self.oracle.states[subject].serial)
        elif kind == "check":
            engines.check(subject, reply)
        else:
            self._note_exit(job, rest[0], subject)

    def _ask_bucket(self, job: Job, kind: str, key: str, rest: list[Any]) -> object:
        fault = job.fault if job.stage == "during" else None
        if fault == "bucket lost":
            return Unavailable("The bucket gives no answer.")
        answer = getattr(self._documents, kind)(key, *rest)
        if job.command.verb == "release" and kind == "put" and key.startswith("leases/"):
            for name in job.command.names:
                self.oracle.released(name)
        is_lost = fault == "answers lost" and self._luck.random() < 0.5
        return Unavailable("The bucket's answer is lost.") if is_lost else answer

    def _note_exit(self, job: Job, code: int | None, said: str) -> None:
        self._end(job)
        job.code, command = code, job.command
        self.oracle.counts[f"exit {code}"] += code is not None
        self.oracle.counts["blocked"] += "planwave release" in said
        if code == 0:
            self.oracle.exits_with_0(command.rollout, job.machine.commit, command.names or "".join(NAMES), job.planned)
        if "Traceback" in said or "unexpected" in said:
            self.oracle.problems.append(f"crash: {said}")

    def _strike(self, job: Job) -> None:
        self._log(f"{job.number} is struck: {job.fault}")
        self.oracle.counts[str(job.fault)] += 1
        start, most = self._luck.choice([*_AIMS[2:], ("exit", 0), ("exit", 0), ("exit", 0), ("exit", 0)])
        job.stage, job.trigger = "during", Trigger(start, self._luck.randint(0, most))
        self._last_progress = time.monotonic()
        is_brief = self._luck.random() < 0.15
        self._timers.enter(EXPIRY / 2, 0, self._heal if is_brief else self._heal_in_a_lull, (job,))
        if job.fault == "suspended":
            os.kill(job.pid, signal.SIGSTOP)
        elif job.fault == "killed":
            self._end(job)
        elif job.fault == "machine lost":
            self._lose(job.machine)

    def _heal_in_a_lull(self, job: Job) -> None:
        """Not after a fixed time, or on a busy machine it would be back before anybody had taken over."""
        if (left := self._last_progress + _LONGEST_LULL - time.monotonic()) > 0:
            self._timers.enter(left, 0, self._heal_in_a_lull, (job,))
        else:
            self._heal(job)

    def _heal(self, job: Job) -> None:
        if job.stage == "during" and not job.is_over:
            self._log(f"{job.number} is no longer {job.fault}")
            job.stage = "after"
            os.kill(job.pid, signal.SIGCONT)

    def _lose(self, machine: Machine) -> None:
        """An engine may go on for a while on a machine that nobody can reach."""
        for job in self._jobs:
            if job.machine is machine:
                self._end(job)
        for folder, run in self._engines.runs.items():
            if folder.is_relative_to(machine.checkout) and self._luck.random() < 0.5:
                self._engines.end(run, ApplyStatus.UNKNOWN)
        place = self._machines.index(machine)
        self._machines[place] = self._new_machine(place)

    def _log(self, text: str) -> None:
        self.lines += [f"PROBLEM {each}" for each in self.oracle.problems[self._problems_logged :]]
        self._problems_logged = len(self.oracle.problems)
        self.lines.append(f"{time.monotonic() - self._began:.3f} {text}")
