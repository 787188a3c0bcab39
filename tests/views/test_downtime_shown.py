"""Pauses of known times: how they add up, what may be asked of them, and where they show."""

import json
import math
import subprocess
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest
from gates.made_results import track
from matplotlib.figure import Figure

import storbench as sb
from beds import ROOT
from storbench.cluster.merge import Merger, outline
from storbench.results.file import to_json
from storbench.results.result import join_jobs, pool_runs
from storbench.results.series import Series
from storbench.results.timeline import Samples, Timeline

NOON = datetime(2026, 1, 1, 12, tzinfo=UTC)
CURRENT = {"unobserved_seconds": 0.0}


def run(*pauses, start=0, seconds=10, fails=False, details=CURRENT, listed=True):
    """100 reads a second, which hang or fail in each pause of a start and a length."""
    down = {second for first, length in pauses for second in range(first, first + length)}
    held = {first + length: length for first, length in pauses if not fails}
    cells = []
    for second in range(seconds):
        cell = track(0, errors=100 * fails) if second in down else track(100)
        cells.append((cell, np.array([second])))
        if second in held:
            cells.append((track(1, held[second]), np.array([second])))
    timeline = Timeline(np.arange(seconds + 1.0), {"read": Series.gather(cells, seconds)})
    started = NOON + timedelta(seconds=start)
    stalls = [
        {"time": (started + timedelta(seconds=first)).isoformat(), "seconds": length}
        for first, length in pauses
    ]
    return sb.Result(
        timeline,
        workload={"kind": "block"},
        started=started,
        details={**details, "stalls": stalls} if stalls and listed else details,
        samples=Samples(1.0, {"read": np.ones((seconds, 5), np.int64)}),
    )


def test_pauses_are_clipped_to_the_measured_time_and_to_a_period():
    result = run((-2, 3), (4, 2), (9, 5))
    assert (result.pauses, result.downtime) == ([(0, 1), (4, 2), (9, 1)], 4)
    assert result.between(5, 10).pauses == [(0, 1), (4, 1)]
    assert result.between(1, 4).downtime == 0


def test_jobs_that_pause_together_count_once_and_stages_add_up():
    first = {"a": run((2, 3)), "b": run((3, 3), start=1), "c": run()}
    plan = join_jobs([first, {"d": run((1, 2), start=60)}])
    assert plan.pauses == [(2, 5), (12, 2)]
    checks = plan.with_limits("downtime <= 5s", "a.downtime <= 5s", "c.downtime == 0").limits
    assert [(check.value, check.holds) for check in checks] == [(7, False), (3, True), (0, True)]
    assert plan.between(6, 13).pauses == [(0, 1), (6, 1)]


def test_repeats_add_up():
    pooled = pool_runs([run((2, 3)), run(start=50), run((8, 4), start=100)])
    assert pooled.pauses == [(2, 3), (28, 2)]
    assert pooled.between(20, 30).pauses == [(8, 2)]
    assert pooled.to_frame("run")["downtime"].tolist() == [3, 0, 2]


def test_a_cluster_is_down_while_any_host_is():
    hosts = {"a": run((2, 3)), "b": run((4, 2)), "c": run()}
    merger = Merger([outline(host) for host in hosts.values()])
    for name, host in hosts.items():
        merger.add(name, replace(host, approach=host))
    whole = merger.result()
    assert whole.pauses == whole.approach.pauses == [(2, 4)]
    assert whole.to_frame()["downtime"].tolist() == [4, 3, 2, 0]


def test_an_unknown_downtime_stays_unknown_in_every_whole_and_part():
    suspended = run(details={"unobserved_seconds": 2.0})
    for whole in (suspended, pool_runs([run(), suspended]), join_jobs([{"a": suspended}])):
        assert math.isnan(whole.downtime)
        assert math.isnan(whole.between(0, 5).downtime)
        with pytest.raises(sb.Refused, match="itself stalled"):
            whole.require("downtime <= 1h")


def test_a_saved_result_keeps_all_of_its_pauses(tmp_path):
    many = [
        {"time": (NOON + timedelta(seconds=n)).isoformat(), "seconds": 0.5} for n in range(2000)
    ]
    result = run(details={**CURRENT, "stalls": many})
    result = replace(result, timeline=replace(result.timeline, edges=np.arange(11) * 200.0))
    result.save(tmp_path / "saved")
    assert json.loads((tmp_path / "saved").read_text())["downtime"] == 1000
    assert sb.load(tmp_path / "saved").downtime == 1000
    assert math.isnan(replace(result, details={"stalls": many[:1024]}).downtime)


