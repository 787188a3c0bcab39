"""An application's verdict and capacity: on a capped volume, on known answers, and on bad input."""

import json
import math
import random
import re
import shutil
import signal
import subprocess
from dataclasses import replace

import pytest

import storbench as sb
from beds import MiB, io_cap, loop_device, nbd_file
from beds.host import VENV_BIN
from storbench.qualification.application import Application
from storbench.qualification.run import Qualification
from storbench.sweeps.search import Bisection, confirmed_rate

NOISE = "cached,other-io,client-stalled,client-bound,under-loaded"
BRIEF = {"size": "8M", "duration": 0.1, "accept": NOISE}
READS = '[jobs.reads]\npattern = "randread"\nqueue_depth = 16\n'
QUERIES = f'unit = "queries per second"\n{READS}unit_rate = 10\n'


@pytest.fixture
def suite(tmp_path):
    def write(text, name="app"):
        (path := tmp_path / f"{name}.toml").write_text(text)
        return path

    return write


@pytest.fixture
def capped(bed):
    """Runs the command on a volume that is capped at 1,000 reads per second."""
    device = bed(loop_device(64 * MiB, fill=False))
    volume, cap = bed(device.mounted()), bed(io_cap(device, read_iops=1000))

    def qualify(*flags):
        command = [VENV_BIN / "storbench", "qualify", volume, "--size=8M", "--save=-", *flags]
        done = subprocess.run(cap.command(*command), capture_output=True, text=True)
        assert [path.name for path in volume.iterdir()] == ["lost+found"]
        return done.returncode, json.loads(done.stdout), " ".join(done.stderr.split())

    return qualify


def test_falling_behind_slow_storage_is_a_fail(bed, suite):
    disk = bed(nbd_file(read_delay=0.01))
    path = suite('unit = "units"\n[jobs.reads]\nengine = "sync"\nunit_rate = 1')
    result = sb.qualify(disk.path, path, load="900M", duration=0.15, accept=NOISE)
    assert (result.verdict, result.find("rate-missed")) == ("fail", None)
    assert 0 < result.capacity["app"]["carries"] < 160


@pytest.mark.full
@pytest.mark.alone
def test_falling_behind_a_cap_is_a_fail_and_the_capacity_is_below_the_load(capped, suite):
    status, saved, said = capped("--suite", suite(QUERIES), "--load=400", "--duration=0.5")
    capacity = saved["capacity"]["app"]
    assert (status, capacity["unit"], capacity["asked"]) == (1, "queries per second", 400)
    assert 50 <= capacity["carries"] <= 130
    assert re.search(r"FAIL: \S+ (carries about \S+|falls short) of 400 queries per second", said)
    assert "rate-missed" not in [found["code"] for found in saved["findings"]]


@pytest.mark.full
@pytest.mark.alone
@pytest.mark.parametrize(
    ("keys", "carries", "words"),
    [
        ("", (80, 100), r"carries 4 units\. It would carry about \S+: read IOPS run out first\."),
        ("mark = '50%'", (180, 215), r"feeds 4 units at the 50% mark\."),
    ],
)
def test_the_capacity_is_what_the_cap_implies(capped, suite, keys, carries, words):
    path = suite(f'unit = "units"\nload = 4\n{READS}unit_rate = 10\n{keys}')
    status, saved, said = capped("--suite", path, "--duration=2")
    assert status == 0
    assert carries[0] <= saved["capacity"]["app"]["carries"] <= carries[1]
    assert re.search(words, said)
    if not keys:
        load = saved["capacity"]["app"]["carries"]
        assert capped("--suite", path, "--duration=2", f"--load={load}")[0] == 0


@pytest.mark.full
@pytest.mark.alone
def test_a_client_that_runs_out_first_gives_at_least_and_no_fail(disk_dir, suite):
    path = suite(f'{QUERIES}direct = false\ndrop_cache = false\npre_read = true\nengine = "sync"')
    options = {"accept": "cached,client-stalled", "queue_depth": 1}
    result = sb.qualify(disk_dir, path, load="50M", size="1M", duration=0.5, **options)
    assert (result.verdict, [f.code for f in result.invalidating()]) == (
        "invalid",
        ["client-bound"],
    )
    assert result.capacity["app"]["at_least"]
    said = " ".join(str(result).split())
    assert re.search(r"at least \S+ of 50,000,000 .*; above that, the client ran out of CPU", said)


