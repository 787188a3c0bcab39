"""The beds do what they say. Times are only lower bounds, which a busy machine can't break."""

import errno
import mmap
import os
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import urlsplit

import boto3
import pytest

from beds import ROOT, MiB, io_cap, loop_device, loop_over, nbd_file, nginx_bucket
from beds.cap import current_group
from beds.host import wait_until

BLOCK = 4096


def direct(call, path, count=1):
    """Do `count` scattered direct I/Os, and return the seconds that they took."""
    descriptor = os.open(path, os.O_RDWR | os.O_DIRECT)
    start = time.monotonic()
    try:
        for number in range(count):
            assert call(descriptor, [mmap.mmap(-1, BLOCK)], 2 * number * BLOCK) == BLOCK
        return time.monotonic() - start
    finally:
        os.close(descriptor)


def attached(sysfs, mark):
    """Whether the device still is the one that had this mark; its number is soon reused."""
    try:
        return (sysfs / "loop" / "backing_file").read_text().strip() == str(mark)
    except OSError:
        return False


def test_a_loop_device_counts_each_io(loop):
    assert loop.size == 64 * MiB
    before = loop.counters()
    with open(os.open(loop, os.O_RDWR | os.O_DIRECT), "r+b", buffering=0) as device:
        block = mmap.mmap(-1, BLOCK)
        for _ in range(7):
            device.readinto(block)
        device.write(block)
        seen = loop.counters() - before  # before closing, which makes udev read it
    assert (seen.reads, seen.read_bytes, seen.writes, seen.write_bytes) == (7, 7 * BLOCK, 1, BLOCK)
    assert len(set(block[:])) > 200


@pytest.mark.parametrize("file_system", ["ext4", "xfs"])
def test_a_partition_mounts(bed, file_system):
    disk = bed(loop_device(640 * MiB, fill=False, partitions=2))
    assert [part.size for part in disk.partitions] == [319 * MiB] * 2
    with disk.partitions[1].mounted(file_system) as directory:
        assert directory.stat().st_dev == os.stat(disk.partitions[1]).st_rdev
        assert f"{directory} {file_system} " in Path("/proc/mounts").read_text()
    assert not directory.exists()


def test_a_loop_device_goes_with_a_killed_owner(loop, tmp_path):
    backing = tmp_path / "backing"
    backing.write_bytes(bytes(MiB))
    hold = f"with loop_over({str(backing)!r}) as d: print(d.sysfs, flush=True); input()"
    command = [sys.executable, "-c", f"from beds import loop_over\n{hold}"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=ROOT / "tests", **pipes) as owner:
        sysfs = Path(owner.stdout.readline().strip())
        assert attached(sysfs, backing)
        owner.kill()
    wait_until(lambda: not attached(sysfs, backing), "the device to go")


@pytest.mark.parametrize(
    ("call", "limit"),
    [
        (os.preadv, {"read_iops": 200}),
        (os.pwritev, {"write_iops": 200}),
        (os.preadv, {"read_bytes": 200 * BLOCK}),
        (os.pwritev, {"write_bytes": 200 * BLOCK}),
    ],
)
def test_a_cap_holds_this_process(loop, cap, call, limit):
    home = current_group()
    cap.set(**limit)
    with cap.inside():
        assert direct(call, loop, 100) > 0.3  # 0.5 s, less the kernel's burst allowance
    assert current_group() == home


def test_a_cap_holds_a_command_and_is_removed(loop):
    dd = ["dd", f"if={loop}", "of=/dev/null", "iflag=direct", "bs=4k", "count=100", "status=none"]
    with io_cap(loop, read_iops=200) as cap:
        start = time.monotonic()
        subprocess.run(cap.command(*dd), check=True)
        assert time.monotonic() - start > 0.3
    assert not cap.group.exists()


def test_an_nbd_file_has_its_delays_and_is_removed():
    with nbd_file(MiB, read_delay=0.02, write_delay=0.04) as disk:
        assert direct(os.preadv, disk, 5) >= 0.1
        assert direct(os.pwritev, disk, 5) >= 0.2
        assert disk.backing.read_bytes()[:BLOCK] == bytes(BLOCK)
    assert not disk.path.parent.exists()


@pytest.mark.parametrize("error", ["EIO", "ENOSPC"])
@pytest.mark.parametrize("call", [os.preadv, os.pwritev])
def test_an_nbd_file_fails_only_while_told_to(bed, call, error):
    disk = bed(nbd_file(MiB, error=error))
    direct(call, disk)
    with disk.failing(), pytest.raises(OSError, match=os.strerror(getattr(errno, error))):
        direct(call, disk)
    direct(call, disk)


def test_an_nbd_file_hangs_while_paused(nbd):
    with ThreadPoolExecutor() as pool:
        with nbd.paused():
            read = pool.submit(direct, os.preadv, nbd)
            with pytest.raises(TimeoutError):
                read.result(timeout=0.3)
        read.result(timeout=30)


def test_a_loop_device_over_an_nbd_file_has_its_delay(bed):
    device = bed(loop_over(bed(nbd_file(MiB, read_delay=0.01)), direct=True))
    assert direct(os.preadv, device, 10) >= 0.1


def test_nginx_looks_like_a_bucket_to_boto3(nginx):
    client = boto3.Session().client("s3")
    client.head_bucket(Bucket=nginx.bucket)
    (entry,) = client.list_objects_v2(Bucket=nginx.bucket)["Contents"]
    assert (entry["Key"], entry["Size"]) == ("small", 4096)
    part = client.get_object(
        Bucket=nginx.bucket, Key="small", Range="bytes=10-19", IfMatch=entry["ETag"]
    )
    assert part["Body"].read() == (nginx.directory / "small").read_bytes()[10:20]


def test_nginx_stops(tmp_path):
    with nginx_bucket(tmp_path) as server:
        address = ("127.0.0.1", urlsplit(server.endpoint_url).port)
        socket.create_connection(address).close()
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(address)


@pytest.mark.parametrize(("ci", "outcome"), [("", "skipped"), ("true", "failed")])
def test_a_missing_peer_fails_only_in_ci(pytester, monkeypatch, ci, outcome):
    monkeypatch.setenv("CI", ci)
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "tests"))
    pytester.makeconftest((ROOT / "tests" / "conftest.py").read_text())
    pytester.makepyfile("def test(peer): peer('no-such-program')")
    pytester.runpytest_subprocess().assert_outcomes(**{outcome: 1})
