"""A run can be watched as it goes, and leaves a result however it ends."""

import json
import math
import os
import re
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime

import numpy as np
import pytest
from gates.made_results import made

import storbench as sb
from beds import io_cap, loop_device
from beds.host import VENV_BIN, wait_until
from storbench.base.progress import Counts, Speedometer
from storbench.results.interval import Interval
from storbench.results.timeline import Samples

NULL = ["block", "nowhere", "--engine=null", "--max-rate=2k"]
LINE = r"\d\d:\d\d:\d\d UTC  [\d.]+ s  [\d.]+k? ops/s  .*/s  p50 .*  p99 .*  max .*  0 errors"


def paced(**options):
    return sb.Block("nowhere", **{"engine": "null", "max_rate": "2k", "warmup": 0, **options})


def hurried(*words):
    """The command, with its default periods cut from tens of seconds to tenths."""
    code = (
        "from storbench.cli import main, watching as w\n"
        "w.STATUS_PERIOD = w.FIRST_CHECKPOINT = w.CHECKPOINT_PERIOD = 0.25; main()"
    )
    return [sys.executable, "-c", code, *map(str, words)]


def test_a_live_file_adds_up_to_the_result_and_each_interval_has_a_line(cli, tmp_path):
    words = ["--duration=1", "--repeat=2", "--status-interval=250ms", "--live=l", "--save=r"]
    done = cli(*NULL, "--pattern=randrw", "--fsync=50", *words, cwd=tmp_path)
    lines = [json.loads(line) for line in (tmp_path / "l").read_text().splitlines()]
    result = sb.load(tmp_path / "r")
    assert len(lines) == len(re.findall(LINE, done.stderr)) == 8
    for name in ("ops", "bytes", "errors"):
        assert sum(line[name] for line in lines) == getattr(result, name)
    assert sum(line["seconds"] for line in lines) == pytest.approx(result.seconds)
    assert max(line["latency"]["max"] or 0 for line in lines) == result.latency.max
    first = datetime.fromisoformat(lines[0]["time"]) - result.started
    assert first.total_seconds() == pytest.approx(0.25, abs=0.01)


@pytest.mark.parametrize(
    ("words", "has_lines"),
    [
        (NULL, True),
        ([*NULL, "--quiet"], False),
        (["fio", "--name=a", "--ioengine=null", "--size=1m", "--time_based", "--runtime=1"], False),
    ],
)
def test_without_a_terminal_only_a_native_command_prints_lines_unasked(words, has_lines):
    words = words if words[0] == "fio" else [*words, "--duration=1"]
    done = subprocess.run(hurried(*words), capture_output=True, text=True)
    assert done.returncode == 0
    assert bool(re.search(LINE, done.stderr)) == has_lines


def test_jobs_with_their_own_warm_ups_and_ends_add_up_though_the_reader_is_slow():
    intervals, over = [], threading.Event()

    def slow(interval):
        over.wait()
        intervals.append(interval)

    plan = sb.Plan(
        {"a": paced(duration=1.2, warmup=0.3), "b": paced(duration=0.4, delay=0.1, cooldown=0.2)},
        {"c": paced(ops=100)},
    )
    threading.Timer(2.5, over.set).start()
    result = sb.run(plan, live=slow)
    assert result.jobs["a"].seconds == pytest.approx(1.2, abs=0.1)
    for name, job in result.jobs.items():
        assert sum(each.jobs[name].ops for each in intervals if name in each.jobs) == job.ops


def test_a_background_run_has_its_latest_second():
    with sb.start(paced()) as running:
        assert running.latest is None
        wait_until(lambda: running.latest, "the first second")
        assert (running.latest.seconds, running.latest.errors) == (1, 0)
        assert 0 < running.latest.latency.p50 <= running.latest.latency.max


