import json
import os
import signal
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import storbench as sb

NULL = sb.Block("nowhere", engine="null", max_rate="20k", duration=0.3)


@pytest.fixture
def disk(disk_dir):
    return sb.Block(disk_dir, size="8M", duration=0.3)


def interrupt_after(seconds):
    timer = threading.Timer(seconds, os.kill, (os.getpid(), signal.SIGINT))
    timer.start()
    return timer


def test_a_timed_run_lasts_its_duration_and_leaves_out_its_warm_up():
    result = sb.run(NULL.replace(max_rate=None, rate=1000, duration=1, warmup=0.5))
    assert result.status == "complete"
    assert result.seconds >= 1
    assert result.ops < 0.9 * result.details["issued"]["read"]["ops"] <= 0.9 * 1500


def test_a_cool_down_is_not_counted():
    result = sb.run(NULL.replace(warmup=0, duration=0.5, cooldown=0.5))
    assert result.seconds == 0.5
    assert 0 < result.ops < result.details["issued"]["read"]["ops"]


@pytest.mark.parametrize(
    ("amount", "ops"), [({"ops": 1001}, 1001), ({"total_bytes": "1M"}, 256), ({"passes": 3}, 768)]
)
def test_an_amount_is_done_exactly(amount, ops):
    result = sb.run(sb.Block("nowhere", engine="null", size="1M", threads=3, **amount))
    assert (result.ops, result.bytes, result.latency.count) == (ops, ops * 4096, ops)
    assert sum(thread.ops for thread in result.threads) == result.timeline.ops.sum() == ops


def test_the_result_holds_the_resolved_workload(disk):
    workload = sb.run(disk.replace(size=None, file_size="8M")).workload
    assert workload["engine"] in ("io_uring", "libaio")
    assert (workload["size"], workload["queue_depth"]) == (8 * 2**20, 32)
    assert workload["seed"] is not None


def test_two_runs_go_at_once_from_two_threads(disk):
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(sb.run, [disk.replace(duration=2)] * 2)
    assert first.ops > 0 < second.ops
    assert abs((first.started - second.started).total_seconds()) < 2


def test_ctrl_c_gives_the_partial_result_and_cleans_up(disk, disk_dir):
    with sb.prepare(disk) as ready:
        interrupt_after(1)
        with pytest.raises(KeyboardInterrupt) as caught:
            sb.run(ready.replace(duration=100, warmup=0))
    result = caught.value.result
    assert isinstance(caught.value, sb.Interrupted)
    assert (result.status, result.valid) == ("interrupted", False)
    assert result.ops > 0
    assert result.seconds < 2
    assert not list(disk_dir.iterdir())
    with pytest.raises(AssertionError, match="did not complete"):
        result.require("iops >= 0")


