"""The command and the plugin after a signal, and the command with nowhere to write."""

import json
import os
import pty
import signal
import subprocess
import sys
import time

import pytest
from programs import PRELUDE, left, said, started, wait_for_engine, wait_for_file

import storbench as sb
from beds.access import remains
from beds.cluster import dask_cluster
from beds.host import wait_until

LOAD = ("data", "--size=1M", "--duration=1h", "--warmup=0", "--max-rate=1k")
FIO = ("--name=a", "--directory=data", "--size=1M", "--rw=randread", "--direct=1", "--unlink=1")
NULL = ("block", "nowhere", "--engine=null", "--rate=1k", "--ops=20")
full = pytest.mark.full


@pytest.mark.parametrize(
    "words",
    [
        ("block", *LOAD),
        pytest.param(("sweep", "block", *LOAD, "--threads=1,2"), marks=full),
        pytest.param(("find-limit", "block", *LOAD, "--limit=p99<1s"), marks=full),
        pytest.param(("fio", *FIO, "--time_based", "--runtime=3600"), marks=full),
    ],
    ids=lambda words: words[0],
)
def test_a_hang_up_ends_a_command_with_its_result_saved(disk_dir, words):
    with started(disk_dir, "storbench", *words, "--save=partial.json") as process:
        wait_for_engine(process, disk_dir)
        process.send_signal(signal.SIGHUP)
        assert process.wait(60) == -signal.SIGHUP
    assert not left(disk_dir)
    assert sb.load(disk_dir / "partial.json").status == "interrupted"
    assert "Traceback" not in said(disk_dir)


def test_a_command_whose_terminal_is_closed(disk_dir):
    master, terminal = pty.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), terminal)
    take_terminal = ("sh", "-c", 'exec "$@" < "$0"', os.ttyname(terminal))
    command = (*take_terminal, "storbench", "block", *LOAD, "--save=partial.json")
    with started(disk_dir, *command, **streams) as process:
        os.close(terminal)
        wait_for_engine(process, disk_dir)
        os.close(master)
        assert process.wait(60) == -signal.SIGHUP
    assert not left(disk_dir)
    assert sb.load(disk_dir / "partial.json").status == "interrupted"


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_repeated_signal_loses_nothing(disk_dir, number):
    with started(disk_dir, "storbench", "block", *LOAD, "--save=partial.json") as process:
        wait_for_engine(process, disk_dir)
        for _ in range(20):
            process.send_signal(number)
            time.sleep(0.002)
        assert process.wait(60) in (130, -signal.SIGINT)  # one may arrive as Python exits
    assert not left(disk_dir)
    assert sb.load(disk_dir / "partial.json").status == "interrupted"


def test_a_command_leaves_ignored_signals_ignored(disk_dir):
    ignoring = ("sh", "-c", 'trap "" HUP TERM; exec "$@"', "sh")
    with started(disk_dir, *ignoring, "storbench", "block", *LOAD) as process:
        wait_for_engine(process, disk_dir)
        process.send_signal(signal.SIGHUP)
        process.send_signal(signal.SIGTERM)
        with pytest.raises(subprocess.TimeoutExpired):
            process.wait(1)
        assert left(disk_dir)


@full
def test_the_demo_leaves_nothing_after_a_hang_up(disk_dir):
    with started(disk_dir, "storbench", "demo") as process:
        wait_until(lambda: list(disk_dir.glob("*.scratch")), "the scratch file", 90)
        process.send_signal(signal.SIGHUP)
        assert process.wait(60) == -signal.SIGHUP
    assert sorted(os.listdir(disk_dir)) == ["data", "said"]


def test_an_interrupted_validation_gives_its_table(disk_dir, minio, bucket):
    command = ("storbench", "validate", f"s3://{bucket}", "--speed", "--save=partial.json")
    with started(disk_dir, *command) as process:
        # The second check's objects show that the first has its row.
        wait_until(lambda: any("/1-" in key for key in remains(minio, bucket)), "a check", 90)
        process.send_signal(signal.SIGTERM)
        assert process.wait(60) == 130
    partial = sb.load(disk_dir / "partial.json")
    assert (partial.passed, partial.rows[0].verdict) == (False, "ok")
    assert partial.rows[0].check in said(disk_dir)
    assert remains(minio, bucket) == []


GATES = """
import pytest

@pytest.fixture
def ready():
    with sb.prepare(disk) as ready:
        yield ready
    pathlib.Path("torn-down").touch()

def test_first(storage_benchmark):
    storage_benchmark(disk.replace(duration=0.05))

def test_second(storage_benchmark, ready, monkeypatch):
    monkeypatch.setattr("storbench.runner.run.progress_for", lambda _: Loaded())
    storage_benchmark(ready)

def test_third():
    pathlib.Path("went-on").touch()
"""


