"""A volume in use is refused under every path, partition and layer, and a free one is not."""

import os
from contextlib import ExitStack, contextmanager

import pytest

import storbench as sb
from beds import MiB
from beds import kernel_stacks as stacks
from beds.kernel_stacks import ANONYMOUS_OTHER, ANONYMOUS_PATHS, DISKS, stack

pytestmark = pytest.mark.full


def writer(path, **options):
    job = {"pattern": "write", "size": "1M", "block_size": "64k", "destroy_data": True}
    return sb.Block(path, **job | ({} if "max_rate" in options else {"passes": 1}) | options)


def assert_written(guest, path):
    assert guest.call(sb.run, writer(path)).bytes == MiB
    guest.sh(stacks.SETTLE)


def assert_refused(guest, path, reason="is in use"):
    with pytest.raises(sb.Refused, match=reason):
        guest.call(sb.run, writer(path))


def is_claimed(guest, path):
    def attempt():
        try:
            os.close(os.open(path, os.O_RDONLY | os.O_EXCL))
        except OSError as error:
            return "busy" in str(error)
        return False

    return guest.call(attempt)


def running(guest, path):
    return guest.inside(sb.start, writer(path, max_rate=5, queue_depth=1))


def held(guest, path):
    return guest.inside(lambda: open(os.open(path, os.O_RDONLY | os.O_EXCL)))


def swap(guest, path):
    return stack(guest, f"mkswap -q {path}; swapon {path}", f"swapoff {path}; wipefs -aq {path}")


def looped(guest, path):
    return stack(guest, f"losetup /dev/loop7 {path}; echo /dev/loop7", "losetup -d /dev/loop7")


def mounted_in_another_namespace(guest, path):
    make = f"""
        mkfs.ext4 -qF {path}
        touch /run/namespace
        unshare --mount=/run/namespace mount {path} /mnt
    """
    remove = f"""
        nsenter --mount=/run/namespace umount /mnt
        umount /run/namespace
        wipefs -aq {path}
    """
    return stack(guest, make, remove)


USES = {
    "ext4": stacks.ext4,
    "namespace": mounted_in_another_namespace,
    "swap": swap,
    "held": held,
    "loop": looped,
    "lvm": lambda guest, path: stacks.lvm(guest, [path]),
    "md": lambda guest, path: stacks.md(guest, [DISKS[0], path], level=1),
    "btrfs": lambda guest, path: stacks.btrfs(guest, [DISKS[0], path]),
    "multipath": lambda guest, path: stacks.multipath(guest, [path]),
    "run": running,
}


@pytest.fixture(scope="module")
def paths(guest):
    """Of one iSCSI LUN."""
    with stacks.iscsi(guest) as found:
        yield found


@pytest.mark.parametrize("use", USES)
def test_a_lun_in_use_is_refused_on_every_path(guest, paths, use):
    with USES[use](guest, paths[0]):
        for path in paths:
            assert_refused(guest, path)
        assert guest.call(sb.run, sb.Block(paths[1], ops=10)).ops == 10
    assert_written(guest, paths[1])


@pytest.mark.parametrize("use", ["ext4", "loop", "run"])
def test_a_partition_in_use_leaves_its_neighbour_free(guest, paths, use):
    # The last path has not read the partition table.
    with stacks.partitions(guest, *paths[:2]) as (first, second), USES[use](guest, first[0]):
        for name in (*paths, second[0]):
            assert_refused(guest, name)
        assert_written(guest, first[1])
        assert_written(guest, second[1])


def test_a_partition_is_refused_when_a_path_that_does_not_show_it_is_in_use(guest, paths):
    with stacks.partitions(guest, paths[0]) as ((partition, _),), held(guest, paths[2]):
        assert_refused(guest, partition)


def test_the_claim_holds_on_every_path_for_the_whole_run(guest, paths):
    with running(guest, paths[1]):
        assert all(is_claimed(guest, path) for path in paths)
    assert not any(is_claimed(guest, path) for path in paths)


def test_a_loop_device_over_one_path_is_refused_while_another_is_mounted(guest, paths):
    with looped(guest, paths[0]) as loop:
        with stacks.ext4(guest, paths[1]):
            assert_refused(guest, loop)
        with running(guest, loop):
            assert all(is_claimed(guest, path) for path in paths)


def test_a_multipath_map_is_written_unless_a_path_is_used_beside_it(guest, paths):
    with stacks.multipath(guest, paths[:2]) as device:
        assert_written(guest, device)
        with held(guest, paths[2]):
            assert_refused(guest, device)
        with looped(guest, paths[1]):
            assert_refused(guest, device, "behind the loop device")
        with stacks.ext4(guest, device):
            for name in (device, *paths):
                assert_refused(guest, name)