def test_a_watcher_that_fails_does_not_cost_the_result(caplog):
    assert sb.run(paced(ops=10), live=lambda interval: 1 / 0).ops == 10
    assert "ZeroDivisionError" in caplog.text
    with pytest.raises(sb.Refused, match="not a function"):
        sb.run(paced(ops=10), live="live.json")


def test_a_bar_shows_latency_and_errors(monkeypatch):
    meter, times = Speedometer(), iter([0.0, 1.0])
    monkeypatch.setattr(
        "storbench.base.progress.time", type("Clock", (), {"monotonic": times.__next__})
    )
    meter.latency = "p99 2 ms"
    meter.read(Counts(0, 0, 0, ""))
    assert meter.read(Counts(100, 1024, 3, "")) == "100 ops/s  1 KiB/s  p99 2 ms  3 errors"


@pytest.mark.parametrize("command", [NULL, ["sweep", *NULL, "--queue-depth=1,2"]])
def test_sigusr1_prints_the_status_and_sigkill_leaves_a_result_that_passes_no_gate(
    cli, tmp_path, command
):
    words = [*command, "--duration=60", "--warmup=0", "--quiet", "--save=r.json", "--live=live"]
    words.append("--op-log=ops")
    with subprocess.Popen(hurried(*words), cwd=tmp_path, stderr=subprocess.PIPE, text=True) as run:
        try:
            wait_until((tmp_path / "live").exists, "the first line")
            run.send_signal(signal.SIGUSR1)
            assert re.search(r"ops/s .* p99 ", run.stderr.readline())
            wait_until((tmp_path / "r.json").exists, "a checkpoint")
        finally:
            run.kill()
    saved = sb.load(tmp_path / "r.json")
    result = saved[0] if command[0] == "sweep" else saved
    assert (saved.status, result.ops > 0, result.valid) == ("interrupted", True, False)
    shown = cli("show", tmp_path / "r.json", "--require=iops > 0")
    assert shown.returncode != 0
    assert "still going" in shown.stdout
    assert not [name for name in result.counters if name.startswith(("depth_", "sampled_"))]
    assert math.isnan(result.cpu_seconds)
    assert len(result.operations()) == pytest.approx(result.ops, abs=500)


def full_pipe():
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    with suppress(BlockingIOError):
        while True:
            os.write(writer, bytes(4096))
    os.set_blocking(writer, True)
    return reader, writer


@pytest.mark.parametrize(
    ("stream", "number"),
    [
        ("stdout", signal.SIGTERM),
        pytest.param("stderr", signal.SIGTERM, marks=pytest.mark.full),
        pytest.param("stdout", signal.SIGINT, marks=pytest.mark.full),
        pytest.param("stderr", signal.SIGINT, marks=pytest.mark.full),
    ],
)
def test_a_signal_ends_the_command_though_no_one_reads_its_lines(tmp_path, stream, number):
    words = [*NULL, "--duration=60", "--warmup=0", "--status-interval=125ms", "--save=r"]
    reader, writer = full_pipe()
    with (tmp_path / "other").open("w") as other:
        streams = {"stdout": other, "stderr": other, stream: writer}
        command = [VENV_BIN / "storbench", *words, "--live=-"]
        run = subprocess.Popen(command, cwd=tmp_path, **streams)
    try:
        wait_until(lambda: "ops" in (tmp_path / "other").read_text(), "the first line")
        run.send_signal(number)
        assert run.wait(20) == 130
    finally:
        run.kill()
        run.wait()
        os.close(reader)
        os.close(writer)
    assert sb.load(tmp_path / "r").status == "interrupted"


def test_live_lines_have_standard_output_to_themselves(cli):
    done = cli(*NULL, "--ops=100", "--live=-")
    assert sum(json.loads(line)["ops"] for line in done.stdout.splitlines()) == 100
    assert "100 operations" in done.stderr


