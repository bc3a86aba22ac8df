"""How a program that planwave waits for is read and ended."""

import psutil
import pytest

from planwave.system.commands import run_command
from tests.support.waiting import eventually


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


async def test_both_streams_are_kept_up_to_the_limit():
    script = "printf %0200000d 0; printf oh >&2; exit 3"
    done = await run_command(["sh", "-c", script], as_one_stream=False, most_bytes=5)
    assert (done.code, done.out, done.err) == (3, b"00000", b"oh")


async def test_a_child_that_ignores_sigterm_is_killed_after_its_parent_has_cleaned_up(tmp_path):
    def stop_once_started(execution):
        if execution.out:
            seen.append(int(execution.out))
            raise LookupError

    seen = []
    script = """trap 'touch cleaned; exit' TERM; sh -c 'trap "" TERM; echo $$; exec sleep 600' & wait"""
    with pytest.raises(LookupError):
        await run_command(["sh", "-c", script], tmp_path, watch=stop_once_started)
    assert (tmp_path / "cleaned").exists()
    await eventually(lambda: is_gone(seen[0]), "the child to end")
