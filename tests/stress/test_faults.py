"""Storage that fills up, fails, shrinks or hangs: a clear message, and the figures so far."""

import errno
import fcntl
import json
import os
import signal
import subprocess
import threading
import time
from contextlib import contextmanager, suppress

import pytest

import storbench as sb
from beds import MiB, loop_device, loop_over
from beds.host import VENV_BIN, wait_until

ENGINES = ["io_uring", "libaio", "sync"]


@pytest.fixture
def small(bed):
    """A file system of a few MiB, which holds a file that must survive."""
    directory = bed(bed(loop_device(8 * MiB, fill=False)).mounted())
    (directory / "precious").write_text("precious")
    yield directory
    assert (directory / "precious").read_text() == "precious"
    assert not list(directory.glob("*.scratch"))


def failure_of(running):
    with pytest.raises(sb.RunFailed) as failure:
        running.result()
    assert failure.value.result.status == "failed"
    assert "\n" not in str(failure.value)
    return failure.value


def test_a_file_that_would_not_fit_is_refused(small):
    with pytest.raises(sb.Refused, match=r"needs 1 GiB.* is free"):
        sb.run(sb.Block(small / "new"))
    assert not (small / "new").exists()


def test_jobs_that_fit_alone_but_not_together(small):
    jobs = {name: sb.Block(small, size="4M", passes=1) for name in "ab"}
    with pytest.raises((sb.Refused, sb.RunFailed), match=f"{small}.*free some space"):
        sb.run(jobs)


@pytest.mark.parametrize("direct", [True, False])
@pytest.mark.parametrize("engine", ENGINES)
def test_a_disk_that_fills_up_during_the_run(small, engine, direct):
    job = sb.Block(small, pattern="write", block_size="64k", layout="none", size="64M", passes=1)
    with pytest.raises(sb.RunFailed, match=r"no space is left|fill up") as failure:
        sb.run(job.replace(engine=engine, direct=direct))
    assert 0 < failure.value.result.bytes < 8 * MiB


def test_a_full_disk_keeps_the_result_file_that_was_there(small, loop, cli):
    (small / "result.json").write_text("earlier")
    with open(small / "filler", "wb", buffering=0) as filler, suppress(OSError):
        while True:
            filler.write(bytes(1024))
    done = cli("block", loop, "--ops", 1000, "--save", small / "result.json")
    assert done.returncode in (2, 3)
    assert "No space left" in done.stderr
    assert "Traceback" not in done.stderr
    assert (small / "result.json").read_text() == "earlier"


@pytest.mark.parametrize("pattern", ["randread", "randwrite"])
@pytest.mark.parametrize("engine", ENGINES)
def test_eio(nbd, engine, pattern):
    job = sb.Block(nbd, pattern=pattern, engine=engine, duration=30, warmup=0, destroy_data=True)
    with sb.start(job) as running, nbd.failing():
        failure = failure_of(running)
    assert f"EIO on a {pattern[4:]} of 4096 bytes at offset" in str(failure)
    assert str(nbd) in str(failure)
    assert failure.result.error_kinds["EIO"] == failure.result.errors > 0


# Only a job that writes must first read the file, to learn whose it is.
FIRST_TO_MEET_A_FAULT = pytest.mark.parametrize(
    ("pattern", "error"), [("randwrite", sb.Refused), ("randread", sb.RunFailed)]
)


@FIRST_TO_MEET_A_FAULT
def test_eio_from_the_start_names_the_file(nbd, pattern, error):
    with nbd.failing(), pytest.raises(error, match=f"{nbd}: {os.strerror(errno.EIO)}"):
        sb.run(sb.Block(nbd, pattern=pattern, ops=1))


@pytest.mark.parametrize("engine", ENGINES)
def test_a_short_read(disk_dir, engine):
    path = disk_dir / "file"
    job = sb.Block(path, size="1M", engine=engine, duration=30, warmup=0, max_rate=1000)
    with sb.start(job) as running:
        os.truncate(path, 0)
        failure = failure_of(running)
    assert "short read" in str(failure)
    assert "did it shrink" in str(failure)
    assert failure.result.bytes == failure.result.ops * 4096


@pytest.fixture
def mounted(bed, nbd):
    """A file system that hangs while `nbd` is paused."""
    return bed(bed(loop_over(nbd, direct=True)).mounted())


@pytest.mark.parametrize(
    ("kind", "engine", "pattern"),
    [
        ("fuse", "libaio", "randwrite"),
        ("device", "io_uring", "randread"),
        ("directory", "sync", "randread"),  # holds the lock that removing the scratch file needs
        ("file", "sync", "randwrite"),  # and the one that marking the file needs
    ],
)
def test_a_hang_ends_the_run_after_the_timeout(bed, nbd, kind, engine, pattern):
    target = nbd if kind == "fuse" else bed(loop_over(nbd, direct=True))
    if kind in ("directory", "file"):
        target = bed(target.mounted()) / ("file" if kind == "file" else "")
    job = sb.Block(target, pattern=pattern, engine=engine, size="1M", timeout=0.5, warmup=0)
    with sb.start(job.replace(destroy_data=True, max_rate=500, duration=60)) as running:
        time.sleep(0.4)
        with nbd.paused():
            wait_until(lambda: running.done, "the run to give up", seconds=10)
        failure = failure_of(running)
    assert "the storage hangs" in str(failure)
    assert failure.result.ops > 0
    if kind == "directory":
        wait_until(lambda: not list(target.glob("*.scratch")), "the scratch file to go")


