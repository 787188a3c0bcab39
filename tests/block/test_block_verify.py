"""Wrong data is found, named and placed; right data raises no alarm."""

import os

import pytest
from blocktools import BLOCK, ENGINES, PATTERNS, KiB, MiB, laid_out, once, patch, pieces, snapshot

import storbench as sb
from beds.host import wait_until
from storbench.local.regions import extent_ends

AT = 37 * BLOCK


@pytest.mark.parametrize("pattern", PATTERNS)
@pytest.mark.parametrize("engine", ENGINES)
def test_no_false_alarm_when_a_deep_queue_laps_a_few_blocks(disk_dir, engine, pattern):
    options = {"engine": engine, "size": "44k", "threads": 2, "ops": 600}
    result = once(disk_dir / "file", pattern, verify=True, **options)
    assert (result.ops, result.errors) == (600, 0)
    assert sb.verify(result).ops == 11


@pytest.mark.parametrize(
    "options",
    [
        {"duration": 0.2, "warmup": 0.05, "cooldown": 0.05},
        {"ops": 3, "threads": 4},
        {"files": 3, "threads": 2, "offset": "8k"},
        {"threads": 3, "file_per_thread": True, "block_size": "64k"},
        {"threads": 2, "offset_increment": "256k", "block_size": 512},
        {"direct": False, "passes": 3, "fdatasync": 7},
        {"rate": 2000, "ops": 200, "size": "16k"},
        {"read_percent": 100},
        {"data": "0xa5b6c7"},
        {"read_percent": 100, "data": "zeros"},
        {"read_percent": 0, "write_block_size": "8k"},
    ],
    ids=str,
)
def test_no_false_alarm_in_a_mixed_job(disk_dir, options):
    result = once(disk_dir / "file", "randrw", verify=True, **{"size": "256k", **options})
    assert result.errors == 0
    assert sb.verify(result).ops > 0


@pytest.fixture(params=["write", "randwrite", "randread"])
def written(request, disk_dir):
    """A file, its contents before the run, and the run's result as it was saved."""
    path = laid_out(disk_dir / "file")
    once(path, "write", verify=True)
    earlier = pieces(path.read_bytes())
    once(path, request.param, verify=True, threads=2).save(disk_dir / "result.json")
    return path, earlier, sb.load(disk_dir / "result.json")


def failure(result, **options):
    with pytest.raises(sb.RunFailed) as raised:
        sb.verify(result, **options)
    return str(raised.value), dict(raised.value.result.error_kinds)


def test_verifying_later_reads_every_block_and_changes_none(written, disk_dir):
    path, _, result = written
    before = snapshot(disk_dir)
    assert sb.verify(result).bytes == MiB
    assert snapshot(disk_dir) == before
    moved = path.rename(disk_dir / "moved")
    with pytest.raises(sb.Refused, match="is gone"):
        sb.verify(result)
    assert sb.verify(result, moved).bytes == MiB


@pytest.mark.parametrize("within", [0, 9, 20, 2048, BLOCK - 1])
def test_one_flipped_bit_is_corrupt(written, within):
    path, _, result = written
    patch(path, AT + within, bytes([path.read_bytes()[AT + within] ^ 1]))
    message, kinds = failure(result)
    assert kinds == {"corrupt": 1}
    assert f"at offset {AT} of {path}" in message
    assert f"first wrong byte is at offset {AT + within}" in message


def test_another_offsets_block_is_misplaced(written):
    path, _, result = written
    patch(path, AT, pieces(path.read_bytes())[200])
    message, kinds = failure(result)
    assert kinds == {"misplaced": 1}
    assert f"at offset {AT} of" in message
    assert f"written to offset {200 * BLOCK}" in message


def test_lost_writes_are_stale_and_all_counted(written):
    path, earlier, result = written
    patch(path, AT, earlier[37])
    assert f"stale on a read of {BLOCK} bytes at offset {AT} of" in failure(result)[0]
    patch(path, 0, bytes(BLOCK))
    patch(path, MiB - BLOCK, earlier[-1])
    assert failure(result)[1] == {"stale": 3}


