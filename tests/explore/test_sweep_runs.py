"""Sweeps on real files."""

import itertools
import os
import signal
from contextlib import contextmanager

import numpy as np
import pytest

import storbench as sb
from beds.cluster import dask_cluster
from storbench.base.progress import Progress, Task


class Watcher(Progress):
    """Notes each task, and calls `act` when the one that starts with `cue` begins."""

    def __init__(self, cue="never", act=None):
        self.labels, self.cue, self.act = [], cue, act

    @contextmanager
    def task(self, label, total, announce=True):
        self.labels.append(label)
        if label.startswith(self.cue):
            self.act()
        yield Task()


def brief(path, **options):
    return sb.Block(path, **{"size": "4M", "duration": 0.05, **options})


def test_every_combination_runs_on_data_made_once(disk_dir):
    watcher = Watcher()
    sweep = sb.sweep(
        brief(disk_dir), block_size=["4k", "64k"], queue_depth=np.array([1, 4]), progress=watcher
    )
    ran = [(run.workload["block_size"], run.workload["queue_depth"]) for run in sweep.results]
    assert ran == [(4096, 1), (4096, 4), (65536, 1), (65536, 4)]
    assert [tuple(point.options.values()) for point in sweep.points] == ran
    assert all(run.bytes == run.ops * run.workload["block_size"] > 0 for run in sweep)
    assert sum(label.startswith("laying out") for label in watcher.labels) == 1
    assert watcher.labels[-1] == "4/4: block_size=64 KiB, queue_depth=4"
    assert not list(disk_dir.iterdir())


def test_a_larger_size_gets_its_data_too(disk_dir):
    sweep = sb.sweep(brief(disk_dir, passes=1, duration=None), size=["1M", "4M", "2M"], repeat=2)
    assert [run.bytes >> 20 for run in sweep.require()] == [2, 8, 4]


def test_a_plan_is_swept_like_a_workload(disk_dir):
    sweep = sb.sweep({"a": brief(disk_dir), "b": brief(disk_dir)}, queue_depth=[1, 2])
    assert [run.jobs["b"].workload["queue_depth"] for run in sweep] == [1, 2]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "name an option"),
        ({"depth": [1]}, "has no option depth"),
        ({"queue_depth": []}, "empty"),
        ({"queue_depth": 4}, "give a list"),
        ({"block_size": "4k,64k"}, "give a list"),
        ({"queue_depth": [1, 0]}, "out of range"),
        ({"block_size": ["4k", "8M"]}, "block"),
        ({"seed": itertools.count()}, "more than 1,000 runs"),
        ({"seed": range(40), "threads": range(1, 40)}, "more than 1,000 runs"),
        ({"queue_depth": [1], "repeat": 0}, "repeat"),
    ],
)
def test_bad_input_is_refused_before_anything_is_made(disk_dir, options, message):
    with pytest.raises(sb.Refused, match=message):
        sb.sweep(brief(disk_dir / "file"), **options)
    assert not list(disk_dir.iterdir())


def test_a_sweep_does_not_get_round_the_guard_on_foreign_files(disk_dir):
    (file := disk_dir / "precious").write_bytes(content := os.urandom(4 << 20))
    with pytest.raises(sb.Refused, match="destroy"):
        sb.sweep(brief(file), pattern=["read", "write"])
    assert file.read_bytes() == content


def test_an_interrupt_keeps_the_runs_so_far_and_cleans_up(disk_dir, tmp_path):
    watcher = Watcher("3/4", lambda: signal.raise_signal(signal.SIGINT))
    with pytest.raises(sb.Interrupted, match="after 2 whole runs") as stop:
        sb.sweep(brief(disk_dir), queue_depth=[1, 2, 4, 8], progress=watcher)
    stop.value.result.save(tmp_path / "partial.json")
    sweep = sb.load(tmp_path / "partial.json")
    assert [run.status for run in sweep][:2] == ["complete"] * 2
    assert sweep.best().workload["queue_depth"] in (1, 2)
    assert str(sweep).startswith("INTERRUPTED")
    assert not list(disk_dir.iterdir())


def test_storage_that_fails_ends_the_sweep_with_what_it_has(nbd, bed):
    watcher = Watcher("2/3", lambda: bed(nbd.failing()))
    with pytest.raises(sb.RunFailed, match="after 1 whole run") as stop:
        sb.sweep(brief(nbd, duration=0.3, warmup=0), queue_depth=[1, 2, 4], progress=watcher)
    assert [run.valid for run in stop.value.result][:1] == [True]
    assert stop.value.result.status == "failed"


@pytest.mark.full
def test_sweeps_and_searches_run_on_a_cluster(disk_dir):
    with dask_cluster() as cluster:
        for name in "ab":
            cluster.add_worker(name)
        cluster.wait()
        work = brief(disk_dir, duration=0.3, max_rate=200)
        sweep = sb.sweep(work, block_size=["4k", "8k"], cluster=cluster.client)
        search = sb.find_limit(work, "p50 <= 5s", precision="50%", cluster=cluster.client)
    assert {tuple(run.hosts) for run in (*sweep, *search)} == {("a", "b")}
    assert search.trials
    for trial in search.points[1:]:
        assert sum(host.workload["rate"] for host in trial.result.hosts.values()) == pytest.approx(
            trial.options["rate"]
        )
    assert not list(disk_dir.iterdir())


def test_a_clean_up_that_fails_loses_no_run(disk_dir):
    def make_the_scratch_file_unremovable():
        (scratch,) = disk_dir.iterdir()
        scratch.rename(disk_dir / "moved")
        scratch.mkdir()

    class AfterTheLastRun(Progress):
        @contextmanager
        def task(self, label, total, announce=True):
            yield Task()
            if label == "sweep":
                make_the_scratch_file_unremovable()

    with pytest.raises(sb.RunFailed, match=r"after 2 whole runs: .*Is a directory") as stop:
        sb.sweep(brief(disk_dir), queue_depth=[1, 2], progress=AfterTheLastRun())
    assert [run.status for run in stop.value.result] == ["complete"] * 2
