import re
import shutil

from beds import ROOT

EXAMPLES = sorted((ROOT / "examples").glob("test_*.py"))
TUTORIAL = (ROOT / "docs" / "gates.md").read_text()


def test_the_tutorial_shows_the_examples_as_they_are():
    assert len(EXAMPLES) == 2
    for example in EXAMPLES:
        assert example.read_text() in TUTORIAL


def test_the_examples_run(pytester, disk_dir, peer):
    peer("minio")
    for example in EXAMPLES:
        shutil.copy(example, pytester.path)
    *_, pairs = re.findall("```python\n(.*?)```", TUTORIAL, re.DOTALL)
    pytester.makepyfile(test_pairs=pairs)
    done = pytester.runpytest_subprocess("--storbench-smoke", f"--storbench-dir={disk_dir}")
    done.assert_outcomes(passed=6)
    done.stdout.fnmatch_lines(
        ["*#download *throughput * smoke", "*test_etcd_log *sync.p99 * smoke"]
    )
    assert not list(disk_dir.iterdir())
