"""`record` gives back the same load through every stack, and sees a cap of cgroup v2."""

import mmap
import os
import secrets
import threading
from contextlib import contextmanager

import pytest
from kernel.test_kernel_findings import STACKS

import storbench as sb
from beds import kernel_stacks as stacks
from beds.kernel_stacks import DISKS

pytestmark = [pytest.mark.full, pytest.mark.alone]


@contextmanager
def partition(guest):
    with stacks.partitions(guest, guest.sh(f"realpath {DISKS[0]}")) as ((first, second),):
        yield first, second


def recorded(guest, device):
    """While one thread reads 16 KiB, writes 8 KiB and syncs, over and over."""

    def in_guest():
        stop = threading.Event()

        def work():
            file = os.open(device, os.O_RDWR | os.O_DIRECT)
            page, record = mmap.mmap(-1, 16384), mmap.mmap(-1, 8192)
            while not stop.wait(0.001):
                os.preadv(file, [page], 0)
                os.pwrite(file, record, 0)
                os.fdatasync(file)
            os.close(file)

        (thread := threading.Thread(target=work)).start()
        try:
            recording = sb.record(device, 3, f"/tmp/{secrets.token_hex(4)}.toml")
        finally:
            stop.set()
            thread.join()
        return recording

    return guest.call(in_guest)


@pytest.mark.parametrize("name", ["partition", "multipath", "nvme", "striped-lvm", "raid1"])
def test_each_io_counts_once(guest, name):
    with (STACKS | {"partition": partition})[name](guest) as (device, _):
        recording = recorded(guest, device)

    reads, synced = recording.jobs["reads"], recording.jobs["synced-writes"]
    assert (reads.size, synced.size) == pytest.approx((16384, 8192), rel=0.15)
    assert synced.rate == pytest.approx(reads.rate, rel=0.15)


def test_a_cap_of_cgroup_v2_is_named(guest):
    number = guest.sh(f"lsblk -dnro MAJ:MIN {DISKS[0]}")
    with stacks.cgroup(guest, {"io.max": f"{number} riops=20"}):
        recording = recorded(guest, DISKS[0])

    assert "reads reached the cap of 20 IOPS" in recording.at_limit