def test_a_torn_write_is_corrupt(written):
    path, earlier, result = written
    patch(path, AT + 2048, earlier[37][2048:])
    assert failure(result)[1] == {"corrupt": 1}


def test_a_truncated_file_fails(written):
    path, _, result = written
    os.truncate(path, MiB - BLOCK)
    assert failure(result)[1] == {"short read": 1}


def test_an_earlier_write_of_the_same_run_is_stale(disk_dir):
    path = laid_out(disk_dir / "file", 16 * KiB)
    seen = [path.read_bytes()[:BLOCK]]

    def rewritten_twice():
        if (block := path.read_bytes()[:BLOCK]) != seen[-1]:
            seen.append(block)
        return len(seen) > 2

    with sb.start(sb.Block(path, pattern="write", verify=True, max_rate=200, direct=False)) as run:
        wait_until(rewritten_twice, "two writes of the first block")
    patch(path, 0, seen[1])
    message, kinds = failure(run.result())
    assert kinds == {"stale": 1}
    assert "of the block, not write" in message


def test_two_files_swapped_are_misplaced(disk_dir):
    result = once(disk_dir / "f", "write", files=2, size="8k", verify=True)
    patch(disk_dir / "f.0", 0, (disk_dir / "f.1").read_bytes())
    message, kinds = failure(result)
    assert kinds == {"misplaced": 2}
    assert "of another file" in message


@pytest.mark.parametrize("engine", ENGINES)
def test_damage_during_a_run_fails_it_whatever_the_error_budget(disk_dir, engine):
    path = disk_dir / "file"
    options = {"size": "16k", "ops": 400, "max_rate": 1000, "max_error_rate": 1, "engine": engine}
    run = sb.start(sb.Block(path, verify=True, **options))
    patch(path, BLOCK + 100, b"damage")
    with pytest.raises(sb.RunFailed, match=f"corrupt .* at offset {BLOCK} of") as raised:
        run.result()
    assert raised.value.result.ops + raised.value.result.errors == 400


def test_the_read_back_finds_what_a_write_only_run_could_not(disk_dir):
    before = (path := laid_out(disk_dir / "file", 16 * MiB)).read_bytes()[:BLOCK]
    run = sb.start(sb.Block(path, pattern="write", verify=True, max_rate=50, direct=False))
    with open(path, "rb", buffering=0) as file:
        wait_until(lambda: os.pread(file.fileno(), BLOCK, 0) != before, "the first write")
    patch(path, 100, b"damage")
    with pytest.raises(sb.RunFailed, match=r"reading back found corrupt .* at offset 0 of"):
        run.stop()


@pytest.mark.parametrize("pattern", ["write", "randwrite"])
@pytest.mark.parametrize("backlog", [1, 7, 40])
def test_a_backlog_is_read_back_during_the_run(disk_dir, pattern, backlog):
    options = {"size": "44k", "ops": 100, "verify": True, "verify_backlog": backlog}
    result = once(disk_dir / "file", pattern, **options)
    assert (result["write"].ops, result["read"].ops) == (100, 100)
    assert sb.verify(result).ops == 11


def test_a_pattern_is_checked_where_it_lies(disk_dir):
    (path := disk_dir / "file").write_bytes(b"\xa5" * MiB)
    options = {"data": "0xa5", "verify": True, "verify_only": True}
    before = snapshot(disk_dir)
    assert once(path, "randread", **options).bytes == MiB
    assert snapshot(disk_dir) == before
    patch(path, AT + 9, b"\xa4")
    with pytest.raises(sb.RunFailed, match=f"first wrong byte is at offset {AT + 9}"):
        once(path, "randread", **options)
    with pytest.raises(sb.Refused, match="no data to verify"):
        once(disk_dir / "missing", **options)


