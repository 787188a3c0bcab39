"""Which blocks a job visits, as strace saw it."""

import subprocess
import sys
from collections import Counter
from itertools import pairwise

import pytest
from blocktools import BLOCK, KiB, MiB, laid_out, once
from hypothesis import given, settings
from hypothesis import strategies as st

import storbench as sb
from beds import disk_directory

few = settings(max_examples=20)
seeds = st.integers(0, 2**64 - 1)
thread_counts = st.integers(1, 7)
patterns = st.sampled_from(["read", "randread"])


@pytest.fixture(scope="module")
def walk(trace):
    """walk(blocks, ...) traces a job on that many blocks of one file."""
    with disk_directory() as directory:
        path = laid_out(directory / "file", 4 * MiB)
        common = {"direct": False, "drop_cache": False, "seed": 1}
        yield lambda blocks, **options: trace(
            sb.Block(path, **{"size": blocks * BLOCK, **common, **options})
        )


def blocks_of(calls):
    return [call.offset / BLOCK for call in calls]


@few
@given(st.integers(1, 200), thread_counts, st.integers(1, 3), st.integers(0, 50), seeds)
def test_a_random_pass_visits_each_block_once(walk, blocks, threads, passes, skipped, seed):
    traced = walk(blocks, threads=threads, passes=passes, offset=skipped * BLOCK, seed=seed)
    each_pass = [
        [block for calls in traced.threads for block in nth_part(blocks_of(calls), n, passes)]
        for n in range(passes)
    ]
    assert list(map(sorted, each_pass)) == [list(range(skipped, skipped + blocks))] * passes
    assert traced.result.ops == blocks * passes


