"""Trims: what reaches the device, who may issue them, and what becomes of a trimmed file."""

import pytest
from blocktools import BLOCK, MiB, changed_blocks, foreign, is_fully_written, laid_out, once, pieces

import storbench as sb
from storbench.local import marks


def discards(device):
    """Requests and bytes, as the kernel counts them."""
    fields = [int(field) for field in (device.sysfs / "stat").read_text().split()]
    return fields[11] + fields[12], fields[13] * 512


@pytest.mark.parametrize("pattern", ["trim", "randtrim"])
def test_a_device_gets_each_trim_of_the_range_and_no_more(loop, pattern):
    before, counted = loop.path.read_bytes(), discards(loop)
    result = once(loop, pattern, offset="1M", size="2M", block_size="64k", destroy_data=True)
    assert (result["trim"].ops, result["trim"].bytes) == (result.ops, result.bytes) == (32, 2 * MiB)
    assert discards(loop) == (counted[0] + 32, counted[1] + 2 * MiB)
    assert changed_blocks(before, loop.path.read_bytes()) == list(range(256, 768))
    assert result.valid


@pytest.mark.parametrize("pattern", ["trimwrite", "randtrimwrite"])
def test_each_block_is_written_after_its_trim(loop, disk_dir, pattern):
    log, counted = disk_dir / "log", discards(loop)
    result = once(loop, pattern, size="1M", block_size="64k", destroy_data=True, op_log=log)
    rows = result.operations()
    assert list(rows["kind"]) == ["trim", "write"] * 16
    assert list(rows["offset"][::2]) == list(rows["offset"][1::2])
    assert discards(loop)[1] - counted[1] == loop.counters().write_bytes == MiB
    assert bytes(BLOCK) not in pieces(loop.path.read_bytes()[:MiB])


@pytest.mark.parametrize("pace", ["rate", "max_rate"])
def test_a_timed_run_never_ends_between_a_trim_and_its_write(disk_dir, pace):
    path = laid_out(disk_dir / "data")
    # The one trim is due at the start, and its write only after the end.
    result = sb.run(sb.Block(path, pattern="trimwrite", duration="0.3s", warmup=0, **{pace: 1}))
    assert {name: part.ops for name, part in result.by_op.items() if "." not in name} == {
        "trim": 1,
        "write": 1,
    }
    assert bytes(BLOCK) not in pieces(path.read_bytes())


@pytest.mark.parametrize("pattern", ["trim", "randtrim", "trimwrite", "randtrimwrite"])
def test_trims_need_consent_as_writes_do(loop, disk_dir, pattern):
    for target in (loop.path, foreign(disk_dir / "theirs")):
        before = target.read_bytes()
        with pytest.raises(sb.Refused, match="destroy_data"):
            once(target, pattern)
        assert target.read_bytes() == before


def test_a_mounted_device_is_never_trimmed(loop):
    with loop.mounted(), pytest.raises(sb.Refused, match="in use"):
        once(loop, "trim", destroy_data=True)


def test_a_trimmed_file_is_still_ours_and_is_laid_out_again(disk_dir):
    path = laid_out(disk_dir / "data")
    once(path, "trim", size="512k")
    assert not is_fully_written(path)
    with path.open("rb") as file:
        assert not marks.load(file.fileno()).complete
    assert once(path).valid
    assert is_fully_written(path)


def test_findings_say_when_trims_are_no_real_work_or_no_deep_queue(loop):
    job = {"size": "1M", "block_size": "64k", "destroy_data": True}
    assert "retrimmed" not in {f.code for f in once(loop, "trim", **job).findings}
    again = once(loop, "trim", ops=64, queue_depth=8, engine="libaio", **job)
    assert {"retrimmed", "depth-not-reached"} <= {f.code for f in again.findings}
    assert (again.workload["engine"], again.workload["queue_depth"]) == ("sync", 1)
