"""Limits as part of a result: saved with it, and first in every view."""

import csv
import json
import re

import pytest
from explore.made_sweeps import sweep_of
from made_results import made, track

import storbench as sb
from storbench.base.findings import finding
from storbench.results.checks import with_run_findings
from storbench.results.measurement import ThreadUsage
from storbench.results.result import join_jobs, pool_runs

LIMITS = ("iops >= 75k", "throughput >= 500MB/s", "p99 <= 2ms")


@pytest.mark.parametrize(
    ("result", "limits", "verdict"),
    [
        (made(), (), None),
        (made(), LIMITS[:1], "pass"),
        (made(), LIMITS, "fail"),
        (made(findings=["cached"]), LIMITS[:1], "invalid"),
        (made(findings=["null-engine"]), LIMITS[:1], "invalid"),
        (made(0, status="failed"), LIMITS, "invalid"),
        (made(findings=["cached"], workload={"accept": ["cached"]}), LIMITS[:1], "pass"),
    ],
)
def test_the_verdict_survives_a_save(tmp_path, result, limits, verdict):
    result.with_limits(*limits).save(tmp_path / "result.json")
    assert json.loads((tmp_path / "result.json").read_text()).get("verdict") == verdict
    loaded = sb.load(tmp_path / "result.json")
    assert (loaded.verdict, [check.limit for check in loaded.limits]) == (verdict, list(limits))
    assert result.verdict is None


def test_each_limit_has_its_outcome_and_require_enforces_it():
    result = made().with_limits(*LIMITS[:2]).with_limits(*LIMITS[1:])
    outcomes = [(check.value, check.bound, check.holds) for check in result.limits]
    assert outcomes == [(100_000, 75_000, True), (409.6e6, 500e6, False), (0.001, 0.002, True)]
    with pytest.raises(AssertionError, match="FAIL  throughput >= 500MB/s: 410 MB/s"):
        result.require()
    with pytest.raises(sb.Refused, match="no write ran"):
        result.with_limits("write.p99 < 1ms")


def test_a_saved_verdict_that_was_edited_is_not_believed(tmp_path):
    made().with_limits(*LIMITS).save(path := tmp_path / "result.json")
    path.write_text(path.read_text().replace('"fail"', '"pass"').replace("false", "true"))
    assert sb.load(path).verdict == "fail"


def test_a_stored_result_keeps_its_verdict_under_newer_rules(tmp_path):
    made().with_limits("iops >= 1M").save(path := tmp_path / "result.json")
    bound = {"code": "client-bound", "invalidates": False, "message": "Busy.", "accepted": False}
    path.write_text(json.dumps(json.loads(path.read_text()) | {"findings": [bound]}))
    assert sb.load(path).verdict == "fail"
    assert sb.load(path).with_limits("iops >= 2M").verdict == "invalid"


@pytest.mark.parametrize(
    ("limit", "accept", "verdict"),
    [
        ("iops >= 1M", [], "invalid"),
        ("read.throughput > 1GB/s", [], "invalid"),
        ("iops >= 1M", ["client-bound"], "fail"),
        ("iops >= 1k", [], "pass"),
        ("p99 < 1us", [], "fail"),
    ],
)
def test_a_rate_that_a_busy_client_missed_is_not_the_storages_fault(limit, accept, verdict):
    result = made(findings=["client-bound"], workload={"accept": accept}).with_limits(limit)
    assert (result.verdict, result.valid) == (verdict, verdict != "invalid")
    assert [finding.code for finding in result.findings] == ["client-bound"]


@pytest.mark.parametrize(
    ("limit", "verdict"),
    [
        ("iops >= 60k", "invalid"),
        ("iops >= 50k", "pass"),
        ("iops >= 200k", "fail"),
        ("read.mean <= 1.5ms", "invalid"),
        ("mean <= 2ms", "pass"),
        ("errors == 0", "pass"),
    ],
)
def test_zeros_invalidate_a_pass_that_they_could_have_made(limit, verdict):
    assert made(details={"zero_reads": 0.45}).with_limits(limit).verdict == verdict


def test_a_sound_jobs_row_keeps_its_outcome_beside_an_invalid_one():
    plan = join_jobs([{"a": made(findings=["client-bound"])}, {"b": made()}, {"c": made()}])
    lines = str(plan.with_limits("a.iops > 1M", "b.iops > 1M", "c.iops > 1")).splitlines()
    assert lines[0].startswith("INVALID")
    assert [line.split()[-1] for line in lines[2:5]] == ["invalid", "fail", "pass"]


