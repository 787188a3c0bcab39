"""Downtime on real storage that hangs or fails: every engine, closed loop and paced."""

import json
import math
import os
import secrets
import signal
import subprocess
import threading
import time
from contextlib import contextmanager, suppress

import pytest

import storbench as sb
from beds import ROOT, find_program
from beds.access import unchecked_env
from beds.cluster import dask_cluster
from beds.fuse import fuse_mount
from beds.host import VENV_BIN, wait_until
from beds.nbd import nbd_file
from storbench.minio import free_port

TOLERANT = {"warmup": 0, "max_error_rate": "100%"}
CLOSE = 0.3  # seconds, for a busy machine


def reads(path, **options):
    return sb.Block(path, **{"size": "8M", "queue_depth": 2, **TOLERANT, **options})


def gets(store, **options):
    return sb.S3(store.url, **{"object_size": 1, "objects": 1, **TOLERANT, **options})


def through(outage, work, *, after=0.3, seconds=1.0, **options):
    """The result of a run with one outage, and how long that took."""
    running = sb.start(work, **options)
    time.sleep(after)
    with outage:
        began = time.monotonic()
        time.sleep(seconds)
    length = time.monotonic() - began
    return running.result(), length


@contextmanager
def misbehaving(store, fault):
    """Meanwhile, every request fails with "errors", or is held with "hangs"."""
    over = threading.Event()

    def answer(exchange):
        if fault == "hangs":
            over.wait()
        exchange.serve() if over.is_set() else exchange.reset()

    store.choose_fault = lambda exchange: answer
    try:
        yield
    finally:
        over.set()


def assert_one_pause(result, length):
    """A busy machine can stop the client, which the result must then own up to."""
    if "client-stalled" in {finding.code for finding in result.findings}:
        pytest.skip("this machine stalled the client")
    assert "stall" in {finding.code for finding in result.findings}
    for name, job in {**result.jobs, "total": result}.items():
        assert job.downtime == pytest.approx(length, abs=CLOSE), (name, job.pauses)
        assert len(job.pauses) == 1, name


@pytest.mark.parametrize("outage", ["paused", "failing"])
def test_block_on_each_queue_closed_and_paced(nbd, outage):
    paces = {"closed": {}, "paced": {"rate": 100}, "capped": {"max_rate": 100, "threads": 2}}
    jobs = {
        f"{engine}-{name}": reads(nbd, engine=engine, duration=1.8, **pace, **depth)
        for engine, depth in {"io_uring": {}, "libaio": {}, "sync": {"queue_depth": 1}}.items()
        for name, pace in paces.items()
    }
    result, length = through(getattr(nbd, outage)(), sb.Plan(jobs))
    assert_one_pause(result, length)
    assert result.with_limits("downtime < 1.5s", "sync-paced.downtime > 0.6s").limits[1].holds


@pytest.mark.parametrize("fault", ["hangs", "EIO"])
def test_files(bed, fault):
    mount = bed(fuse_mount())
    common = {"op": "create", "file_size": 1, "duration": 1.8, "threads": 2, **TOLERANT}
    plan = sb.Plan(
        {"closed": sb.Files(mount, **common), "paced": sb.Files(mount, rate=50, **common)}
    )
    assert_one_pause(*through(mount.faults(create=fault), plan))


@pytest.mark.parametrize("fault", ["hangs", "errors"])
def test_s3_with_each_client_closed_and_paced(faulty, fault):
    jobs = {
        f"{client}-{rate}": gets(faulty, client=client, rate=rate, concurrency=2, duration=2)
        for client in ("native", "boto3")
        for rate in (None, 20)
    }
    assert_one_pause(*through(misbehaving(faulty, fault), sb.Plan(jobs), seconds=1.2))


