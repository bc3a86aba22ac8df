"""Death before and after every journal write and side effect, and at seeded instants."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from benchmarks.kill_campaign import Round, Tally, seeded_instants
from planwave.fleet_file.home import Home
from planwave.record.migration import open_record
from tests.recovery import crashing
from tests.recovery.site import Site

# How often these are written depends on timing, so a run may never reach the point.
TIMED = ("progress.json", "append log")
SIDE_EFFECTS = {
    "local": ("spawn init", "spawn plan", "spawn show", "spawn apply"),
    "remote": ("post runs", "post apply"),
}


@pytest.mark.extended
@pytest.mark.parametrize("kind", ["local", "remote"])
def test_a_crash_at_any_write_or_side_effect_leads_to_exactly_one_apply(site, kind):
    def trial(number, point):
        with ExitStack() as stack:
            name = f"app-{number}"
            (site.folder / name).mkdir()
            here = Site(site.folder / name, site.simulator, stack)
            getattr(here, kind)(name)
            open_record(Home(here.home), to_write=True)  # whose own writes the migration's test kills
            codes = [crashing.start(here.folder, die_at=point, retries=0).wait()]
            if codes != [0]:
                codes.append(crashing.start(here.folder, retries=0).wait())
            row = here.rows()[name]
            seen = {
                "applies": here.applies(name),
                "runs": len(site.simulator.runs(name)) if kind == "remote" else 1,
                "report": (here.journal.report().status, row.outcome, row.reason, row.attempts),
                "logged its end": "Apply complete" in here.log(name),
                "history": [(each.outcome, each.sources is not None) for each in here.journal.store.applies(name)],
                "left": [*here.private_files(), *here.holders()],
            }
            return codes, seen

    expected = {
        "applies": 1,
        "runs": 1,
        "report": ("succeeded", "applied", None, 1),
        "logged its end": True,
        "history": [("applied", kind == "local")],
        "left": [],
    }
    assert trial(0, None) == ([0], expected)
    passed = json.loads((site.folder / "app-0" / "points.json").read_text())
    # Just after a write, the disk is as it is just before whatever comes next.
    points = [p for p in passed if p.startswith(("before", "after spawn", "after post")) or p == passed[-1]]
    assert {f"{side} {effect} 1" for effect in SIDE_EFFECTS[kind] for side in ("before", "after")} <= set(points)
    assert {f"before replace {folder}/X.json 1" for folder in ("X", "leases", "workspaces")} <= set(points)

    with ThreadPoolExecutor(3) as threads:
        results = dict(zip(points, threads.map(trial, range(1, len(points) + 1), points), strict=True))

    assert {point: seen for point, (_, seen) in results.items() if seen != expected} == {}
    survived = {point: codes for point, (codes, _) in results.items() if codes != [crashing.CRASHED, 0]}
    assert {point: codes for point, codes in survived.items() if not any(kind in point for kind in TIMED)} == {}


def test_the_real_command_killed_at_seeded_instants_applies_everything_once(planwave, site):
    def launch(folder, arguments):
        return planwave.start(*arguments, cwd=folder).process

    tally = Tally()
    instants = seeded_instants(4, tally, kills=4)
    while tally.kills < 4:
        Round(site.folder / f"round-{tally.rollouts}", site.simulator, launch).play(instants, tally)

    assert tally.problems == []
