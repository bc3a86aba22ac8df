import os
from pathlib import Path

import pytest

from planwave.errors import BadInput
from planwave.fleet_file.encoding import read_text
from planwave.fleet_file.home import Home
from planwave.options import Options
from planwave.prepare.spec import build_spec
from planwave.report.files import check_report_path
from planwave.rollout.spec import RolloutConfig
from planwave.system import input_files
from planwave.system.input_files import read_limited


def test_an_endless_device_is_refused_unread(tmp_path):
    config = RolloutConfig(Options(operation="apply", approve_from=Path("/dev/zero")), tmp_path, Home(tmp_path))
    with pytest.raises(BadInput, match=r"--approve-from /dev/zero: is a device.*limit of 256 MiB"):
        build_spec(config, {}, [])
    with pytest.raises(BadInput, match="is a device"):
        read_text(Path("/dev/zero"))


@pytest.mark.parametrize("limit", [5, 4])
def test_a_pipe_is_read_up_to_the_limit(limit):
    reading, writing = os.pipe()
    with os.fdopen(reading):
        os.write(writing, b"12345")
        os.close(writing)
        path = Path(f"/dev/fd/{reading}")
        if limit == 5:
            assert read_limited(path, limit, if_too_large="split it") == b"12345"
        else:
            with pytest.raises(BadInput, match=r"larger than the limit.*split it"):
                read_limited(path, limit, if_too_large="split it")


def test_a_named_pipe_without_a_writer_neither_hangs_nor_is_replaced(tmp_path, monkeypatch):
    monkeypatch.setattr(input_files, "_WRITER_WAIT_MILLISECONDS", 1)
    os.mkfifo(pipe := tmp_path / "review.json")
    with pytest.raises(BadInput, match="nothing was written"):
        read_text(pipe)
    with pytest.raises(BadInput, match="a pipe or a device"):
        check_report_path(pipe)
