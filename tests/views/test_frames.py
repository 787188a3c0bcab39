import csv
import math

import pytest
from explore.made_sweeps import depth_sweep, sweep_of
from gates.made_results import made, repeated, track

import storbench as sb
from storbench.results.result import join_jobs


def read_csv(path):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def test_a_result_has_rows_by_operation_run_and_time():
    mixed = made(series={"read": track(300), "write": track(100, 0.002)}, findings=["cached"])
    frame = mixed.to_frame()
    assert list(frame.columns[:3]) == ["name", "valid", "findings"]
    assert frame.set_index("name").iops.to_dict() == {"read": 300, "write": 100, "total": 400}
    assert (frame.p99[1], frame.valid[0], frame.findings[0]) == (0.002, False, "cached")
    twice = repeated([10, 20])
    assert twice.to_frame("run").iops.tolist() == [10, 20]
    assert twice.to_frame("time")[["time", "ops"]].to_numpy().tolist() == [[0.5, 10], [1.5, 20]]
    with pytest.raises(sb.Refused, match="did you mean run"):
        twice.to_frame("runs")


def test_a_sweep_has_a_row_a_run():
    frame = depth_sweep((1, 2, 4), invalid=[2]).to_frame()
    assert frame[["queue_depth", "valid", "iops"]].to_numpy().tolist() == [
        [1, True, 1000],
        [2, False, 2000],
        [4, True, 4000],
    ]


def test_an_option_is_not_overwritten_by_the_figure_of_its_name():
    frame = sweep_of({5: made(7)}, "ops").to_frame()
    assert (frame.ops_option[0], frame.ops[0]) == (5, 7)


def test_a_comparison_has_a_row_a_metric():
    frame = sb.compare(made(100), made(50), metrics=["iops", "p50"]).to_frame()
    assert frame.change.tolist() == pytest.approx([-0.5, 0])
    assert math.isnan(frame.low[0])
    assert sb.compare(made(findings=["cached"]), made()).to_frame().verdict.tolist() == ["fail"]


@pytest.mark.parametrize("name", ["=1+1", "+1", "-1", "@SUM(A1)", "\t=1", " =1", '=A1,"x"\r\n=2'])
def test_names_are_no_formulas_in_csv(tmp_path, name):
    join_jobs([{"plain": made(), name: made(5)}]).to_csv(tmp_path / "jobs.csv")
    sweep_of({name: made(5)}, "path").to_csv(tmp_path / "paths.csv")
    assert read_csv(tmp_path / "jobs.csv")[1]["name"] == f"'{name.lstrip()} read"
    (row,) = read_csv(tmp_path / "paths.csv")
    assert (row["path"], float(row["iops"])) == ("'" + name, 5)


def test_report_writes_the_figures_of_all_files_as_csv(cli, tmp_path):
    made(5).save(tmp_path / "=one.json")
    depth_sweep((1, 2)).save(tmp_path / "two.json")
    assert cli("report", "=one.json", "two.json", "-o", "all.csv", cwd=tmp_path).returncode == 0
    rows = read_csv(tmp_path / "all.csv")
    assert [(row["file"], row["queue_depth"], float(row["iops"])) for row in rows] == [
        ("'=one.json", "", 5),
        ("two.json", "1", 1000),
        ("two.json", "2", 2000),
    ]
