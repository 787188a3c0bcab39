"""`record`: a known load is given back, and its suite gives a device the same load again."""

import os
import re
import signal
import subprocess
import threading
import time
import tomllib
import tracemalloc
from collections import Counter
from contextlib import contextmanager
from datetime import datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

import storbench as sb
from beds import MiB, io_cap, loop_device, memory_file_system
from beds.databases import postgres
from beds.host import VENV_BIN, wait_until
from storbench.base.units import parse_size
from storbench.linux import counters
from storbench.linux.storage import Storage
from storbench.qualification.recorder import Peaks
from storbench.qualification.recording import Recording, block_sizes
from storbench.qualification.suite import load_suite

SYNCED = {"pattern": "write", "engine": "sync", "fdatasync": 1, "size": "4M"}
TPS = 150
PGBENCH_CAPS = [(600, 1200), (150, 1200), (600, 300)]  # read and write IOPS


def about(value):
    return pytest.approx(value, rel=0.1)


def mean_size(text):
    pairs = [part.partition("=")[::2] for part in text.split(",")]
    return sum(parse_size(size) * int(share or 100) for size, share in pairs) / 100


@contextmanager
def running(**jobs):
    load = sb.start(sb.Plan([{name: job.replace(duration=120) for name, job in jobs.items()}]))
    try:
        wait_until(lambda: load.latest or load.done, "the load to start")
        yield
    finally:
        load.stop()


@contextmanager
def program(command, device):
    """From when its I/O reaches the device."""
    before = device.counters()
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as child:
        try:
            wait_until(
                lambda: (done := device.counters() - before).reads + done.writes > 300, "I/O"
            )
            yield
        finally:
            child.terminate()


def made(tmp_path, *seconds, path="/data", cache="write back"):
    """A recording from each second's counts, with no waiting."""
    (tmp_path / "sda/queue").mkdir(parents=True, exist_ok=True)
    (tmp_path / "sda/queue/write_cache").write_text(cache)
    peaks, totals = Peaks(), Counter()
    for now, counts in enumerate([{}, *seconds]):
        totals = totals + Counter(counts)
        peaks.add(now, totals, {})
    storage = Storage(None, [tmp_path / "sda"])
    return Recording(path, storage, datetime.now().astimezone(), peaks.seconds, peaks.sustained())


def reading(rate, size=4096, latency=0.0001):
    return {
        "read_ios": rate,
        "read_sectors": rate * size // 512,
        "read_ticks": rate * latency * 1e3,
    }


# What the counts become


def test_one_unit_is_the_busiest_sustained_period_and_no_spike(tmp_path):
    quiet = [reading(50)] * 200
    recording = made(tmp_path, *quiet, reading(9000), *quiet, *[reading(700)] * 90, *quiet)

    assert recording.busiest.seconds == 60
    assert recording.jobs["reads"].rate == 700


def test_a_peak_of_another_kind_is_named(tmp_path):
    backup = [reading(200, size=MiB)] * 10
    recording = made(tmp_path, *backup, *[{}] * 20, *[reading(9000)] * 10)

    assert recording.jobs["reads"].rate == 9000
    assert "The throughput peaked at another time" in recording.notes[0]
    assert "200 MiB/s" in recording.notes[0]


@pytest.mark.parametrize(("latency", "limit"), [(0.004, "8ms"), (0.0001, "1ms")])
def test_the_limit_is_twice_the_latency_and_at_least_a_millisecond(tmp_path, latency, limit):
    suite = tomllib.loads(made(tmp_path, reading(100, latency=latency)).text)

    assert suite["jobs"]["reads"]["limits"] == [f"read.mean <= {limit}"]


def test_the_suite_says_what_counters_cannot_show(tmp_path):
    assert "# What counters can't show: offsets" in made(tmp_path, reading(100)).text


