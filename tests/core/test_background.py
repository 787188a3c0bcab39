"""A load that runs while its caller does something else, and what stopping it means."""

import os
import subprocess
import sys
import time
from contextlib import contextmanager

import pytest

import storbench as sb
from beds.host import wait_until
from storbench.base.progress import Progress, Task

NULL = sb.Block("nowhere", engine="null", max_rate="20k", duration=0.3)


@pytest.fixture
def disk(disk_dir):
    return sb.Block(disk_dir, size="8M", duration=0.3)


def test_the_engine_runs_while_python_holds_the_gil():
    with sb.start(NULL.replace(duration=None)) as running:
        before = sys.getswitchinterval()
        sys.setswitchinterval(60)
        try:
            until = time.monotonic() + 1.5
            while time.monotonic() < until:
                pass
        finally:
            sys.setswitchinterval(before)
    assert running.result().between(0.5, 1).ops > 0


def test_start_runs_until_stopped(disk, disk_dir):
    with sb.start(disk.replace(duration=None)) as running:
        time.sleep(0.5)
        assert not running.done
    result = running.result()
    assert (result.status, result.workload["duration"]) == ("complete", None)
    assert result.seconds >= 0.45
    assert not list(disk_dir.iterdir())


def test_a_background_plan_stays_in_the_directory_where_it_began(disk_dir, monkeypatch):
    (disk_dir / "elsewhere").mkdir()
    (disk_dir / "elsewhere" / "f").write_text("mine")
    monkeypatch.chdir(disk_dir)
    writer = sb.Block("f", pattern="write", size="1M", duration=0.5, destroy_data=True)
    with sb.start(sb.Plan(writer, writer)) as running:
        monkeypatch.chdir("elsewhere")
        assert len(running.result().jobs) == 2
    assert (disk_dir / "elsewhere" / "f").read_text() == "mine"


def test_start_raises_a_refusal_at_once(tmp_path):
    with pytest.raises(sb.Refused, match="does not exist"):
        sb.start(sb.Block(tmp_path / "no" / "file"))


def test_a_background_load_that_dies_is_not_missed(disk_dir):
    def shrink_under_load():
        with sb.start(sb.Block(disk_dir / "f", size="8M")) as running:
            os.truncate(disk_dir / "f", 0)
            wait_until(lambda: running.done, "the load to die")

    with pytest.raises(sb.RunFailed, match="short read") as caught:
        shrink_under_load()
    assert caught.value.result.error_kinds.keys() == {"short read"}


def test_a_load_left_running_is_cleaned_up_at_exit(disk_dir):
    program = f"import storbench as sb; sb.start(sb.Block({str(disk_dir)!r}, size='8M'))"
    subprocess.run([sys.executable, "-c", program], check=True, timeout=60)
    assert not list(disk_dir.iterdir())


def codes(result):
    return {finding.code for finding in result.findings}


@pytest.mark.parametrize("duration", [None, "1h"])
def test_a_stop_that_drops_stages_is_not_complete(disk, duration):
    result = sb.start(sb.Plan({"first": disk.replace(duration=duration)}, {"last": disk})).stop()
    assert (result.status, result.reason) == ("interrupted", "stopped before last ran")
    assert {name: job.status for name, job in result.jobs.items()} == {"first": "complete"}
    with pytest.raises(AssertionError, match="stopped before last ran"):
        result.require("iops >= 0")


@pytest.mark.parametrize("amount", [{"ops": "1G"}, {"passes": "1M"}, {"total_bytes": "1P"}])
def test_a_stop_that_leaves_an_amount_undone_is_not_complete(disk, amount):
    with sb.start(disk.replace(duration=None, **amount)) as running:
        pass
    assert running.result().status == "interrupted"
    with pytest.raises(AssertionError, match="before reaching its I/O limit"):
        running.result().require("iops >= 0")


def test_syncs_do_not_count_towards_an_amount():
    class Seen(Progress, Task):
        ops = 0

        @contextmanager
        def task(self, *args, **options):
            yield self

        def update(self, done, counts=None):
            self.ops = counts.ops

    work = sb.Block("nowhere", engine="null", pattern="write", fdatasync=1, ops=100)
    result = sb.run(work, progress=(seen := Seen()))
    assert (seen.ops, result.ops, result["sync"].ops > 0) == (100, 100, True)


@pytest.mark.parametrize("duration", [None, "1h"])
def test_a_timed_run_that_is_stopped_early_says_so(disk, duration):
    result = sb.start(disk.replace(duration=duration)).stop()
    assert result.status == "complete"
    assert ("stopped" in codes(result)) == bool(duration)


def test_a_stop_in_the_warm_up_passes_no_gate(disk):
    with pytest.raises(AssertionError, match="unmeasured"):
        sb.start(disk.replace(warmup="1h")).stop().require("iops >= 0")


def test_a_stop_after_the_end_changes_nothing(disk):
    running = sb.start(sb.Plan(*[disk.replace(duration=None, ops=5)] * 2))
    wait_until(lambda: running.done, "the plan to end")
    assert (running.stop().valid, running.stop().ops) == (True, 10)


def test_result_waits_for_the_job_that_ends_its_stage():
    noise = NULL.replace(duration=None)
    jobs = {"victim": noise.replace(ops=6000, stop_others=True), "noise": noise}
    result = sb.start(jobs).result()
    assert (result.status, result.jobs["victim"].ops) == ("complete", 6000)
