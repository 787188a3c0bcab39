"""The plugin, through pytester. Loads are real; a regression is injected by scaling a baseline."""

import json
import subprocess
import sys
from xml.etree import ElementTree

import pytest

import storbench as sb
import storbench.pytest_plugin.benchmark  # pytester unloads what a run imports; NumPy can't reload
from storbench.results.file import from_json

PLAIN = "def test_plain(): pass"
GATE = "def test_gate(storage_benchmark, brief): storage_benchmark(brief)"
PASSES = "def test_passes(storage_benchmark, brief): storage_benchmark(brief).require('iops > 1')"
FAILS = "def test_fails(storage_benchmark, brief): storage_benchmark(brief).require('iops > 1G')"
# Every run does the same number of operations, so a gate on that has no noise.
EXACT = "@pytest.mark.storbench(metrics='ops')\n" + GATE


@pytest.fixture
def suite(pytester, disk_dir):
    """suite(TEST, ...) writes a user's project, whose tests may use the workload `brief`."""
    sb.run(sb.Block(disk_dir, size="1M", ops=1))  # loads the rest of what a run needs

    def write(*tests, ini=""):
        pytester.makeini(f"[pytest]\naddopts = --strict-markers\nstorbench_dir = {disk_dir}\n{ini}")
        pytester.makepyfile(
            test_it="import pytest\nimport storbench as sb\n\n@pytest.fixture\n"
            "def brief(storage_dir): return sb.Block(storage_dir, size='1M', ops=40)\n\n"
            + "\n\n".join(tests)
        )
        return pytester.runpytest

    return write


@pytest.fixture
def main(pytester):
    return pytester.path / ".storbench" / "main.json"


def stored(file):
    return json.loads(file.read_text())["tests"]


def rewrite_ops(file, values):
    baseline = json.loads(file.read_text())
    baseline["tests"]["test_it.py::test_gate"]["figures"]["ops"] = values
    file.write_text(json.dumps(baseline))


def test_a_gate_passes_and_fails_in_one_table_and_in_junit(suite, pytester, disk_dir):
    done = suite(PLAIN, GATE, PASSES, FAILS)("--junitxml=out.xml")
    done.assert_outcomes(passed=3, failed=1, warnings=0)
    done.stdout.re_match_lines(
        [
            r"E +FAIL  iops > 1G: [\d,.]+, [\d.]+% below the limit",
            "=+ storbench =+",
            "test +metric +measured +against +difference +verdict",
            r"test_gate +throughput +\S+ \w+/s +measured",
            r"test_passes +iops +\S+ +> 1 +\S+ above +pass",
            r"test_fails +iops +\S+ +> 1G +\S+ below +fail",
        ]
    )
    case = ElementTree.parse(pytester.path / "out.xml").find(".//testcase[@name='test_fails']")
    properties = {p.get("name"): p.get("value") for p in case.iter("property")}
    assert "a limit is not met" in case.find("failure").get("message")
    assert properties["storbench.verdict"] == "fail"
    assert float(properties["storbench.iops"]) > 0
    assert not list(disk_dir.iterdir())
    assert not (pytester.path / ".storbench").exists()

    suite(PASSES)("--junitxml=out.xml", "--storbench-no-properties")
    assert "property" not in (pytester.path / "out.xml").read_text()


def test_a_refusal_fails_at_the_tests_own_line(suite):
    done = suite(GATE.replace("(brief)", "(brief.replace(block_size=1000))"))()
    done.assert_outcomes(failed=1)
    done.stdout.fnmatch_lines(["E *Refused: block_size is 1,000 bytes*", "test_gate * error"])
    done.stdout.no_fnmatch_line("*storbench/*.py:*")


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


def test_the_marker_accepts_findings(suite, disk_dir):
    with (disk_dir / "sparse").open("wb") as file:
        file.truncate(2**20)
    test = PASSES.replace("(brief)", "(brief.replace(path=brief.path + '/sparse'))")
    suite(test)().assert_outcomes(failed=1)
    suite("@pytest.mark.storbench(accept='unwritten,cached')\n" + test)().assert_outcomes(passed=1)


@pytest.mark.parametrize(
    ("ini", "flag", "marker", "argument", "runs"),
    [
        (0, 0, 0, None, 0),
        (2, 0, 0, None, 2),
        (2, 3, 0, None, 3),
        (2, 3, 4, None, 4),
        (2, 3, 4, 5, 5),
    ],
)
def test_the_nearest_setting_wins(suite, ini, flag, marker, argument, runs):
    suite(
        f"pytestmark = pytest.mark.storbench(repeat={marker or None})",
        "@pytest.mark.storbench(tolerance='5%')\ndef test_gate(storage_benchmark, brief):\n"
        f"    assert len(storage_benchmark(brief, repeat={argument}).runs) == {runs}",
        ini=f"storbench_repeat = {ini}" if ini else "",
    )(*[f"--storbench-repeat={flag}"] * bool(flag)).assert_outcomes(passed=1)