def nth_part(items, n, parts):
    return items[len(items) * n // parts : len(items) * (n + 1) // parts]


def test_a_random_pass_is_not_in_any_simple_order(walk):
    order = blocks_of(walk(1000, passes=1).calls)
    steps = Counter(after - before for before, after in pairwise(order))
    assert max(steps.values()) < 12
    assert 400 < sum(order[:200]) / 200 < 600


@few
@given(st.integers(7, 150), thread_counts, patterns, st.integers(0, BLOCK - 1))
def test_slices_are_disjoint_even_and_cover_the_stretch(walk, blocks, threads, pattern, tail):
    options = {"pattern": pattern, "cursor": "sliced", "threads": threads, "passes": 1}
    slices = sorted(map(blocks_of, walk(0, size=blocks * BLOCK + tail, **options).threads))
    assert [block for piece in slices for block in sorted(piece)] == list(range(blocks))
    assert {len(piece) for piece in slices} <= {blocks // threads, -(-blocks // threads)}
    assert pattern == "randread" or slices == list(map(sorted, slices))


def test_sequential_threads_do_not_reread_each_others_blocks_by_default(walk):
    slices = sorted(map(blocks_of, walk(6, pattern="read", threads=2, ops=10).threads))
    assert slices == [[0, 1, 2, 0, 1], [3, 4, 5, 3, 4]]


@few
@given(st.integers(1, 150), thread_counts)
def test_a_shared_cursor_is_one_stream(walk, blocks, threads):
    traced = walk(blocks, pattern="read", cursor="shared", threads=threads, passes=1)
    assert sorted(blocks_of(traced.calls)) == list(range(blocks))
    assert all(blocks_of(calls) == sorted(blocks_of(calls)) for calls in traced.threads)


def test_independent_cursors_each_cover_all_from_their_own_start(walk):
    options = {"pattern": "read", "cursor": "independent", "threads": 2, "passes": 1}
    assert list(map(blocks_of, walk(3, **options).threads)) == [[0, 1, 2]] * 2
    apart = walk(4, start_increment=3 * BLOCK, **options)
    assert sorted(map(blocks_of, apart.threads)) == [[0, 1, 2, 3], [3, 0, 1, 2]]


def test_independent_random_threads_have_orders_of_their_own(walk):
    first, second = map(blocks_of, walk(50, cursor="independent", threads=2, passes=1).threads)
    assert first != second
    assert sorted(first) == sorted(second) == list(range(50))


@few
@given(st.integers(1, 20), st.integers(1, 30), thread_counts, patterns)
def test_offset_increment_gives_each_thread_its_stretch(walk, blocks, step, threads, pattern):
    options = {"offset": BLOCK, "offset_increment": step * BLOCK, "passes": 1}
    traced = walk(blocks, pattern=pattern, threads=threads, **options)
    starts = range(1, 1 + threads * step, step)
    expected = [list(range(start, start + blocks)) for start in starts]
    assert sorted(sorted(blocks_of(calls)) for calls in traced.threads) == expected


def test_stride_skips_or_overlaps_and_wraps(walk):
    assert blocks_of(walk(8, pattern="read", stride="12k", ops=5).calls) == [0, 3, 6, 0, 3]
    assert blocks_of(walk(2, pattern="read", stride="2k", ops=5).calls) == [0, 0.5, 1, 0, 0.5]


def test_mixed_sequential_io_has_one_cursor_unless_split(walk):
    assert blocks_of(walk(100, pattern="rw", ops=60).calls) == list(range(60))
    calls = walk(100, pattern="rw", split_cursors=True, ops=60).calls
    for op in ("read", "write"):
        own = blocks_of(call for call in calls if call.op == op)
        assert own == list(range(len(own))) != []


@few
@given(st.sampled_from([512, 1536, BLOCK, 16 * KiB]), st.integers(1, 60), st.booleans(), seeds)
def test_random_offsets_are_aligned_and_inside(walk, align, blocks, repeats, seed):
    traced = walk(blocks, align=align, repeats=repeats, offset="48k", threads=2, ops=80, seed=seed)
    assert set(traced.offsets) <= set(range(48 * KiB, 48 * KiB + (blocks - 1) * BLOCK + 1, align))
    assert align >= BLOCK or blocks == 1 or any(offset % BLOCK for offset in traced.offsets)


def test_repeats_draws_with_replacement(walk):
    # 1 - 1/e of the blocks come up.
    assert 590 < len(set(walk(1000, repeats=True, passes=1).offsets)) < 675


@pytest.mark.parametrize("exponent", [0.5, 1.0, 1.2, 3.0])
def test_zipf_gives_each_rank_its_share(walk, exponent):
    counts = Counter(walk(50, zipf=exponent, threads=2, ops=2000).offsets).most_common()
    weights = [rank**-exponent for rank in range(1, 51)]
    for top in (1, 3, 10):
        share = sum(count for _, count in counts[:top]) / 2000
        assert share == pytest.approx(sum(weights[:top]) / sum(weights), abs=0.04)


def test_zones_get_their_shares_and_the_rest_gets_the_rest(walk):
    tenths = Counter(
        block // 10 for block in blocks_of(walk(100, zones="70/10:0/20:20/10", ops=1500).calls)
    )
    shares = [tenths[tenth] / 1500 for tenth in range(10)]
    assert shares == pytest.approx([0.7, 0, 0, 0.2, *[0.1 / 6] * 6], abs=0.035)
    assert set(tenths) == {0, *range(3, 10)}


def jumps(calls, op):
    steps = [now.offset != then.offset + then.size for then, now in pairwise(calls) if now.op == op]
    return sum(steps) / len(steps)


def test_random_percent_is_the_share_that_jumps(walk):
    options = {"random_percent": 20, "write_random_percent": 80, "read_percent": 70}
    calls = walk(1000, pattern="randrw", ops=1500, **options).calls
    assert [jumps(calls, "read"), jumps(calls, "write")] == pytest.approx([0.2, 0.8], abs=0.06)
    assert sum(call.op == "read" for call in calls) / 1500 == pytest.approx(0.7, abs=0.04)


@pytest.mark.parametrize("pattern", ["rw", "randrw"])
def test_mixed_sizes_come_in_their_shares(walk, pattern):
    sizes = {"block_size": "4k=70,64k=30", "write_block_size": "8k"}
    traced = walk(1000, pattern=pattern, read_percent=80, ops=1000, **sizes)
    counts = Counter((call.op, call.size) for call in traced.calls)
    expected = {("read", 4 * KiB): 560, ("read", 64 * KiB): 240, ("write", 8 * KiB): 200}
    assert counts == pytest.approx(expected, abs=50)
    assert all(call.offset + call.size <= 1000 * BLOCK for call in traced.calls)
    assert traced.result.bytes == sum(call.size for call in traced.calls)
    assert pattern == "randrw" or jumps(traced.calls, "read") < 0.02


@few
@given(st.integers(1, 30), st.integers(1, 8), st.integers(1, 8), patterns, seeds)
def test_no_io_has_a_size_that_was_not_asked_for(walk, blocks, reads, writes, pattern, seed):
    sizes = {"block_size": reads * BLOCK, "write_block_size": writes * BLOCK}
    mixed = pattern.replace("read", "rw")
    traced = walk(8 + blocks, pattern=mixed, passes=1, seed=seed, **sizes)
    asked = {("read", reads * BLOCK), ("write", writes * BLOCK)}
    assert {(call.op, call.size) for call in traced.calls} <= asked


@few
@given(st.integers(1, 150), thread_counts, patterns, st.integers(0, BLOCK - 1))
def test_limits_are_exact(walk, amount, threads, pattern, tail):
    for limit in ({"ops": amount}, {"total_bytes": amount * BLOCK + tail}):
        traced = walk(20, pattern=pattern, threads=threads, **limit)
        assert len(traced.calls) == traced.result.ops == amount


@given(
    st.integers(1, 5000),
    st.integers(1, 3),
    thread_counts,
    st.sampled_from([1, 3, 32, 200]),
    st.sampled_from(["read", "randwrite", "randrw"]),
    st.sampled_from(["4k", "4k=1,12k=2,64k=1"]),
)
@settings(max_examples=40)
def test_byte_limits_are_exact_at_any_depth(blocks, files, threads, depth, pattern, sizes):
    options = {"threads": threads, "queue_depth": depth, "block_size": sizes, "files": files}
    result = once("none", pattern, engine="null", total_bytes=blocks * BLOCK, **options)
    assert result.bytes == blocks * BLOCK


def test_the_first_limit_reached_ends_the_job(walk):
    assert len(walk(10, passes=2, ops=50).calls) == 20
    assert len(walk(10, passes=9, ops=50).calls) == 50
    assert len(walk(10, passes=9, ops=50, total_bytes="12k").calls) == 3


@pytest.mark.parametrize(
    "options", [{}, {"repeats": True}, {"zipf": 1.1}, {"pattern": "randrw", "block_size": "4k,8k"}]
)
def test_a_seed_repeats_the_offsets_and_none_does_not(walk, options):
    def calls(seed):
        traced = walk(500, threads=2, ops=60, seed=seed, **options)
        return sorted(traced.threads), traced.result.workload["seed"]

    unseeded, chosen = calls(None)
    assert calls(chosen)[0] == unseeded != calls(None)[0]
    assert calls(0) == calls(0)
    assert calls(0)[0] != calls(1)[0]


def test_files_are_used_in_turn_or_dealt_to_threads(trace, disk_dir):
    work = sb.Block(disk_dir / "f", pattern="read", size="8k", passes=1)
    visits = [(call.file, call.offset) for call in trace(work.replace(files=2)).calls]
    assert visits == [("f.0", 0), ("f.1", 0), ("f.0", BLOCK), ("f.1", BLOCK)]
    for files, dealt in ((None, [["f.0"], ["f.1"]]), (4, [["f.0", "f.2"], ["f.1", "f.3"]])):
        traced = trace(work.replace(files=files, threads=2, file_per_thread=True))
        assert sorted(sorted({call.file for call in calls}) for calls in traced.threads) == dealt
        assert len(set(traced.calls)) == len(traced.calls) == 4 * len(dealt[0])


def test_each_of_several_files_is_covered_at_its_own_size(trace, disk_dir):
    paths = [laid_out(disk_dir / "a", 3 * BLOCK), laid_out(disk_dir / "b", 40 * BLOCK)]
    calls = trace(sb.Block(paths, threads=2, passes=1)).calls
    assert Counter(call.file for call in set(calls)) == {"a": 3, "b": 40}
    assert len(calls) == 43


@pytest.mark.parametrize("sync", ["fsync", "fdatasync"])
def test_a_sync_follows_every_nth_write(walk, sync):
    traced = walk(100, pattern="rw", ops=60, end_fsync=True, **{sync: 3})
    ops = [call.op for call in traced.calls if call.op != "read"]
    rounds, rest = divmod(ops.count("write"), 3)
    assert ops == ["write", "write", "write", sync] * rounds + ["write"] * rest + ["fsync"]
    assert traced.result["sync"].ops == rounds + 1


PEAK_MEMORY = """
import resource, storbench as sb
for size in ("1G", "100T"):
    for options in ({}, {"zipf": 1.2}, {"block_size": 512, "threads": 4}):
        assert sb.run(sb.Block("x", engine="null", size=size, ops=10**6, **options)).ops == 10**6
    print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
"""


def test_100_tib_takes_no_more_memory_than_1_gib():
    small, huge = map(int, subprocess.check_output([sys.executable, "-c", PEAK_MEMORY]).split())
    assert (huge - small) * KiB < 16 * MiB


def test_offsets_past_4_gib_land_where_they_should(trace, disk_dir):
    work = sb.Block(disk_dir / "far", pattern="randwrite", offset="1T", size="16k", passes=1)
    assert sorted(trace(work).offsets) == list(range(2**40, 2**40 + 16 * KiB, BLOCK))
