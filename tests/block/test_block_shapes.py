"""Skewed and backward offsets, duplicate data, the page cache, and the rates of each direction."""

from collections import Counter

import numpy as np
import pytest
from blocktools import BLOCK, MiB, laid_out, once, pieces

import storbench as sb


def rows_of(disk_dir, **options):
    job = sb.Block("nowhere", engine="null", size="4M", seed=1, op_log=disk_dir / "log")
    return sb.run(job.replace(**options)).operations()


def share_in_busiest(rows, share_of_blocks):
    counts = sorted(Counter(rows["offset"]).values(), reverse=True)
    return sum(counts[: round(1024 * share_of_blocks)]) / len(rows)


@pytest.mark.parametrize(
    ("skew", "blocks", "share"),
    [({"pareto": 0.2}, 0.2, 0.8), ({"pareto": 0.9}, 0.1, 0.9), ({"normal": 5}, 0.1, 0.683)],
)
def test_distributions(disk_dir, skew, blocks, share):
    rows = rows_of(disk_dir, ops=50_000, **skew)
    assert share_in_busiest(rows, blocks) == pytest.approx(share, abs=0.02)


def test_a_negative_stride_goes_backwards_and_zero_stays(disk_dir):
    job = {"pattern": "read", "size": "16k", "ops": 6, "queue_depth": 1}
    assert list(rows_of(disk_dir, stride="-4k", **job)["offset"] // BLOCK) == [0, 3, 2, 1, 0, 3]
    assert set(rows_of(disk_dir, stride=0, **job)["offset"]) == {0}


@pytest.mark.parametrize("percent", [30, 80])
def test_the_share_of_duplicates(disk_dir, percent):
    once(disk_dir / "data", "write", size="16M", dedupe_percent=percent, layout="none")
    blocks = pieces((disk_dir / "data").read_bytes())
    assert 100 * (1 - len(set(blocks)) / len(blocks)) == pytest.approx(percent, abs=5)
    assert once(disk_dir / "data", "write").valid


def test_pre_read_leaves_nothing_for_the_device_and_each_pass_can_be_cold(loop):
    job = {"pattern": "randread", "size": "1M", "direct": False, "engine": "sync", "passes": 3}

    def read_in_run(**options):
        return sb.run(sb.Block(loop, **job, **options)).details["device_traffic"]["read"]["bytes"]

    assert read_in_run(pre_read=True) == 0
    assert read_in_run() == MiB
    assert read_in_run(drop_cache_each_pass=True) > 2.5 * MiB


def test_polling_without_poll_queues_is_noted(loop):
    result = once(loop, "randread", size="1M", engine="sync", polled=True)
    assert result.bytes == MiB
    assert "not-polled" in {finding.code for finding in result.findings}


def test_one_direction_of_a_mix_keeps_under_its_own_rate(disk_dir):
    path = laid_out(disk_dir / "data")
    result = sb.run(sb.Block(path, pattern="randrw", read_percent=5, max_write_rate=50, ops=3000))
    assert result.ops == 3000
    assert 1 <= result["write"].ops <= 5 + 50 * result.seconds


def test_a_rate_makes_up_for_pauses_unless_told_not_to(disk_dir):
    job = {"max_rate": 100, "think_time": "100ms", "burst": 10, "ops": 30, "queue_depth": 1}
    gaps = [np.diff(rows_of(disk_dir, catch_up=on, **job)["time"])[10:19] for on in (True, False)]
    assert np.median(gaps[0]) < 0.005 < np.median(gaps[1])


@pytest.mark.parametrize(("least", "fails"), [(20, False), (500, True)])
def test_a_minimum_rate_ends_the_run(least, fails):
    job = sb.Block("nowhere", engine="null", max_rate=200, duration=2.7, warmup=0)
    job = job.replace(min_read_rate=least, min_rate_window=0.3)
    if fails:
        with pytest.raises(sb.RunFailed, match=r"reads fell to .* minimum of 500"):
            sb.run(job)
    else:
        assert sb.run(job).status == "complete"


def test_a_batch_is_submitted_at_once_and_recorded(loop):
    job = {"size": "1M", "engine": "libaio", "queue_depth": 16}
    singly, batched = once(loop, **job), once(loop, batch=64, **job)
    assert (singly.workload["batch"], batched.workload["batch"]) == (1, 16)
    assert batched.details["device_traffic"]["read"]["merges"] >= 15


@pytest.mark.parametrize(
    ("options", "grows"),
    [
        ({}, True),
        ({"batch": 2}, False),
        ({"pattern": "read"}, False),
        ({"think_time": "3ms", "burst": 64, "ops": 2000}, False),
    ],
)
def test_default_batches_grow_only_in_a_thread_that_never_waits(options, grows):
    job = {"engine": "null", "size": "1G", "queue_depth": 64, "ops": 20_000_000}
    result = sb.run(sb.Block("nowhere", **job | options))
    assert (result.details["ios_in_grown_batches"] > result.ops / 10) == grows
