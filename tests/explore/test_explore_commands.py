"""`storbench sweep`, `find-limit`, and `show` of what they save."""

import json
import signal
import subprocess
import sys

import pytest
from explore.made_sweeps import depth_sweep, search_of
from gates.made_results import made

import storbench as sb
from beds.host import VENV_BIN

BRIEF = ("--size", "4M", "--duration", "0.05")


def test_lists_are_swept_and_weights_stay_one_mix(cli, disk_dir):
    options = ("--queue-depth", "1, 4", "--block-size", "4k=70,8k=30", "--both", "direct")
    done = cli("sweep", "block", disk_dir, *BRIEF, *options, "--best", "iops", "--save", "-")
    saved = json.loads(done.stdout)
    assert done.returncode == 0
    assert [tuple(point["options"].values()) for point in saved["points"]] == [
        (True, 1),
        (True, 4),
        (False, 1),
        (False, 4),
    ]
    assert saved["points"][3]["result"]["workload"]["block_size"] == [[4096, 70], [8192, 30]]
    assert "4/4: direct=False, queue_depth=4" in done.stderr
    assert "Best iops at direct=" in done.stderr


@pytest.mark.parametrize("gate", [("--require", "iops >= 1G"), ("--where", "p99 <= 1ns")])
def test_a_breach_exits_1_after_saving(cli, disk_dir, tmp_path, gate):
    file = tmp_path / "sweep.json"
    done = cli("sweep", "block", disk_dir, *BRIEF, "--threads", "1,2", *gate, "--save", file)
    assert done.returncode == 1
    assert len(sb.load(file)) == 2


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (("sweep",), "nothing to sweep"),
        (("sweep", "--threads", "1,x"), "'x' is not a count"),
        (("sweep", "--both", "destroy-data"), "--both"),
        (("sweep", "--threads", "1,2", "--best", "ipos"), "did you mean iops"),
        (("sweep", "--threads", "1,2", "--save", "no/such/file"), "directory does not exist"),
        (("find-limit",), "--limit"),
        (("find-limit", "--limit", "p99 < 1ms", "--rate", "5"), "--max-rate"),
        (("find-limit", "--limit", "p99 < 1ms", "--precision", "5"), "1% to 50%"),
    ],
)
def test_bad_input_exits_2_in_one_line(cli, disk_dir, words, message):
    done = cli(words[0], "block", disk_dir / "file", *words[1:])
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert message in done.stderr
    assert not list(disk_dir.iterdir())


def test_an_interrupted_sweep_is_saved_and_shown(disk_dir, tmp_path):
    file = tmp_path / "sweep.json"
    words = ["sweep", "block", disk_dir, "--size=4M", "--duration=0.05,60", "--max-rate=100"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([VENV_BIN / "storbench", *words, "--save", file], **pipes) as process:
        assert any(line.startswith("2/2") for line in process.stderr)
        process.send_signal(signal.SIGTERM)
        shown, _ = process.communicate()
    assert process.returncode == 130
    assert shown.startswith("INTERRUPTED")
    assert sb.load(file)[0].valid
    assert not list(disk_dir.iterdir())


def test_a_limit_that_no_rate_meets_exits_1(cli, disk_dir):
    words = ("--limit", "p50 <= 1ns", "--arrivals", "poisson", "--save", "-")
    done = cli("find-limit", "block", disk_dir, *BRIEF, *words)
    assert (done.returncode, json.loads(done.stdout)["rate"]) == (1, None)
    assert "no rate down to" in done.stderr


@pytest.mark.parametrize(
    ("sweep", "limit", "status", "line"),
    [
        (depth_sweep(), "iops >= 1k", 0, "Knee at queue_depth=8: 8k ops/s"),
        (depth_sweep(invalid=[2]), "iops >= 1k", 3, "INVALID cached"),
        (search_of(*[(500.0, made(500))] * 2), "iops >= 500", 0, "500 ops/s is the highest"),
        (search_of(*[(500.0, made(500))] * 2), "iops >= 501", 1, "met: the answer"),
    ],
)
def test_show_takes_a_sweep(cli, tmp_path, sweep, limit, status, line):
    sweep.save(tmp_path / "sweep.json")
    done = cli("show", tmp_path / "sweep.json", "--require", limit)
    assert done.returncode == status
    assert line in done.stdout


def test_compare_says_that_a_sweep_is_no_result(cli, tmp_path):
    depth_sweep().save(file := tmp_path / "sweep.json")
    done = cli("compare", file, file)
    assert done.returncode == 2
    assert "holds a sweep" in done.stderr


@pytest.mark.parametrize("command", ["sweep", "find-limit", "report"])
def test_help_loads_nothing_heavy(command):
    run = [sys.executable, "-X", "importtime", "-m", "storbench", command, "--help"]
    done = subprocess.run(run, capture_output=True, text=True, check=True)
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert not loaded & {"numpy", "rich", "boto3", "matplotlib"}
