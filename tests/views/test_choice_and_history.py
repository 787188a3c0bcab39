"""The report of several results: as candidates, and by date."""

import base64
import csv
import re
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import pytest
from explore.made_sweeps import depth_sweep
from gates.made_results import made, repeated, track
from markdown_it import MarkdownIt
from views.test_pages import AWKWARD, Page

import storbench as sb
from storbench.gates.file import Gate, Gates
from storbench.results.result import join_jobs, pool_runs

STORED = Path(__file__).parents[1] / "stored"
READS = {"pattern": "randread", "block_size": 4096, "queue_depth": 32}


def reads(rate, latency=0.001, /, *, findings=(), details=None, **options):
    return made(rate, latency, workload=READS | options, findings=findings, details=details or {})


def night(day, rate, **fields):
    started = datetime(2026, 3, day, 2, tzinfo=UTC)
    return replace(reads(rate, **fields), started=started).with_limits("iops >= 700")


@pytest.fixture
def page(tmp_path):
    """The lines of the Markdown, without emphasis or escapes."""

    def write(shown, **options):
        sb.report(shown, tmp_path / "page.md", **options)
        text = (tmp_path / "page.md").read_text(encoding="utf-8")
        return [line for line in re.sub(r"\*\*|\\", "", text).splitlines() if line][1:]

    return write


def row(lines, start):
    return next(line for line in lines if line.startswith(f"| {start}"))[2:-2].split(" | ")


def volume(read, write, latency):
    jobs = {
        "random-read": reads(read),
        "large": made(series={"write": track(write, size=2**20)}, workload={"pattern": "write"}),
        "single": reads(1 / latency, latency, queue_depth=1),
    }
    return join_jobs([{name: job} for name, job in jobs.items()]).with_limits(
        "random-read.iops >= 2000"
    )


@pytest.mark.parametrize("title", ["- a", "+ a", "1. a", "12) a", "  - a", "     a", "-", "1."])
@pytest.mark.parametrize("rate", [1000, 3000])
def test_a_title_starts_no_list_or_code_in_markdown(title, rate, tmp_path):
    def rendered(title):
        candidates = {title: volume(rate, 100, 0.002), "other": volume(3000, 100, 0.002)}
        sb.report(candidates, tmp_path / "page.md")
        return MarkdownIt().enable("table").render((tmp_path / "page.md").read_text())

    page = rendered(title)
    assert re.findall(r"<\w+", page) == re.findall(r"<\w+", rendered("a"))
    assert f">{title.strip()} {'fails' if rate < 2000 else 'and other'}" in page


def test_candidates_are_columns_and_each_job_has_its_own_metric_and_best(page):
    volumes = {"a": (3000, 100, 0.002), "b": (1000, 200, 0.002), "c": (5000, 199, 0.001)}
    lines = page({name: volume(*rates) for name, rates in volumes.items()})
    assert lines[0] == "a and c meet every limit."
    assert lines[1] == "b fails: random-read.iops is 1,000, and must be >= 2000."
    assert row(lines, " | a")[1:] == ["a", "b", "c"]
    assert row(lines, "random-read: ops/s")[1:] == ["3,000", "1,000 (fails)", "5,000 (best)"]
    assert row(lines, "large: throughput")[1] == "100 MiB/s"
    assert ["(tied)" in cell for cell in row(lines, "large")[1:]] == [False, True, True]
    assert ["(best)" in cell for cell in row(lines, "single: mean latency")[1:]] == [
        False,
        False,
        True,
    ]


@pytest.mark.parametrize("finding", ["cached", "null-engine"])
def test_an_invalid_candidate_is_never_best(page, finding):
    lines = page({"a": reads(9e5, findings=[finding]), "b": reads(2000), "c": reads(1000)})
    assert row(lines, "randread")[1:] == ["900,000 (invalid)", "2,000 (best)", "1,000"]
    assert lines[1].startswith("a is invalid: ")


def one_run_of(rates):
    return replace(repeated(rates, workload=READS), runs=())


@pytest.mark.parametrize("run", [one_run_of, lambda rates: pool_runs(list(map(reads, rates)))])
def test_a_lead_within_the_noise_is_no_win(page, run):
    steady, noisy = np.array([1000, 1005] * 3), np.array([600, 1400] * 3)
    for rates, factor, is_win in [
        (steady, 1.15, True),
        (noisy, 1.15, False),
        (steady, 1.03, False),
    ]:
        cells = row(page({"a": run(rates), "b": run(rates * factor)}), "randread")
        assert cells[2].endswith("(best)") == is_win