def test_the_time_of_flushes_is_the_syncs_and_not_the_writes(tmp_path):
    counts = {"write_ios": 200, "write_sectors": 800, "write_ticks": 600}
    text = made(tmp_path, counts | {"flush_ios": 100, "flush_ticks": 100}).text

    job = tomllib.loads(text)["jobs"]["synced-writes"]
    assert job["limits"] == ["write.mean <= 10ms", "sync.mean <= 2ms"]
    assert (job["unit_rate"], job["block_size"]) == (100, "4K")


def test_a_volume_with_no_write_cache_is_said_to_hide_its_syncs(tmp_path):
    counts = {"write_ios": 200, "write_sectors": 1600}

    assert made(tmp_path, counts).notes == []
    assert "Syncs can't be seen" in made(tmp_path, counts, cache="write through").notes[0]


def test_only_a_device_that_always_has_io_in_flight_may_be_at_its_limit(tmp_path):
    never_idle = {"io_ticks": 1000}

    assert "at its limit" in made(tmp_path, reading(500, latency=0.064) | never_idle).text
    assert "at its limit" not in made(tmp_path, reading(2000) | never_idle).text


@given(st.floats(512, 8 * MiB))
def test_block_sizes_are_aligned_and_keep_the_mean(mean):
    text = block_sizes(mean)

    assert mean_size(text) == pytest.approx(mean, rel=0.021)
    step = 4096 if mean >= 4096 else 512
    assert all(size % step == 0 for size in sb.Block("file", block_size=text).sizes)


def test_a_path_is_only_text(tmp_path):
    path = '/a"\n[jobs.evil]\r\\u0041 \x1b\x7f\udcff # \'\'\' """ \u00e9'
    (tmp_path / "app.toml").write_text(made(tmp_path, reading(100), path=path).text)

    suite = load_suite(tmp_path / "app.toml")
    assert list(suite.jobs) == ["reads"]
    assert '/a"\\n[jobs.evil]' in suite.description


def test_memory_does_not_grow_with_the_recording():
    peaks = Peaks()

    def memory_after(seconds):
        for now in seconds:
            peaks.add(now, Counter(read_ios=now**2), {})
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        early, late = memory_after(range(200)), memory_after(range(200, 1000))
    finally:
        tracemalloc.stop()
    assert late - early < 20_000


def test_counters_that_wrap_or_start_again_add_only_what_was_done(tmp_path):
    def show(reads, ticks, in_flight):
        (tmp_path / "stat").write_text(f"{reads} 0 0 {ticks} 0 0 0 0 {in_flight} 0 0")

    show(2**32 - 10, 2**32 - 100, 9)
    counter = counters.ActivityCounter([tmp_path])
    show(20, 200, 2)
    assert +counter.read() == {"read_ios": 30, "read_ticks": 300}
    show(1, 1, 0)  # another device under the same name
    counter.read()
    show(11, 2, 0)
    assert +counter.read() == {"read_ios": 40, "read_ticks": 301}
    (tmp_path / "stat").unlink()
    assert counter.read() is None


# Real devices


@pytest.mark.alone
def test_a_known_load_on_a_partition_is_given_back(bed, tmp_path):
    ours, other = bed(loop_device(partitions=2)).partitions
    directory = bed(ours.mounted())
    with running(
        pages=sb.Block(directory, block_size="16k", size="4M", rate=300),
        log=sb.Block(directory, block_size="8k", rate=100, **SYNCED),
        neighbour=sb.Block(other, block_size="64k", rate=200),
    ):
        recording = sb.record(directory, "2s", tmp_path / "app.toml")

    suite = tomllib.loads((tmp_path / "app.toml").read_text())
    reads, log = suite["jobs"]["reads"], suite["jobs"]["synced-writes"]
    assert (reads["unit_rate"], mean_size(reads["block_size"])) == (about(300), about(16384))
    assert (log["unit_rate"], mean_size(log["block_size"])) == (about(100), about(8192))
    assert suite["jobs"].get("writes", {"unit_rate": 0})["unit_rate"] < 10
    assert "cgroup" not in recording.at_limit