def test_with_a_load_etcds_flat_out_test_is_left_out(disk_dir, tmp_path):
    result = sb.qualify(disk_dir, "etcd", load=20, latency="60s", **BRIEF)
    assert list(result.jobs) == ["commits"]
    assert result.limits[-1].limit == "commits.sync.p99 < 60s"
    capacity = result.capacity["etcd"]
    assert (capacity["carries"] >= 20) == (result.verdict == "pass")
    assert "Concurrent clients share syncs" in " ".join(str(result).split())
    result.save(tmp_path / "saved.json")
    assert json.loads((tmp_path / "saved.json").read_text())["capacity"] == result.capacity
    loaded = sb.load(tmp_path / "saved.json")
    assert (loaded.capacity, str(loaded)) == (result.capacity, str(result))
    sb.report({"old": loaded, "new": result}, tmp_path / "page.md")
    page = (tmp_path / "page.md").read_text()
    assert "Trials of each load of etcd" in page
    assert "| etcd: commits per second |" in page
    sb.report(loaded, tmp_path / "page.html")
    assert "etcd: each load that was tried" in (tmp_path / "page.html").read_text()


def test_without_a_load_etcds_flat_out_test_decides(disk_dir):
    result = sb.qualify(disk_dir, "etcd", **BRIEF)
    assert (list(result.jobs), result.capacity["etcd"]["asked"]) == (["wal"], None)
    assert [check.limit for check in result.limits] == ["wal.sync.p99 < 10ms"]


def test_a_limit_that_no_load_meets_gives_a_capacity_of_zero(disk_dir, suite):
    path = suite(f"{QUERIES}limits = ['p50 < 1ns']\n[jobs.scan]\nlimits = ['p50 < 1h']")
    result = sb.qualify(disk_dir, path, load=5, **BRIEF)
    assert (result.verdict, list(result.jobs)) == ("fail", ["scan", "reads"])
    assert result.capacity["app"]["carries"] == 0
    assert "carries none of 5 queries per second" in " ".join(str(result).split())


def test_several_applications_run_in_turn_and_share_the_load(disk_dir):
    stages = Qualification(disk_dir, ["etcd", "postgres"], load=100, sustain="1h").plan.stages
    rates = [{name: (job.rate, job.duration) for name, job in s.items()} for s in stages]
    assert rates == [
        {"etcd-commits": (100, 3600)},
        {
            "postgres-log": (100, 30),
            "postgres-page-reads": (180, 30),
            "postgres-page-writes": (170, 30),
        },
    ]


def test_the_estimate_of_the_time_includes_the_search(disk_dir):
    assert 115 < Qualification(disk_dir, "etcd", load=1).seconds < 125


@pytest.mark.parametrize("is_met", [True, False])
def test_short_trials_never_contradict_the_run_at_the_load(disk_dir, suite, monkeypatch, is_met):
    """The trials all say the opposite of that run."""
    met, missed = "reads.p50 < 1h", "reads.p50 < 1ns"
    one = sb.run({"reads": sb.Block(disk_dir, size="1M", duration=0.05, accept=NOISE)})

    def limits_at(self, load, seconds=None):
        return [met if is_met == (seconds is None) else missed]

    monkeypatch.setattr("storbench.qualification.application.Application.limits_at", limits_at)
    monkeypatch.setattr("storbench.qualification.application.run", lambda *_, **__: one)
    result = sb.qualify(disk_dir, suite(QUERIES), load=50, **BRIEF)
    carries = result.capacity["app"]["carries"]
    assert (result.verdict == "pass", carries >= 50) == (is_met, is_met)


def test_a_search_for_whole_units_tries_only_whole_numbers():
    chance = random.Random(1)
    for _ in range(200):
        most, start = chance.randrange(0, 40), chance.randrange(1, 60)
        bisection, trials = Bisection(start, 1, math.inf, 0.01, is_whole=True), []
        while load := bisection.next_rate(trials):
            trials.append((load, load <= most))
        assert all(load % 1 == 0 for load, _ in trials)
        assert (confirmed_rate(trials) or 0) == most


