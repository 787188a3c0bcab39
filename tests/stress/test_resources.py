"""Too little of what a run needs, limits that are refused at once, and nothing that leaks."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import pytest

import storbench as sb
from beds import MiB, Unavailable, find_program, loop_device
from beds.host import VENV_BIN, need_root, unique_name, wait_until
from storbench.local import preflight


def block(wrapper, *args):
    command = [*wrapper, VENV_BIN / "storbench", "block", *args]
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=120)
    assert "Traceback" not in done.stderr
    return done


def python(script, *args):
    command = [sys.executable, "-c", script, *map(str, args)]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


@pytest.mark.parametrize(
    "hungry", [("--files", 100), ("--files", 25), ("--threads", 100, "--engine", "io_uring")]
)
def test_too_few_descriptors(disk_dir, hungry):
    limit = [find_program("prlimit"), "--nofile=64:64"]
    done = block(limit, disk_dir, "--size", "512k", "--ops", 100, *hungry)
    assert done.returncode in (2, 3)
    assert "ulimit -n" in done.stderr
    assert not list(disk_dir.iterdir())


def test_a_low_soft_limit_on_descriptors_is_lifted(disk_dir):
    limit = [find_program("prlimit"), "--nofile=64:1024"]
    assert block(limit, disk_dir, "--size", "4k", "--ops", 100, "--files", 40).returncode == 0


def test_no_locked_pages(disk_dir):
    """Registered buffers only save CPU, so the run goes on without; a ring may need them too."""
    need_root("dropping a capability")
    limit = [find_program("prlimit"), "--memlock=0:0", find_program("setpriv")]
    limit += ["--bounding-set=-ipc_lock", "--inh-caps=-ipc_lock"]
    job = (disk_dir, "--size", "4M", "--block-size", "64k", "--ops", 100)
    assert block(limit, *job).returncode == 0
    named = block(limit, *job, "--engine", "io_uring")
    assert named.returncode == 0 or "ulimit -l" in named.stderr


def test_too_few_locked_pages_for_every_ring(disk_dir):
    need_root("dropping a capability")
    limit = [find_program("prlimit"), "--memlock=65536:65536", find_program("setpriv")]
    limit += ["--bounding-set=-ipc_lock", "--inh-caps=-ipc_lock"]
    done = block(limit, disk_dir, "--size", "4M", "--ops", 100, "--threads", 64)
    assert done.returncode == 0 or "ulimit -l" in done.stderr


def test_too_few_aio_slots(loop):
    """Refused before any is taken: the slots are the whole machine's."""
    slots = int(Path("/proc/sys/fs/aio-max-nr").read_text())
    threads = slots // 4096 + 1
    if threads > 1024:
        pytest.skip("this machine has more slots than one job can ask for")
    job = sb.Block(loop, engine="libaio", queue_depth=4096, threads=threads, ops=1)
    with pytest.raises(sb.Refused, match="aio-max-nr"):
        sb.run(job)


@pytest.mark.parametrize(
    ("options", "names"),
    [
        ({"threads": 1025}, "threads.*1,024"),
        ({"queue_depth": 4097}, "queue_depth.*4,096"),
        ({"block_size": "2G"}, "block_size"),
        ({"threads": 1024, "queue_depth": 4096, "block_size": "1G"}, "buffers need 4 PiB"),
    ],
)
def test_limits_are_refused_before_anything_is_made(disk_dir, options, names):
    with pytest.raises(sb.Refused, match=names):
        sb.run(sb.Block(disk_dir / "file", **options))
    assert not list(disk_dir.iterdir())


@contextmanager
def cgroup(controller, v1_file, v2_file, limit):
    """Yields the words that run a command in a new group with this limit."""
    need_root("a cgroup")
    root, file = Path("/sys/fs/cgroup", controller), v1_file
    if root.is_dir():
        lines = Path("/proc/self/cgroup").read_text().splitlines()
        own = next(line.split(":", 2)[2] for line in lines if f":{controller}:" in line)
        root = root / own.lstrip("/") if (root / own.lstrip("/")).is_dir() else root
    else:
        root, file = root.parent, v2_file
    group = root / unique_name()
    try:
        group.mkdir()
    except OSError as error:
        raise Unavailable(f"no {controller} cgroup can be made: {error}") from error
    try:
        if not (group / file).exists():
            raise Unavailable(f"the {controller} controller is not enabled")
        (group / file).write_text(str(limit))
        yield ["/bin/sh", "-c", 'echo $$ >"$0" && exec "$@"', group / "cgroup.procs"]
    finally:
        wait_until(lambda: not (group / "cgroup.procs").read_text(), f"{group} to empty")
        group.rmdir()