@pytest.mark.full
def test_a_store_that_is_killed_and_comes_back(disk_dir, monkeypatch):
    address, secret = f"127.0.0.1:{free_port()}", secrets.token_hex(16)
    keys = {"AWS_ACCESS_KEY_ID": "storbench", "AWS_SECRET_ACCESS_KEY": secret}
    for name, value in (unchecked_env(f"http://{address}") | keys).items():
        monkeypatch.setenv(name, value)
    env = {"MINIO_ROOT_USER": "storbench", "MINIO_ROOT_PASSWORD": secret, "HOME": str(disk_dir)}
    env |= {"MINIO_UPDATE": "off", "MINIO_BROWSER": "off", "PATH": os.defpath}
    (disk_dir / "data" / "bucket").mkdir(parents=True)
    command = [find_program("minio"), "server", "--quiet", "--address", address, disk_dir / "data"]

    def answers():
        with suppress(sb.Refused, sb.RunFailed):
            return sb.run(sb.S3("s3://bucket", object_size=1, objects=1, ops=1, concurrency=1))

    @contextmanager
    def server():
        with subprocess.Popen(command, env=env, stderr=subprocess.DEVNULL) as process:
            try:
                wait_until(answers, "MinIO")
                yield
            finally:
                process.kill()

    work = sb.S3("s3://bucket", object_size="4k", objects=8, rate=100, duration=10, **TOLERANT)
    with server():
        running = sb.start(work)
        time.sleep(1)
    time.sleep(3)
    with server():
        result = running.result()
    assert_one_pause(result, result.errors / 100)
    assert result.downtime >= 3
    assert f"{result.errors:,} errors" in repr(result)


def test_a_transfer_of_one_large_file_is_judged_by_its_parts(faulty, tmp_path):
    def slowly(exchange):
        time.sleep(2)
        exchange.serve()

    (tmp_path / "large").write_bytes(bytes(50 * 2**20))
    faulty.inject("part", slowly, [5])
    work = sb.Upload(tmp_path / "large", f"{faulty.url}/large", part_size="5M", concurrency=1)
    assert_one_pause(sb.run(work), 2)


@pytest.mark.full
def test_the_burst_that_follows_a_hang_is_not_the_usual_latency(bed, tmp_path):
    """20 ms alone, and 320 ms behind the queue that catches up with the schedule."""
    disk = bed(nbd_file(write_delay=0.02, threads=2))
    work = reads(disk, pattern="write", destroy_data=True, rate=60, queue_depth=32, duration=5)
    work = work.replace(op_log=tmp_path / "log")
    result, _ = through(disk.paused(), work, after=1.5, seconds=2)
    assert_one_pause(result, result.operations()["time"].diff().max())


def test_idle_time_and_slow_storage_are_no_downtime(bed, nbd, faulty):
    slow = bed(nbd_file(write_delay=0.7))
    writes = {"pattern": "write", "size": "4M", "destroy_data": True}
    faulty.inject("get", lambda exchange: exchange.error(500, "InternalError"), [1])
    jobs = {
        "rare": reads(nbd, rate=1.2, duration=2),
        "capped": reads(nbd, max_rate=1.2, threads=2, duration=2),
        "thinking": reads(nbd, think_time=0.8, burst=4, duration=2),
        "slow": reads(slow, queue_depth=4, duration=2, **writes),
        "slow-paced": reads(slow, queue_depth=8, rate=4, duration=2, offset="4M", **writes),
        "one-error": gets(faulty, rate=1.2, duration=2),
    }
    result = sb.run(sb.Plan(jobs))
    assert result.errors == 1
    assert {name: job.downtime for name, job in result.jobs.items()} == dict.fromkeys(jobs, 0)
    assert "stall" not in {finding.code for finding in result.findings}


