"""Block workloads on three real Dask workers."""

import json
import os
import shutil
import signal
import subprocess
import threading
import time

import numpy as np
import pytest

import storbench as sb
from beds import MiB
from beds.cluster import dask_cluster
from beds.host import wait_until, write_random
from storbench.base.progress import Callback, Progress
from storbench.cluster import session

NAMES = ["a", "b", "c"]


@pytest.fixture(scope="module")
def three():
    with dask_cluster() as cluster:
        for name in NAMES:
            cluster.add_worker(name)
        cluster.wait()
        yield cluster


def brief(path, **options):
    return sb.Block(path, **{"size": "2M", "duration": 0.3, "max_rate": 2000, **options})


def on_worker(cluster, name, code):
    (address,) = (
        a for a, n in cluster.client.run(lambda dask_worker: dask_worker.name).items() if n == name
    )
    cluster.client.run(lambda: exec(code, {}), workers=[address])


def loaded(cluster):
    """How many workers have released a load."""
    released = cluster.client.run(lambda: any(s.start_at for s in session._sessions.values()))
    return sum(released.values())


def assert_adds_up(result):
    hosts = result.hosts.values()
    assert list(result.hosts) == NAMES
    assert all(host.ops for host in hosts)
    assert result.ops == sum(host.ops for host in hosts)
    assert result.bytes == sum(host.bytes for host in hosts)
    histogram = np.zeros(result.latency.buckets.max() + 1, np.int64)
    for host in hosts:
        histogram[host.latency.buckets] += host.latency.counts
    assert histogram[result.latency.buckets].tolist() == result.latency.counts.tolist()


def test_counts_add_up_and_no_task_is_made(three, disk_dir):
    result = sb.run(brief(disk_dir, pattern="randrw"), cluster=three.client)
    assert_adds_up(result)
    assert result["write"].ops == sum(host["write"].ops for host in result.hosts.values())
    assert result.details["start_skew"] >= 0
    assert not list(disk_dir.iterdir())
    # What the scheduler has never seen, it can neither steal nor retry.
    assert not three.client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.n_tasks)


def test_a_good_run_leaves_no_warning_in_the_workers_logs(three, disk_dir):
    def warnings():
        logs = three.client.get_worker_logs().values()
        return [text for log in logs for _, text in log if "Run Failed" in text]

    before = warnings()
    sb.run(sb.Block(disk_dir, size="1M", ops=10), cluster=three.client)
    time.sleep(1.2)  # longer than a worker holds a call
    assert warnings() == before


@pytest.mark.full
def test_a_throttled_host_is_found_slow(three, loop, cap):
    cap.set(read_iops=100)
    three.add_worker("throttled", prefix=cap.command())
    three.wait()
    try:
        result = sb.run(brief(loop.path, max_rate=1000, duration=1.5), cluster=three.client)
    finally:
        three.remove_worker("throttled")
    assert "throttled did" in next(f.message for f in result.findings if f.code == "slow-host")


def test_an_amount_is_each_hosts(three, disk_dir):
    result = sb.run(sb.Block(disk_dir, size="1M", ops=500), cluster=three.address)
    assert [host.ops for host in result.hosts.values()] == [500] * 3
    result.require("ops >= 1500")


def test_a_plan_repeated_keeps_hosts_at_every_level(three, disk_dir, tmp_path):
    job = sb.Block(disk_dir, size="1M", ops=100)
    plan = sb.Plan(job, {"reader": job, "writer": job.replace(pattern="write", ops=50)})
    sb.run(plan, repeat=2, cluster=three.client).save(tmp_path / "result.json")
    result = sb.load(tmp_path / "result.json")
    for part in (result, result.runs[1], result.jobs["writer"], result.runs[0].jobs["job1"]):
        assert_adds_up(part)
    assert result.ops == 3 * 2 * 250
    assert result.hosts["b"].jobs["writer"].ops == 100


def test_each_host_gets_its_own_named_file(three, disk_dir):
    work = brief(disk_dir / "data", pattern="randwrite", verify=True, seed=7)
    for _ in range(2):
        result = sb.run(work, cluster=three.client)
    assert sorted(os.listdir(disk_dir)) == ["data.host0", "data.host1", "data.host2"]
    assert result.workload["path"] == str(disk_dir / "data")
    assert [host.workload["seed"] for host in result.hosts.values()] == [7, 8, 9]
    assert sb.verify(result.hosts["b"]).ops
    with pytest.raises(sb.Refused, match=r"verify result\.hosts\[NAME\]"):
        sb.verify(result)