def test_buffers_past_a_cgroups_memory_are_refused(loop):
    with cgroup("memory", "memory.limit_in_bytes", "memory.max", 256 * MiB) as inside:
        refused = block(inside, loop, "--block-size", "16M", "--ops", 1)
        assert block(inside, loop, "--block-size", "1M", "--ops", 1).returncode == 0
    assert refused.returncode == 2
    assert "need 512 MiB, over the limit of half this cgroup's memory (128 MiB)" in refused.stderr


def test_the_buffers_of_a_stage_count_together(loop, monkeypatch):
    monkeypatch.setattr(preflight, "memory_limits", lambda: [100 * MiB])
    job = sb.Block(loop, block_size="1M", ops=1)
    assert sb.run(sb.Plan(job, job)).ops == 2
    with pytest.raises(sb.Refused, match="buffers need 64 MiB"):
        sb.run({"one": job, "other": job})


def test_too_few_threads(loop):
    with cgroup("pids", "pids.max", "pids.max", 32) as inside:
        done = block(["env", "OPENBLAS_NUM_THREADS=1", *inside], loop, "--threads", 64)
    assert done.returncode == 3
    assert "use fewer threads" in done.stderr


USAGE = """
import ctypes, gc, json, os, re, sys, time
import storbench as sb

class Mallinfo(ctypes.Structure):
    _fields_ = [("words", ctypes.c_size_t * 10)]

mallinfo = ctypes.CDLL(None).mallinfo2
mallinfo.restype = Mallinfo

def usage():
    gc.collect()
    _, _, _, _, large, _, _, small, _, _ = mallinfo().words
    status = dict(re.findall(r"(\\w+):\\s+(\\d+)", open("/proc/self/status").read()))
    return {
        "memory": int(status["RssAnon"]) * 1024,
        "allocated": small + large,
        "objects": sys.getallocatedblocks(),
        "buffers": open("/proc/self/smaps").read().count(" dc "),  # only they are kept from a fork
        "peak": int(status["VmHWM"]) * 1024,
        "threads": int(status["Threads"]),
        "descriptors": len(os.listdir("/proc/self/fd")),
        "mappings": len(open("/proc/self/maps").readlines()),
    }
"""


# A timeline reaches its full size at 32 s, so the peak, as the result is made, is flat from there.
@pytest.mark.parametrize(
    ("seconds", "measure"), [(0.3, "memory"), pytest.param(30, "peak", marks=pytest.mark.full)]
)
def test_memory_is_flat_over_a_run_ten_times_as_long(loop, seconds, measure):
    script = """
with sb.start(sb.Block(sys.argv[1], max_rate=5000)):
    time.sleep(float(sys.argv[2]))
    under_load = usage()["memory"]
    assert usage()["buffers"]
print(json.dumps(usage() | {"memory": under_load}))
"""
    # A process each, or what the first result left on the heap would count against the second.
    with ThreadPoolExecutor() as pool:
        short, long = pool.map(partial(python, USAGE + script, loop), (seconds, 10 * seconds))
    assert long[measure] < 1.15 * short[measure]


@pytest.mark.parametrize("runs", [50, pytest.param(1000, marks=pytest.mark.full)])
def test_nothing_leaks_over_many_runs(bed, runs):
    script = """
directory = sys.argv[1]
job = sb.Block(directory + "/file", size="64k", ops=32, threads=2)
jobs = [
    job.replace(engine="io_uring", pattern="randrw", verify=True),
    job.replace(engine="libaio", rate=10**5),
    job.replace(engine="sync", path=directory, pattern="write", fdatasync=4),
    {"one": job, "other": job.replace(zipf=1.2)},
    sb.Block(directory, pattern="write", block_size="1M", layout="none", engine="sync"),  # fills it
]

def run(count):
    for index in range(count):
        try:
            assert sb.run(jobs[index % len(jobs)]).valid and index % len(jobs) < 4
        except sb.RunFailed:
            assert index % len(jobs) == 4
    time.sleep(0.2)  # a run's last thread ends just after it
    return usage()

print(json.dumps([run(20), run(int(sys.argv[2]))]))
"""
    directory = bed(bed(loop_device(4 * MiB)).mounted())
    before, after = python(USAGE + script, directory, runs)
    assert after["descriptors"] == before["descriptors"]
    assert after["threads"] == before["threads"]
    assert after["mappings"] <= before["mappings"] + 16
    # Not the resident size: how much freed memory malloc's arenas keep varies by megabytes.
    assert after["allocated"] - before["allocated"] < MiB
    assert after["objects"] - before["objects"] < 1500
    assert after["buffers"] == 0
