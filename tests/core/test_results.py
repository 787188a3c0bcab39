import json
import math
import pickle
from dataclasses import replace
from datetime import timedelta
from functools import reduce
from operator import getitem

import numpy as np
import pytest
from gates.made_results import made
from hypothesis import given
from hypothesis import strategies as st

import storbench as sb
from storbench.results.file import to_json
from storbench.results.series import BUCKETS, bucket_of, edges_ns, midpoints
from storbench.results.timeline import MAX_INTERVALS, Timeline

samples = st.lists(st.integers(1, 3600 * 10**9), min_size=1, max_size=200)


def timeline_of(*intervals, width=0.125):
    """From the latencies, in nanoseconds, of each interval's reads."""
    cells = []
    for index, ns in enumerate(intervals):
        counts = np.bincount(bucket_of(np.array(ns))).tobytes()
        cells.append((0, index, (len(ns), 4096 * len(ns), 0, sum(ns), min(ns), max(ns)), 0, counts))
    return Timeline.from_cells(["read"], cells, int(width * 1e9), int(len(cells) * width * 1e9))


@pytest.fixture(scope="module")
def result():
    mixed = sb.Block("nowhere", engine="null", pattern="randrw", fsync=10, rate="5k", duration=0.5)
    return sb.run({"one": mixed, "two": mixed}, repeat=2)


def test_every_bucket_is_within_half_a_percent_from_a_nanosecond_to_an_hour():
    edges = edges_ns(np.arange(BUCKETS + 1))
    assert edges[BUCKETS] > 3600e9
    for ends in (edges[1:-1], edges[2:] - 1):
        assert np.abs(midpoints(np.arange(1, BUCKETS)) * 1e9 / ends - 1).max() < 0.004


@given(samples, st.sampled_from([0, 1, 50, 90, 99, 99.9, 100]))
def test_percentiles_match_the_exact_ones(ns, percent):
    latency = timeline_of(ns).track.latency()
    exact = np.percentile(ns, percent, method="inverted_cdf") / 1e9
    assert latency.percentile(percent) == pytest.approx(exact, rel=0.004)
    assert (latency.min, latency.max) == (min(ns) / 1e9, max(ns) / 1e9)
    assert latency.mean == pytest.approx(np.mean(ns) / 1e9)


@given(samples, samples)
def test_timelines_add_exactly(first, second):
    whole = timeline_of(first + second).track.latency()
    parts = [timeline_of(first), timeline_of(second)]
    for joined in (Timeline.chain(parts), Timeline.overlay([(0, part) for part in parts])):
        latency = joined.track.latency()
        assert np.array_equal(latency.buckets, whole.buckets)
        assert np.array_equal(latency.counts, whole.counts)


def test_a_long_chain_stays_bounded():
    chain = Timeline.chain([timeline_of(*[[1000]] * 100)] * 50)
    assert len(chain) <= 2 * MAX_INTERVALS
    assert (chain.ops.sum(), chain.seconds) == (5000, 625)


def test_the_engine_and_python_agree_on_buckets(result):
    latency = result.latency
    ends = bucket_of(np.round(np.array([latency.min, latency.max]) * 1e9).astype(np.int64))
    assert list(ends) == [latency.buckets[0], latency.buckets[-1]]


def test_between_gives_one_stretch():
    whole = sb.Result(timeline_of([10], [20, 20], [30] * 3, [40], width=1), workload={})
    stretch = whole.between(1, "3s")
    assert (stretch.ops, stretch.iops, stretch.latency.min) == (5, 2.5, 20e-9)
    assert stretch.started == whole.started + timedelta(seconds=1)
    assert whole.between(stretch.started, stretch.started + timedelta(seconds=1)).ops == 2
    with pytest.raises(sb.Refused, match="holds nothing"):
        whole.between(5, 6)