@pytest.mark.parametrize(
    ("workers", "send"),
    [(0, os.kill), pytest.param(1, os.killpg, marks=full), pytest.param(1, os.kill, marks=full)],
)
def test_pytest_cleans_up_reports_and_ends_by_the_signal(disk_dir, workers, send):
    (disk_dir / "test_gates.py").write_text(PRELUDE + GATES)
    (disk_dir / "pytest.ini").touch()
    command = (sys.executable, "-m", "pytest", f"-n{workers}", "--storbench-json=gates.json")
    with started(disk_dir, *command) as process:
        wait_for_file(disk_dir, process)
        send(process.pid, signal.SIGTERM)
        assert process.wait(60) == -signal.SIGTERM, said(disk_dir)
    assert not left(disk_dir)
    assert (disk_dir / "torn-down").exists()
    assert not (disk_dir / "went-on").exists()
    tests = json.loads((disk_dir / "gates.json").read_text())["tests"]
    assert tests[0]["result"]["status"] == "complete"
    if not workers:
        assert tests[1]["result"]["status"] == "interrupted"


@full
@pytest.mark.parametrize("victim", ["coordinator", "worker"])
def test_a_hang_up_in_a_cluster_run(disk_dir, victim):
    with dask_cluster() as cluster:
        cluster.add_worker("a")
        cluster.wait()
        words = (disk_dir / "data", *LOAD[1:], f"--cluster={cluster.address}", "--save=r.json")
        with started(disk_dir, "storbench", "block", *words) as process:
            wait_for_engine(cluster.workers["a"], disk_dir)
            if victim == "worker":
                cluster.workers["a"].send_signal(signal.SIGHUP)
                assert cluster.workers["a"].wait(60) == -signal.SIGHUP
                assert process.wait(60) in (3, 130)
            else:
                process.send_signal(signal.SIGHUP)
                assert process.wait(60) == -signal.SIGHUP
                assert sb.load(disk_dir / "r.json").hosts["a"].ops > 0
            assert not left(disk_dir)


@pytest.fixture(params=["broken pipe", "full", "closed"])
def nowhere(request):
    """Options for `cli` that leave the command no reader, or no room for its messages."""
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "w") as broken, open("/dev/full", "w") as no_room:
        yield {
            "broken pipe": {"stdout": broken, "stderr": broken},
            "full": {"stdout": subprocess.DEVNULL, "stderr": no_room},
            "closed": {"preexec_fn": lambda: os.closerange(1, 3)},
        }[request.param] | {"capture_output": False}


def test_the_status_is_the_runs_own_whoever_reads(cli, nowhere, disk_dir):
    saved = disk_dir / "result.json"
    block = ("block", disk_dir, "--size=1M", "--ops=20", f"--save={saved}")
    assert cli(*block, **nowhere).returncode == 0
    assert sb.load(saved).ops == 20
    assert cli("block", "--nonsense", **nowhere).returncode == 2


@full
def test_so_it_is_for_every_command(cli, nowhere, disk_dir):
    saved = disk_dir / "result.json"
    assert cli(*NULL, "--require=ops > 20", f"--save={saved}", **nowhere).returncode == 3
    for words in (
        (*NULL, "--save=-"),
        ("sweep", *NULL, "--threads=1,2"),
        ("show", saved),
        ("clean",),
        ("fio", "--name=a", f"--directory={disk_dir}", "--size=1M", "--direct=1", "--minimal"),
        ("--help",),
    ):
        assert cli(*words, **nowhere).returncode == cli(*words).returncode, words


def test_a_result_that_found_no_room_is_a_failure(cli):
    with open("/dev/full", "w") as no_room:
        done = cli(*NULL, "--save=-", capture_output=False, stdout=no_room, stderr=subprocess.PIPE)
    assert done.returncode == 3
    assert done.stderr == "storbench: can't write to standard output: No space left on device\n"


@pytest.mark.parametrize(
    "address",
    [
        "tcp://user:hunter2@127.0.0.1:1",
        "user:hun@ter2/hunter2@127.0.0.1:1",
        b"tcp://user:hunter2@127.0.0.1:1",
        ["tcp://user:hunter2@127.0.0.1:1"],
        pytest.param("ws://user:hunter2@127.0.0.1:1", marks=full),
    ],
)
def test_a_schedulers_password_is_never_shown(address, capfd, caplog):
    with pytest.raises(sb.Refused) as caught:
        sb.run(sb.Block("nowhere", engine="null"), cluster=address)
    assert "ter2" not in repr(caught.value) + "".join(capfd.readouterr()) + caplog.text


def test_nor_is_it_under_pytest(disk_dir):
    gate = "def test_gate(storage_benchmark): storage_benchmark(disk)"
    (disk_dir / "test_gates.py").write_text(PRELUDE + gate)
    (disk_dir / "pytest.ini").touch()
    option = "--storbench-cluster=tcp://user:hunter2@127.0.0.1:1"
    with started(disk_dir, sys.executable, "-m", "pytest", "--full-trace", option) as process:
        assert process.wait(90) != 0
    assert "tcp://***@127.0.0.1:1" in said(disk_dir)
    assert "hunter2" not in said(disk_dir)