@pytest.mark.parametrize(
    "number", [signal.SIGTERM, pytest.param(signal.SIGINT, marks=pytest.mark.full)]
)
def test_a_signal_keeps_what_was_recorded(loop, tmp_path, number):
    command = [VENV_BIN / "storbench", "record", loop, "--duration", "7d", "-o", "app.toml"]
    with (
        running(load=sb.Block(loop, rate=200)),
        subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as child,
    ):
        wait_for_readings(child.pid, 2)
        child.send_signal(number)
        assert "reads per second" in child.communicate(timeout=30)[0]

    assert child.returncode == 130
    assert "it was interrupted" in (tmp_path / "app.toml").read_text()
    assert "reads" in load_suite(tmp_path / "app.toml").jobs


def wait_for_readings(pid, count):
    """Until the process has woken to read that many times, after a sleep of half a second."""
    latest, since = None, time.monotonic()
    while count:
        with open(f"/proc/{pid}/io") as io, open(f"/proc/{pid}/stat") as stat:
            now, state = io.readline(), stat.read().split()[2]
        assert state != "Z"
        if now != latest:
            count -= time.monotonic() - since > 0.5
            latest, since = now, time.monotonic()
        time.sleep(0.02)


@pytest.mark.full
def test_the_examples_of_the_help_run(bed, loop, cli, tmp_path):
    directory = bed(loop.mounted())
    examples = re.findall(r"(?m)^  storbench record (.*)", cli("record", "--help").stdout)
    with running(load=sb.Block(directory, size="4M", rate=200)):
        for example in examples:
            place, *flags = re.sub(r"--duration \S+", "--duration 2s", example).split()
            ours = loop if place.startswith("/dev/") else directory
            done = cli("record", ours, *flags, cwd=tmp_path)
            assert done.returncode == 0, (example, done.stderr)

    assert sorted(file.name for file in tmp_path.glob("*.toml")) == ["app.toml", "week.toml"]


def test_an_idle_device_is_an_error_and_got_no_io_from_the_recording(bed, loop, cli):
    directory = bed(loop.mounted(options="no_prefetch_block_bitmaps"))
    subprocess.run(["sync", "--file-system", directory], check=True)
    os.listdir(directory)
    before = loop.counters()

    done = cli("record", directory, "--duration", "1s", "-o", directory / "app.toml")

    assert (done.returncode, loop.counters()) == (2, before)
    assert "was idle" in done.stderr
    assert not (directory / "app.toml").exists()


def test_what_would_lose_a_recording_is_refused_first(bed, loop, tmp_path):
    (old := tmp_path / "old.toml").write_text("# mine")
    new = tmp_path / "new.toml"
    for arguments, reason in [
        ((bed(memory_file_system("tmpfs")), "1d", new), "on tmpfs, which has no block device"),
        ((tmp_path / "missing", "1d", new), "No such file"),
        ((loop, "1d", old), "can't write"),
        ((loop, "1d", tmp_path / "missing/new.toml"), "directory does not exist"),
        ((loop, "1d", loop), "not a regular file"),
        ((loop, 0, new), "duration"),
        ((loop, "soon", new), "duration"),
    ]:
        with pytest.raises(sb.Refused, match=reason):
            sb.record(*arguments)
    (loop.sysfs / "queue/iostats").write_text("0")
    try:
        with pytest.raises(sb.Refused, match=r"counters of loop\d+ are off"):
            sb.record(loop, "1d", new)
    finally:
        (loop.sysfs / "queue/iostats").write_text("1")
    assert (old.read_text(), new.exists()) == ("# mine", False)


def test_a_suite_that_can_no_longer_be_written_is_not_lost(loop, tmp_path):
    suite = tmp_path / "app.toml"
    with running(load=sb.Block(loop, rate=200)):
        threading.Timer(0.8, suite.write_text, ["# mine"]).start()
        with pytest.raises(sb.RunFailed, match="can't write") as failure:
            sb.record(loop, 1, suite)

    assert "[jobs.reads]" in failure.value.result.text
    assert suite.read_text() == "# mine"