@pytest.mark.full
def test_live_lines_can_go_to_a_named_pipe_or_nowhere(cli, tmp_path):
    os.mkfifo(fifo := tmp_path / "fifo")
    reader = subprocess.Popen(["cat", fifo], stdout=subprocess.PIPE)
    try:
        for path in (fifo, os.devnull):
            done = cli(*NULL, "--ops=600", "--status-interval=125ms", f"--live={path}")
            assert (done.returncode, "--live" in done.stderr) == (0, False)
        lines = reader.communicate(timeout=20)[0].splitlines()
    finally:
        reader.kill()
    assert len(lines) > 1
    assert sum(json.loads(line)["ops"] for line in lines) == 600


@pytest.mark.full
def test_a_long_run_is_checkpointed_unasked_and_keeps_every_second(tmp_path):
    command = [VENV_BIN / "storbench", *NULL, "--duration=270", "--save=r.json"]
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as run:
        time.sleep(60)
        assert 10 < sb.load(tmp_path / "r.json").seconds < 60
        assert len(re.findall(LINE, run.stderr.read())) == 26
    result = sb.load(tmp_path / "r.json")
    seconds = result.to_frame("second")
    assert (result.status, result.timeline.widths[0], len(seconds)) == ("complete", 2, 270)
    assert (seconds["ops"].sum(), seconds["max"].max()) == (result.ops, result.latency.max)


def test_a_day_of_seconds_is_saved_whole_and_can_be_cut(tmp_path):
    rows = np.tile([100, 409600, 0, 10**8, 10**6], (86400, 1))
    rows[50_000] = 0, 0, 7, 0, 0
    day = replace(made(), samples=Samples(1.0, {"read": rows}))
    day = replace(day, timeline=replace(day.timeline, edges=np.array([0, 86400.0])))
    day.save(tmp_path / "day.json")
    assert (sb.load(tmp_path / "day.json").samples.series["read"] == rows).all()
    edges, part = day.samples.cut(49_999, 50_002).table(3, None)
    assert (edges.tolist(), part[:, 2].tolist()) == ([0, 1, 2, 3], [0, 7, 0])


def test_the_seconds_of_a_plan_are_by_the_clock():
    result = sb.run(sb.Plan({"a": paced(duration=0.3)}, {"b": paced(ops=7, delay=1.4)}))
    seconds = result.to_frame("second")
    assert seconds["ops"].tolist() == [result.jobs["a"].ops, 7]
    assert seconds["clock"][0] == result.started
    assert result.to_frame("second", series="b")["ops"].tolist() == [7]


@pytest.mark.parametrize("pace", [{}, {"rate": 200}])
def test_a_freeze_is_named_with_its_time_and_length(nbd, pace):
    work = sb.Block(nbd, size="8M", queue_depth=2, threads=2, accept="zeros,unwritten", **pace)
    with sb.start(work) as running:
        time.sleep(0.6)
        with nbd.paused():
            began = datetime.now(UTC)
            time.sleep(2)
            length = (datetime.now(UTC) - began).total_seconds()
        time.sleep(1.5 if pace else 0.3)
    result = running.result()
    stall = max(result.details["stalls"], key=lambda stall: stall["seconds"])
    assert abs((datetime.fromisoformat(stall["time"]) - began).total_seconds()) < 0.3
    assert stall["seconds"] == pytest.approx(length, abs=0.3)
    (message,) = (finding.message for finding in result.findings if finding.code == "stall")
    assert stall["time"][11:21] in message


