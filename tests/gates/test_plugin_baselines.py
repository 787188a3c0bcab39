"""The plugin's baselines. Loads are real; a regression is injected by scaling a baseline."""

import json
import subprocess
import sys

import pytest
from plugin_projects import EXACT, GATE, PASSES, PLAIN, stored


def rewrite_ops(file, values):
    baseline = json.loads(file.read_text())
    baseline["tests"]["test_it.py::test_gate"]["figures"]["ops"] = values
    file.write_text(json.dumps(baseline))


def test_a_baseline_is_saved_with_enough_runs_and_then_gates(suite, main, disk_dir):
    run = suite(EXACT)
    run("--storbench-save=main").assert_outcomes(passed=1)
    assert stored(main)["test_it.py::test_gate"]["figures"]["ops"] == [40] * 10
    (disk_dir / "new").mkdir()
    compare = [
        "--storbench-compare=main",
        f"--storbench-dir={disk_dir}/new",
        "--storbench-repeat=3",
    ]
    run(*compare).assert_outcomes(passed=1, warnings=0)

    rewrite_ops(main, [50] * 10)
    before = main.read_text()
    done = run(*compare, "--storbench-save=main")
    done.assert_outcomes(failed=1)
    done.stdout.fnmatch_lines(["against the baseline main, fail: *", "test_gate *-20.0%* fail"])
    assert main.read_text() == before
    run(*compare, "--storbench-tolerance=25%").assert_outcomes(passed=1)

    rewrite_ops(main, [30, 60, 45])
    run(*compare).assert_outcomes(passed=1, warnings=1)
    run(*compare, "--storbench-strict").assert_outcomes(failed=1)


def test_a_breached_limit_does_not_hide_a_regression(suite, main):
    suite(EXACT, ini="storbench_repeat = 2")("--storbench-save=main")
    rewrite_ops(main, [50, 50])
    done = suite(EXACT + ".require('iops > 1G')")("--storbench-compare=main")
    done.stdout.fnmatch_lines(["E *a limit is not met*", "E *against the baseline main, fail*"])


def test_a_missing_or_mismatched_baseline_fails(suite):
    def refusal(test, *flags):
        done = suite(test, ini="storbench_repeat = 2")("--storbench-compare=main", *flags)
        assert done.ret == pytest.ExitCode.TESTS_FAILED
        return done.stdout.str()

    assert "there is no such file" in refusal(EXACT)
    assert "there is no such file" in refusal(EXACT, "--storbench-save=main")
    suite(EXACT)("--storbench-compare=main").assert_outcomes(passed=1)
    assert "there is no such file" in refusal(EXACT, "--storbench-testbed=san")
    assert "does not hold test_it.py::test_passes" in refusal(PASSES)
    assert "threads unset -> 2" in refusal(EXACT.replace("(brief)", "(brief.replace(threads=2))"))
    assert "does not hold p95" in refusal(EXACT.replace("ops", "p95"))
    assert "no test recorded a run" in refusal(PLAIN)


def test_each_run_of_a_test_has_its_own_entry(suite, pytester):
    run = suite("""
@pytest.mark.parametrize("depth", [1])
def test_many(storage_benchmark, brief, depth):
    storage_benchmark(brief)
    storage_benchmark({"a": brief, "b": brief}, name="both")
    storage_benchmark(brief)
    with pytest.raises(sb.Refused, match="its own name"):
        storage_benchmark(brief, name="both")
""")
    flags = ["--storbench-testbed=san", "--storbench-baselines=kept", "--storbench-repeat=2"]
    run("--storbench-save=main", *flags).assert_outcomes(passed=1)
    ids = list(stored(pytester.path / "kept/san/main.json"))
    assert ids == [f"test_it.py::test_many[1]{end}" for end in ("", "#2", "#both")]


def test_a_result_that_cannot_be_believed_is_no_baseline(suite, main):
    done = suite(GATE.replace("(brief)", "(brief.replace(engine='null'))"))("--storbench-save=main")
    done.assert_outcomes(failed=1)
    done.stdout.fnmatch_lines(["test_gate * invalid", "*nothing was saved*"])
    assert not main.exists()


def test_a_baseline_passes_at_the_same_cap_and_fails_at_four_fifths_of_it(pytester, cap, loop):
    # The kernel grants I/O a tenth of a second at a time, so much shorter runs would be noisy.
    pytester.makepyfile(f"""
        import storbench as sb

        def test_volume(storage_benchmark):
            storage_benchmark(sb.Block("{loop.path}", duration="2s", warmup="0.2s"))
    """)

    def run(iops, flag):
        cap.set(read_iops=iops)
        command = cap.command(sys.executable, "-m", "pytest", "--storbench-repeat=4", flag)
        return subprocess.run(command, cwd=pytester.path, capture_output=True, text=True)

    assert run(1000, "--storbench-save=main").returncode == 0
    same, lower = (run(iops, "--storbench-compare=main") for iops in (1000, 800))
    print(same.stdout, lower.stdout)
    assert same.returncode == 0
    assert "GateWarning" not in same.stdout
    assert lower.returncode == 1
    assert "fail: more than 10% worse in throughput" in lower.stdout


def test_a_regression_in_a_fixtures_teardown_is_not_lost(suite, main):
    run = suite(
        "@pytest.fixture\ndef after(storage_benchmark, brief): yield; storage_benchmark(brief)",
        "@pytest.mark.storbench(metrics='ops', repeat=2)\ndef test_gate(after): pass",
    )
    run("--storbench-save=main").assert_outcomes(passed=1)
    rewrite_ops(main, [80, 80])
    run("--storbench-compare=main").assert_outcomes(passed=1, errors=1)


@pytest.mark.parametrize("flag", ["--storbench-save=main", "--storbench-compare=main"])
def test_a_session_that_never_uses_its_baseline_fails(suite, flag):
    pairs = GATE.replace("(brief)", ".compare(brief, brief, metrics='ops', repeat=2)")
    done = suite(pairs)(flag)
    done.assert_outcomes(passed=1)
    assert done.ret == pytest.ExitCode.TESTS_FAILED
    done.stdout.fnmatch_lines(["--storbench-*no test recorded a run*"])


def test_an_entry_whose_test_is_gone_is_pointed_out(suite):
    suite(EXACT, EXACT.replace("test_gate", "test_gone"))("--storbench-save=main")
    done = suite(EXACT)("--storbench-compare=main")
    assert done.ret == pytest.ExitCode.OK
    done.stdout.fnmatch_lines(["in the baseline but not run: test_it.py::test_gone"])