def test_the_partitions_of_a_multipath_map(guest, paths):
    with stacks.partitions(guest, *paths), stacks.multipath(guest, paths) as device:
        guest.sh(f"kpartx -a -p -part {device}")
        with stacks.ext4(guest, f"{device}-part1"):
            assert_refused(guest, device)
            assert_written(guest, f"{device}-part2")
        with guest.inside(sb.start, writer(device, offset="2M", max_rate=5, queue_depth=1)):
            assert is_claimed(guest, f"{device}-part2")


def test_logical_volumes_on_one_path(guest, paths):
    with stacks.lvm(guest, paths[:1]) as (one, two):
        with stacks.ext4(guest, one):
            assert_refused(guest, one)
            assert_written(guest, two)
        with looped(guest, one):
            assert_written(guest, two)
        with held(guest, paths[1]):
            assert_refused(guest, two)

        def outlast():
            with ExitStack() as first:
                first.enter_context(sb.start(jobs[0]))
                with sb.start(jobs[1]):
                    first.close()
                    yield

        jobs = [writer(volume, max_rate=5, queue_depth=1) for volume in (one, two)]
        with guest.inside(lambda: contextmanager(outlast)()):
            guest.sh("sleep 1")
            assert is_claimed(guest, paths[1])


def test_an_array_is_refused_when_a_member_is_in_use_by_another_path(guest, paths):
    with stacks.md(guest, [DISKS[0], paths[0]], level=1) as array:
        assert_written(guest, array)
        assert_refused(guest, DISKS[0], "is held by /dev/md0")
        with held(guest, paths[1]):
            assert_refused(guest, array)


def test_jobs_of_one_run_on_two_paths(guest, paths):
    def together(**options):
        return sb.Plan({"a": writer(paths[0], **options), "b": writer(paths[1], **options)})

    assert guest.call(sb.run, together()).bytes == 2 * MiB
    with pytest.raises(sb.Refused, match="would write the same blocks"):
        guest.call(sb.run, together(verify=True))
    assert_refused(guest, paths[:2], f"is given 2 times, also as {paths[1]}")
    assert guest.call(sb.run, sb.Block(paths, ops=30)).ops == 30


def test_a_later_stage_on_another_path_is_not_taken_for_corruption(guest, paths):
    plan = sb.Plan({"a": writer(paths[0], verify=True)}, {"b": writer(paths[1])})
    with pytest.raises(sb.Refused, match="b wrote over what a had written"):
        guest.call(lambda: sb.verify(sb.run(plan)))


def test_a_path_that_can_not_be_opened_is_not_presumed_free(guest, paths):
    with stack(guest, f"mv {paths[0]} /dev/moved", f"mv /dev/moved {paths[0]}"):
        assert_refused(guest, paths[1], f"{paths[0]} .* can't be opened to check")


def test_an_offline_path_is_no_obstacle_unless_it_is_in_use(guest, paths):
    state = f"/sys/block/{os.path.basename(paths[0])}/device/state"
    offline = (guest, f"echo offline >{state}", f"echo running >{state}")
    with stack(*offline):
        assert_written(guest, paths[1])
    with held(guest, paths[0]), stack(*offline):
        assert_refused(guest, paths[1])


def test_paths_that_disagree_on_the_size_are_still_one_volume(guest):
    with stacks.iscsi(guest, sessions=2) as (grown, stale):
        stacks.grow(guest, grown)
        with stacks.ext4(guest, stale):
            assert_refused(guest, grown)


def test_unrelated_luns_with_one_wwid(guest):
    wwid = "123456789abcdef0"
    with (
        stacks.iscsi(guest, sessions=2, wwid=wwid) as used,
        stacks.iscsi(guest, sessions=1, wwid=wwid) as (free,),
        stacks.ext4(guest, used[0]),
    ):
        names = " ".join(f"/sys/block/{os.path.basename(p)}/device/wwid" for p in (*used, free))
        assert len(set(guest.sh(f"cat {names}").split())) == 1
        assert_written(guest, free)
        assert_refused(guest, used[1])


def test_disks_without_a_wwid_are_told_apart_by_their_data(guest):
    with stacks.ext4(guest, ANONYMOUS_PATHS[0]):
        assert_refused(guest, ANONYMOUS_PATHS[1])
        assert_written(guest, ANONYMOUS_OTHER)


def test_nvme_paths_that_the_driver_does_not_join(guest):
    with stacks.nvme(guest, native_multipath=False) as ((first, second), other_namespace):
        with stacks.ext4(guest, first):
            assert_refused(guest, second)
            assert_written(guest, other_namespace[1])
        with stacks.partitions(guest, first, second) as (ours, theirs), swap(guest, theirs[0]):
            assert_refused(guest, ours[0])
            assert_written(guest, ours[1])


def test_nvme_multipath(guest):
    with stacks.nvme(guest) as ((device,), _):
        assert_written(guest, device)
        with stacks.ext4(guest, device):
            assert_refused(guest, device)
