"""The plugin, through pytester: its gates, its reports, and its place in a session."""

import json
import sys
from xml.etree import ElementTree

from plugin_projects import FAILS, GATE, PASSES, PLAIN, stored

import storbench as sb
from storbench.results.file import from_json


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

    sb.report(sb.load(pytester.path / "out/all.json"), pytester.path / "gates.md")
    lines = (pytester.path / "gates.md").read_text().splitlines()
    assert lines[2].startswith("**FAIL: 2 gates; ")
    assert any("test\\_fails | iops |" in line and line.endswith("**fail** |") for line in lines)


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


def test_a_run_before_a_failed_set_up_is_not_reported_as_passed(suite, pytester):
    suite(
        "@pytest.fixture\ndef before(storage_benchmark, brief): storage_benchmark(brief); 1 / 0",
        "def test_gate(before): pass",
    )("--storbench-json=out.json").assert_outcomes(errors=1)
    assert [test["outcome"] for test in stored(pytester.path / "out.json")] == ["failed"]