def test_the_last_of_repeated_runs_and_each_job_of_a_plan_are_verified(disk_dir):
    work = sb.Block(disk_dir / "a", pattern="randwrite", size="64k", passes=1, verify=True)
    plan = {"a": work, "b": work.replace(path=disk_dir / "b")}
    sb.run(plan, repeat=2).save(disk_dir / "result.json")
    assert sb.verify(result := sb.load(disk_dir / "result.json")).ops == 32
    patch(disk_dir / "b", 600, b"damage")
    assert failure(result)[0].startswith("b: ")


def test_a_result_without_verified_writes_is_refused(disk_dir):
    with pytest.raises(sb.Refused, match="verify=True"):
        sb.verify(once(disk_dir / "file", "write", size="4k"))


@pytest.fixture
def writer(disk_dir):
    return sb.Block(disk_dir / "file", pattern="randwrite", size="64k", passes=1, verify=True)


@pytest.mark.parametrize(
    "other",
    [{}, {"verify": False}, {"pattern": "randread"}, {"offset": "60k"}, {"size": None}],
    ids=str,
)
@pytest.mark.parametrize("exists", [True, False])
def test_no_job_may_write_blocks_that_another_verifies_at_once(writer, disk_dir, other, exists):
    (disk_dir / "link").symlink_to(disk_dir)
    if exists:
        sb.run(writer)
    before = snapshot(disk_dir)
    with pytest.raises(sb.Refused, match="a and b would write the same blocks"):
        sb.run({"a": writer, "b": writer.replace(path=disk_dir / "link/file", **other)})
    assert snapshot(disk_dir) == before


def test_jobs_of_a_stage_may_verify_blocks_of_their_own(writer, disk_dir):
    striped = writer.replace(threads=2, offset_increment="128k")
    reader = writer.replace(pattern="read", verify=False)
    result = sb.run({"a": striped, "b": striped.replace(offset="64k"), "reader": reader})
    assert sb.verify(result).ops == 64
    assert sb.run({name: writer.replace(path=disk_dir) for name in "ab"}).ops == 32


def test_a_job_that_later_ones_rewrote_is_checked_through_them(writer, disk_dir):
    halves = {"b": writer.replace(size="32k"), "c": writer.replace(size="32k", offset="32k")}
    apart = writer.replace(offset="64k", verify=False)
    sb.run(sb.Plan({"a": writer.replace(threads=3)}, halves, apart)).save(disk_dir / "result.json")
    assert list(sb.verify(result := sb.load(disk_dir / "result.json")).jobs) == ["b", "c"]
    patch(disk_dir / "file", 40_000, b"damage")
    assert failure(result)[1] == {"corrupt": 1}


@pytest.mark.parametrize("later", [{"verify": False}, {"size": "32k"}, {"ops": 5}], ids=str)
def test_blocks_that_a_later_job_overwrote_are_not_called_corrupt(writer, later):
    result = sb.run(sb.Plan({"a": writer}, {"b": writer.replace(**later)}))
    with pytest.raises(sb.Refused, match="b wrote over what a had written"):
        sb.verify(result)


def test_one_path_can_not_stand_for_the_files_of_two_jobs(writer, disk_dir):
    result = sb.run({"a": writer, "b": writer.replace(path=disk_dir / "other")})
    with pytest.raises(sb.Refused, match="several targets"):
        sb.verify(result, disk_dir / "other")


def test_two_names_for_one_file_are_refused_and_not_called_misplaced(writer, disk_dir):
    (disk_dir / "other").hardlink_to(laid_out(disk_dir / "file"))
    with pytest.raises(sb.Refused, match="given 2 times"):
        sb.run(writer.replace(path=[disk_dir / "file", disk_dir / "other"]))


def test_the_caller_may_change_directory_during_a_run(writer, disk_dir, monkeypatch):
    monkeypatch.chdir(disk_dir)
    with sb.start(writer.replace(path="file", passes=None, max_rate=500)) as running:
        monkeypatch.chdir("/")
    assert running.result().details["written"]["paths"] == [writer.path]


