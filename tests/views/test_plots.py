"""Plots show the right numbers, in the right units, with findings first and names as text."""

import gc
import io
import subprocess
import sys
import weakref
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from xml.etree import ElementTree

import numpy as np
import pytest
from explore.made_sweeps import DEPTHS, depth_sweep, search_of, sweep_of, two_options
from gates.made_results import made, repeated, track
from matplotlib import rc_context
from matplotlib.figure import Figure

import storbench as sb
from storbench.gates.baselines import BaselineEntry, update_baseline
from storbench.results.result import join_jobs
from storbench.results.timeline import Timeline
from storbench.sweeps.sweep import Point

pytestmark = pytest.mark.filterwarnings("error")

KINDS = ("iops", "throughput", "latency", "percentiles", "heatmap")
CACHED = "INVALID: the I/O did not reach a device"
AWKWARD = r"_$\oops{$ <b>"


def axes():
    return Figure(figsize=(7.6, 4.4), layout="constrained").add_subplot()


@pytest.fixture
def ax():
    return axes()


def drawn(ax):
    """All the text, as a reader sees it."""
    with rc_context({"svg.fonttype": "none"}):
        ax.figure.savefig(picture := io.StringIO(), format="svg")
    texts = ElementTree.fromstring(picture.getvalue()).iterfind(".//{*}text")
    return [(text.text or "").strip() for text in texts]


def line(ax, label):
    (found,) = (line for line in ax.lines if line.get_label() == label)
    return np.asarray(found.get_xdata()).tolist(), np.asarray(found.get_ydata()).tolist()


@pytest.fixture(scope="module")
def real():
    mixed = sb.Block("nowhere", engine="null", pattern="randrw", fsync=9, rate="2k", duration=0.4)
    return sb.run(mixed)


@pytest.mark.parametrize("kind", KINDS)
def test_each_plot_of_a_real_run_has_units_and_its_findings(real, ax, kind):
    assert real.plot(kind, ax=ax) is ax
    assert ax.get_xlabel().endswith(")")
    assert ax.get_ylabel().endswith("s)")
    assert "No I/O was done" in drawn(ax)
    assert not any("null-engine" in text or "nowhere" in text for text in drawn(ax))


@pytest.mark.parametrize("kind", KINDS)
def test_one_operation_is_enough_to_plot(ax, kind):
    assert made(1).plot(kind, ax=ax).get_title("left") in drawn(ax)


def test_ticks_are_in_the_unit_on_the_axis(ax):
    made(series={"read": track(300, size=2**20)}).plot(ax=ax)
    assert line(ax, "read")[1] == [300 * 2**20] * 2
    assert ax.get_ylabel() == "Throughput (MiB/s)"
    assert ax.yaxis.get_major_formatter()(200 * 2**20) == "200"
    assert 200 * 2**20 in ax.get_yticks()
    assert ax.get_ylim()[0] == 0


def test_the_tail_axis_puts_each_percentile_at_its_tick(real, ax):
    real.plot("percentiles", ax=ax, label="all", series="read")
    ticks = {text.get_text(): text.get_position()[0] for text in ax.get_xticklabels()}
    assert ticks == {"50": 2, "90": 10, "99": 100}
    at_90 = np.interp(ticks["90"], *line(ax, "all"))
    assert real["read"].latency.percentile(89) <= at_90 <= real["read"].latency.percentile(91)


@pytest.mark.parametrize("series", [None, "write"])
def test_the_heat_map_holds_every_operation_and_by_default_a_jobs_syncs(real, ax, series):
    (mesh,) = real.plot("heatmap", ax=ax, series=series).collections
    shown = series or "sync"
    assert (mesh.get_array() * real.timeline.widths).sum() == pytest.approx(real[shown].ops)
    assert ax.get_title("left") == f"{shown}: latency heat map"
    assert real.to_frame("time", series=shown)["ops"].sum() == real[shown].ops


def test_a_limit_is_a_line_and_throughput_is_decimal_on_request(ax):
    result = made(series={"read": track(300, size=10**6)}).with_limits("throughput >= 400MB/s")
    result.plot(ax=ax, unit="MB/s")
    assert line(ax, "limit")[1] == [400e6] * 2
    assert ax.get_ylim()[1] > 400e6
    assert ax.get_ylabel() == "Throughput (MB/s)"
    assert "300 MB/s" in ax.get_title("left")