@pytest.mark.parametrize("outage", ["paused", "failing"])
def test_pauses_at_the_edges_and_those_that_hold_up_most_operations(nbd, outage):
    jobs = {
        "most": reads(nbd, rate=20, queue_depth=64, duration=2),
        "start": reads(nbd, warmup=1, duration=1),
        "end": reads(nbd, duration=1, cooldown=1),
        "all": reads(nbd, warmup=0.7, duration=0.3),
    }
    result, length = through(getattr(nbd, outage)(), sb.Plan(jobs), seconds=1.5)
    most, start, end, whole = result.jobs.values()
    assert "stalls" in most.details
    assert most.downtime == pytest.approx(length, abs=CLOSE)
    assert start.pauses == [(0, pytest.approx(length - 0.7, abs=CLOSE))]
    assert end.downtime == pytest.approx(0.7, abs=CLOSE)
    assert sum(end.pauses[0]) == pytest.approx(end.seconds, abs=0.01)
    assert whole.downtime == pytest.approx(whole.seconds, abs=0.01)


@pytest.mark.full
def test_a_final_flush_is_no_pause_and_hides_none(bed):
    mount = bed(fuse_mount())
    (mount.backing / "file").write_bytes(os.urandom(2**20))
    options = {"size": "1M", "pattern": "randwrite", "destroy_data": True, "direct": False}
    work = reads(mount.path / "file", end_fsync=True, duration=0.6, max_rate=200, **options)
    running = sb.start(work)
    with mount.faults(fsync=0.8):
        assert running.result().pauses == []
    result, length = through(mount.faults(write="hangs"), work)
    assert_one_pause(result, length)


@pytest.mark.full
def test_a_slow_schedule_that_keeps_failing_is_down(nbd):
    result, length = through(nbd.failing(), reads(nbd, rate=1.6, duration=4), seconds=3)
    assert length - 2 / 1.6 <= result.downtime <= length


@pytest.mark.full
def test_a_steady_window_has_its_own_downtime(nbd):
    work = reads(nbd, rate=200, steady="10%", steady_window=2.5, duration=20)
    result, length = through(nbd.failing(), work)
    assert result.approach.downtime == pytest.approx(length, abs=CLOSE)
    assert result.downtime == result.approach.between(result.started, 99).downtime < CLOSE


@pytest.mark.full
def test_a_cluster_is_down_while_any_host_is(bed):
    cluster, mount = bed(dask_cluster()), bed(fuse_mount())
    for name in "ab":
        cluster.add_worker(name)
    cluster.wait()
    work = sb.Files(mount, op="create", file_size=1, rate=50, duration=4, **TOLERANT)
    result, length = through(mount.faults(create="EIO"), work, after=1, cluster=cluster.client)
    assert_one_pause(result, length)
    for host in result.hosts.values():
        assert_one_pause(host, length)


@pytest.mark.parametrize(
    ("limit", "status"),
    [("downtime <= 0.5s", 1), pytest.param("downtime <= 5s", 0, marks=pytest.mark.full)],
)
def test_the_command_gates_a_failover(nbd, tmp_path, limit, status):
    words = ["block", nbd, "--size=8M", "--max-rate=200", "--duration=2", "--warmup=0"]
    words += ["--max-error-rate=90%", "--live=live", "--status-interval=250ms", "--save=saved"]
    command = [VENV_BIN / "storbench", *words, "--require", limit]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as run:
        wait_until(lambda: (tmp_path / "live").exists() or run.poll(), "the first line")
        with nbd.failing():
            time.sleep(1)
        shown = run.communicate()[0]
    assert run.returncode == status
    assert "No operation succeeded" in shown
    saved = json.loads((tmp_path / "saved").read_text())
    assert saved["downtime"] == sb.load(tmp_path / "saved").downtime == pytest.approx(1, abs=CLOSE)


def suspended(nbd, directory, *options, around):
    """The result and status of a command, which `around(stop)` suspends as it runs."""
    words = ["block", nbd, "--size=8M", "--warmup=0", "--live=live", "--save=saved", *options]
    words += ["--max-rate=200", "--accept=client-stalled", "--status-interval=250ms"]
    with subprocess.Popen([VENV_BIN / "storbench", *words], cwd=directory) as run:

        def stop(seconds):
            run.send_signal(signal.SIGSTOP)
            time.sleep(seconds)
            run.send_signal(signal.SIGCONT)

        wait_until(lambda: (directory / "live").exists() or run.poll(), "the first line")
        around(stop)
    return sb.load(directory / "saved"), run.returncode