def test_where_the_noise_is_unknown_only_a_wide_lead_wins(page):
    assert row(page({"a": reads(1000), "b": reads(1200)}), "randread")[2] == "1,200"
    assert row(page({"a": reads(1000), "b": reads(1300)}), "randread")[2] == "1,300 (best)"
    paced = {"a": reads(100, 0.003, rate=100), "b": reads(100, 0.002, rate=100)}
    assert "(best)" not in row(page(paced), "randread, 4 KiB, at 100/s: p99")[2]


def test_a_rate_that_did_not_last_is_not_best(page):
    burst = reads(9000).with_limits("iops >= 2000")
    burst = replace(burst, limits=(replace(burst.limits[0], breach="fell to 500"),))
    lines = page({"burst": burst, "steady": reads(3000).with_limits("iops >= 2000")})
    assert row(lines, "randread")[1:] == ["9,000 (fails)", "3,000"]


def test_different_loads_and_limits_are_not_passed_off_as_alike(page):
    small, large = reads(9000), reads(1000, block_size=16384)
    lines = page({"a": small.with_limits("iops > 1"), "b": large.with_limits("iops > 2")})
    assert row(lines, "randread, 4 KiB")[1:] == ["9,000", "not run"]
    assert row(lines, "randread, 16 KiB")[1:] == ["not run", "1,000"]
    assert "different limits" in lines[1]
    assert "nothing is compared" in lines[2]


def test_the_command_names_candidates_by_title_or_file_and_prints_the_answer(cli, tmp_path):
    titles = {"a": AWKWARD, "b": "twin", "c": "twin", "d": ""}
    for name, title in titles.items():
        reads(1000, details={"title": title}).with_limits("iops > 1").save(
            tmp_path / f"{name}.json"
        )
    files = (f"{name}.json" for name in titles)
    done = cli("report", *files, "-o", "page.md", cwd=tmp_path, env={"COLUMNS": "200"})
    names = f"{AWKWARD}, twin (b.json), twin (c.json) and d.json"
    assert done.stdout.startswith(f"{names} meet every limit.\n")


def charts(path):
    """The text in each, by its title."""
    images = Page(path.read_text(encoding="utf-8")).images
    return {i["alt"]: base64.b64decode(i["src"].partition(",")[2]).decode() for i in images}


def test_a_job_has_one_chart_and_a_title_stays_text(tmp_path):
    candidates = [reads(1000, details={"title": AWKWARD}), reads(2000)]
    summary = sb.report(candidates, tmp_path / "page.html")
    assert "2,000 (best)" in charts(tmp_path / "page.html")["randread, 4 KiB: ops/s"]
    assert AWKWARD in Page(summary._repr_html_()).text


def ten_nights():
    runs = [night(day, 1000 if day < 6 else 800) for day in range(1, 11)]
    runs[2], runs[7] = night(3, 300), night(8, 90_000, findings=["cached"], direct=False)
    return runs[::-1]


def test_a_history_keeps_bad_nights_and_dates_the_change(page, tmp_path):
    lines = page(ten_nights(), trend=True)
    assert lines[0] == "2 of 10 runs failed or were invalid: 1 failed and 1 invalid."
    assert lines[1].startswith("ops/s fell 20% on 2026-03-06, from 1,000 to 800")
    assert row(lines, "2026-03-03")[2:] == ["fail", "iops is 300, and must be >= 700"]
    assert row(lines, "2026-03-08")[2] == "invalid"
    sb.report(ten_nights(), tmp_path / "page.html", trend=True)
    [chart] = charts(tmp_path / "page.html").values()
    for words in ("missed the limit", "invalid run", "limit", "lasting change", "2026-03-10"):
        assert f">{words}" in chart


def test_the_csv_of_a_history_has_every_date(cli, tmp_path):
    crashed = made(0, status="failed", reason="no disk", started=night(11, 1).started)
    for number, result in enumerate([*ten_nights(), crashed]):
        result.save(tmp_path / f"{number}.json")
    cli("report", "--trend", *tmp_path.glob("*.json"), "-o", tmp_path / "trend.csv", check=True)
    rows = list(csv.DictReader((tmp_path / "trend.csv").read_text().splitlines()))
    assert [datetime.fromisoformat(row["date"]).day for row in rows] == list(range(1, 12))
    wrong = {row["date"][8:10]: row["verdict"] for row in rows if row["verdict"] != "pass"}
    assert wrong == {"03": "fail", "08": "invalid", "11": "invalid"}
    assert [row["date"][8:10] for row in rows if row["change_began"] == "True"] == ["06"]


