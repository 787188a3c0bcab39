"""What a sweep says, on runs whose figures are known."""

import json

import pytest
from explore.made_sweeps import DEPTHS, depth_sweep, search_of, sweep_of, two_options
from gates.made_results import made, track

import storbench as sb
from storbench.sweeps.sweep import Point


@pytest.mark.parametrize("lanes", [1, 4, 32])
@pytest.mark.parametrize("depths", [DEPTHS, DEPTHS[::-1]])
def test_the_knee_is_where_the_device_saturates(lanes, depths):
    assert depth_sweep(depths, lanes).knee.workload["queue_depth"] == lanes


def test_the_knee_of_a_gradual_curve_is_where_it_levels_off():
    rates = {1: 1270, 2: 1990, 4: 2760, 8: 3770, 16: 4960, 32: 5720, 64: 5810, 128: 5980}
    runs = {depth: made(rate, latency=depth / rate) for depth, rate in rates.items()}
    assert sweep_of(runs).knee is runs[32]


def test_a_curve_that_has_not_bent_has_no_knee():
    straight = depth_sweep(lanes=1000)
    assert straight.knee is None
    assert "No knee in this range" in str(straight)
    assert depth_sweep(depths=(8, 64)).knee is None


def test_an_invalid_run_is_never_the_knee_or_the_best():
    runs = {1: made(1000), 2: made(2000), 4: made(900_000, findings=["cached"]), 8: made(1500)}
    sweep = sweep_of(runs)
    assert sweep.knee is sweep.best() is runs[2]
    assert sweep.best(accept="cached") is runs[4]
    assert str(sweep).startswith("INVALID cached: queue_depth=4: ")


def test_each_curve_has_its_own_knee():
    sweep = two_options()
    assert [knee.options["queue_depth"] for knee in sweep.knees] == [16, 4]
    assert sweep.select(block_size="64k").knee.workload["queue_depth"] == 4
    with pytest.raises(sb.Refused, match="2 curves"):
        _ = sweep.knee
    with pytest.raises(sb.Refused, match="use one of 4 KiB, 64 KiB"):
        sweep.select(block_size="8k")


def test_best_follows_the_metrics_direction_and_the_limits():
    sweep = sweep_of({1: made(1000, 0.001), 4: made(3000, 0.0015), 16: made(4000, 0.004)})
    assert sweep.best().iops == 4000
    assert sweep.best("iops", where="p99 <= 2ms").iops == 3000
    assert sweep.best("p99").iops == 1000
    assert sweep.best("p99", where=["iops >= 2k", "max < 1s"]).iops == 3000
    with pytest.raises(AssertionError, match=r"no run .* meets p99 <= 1us"):
        sweep.best(where="p99 <= 1us")


def test_best_passes_over_runs_without_the_series_unless_none_has_it():
    sweep = sweep_of({"read": made(9), "write": made(series={"write": track(5)})}, "pattern")
    assert sweep.best("write.iops").iops == 5
    with pytest.raises(sb.Refused, match="no sync ran"):
        sweep.best(where="sync.p99 < 1s")


def test_require_names_each_run_that_falls_short_and_needs_a_whole_sweep():
    assert depth_sweep().require("iops >= 1k")
    with pytest.raises(AssertionError, match=r"(?s)queue_depth=1: .*queue_depth=2: "):
        depth_sweep().require("iops >= 3k")
    with pytest.raises(AssertionError, match="cut short"):
        sweep_of({1: made()}, status="interrupted", reason="cut short").require()


def test_a_default_that_changed_with_the_swept_option_gets_a_column():
    runs = {1: made(workload={"engine": "io_uring"}), 512: made(workload={"engine": "libaio"})}
    rows = [line.split()[:2] for line in str(sweep_of(runs)).splitlines()[1:]]
    assert rows == [["queue_depth", "engine"], ["1", "io_uring"], ["512", "libaio"]]


def test_sizes_that_round_alike_keep_their_own_labels():
    sweep = sweep_of({4096: made(), 4100: made()}, "block_size")
    assert [point.label for point in sweep.points] == ["block_size=4 KiB", "block_size=4,100 B"]