@pytest.mark.parametrize(("fails", "listed"), [(False, True), (False, False), (True, False)])
def test_a_result_of_an_earlier_release(tmp_path, fails, listed):
    """The first listed no pauses, and the second only hangs."""
    saved = to_json(run((2, 3), details={}, fails=fails, listed=listed))
    saved.pop("downtime", None)
    (tmp_path / "old").write_text(json.dumps(saved))
    assert sb.load(tmp_path / "old").pauses == [(2, 3)]


@pytest.mark.parametrize("name", ["result", "plan", "cluster", "store"])
def test_a_healthy_stored_result_has_none(name):
    assert sb.load(ROOT / f"tests/stored/format-1/{name}.json").downtime == 0


def test_an_imported_report_lacks_it(peer, disk_dir):
    options = ["--name=a", f"--directory={disk_dir}", "--size=64k", "--output-format=json"]
    subprocess.run([peer("fio"), *options, f"--output={disk_dir}/report"], check=True)
    imported = sb.load(disk_dir / "report")
    assert math.isnan(imported.downtime)
    for limit in ("downtime <= 1h", "a.downtime <= 1h"):
        with pytest.raises(sb.Refused, match="imported report lacks it"):
            imported.require(limit)


def test_what_it_can_not_be_asked(cli):
    with pytest.raises(sb.Refused, match="only a whole job"):
        run().require("read.downtime <= 1s")
    with pytest.raises(sb.Refused, match="needs a unit"):
        run().require("downtime <= 5")
    with pytest.raises(sb.Refused, match="no ratio"):
        sb.compare(run(), run(), metrics="downtime")
    done = cli("block", "nowhere", "--engine=null", "--require=read.downtime<1s")
    assert (done.returncode, done.stdout) == (2, "")


@pytest.mark.parametrize("by", ["op", "run", "time", "second"])
def test_rows_have_it_only_where_it_is_not_zero(tmp_path, by):
    assert "downtime" not in run().to_frame(by)
    result = join_jobs([{"a": run((2, 3))}])
    assert result.to_frame(by)["downtime"].sum() == 3
    assert result.to_frame(by, series="a.read")["downtime"].sum() == 3
    result.to_csv(tmp_path / "rows.csv", by)
    assert '"downtime"' in (tmp_path / "rows.csv").read_text()


@pytest.mark.parametrize("kind", ["iops", "throughput", "latency", "heatmap"])
def test_a_plot_shades_each_pause_and_names_the_errors(kind):
    result = run((2, 3), (7, 1), fails=True).with_limits("downtime <= 5s")
    ax = result.plot(kind, ax=Figure().add_subplot())
    shaded = [(p.get_x(), p.get_width()) for p in ax.patches]
    assert shaded == [(2, 3), (7, 1)]
    assert "400 errors; downtime 4 s" in [text.get_text() for text in ax.texts]
    assert "limit" not in ax.get_legend_handles_labels()[1]


def test_bars_of_downtime():
    for result, widths in [
        (run((2, 3)), [3]),
        (join_jobs([{"a": run((2, 3)), "b": run()}]), [3, 0]),
    ]:
        ax = result.plot(metric="downtime", ax=Figure().add_subplot())
        assert [bar.get_width() for bar in ax.patches] == widths
        assert ax.get_title("left") == "Downtime by job"


def test_no_headline_hides_errors(tmp_path, cli):
    result = run((2, 3), fails=True)
    result.save(tmp_path / "saved")
    sb.report(result, tmp_path / "page.md")
    texts = [repr(result), result._repr_html_(), (tmp_path / "page.md").read_text()]
    for text in [*texts, cli("show", tmp_path / "saved").stdout.split("ops/s")[0]]:
        assert "300 errors" in text
        assert "downtime 3 s" in text
    assert "300 errors" in str(sb.compare(run(), result))
    assert "300 errors" in repr(result["read"])
    assert "300 errors" in repr(join_jobs([{"a": result}, {"b": run(start=20)}]))
