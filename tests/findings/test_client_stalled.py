"""When the client was held up, the result says so, and the storage is not blamed."""

import signal
import subprocess
import time

import pytest
from findings.looking import codes, message

import storbench as sb
from beds import find_program
from beds.cap import cpu_quota
from beds.host import wait_until

pytestmark = pytest.mark.alone


@pytest.mark.parametrize("inherited", [False, True], ids=["own", "inherited"])
def test_a_cpu_quota_that_binds(bed, loop, inherited):
    quota = bed(cpu_quota(0.05, inherited=inherited))
    with sb.prepare(sb.Block(loop, duration=0.5)) as ready, quota.inside():
        result = sb.run(ready)
    assert "CPU quota" in message(result, "client-stalled")
    with pytest.raises(AssertionError, match="client-stalled"):
        result.require("iops > 1")


def test_a_cpu_quota_on_s3(bed, nginx):
    job = sb.S3(nginx.url, existing=True, duration=0.5)
    with sb.prepare(job) as ready, bed(cpu_quota(0.1)).inside():
        assert "CPU quota" in message(sb.run(ready), "client-stalled")


def test_a_quota_that_held_up_only_the_start_is_no_stall(bed, loop, tmp_path):
    quota = bed(cpu_quota(0.15))
    job = ["block", loop, "--rate", "100", "--duration", "1s", "--save", tmp_path / "paced.json"]
    subprocess.run(quota.command(find_program("storbench"), *job), check=True)
    assert "nr_throttled 0\n" not in (quota.group / "cpu.stat").read_text()
    assert "client-stalled" not in codes(sb.load(tmp_path / "paced.json"))


@pytest.mark.parametrize("options", [{}, {"rate": 5}, {"threads": 8}, {"max_rate": 100}])
def test_a_healthy_run(loop, options):
    assert "client-stalled" not in codes(sb.run(sb.Block(loop, duration=0.6, **options)))


@pytest.mark.full
def test_a_thousand_threads_are_not_taken_for_a_suspension(disk_dir):
    job = sb.Block(disk_dir, size="16M", engine="libaio", threads=1024, queue_depth=1, duration=0.1)
    seconds = [sb.run(job).details["suspended_seconds"] for _ in range(100)]
    assert sum(seconds) < 0.1


def suspended(device, saved, options, *, after, pauses):
    """The result and exit status of a command that is stopped for each of `pauses` in turn."""
    command = [find_program("storbench"), "block", device, *options.split(), "--save", saved]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        wait_until(lambda: device.counters().reads > after, "the load to begin")
        for pause in pauses:
            process.send_signal(signal.SIGSTOP)
            time.sleep(pause)
            process.send_signal(signal.SIGCONT)
            time.sleep(0.05)
    return sb.load(saved), process.returncode


@pytest.mark.parametrize(
    ("options", "pauses"),
    [
        ("--rate 1k --duration 2s", [1]),
        ("--max-rate 1k --duration 2.5s", [2]),
        ("--max-rate 1k --duration 2s --timeout 0.5s", [1]),
        ("--max-rate 1k --duration 2s", [0.1] * 10),
    ],
    ids=["paced", "a cliff", "past the timeout", "many short"],
)
def test_a_suspension(loop, tmp_path, options, pauses):
    result, status = suspended(loop, tmp_path / "stopped.json", options, after=600, pauses=pauses)
    assert (result.status, status) == ("complete", 3)
    assert "suspended" in message(result, "client-stalled")
    assert not codes(result) & {"unsteady", "capped", "depth-not-reached"}


def test_a_suspension_in_the_warm_up_does_no_harm(loop, tmp_path):
    options = "--rate 1k --warmup 1.5s --duration 0.5s"
    result, status = suspended(loop, tmp_path / "early.json", options, after=50, pauses=[0.4])
    assert status == 0
    assert "client-stalled" not in codes(result)