def test_clock_time_allows_for_the_pause_between_stages(ax):
    noon = datetime(2026, 5, 1, 12, tzinfo=UTC)
    first, second = (replace(made(), started=noon + timedelta(minutes=n)) for n in (0, 5))
    plan = join_jobs([{"first": first}, {"second": second}])
    assert {"12:00:00", "12:05:00"} <= set(drawn(plan.plot(ax=ax, clock=True)))
    assert plan.to_frame("time")["clock"].iloc[-1] > second.started


def test_categories_are_bars(ax):
    sweep_of({"get": made(1000), "put": made(500)}, "op").plot(ax=ax)
    assert [bar.get_width() for bar in ax.patches] == [1000, 500]
    plan = join_jobs([{"a": made(10)}, {"b": made(20)}]).with_limits("b.iops >= 15")
    jobs = plan.plot("bars", ax=axes())
    assert [bar.get_width() for bar in jobs.patches] == [10, 20]
    assert jobs.collections[0].get_segments()[0][0][0] == 15


def test_a_plans_stages_lie_one_after_the_other(ax):
    join_jobs([{"first": made(10)}, {"second": made(20)}]).plot(ax=ax)
    assert [line(ax, name)[0] for name in ("first", "second")] == [[0, 1], [1, 2]]


def test_results_that_share_axes_differ_in_more_than_colour_and_keep_their_findings(ax):
    made(findings=["cached"]).plot("percentiles", ax=ax, label="old")
    made().plot("percentiles", ax=ax, label="new")
    assert len({line.get_linestyle() for line in ax.lines}) == 2
    assert drawn(ax).count(f"old: {CACHED}") == 1


def test_the_knee_is_marked_and_no_curve_runs_through_an_invalid_run(ax):
    depth_sweep(invalid=[2]).plot(ax=ax)
    assert line(ax, "knee") == ([8000] * 2, [0.001] * 2)
    assert line(ax, "invalid run")[0] == [2000]
    assert 2000 not in line(ax, "p99")[0]
    assert {CACHED, "Knee at queue_depth=8: 8k ops/s, p99 1 ms", "64"} <= set(drawn(ax))


def test_curves_far_apart_share_a_logarithmic_axis_with_round_ticks(ax):
    runs = {size: made(series={"get": track(256, size=size)}) for size in (2**12, 2**20)}
    points = tuple(Point({"object_size": size, "concurrency": 1}, runs[size]) for size in runs)
    sb.Sweep(swept=("object_size", "concurrency"), points=points).plot(ax=ax)
    assert (ax.get_xscale(), ax.get_xlabel()) == ("log", "Throughput (MiB/s)")
    assert {"1", "10", "100"} <= set(drawn(ax))


def test_two_options_give_a_line_each_or_a_grid(ax):
    two_options().plot("lines", ax=ax)
    assert line(ax, "block_size=64 KiB") == (list(DEPTHS), [min(d, 4) * 1000 for d in DEPTHS])
    grid = two_options().plot("grid", metric="p99", ax=axes())
    assert grid.collections[0].get_array()[:, -1].tolist() == pytest.approx([0.004, 0.016])
    assert {"4 KiB", "64 KiB", "16 ms"} <= set(drawn(grid))


@pytest.mark.parametrize("kind", ["knee", "lines", "grid"])
def test_a_search_and_a_sweep_with_no_valid_run_plot(kind):
    search = search_of((900.0, made(900, 0.004)), *[(500.0, made(500))] * 2)
    assert drawn(search.plot(kind, ax=axes()))
    assert CACHED in drawn(depth_sweep(invalid=DEPTHS).plot(kind, ax=axes()))


def test_a_search_shows_its_trials_against_its_limit(ax):
    search_of((900.0, made(900, 0.004)), *[(500.0, made(500))] * 2).plot(ax=ax)
    assert line(ax, "missed") == ([900], [0.004])
    assert line(ax, "the answer") == ([500], [0.001])
    assert line(ax, "p99 <= 2ms")[1] == [0.002] * 2


def test_a_comparison_shows_each_interval(ax):
    comparison = sb.compare(repeated([1000, 1010, 990]), repeated([700, 690, 710]))
    (change,) = comparison
    comparison.plot(ax=ax)
    assert [change.low, change.high] in [list(line.get_xdata()) for line in ax.lines]
    assert "-30.0%, fail" in drawn(ax)
    assert line(comparison.plot("throughput", ax=axes()), "new")[1] == list(change.new_values)