def test_a_new_load_invalid_nights_and_copies_are_no_change(page):
    old = [night(day, 2000) for day in range(1, 7)]
    for later in (
        [night(day, 1000, block_size=8192) for day in range(7, 11)],
        [night(day, 9000, findings=["cached"]) for day in range(7, 11)],
        [night(7, 1000)] * 4,
    ):
        assert page(old + later, trend=True)[1] == "No lasting change was found."


def test_a_history_of_different_targets_says_so(page):
    same = [night(day, 1000, path="/mnt/a") for day in (1, 2)]
    assert not any("different targets" in line for line in page(same, trend=True))
    assert page([*same, night(3, 1000, path="/mnt/b")], trend=True)[2].endswith(
        "/mnt/a and /mnt/b."
    )


def test_sessions_that_measured_nothing_are_counted(page):
    stored = sb.load(STORED / "387a3c6/gates.json")
    broken = Gates((Gate("t.py::test_disk", "error", (), None, ("no such disk",), None),))
    lines = page({"broken": broken, "empty": Gates(()), "stored": stored}, trend=True)
    assert "2 ended in an error" in lines[0]
    assert row(lines, "unknown | broken")[2:] == ["error", "test_disk: no such disk"]


def test_a_limit_on_one_job_of_a_tests_plan_stays_with_that_job(page):
    plan = join_jobs([{"a": reads(1000), "b": reads(3000)}])
    checks = plan.jobs["b"].with_limits("iops >= 2500").limits
    lines = page([Gates((Gate("t", "pass", checks, None, (), plan),))], trend=True)
    assert row(lines, "t: b")[1:3] == [">= 2500", "3,000"]
    assert row(lines, "t: a")[1:3] == ["", "1,000"]


def test_a_plan_that_ended_before_its_jobs_adds_no_metric(page):
    whole = volume(3000, 100, 0.002)
    early = sb.Result(workload=whole.workload, status="interrupted", reason="interrupted")
    lines = page([whole, early.with_limits("random-read.iops >= 2000")], trend=True)
    assert lines[0] == "1 of 2 runs failed or was invalid: 1 invalid."
    assert sum(">= 2000" in line for line in lines) == 1


def test_a_sweep_has_no_place_in_a_trend(page):
    with pytest.raises(sb.Refused, match="depths is neither a result nor"):
        page({"depths": depth_sweep(), "one": reads(1000)}, trend=True)


@pytest.mark.parametrize("suffix", ["md", pytest.param("html", marks=pytest.mark.full)])
@pytest.mark.parametrize("trend", [False, True])
def test_the_releases_files_and_other_tools_reports_share_a_page(tmp_path, trend, suffix):
    names = ("plan", "store", "cluster", "result", "qualification", "files", "steady", "gates")
    paths = [path for name in names for path in STORED.glob(f"*/{name}.json")]
    paths += STORED.glob("reports/fio-*.json")
    named = {f"{path.parent.name} {path.stem}": sb.load(path) for path in paths}
    summary = sb.report(named, tmp_path / f"page.{suffix}", trend=trend)
    text = Page(summary._repr_html_()).text
    assert all(name in text for name in named if trend or "gates" not in name)
    assert not re.search(r"\b(nan|inf|None)\b", text)


def test_a_hundred_results(page):
    start = night(1, 1000).started
    runs = {
        f"r{day}": replace(night(1, 1000 + 500 * (day >= 99)), started=start + timedelta(day))
        for day in range(100)
    }
    lines = page(runs)
    assert lines[0] == "All candidates meet every limit."
    assert sum(line.count("(best)") for line in lines) == 1
    assert page(runs, trend=True)[1] == "No lasting change was found."


def test_a_night_on_which_no_test_could_run_has_its_date(pytester, page):
    pytester.makepyfile(
        "import storbench as sb\n"
        "def test_disk(storage_benchmark):\n"
        "    storage_benchmark(sb.Block('missing/directory/file'))\n"
    )
    pytester.runpytest("--storbench-json=night.json").assert_outcomes(failed=1)
    session = sb.load(pytester.path / "night.json")
    assert abs(datetime.now(UTC) - session.written) < timedelta(hours=1)
    assert row(page([session], trend=True), f"{session.written:%Y-%m-%d}")[2] == "error"


def test_a_pass_says_what_could_not_be_checked(page):
    unseen = {"unknown": {"cached": "The device has no counters."}}
    runs = {"a": night(1, 900, details=unseen), "b": night(2, 900)}
    assert page(runs)[:2] == ["a and b meet every limit.", "Unknown whether cached: a."]
    assert "Unknown whether cached: a." in page(runs, trend=True)[:3]
