"""Making, reusing, finishing and removing files."""

import os
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from blocktools import (
    BLOCK,
    KiB,
    MiB,
    command,
    foreign,
    is_fully_written,
    laid_out,
    once,
    pieces,
    running,
    snapshot,
    without_xattrs,
)

import storbench as sb
from beds import io_cap, loop_device


@pytest.fixture
def volume(bed):
    """A small file system, with its device."""
    device = bed(loop_device(48 * MiB, fill=False))
    return device, bed(device.mounted())


@pytest.mark.parametrize("size", [BLOCK, BLOCK + 1, 5000, MiB - 512, MiB + BLOCK, 3 * MiB + 4099])
def test_a_missing_file_is_written_to_exactly_its_size_and_then_reused(disk_dir, size):
    path = disk_dir / "file"
    assert once(path, size=size).bytes == size // BLOCK * BLOCK
    assert path.stat().st_size == size
    assert is_fully_written(path)
    before = snapshot(disk_dir)
    for options in ({"size": size}, {}, {"size": BLOCK}):
        once(path, **options)
    assert snapshot(disk_dir) == before


def test_reads_of_a_new_file_reach_the_device(volume):
    device, directory = volume
    once(directory / "file", "randread", size="8M")
    assert device.counters().read_bytes >= 8 * MiB
    assert device.counters().write_bytes >= 8 * MiB


@pytest.mark.parametrize("marked", [True, False])
@pytest.mark.parametrize("size", [MiB, MiB + 700, MiB + 520])
def test_our_file_grows_and_keeps_what_it_had(disk_dir, monkeypatch, size, marked):
    path = laid_out(disk_dir / "file", size)
    before = path.read_bytes()
    if not marked:
        without_xattrs(monkeypatch)
    once(path, size="2M")
    assert path.stat().st_size == 2 * MiB
    assert is_fully_written(path)
    assert path.read_bytes()[:MiB] == before[:MiB]


@pytest.mark.parametrize("layout", ["allocate", "none"])
def test_a_half_written_file_is_finished_before_it_is_read(disk_dir, layout):
    path = disk_dir / "file"
    once(path, "randwrite", size="4M", ops=300, layout=layout)
    written = {at: block for at, block in enumerate(pieces(path.read_bytes())) if any(block)}
    assert len(written) == 300
    assert (path.stat().st_blocks * 512 >= 4 * MiB) == (layout == "allocate")
    once(path, size="4M")
    assert is_fully_written(path)
    blocks = pieces(path.read_bytes())
    assert all(blocks[at] == block for at, block in written.items())


def test_a_writer_lays_out_in_full_by_default(disk_dir):
    once(path := disk_dir / "file", "randwrite", size="2M", ops=1)
    assert is_fully_written(path)


def test_offset_and_file_size_decide_what_is_laid_out(disk_dir):
    once(path := disk_dir / "far", offset="1M", size="64k", threads=2, offset_increment="64k")
    assert [any(piece) for piece in pieces(path.read_bytes(), 64 * KiB)] == [False] * 16 + [
        True
    ] * 2
    assert once(path).bytes == MiB + 128 * KiB
    assert is_fully_written(path)
    assert once(path := disk_dir / "sized", offset="256k", file_size="1M").bytes == 768 * KiB
    assert path.stat().st_size == MiB
    assert is_fully_written(path)


@pytest.mark.parametrize("marked", [True, False])
def test_a_lay_out_that_was_killed_is_finished(bed, monkeypatch, marked):
    device = bed(loop_device(128 * MiB, fill=False))
    path = bed(device.mounted()) / "file"
    before, cap = device.counters(), bed(io_cap(device, write_bytes=2 * MiB))
    argv = cap.command(*command(path, "--size=80M", "--ops=1"))
    with running(argv, lambda: (device.counters() - before).write_bytes > 2 * MiB) as process:
        process.kill()
        cap.set(write_bytes=None)

    def starts():
        with path.open("rb") as file:
            return [os.pread(file.fileno(), 16, at) for at in range(0, 80 * MiB, MiB)]

    partial = starts()
    assert any(partial[0])
    assert not any(partial[-1])
    if not marked:
        without_xattrs(monkeypatch)
    once(path, ops=1)
    assert starts()[0] == partial[0]
    assert is_fully_written(path)