def test_syncs_and_service_times_stay_out_of_the_total(result):
    assert result["sync"].ops > 0 < result["read.service"].ops
    assert result.ops == result["read"].ops + result["write"].ops
    with pytest.raises(KeyError, match="no get ran"):
        result["get"]


def test_a_result_loads_back_whole(result, tmp_path):
    result.save(tmp_path / "r.json")
    assert [path.name for path in tmp_path.iterdir()] == ["r.json"]
    for copy in (sb.load(tmp_path / "r.json"), pickle.loads(pickle.dumps(result))):
        assert to_json(copy) == to_json(result)
        assert copy.runs[1].jobs["two"].latency.p99_9 == result.runs[1].jobs["two"].latency.p99_9


def test_the_file_has_the_promised_keys(result):
    data = to_json(result)
    promised = "format workload environment status started seconds cpu_seconds findings jobs runs"
    assert set(promised.split()) <= data.keys()
    for figures in (data["total"], data["by_op"]["read"]):
        assert figures.keys() == {"ops", "bytes", "errors", "iops", "throughput", "latency"}
        assert list(figures["latency"]) == ["min", "mean", "max", "p50", "p90", "p99", "p99.9"]


def test_an_empty_result_saves_and_prints(tmp_path):
    empty = sb.Result(workload={"kind": "block"}, status="failed", reason="no luck")
    empty.save(tmp_path / "r.json")
    loaded = sb.load(tmp_path / "r.json")
    assert (loaded.iops, math.isnan(loaded.latency.p99)) == (0, True)
    assert "no luck" in str(loaded)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_result_that_windows_saved_again_loads(result, tmp_path, encoding):
    text = json.dumps(to_json(result), indent=2).replace("\n", "\r\n")
    (tmp_path / "r.json").write_bytes(text.encode(encoding))
    assert sb.load(tmp_path / "r.json").ops == result.ops


@pytest.mark.parametrize(
    ("content", "message"),
    [("", "damaged"), ("[1]", "damaged"), ("{}", "no 'format'"), ('{"format": 2}', "upgrade")],
)
def test_a_bad_file_gets_one_line(cli, tmp_path, content, message):
    (tmp_path / "r.json").write_text(content)
    shown = cli("show", tmp_path / "r.json")
    assert (shown.returncode, len(shown.stderr.splitlines())) == (2, 1)
    assert message in shown.stderr


def test_names_stay_text_in_the_summary(result):
    name = "[red]x\x1b[2J\n:smile:"
    text = str(replace(result, jobs={name: result.jobs["one"], "two": result.jobs["two"]}))
    assert r"[red]x\x1b[2J\n:smile:" in text
    assert "\x1b" not in text


@pytest.mark.parametrize(
    ("place", "value"),
    [
        ("reason", None),
        ("details", []),
        ("environment", "x"),
        ("workload/size", "large"),
        ("findings/0/invalidates", None),
        ("timeline/series/read/latency_sum_ns/0", 1),
    ],
)
def test_a_value_of_the_wrong_kind_is_refused_on_loading(tmp_path, place, value):
    made(findings=["cached"]).save(file := tmp_path / "r.json")
    content = json.loads(file.read_text())
    *outer, last = (int(key) if key.isdigit() else key for key in place.split("/"))
    reduce(getitem, outer, content)[last] = value
    file.write_text(json.dumps(content))
    with pytest.raises(sb.Refused, match="is damaged"):
        sb.load(file)


def test_a_file_may_be_named_from_the_home_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    made(7).save("~/r.json")
    assert sb.load("~/r.json").ops == sb.load(tmp_path / "r.json").ops == 7


def test_a_name_that_the_terminal_cannot_encode_is_still_shown(cli, tmp_path):
    made(workload={"path": "caf\xe9"}).save(file := tmp_path / "r.json")
    done = cli("show", file, env={"PYTHONIOENCODING": "ascii"})
    assert (done.returncode, "caf\\xe9" in done.stdout) == (0, True)
