"""Whether I/O reached a device: provoked on real mounts, and silent on healthy ones."""

import os
import subprocess
import sys
import timeit
from contextlib import ExitStack, contextmanager

import pytest
from findings.looking import codes, message

import storbench as sb
from beds import MiB, loop_device, loop_over, memory_file_system, nbd_file
from beds.fuse import bindfs, fuse_mount
from beds.host import need_root, run, write_random
from storbench.local.caches import time_singly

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


def image(directory, size=16 * MiB):
    with (directory / "image").open("wb") as file:
        write_random(file, size)
        file.flush()
        os.fsync(file.fileno())
    return directory / "image"


@contextmanager
def hidden_overlay(base):
    """As in a container, the names of its layers lead nowhere."""
    (base / "layers").mkdir()
    with ExitStack() as undo:
        overlay(undo.enter_context, base / "layers")
        (base / "layers").rename(base / "moved")
        (base / "layers/merged").mkdir(parents=True)
        run("mount", "--move", base / "moved/merged", base / "layers/merged")
        yield base / "layers/merged"


def subdirectory(parent):
    (parent / "served").mkdir()
    return parent / "served"


@contextmanager
def opaque_fuse(source):
    """The directory that it names is gone, so only latency can show what lies under it.

    The server and the test share a CPU meanwhile, since waking another takes as long as a disk.
    """
    allowed = os.sched_getaffinity(0)
    with ExitStack() as undo:
        os.sched_setaffinity(0, [min(allowed)])
        undo.callback(os.sched_setaffinity, 0, allowed)
        path = undo.enter_context(bindfs(source))
        source.rename(source.with_name("elsewhere"))
        if min(timeit.repeat(lambda: os.statvfs(path), number=1, repeat=1000)) > 10e-6:
            pytest.skip("FUSE is too slow on this machine to be told from storage")
        yield path


def stacked(bed, layers):
    """A directory on layers such as "bindfs overlay tmpfs", named from the top down."""
    makers = {
        "tmpfs": lambda _: bed(memory_file_system("tmpfs", "size=64M")),
        "ext4": lambda _: bed(bed(loop_device(fill=False)).mounted()),
        "overlay": lambda below: overlay(bed, below),
        "hidden-overlay": lambda below: bed(hidden_overlay(below)),
        "bindfs": lambda below: bed(bindfs(below)),
        "direct-bindfs": lambda below: bed(bindfs(below, "--forward-odirect=4096")),
        "loop": lambda below: bed(bed(loop_over(image(below))).mounted()),
        "direct-loop": lambda below: bed(bed(loop_over(image(below), direct=True)).mounted()),
    }
    directory = None
    for layer in reversed(layers.split()):
        directory = makers[layer](directory)
    return directory


BLOCK = {"size": "2M", "duration": 0.05, "warmup": 0}
LOADS = {
    "reads": lambda path: sb.Block(path, **BLOCK),
    "writes": lambda path: sb.Block(path, pattern="randwrite", **BLOCK),
    "file reads": lambda path: sb.Files(path, files=20, passes=10, direct=True),
    "file writes": lambda path: sb.Files(path, op="create", files=100, direct=True),
    "syncs": lambda path: sb.Block(path, pattern="write", direct=False, fdatasync=1, **BLOCK),
    "file syncs": lambda path: sb.Files(path, op="create", files=100, fsync=True),
}


def found_cached(directory):
    return {name for name, load in LOADS.items() if "cached" in codes(sb.run(load(directory)))}


@pytest.mark.parametrize(
    "layers",
    [
        "overlay tmpfs",
        "hidden-overlay tmpfs",
        "bindfs tmpfs",
        "bindfs overlay tmpfs",
        "loop bindfs tmpfs",
    ],
)
@pytest.mark.alone
def test_memory_under_other_layers_is_cached(bed, layers):
    assert found_cached(stacked(bed, layers)) == set(LOADS)


@pytest.mark.parametrize(
    "layers",
    ["bindfs ext4", "bindfs bindfs ext4", "loop ext4", "overlay loop ext4", "loop overlay ext4"],
)
@pytest.mark.alone
def test_a_cache_over_a_disk_answers_all_but_syncs(bed, layers):
    assert found_cached(stacked(bed, layers)) == set(LOADS) - {"syncs", "file syncs"}


def test_a_layer_that_is_slow_to_wake_hides_no_cache(bed, monkeypatch):
    """On a virtual machine, a write through FUSE may wake an idle CPU four times."""

    def slowly(*arguments):
        return time_singly(*arguments)._replace(fastest=200e-6, median=200e-6)

    monkeypatch.setattr("storbench.block.driver.time_singly", slowly)
    job = LOADS["writes"](stacked(bed, "bindfs ext4")).replace(block_size="1M")
    assert "the fastest took 200 us" in message(sb.run(job), "cached")


@pytest.mark.parametrize(
    "layers",
    [
        "hidden-overlay ext4",
        "direct-bindfs ext4",
        "overlay direct-loop ext4",
        "loop tmpfs",
        "loop overlay tmpfs",
    ],
)
def test_layers_that_reach_a_disk_or_a_ram_disk_are_valid(bed, layers):
    assert not found_cached(stacked(bed, layers))


def test_a_lower_layer_on_a_disk_is_not_taken_for_the_memory_above_it(bed, loop, tmpfs):
    lower = bed(loop.mounted())
    image(lower, MiB)
    for name in ("upper", "work"):
        (tmpfs / name).mkdir()
    options = f"lowerdir={lower},upperdir={tmpfs}/upper,workdir={tmpfs}/work"
    merged = bed(mount("overlay", tmpfs / "merged", options))
    for job in (sb.Block(merged / "image"), sb.Files(merged, existing=True, direct=True)):
        result = sb.run(job.replace(passes=1))
        assert result.valid
        assert result.details["reached_device"] == {"read": 1.0}


