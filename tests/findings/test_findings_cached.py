"""Whether I/O reached a device: provoked on real mounts, and silent on healthy ones."""

import os
import subprocess
import sys
from contextlib import contextmanager

import pytest
from findings.looking import codes, message

import storbench as sb
from beds import MiB, loop_device, memory_file_system
from beds.host import need_root, run

QUICK = {"size": "4M", "duration": 0.1}
ENGINES = ["io_uring", "libaio", "sync"]


@contextmanager
def mount(kind, directory, options):
    need_root("a mount")
    directory.mkdir()
    run("mount", "-t", kind, "-o", options, kind, directory)
    try:
        yield directory
    finally:
        run("umount", "--lazy", directory)


@pytest.fixture
def tmpfs(bed):
    return bed(memory_file_system("tmpfs", "size=32M"))


@pytest.fixture(scope="module", params=["ext4", "xfs", "ext4 on a partition"])
def file_system(request):
    partitions = 2 * request.param.endswith("partition")
    with loop_device(320 * MiB, fill=False, partitions=partitions) as device:
        chosen = device.partitions[1] if partitions else device
        with chosen.mounted(request.param.split()[0]) as directory:
            yield directory


def overlay(bed, base, extra=""):
    layers = {name: base / name for name in ("lowerdir", "upperdir", "workdir")}
    for layer in layers.values():
        layer.mkdir()
    options = ",".join(f"{name}={path}" for name, path in layers.items()) + extra
    return bed(mount("overlay", base / "merged", options))


@pytest.mark.parametrize("pattern", ["randread", "write"])
def test_direct_io_on_tmpfs_is_cached(tmpfs, pattern):
    try:
        result = sb.run(sb.Block(tmpfs, pattern=pattern, **QUICK))
    except sb.Refused as refusal:
        pytest.skip(f"before Linux 6.6, {refusal}")
    assert "is on tmpfs" in message(result, "cached")
    assert not result.valid
    assert str(result).startswith("INVALID cached")
    with pytest.raises(AssertionError, match="cached"):
        result.require("iops > 0")
    result.require("iops > 0", accept="cached")


@pytest.mark.parametrize("sync", [{"fdatasync": 1}, {"fsync": 8}, {"write_through": "dsync"}])
def test_syncs_on_tmpfs_are_cached(tmpfs, sync):
    job = sb.Block(tmpfs, pattern="write", direct=False, engine="sync", **sync, **QUICK)
    assert "no sync reached a device" in message(sb.run(job), "cached")


@pytest.mark.parametrize("pattern", ["randread", "write"])
def test_buffered_io_is_buffered_and_not_cached(tmpfs, disk_dir, pattern):
    for directory in (tmpfs, disk_dir):
        result = sb.run(sb.Block(directory, pattern=pattern, direct=False, **QUICK))
        assert "page cache" in message(result, "buffered")
        assert result.valid


@pytest.mark.parametrize("engine", ENGINES)
def test_a_file_system_that_ignores_the_flag_is_cached(bed, loop, engine):
    directory = bed(loop.mounted("ext4", "data=journal"))
    job = sb.Block(directory, size="1M", passes=10, engine=engine, queue_depth=1)
    result = sb.run(job)
    assert "of the 10 MiB of direct reads" in message(result, "cached")
    assert result.details["reached_device"]["read"] < 0.2


def test_another_process_on_the_device_does_not_hide_cached_reads(bed, loop):
    directory = bed(loop.mounted("ext4", "data=journal"))
    with sb.prepare(sb.Block(directory, size="1M", rate=500, duration=1)) as ready:
        script = (
            "import sys, storbench as sb\n"
            "with sb.start(sb.Block(sys.argv[1], block_size='256k', max_rate=200)):\n"
            "    print(flush=True); sys.stdin.read()"
        )
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen([sys.executable, "-c", script, loop], **pipes) as other:
            other.stdout.readline()
            result = sb.run(ready)
    assert result.details["device_traffic"]["read"]["bytes"] > result.bytes
    assert {"cached", "other-io"} <= codes(result)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(
    "options",
    [
        {"pattern": "randrw", "threads": 2, "duration": 0.05, "cooldown": 0.01},
        {"pattern": "write", "layout": "none", "passes": 1},  # io_uring's helpers do these
        {"pattern": "randwrite", "layout": "allocate", "fdatasync": 1, "ops": 20},
        {"pattern": "read", "ops": 1},
    ],
    ids=["mixed", "extending", "synced", "one read"],
)
def test_a_healthy_file_system_is_valid(file_system, engine, options):
    result = sb.run(sb.Block(file_system, size="2M", engine=engine, **options))
    assert result.valid, result.findings
    assert set(result.details["reached_device"].values()) == {1.0}
    assert not codes(result) & {"buffered", "zeros", "other-io", "unwritten"}
    assert "unknown" not in str(result)