def test_the_figures_survive_a_file_that_is_gone_before_the_read_back(writer, disk_dir):
    before = (path := laid_out(disk_dir / "file", 64 * KiB)).read_bytes()
    running = sb.start(writer.replace(passes=None, max_rate=500, direct=False))
    wait_until(lambda: path.read_bytes() != before, "the first write")
    path.unlink()
    with pytest.raises(sb.RunFailed, match="No such file") as raised:
        running.stop()
    assert raised.value.result.ops > 0


def test_a_file_name_is_no_result():
    with pytest.raises(sb.Refused, match=r"give a result, or sb\.load"):
        sb.verify("result.json")


def test_verifying_storage_that_hangs_ends_after_the_timeout(nbd):
    result = once(nbd, "write", size="64k", verify=True, destroy_data=True, timeout=2)
    with nbd.paused(), pytest.raises((sb.Refused, sb.RunFailed), match="the storage hangs"):
        sb.verify(result)


MIXED = "4k=50,12k=30,64k=20"


@pytest.mark.parametrize("pattern", ["write", "randwrite", "randrw", "randread"])
@pytest.mark.parametrize("amount", [{"passes": 2}, {"ops": 20}])
def test_mixed_sizes_are_verified_now_and_later(disk_dir, pattern, amount):
    path = disk_dir / "data"
    job = sb.Block(path, pattern=pattern, size="1004k", block_size=MIXED, verify=True, seed=1)
    result = sb.run(job.replace(op_log=disk_dir / "log", **amount))
    rows = result.operations()
    assert len(set(rows["size"])) > 1
    assert sb.verify(result).ops
    patch(path, int(rows["offset"][0] + rows["size"][0]) - 1000, b"wrong!")
    with pytest.raises(sb.RunFailed, match="first wrong byte"):
        sb.verify(result)


def test_the_extents_of_mixed_sizes_never_change():
    ends = extent_ends(sb.Block("any", pattern="write", block_size=MIXED))
    assert [end // 1024 for end in (*ends[:6], ends[-1])] == [4, 16, 20, 84, 88, 92, 4700]


@pytest.mark.parametrize("writing", [{"verify": True}, {"data": "verifiable"}])
@pytest.mark.parametrize(
    "sizes", [{}, {"block_size": MIXED}, {"block_size": "64k", "verify_interval": "4k"}]
)
def test_a_later_job_checks_what_an_earlier_one_wrote(disk_dir, writing, sizes):
    path, checking = disk_dir / "data", {"verify": True, "verify_only": True}
    once(path, "randwrite", size="1M", layout="none", **writing, **sizes)
    before = path.read_bytes()
    assert once(path, "randread", **checking).bytes == MiB
    assert path.read_bytes() == before
    for data, reason in ((before[:BLOCK], "misplaced"), (bytes(BLOCK), "no verifiable block")):
        patch(path, 5 * BLOCK, data)
        with pytest.raises(sb.RunFailed, match=reason):
            once(path, **checking)


def test_each_pass_is_read_back_from_the_device(loop):
    job = {"size": "1M", "direct": False, "engine": "sync", "destroy_data": True, "verify": True}
    result = sb.run(sb.Block(loop, pattern="randwrite", passes=3, verify_backlog=10**9, **job))
    assert result["read"].bytes == result["write"].bytes == 3 * MiB
    assert result.details["device_traffic"]["read"]["bytes"] > 2.5 * MiB
    assert 0 < result.counters["read_back_ns"] < result.threads[0].seconds * 1e9


@pytest.mark.parametrize("open_files", [None, 3])
@pytest.mark.parametrize(
    "job", [{"pattern": "randrw"}, {"pattern": "randwrite", "verify_backlog": 4}]
)
def test_no_false_alarm_when_a_deep_queue_spans_several_files(disk_dir, job, open_files):
    files = {"files": 8, "size": "32k", "open_files": open_files, "passes": 30}
    assert sb.run(sb.Block(disk_dir / "f", verify=True, **files, **job)).valid