def test_a_file_stays_ours_when_writes_land_after_a_hang(nbd, mounted):
    job = sb.Block(mounted / "file", pattern="randwrite", size="1M", direct=False, fdatasync=1)
    with sb.start(job.replace(timeout=0.3, max_rate=500)) as running, nbd.paused():
        failure_of(running)
    assert sb.run(job.replace(ops=10)).valid


@pytest.mark.parametrize("engine", ["io_uring", pytest.param("sync", marks=pytest.mark.full)])
def test_ctrl_c_during_a_hang_gives_the_result(nbd, mounted, engine, tmp_path):
    saved = tmp_path / "result.json"
    job = sb.Block(mounted / "file", size="1M", ops=1)
    sb.run(job)
    command = [VENV_BIN / "storbench", "block", job.path, "--pattern", "randrw", "--save", saved]
    command += ["--engine", engine, "--duration", "60", "--warmup", "0", "--max-rate", "500"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as child:
        wait_until(lambda: is_loading(child.pid), "the load to start")
        time.sleep(0.4)
        with nbd.paused():
            time.sleep(0.1)
            child.send_signal(signal.SIGINT)
            # The kernel lets no process exit with I/O in flight, so the result is the sign.
            wait_until(saved.exists, "the result", seconds=10)
    assert child.returncode == 130
    result = json.loads(saved.read_text())
    assert result["status"] == "interrupted"
    assert result["total"]["ops"] > 0


@FIRST_TO_MEET_A_FAULT
def test_storage_that_hangs_from_the_start_is_given_up_after_the_timeout(nbd, pattern, error):
    with nbd.paused(), pytest.raises(error, match=f"{nbd}: the storage hangs"):
        sb.run(sb.Block(nbd, pattern=pattern, ops=1, timeout=0.5))
    assert sb.run(sb.Block(nbd, ops=1)).ops == 1


@pytest.mark.parametrize("begin", [sb.run, sb.start])
def test_ctrl_c_works_on_storage_that_hangs_from_the_start(nbd, begin):
    with nbd.paused(), ctrl_c_after(0.5), pytest.raises(sb.Interrupted):
        begin(sb.Block(nbd, ops=1, timeout="1h"))


@pytest.mark.parametrize(
    ("translate", "command"),
    [(sb.from_fio, "--name=a --readonly --filename={}"), (sb.from_diskspd, "-f1M {}")],
    ids=["fio", "diskspd"],
)
def test_ctrl_c_works_while_a_dialect_looks_at_storage_that_hangs(translate, command, monkeypatch):
    answered, real_stat = threading.Event(), os.stat

    def stat(path, **options):
        if path == "hung":
            assert threading.current_thread() is not threading.main_thread()
            os.kill(os.getpid(), signal.SIGINT)
            answered.wait()
        return real_stat("/" if path == "hung" else path, **options)

    monkeypatch.setattr(os, "stat", stat)
    with pytest.raises(KeyboardInterrupt):
        translate(command.format("hung"))
    monkeypatch.undo()
    answered.set()


@pytest.mark.parametrize("ending", [sb.RunFailed, sb.Interrupted])
def test_a_scratch_file_that_hangs_in_the_making_goes_once_the_storage_answers(loop, bed, ending):
    directory = bed(loop.mounted())
    job = sb.Block(directory, size="1M", ops=1, timeout=0.5 if ending is sb.RunFailed else "1h")
    before = set(threading.enumerate())
    with (
        frozen(directory),
        ctrl_c_after(1 if ending is sb.Interrupted else 60),
        pytest.raises(ending),
    ):
        sb.run(job)
    wait_until(lambda: set(threading.enumerate()) <= before, "the step that hung to end")
    assert not list(directory.glob("*.scratch"))


@contextmanager
def frozen(directory):
    """Meanwhile, every change to this file system hangs."""
    fifreeze, fithaw = 0xC0045877, 0xC0045878
    assert directory.is_mount()
    handle = os.open(directory, os.O_RDONLY)
    fcntl.ioctl(handle, fifreeze)
    try:
        yield
    finally:
        fcntl.ioctl(handle, fithaw)
        os.close(handle)


@contextmanager
def ctrl_c_after(seconds):
    timer = threading.Timer(seconds, os.kill, (os.getpid(), signal.SIGINT))
    timer.start()
    try:
        yield
    finally:
        timer.cancel()


def is_loading(pid):
    """The engine's threads alone block SIGTERM but not SIGSEGV; any new thread blocks both."""
    for task in os.listdir(f"/proc/{pid}/task"):
        with suppress(OSError), open(f"/proc/{pid}/task/{task}/status") as file:
            status = dict(
                line.split(":\t", 1) for line in file.read().splitlines() if ":\t" in line
            )
            blocked = int(status["SigBlk"], 16) << 1
            if blocked >> signal.SIGTERM & 1 and not blocked >> signal.SIGSEGV & 1:
                return True
    return False