def test_a_file_that_will_not_fit_is_refused_before_it_is_made(volume):
    _, directory = volume
    for work in (
        sb.Block(directory / "file", size="64M"),
        sb.Block(directory, size="16M", files=4),
        {name: sb.Block(directory / name, size="25M") for name in "ab"},
    ):
        with pytest.raises(sb.Refused, match=r"needs .* is free"):
            sb.run(work)
    assert os.listdir(directory) == ["lost+found"]


def test_space_that_a_file_already_has_is_not_asked_for_again(volume):
    path = volume[1] / "file"
    once(path, "write", size="28M", ops=1, layout="allocate")
    sb.run({name: sb.Block(path, size="30M", ops=1) for name in "ab"})
    assert is_fully_written(path)


def test_jobs_that_share_a_new_file_need_its_space_once(volume):
    sb.run({name: sb.Block(volume[1] / "file", size="30M", ops=1) for name in "ab"})


def test_two_processes_at_once_on_one_new_file(disk_dir):
    argv = command(path := disk_dir / "file", "--size=48M", "--passes=1", "--block-size=1M")
    runs = [subprocess.Popen(argv, stdout=subprocess.PIPE, text=True) for _ in range(2)]
    outputs = [run.communicate()[0] for run in runs]
    assert [run.returncode for run in runs] == [0, 0], outputs
    assert is_fully_written(path)


@pytest.mark.parametrize("pattern", ["read", "write"])
def test_many_threads_at_once_on_one_new_file(disk_dir, pattern):
    with ThreadPoolExecutor(4) as pool:
        for attempt in range(12):
            path = disk_dir / f"file{attempt}"
            runs = [pool.submit(once, path, pattern, size="256k") for _ in range(4)]
            for run in runs:
                assert run.result().bytes == 256 * KiB
                assert "unwritten" not in {found.code for found in run.result().findings}
            assert is_fully_written(path)
            once(path, "write")


def test_scratch_files_last_as_long_as_the_preparation(disk_dir):
    once(disk_dir, "write", size="64k", threads=3, file_per_thread=True)
    assert not list(disk_dir.iterdir())
    with sb.prepare(sb.Block(disk_dir, size="64k", passes=1)) as ready:
        before = snapshot(disk_dir)
        assert sb.run(ready).ops == sb.run(ready.replace(threads=2)).ops == 16
        assert len(before) == 1
        assert snapshot(disk_dir) == before
    assert not list(disk_dir.iterdir())


def test_the_scratch_file_of_a_killed_run_is_swept_but_not_of_a_live_one(disk_dir):
    def ready():
        return any(p.stat().st_size and is_fully_written(p) for p in disk_dir.iterdir())

    with running(command(disk_dir, "--size=1M", "--max-rate=50", "--duration=1m"), until=ready):
        (scratch,) = disk_dir.iterdir()
        once(disk_dir, size="64k")
        assert list(disk_dir.iterdir()) == [scratch]
    assert scratch.exists()
    once(disk_dir, size="64k")
    assert not list(disk_dir.iterdir())


def test_the_sweep_leaves_what_only_looks_like_a_scratch_file(disk_dir):
    foreign(disk_dir / "storbench-0123456789ab.scratch")
    (disk_dir / "storbench-aaaaaaaaaaaa.scratch").symlink_to(laid_out(disk_dir / "kept"))
    (disk_dir / "storbench-bbbbbbbbbbbb.scratch").mkdir()
    before = snapshot(disk_dir)
    once(disk_dir, size="64k")
    assert snapshot(disk_dir) == before
