"""The default suite's one boot of the kernel bed: a mounted LUN is never wiped."""

import sys

import pytest

from beds import kernel_stacks as stacks

pytestmark = [pytest.mark.early, pytest.mark.timeout(600)]


@pytest.fixture
def guest(bed):
    """A boot that ends with the test, so that it takes no CPU from those that follow."""
    return bed(stacks.storage_guest())


def test_the_command_leaves_a_file_system_mounted_by_another_path_whole(guest, bed):
    paths = bed(stacks.iscsi(guest))
    command = f"{sys.executable} -m storbench block {paths[1]} --pattern write --destroy-data"
    with stacks.ext4(guest, paths[0], "ro") as directory:
        digest = f"dd if={paths[2]} iflag=direct bs=1M status=none | cksum"
        before = guest.sh(digest)
        output = guest.sh(f"{command} --passes 1 --block-size 1M 2>&1 || echo exit $?")
        assert guest.sh(digest) == before
    assert f"{paths[1]} is in use: {paths[0]} leads to the same data" in output
    assert f"is mounted on {directory}" in output
    assert output.endswith("exit 2")
