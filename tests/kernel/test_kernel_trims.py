"""Trims through real storage stacks."""

import os

import pytest

import storbench as sb
from beds import MiB
from beds import kernel_stacks as stacks

pytestmark = pytest.mark.full


def trimmer(path):
    return sb.Block(
        path, pattern="randtrim", size="2M", block_size="64k", passes=1, destroy_data=True
    )


def discarded(guest, path):
    name = os.path.basename(guest.call(os.path.realpath, path))
    return int(guest.sh(f"cat /sys/block/{name}/stat").split()[13]) * 512


def test_trims_pass_through_lvm_to_its_disk(guest):
    with stacks.lvm(guest, stacks.DISKS[:1]) as (volume, _):
        before = discarded(guest, stacks.DISKS[0])
        assert guest.call(sb.run, trimmer(volume))["trim"].bytes == 2 * MiB
        assert discarded(guest, stacks.DISKS[0]) - before == 2 * MiB
        with stacks.ext4(guest, volume), pytest.raises(sb.Refused, match="in use"):
            guest.call(sb.run, trimmer(volume))


def test_a_volume_that_takes_no_trims_is_refused(guest):
    with stacks.iscsi(guest, sessions=1) as paths, pytest.raises(sb.Refused, match="not support"):
        guest.call(sb.run, trimmer(paths[0]))