def test_ctrl_c_in_the_search_keeps_the_run_at_the_load(disk_dir, suite, tmp_path):
    flags = ["--load=5", "--size=1M", "--duration=0.3", f"--save={tmp_path}/saved.json"]
    command = [VENV_BIN / "storbench", "qualify", disk_dir, "--suite", suite(QUERIES), *flags]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        next(line for line in process.stderr if b"finding the capacity" in line)
        process.send_signal(signal.SIGINT)
        process.communicate()
    saved = sb.load(tmp_path / "saved.json")
    assert (process.returncode, saved.status) == (130, "interrupted")
    assert saved.jobs["reads"].status == "complete"
    assert saved.capacity["app"]["asked"] == 5
    assert not any(disk_dir.iterdir())


def test_a_trial_that_fails_is_not_the_result(disk_dir, suite, monkeypatch):
    def failing(jobs, **_):
        raise sb.RunFailed("the disk is gone", replace(sb.run(jobs), status="failed"))

    monkeypatch.setattr("storbench.qualification.application.run", failing)
    with pytest.raises(sb.RunFailed, match="the disk is gone") as stop:
        sb.qualify(disk_dir, suite(QUERIES), load=5, **BRIEF)
    assert stop.value.result.jobs["reads"].workload["rate"] == 50


@pytest.mark.parametrize("load", [0, -1, math.nan, math.inf, "nan", "many", "", 1e300, True, [1]])
def test_a_load_that_is_no_amount_is_refused(disk_dir, load):
    with pytest.raises(sb.Refused, match=r"^load: "):
        sb.qualify(disk_dir, "etcd", load=load)


@pytest.mark.parametrize(
    ("suites", "keywords", "message"),
    [
        ("volume", {"load": 5}, "suite volume describes no application"),
        ("postgres", {"load": 1e9}, "over 1,000,000,000 operations per second"),
        ("etcd", {"load": 5, "script": "fio"}, "only storbench can run suite etcd at a load"),
        ("etcd", {"load": 5, "require": "wal.sync.p99 < 5ms"}, "has no wal"),
    ],
)
def test_a_load_that_cannot_be_run_is_refused(disk_dir, suites, keywords, message):
    with pytest.raises(sb.Refused, match=message):
        sb.qualify(disk_dir, suites, **keywords)
    assert not any(disk_dir.iterdir())


def test_a_script_has_only_the_jobs_that_run_in_turn(disk_dir, suite):
    script = sb.qualify(disk_dir, "etcd", script="fio")
    assert ("wal.json" in script, "commits.json" in script) == (True, False)
    with pytest.raises(sb.Refused, match="only storbench can run suite app"):
        sb.qualify(suites=suite(QUERIES), from_=disk_dir)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"{READS}unit_rate = 1", "needs a unit"),
        (f"load = 1\n{READS}", "needs a unit"),
        (f"unit = 'x'\n{READS}", "no job has a unit_rate"),
        (f'unit = "a\\nb"\n{READS}unit_rate = 1', "one line"),
        (f"unit = 'x'\n{READS}unit_rate = 0", "unit_rate: 0 is out of range"),
        (f"unit = 'x'\n{READS}mark = 0.9", "mark is a share of unit_rate"),
        (f"{QUERIES}mark = 90", "mark: "),
        (f"{QUERIES}rate = 5", "can't set rate"),
        (f"{QUERIES}passes = 1", "can't set passes"),
        (f"{QUERIES}limits = ['iops > 5']", "not an upper limit"),
        (f"{QUERIES}limits = ['sync.p99 < 5ms']", "has no reads.sync"),
        (f"load = 1.5\nwhole_units = true\n{QUERIES}", "not a whole number"),
    ],
)
def test_a_bad_application_is_refused_before_anything_is_made(disk_dir, suite, text, message):
    with pytest.raises(sb.Refused, match=message):
        sb.qualify(disk_dir, suite(text))
    assert not any(disk_dir.iterdir())


def test_without_consent_a_users_file_is_left_out_of_postgres(disk_dir):
    (file := disk_dir / "mine").write_bytes(b"data" * MiB)
    result = sb.qualify(file, "postgres", duration=0.05, accept=NOISE)
    assert (len(result.jobs), result.capacity) == (4, {})
    assert "The load of postgres was left out" in " ".join(str(result).split())
    with pytest.raises(sb.Refused, match="destroy"):
        sb.qualify(file, "postgres", load=5)
    assert file.read_bytes() == b"data" * MiB


