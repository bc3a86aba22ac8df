"""What a workspace runs stays known however many applies have found nothing to change."""

from datetime import UTC, datetime, timedelta

from planwave.fleet_file.home import Home
from planwave.options import Gate
from planwave.record.documents import Apply
from planwave.record.migration import open_record
from planwave.record.periods import periods
from planwave.rollout.order.soaks import applies_back_to, note_look

START = datetime(2030, 1, 1, tzinfo=UTC)
GATE = Gate(soak=3600.0, check=("true",))


def test_the_start_of_a_soak_and_its_verdicts_outlast_the_pages_of_history(tmp_path):
    record, minutes = open_record(Home(tmp_path)), iter(range(1000))

    def turns(outcome, number=1):
        for _ in range(number):
            at = START + timedelta(minutes=next(minutes))
            turn = {"workspace": "app", "rollout_id": str(at), "turn": 0, "operation": "apply", "attempts": 1}
            record.note_apply("app", Apply(**turn, at=at, outcome=outcome, may_have_changed=outcome == "applied"))
        workspace = record.workspace("app")
        present = periods(workspace.in_view)[-1]
        assert periods(applies_back_to(record, workspace, lambda turn: True))[-1].id == present.id
        return present

    def check(period, minute, *, passed):
        at = START + timedelta(minutes=minute)
        note_look(record, [("app", period)], GATE, at, at, passed=passed)

    check(turns("applied"), 1, passed=False)
    present = turns("no_changes", 45)
    assert (present.since, bool(present.check_failed_at)) == (START, True)
    check(present, 46, passed=True)  # too early to count, but the failure is over
    present = turns("no_changes", 20)
    assert (present.since, present.check_failed_at, present.has_passed(GATE)) == (START, None, False)
    check(present, 66, passed=True)
    present = turns("no_changes", 65)
    assert (present.since, present.has_passed(GATE)) == (START, True)

    changed = turns("applied")
    present = turns("no_changes", 45)
    assert (present.since, present.has_passed(GATE)) == (changed.since, False)