def test_a_pass_says_what_could_not_be_checked():
    result = made(details={"unknown": {"cached": "Nothing counts its I/O."}})
    answer = str(result.with_limits("iops > 1")).splitlines()[0]
    assert answer == "PASS: 1 limit met; unknown whether cached"


def test_a_plans_finding_keeps_each_jobs_figure_and_gives_its_advice_once():
    def capped(rate):
        return made().with_findings([finding("capped", f"Flat at {rate}. Advice.")])

    plan = join_jobs([{"reads": capped(5000)}, {"writes": capped(1500)}, {"mix": capped(1500)}])
    assert [found.message for found in plan.findings] == [
        "reads: Flat at 5000. writes, mix: Flat at 1500. Advice."
    ]


@pytest.mark.parametrize(("run_delay", "advises_threads"), [(0.0, True), (0.95, False)])
def test_a_starved_client_is_not_told_to_add_threads(run_delay, advises_threads):
    thread = ThreadUsage(1, 0.01, 0.01, 0, 1000, 0, 0, 0, 0, 0, run_delay=run_delay)
    result = with_run_findings(made(1000, workload={"queue_depth": 32}, threads=(thread,)))
    assert "depth-not-reached" in [found.code for found in result.findings]
    assert ("`threads`" in str(result.findings)) == advises_threads


def test_the_null_engine_is_invalid_only_with_a_limit(cli, disk_dir):
    job = ["block", disk_dir, "--engine=null", "--duration=0.1", "--save=-"]
    for limits, status, verdict in [([], 0, None), (["--require=iops>=1"], 3, "invalid")]:
        done = cli(*job, *limits)
        (saved := disk_dir / "saved.json").write_text(done.stdout)
        result = sb.load(saved)
        assert (done.returncode, result.verdict, result.valid) == (status, verdict, not limits)


@pytest.mark.parametrize(
    ("limit", "shown"),
    [
        ("throughput >= 1GB/s", "0.41 GB/s"),
        ("throughput >= 100 MiB/s", "391 MiB/s"),
        ("mean < 500us", "1,000 us"),
        ("mean < 1h", "1 ms"),
        ("iops > 75k", "100,000"),
        ("error_rate < 1%", "0%"),
        ("mean > 0", "1 ms"),
    ],
)
def test_a_metric_is_shown_in_its_limits_unit(limit, shown):
    assert made().with_limits(limit).limits[0].measured == shown


def test_every_view_leads_with_the_verdict(tmp_path):
    result = made(findings=["reread"]).with_limits(*LIMITS)
    answer = "FAIL: 1 of 3 limits not met"
    assert str(result).splitlines()[:4] == [
        answer,
        "metric      measured       limit   difference  verdict",
        "iops         100,000      >= 75k  33.3% above  pass",
        "throughput  410 MB/s  >= 500MB/s  18.1% below  fail",
    ]
    sb.report(result, tmp_path / "page.html")
    sb.report(result, tmp_path / "page.md")
    pages = [(tmp_path / name).read_text() for name in ("page.html", "page.md")]
    for text in (result._repr_html_(), *pages):
        assert text.count(answer) == 1
        assert text.index(answer) < text.index("410 MB/s") < text.index("evidence of reread")
    result.to_csv(tmp_path / "rows.csv")
    assert next(csv.DictReader((tmp_path / "rows.csv").open()))["verdict"] == "fail"
    assert result.to_frame("limit")["holds"].tolist() == [True, False, True]


def test_stages_are_never_averaged(tmp_path):
    plan = join_jobs([{"fast": made(100_000)}, {"slow": made(1000)}])
    for limit in ("iops > 1", "read.throughput > 1B/s"):
        with pytest.raises(sb.Refused, match="name one of fast, slow"):
            plan.with_limits(limit)
    assert (
        plan.with_limits("slow.iops == 1k", "fast.read.iops > 9k", "errors == 0").verdict == "pass"
    )
    sb.report({"plan": plan, "other": made()}, tmp_path / "page.html")
    page = re.sub(r'src="[^"]*"', "", (tmp_path / "page.html").read_text())
    for text in (str(plan), repr(plan), page):
        assert not re.search(r"50,500|50\.5k", text)


