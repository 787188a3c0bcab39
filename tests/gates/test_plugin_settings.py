"""The plugin's flags, ini keys and marker."""

import pytest
from plugin_projects import FAILS, GATE, PASSES, PLAIN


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
    done.stdout.fnmatch_lines(["E *no write ran*", "test_huge * smoke", "*no limit was checked."])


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
        ("--storbench-json=.", "is a directory"),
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


def test_the_directory_is_under_the_rootdir_by_default_and_never_made_if_named(pytester):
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


@pytest.mark.parametrize(
    "gate", ["(null).require('write.p99 < 1s')", ".compare(null, null, metrics='write.p99')"]
)
def test_smoke_finds_an_operation_that_never_ran_even_in_an_invalid_run(suite, gate):
    null = "@pytest.fixture\ndef null(brief): return brief.replace(engine='null')"
    test = f"def test_gate(storage_benchmark, null): storage_benchmark{gate}"
    done = suite(null, test)("--storbench-smoke")
    done.assert_outcomes(failed=1)
    done.stdout.fnmatch_lines(["E *write.p99: *no write*"])


def test_a_gate_that_asks_for_the_fixture_by_name_is_skipped_too(suite):
    run = suite("def test_gate(request): request.getfixturevalue('storage_benchmark')")
    run("--storbench-skip").assert_outcomes(skipped=1)
