"""Adding up hosts' results whose right sums are known."""

import tracemalloc
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import storbench as sb
from beds import MiB
from storbench.base.findings import finding, too_short
from storbench.block.driver import BlockDriver
from storbench.cluster.merge import HOST_INTERVALS, Merger, on_our_clock, outline
from storbench.local import ownership
from storbench.results.result import join_jobs, pool_runs
from storbench.results.timeline import Timeline
from storbench.runner.context import RunContext
from storbench.workloads.workload import Host

NOON = datetime(2026, 1, 1, 12, tzinfo=UTC)
TICK_NS = 125_000_000


def steady(rate, seconds, start=0.0, buckets=1):
    """A host that did `rate` reads a second, spread evenly over some latencies near 1 ms."""
    counts = np.full(buckets, rate // 8 // buckets)
    ops = int(counts.sum())
    sums = (ops, ops * 4096, 0, ops * 10**6, 10**6, 10**6)
    cells = [(0, tick, sums, 1780, counts.tobytes()) for tick in range(round(seconds * 8))]
    timeline = Timeline.from_cells(["read"], cells, TICK_NS, round(seconds * 1e9))
    return sb.Result(timeline, workload={"kind": "block"}, started=NOON + timedelta(seconds=start))


def one_upload(seconds):
    """A host that put 60 MiB as one object."""
    ns = round(seconds * 1e9)
    cell = (0, round(seconds * 8), (1, 60 * MiB, 0, ns, ns, ns), 3300, np.ones(1, int).tobytes())
    timeline = Timeline.from_cells(["put"], [cell], TICK_NS, ns)
    return sb.Result(timeline, workload={"kind": "upload"}, started=NOON)


def merged(*hosts):
    merger = Merger([outline(host) for host in hosts])
    for number, host in enumerate(hosts):
        merger.add(f"h{number}", host)
    return merger.result()


def test_rates_come_from_the_window_in_which_all_ran(tmp_path):
    merged(steady(800, 4), steady(800, 4, start=1), steady(800, 10)).save(tmp_path / "saved.json")
    result = sb.load(tmp_path / "saved.json")
    assert (result.ops, result.seconds, result.timeline.window.seconds) == (14_400, 10, 3)
    assert result.details["start_skew"] == 1
    for whole in (result, pool_runs([result] * 2), join_jobs([{"a": result}, {"b": result}])):
        assert whole.iops == whole["read"].iops == pytest.approx(2400)
        assert whole.throughput == pytest.approx(2400 * 4096)
    assert join_jobs([{"a": result, "b": result}]).iops == pytest.approx(4800)
    assert result.between(6, 10).iops == pytest.approx(800)


def test_an_operation_that_outlasts_the_window_counts_for_its_part():
    result = merged(one_upload(5), one_upload(6), one_upload(10))
    assert result.throughput == pytest.approx((12 + 10 + 6) * MiB)
    assert [found.message[:30] for found in result.findings] == ["h2 did 0.1 ops/s, 60% of the m"]


@pytest.mark.parametrize("rates", [(800, 8000), (8000, 800)])
def test_a_hosts_pace_after_the_window_stays_out_of_it(rates):
    changing = pool_runs([steady(rate, 2) for rate in rates])
    assert merged(steady(800, 2), changing).iops == pytest.approx(800 + rates[0], rel=0.005)


def test_hosts_that_never_overlap_are_not_credited_with_each_others_rates():
    assert merged(steady(800, 1), steady(800, 1, start=1)).iops == pytest.approx(800)


@given(st.lists(st.tuples(st.integers(1, 99), st.integers(1, 20), st.floats(0, 40)), min_size=1))
def test_counts_add_exactly_however_hosts_overlap(shapes):
    hosts = [steady(8 * ops, ticks / 8, start) for ops, ticks, start in shapes]
    result = merged(*hosts)
    assert result.ops == result.latency.count == sum(ops * ticks for ops, ticks, _ in shapes)
    assert [host.ops for host in result.hosts.values()] == [host.ops for host in hosts]
    assert result.iops <= sum(host.iops for host in hosts) * (1 + 1e-9)


def test_a_slow_host_is_named():
    (found,) = merged(steady(8000, 2), steady(4000, 2), steady(8000, 2)).findings
    assert (found.code, found.invalidates) == ("slow-host", False)
    assert found.message.startswith("h1 did 4k ops/s, 50% of")


@pytest.mark.parametrize("rates", [(8000, 7200, 8400), (16, 8, 16), (8000,)])
def test_ordinary_differences_are_no_finding(rates):
    assert not merged(*(steady(rate, 1) for rate in rates)).findings


def test_hosts_that_are_each_too_short_may_be_enough_together():
    host = steady(400, 1).with_findings([too_short(400, 99)])
    assert [found.code for found in merged(host, host).findings] == ["too-short"]
    assert not merged(host, host, host).findings


def test_memory_does_not_grow_with_the_hosts():
    host = steady(80_000, 16, buckets=100)

    def peak(count):
        tracemalloc.start()
        result = merged(*[host] * count)
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        assert sum(len(part.timeline) for part in result.hosts.values()) <= HOST_INTERVALS
        assert result.hosts["h0"].latency.counts.tolist() == host.latency.counts.tolist()
        return most

    assert peak(256) < 1.5 * peak(32)


def test_hosts_spare_each_others_scratch_where_locks_are_not_shared(disk_dir, monkeypatch):
    monkeypatch.setattr(ownership.Lock, "is_held", lambda *_: False)
    with RunContext() as first, first.inner() as second:
        for number, scope in enumerate((first, second)):
            work = BlockDriver().for_host(sb.Block(disk_dir, size="1M"), Host(77, number, 2))
            BlockDriver().prepare(work, scope)
        assert len(list(disk_dir.iterdir())) == 2


@pytest.mark.parametrize("among", [2, 3, 7])
def test_threads_with_their_own_stretches_stay_apart_on_a_shared_device(loop, among):
    work = sb.Block(loop.path, pattern="write", threads=2, size="8M", offset_increment="16M")
    own = [BlockDriver().for_host(work, Host(1, number, among)) for number in range(among)]
    edges = [edge for part in own for edge in (part.offset, part.offset + part.size)]
    assert edges == sorted(edges)
    assert edges[-1] <= 8 * MiB
    with pytest.raises(sb.Refused, match="overlap"):
        BlockDriver().for_host(work.replace(offset_increment="1M"), Host(1, 0, among))


@pytest.mark.parametrize("offset", [-5.0, 5.0])
def test_a_hosts_log_and_stalls_move_to_our_clock_with_it(tmp_path, offset):
    host = sb.run(sb.Block("nowhere", engine="null", ops=100, op_log=tmp_path / "ops"))
    host.details["stalls"] = [{"time": NOON.isoformat(), "seconds": 1}]
    ours = on_our_clock(host.with_findings([finding("stall", "from 12:00:00")]), offset, 0)
    assert ours.operations()["time"].tolist() == host.operations()["time"].tolist()
    stalled = datetime.fromisoformat(ours.details["stalls"][0]["time"])
    assert (NOON - stalled).total_seconds() == offset
    assert f"{stalled:%H:%M:%S}" in next(f.message for f in ours.findings if f.code == "stall")
