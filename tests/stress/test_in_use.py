"""Whatever is in use as a disk is refused for writing, under any name, and left as it was."""

import os
import stat
from contextlib import contextmanager
from pathlib import Path

import pytest

import storbench as sb
from beds import MiB, loop_device, loop_over
from beds.host import run

SWAP_KIB = 64


def write(path, **options):
    job = {"pattern": "write", "size": "1M", "passes": 1, "destroy_data": True, **options}
    return sb.run(sb.Block(path, **job))


@contextmanager
def swap(path):
    run("mkswap", path, SWAP_KIB)
    run("swapon", path)
    try:
        yield
    finally:
        run("swapoff", path)


@contextmanager
def held(path):
    """As md, device-mapper or mkfs holds a device."""
    file = os.open(path, os.O_RDONLY | os.O_EXCL)
    try:
        yield
    finally:
        os.close(file)


def second_node(device, directory):
    os.mknod(directory / "node", stat.S_IFBLK | 0o600, os.stat(device).st_rdev)
    return directory / "node"


def beyond_swap(device):
    """What a `write` would change, less the part that the kernel may page out to."""
    with open(device, "rb") as file:
        return file.read(MiB)[SWAP_KIB * 1024 :]


@pytest.fixture
def disk(bed):
    return bed(loop_device(16 * MiB, partitions=2))


USES = {
    "mounted": lambda device: device.mounted(options="ro"),
    "swap": swap,
    "held": held,
    "looped": loop_over,
}


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize("used", ["disk", "partition"])
def test_a_device_in_use_is_refused_under_every_name(disk, disk_dir, use, used):
    first, second = disk.partitions
    (disk_dir / "link").symlink_to(disk)
    names = [disk, first, disk_dir / "link", second_node(disk, disk_dir)]
    with USES[use](disk if used == "disk" else first):
        before, contents = disk.counters(), [beyond_swap(disk), beyond_swap(first)]
        for name in names:
            with pytest.raises(sb.Refused, match="is in use"):
                write(name)
        with pytest.raises(sb.Refused, match="is in use"):
            write(disk, pattern="read", verify=True)
        assert [beyond_swap(disk), beyond_swap(first)] == contents
        assert use == "swap" or (disk.counters() - before).write_bytes == 0
        assert sb.run(sb.Block(disk, ops=10)).ops == 10
        if used == "partition":
            assert write(second).bytes == MiB


def test_a_loop_device_attached_by_a_name_that_is_gone(loop, disk_dir):
    node = second_node(loop, disk_dir)
    with loop_over(node) as upper:
        node.unlink()
        with pytest.raises(sb.Refused, match=f"behind the loop device {upper}"):
            write(loop)
        assert write(upper).bytes == MiB


def test_a_loop_device_is_another_name_for_what_is_under_it(bed, loop):
    upper = bed(loop_over(loop))
    with loop.mounted(), pytest.raises(sb.Refused, match="is in use"):
        write(upper)


def test_two_loop_devices_over_one_file(bed, disk_dir):
    write(disk_dir / "image", size="8M")
    mounted, other = (bed(loop_over(disk_dir / "image")) for _ in range(2))
    with mounted.mounted(), pytest.raises(sb.Refused, match=f"behind the loop device {mounted}"):
        write(other)


@pytest.mark.parametrize("use", ["swap", "looped"])
def test_our_own_file_in_use_is_refused(bed, loop, use):
    directory = bed(loop.mounted())
    path = directory / "our file"
    write(path)
    path.chmod(0o600)
    os.link(path, directory / "hard")
    (directory / "soft").symlink_to(path)
    with USES[use](path):
        kept = beyond_swap if use == "swap" else Path.read_bytes
        content = kept(path)
        for name in (path, directory / "hard", directory / "soft"):
            with pytest.raises(sb.Refused, match="is in use"):
                write(name)
        with pytest.raises(sb.Refused, match="is in use"):  # laying out more of it is a write too
            write(path, pattern="read", size="2M")
        assert (kept(path), path.stat().st_size) == (content, MiB)
        assert write(path, pattern="read").bytes == MiB


def test_a_file_that_comes_into_use_after_it_was_prepared(bed, disk_dir):
    job = sb.Block(disk_dir / "file", pattern="write", size="1M", passes=1)
    with sb.prepare(job) as ready, loop_over(job.path), pytest.raises(sb.Refused, match="in use"):
        sb.run(ready)


def test_a_device_can_not_be_mounted_while_it_is_written(loop):
    writer = sb.Block(loop, pattern="write", max_rate=100, destroy_data=True)
    with sb.start(writer), pytest.raises(OSError, match="busy"), held(loop):
        pass
    with held(loop):
        pass