@pytest.mark.full
@pytest.mark.parametrize(("rate", "is_at_limit"), [(None, True), (400, False)])
def test_fio_under_a_cap_is_given_back_and_said_to_reach_it(
    loop, cap, peer, tmp_path, rate, is_at_limit
):
    cap.set(write_iops=800)
    fio = [peer("fio"), "--name=app", f"--filename={loop}", "--rw=randwrite", "--direct=1"]
    fio += ["--bs=12k", "--time_based", "--runtime=60", f"--rate_iops={rate or 0}"]
    with program(cap.command(*fio), loop):
        recording = sb.record(loop, 8, tmp_path / "app.toml")

    (job,) = recording.jobs.values()
    assert (job.rate, job.size) == (about(rate or 800), about(12 * 1024))
    assert ("writes reached the cap of 800 IOPS" in recording.at_limit) == is_at_limit
    assert ("at its limit" in recording.text) == is_at_limit


@pytest.mark.full
@pytest.mark.alone
@pytest.mark.parametrize("file_system", ["ext4", "xfs"])
def test_a_replay_gives_the_device_what_appends_and_their_journal_did(
    bed, peer, tmp_path, file_system
):
    first, second = (bed(loop_device(320 * MiB, fill=False)) for _ in range(2))
    old, new = bed(first.mounted(file_system)), bed(second.mounted(file_system))
    fio = [peer("fio"), f"--directory={old}", "--size=32m", "--time_based", "--runtime=60"]
    fio += ["--name=pages", "--rw=randread", "--bs=8k", "--direct=1", "--rate_iops=300"]
    fio += ["--name=log", "--rw=write", "--bs=4k", "--fdatasync=1", "--rate_iops=100"]
    with program([*fio, "--fallocate=none"], first):
        wait_until(lambda: first.counters().flushes > 100, "the log's syncs")
        sb.record(old, 8, tmp_path / "app.toml")
        original = rates(first)

    replay = [VENV_BIN / "storbench", "qualify", new, "--suite", tmp_path / "app.toml"]
    with program([*replay, "--size", "32M"], second):
        read_before = second.counters().reads
        wait_until(lambda: second.counters().reads > read_before + 100, "the replay")
        replayed = rates(second)

    assert original["writes"] >= 190  # for 100 appends
    assert replayed == pytest.approx(original, rel=0.15)


def rates(device, seconds=3):
    before, start = device.counters(), time.monotonic()
    time.sleep(seconds)
    done, elapsed = (device.counters() - before)._asdict(), time.monotonic() - start
    return {name: done[name] / elapsed for name in ("reads", "read_bytes", "writes", "write_bytes")}


@pytest.mark.full
@pytest.mark.alone
def test_a_recording_of_pgbench_predicts_which_volume_slows_it(bed, tmp_path):
    """With -s, it prints the figures in docs/accuracy.md."""
    device = bed(loop_device(1024 * MiB, fill=False))
    directory, cap = bed(device.mounted()), bed(io_cap(device))
    server = bed(postgres(directory, cap))
    server.pgbench(3)  # until its buffers are full, and each transaction evicts a page
    with program(server.pgbench_command(60, TPS), device):
        recording = sb.record(directory, 20, suite := tmp_path / "pgbench.toml")
    print("", *recording.jobs.values(), sep="\n")

    outcomes = []
    for read_iops, write_iops in PGBENCH_CAPS:
        cap.set(read_iops=read_iops, write_iops=write_iops)
        with cap.inside():
            result = sb.qualify(directory, suite, size="64M", duration="3s")
        capacity = result.capacity["pgbench"]
        predicted = capacity["carries"] * TPS
        paced, flat_out = server.pgbench(8, TPS).rate, server.pgbench(3).rate
        print(read_iops, write_iops, result.verdict, capacity["gives_way"], sep=" | ", end=" | ")
        print(f"{predicted:.0f} | {paced:.0f} | {flat_out:.0f}")
        assert result.valid, str(result)
        outcomes.append((result.verdict, paced > 0.9 * TPS))
        if result.verdict == "fail":
            assert predicted == pytest.approx(paced, rel=0.3)

    assert outcomes == [("pass", True), ("fail", False), ("fail", False)]
