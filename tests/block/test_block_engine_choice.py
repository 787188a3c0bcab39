"""Runs that are compared with each other get one engine from `auto`."""

import pytest

import storbench as sb
from storbench.gates.baselines import identity


@pytest.fixture
def slots(loop):
    return int((loop.sysfs / "queue/nr_requests").read_text())


@pytest.fixture
def work(loop):
    return sb.Block(loop, ops=300)


def engines(runs):
    return {job.workload["engine"] for run in runs for job in run.jobs.values() or [run]}


def test_a_sweep_across_the_devices_queue_size_has_one_engine(work, slots):
    assert engines(sb.sweep(work, queue_depth=[1, slots, 2 * slots])) == {"libaio"}
    assert engines(sb.sweep(work.replace(queue_depth=slots), threads=[1, 2])) == {"libaio"}
    assert engines(sb.sweep({"a": work, "b": work}, queue_depth=[1, 2 * slots])) == {"libaio"}
    assert engines(sb.sweep(work, queue_depth=[1, slots])) == {"io_uring"}


def test_a_sweep_with_buffered_runs_stays_on_io_uring(work, slots):
    deep = work.replace(queue_depth=2 * slots)
    assert engines(sb.sweep(deep, direct=[True, False])) == {"io_uring"}


def test_a_named_engine_is_kept_and_a_sweep_still_says_auto(work, slots):
    depths = [1, 2 * slots]
    assert engines(sb.sweep(work.replace(engine="io_uring"), queue_depth=depths)) == {"io_uring"}
    assert sb.sweep(work, queue_depth=depths).workload["engine"] == "auto"


def test_a_search_has_one_engine(work, slots):
    timed = work.replace(ops=None, duration=0.05, queue_depth=2 * slots, max_rate=2000)
    assert engines(sb.find_limit(timed, "p50 <= 10s")) == {"libaio"}


def test_the_choice_is_no_part_of_what_a_baseline_must_match(work, slots):
    compared = work.compared_with([work.replace(queue_depth=2 * slots)])
    assert identity(compared) == identity(work) == {"kind": "block", "ops": 300}