@pytest.mark.full
def test_postgres_leaves_room_for_its_logs_on_a_small_volume(bed):
    volume = bed(bed(loop_device(128 * MiB, fill=False)).mounted())
    (volume / "mine").write_bytes(bytes(shutil.disk_usage(volume).free - 90 * MiB))
    assert sb.qualify(volume, "postgres", duration=0.1, accept=NOISE).status == "complete"


def test_an_application_may_have_files_of_a_range_of_sizes(disk_dir, suite):
    own = '[jobs.mail]\nown_file = true\nfiles = 4\nfile_size = "64k-1M"\n'
    assert Qualification(disk_dir, suite(QUERIES + own)).finds_capacity


def test_the_capacity_is_a_load_that_lasted_the_whole_duration(disk_dir, suite, monkeypatch):
    """Brief trials pass up to 100 units, as on a burst, and whole runs up to 70."""
    one = sb.run({"reads": sb.Block(disk_dir, size="1M", max_rate=1000, ops=50, accept=NOISE)})

    def limits_at(self, load, seconds=None):
        return ["reads.p50 < 1h" if load <= (100 if seconds == 1 else 70) else "reads.p50 < 1ns"]

    monkeypatch.setattr("storbench.qualification.application.Application.limits_at", limits_at)
    monkeypatch.setattr("storbench.qualification.application.run", lambda *_, **__: one)
    result = sb.qualify(disk_dir, suite(QUERIES), size="1M", duration=5, accept=NOISE)
    assert 0 < result.capacity["app"]["carries"] <= 70


def test_a_flat_out_miss_is_told_from_the_capacity(disk_dir, suite):
    path = suite(f"{QUERIES}[jobs.scan]\nlimits = ['p50 < 1ns']\nunless_load = true")
    said = " ".join(str(sb.qualify(disk_dir, path, **BRIEF)).split())
    assert re.match(r"FAIL: \S+ misses its limit when run flat out\. At a steady rate, it ", said)


def waiting_for_cpu(result, shares):
    """As if each job's threads had waited for that share of the time, in turns of 0.1 ms."""
    jobs = {}
    for name, job in result.jobs.items():
        waits = {"run_delay": shares[name] * job.seconds, "switches": int(job.seconds * 5000)}
        threads = tuple(replace(thread, **waits) for thread in job.threads)
        jobs[name] = replace(job, threads=threads).without_findings(["client-bound"])
    return result.with_jobs(jobs)


@pytest.mark.parametrize("delay", [0.02, 0])
def test_only_evidence_against_the_storage_outweighs_a_client_that_ran_out(
    bed, suite, monkeypatch, delay
):
    """Every load misses a limit, and one job waits for a CPU: without `delay`, in trials only."""
    one = 'engine = "sync"\nunit_rate = 1\n'
    path = suite(f'unit = "units"\n[jobs.a]\n{one}[jobs.b]\n{one}')
    disk = bed(nbd_file(read_delay=delay))
    accept = "cached,other-io,client-stalled"
    job = sb.Block(disk.path, rate=200, engine="sync", duration=0.6, accept=accept)
    ran = sb.run(sb.Plan([{"a": job, "b": job}]))
    starved, idle = (waiting_for_cpu(ran, {"a": 0, "b": share}) for share in (0.6, 0))
    limits = [f"a.iops >= {190 if delay else 0}", "b.iops >= 0"]
    limits += [f"b.max < {ran.jobs['b'].latency.p99 * 0.999e9:.0f}ns"]
    monkeypatch.setattr(Application, "limits_at", lambda *_: limits)
    monkeypatch.setattr("storbench.qualification.application.run", lambda *_, **__: starved)
    asked = starved if delay else idle
    monkeypatch.setattr("storbench.qualification.run.run", lambda *_, **__: asked)
    result = sb.qualify(disk.path, path, load=200, accept=accept)
    assert result.verdict == ("fail" if delay else "invalid")
    assert ("ran out of CPU" in " ".join(str(result).split())) == (not delay)