def test_history_is_in_the_order_of_saving(ax, tmp_path):
    for day, (name, rate) in enumerate({"zeta": 1000, "$x^$": 800}.items()):
        result = repeated([rate - 10, rate + 10])
        result = replace(result, started=result.started + timedelta(days=day))
        update_baseline(
            tmp_path / f"{name}.json", {"a.py::t": BaselineEntry.of(sb.Block("x"), result)}
        )
    assert line(sb.plot_history(tmp_path, "iops", ax=ax), "a.py::t") == ([0, 1], [1000, 800])
    assert "$x^$" in drawn(ax)
    with pytest.raises(sb.Refused, match=r"there are a\.py::t"):
        sb.plot_history(tmp_path, test="other")


def test_names_and_paths_are_never_mathtext(ax):
    plan = join_jobs([{AWKWARD: made(), "other": made()}])
    assert AWKWARD in drawn(plan.plot(ax=ax))
    assert f"block, {AWKWARD}" in drawn(made(workload={"engine": AWKWARD}).plot(ax=axes()))
    for kind in ("lines", "grid"):
        assert AWKWARD in drawn(sweep_of({AWKWARD: made()}, "path").plot(kind, ax=axes()))


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda: made().plot("heat"), "did you mean heatmap"),
        (lambda: made(0).plot(), "nothing to plot"),
        (lambda: depth_sweep().plot("line"), "did you mean lines"),
        (lambda: depth_sweep().plot(metric="write.p99"), "no write ran"),
        (lambda: sb.compare(made(findings=["cached"]), made()).plot(), "nothing was compared"),
    ],
)
def test_what_cannot_be_drawn_is_refused(draw, message):
    with pytest.raises(sb.Refused, match=message):
        draw()


def test_a_plot_that_is_dropped_is_freed():
    figure = weakref.ref(made(findings=["cached"]).plot(ax=axes()).figure)
    gc.collect()
    assert figure() is None


def test_without_the_extra_the_error_says_what_to_install(tmp_path):
    made().save(tmp_path / "result.json")
    code = """
import sys, pytest
sys.modules.update(matplotlib=None, pandas=None)
import storbench as sb
result = sb.load("result.json")
result.to_csv("result.csv"), result._repr_html_()
for call in (result.plot, result.to_frame, lambda: sb.report(result, "page.html")):
    with pytest.raises(ImportError, match="pip install matplotlib pandas") as error:
        call()
    assert isinstance(error.value, sb.Refused)
"""
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)


def test_a_change_without_bounds_does_not_look_certain(ax):
    sb.compare(made(1000), made(1010)).plot(ax=ax)
    assert "+1.0%, inconclusive, no bounds" in drawn(ax)
    assert any(tuple(line.get_xdata()) == ax.get_xlim() for line in ax.lines)


def test_a_metric_that_was_not_compared_is_refused(ax):
    with pytest.raises(sb.Refused, match="p99 was not compared"):
        sb.compare(made(1000), made(1010)).plot("p99", ax=ax)


def test_a_search_without_errors_counts_them_from_0_to_1(ax):
    search_of((5000, made(5000)), (5000, made(5000)), limit="errors == 0").plot(ax=ax)
    assert ax.get_ylim() == (0, 1)
    assert list(ax.get_yticks()) == [0, 1]


@pytest.mark.parametrize("kind", ["knee", "lines"])
def test_no_line_joins_values_that_have_no_order(ax, kind):
    sweep_of({"get": made(1000), "put": made(500), "head": made(2000)}, "op").plot(kind, ax=ax)
    assert {line.get_linestyle() for line in ax.lines} == {"None"}


@pytest.mark.parametrize("kind", ["knee", "lines", "grid"])
def test_a_percentile_from_too_few_operations_is_marked(kind):
    def marked(metric):
        texts = drawn(depth_sweep().plot(kind, metric=metric, ax=axes()))
        return any(text.startswith("too short") for text in texts)

    assert (marked("p99"), marked("p99.9")) == (False, True)


def test_a_trial_under_the_limit_that_fell_behind_says_so(ax):
    search_of((2000.0, made(1500)), (1200.0, made(1200, 0.003))).plot(ax=ax)
    assert (line(ax, "fell behind")[0], line(ax, "missed")[0]) == ([2000], [1200])


@pytest.mark.parametrize("ticks", [8, 12, 24])
def test_a_throttles_slices_draw_as_a_flat_line(ticks):
    grants = np.bincount((np.arange(0, ticks * 125, 100) // 125), minlength=ticks) * 500
    intervals = [Timeline(np.array([0, 0.125]), {"read": track(int(ops))}) for ops in grants]
    result = sb.Result(Timeline.chain(intervals), workload={})
    (line,) = result.plot("iops", ax=Figure().add_subplot()).lines
    assert set(line.get_ydata()) == {5000}