def test_buffered_writes_with_syncs_on_a_disk_are_valid(file_system):
    job = sb.Block(file_system, pattern="write", direct=False, fdatasync=1, size="4k", ops=50)
    result = sb.run(job)
    assert result.valid
    assert "syncs" in message(result, "buffered")
    assert "100%" not in message(result, "buffered")


def test_devices_and_partitions_are_valid(bed):
    device = bed(loop_device(16 * MiB, partitions=2))
    for target in (device.partitions[0], device):
        result = sb.run(sb.Block(target, pattern="randrw", ops=500, destroy_data=True))
        assert result.valid
        assert (
            sum(flow["bytes"] for flow in result.details["device_traffic"].values()) >= 500 * 4096
        )


def test_a_device_that_keeps_no_counts_raises_no_alarm(bed, loop):
    directory = bed(loop.mounted())
    switch = loop.sysfs / "queue/iostats"
    switch.write_text("0")
    try:
        result = sb.run(sb.Block(directory, pattern="randrw", **QUICK))
    finally:
        switch.write_text("1")
    assert result.valid
    assert "device_traffic" not in result.details


def test_a_busy_machine_raises_no_alarm(disk_dir):
    cpu = min(os.sched_getaffinity(0))
    jobs = {
        "hogs": sb.Block("none", engine="null", threads=3, cpus=[cpu], duration=0.5),
        "closed": sb.Block(disk_dir, pattern="randrw", cpus=[cpu], size="4M", duration=0.5),
        "open": sb.Block(disk_dir, rate=200, cpus=[cpu], size="4M", duration=0.5),
    }
    assert not sb.run(jobs).invalidating()


def test_fuse_is_unknown_and_valid(nbd, tmp_path):
    result = sb.run(sb.Block(nbd, duration=0.1))
    assert result.valid
    assert result.details["reached_device"] == {"read": "unknown"}
    assert f"unknown whether cached: {nbd} is on fuse" in str(result)


def test_unknown_shows_through_plans_repeats_and_files(nbd, tmp_path):
    sb.run({"job": sb.Block(nbd, ops=10)}, repeat=2).save(tmp_path / "result.json")
    assert str(sb.load(tmp_path / "result.json")).count("unknown whether cached") == 1


def test_an_overlay_on_a_disk_is_known_to_reach_it(bed, loop):
    result = sb.run(sb.Block(overlay(bed, bed(loop.mounted())), pattern="randrw", **QUICK))
    assert result.valid
    assert result.details["reached_device"] == {"read": 1.0, "write": 1.0}


def test_a_volatile_overlay_skips_syncs(bed, loop):
    directory = overlay(bed, bed(loop.mounted()), ",volatile")
    job = sb.Block(directory, pattern="write", direct=False, fdatasync=1, **QUICK)
    assert "volatile" in message(sb.run(job), "cached")


def test_holes_are_refused_unless_accepted(disk_dir):
    sparse = disk_dir / "sparse"
    with sparse.open("wb") as file:
        file.write(os.urandom(MiB))
        file.truncate(4 * MiB)
    with pytest.raises(sb.Refused, match="unwritten"):
        sb.run(sb.Block(sparse, passes=1))
    result = sb.run(sb.Block(sparse, passes=1, accept="unwritten"))
    assert message(result, "unwritten").startswith(f"3 MiB of {sparse}")
    assert result.valid
    assert not codes(result) & {"cached", "zeros"}
    assert "unwritten" not in codes(sb.run(sb.Block(sparse, size="1M", passes=1)))
