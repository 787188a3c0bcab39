"""A healthy run on each stack is valid, and the findings see through to the lowest devices."""

import os
from contextlib import ExitStack, contextmanager

import pytest
from findings.looking import codes, message

import storbench as sb
from beds import kernel_stacks as stacks
from beds.kernel_stacks import CAPPED_DISK, CAPPED_IOPS, DISKS, stack

pytestmark = [pytest.mark.full, pytest.mark.alone]

# Each stack gives a device, and another way to a disk under it.


@contextmanager
def iscsi(guest):
    with stacks.iscsi(guest, sessions=2) as paths:
        yield paths


@contextmanager
def multipath(guest):
    with stacks.iscsi(guest) as paths, stacks.multipath(guest, paths) as device:
        yield device, paths[0]


@contextmanager
def nvme(guest):
    with stacks.nvme(guest) as ((device,), _):
        yield device, device


@contextmanager
def lvm(guest, options=""):
    with stacks.lvm(guest, DISKS, options, size="24M") as (volume, neighbour):
        yield volume, neighbour


@contextmanager
def md(guest, level):
    with stacks.md(guest, DISKS, level) as array:
        yield array, DISKS[1]


@contextmanager
def lvm_on_md(guest):
    with stacks.md(guest, DISKS, 1) as array, stacks.lvm(guest, [array], size="24M") as volumes:
        yield volumes[0], DISKS[0]


TRANSPARENT = {
    "iscsi": iscsi,
    "multipath": multipath,
    "nvme": nvme,
    "lvm": lvm,
    "striped-lvm": lambda guest: lvm(guest, "--stripes 2"),
    "raid0": lambda guest: md(guest, 0),
    "raid1": lambda guest: md(guest, 1),
    "lvm-on-raid1": lvm_on_md,
}
# These do I/O of their own, so the disks under them can't tell it from others'.
OPAQUE = {
    "raid5": lambda guest: md(guest, 5),
    "mirrored-lvm": lambda guest: lvm(guest, "--type raid1 --mirrors 1 --nosync"),
}
STACKS = TRANSPARENT | OPAQUE
BLAMES_THE_STORAGE = {"cached", "other-io", "merged", "capped", "zeros", "unwritten"}


def assert_healthy(guest, path, **options):
    """Returns the share of the I/O that was seen to reach a device."""
    shares = []
    for pattern in ("write", "randread", "randrw"):
        size = "256k" if pattern == "write" else "32k"
        job = sb.Block(path, pattern=pattern, block_size=size, size="12M", passes=1, queue_depth=4)
        result = guest.call(sb.run, job.replace(**options))
        assert result.valid, result.findings
        assert not codes(result) & BLAMES_THE_STORAGE, (pattern, result.findings)
        shares += result.details["reached_device"].values()
    return set(shares)


@pytest.mark.parametrize("name", STACKS)
def test_a_healthy_run(guest, name):
    with STACKS[name](guest) as (device, _):
        assert assert_healthy(guest, device, destroy_data=True) == {1}
        with stacks.ext4(guest, device) as directory:
            assert assert_healthy(guest, f"{directory}/file") == {1}
            verified = sb.Block(directory, pattern="randrw", size="1M", passes=2, verify=True)
            assert guest.call(sb.run, verified).valid


@pytest.mark.parametrize(("profile", "disks"), [("single", DISKS[:1]), ("raid1", DISKS)])
def test_a_healthy_run_on_btrfs(guest, profile, disks):
    with stacks.btrfs(guest, disks, profile) as directory:
        assert assert_healthy(guest, f"{directory}/file") == {1}


def assert_judged_by_nfs_counters(guest, directory):
    synced = sb.Block(directory, pattern="write", direct=False, fdatasync=1, size="64k", passes=1)
    files = sb.Files(directory, files=8, passes=1)
    for job in (synced, files, files.replace(op="create", fsync=True)):
        result = guest.call(sb.run, job)
        assert result.valid, result.findings
        assert set(result.details["reached_device"].values()) == {1}
    kept = guest.call(sb.run, files.replace(drop_cache=False, passes=4))
    assert kept.details["reached_device"]["read"] < 0.5


