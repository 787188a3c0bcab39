"""What `inspect` does without iSCSI. tests/kernel has it on a real initiator."""

import storbench as sb


def test_other_storage_is_described(cli, loop, bed):
    done = cli("inspect", bed(loop.mounted()))
    assert done.returncode == 0
    assert all(word in done.stdout for word in ("ext4", loop.path.name, "nr_requests"))
    assert sb.inspect(loop.path).settings == ()
    done = cli("inspect", "missing")
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
