"""What each operation does to real files, and what is timed."""

import os
from collections import Counter

import pytest
from filestools import failure_of, messages, own_files

import storbench as sb
from beds.host import wait_until

OPS = ("create", "stat", "read", "list", "rename", "delete")


def logged(work, tmp_path):
    result = sb.run(work.replace(op_log=tmp_path / "ops"))
    return result, result.operations()


@pytest.mark.parametrize("op", OPS)
def test_a_pass_takes_each_file_once(op, memory, tmp_path):
    work = sb.Files(memory, op=op, files=100, file_size=300, files_per_dir=7, threads=3, passes=1)
    result, log = logged(work, tmp_path)
    assert result.ops == result[op].ops == log.offset.nunique() == (15 if op == "list" else 100)
    assert result.bytes == (30_000 if op in ("create", "read") else 0)
    assert result.counters.get("entries_listed", 0) == (100 if op == "list" else 0)
    assert os.listdir(memory) == []


def test_files_have_the_layout_and_distinct_data(memory):
    with sb.prepare(sb.Files(memory, files=40, file_size="1k=3,9000=1", files_per_dir=16)):
        files = own_files(memory)
        assert sorted(Counter(file.parent for file in files).values()) == [8, 16, 16]
        assert Counter(file.stat().st_size for file in files) == {1024: 30, 9000: 10}
        assert len({file.read_bytes()[:16] for file in files}) == 40


def test_a_range_of_sizes_is_even_in_the_logarithm(memory, tmp_path):
    _, log = logged(sb.Files(memory, op="create", files=400, file_size="100-10000"), tmp_path)
    assert 100 <= log["size"].min() < 110
    assert 9000 < log["size"].max() <= 10_000
    assert log["size"].median() == pytest.approx(1000, rel=0.05)


def test_a_mix_keeps_its_weights(memory):
    weights = {"create": 2, "stat": 8, "read": 4, "list": 1, "rename": 3, "delete": 2}
    result = sb.run(sb.Files(memory, op=weights, files=200, threads=2, ops=10_000, seed=1))
    shares = {op: result[op].ops / 500 for op in OPS}
    assert shares == pytest.approx(weights, rel=0.15)


def test_a_balanced_mix_neither_runs_out_nor_piles_up_directories(cramped):
    mix = {"op": "create=1,delete=1,rename=1", "files": 2, "files_per_dir": 1, "file_size": 0}
    assert sb.run(sb.Files(cramped, ops=20_000, **mix)).ops == 20_000


def test_a_seed_repeats_the_order(memory, tmp_path):
    work = sb.Files(memory, op="stat", files=50, passes=1)
    first, again, other = (
        logged(work.replace(seed=seed), tmp_path)[1].offset.tolist() for seed in (1, 1, 2)
    )
    assert first == again != other


def test_only_measured_listings_count_their_entries(memory):
    result = sb.run(sb.Files(memory, op="list", files=10, warmup=0.05, duration=0.05))
    assert result.counters["entries_listed"] == 10 * result.ops > 0


@pytest.mark.parametrize(
    ("op", "calls"),
    [
        ("create", ("create", "write", "fsync", "close")),
        ("read", ("open", "read", "close")),
        ("stat", ("getattr",)),
        ("list", ("readdir",)),
        ("rename", ("rename",)),
        ("delete", ("unlink",)),
    ],
)
def test_every_call_from_open_to_close_is_timed(op, calls, fuse):
    """Two passes over the same file also show that the client's caches did not answer."""
    work = sb.Files(fuse, op=op, files=2, ops=4, fsync=op == "create")
    with sb.prepare(work) as ready, fuse.faults(**dict.fromkeys(calls, 0.01)):
        result = sb.run(ready)
    assert result.ops == (2 if op in ("create", "delete") else 4)
    assert result.latency.min >= 0.01 * len(calls)


def test_at_a_rate_latency_counts_from_the_due_time(fuse):
    with fuse.faults(create=0.02):
        result = sb.run(sb.Files(fuse, op="create", files=8, rate=1000))
    assert result["create.service"].ops == 8
    assert result["create"].latency.max >= 8 * 0.02 - 0.008


@pytest.mark.parametrize("error", ["EIO", "ECONNABORTED", "ENOLINK", "EREMOTEIO", "EUCLEAN"])
def test_a_failed_close_is_no_success(fuse, error):
    work = sb.Files(fuse, op="create", files=5)
    with fuse.faults(close=error):
        assert f"{error} on a create" in failure_of(work).reason
        result = sb.run(work.replace(max_error_rate=1))
    assert (result.ops, result.bytes, result.error_kinds) == (0, 0, {error: 5})


@pytest.mark.full
def test_a_hang_in_making_a_directory_times_out(fuse):
    running = sb.start(sb.Files(fuse, op="create", files=1, delay=0.5, timeout=0.2))
    with fuse.faults(mkdir="hangs"):
        wait_until(lambda: running.done, "the timeout", seconds=10)
    with pytest.raises(sb.RunFailed, match="timeout"):
        running.result()
    wait_until(lambda: not os.listdir(fuse.backing), "the clean-up")


@pytest.mark.parametrize("direct", [False, True])
def test_what_was_created_reads_back(direct, volume):
    sizes = {"file_size": "0=1,1=1,4096=1,8192=1,20001=1", "block_size": "8k", "direct": direct}
    work = sb.Files(volume, op="create=2,delete=1,read=1", files=20, threads=2, **sizes)
    result = sb.run(work.replace(verify=True, ops=40))
    left = 20 + result["create"].ops - result["delete"].ops
    assert result.counters["files_read_back"] == left


def flip_last_byte(victim, other):
    data = victim.read_bytes()
    victim.write_bytes(data[:-1] + bytes([data[-1] ^ 1]))


@pytest.mark.parametrize(
    "damage",
    [
        flip_last_byte,
        lambda victim, other: victim.write_bytes(other.read_bytes()),
        lambda victim, other: os.truncate(victim, 8192),
        lambda victim, other: os.truncate(victim, 20_000),
    ],
    ids=["one bit", "another file's data", "shorter", "longer"],
)
def test_verification_catches_damage(damage, memory):
    work = sb.Files(memory, files=5, file_size="16k", block_size="8k", verify=True, passes=1)
    with sb.prepare(work.replace(max_error_rate=1)) as ready:
        assert sb.run(ready).ops == 5
        damage(*own_files(memory)[:2])
        result = failure_of(ready)
    assert (result.ops, result.error_kinds) == (4, {"corrupt": 1})
    assert "corrupt" in messages(result)


def test_reading_back_catches_damage_to_a_new_file(memory):
    running = sb.start(sb.Files(memory, op="create", duration=60, max_rate=200, verify=True))
    wait_until(lambda: len(own_files(memory)) > 2, "some files")
    flip_last_byte(*own_files(memory)[:2])
    with pytest.raises(sb.RunFailed, match="reading back found corrupt"):
        running.stop()
    assert os.listdir(memory) == []