def test_ctrl_c_in_the_warm_up_still_gives_figures():
    interrupt_after(1)
    with pytest.raises(sb.Interrupted) as caught:
        sb.run(NULL.replace(warmup=100))
    assert caught.value.result.ops > 0


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_the_command_with_its_result_saved(number, disk_dir, tmp_path):
    saved = tmp_path / "result.json"
    command = ["storbench", "block", disk_dir, "--size=8M", "--duration=100", f"--save={saved}"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert b"laying out" in process.stderr.readline()
        time.sleep(1.5)
        process.send_signal(number)
        errors = process.communicate(timeout=30)[1]
    assert process.returncode == 130
    assert b"Traceback" not in errors
    assert sb.load(saved).status == "interrupted"
    assert not list(disk_dir.iterdir())


@pytest.mark.parametrize("threads", [1, 2])
def test_a_few_paced_operations_do_not_overstate_their_rate(threads):
    assert sb.run(sb.Block("nowhere", engine="null", rate=10, ops=3, threads=threads)).iops <= 10.01


def test_prepared_data_serves_many_runs(disk, disk_dir):
    with sb.prepare(disk) as ready:
        (scratch,) = disk_dir.iterdir()
        made = scratch.stat().st_mtime_ns
        assert sb.run(ready.replace(queue_depth=2)).ops > 0
        assert list(disk_dir.iterdir()) == [scratch]
        assert scratch.stat().st_mtime_ns == made
    assert not list(disk_dir.iterdir())


def test_a_clean_up_that_fails_says_so(disk, disk_dir):
    def put_a_directory_in_its_place():
        with sb.prepare(disk):
            (scratch,) = disk_dir.iterdir()
            scratch.unlink()
            scratch.mkdir()

    with pytest.raises(sb.RunFailed, match="scratch"):
        put_a_directory_in_its_place()


def test_repeats_are_pooled_and_kept():
    result = sb.run(NULL, repeat=3)
    assert len(result.runs) == 3
    assert result.ops == sum(run.ops for run in result.runs)
    assert result.seconds == pytest.approx(sum(run.seconds for run in result.runs))
    assert result.latency.max == max(run.latency.max for run in result.runs)


def test_jobs_of_a_stage_start_together_and_stages_in_turn():
    result = sb.run(sb.Plan({"a": NULL, "b": NULL}, {"c": NULL}))
    a, b, c = result.jobs.values()
    assert abs((a.started - b.started).total_seconds()) < 0.05
    assert (c.started - a.started).total_seconds() >= a.seconds
    assert result.ops == a.ops + b.ops + c.ops


def test_one_refused_job_keeps_the_whole_plan_from_touching_anything(disk_dir):
    (disk_dir / "precious").write_text("mine")
    harmless = sb.Block(disk_dir / "new", size="1M")
    with pytest.raises(sb.Refused):
        sb.run(sb.Plan(harmless, sb.Block(disk_dir / "precious", pattern="write")))
    assert [path.name for path in disk_dir.iterdir()] == ["precious"]


def test_exit_statuses_and_json_alone_on_standard_output(cli, disk_dir):
    job = ["block", disk_dir, "--size=8M", "--duration=0.2"]
    passed = cli(*job, "--require", "iops >= 1", "--save", "-")
    assert passed.returncode == 0
    assert json.loads(passed.stdout)["total"]["ops"] > 0
    breached = cli(*job, "--require", "iops >= 1000M", "--accept=client-bound")
    assert (breached.returncode, "FAIL" in breached.stderr) == (1, True)
    for bad in (["--require", "iopz > 1"], ["--save", disk_dir / "no" / "r.json"], ["--nope"]):
        refused = cli(*job, *bad)
        assert (refused.returncode, len(refused.stderr.splitlines())) == (2, 1)


def test_a_null_result_passes_no_gate():
    with pytest.raises(AssertionError, match="null engine"):
        sb.run(NULL).require("iops >= 1", accept="null-engine")


@pytest.mark.full
def test_a_long_run_merges_its_intervals_and_loses_nothing():
    result = sb.run(sb.Block("nowhere", engine="null", rate=1000, ops=40_000))
    assert set(result.timeline.widths[:-1]) == {0.25}
    assert result.timeline.ops.sum() == result.latency.count == 40_000


def test_a_run_in_which_nothing_completed_is_invalid(cli, disk_dir, tmp_path):
    # The only operation is due in the warm-up, and the next long after the end.
    slow = ["--size=1M", "--rate=0.01", "--warmup=0.3", "--duration=1ms", "--cooldown=0.01"]
    done = cli("block", disk_dir, *slow, "--save", tmp_path / "r.json")
    result = sb.load(tmp_path / "r.json")
    assert (done.returncode, result.ops, result.valid) == (3, 0, False)
    assert "INVALID unmeasured" in done.stdout
    with pytest.raises(AssertionError, match="No operation succeeded"):
        result.require()
    with pytest.raises(sb.Refused, match="no operation ran"):
        result.require("errors == 0", accept="unmeasured")
    assert sb.compare(result, result).verdict == "fail"


def test_a_job_that_never_began_adds_no_time_to_its_stage():
    first = NULL.replace(duration=None, ops=1, stop_others=True)
    assert sb.run({"first": first, "late": NULL.replace(delay="1h")}).seconds < 600