def test_a_lower_layer_is_followed_down_too(bed, tmpfs):
    lower = stacked(bed, "loop ext4")
    (lower / "data").mkdir()
    image(lower / "data", MiB)
    merged = bed(mount("overlay", tmpfs / "merged", f"lowerdir={lower}:{stacked(bed, 'tmpfs')}"))
    tree = sb.Files(merged / "data", existing=True, direct=True)
    for job in (sb.Block(merged / "data/image"), tree):
        said = message(sb.run(job.replace(passes=1)), "cached")
        assert "on overlay over ext4 over a loop device over ext4" in said


@pytest.mark.parametrize("is_deleted", [False, True])
@pytest.mark.parametrize("layers", ["ext4", "tmpfs"])
@pytest.mark.alone
def test_the_storage_under_an_image_decides(bed, layers, is_deleted):
    backing = image(stacked(bed, layers))
    device = bed(loop_over(backing))
    if is_deleted:
        backing.unlink()
    result = sb.run(sb.Block(device, ops=500))
    assert result.valid == (layers == "tmpfs")
    assert result.details["reached_device"] == {"read": float(result.valid)}


def test_the_holes_of_an_image_are_zeros_and_not_cached(bed):
    backing = image(stacked(bed, "ext4"), 3 * MiB)
    os.truncate(backing, 4 * MiB)
    result = sb.run(sb.Block(bed(loop_over(backing, direct=True)), passes=1))
    assert "cached" not in codes(result)
    assert result.details["zero_reads"] == 0.25


@pytest.mark.alone
@pytest.mark.parametrize("fuse", [bindfs, opaque_fuse])
def test_neither_queueing_nor_a_busy_disk_hides_a_cache(bed, fuse):
    volume = stacked(bed, "ext4")
    shapes = [{"queue_depth": 512}, {"threads": 16}, {"block_size": "256k"}, {"rate": 500}]
    with sb.start(sb.Block(volume, size="4M", block_size="1M", queue_depth=2)):
        directory = bed(fuse(subdirectory(volume)))
        for shape in shapes:
            result = sb.run(sb.Block(directory, size="2M", duration=0.15, **shape))
            assert "as it does in memory" in message(result, "cached"), shape
            assert "unknown" not in result.details


@pytest.mark.alone
def test_syncs_through_an_opaque_mount_are_judged_by_two_signs(bed):
    memory, disk = (bed(opaque_fuse(subdirectory(stacked(bed, s)))) for s in ("tmpfs", "ext4"))
    appends = LOADS["syncs"](memory).replace(engine="sync", duration=0.3)
    for job in (appends, LOADS["file syncs"](memory).replace(files=1000)):
        assert "is on fuse, where disks and networks moved" in message(sb.run(job), "cached")
        assert sb.run(job.replace(path=disk)).valid


def uncached(path):
    with open(path, "rb") as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    return path


@pytest.mark.alone
def test_a_busy_disk_does_not_hide_the_cache_of_an_image(bed):
    volume = stacked(bed, "ext4")
    job = sb.Block(bed(loop_over(uncached(image(volume, 4 * MiB)))), passes=1)
    with sb.start(sb.Block(volume, size="4M", block_size="1M", queue_depth=2)):
        assert sb.run(job.replace(pattern="read")).valid
        assert "only 0% of the 4 MiB" in message(sb.run(job), "cached")


@pytest.mark.alone
@pytest.mark.parametrize("fuse", [bindfs, opaque_fuse])
def test_reads_as_fast_as_memory_are_valid_if_the_disk_gave_them(bed, fuse):
    """Read-ahead under the mount has each block ready."""
    backing = uncached(image(subdirectory(stacked(bed, "ext4"))))
    job = sb.Block(bed(fuse(backing.parent)) / "image", pattern="read", queue_depth=1, passes=1)
    assert sb.run(job).valid
    assert not sb.run(job).valid


def test_timing_writes_singly_changes_no_data(bed):
    directory = stacked(bed, "bindfs tmpfs")
    job = sb.Block(directory, pattern="randwrite", size="1M", passes=2, verify=True)
    result = sb.run(job)
    assert "cached" in codes(result)
    assert "corrupt" not in codes(result)


@pytest.mark.parametrize("delay", [0, 0.001])
def test_storage_that_no_counter_shows_is_valid_at_any_depth(bed, delay):
    disk = bed(nbd_file(read_delay=delay, write_delay=delay, threads=64))
    for target in (disk, bed(loop_over(bed(nbd_file(read_delay=delay)), direct=True))):
        for depth in (1, 256):
            job = sb.Block(target, pattern="randrw", queue_depth=depth, destroy_data=True, **BLOCK)
            result = sb.run(job)
            assert result.valid, result.findings
            assert "can't be seen" in result.details["unknown"]["cached"]


def test_small_files_on_a_slower_fuse_mount_are_valid(bed):
    directory = bed(fuse_mount())
    for name in ("file reads", "file writes", "file syncs"):
        assert sb.run(LOADS[name](directory).replace(threads=4)).valid


@pytest.mark.parametrize(
    ("layers", "asked"),
    [
        pytest.param("bindfs ext4", ["--iops=1500"], marks=pytest.mark.full),
        pytest.param("loop ext4", ["--iops=1500"], marks=pytest.mark.full),
        ("overlay tmpfs", ["--suite=etcd"]),
    ],
)
def test_qualify_passes_no_cache(bed, cli, layers, asked):
    done = cli("qualify", stacked(bed, layers), *asked, "--size=2M", "--duration=0.1s")
    assert done.returncode == 3
    assert "INVALID cached" in done.stdout + done.stderr