@pytest.mark.full
def test_a_short_suspension_hides_no_part_of_a_pause(nbd, tmp_path):
    def outage(stop):
        with nbd.paused():
            time.sleep(1.5)
            stop(0.2)
            time.sleep(0.3)

    result, _ = suspended(nbd, tmp_path, "--duration=30", around=outage)
    assert result.details["stalls"][0]["seconds"] == pytest.approx(2, abs=CLOSE)


@pytest.mark.parametrize("duration", [1.5, pytest.param(80, marks=pytest.mark.full)])
def test_a_client_that_was_suspended_passes_no_limit_on_downtime(nbd, tmp_path, duration):
    options = (f"--duration={duration}", "--require=downtime < 0.5s")
    result, status = suspended(nbd, tmp_path, *options, around=lambda stop: stop(0.6))
    assert math.isnan(result.downtime)
    assert status != 0
    with pytest.raises((sb.Refused, AssertionError), match="downtime"):
        result.require("downtime < 1h")


def test_the_engine_keeps_every_pause(tmp_path):
    sources = [ROOT / "tests/native/many_pauses.c", ROOT / "csrc/core/pauses.c"]
    flags = ["-std=gnu11", "-D_GNU_SOURCE", f"-I{ROOT}/csrc", "-fsanitize=address"]
    subprocess.run(["cc", *sources, *flags, "-o", tmp_path / "pauses"], check=True)
    said = subprocess.run([tmp_path / "pauses"], capture_output=True, text=True, check=True)
    assert said.stdout.split() == ["5000", "pauses,", "3000000", "ms"]


@pytest.mark.full
def test_a_downloads_slow_local_flush_is_not_the_stores_pause(faulty, bed):
    mount = bed(fuse_mount())
    (mount.backing / "large").touch()
    faulty.objects["large"] = bytes(10 * 2**20)
    work = sb.Download(f"{faulty.url}/large", mount.path / "large", part_size="5M")
    with mount.faults(rename=4):
        result = sb.run(work)
    assert result.seconds > 4
    assert result.pauses == []


@pytest.mark.full
def test_each_gate_takes_a_limit_on_it(nbd, tmp_path):
    work = reads(nbd, duration=0.4, max_rate=500)
    sweep = sb.sweep(work, queue_depth=[1, 2]).require("downtime <= 5s")
    assert "downtime" not in sweep.to_frame()
    search = sb.find_limit(reads(nbd, duration=0.3), "downtime <= 1s", "p50 <= 1s", precision="50%")
    assert search.points[0].result.downtime == 0
    (tmp_path / "test_gate.py").write_text(
        "import storbench as sb\n"
        "def test_gate(storage_benchmark):\n"
        f"    job = sb.Block('{nbd}', size='8M', duration=0.3, max_rate=500)\n"
        "    storage_benchmark({'a': job}).require('downtime <= 5s', 'a.downtime == 0')\n"
    )
    subprocess.run([VENV_BIN / "pytest", "-q", "--storbench-save=base"], cwd=tmp_path, check=True)


@pytest.mark.full
def test_a_test_that_passes_still_names_its_errors(bed, tmp_path):
    disk = bed(nbd_file(error_rate=0.1))
    (tmp_path / "test_gate.py").write_text(
        "import storbench as sb\n"
        "def test_gate(storage_benchmark):\n"
        f"    job = sb.Block('{disk}', size='8M', pattern='write', ops=500, destroy_data=True)\n"
        "    storage_benchmark(job.replace(max_error_rate='50%')).require('downtime <= 5s')\n"
    )
    with disk.failing():
        said = subprocess.check_output([VENV_BIN / "pytest", "-q"], cwd=tmp_path, text=True)
    assert "of the operations failed" in said