def test_pairs_gate_by_themselves_with_the_tests_settings(suite):
    pairs = """
def test_pairs(storage_benchmark, brief):
    comparison = storage_benchmark.compare(brief, brief.replace(ops=32), metrics="ops")
    assert len(comparison.new.runs) == 3
"""
    done = suite(pairs)()
    done.assert_outcomes(failed=1)
    done.stdout.fnmatch_lines(["E *worse in ops (10 pairs)", "test_pairs: differs: ops 40 -> 32"])
    suite(pairs, ini="storbench_tolerance = 30%")("--storbench-repeat=3").assert_outcomes(passed=1)


def test_gates_can_be_skipped_or_run_alone(suite):
    run = suite(PLAIN, FAILS, "@pytest.mark.storbench\ndef test_marked(): pass")
    skipped = run("--storbench-skip")
    skipped.assert_outcomes(passed=1, skipped=2)
    skipped.stdout.no_fnmatch_line("*= storbench =*")
    run("--storbench-only").assert_outcomes(passed=1, failed=1, deselected=1)


def test_smoke_runs_briefly_and_finds_mistakes_but_judges_no_figure(suite):
    done = suite("""
@pytest.mark.storbench(repeat=10)
def test_huge(storage_benchmark, storage_dir):
    result = storage_benchmark({"a": sb.Block(storage_dir, size="100T", duration="2h")})
    assert result.seconds < 60 and not result.runs
    result.jobs["a"].require("iops > 1G")

def test_pairs(storage_benchmark, brief):
    storage_benchmark.compare(brief, brief.replace(ops=2), metrics="ops").require(strict=True)

def test_mistake(storage_benchmark, brief):
    storage_benchmark(brief).require("write.p99 < 5ms")

def test_afterwards():
    with pytest.raises(AssertionError):
        sb.run(sb.Block(".", engine="null", ops=1)).require()
""")("--storbench-smoke")
    done.assert_outcomes(passed=3, failed=1)
    done.stdout.fnmatch_lines(["E *no write ran*", "test_huge * smoke", "*no figure was judged."])


def test_exports(suite, pytester, monkeypatch):
    odd = "@pytest.mark.parametrize('odd', ['a|<b>'])\n" + GATE.replace("brief):", "brief, odd):")
    summary = pytester.path / "summary.md"
    summary.write_text("from an earlier command\n")
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(summary))
    flags = ["--storbench-json=out/all.json", "--storbench-github=out", "--storbench-repeat=2"]
    suite(odd, FAILS)(*flags, f"--storbench-markdown={summary}")

    _, failed = json.loads((pytester.path / "out/all.json").read_text())["tests"]
    result = from_json(failed["result"])
    assert (failed["verdict"], failed["outcome"], result.ops) == ("fail", "failed", 80)
    assert failed["limits"] == [
        {"limit": "iops > 1G", "value": result.iops, "bound": 1e9, "holds": False}
    ]
    for part in ("from an earlier command", r"| test\_gate\[a\|\<b\>\] |", "| **fail** |"):
        assert part in summary.read_text()
    bigger, smaller = (
        {p["name"]: p for p in json.loads((pytester.path / f"out/{n}-is-better.json").read_text())}
        for n in ("bigger", "smaller")
    )
    speed = bigger["test_it.py::test_fails throughput"]
    assert (speed["unit"], speed["value"]) == ("MiB/s", result.throughput / 2**20)
    assert speed["range"].startswith("\N{PLUS-MINUS SIGN}")
    assert smaller["test_it.py::test_fails p99"]["value"] == result.latency.p99 * 1000
    assert not bigger.keys() & smaller.keys()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--storbench-tolerance=10", "such as 10%"),
        ("--storbench-repeat=many", "not a count"),
        ("--storbench-compare=", "it is empty"),
        ("--storbench-save=../x", "can't name a baseline"),
        ("--storbench-save=damaged", "is damaged"),
        ("--storbench-smoke --storbench-save=main", "can't go with --storbench-save"),
        ("--storbench-skip --storbench-only", "can't go with --storbench-only"),
        ("--storbench-json=.", "is a folder"),
        ("--storbench-s3=bucket", "give s3://BUCKET"),
        ("--storbench-endpoint-url=http://127.0.0.1:1", "give the bucket too"),
        ("-o storbench_strict=perhaps", "perhaps"),
    ],
)
def test_bad_settings_stop_the_run_before_it_starts(suite, main, flags, message):
    main.parent.mkdir()
    main.with_stem("damaged").write_text("{")
    done = suite(GATE)(*flags.split())
    assert done.ret == pytest.ExitCode.USAGE_ERROR
    assert message in done.stderr.str()


