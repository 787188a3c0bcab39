"""What a whole test's limits and outcome do to its verdict, its comparison and its baseline."""

import json
from pathlib import Path
from xml.etree import ElementTree

import pytest
from plugin_projects import FAILS, PASSES, stored

SAVE = ("--storbench-save=main", "--storbench-repeat=2")
COMPARE = ("--storbench-compare=main", "--storbench-repeat=2")
REPORTS = ("--storbench-json=out.json", "--storbench-markdown=out.md", "--junitxml=out.xml")
needs_subtests = pytest.mark.skipif(pytest.version_tuple < (9,), reason="needs pytest 9")

ENDINGS = """
def test_asserts(storage_benchmark, brief):
    storage_benchmark(brief).require("iops > 1")
    assert False

@pytest.fixture
def breaks(): yield; 1 / 0

def test_teardown(breaks, storage_benchmark, brief):
    storage_benchmark(brief).require("iops > 1")

@pytest.fixture
def late(storage_benchmark, brief):
    result = storage_benchmark(brief)
    yield
    result.require("iops > 1G")

def test_late_limit(late): pass

@pytest.mark.xfail
def test_xfail(storage_benchmark, brief): storage_benchmark(brief).require("iops > 1G")

@pytest.mark.xfail(strict=True)
def test_xpass(storage_benchmark, brief): storage_benchmark(brief).require("iops > 1")

def test_skips(storage_benchmark, brief): storage_benchmark(brief); pytest.skip()

def test_second_run(storage_benchmark, brief):
    storage_benchmark(brief).require("iops > 1")
    storage_benchmark(brief).require("iops > 1G")
"""

SUBTESTS = """
def test_limits(storage_benchmark, brief, subtests):
    result = storage_benchmark(brief)
    for limit in ("iops > 1", "iops > 1G", "p50 < 1h"):
        with subtests.test(limit):
            result.require(limit)

def test_optional(storage_benchmark, brief, subtests):
    with subtests.test():
        storage_benchmark(brief).require("iops > 1")
    with subtests.test():
        pytest.skip()
"""

LOG = """
@pytest.fixture
def log(brief): return brief.replace(pattern="write", ops=4, engine="sync", fdatasync=1)
"""


def reported(pytester):
    tests = stored(pytester.path / "out.json")
    return {t["id"].partition("::test_")[2]: (t["verdict"], t["outcome"]) for t in tests}


def set_figures(file, **latencies):
    """Every rate becomes far worse than any run's, as does each latency that is not given."""
    baseline = json.loads(file.read_text())
    for entry in baseline["tests"].values():
        for name in entry["figures"]:
            worse = 1e-30 if name.endswith(("iops", "throughput")) else 1e30
            entry["figures"][name] = [latencies.get(name.replace(".", "_"), worse)] * 2
    file.write_text(json.dumps(baseline))


def test_only_a_test_that_passes_is_saved_and_the_reports_say_how_each_ended(suite, pytester, main):
    done = suite(PASSES, FAILS, ENDINGS)(*SAVE, *REPORTS)
    assert list(stored(main)) == ["test_it.py::test_passes"]
    assert reported(pytester) == {
        "passes": ("pass", "passed"),
        "fails": ("fail", "failed"),
        "asserts": ("fail", "failed"),
        "teardown": ("fail", "failed"),
        "late_limit": ("fail", "failed"),
        "xfail": ("fail", "skipped"),
        "xpass": ("fail", "failed"),
        "skips": ("measured", "skipped"),
        "second_run": ("pass", "failed"),
        "second_run#2": ("fail", "failed"),
    }
    done.stdout.fnmatch_lines(["test_fails and 8 more: Not saved *", "saved 1 of 10 *"])


def test_a_failing_test_leaves_its_entry_as_it_was(suite, main):
    suite(PASSES)(*SAVE)
    before = main.read_text()
    run = suite(PASSES.replace("> 1", "> 1G"))
    run(*SAVE).assert_outcomes(failed=1)
    run("--storbench-compare=absent", *SAVE).assert_outcomes(failed=1)
    assert main.read_text() == before


def test_a_regression_is_not_saved_under_another_name(suite, main):
    run = suite(PASSES.replace("iops > 1", "p50 < 1h"))
    run(*SAVE)
    set_figures(main, p50=1e-30)
    run(*COMPARE, "--storbench-save=branch").assert_outcomes(failed=1)
    assert not main.with_stem("branch").exists()


def test_an_interrupted_test_is_reported_but_not_saved(suite, pytester, main):
    suite(PASSES + "; raise KeyboardInterrupt")(*SAVE, *REPORTS, no_reraise_ctrlc=True)
    assert reported(pytester) == {"passes": ("fail", "failed")}
    assert not main.exists()


