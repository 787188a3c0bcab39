"""The kernel's queue itself fails, or a run is given up, while I/O is in flight."""

import errno
import os
import subprocess
import sys

import pytest

import storbench as sb
from beds import find_program, loop_over, nbd_file
from beds.host import wait_until

PROGRAM = """
import sys
import storbench as sb

try:
    sb.run(sb.Block(sys.argv[1], engine=sys.argv[2], queue_depth=4, duration=5, warmup=0))
except sb.RunFailed as failure:
    result = failure.result
    print(result.reason, result.ops, result.details["abandoned"], sep="\\n")
"""


def run_with_fault(device, engine, call, when):
    fault = ["-e", f"trace={call}", "-e", f"inject={call}:error=EBADF:when={when}"]
    tracer = [find_program("strace"), "-f", "--seccomp-bpf", "-o", os.devnull, *fault]
    command = [*tracer, sys.executable, "-c", PROGRAM, device, engine]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60, check=True)
    reason, ops, abandoned = done.stdout.splitlines()
    return reason, int(ops), abandoned == "True"


@pytest.fixture
def slow(bed):
    return bed(loop_over(bed(nbd_file(read_delay=0.05)), direct=True))


@pytest.mark.parametrize(
    ("engine", "call", "when"), [("libaio", "io_getevents", 1), ("io_uring", "io_uring_enter", 5)]
)
def test_what_is_in_flight_is_waited_for_after_a_failed_reap(slow, engine, call, when):
    reason, ops, abandoned = run_with_fault(slow, engine, call, when)
    assert f"{engine} can't reap" in reason
    assert (ops, abandoned) == (4, False)


def test_what_is_in_flight_is_waited_for_after_a_failed_submit(slow):
    reason, ops, abandoned = run_with_fault(slow, "io_uring", "io_uring_enter", 3)
    assert "io_uring can't submit" in reason
    assert (ops, abandoned) == (2, False)


def test_a_queue_that_never_reaps_again_is_abandoned(slow):
    reason, _, abandoned = run_with_fault(slow, "io_uring", "io_uring_enter", "5+")
    assert "io_uring can't reap" in reason
    assert abandoned


def is_claimed(device):
    try:
        os.close(os.open(device, os.O_RDONLY | os.O_EXCL))
    except OSError as error:
        return error.errno == errno.EBUSY
    return False


@pytest.mark.parametrize("engine", ["io_uring", "libaio"])
def test_an_abandoned_run_keeps_its_device_until_its_writes_end(bed, nbd, engine):
    device = bed(loop_over(nbd, direct=True))
    job = sb.Block(device, pattern="randwrite", engine=engine, timeout=0.2, destroy_data=True)
    with sb.start(job) as running, nbd.paused():
        with pytest.raises(sb.RunFailed, match="hangs"):
            running.result()
        assert is_claimed(device)
    wait_until(lambda: not is_claimed(device), "the claim to end")


def test_the_last_sync_is_not_waited_for_without_end(bed, nbd):
    device = bed(loop_over(nbd))
    job = sb.Block(device, pattern="write", size="64k", max_rate=100, direct=False, duration=0.5)
    job = job.replace(end_fsync=True, timeout=0.2, destroy_data=True)
    with sb.start(job) as running, nbd.paused(), pytest.raises(sb.RunFailed, match="hangs"):
        running.result()
