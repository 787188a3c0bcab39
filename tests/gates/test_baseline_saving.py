"""Saving a baseline beside other processes, and the limits on its file."""

import fcntl
import os
import subprocess
import sys

import pytest
from made_results import repeated
from plugin_projects import stored

import storbench as sb
from storbench.gates import baselines

ENTRY = baselines.BaselineEntry.of(sb.Block("/mnt/volume"), repeated([1, 2]))

# Each session waits for the others before it saves, and its write is slowed, so that all overlap.
TOGETHER = """
import os, pathlib, time, pytest

@pytest.hookimpl(tryfirst=True)
def pytest_sessionfinish():
    pathlib.Path(f"ready-{os.getpid()}").touch()
    deadline = time.monotonic() + 60
    while len(list(pathlib.Path().glob("ready-*"))) < 4 and time.monotonic() < deadline:
        time.sleep(0.01)
    os.fsync = lambda file: time.sleep(0.2)
"""


def test_four_sessions_that_save_at_once_lose_nothing(suite, pytester, main):
    suite(*(f"def test_{n}(storage_benchmark, brief): storage_benchmark(brief)" for n in range(4)))
    pytester.makeconftest(TOGETHER)
    command = [sys.executable, "-m", "pytest", "--storbench-save=main", "--storbench-repeat=2"]
    sessions = [subprocess.Popen([*command, f"test_it.py::test_{n}"]) for n in range(4)]
    assert [session.wait() for session in sessions] == [0] * 4
    assert len(stored(main)) == 4
    assert os.listdir(main.parent) == ["main.json"]


def test_the_wait_for_another_process_ends_and_its_leftover_lock_is_harmless(tmp_path, monkeypatch):
    monkeypatch.setattr(baselines, "LOCK_SECONDS", 0.1)
    with (tmp_path / ".main.json.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        with pytest.raises(sb.Refused, match=r"another process has held .*main\.json\.lock"):
            baselines.update_baseline(tmp_path / "main.json", {"test": ENTRY})
    baselines.update_baseline(tmp_path / "main.json", {"test": ENTRY})
    assert os.listdir(tmp_path) == ["main.json"]


def test_a_file_over_the_limit_is_neither_read_nor_written(tmp_path, monkeypatch):
    with (tmp_path / "huge.json").open("wb") as file:
        file.truncate(33 * 2**20)
    with pytest.raises(sb.Refused, match="over the limit of 32 MiB"):
        baselines.history(tmp_path, "iops")
    monkeypatch.setattr(baselines, "MAX_BYTES", 100)
    with pytest.raises(sb.Refused, match="would be over"):
        baselines.update_baseline(tmp_path / "main.json", {"test": ENTRY})
    assert os.listdir(tmp_path) == ["huge.json"]
