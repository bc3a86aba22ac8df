"""What becomes of a workspace's lines on their way to Prefect, and the budget that they draw on."""

import asyncio
import json
import logging
from types import SimpleNamespace

import pytest

from flows.server.cloud_limits import LIMITS_VARIABLE, STARTER, UNLIMITED, stated_limits
from planwave.errors import BadInput
from planwave.rollout.stopping.stop import Stop
from planwave.vocabulary import LogLine
from tasks import budget as budgets
from tasks import log_cap, logs
from tasks.log_cap import END_CHARACTERS, START_CHARACTERS_UNDER_LIMITS


@pytest.fixture
def budget(monkeypatch):
    monkeypatch.setattr(budgets, "_budgets", {})
    return budgets.current_budget()


@pytest.fixture
def records(monkeypatch, budget):
    sent = []
    logger = SimpleNamespace(log=lambda level, _, text: sent.append((level, text)))
    monkeypatch.setattr(logs, "get_run_logger", lambda: logger)
    return sent


async def send(*steps):
    with logs.capped_logs():
        for lines in steps:
            async with logs.prefect_log("app") as log:
                log(lines)


def lines_of(records):
    return [line for _, text in records for line in text[len("app:") + 1 :].split("\n")]


@pytest.mark.parametrize("character", ["a", "語", "😀", '"', "\x1b"])
async def test_records_are_cut_by_encoded_bytes_and_lose_nothing(records, character):
    await send([LogLine(character * 60_000), *[LogLine(character * 50)] * 1000])
    assert max(len(json.dumps(text, ensure_ascii=False).encode()) for _, text in records) < 21_000
    assert "".join(lines_of(records)) == character * 110_000
    assert all(text.startswith("app:") for _, text in records)


async def test_a_lone_surrogate_does_not_lose_its_record(records):
    await send([LogLine("a\udc80b")])
    assert records == [(logging.INFO, "app: a?b")]


@pytest.mark.parametrize(("is_limited", "start"), [(False, 1_000_000), (True, START_CHARACTERS_UNDER_LIMITS)])
async def test_a_workspaces_steps_share_one_cap_that_keeps_start_end_and_errors(
    records, budget, monkeypatch, is_limited, start
):
    monkeypatch.setattr(log_cap, "START_CHARACTERS", 1_000_000)
    if is_limited:
        budget.limit_to(STARTER.records)
    lines = [LogLine(f"line {n:045}", logging.ERROR if n % 5000 == 7 else logging.INFO) for n in range(48_000)]
    await send(*(lines[first : first + 6000] for first in range(0, len(lines), 6000)))
    sent, texts, whole = lines_of(records), [line.text for line in lines], start // 51
    assert (sent[:whole], sent[-290:]) == (texts[:whole], texts[-290:])
    errors = [record for record in records if record[0] == logging.ERROR]
    assert lines_of(errors) == texts[7::5000]
    assert sum(map(len, sent)) < start + END_CHARACTERS
    assert f"({len(set(texts) - set(sent)):,} lines left out. The log ends:)" in sent
    assert sum("This log is long" in text for text in sent) == 8 - whole // 6000


async def test_one_workspaces_flood_does_not_cap_another(records, budget):
    budget.limit_to(STARTER.records)
    with logs.capped_logs():
        for name, line in (("loud", "x" * START_CHARACTERS_UNDER_LIMITS), ("quiet", "hello")):
            async with logs.prefect_log(name) as log:
                log([LogLine(line)])
        assert records[-1] == (logging.INFO, "quiet: hello")


async def test_changes_of_level_cannot_multiply_records(records, budget):
    budget.limit_to(STARTER.records)
    await send([LogLine("x", (logging.INFO, logging.WARNING)[n % 2]) for n in range(20_000)])
    assert len(records) < 150


async def test_starts_share_one_rate_with_logs_until_the_rollout_stops(budget, monkeypatch):
    clock = SimpleNamespace(now=0.0)

    async def sleep(seconds):
        until = clock.now + seconds + 1e-9
        await asyncio.sleep(0)
        clock.now = max(clock.now, until)

    monkeypatch.setattr(budgets, "time", SimpleNamespace(monotonic=lambda: clock.now))
    monkeypatch.setattr(budgets, "asyncio", SimpleNamespace(sleep=sleep))
    stop = Stop()
    await budget.take(10**6, stop)
    assert clock.now == 0

    async def starter():
        for _ in range(100):
            await budget.take(12, stop)

    budget.limit_to(3000)
    await asyncio.gather(*(starter() for _ in range(4)))
    assert clock.now == pytest.approx(120, abs=2)  # 4,800 events at four fifths of 3,000 a minute
    budget.spend(1200)
    await budget.take(12, stop)
    assert clock.now == pytest.approx(150, abs=2)
    budget.spend(1200)
    stop.cancel("cancelled")
    await budget.take(12, stop)
    assert clock.now == pytest.approx(150, abs=2)


@pytest.mark.parametrize(
    ("text", "limits"), [("", None), ("Starter", STARTER), ("none", UNLIMITED), ("60/90", (60, 90))]
)
def test_limits_are_stated_by_plan_or_in_numbers(monkeypatch, text, limits):
    monkeypatch.setenv(LIMITS_VARIABLE, text)
    assert stated_limits() == limits


@pytest.mark.parametrize("text", ["gold", "0/0", "1250", "1e3/2800"])
def test_other_limits_are_refused(monkeypatch, text):
    monkeypatch.setenv(LIMITS_VARIABLE, text)
    with pytest.raises(BadInput, match="hobby, starter"):
        stated_limits()