@pytest.mark.parametrize("sweep", [two_options(), search_of(*[(500.0, made(500))] * 2)])
def test_a_saved_sweep_loads_as_it_was(sweep, tmp_path):
    sweep.save(tmp_path / "sweep.json")
    loaded = sb.load(tmp_path / "sweep.json")
    assert type(loaded) is type(sweep)
    assert str(loaded) == str(sweep)
    assert loaded.to_frame().equals(sweep.to_frame())


@pytest.mark.parametrize(
    "damage", [{"points": [{}]}, {"swept": ["other"]}, {"format": 9}, {"limits": ["fast"]}]
)
def test_a_damaged_file_is_refused(damage, tmp_path):
    depth_sweep().save(file := tmp_path / "sweep.json")
    file.write_text(json.dumps(json.loads(file.read_text()) | damage))
    with pytest.raises(sb.Refused, match=r"sweep\.json"):
        sb.load(file)


@pytest.mark.parametrize(
    ("heaviest", "bent"),
    [
        (made(8000, status="interrupted"), False),
        (made(8000, findings=["cached"]), False),
        (made(4000, findings=["rate-missed"]), True),
        (made(4000, findings=["errors"], status="failed"), True),
    ],
)
def test_a_straight_curve_ends_in_a_knee_only_if_the_next_load_was_too_much(heaviest, bent):
    runs = {1: made(1000), 2: made(2000), 4: made(4000), 8: heaviest}
    assert sweep_of(runs).knee is (runs[4] if bent else None)


@pytest.mark.parametrize("write", ["save", "to_csv"])
def test_a_sweep_is_never_written_over_a_file_that_it_measured(write, tmp_path):
    paths = [tmp_path / name for name in "ab"]
    sweep = sweep_of({str(p): made(workload={"path": str(p)}) for p in paths}, "path")
    for path in paths:
        path.write_text("precious")
        with pytest.raises(sb.Refused, match="uses that file"):
            getattr(sweep, write)(path)
        assert path.read_text() == "precious"


def test_a_value_that_was_swept_twice_keeps_the_findings_of_both_runs():
    points = (*sweep_of({4: made(findings=["cached"])}).points, *sweep_of({4: made()}).points)
    sweep = sb.Sweep(swept=("queue_depth",), points=points)
    assert [finding.code for finding in sweep.findings] == ["cached"]


def test_select_takes_each_value_that_its_refusal_offers():
    mix = [[4096, 50], [65536, 50]]
    points = tuple(Point({"block_size": size}, made()) for size in (4096, mix))
    sweep = sb.Sweep(swept=("block_size",), points=points)
    with pytest.raises(sb.Refused, match="use one of 4 KiB, 4 KiB=50,64 KiB=50"):
        sweep.select(block_size="large")
    assert sweep.select(block_size="4 KiB=50,64 KiB=50").points == points[1:]
    assert len(sweep_of({100: made(), None: made()}, "rate").select(rate="flat out")) == 1


def test_where_may_be_none_but_no_bare_number():
    sweep = depth_sweep()
    assert sweep.best(where=None) is sweep.best()
    with pytest.raises(sb.Refused, match="is not a limit"):
        sweep.best(where=0.002)


def test_a_run_too_short_for_a_percentile_is_never_the_best_by_it():
    sweep = sweep_of({1: made(999, 0.0001), 4: made(1000, 0.001), 16: made(4000, 0.004)})
    assert sweep.best("p99").ops == sweep.best("mean", where="p99 <= 2ms").ops == 1000
    assert sweep.best("p50").ops == sweep.best("p99", accept="too-short").ops == 999
    with pytest.raises(AssertionError, match=r"too-short; at best, p99\.9 rests on 1,000"):
        sweep.best(where="p99.9 <= 2ms")


def test_a_knee_is_neither_found_nor_quoted_from_too_few_operations():
    def curve(scale):
        return sweep_of({d: made(min(d, 2) * scale, d / min(d, 2)) for d in (1, 2, 4, 8)})

    assert curve(9).knee is None
    assert "Knee at queue_depth=2: 200 ops/s, 800 KiB/s, mean 1 s." in str(curve(100))
    assert "Knee at queue_depth=2: 1k ops/s, 3.91 MiB/s, p99 1 s." in str(curve(500))