@pytest.mark.parametrize(
    "arguments", ["tolerence='5%'", "'iops > 1'", "metrics='ipos'", "strict='no'"]
)
def test_a_bad_marker_is_an_error(suite, arguments):
    suite(f"@pytest.mark.storbench({arguments})\n{GATE}")().assert_outcomes(errors=1)


def test_the_folder_is_under_the_rootdir_by_default_and_never_made_if_named(pytester):
    pytester.makepyfile("def test_it(storage_dir, pytestconfig): print('in', storage_dir)")
    pytester.runpytest("-s").stdout.fnmatch_lines([f"*in {pytester.path}/.storbench-scratch"])
    done = pytester.runpytest("--storbench-dir=unmounted")
    done.assert_outcomes(errors=1)
    assert not (pytester.path / "unmounted").exists()


def test_a_path_that_pytest_takes_for_a_test_cannot_lose_the_ini_file(suite, pytester):
    outside = pytester.path.parent
    done = suite(GATE)("--storbench-dir", outside)
    assert done.ret == pytest.ExitCode.USAGE_ERROR
    assert f"write --storbench-dir={outside}" in done.stderr.str()
    suite(GATE)("test_it.py", "--storbench-dir", outside, "--storbench-smoke").assert_outcomes(
        passed=1
    )


def test_under_xdist_a_gate_stops_unless_allowed_and_then_says_so(suite, pytester, main):
    suite(PLAIN, GATE, PASSES)
    done = pytester.runpytest_subprocess("-n2")
    done.assert_outcomes(passed=1, errors=2)
    done.stdout.fnmatch_lines(["*would measure while xdist runs other tests*"])
    flags = ["--storbench-allow-parallel", "--storbench-save=main", "--storbench-repeat=2"]
    done = pytester.runpytest_subprocess("-n2", *flags)
    done.assert_outcomes(passed=3)
    done.stdout.fnmatch_lines(["test_* and 1 more: Measured while xdist ran other tests*"])
    assert len(stored(main)) == 2


def test_an_unrelated_run_loads_nothing_but_the_plugin(pytester):
    pytester.makepyfile("""
        import sys

        def test_modules():
            assert not {"numpy", "boto3", "botocore", "rich", "click"} & sys.modules.keys()
            assert {name for name in sys.modules if name.startswith("storbench.")} == {
                "storbench.pytest_plugin",
                "storbench.pytest_plugin.session",
                "storbench.pytest_plugin.settings",
            }
    """)
    done = pytester.runpytest_subprocess("-p", "no:hypothesispytest")
    done.assert_outcomes(passed=1, warnings=0)
    done.stdout.no_fnmatch_line("*= storbench =*")
    assert not list(pytester.path.glob(".storbench*"))


def test_pytest_can_be_started_after_storbench_was_imported(pytester):
    pytester.makepyfile(PLAIN)
    program = "import storbench, pytest; raise SystemExit(pytest.main(['-Werror']))"
    assert pytester.run(sys.executable, "-c", program).ret == 0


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


def test_a_run_before_a_failed_set_up_is_not_reported_as_passed(suite, pytester):
    suite(
        "@pytest.fixture\ndef before(storage_benchmark, brief): storage_benchmark(brief); 1 / 0",
        "def test_gate(before): pass",
    )("--storbench-json=out.json").assert_outcomes(errors=1)
    assert [test["outcome"] for test in stored(pytester.path / "out.json")] == ["failed"]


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


@pytest.mark.parametrize(
    "gate", ["(null).require('write.p99 < 1s')", ".compare(null, null, metrics='write.p99')"]
)
def test_smoke_finds_an_operation_that_never_ran_even_in_an_invalid_run(suite, gate):
    null = "@pytest.fixture\ndef null(brief): return brief.replace(engine='null')"
    test = f"def test_gate(storage_benchmark, null): storage_benchmark{gate}"
    done = suite(null, test)("--storbench-smoke")
    done.assert_outcomes(failed=1)
    done.stdout.fnmatch_lines(["*no write ran*"])


def test_a_gate_that_asks_for_the_fixture_by_name_is_skipped_too(suite):
    run = suite("def test_gate(request): request.getfixturevalue('storage_benchmark')")
    run("--storbench-skip").assert_outcomes(skipped=1)