@pytest.mark.parametrize(
    ("options", "status"),
    [
        ({"duration": 10, "timeout": 1.2}, "failed"),
        pytest.param(
            {"duration": 10, "max_rate": 20, "queue_depth": 64},
            "interrupted",
            marks=pytest.mark.full,
        ),
        ({"duration": 1.5, "cooldown": 1}, "complete"),
        ({"duration": 0.75}, "complete"),
    ],
)
def test_a_freeze_that_outlasts_the_measured_time_is_a_stall(nbd, options, status):
    work = sb.Block(nbd, size="8M", warmup=0, **{"queue_depth": 2, **options})
    intervals = []
    running = sb.start(work, live=intervals.append)
    time.sleep(0.5)
    with nbd.paused(), suppress(KeyboardInterrupt):
        began = datetime.now(UTC)
        time.sleep(1.8)
        seen = len(intervals)
        if status == "interrupted":
            with running:
                raise KeyboardInterrupt
    try:
        result = running.result()
    except (sb.RunFailed, sb.Interrupted) as error:
        result = error.result
    stall = max(result.details["stalls"], key=lambda stall: stall["seconds"])
    assert result.status == status
    assert abs((datetime.fromisoformat(stall["time"]) - began).total_seconds()) < 0.4
    assert stall["seconds"] == pytest.approx(options.get("timeout", 1.8), abs=0.5)
    assert not {"depth-not-reached", "unsteady"} & {finding.code for finding in result.findings}
    assert seen > 0
    assert sum(interval.ops for interval in intervals) == result.ops


def test_a_store_that_times_out_has_stalled(faulty):
    work = sb.S3(faulty.url, object_size=1, objects=1, concurrency=1, warmup=0, timeout=1)
    faulty.inject("get", lambda exchange: exchange.stall(), range(30, 10**6))
    with pytest.raises(sb.RunFailed) as failure:
        sb.run(work)
    (stall,) = failure.value.result.details["stalls"]
    assert stall["seconds"] == pytest.approx(1, abs=0.4)


def test_a_store_that_stops_answering_has_stalled_but_one_slow_connection_has_not(faulty):
    def slowly(exchange):
        time.sleep(0.8)
        exchange.serve()

    work = sb.S3(faulty.url, object_size=1, objects=1, duration=1.3, warmup=0)
    for concurrency, has_stall in ((1, True), (3, False)):
        faulty.inject("get", slowly, [faulty.count("get") + 30])
        result = sb.run(work.replace(concurrency=concurrency))
        assert result.latency.max > 0.8
        assert ("stalls" in result.details) == has_stall


def test_a_suspension_is_no_stall_of_the_storage(tmp_path, disk_dir):
    words = [
        "block",
        disk_dir,
        "--size=4M",
        "--duration=3",
        "--warmup=0",
        "--live=live",
        "--save=r",
    ]
    with subprocess.Popen([VENV_BIN / "storbench", *words], cwd=tmp_path) as run:
        wait_until((tmp_path / "live").exists, "the first line")
        os.kill(run.pid, signal.SIGSTOP)
        time.sleep(1)
        os.kill(run.pid, signal.SIGCONT)
    codes = [finding.code for finding in sb.load(tmp_path / "r").findings]
    assert "client-stalled" in codes
    assert "stall" not in codes


@pytest.mark.full
@pytest.mark.alone
@pytest.mark.parametrize("iops", [3, 50, 5000])
def test_a_throttles_slices_are_no_stall(bed, iops):
    device = bed(loop_device())
    with bed(io_cap(device, read_iops=iops)).inside():
        result = sb.run(sb.Block(device, duration=3, queue_depth=8))
    assert not math.isnan(result.latency.p50)
    assert "stalls" not in result.details


@pytest.mark.parametrize("call", ["stop", "result"])
@pytest.mark.timeout(20)
def test_the_live_function_can_end_its_own_run(call):
    given = []
    running = sb.start(paced(), live=lambda interval: given.append(getattr(running, call)()))
    wait_until(lambda: running.done, "the end of the run")
    assert given[0] is running.result()
    assert (given[0].status, given[0].ops > 0) == ("complete", True)


@pytest.mark.parametrize(
    ("elapsed", "shown"), [(1.0, "1 s"), (2.001, "2 s"), (2.5, "2.5 s"), (100.0, "100 s")]
)
def test_a_status_line_gives_its_time_without_trailing_zeros(elapsed, shown):
    interval = Interval({}, {}, elapsed - 1, elapsed, datetime.now(UTC))
    assert f"UTC  {shown}  " in str(interval)
