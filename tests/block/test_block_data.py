"""What is written."""

import lzma
import zlib

import pytest
from blocktools import BLOCK, ENGINES, KiB, MiB, laid_out, once, pieces


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("verify", [False, True])
def test_no_16_bytes_recur_within_or_across_runs_of_one_seed(disk_dir, engine, verify):
    path = laid_out(disk_dir / "file", 256 * KiB)
    data = path.read_bytes() + laid_out(disk_dir / "other", 256 * KiB).read_bytes()
    for _ in range(2):
        once(path, "randwrite", engine=engine, threads=4, seed=7, verify=verify)
        data += path.read_bytes()
    assert len(set(pieces(data, 16))) == len(data) // 16
    assert len(zlib.compress(data, 1)) > len(data)


def test_a_compressor_with_a_long_window_gains_nothing(disk_dir):
    path = laid_out(disk_dir / "file", 2 * MiB)
    once(path, "write", size="1M", queue_depth=1)
    assert len(lzma.compress(path.read_bytes(), preset=1)) > 2 * MiB


def test_a_mixed_job_does_not_write_back_what_it_read(disk_dir):
    path = laid_out(disk_dir / "file")
    before = path.read_bytes()
    writes = once(path, "randrw")["write"].ops
    assert len(set(pieces(before + path.read_bytes(), 512))) == (MiB + writes * BLOCK) // 512


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(
    ("data", "unit"),
    [("zeros", b"\0"), ("ramp", bytes(range(256))), ("0xc0ffee", b"\xc0\xff\xee"), (b"ab", b"ab")],
    ids=["zeros", "ramp", "hex", "bytes"],
)
def test_a_pattern_fills_each_write_and_survives_reads(disk_dir, engine, data, unit):
    path = laid_out(disk_dir / "file", 256 * KiB)
    result = once(path, "randrw", engine=engine, data=data)
    assert pieces(path.read_bytes()).count((unit * BLOCK)[:BLOCK]) == result["write"].ops > 0


@pytest.mark.parametrize("percent", [25, 50, 90])
def test_compress_percent_holds_in_every_block_without_making_duplicates(disk_dir, percent):
    once(path := disk_dir / "file", "write", size="256k", compress_percent=percent)
    blocks = pieces(path.read_bytes())
    for block in blocks:
        assert len(zlib.compress(block)) / BLOCK == pytest.approx(1 - percent / 100, abs=0.04)
    assert len(set(blocks)) == len(blocks)


@pytest.mark.parametrize("block_size", [1, 7, 100, 2300])
def test_buffered_writes_of_any_size_are_fresh(disk_dir, block_size):
    path = disk_dir / "file"
    once(path, "write", block_size=block_size, size=block_size * 3000, direct=False, layout="none")
    data = path.read_bytes()
    assert len(data) == block_size * 3000
    assert len(zlib.compress(data, 1)) > len(data)