@needs_subtests
@pytest.mark.parametrize("workers", ["-n0", "-n1"])
def test_a_limit_that_fails_in_a_later_subtest_fails_in_every_report(
    suite, pytester, main, workers
):
    done = suite(SUBTESTS)(workers, *SAVE, *REPORTS)
    assert reported(pytester) == {"limits": ("fail", "failed"), "optional": ("pass", "passed")}
    done.stdout.re_match_lines([r" +iops .* > 1G .* fail$", r" +p50 .* pass$"])
    assert "**fail**" in (pytester.path / "out.md").read_text()
    properties = ElementTree.parse(pytester.path / "out.xml").iter("property")
    verdicts = [p.get("value") for p in properties if p.get("name") == "storbench.verdict"]
    assert verdicts == ["fail", "pass"]
    assert list(stored(main)) == ["test_it.py::test_optional"]


def test_only_the_last_try_of_a_rerun_test_counts(suite, pytester, main):
    pytester.makeconftest("""
        from _pytest.runner import runtestprotocol

        def pytest_runtest_protocol(item, nextitem):
            for _ in range(2):
                runtestprotocol(item, nextitem=nextitem)
            return True
    """)
    suite("""
runs = [2, 1]
def test_flaky(storage_benchmark, brief):
    for _ in range(runs.pop(0)):
        storage_benchmark(brief).require("iops > 1")
    assert runs
""")(*SAVE, *REPORTS)
    assert reported(pytester) == {"flaky": ("fail", "failed")}
    assert not main.exists()


@pytest.mark.parametrize(
    ("gate", "metric"),
    [
        ("(log).require('sync.p99 < 1h', 'errors == 0', 'sync.bytes == 0')", "sync.p99"),
        ("(log).require('sync.latency.p95 < 1h')", "sync.p95"),
        ("({'a': log, 'b': brief}).jobs['a'].require('sync.max < 1h')", "a.sync.max"),
        (
            "({'write': log, 'b': brief}).runs[0].jobs['write'].require('p50 < 1h')",
            "jobs.write.p50",
        ),
    ],
)
def test_a_test_is_compared_on_what_it_gates(suite, main, gate, metric):
    run = suite(LOG, f"def test_gate(storage_benchmark, brief, log): storage_benchmark{gate}")
    run(*SAVE).assert_outcomes(passed=1)
    set_figures(main)
    run(*COMPARE, "--storbench-strict").assert_outcomes(passed=1)
    set_figures(main, **{metric.replace(".", "_"): 1e-30})
    done = run(*COMPARE)
    done.assert_outcomes(failed=1)
    done.stdout.fnmatch_lines([f"against the baseline main, fail: * worse in {metric} (*"])


def test_a_marker_that_names_the_metrics_is_followed_exactly(suite, main):
    run = suite("@pytest.mark.storbench(metrics='iops')\n" + PASSES.replace("iops > 1", "p50 < 1h"))
    run(*SAVE)
    set_figures(main, p50=1e-30)
    run(*COMPARE).assert_outcomes(passed=1)


@pytest.mark.parametrize("code", ["client-stalled", "zeros"])
def test_an_invalid_run_neither_becomes_a_baseline_nor_passes_against_one(suite, main, code):
    test = "def test_gate(storage_benchmark, brief): storage_benchmark(brief.replace(notes=NOTES))"
    suite("NOTES = ()", test)(*SAVE)
    set_figures(main)
    before = main.read_text()
    notes = f"from storbench.base.findings import finding\nNOTES = (finding({code!r}, 'why'),)"
    for flags in (SAVE, COMPARE):
        done = suite(notes, test)(*flags)
        done.assert_outcomes(failed=1)
        done.stdout.fnmatch_lines(["test_gate * invalid"])
    assert main.read_text() == before


def test_a_baseline_of_the_first_version_matches_gates_and_survives_a_save(suite, main):
    main.parent.mkdir()
    main.write_text(Path(__file__).with_name("baseline-0.1.0.dev0.json").read_text())
    original = stored(main)
    run = suite(
        PASSES,
        """
def log(storage_dir):
    return sb.Block(storage_dir, pattern="write", size="1M", ops=20, engine="sync", fdatasync=1)

def test_log(storage_benchmark, storage_dir):
    storage_benchmark(log(storage_dir)).require("sync.p50 < 1h", "sync.max < 1h")

def test_plan(storage_benchmark, storage_dir):
    storage_benchmark({"log": log(storage_dir), "reader": sb.Block(storage_dir, size="1M", ops=20)})
""",
    )
    run(*SAVE, "-k", "passes").assert_outcomes(passed=1, deselected=2)
    assert {test: stored(main)[test] for test in original} == original
    set_figures(main)
    done = run(*COMPARE)
    done.assert_outcomes(passed=3)
    done.stdout.fnmatch_lines(
        ["* sync.p50 * was * pass", "test_log: sync.max was not compared, since the baseline *"]
    )