def test_hosts_divide_only_the_stretch_of_a_device_that_was_given(three, loop):
    before = loop.path.read_bytes()
    options = {"pattern": "write", "offset": "4M", "size": "6M", "passes": 1, "verify": True}
    result = sb.run(sb.Block(loop.path, destroy_data=True, **options), cluster=three.client)
    assert [host.workload["offset"] // MiB for host in result.hosts.values()] == [4, 6, 8]
    assert result.bytes == 6 * MiB
    assert all(sb.verify(host).bytes == 2 * MiB for host in result.hosts.values())
    after = loop.path.read_bytes()
    assert after[: 4 * MiB] + after[10 * MiB :] == before[: 4 * MiB] + before[10 * MiB :]


def test_a_mounted_device_is_refused_on_a_cluster_too(three, loop):
    with loop.mounted("ext4"), pytest.raises(sb.Refused, match="in use"):
        sb.run(brief(loop.path, pattern="write", destroy_data=True), cluster=three.client)


def test_hosts_divide_a_foreign_file_and_only_read_it(three, disk_dir):
    with open(disk_dir / "precious", "wb") as file:
        write_random(file, 3 * MiB)
        os.fsync(file)
    result = sb.run(sb.Block(disk_dir / "precious", passes=1), cluster=three.client)
    assert result.bytes == 3 * MiB
    with pytest.raises(sb.Refused, match="would overwrite"):
        sb.run(sb.Block(disk_dir / "precious", pattern="write"), cluster=three.client)
    assert os.listdir(disk_dir) == ["precious"]


def test_a_refusal_on_one_host_touches_nothing_on_any(three, disk_dir):
    (disk_dir / "data.host2").write_text("precious")
    with pytest.raises(sb.Refused, match=r"^c: .*data\.host2 was not created by storbench"):
        sb.run(brief(disk_dir / "data", pattern="write"), cluster=three.client)
    assert os.listdir(disk_dir) == ["data.host2"]


def test_a_directory_that_one_host_lacks_is_refused(three, disk_dir):
    (disk_dir / "mounted/volume").mkdir(parents=True)
    three.client.run(os.chdir, disk_dir / "mounted")
    on_worker(three, "b", "import os; os.chdir('..')")
    try:
        with pytest.raises(sb.Refused, match=r"^b would make its own file for volume, where a has"):
            sb.run(brief("volume"), cluster=three.client)
    finally:
        three.client.run(os.chdir, os.getcwd())
    assert os.listdir(disk_dir) == ["mounted"]


def test_jobs_that_clash_only_across_hosts_are_refused(three, loop):
    """The last host's part of the first job is the first host's part of the second."""
    job = brief(loop.path, pattern="write", size="6M", verify=True, destroy_data=True)
    with pytest.raises(sb.Refused, match="would write the same blocks"):
        sb.run({"first": job, "second": job.replace(offset="4M")}, cluster=three.client)


def test_files_that_fit_only_singly_are_refused(three, loop):
    with loop.mounted("ext4") as directory:
        job = brief(directory, size=shutil.disk_usage(directory).free * 2 // 3 // MiB * MiB)
        with pytest.raises(sb.Refused, match="is free"):
            sb.run({"first": job, "second": job}, cluster=three.client)


@pytest.mark.full
def test_storage_that_hangs_is_refused_in_time(three, nbd):
    with nbd.paused(), pytest.raises(sb.Refused, match=r"^[abc]: .*the storage hangs"):
        sb.run(brief(nbd.path, timeout=2), cluster=three.client)


def test_prepared_data_serves_many_runs_on_the_workers(three, disk_dir):
    with sb.prepare(brief(disk_dir), cluster=three.address) as ready:
        files = sorted(os.listdir(disk_dir))
        assert len(files) == 3
        with sb.start(ready.replace(queue_depth=2, duration=None)):
            assert sorted(os.listdir(disk_dir)) == files
        assert_adds_up(sb.run(ready, cluster=three.client))
    assert not os.listdir(disk_dir)
    with pytest.raises(sb.Refused, match="no longer hold"):
        sb.run(ready)
    with sb.prepare(brief(disk_dir)) as local, pytest.raises(sb.Refused, match="this host alone"):
        sb.run(local, cluster=three.client)


def test_a_wrong_clock_is_allowed_for(three, disk_dir):
    on_worker(
        three,
        "b",
        "import time; time.true = t, ns = time.time, time.time_ns\n"
        "time.time, time.time_ns = lambda: t() + 3600, lambda: ns() + 3600 * 10**9",
    )
    try:
        result = sb.run(brief(disk_dir), cluster=three.client)
    finally:
        on_worker(three, "b", "import time; time.time, time.time_ns = time.true")
    details = result.hosts["b"].details
    assert details["clock_offset"] == pytest.approx(3600, abs=details["clock_error"] + 1e-3)
    assert result.seconds < 60


def test_another_version_is_refused(three, disk_dir):
    on_worker(three, "b", "import storbench; storbench.__version__ = '0.0.1'")
    try:
        with pytest.raises(sb.Refused, match=r"b has storbench 0\.0\.1"):
            sb.run(brief(disk_dir), cluster=three.client)
    finally:
        on_worker(three, "b", f"import storbench; storbench.__version__ = {sb.__version__!r}")


@pytest.mark.parametrize("cluster", [3, "", "nonsense://"])
def test_what_is_no_cluster_is_refused(cluster, disk_dir):
    with pytest.raises(sb.Refused, match=r"^cluster: "):
        sb.run(brief(disk_dir), cluster=cluster)


def command(cluster, directory, *more):
    flags = ["--size=2M", "--duration=100", "--warmup=0", "--max-rate=500"]
    return ["storbench", "block", directory, *flags, "--cluster", cluster.address, *more]


def test_ctrl_c_gives_every_hosts_partial_result(three, disk_dir):
    with subprocess.Popen(command(three, disk_dir, "--save=-"), stdout=subprocess.PIPE) as process:
        wait_until(lambda: loaded(three) == 3, "the load", 60)
        time.sleep(0.6)
        process.send_signal(signal.SIGINT)
        saved = json.load(process.stdout)
    assert process.returncode == 130
    assert [host["status"] for host in saved["hosts"].values()] == ["interrupted"] * 3
    assert saved["total"]["ops"] == sum(host["total"]["ops"] for host in saved["hosts"].values())
    assert not os.listdir(disk_dir)


def test_a_killed_coordinator_stops_the_load_and_hosts_clean_up(three, disk_dir):
    with subprocess.Popen(command(three, disk_dir)) as process:
        wait_until(lambda: loaded(three) == 3, "the load", 60)
        assert len(os.listdir(disk_dir)) == 3
        process.kill()
    wait_until(lambda: not os.listdir(disk_dir), "the hosts to clean up")
    assert not loaded(three)


@pytest.mark.parametrize(
    ("nanny", "how"),
    [
        (False, signal.SIGKILL),
        pytest.param(True, signal.SIGKILL, marks=pytest.mark.full),
        pytest.param(False, signal.SIGSTOP, marks=pytest.mark.full),
        pytest.param(False, signal.SIGTERM, marks=pytest.mark.full),
    ],
)
def test_a_lost_worker_fails_the_run_and_is_named(three, disk_dir, nanny, how):
    others = set(three.client.run(os.getpid).values())
    three.add_worker("doomed", nanny=nanny)
    three.wait()
    (victim,) = set(three.client.run(os.getpid).values()) - others

    def strike():
        wait_until(lambda: loaded(three) == 4, "the load", 60)
        time.sleep(0.6)
        os.kill(victim, how)

    threading.Thread(target=strike, daemon=True).start()
    try:
        with pytest.raises(sb.RunFailed, match=r"^doomed: lost the worker at tcp:") as caught:
            sb.run(brief(disk_dir, duration=100, warmup=0), cluster=three.client)
    finally:
        if how == signal.SIGSTOP:
            os.kill(victim, signal.SIGKILL)
        three.remove_worker("doomed")
    result = caught.value.result
    assert result.hosts["doomed"].status == "failed"
    assert "<TCP" not in result.reason
    assert result.ops == sum(result.hosts[name].ops for name in NAMES) > 0
    assert len(os.listdir(disk_dir)) == (
        how != signal.SIGTERM
    )  # until the next run in the directory
    sb.run(brief(disk_dir), cluster=three.client)
    assert not os.listdir(disk_dir)


@pytest.mark.full
@pytest.mark.parametrize(
    ("how", "cause"),
    [(signal.SIGKILL, "its connection closed"), (signal.SIGSTOP, "it stopped answering")],
)
def test_a_lost_scheduler_is_named_in_one_line_and_the_hosts_clean_up(disk_dir, how, cause):
    with dask_cluster() as cluster:
        cluster.add_worker("a")
        cluster.wait()
        scheduler = cluster.client.run_on_scheduler(os.getpid)
        with subprocess.Popen(command(cluster, disk_dir), stderr=subprocess.PIPE, text=True) as run:
            wait_until(lambda: loaded(cluster), "the load", 60)
            os.kill(scheduler, how)
            said = run.stderr.read()
        wait_until(lambda: not os.listdir(disk_dir), "the clean-up", 60)
        os.kill(scheduler, signal.SIGKILL)
    assert run.returncode == 3
    assert said.endswith(f"lost the scheduler: {cause}\n")
    assert "ERROR" not in said


def test_live_figures_are_those_of_all_hosts_together(three, disk_dir):
    intervals = []
    work = brief(disk_dir, duration=2.4, max_rate=500, op_log=disk_dir / "ops")
    result = sb.run(work, cluster=three.client, live=intervals.append)
    assert [round(interval.elapsed) for interval in intervals] == [1, 2, 2]
    assert intervals[0].ops == pytest.approx(3 * 500, rel=0.3)
    assert sum(interval.ops for interval in intervals) == result.ops
    assert result.to_frame("second")["ops"].sum() == len(result.operations()) == result.ops


def test_hosts_stop_together_at_a_steady_state_and_are_checkpointed(three, disk_dir):
    saved = []
    watched = Progress().with_callbacks([Callback(saved.append, 0.2, gets_result=True)])
    work = brief(disk_dir, duration=60, max_rate=400, steady="30%", steady_window=1)
    result = sb.run(work, cluster=three.client, progress=watched)
    assert result.details["steady"]["reached"]
    assert [host.seconds for host in result.hosts.values()] == [1, 1, 1]
    assert result.approach.seconds < 30
    assert (saved[-1].status, list(saved[-1].hosts)) == ("interrupted", NAMES)
    assert 0 < saved[-1].ops <= result.approach.ops