def test_nfs(guest):
    with stacks.ext4(guest, DISKS[0]) as exported, stacks.nfs(guest, exported) as directory:
        path = f"{directory}/file"
        assert assert_healthy(guest, path) == {1}
        assert assert_healthy(guest, directory) == {1}
        assert_judged_by_nfs_counters(guest, directory)
        assert guest.sh(f"ls -A {exported}").split() == ["file", "lost+found"]
        guest.sh(f"echo precious >>{path}")
        with pytest.raises(sb.Refused, match="not created by storbench"):
            guest.call(sb.run, sb.Block(path, pattern="write", size="1M", passes=1))


def reading(guest, device):
    loop = f"while :; do dd if={device} of=/dev/null bs=1M count=16 iflag=direct; done"
    start = f"setsid bash -c '{loop}' >/dev/null 2>&1 & echo $! >/run/reader"
    stop = "kill -- -$(cat /run/reader); while kill -0 -- -$(cat /run/reader); do sleep 0.1; done"
    return stack(guest, start, stop)


@pytest.mark.parametrize("name", TRANSPARENT)
def test_other_io_on_a_disk_under_the_target(guest, name):
    with TRANSPARENT[name](guest) as (device, beside), reading(guest, beside):
        result = guest.call(sb.run, sb.Block(device, max_rate=20, duration=1.5, queue_depth=1))
    assert "Something else moved" in message(result, "other-io")


@contextmanager
def on_the_capped_disk(guest, name):
    if name == "lvm":
        with stacks.lvm(guest, [CAPPED_DISK]) as (volume, _):
            yield volume
    else:
        with stacks.md(guest, [CAPPED_DISK, DISKS[0]], level=0) as array:
            yield array


@pytest.mark.parametrize("name", ["multipath", "nvme", "lvm", "raid0"])
def test_merging_in_any_layer(guest, name):
    """Requests that a slow device has no room for wait in a scheduler, which merges neighbours."""
    with ExitStack() as held:
        if name == "multipath":
            device, _ = held.enter_context(multipath(guest))
        elif name == "nvme":
            _, (device,) = held.enter_context(stacks.nvme(guest))
            # Round-robin would send neighbours down different paths.
            guest.sh("echo numa | tee /sys/class/nvme-subsystem/*/iopolicy")
        else:
            device = held.enter_context(on_the_capped_disk(guest, name))
        held.enter_context(stack(guest, scheduler("mq-deadline"), scheduler("none")))
        job = sb.Block(device, pattern="read", size="8M", passes=1, queue_depth=2048)
        result = guest.call(sb.run, job)
    assert "merged 2,048 reads into" in message(result, "merged")


def scheduler(name):
    files = "$(grep -ls mq-deadline /sys/block/{vd*,nvme*c*,dm-*}/queue/scheduler)"
    return f"for file in {files}; do echo {name} >$file; done"


def test_a_steady_multipath_device_is_not_capped(guest):
    with multipath(guest) as (device, _):
        results = guest.call(sb.run, sb.Block(device, duration=4), repeat=2).runs
    assert not any("capped" in codes(result) for result in results)


def test_a_cap_in_the_hypervisor(guest):
    result = guest.call(sb.run, sb.Block(CAPPED_DISK, duration=5))
    assert result.iops == pytest.approx(CAPPED_IOPS, rel=0.03)
    assert "capped" in codes(result)


def test_a_cap_in_cgroup_v2(guest):
    number = guest.call(lambda: os.stat(DISKS[0]).st_rdev)
    with stacks.cgroup(guest, {"io.max": f"{os.major(number)}:{os.minor(number)} riops=300"}):
        result = guest.call(sb.run, sb.Block(DISKS[0], duration=5, engine="libaio"))
    assert result.iops == pytest.approx(300, rel=0.03)
    assert result.valid
    assert "capped" in codes(result)


def test_a_cpu_quota_in_cgroup_v2(guest):
    with stacks.cgroup(guest, {"cpu.max": "20000 100000"}):
        stalled = guest.call(sb.run, sb.Block(DISKS[0], duration=2))
    with stacks.cgroup(guest, {"cpu.max": "200000 100000"}):
        roomy = guest.call(sb.run, sb.Block(DISKS[0], duration=2))
    assert "cgroup CPU quota" in message(stalled, "client-stalled")
    assert not stalled.valid
    assert roomy.valid