def test_a_job_with_an_operations_name_does_not_stand_for_that_operation():
    plan = join_jobs([{"read": made(500)}, {"other": made(3000)}])
    with pytest.raises(sb.Refused, match=r"as in jobs\.read\.iops"):
        plan.with_limits("read.iops >= 1000")
    assert plan.with_limits("jobs.read.iops >= 1000").verdict == "fail"


def test_a_reports_csv_starts_with_the_limits(cli, tmp_path):
    made().with_limits(*LIMITS).save(tmp_path / "r.json")
    assert cli("report", tmp_path / "r.json", "-o", tmp_path / "r.csv").returncode == 0
    rows = list(csv.DictReader((tmp_path / "r.csv").read_text().splitlines()))
    assert [row["limit"] for row in rows] == [*LIMITS, ""]
    assert [row["holds"] for row in rows] == ["True", "False", "True", ""]


def syncing(rate=2000, **options):
    series = {"write": track(rate, 28e-6), "sync": track(rate, 6.4e-3, size=0)}
    return made(series=series, workload={"fdatasync": 1, **options})


def test_sweeps_plans_comparisons_and_verdicts_show_sync_latency_too():
    sweep = sweep_of({threads: syncing() for threads in (1, 2, 4)}, "threads")
    assert re.search(r"sync\.p99.*\n.* 6\.4 ms", str(sweep))
    plan = join_jobs([{"log": syncing()}, {"data": made()}])
    for ax, label in [
        (sweep.plot(), "sync.p99"),
        (plan.plot("percentiles"), "log (sync)"),
    ]:
        (line,) = (line for line in ax.lines if line.get_label() == label)
        assert max(line.get_ydata()) == pytest.approx(6.4e-3, rel=0.01)
    paced = pool_runs([syncing(rate=2000 + n, max_rate=2000) for n in range(3)])
    assert "sync.p50" in [str(change.metric) for change in sb.compare(paced, paced)]
    plain = pool_runs([made(workload={"max_rate": 2000})] * 3)
    for sides in ((plain, paced), (paced, plain)):
        assert [str(change.metric) for change in sb.compare(*sides)] == ["throughput", "p50"]
    assert "whose p99 is 6.4 ms" in str(syncing().with_limits("p99 < 1ms"))
    assert "whose p99" not in str(syncing().with_limits("p99 < 1ms", "sync.p99 < 9ms"))


def test_a_job_that_syncs_is_headed_by_its_sync_latency(tmp_path):
    result = syncing()
    assert re.search(r"(?m)^sync .*\nwrite ", str(result))
    assert "sync p99 6.4 ms" in repr(result)
    sb.report(result, tmp_path / "page.html")
    assert "<b>6.4 ms</b>p99 sync latency" in (tmp_path / "page.html").read_text()


def test_the_commands_save_and_show_what_require_found(cli, disk_dir):
    job = ["--size=4M", "--ops=200", "--accept=cached,other-io,client-stalled"]
    saved = disk_dir / "result.json"
    done = cli("block", disk_dir, *job, "--require=iops > 1", f"--save={saved}")
    assert (done.returncode, done.stdout.splitlines()[0]) == (0, "PASS: 1 limit met")
    done = cli("show", saved, "--require=iops > 1G")
    assert (done.returncode, done.stdout.splitlines()[0]) == (1, "FAIL: 1 of 2 limits not met")
    fio = ["fio", f"--directory={disk_dir}", "--size=1M", "--direct=1", job[-1], "--name=a"]
    assert "ok    a.iops > 1: " in cli(*fio, "--require=a.iops > 1").stderr
    done = cli(*fio, "--name=b", "--stonewall", "--require=iops > 1")
    assert (done.returncode, done.stdout) == (2, "")
    assert "name one of a, b" in done.stderr


def test_the_report_opens_with_the_failed_jobs_findings_and_keeps_the_rest_for_later(tmp_path):
    jobs = {"a": made(findings=["capped", "reread"]), "b": made(10, findings=["capped"])}
    plan = join_jobs([{name: job} for name, job in jobs.items()])
    sb.report(plan.with_limits("a.iops > 1k", "b.iops > 1k"), tmp_path / "page.html")
    first, _, later = (tmp_path / "page.html").read_text().partition("Other findings")
    assert re.findall(r">(\w+): evidence of (\w+)", first) == [("b", "capped")]
    assert re.findall(r">(\w+): evidence of (\w+)", later) == [("a", "reread")]
