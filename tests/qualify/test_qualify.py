"""`qualify` on a capped volume, on a device and on MinIO, and the suites that it reads."""

import os
import re
import subprocess
from dataclasses import replace

import pytest

import storbench as sb
from beds import MiB, io_cap, loop_device
from beds.access import remains
from beds.host import VENV_BIN
from beds.proxy import flip_one_bit, meddling_proxy
from storbench.qualification.run import Qualification
from storbench.qualification.suite import shipped_suites

# Of a shared machine, and not what these tests are about.
NOISE = "cached,other-io,client-stalled,client-bound,under-loaded"
BRIEF = {"size": "8M", "duration": 0.1, "warmup": 0, "accept": NOISE}


@pytest.mark.full
@pytest.mark.alone
@pytest.mark.parametrize(("share", "status", "answer"), [(1, 0, "PASS"), (0.8, 1, "FAIL")])
def test_a_capped_volume_passes_at_its_promise_and_fails_at_four_fifths(
    bed, tmp_path, share, status, answer
):
    device = bed(loop_device(200 * MiB, fill=False))
    volume, iops, rate = bed(device.mounted()), round(2000 * share), round(100e6 * share)
    cap = bed(io_cap(device, read_iops=iops, write_iops=iops, read_bytes=rate, write_bytes=rate))
    flags = ["--iops=2000", "--throughput=100MB/s", "--tolerance=10%", "--duration=2", "--size=32M"]
    command = [VENV_BIN / "storbench", "qualify", volume, *flags, f"--report={tmp_path}/page.html"]
    done = subprocess.run(cap.command(*command), capture_output=True, text=True)
    assert done.returncode == status, done.stdout + done.stderr
    assert done.stderr.startswith("Running 6 jobs. That takes ")
    delivered = "what was promised" if share == 1 else r"(79|80|81)% of the promised \w+ \w+"
    first = rf"{answer}: {volume} delivers {delivered}\."
    promise = "Promised: 2,000 IOPS and 100 MB/s, to be met within 10%."
    assert re.match(first, " ".join(done.stdout.split()))
    assert promise in done.stdout.splitlines()
    body = (tmp_path / "page.html").read_text().partition("<body>")[2]
    texts = re.findall(r">([^<\n]+)<", body)
    assert re.fullmatch(first, texts[2])
    assert promise in texts
    assert [path.name for path in volume.iterdir()] == ["lost+found"]


def suite_of(directory, text):
    (suite := directory / "suite.toml").write_text(f'description = "A test."\n{text}')
    return suite


def test_an_invalid_verdict_has_its_own_exit_status(cli, disk_dir, tmp_path):
    suite = suite_of(tmp_path, '[jobs.a]\nengine = "null"\npromise = "iops"')
    done = cli("qualify", disk_dir, "--suite", suite, "--iops=1", "--size=1M", "--duration=0.1")
    assert (done.returncode, done.stdout[:7]) == (3, "INVALID")


def test_a_trial_that_is_interrupted_is_not_the_result(disk_dir, monkeypatch):
    def interrupted(job, **_):
        trial = sb.run(job)
        raise sb.Interrupted("interrupted", replace(trial, status="interrupted"))

    monkeypatch.setattr("storbench.qualification.depth.run", interrupted)
    with pytest.raises(sb.Interrupted) as stop:
        sb.qualify(disk_dir, **BRIEF)
    assert (stop.value.result.status, stop.value.result.ops) == ("interrupted", 0)


def test_a_duration_shortens_every_job_but_a_fill(disk_dir):
    jobs = Qualification(disk_dir, ["etcd", "ssd"], duration=10, size="8M").plan.jobs
    assert (jobs["etcd-wal"].duration, jobs["ssd-fill"].duration) == (10, None)


def test_a_device_is_only_read_without_consent(loop):
    before = loop.counters().writes
    result = sb.qualify(loop.path, iops=1, **BRIEF)
    assert list(result.jobs) == ["random-read", "sequential-read", "read-latency"]
    assert (result.verdict, [check.limit for check in result.limits]) == (
        "pass",
        ["random-read.iops >= 0.95"],
    )
    assert "Not run on the device: random-write, sequential-write, sync-latency" in str(result)
    for suite in ("etcd", "postgres"):
        with pytest.raises(sb.Refused, match=f"suite {suite} must write"):
            sb.qualify(loop.path, suite)
    assert loop.counters().writes == before


@pytest.mark.parametrize("suite", [s for s in shipped_suites() if not re.match("store|train", s)])
def test_each_suite_for_a_volume_runs_and_leaves_nothing(disk_dir, tmp_path, suite):
    one_window = {"duration": 1, "accept": f"{NOISE},not-steady"} if suite == "ssd" else {}
    result = sb.qualify(disk_dir, suite, **BRIEF | one_window)
    assert result.valid
    assert all(job.ops for job in result.jobs.values())
    assert (result.verdict is None) == (suite != "etcd")
    assert ("set-up was not checked" in str(result)) == (suite == "elastic-san")
    result.save(tmp_path / "saved.json")
    assert str(sb.load(tmp_path / "saved.json")) == str(result)
    assert not any(disk_dir.iterdir())


def test_the_default_takes_about_five_minutes(disk_dir):
    assert 270 < Qualification(disk_dir).seconds < 330


def test_a_store_is_validated_measured_and_left_empty(minio, bucket):
    few = {"duration": 0.2, "objects": 4, "concurrency": 2, "accept": NOISE}
    result = sb.qualify(f"s3://{bucket}", iops="1G", size="20M", **few)
    assert list(result.jobs)[:5] == ["small-get", "small-put", "large-get", "large-put", "listing"]
    copies = [result.jobs[f"dataset-{name}"] for name in ("upload", "download")]
    assert [job.bytes for job in copies] == [20 * MiB] * 2
    assert not any(os.path.exists(os.path.dirname(job.workload["path"])) for job in copies)
    assert result.verdict == "fail"
    assert "\nSAFE for locks and table commits" in str(result)
    assert not remains(minio, bucket)


def test_a_store_that_fails_validation_is_not_measured(minio, bucket, bed, cli, tmp_path):
    def corrupt(request, forward):
        reply = forward(request)
        if request.method == "GET" and "?" not in request.target and len(reply.body) == 4097:
            reply.body = flip_one_bit(reply.body)
        return reply

    url = bed(meddling_proxy(minio.endpoint_url, corrupt))
    outputs = [f"--save={tmp_path}/store.json", f"--report={tmp_path}/store.md"]
    done = cli("qualify", f"s3://{bucket}", "--iops=1", f"--endpoint-url={url}", *outputs)
    assert done.returncode == 1
    assert done.stdout.startswith("FAIL: the store failed validation: bytes")
    assert "FAIL: the store failed validation" in (tmp_path / "store.md").read_text()
    saved = sb.load(tmp_path / "store.json")
    assert (saved.verdict, saved.ops, saved.valid) == ("fail", 0, False)


OWN = '[defaults]\nqueue_depth = 2\n[jobs.scan]\npattern = "read"\nlimits = ["p99 < 1h"]\n'


@pytest.mark.parametrize("encoded", [OWN.encode(), OWN.replace("\n", "\r\n").encode("utf-8-sig")])
def test_a_users_own_suite_runs_and_is_never_overwritten(cli, disk_dir, tmp_path, encoded):
    (suite := tmp_path / "my app.md").write_bytes(encoded)
    result = sb.qualify(disk_dir, [suite, "postgres"], **BRIEF)
    assert [check.limit for check in result.limits] == ["my-app-scan.p99 < 1h"]
    assert result.jobs["my-app-scan"].workload["queue_depth"] == 2
    assert cli("qualify", disk_dir, f"--suite={suite}", f"--report={suite}").returncode == 2
    assert suite.read_bytes() == encoded


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[jobs.a", "line 1|end of document"),
        ("", "1 to 100 tables"),
        ("jobz = 1", "did you mean jobs"),
        ("[jobs]\na = 1", "as tables"),
        ("[jobs.read]", "can't name a job"),
        ("[jobs.a]\ndestroy_data = true", "can't set destroy_data"),
        ("[defaults]\npath = '/'\n[jobs.a]", "can't set path"),
        ("[jobs.a]\nqueue_dept = 4", "did you mean queue_depth"),
        ("[jobs.a]\nprepared = 4", "can't set prepared"),
        ("[jobs.a]\nlimits = ['p99 < 5']", "needs a unit"),
        ("[jobs.a]\nlimits = ['write.p99 < 5ms']", "has no a.write"),
        ("kind = 's3'\n[jobs.a]", "needs an s3:// URL"),
    ],
)
def test_a_bad_suite_is_refused_before_anything_is_made(disk_dir, tmp_path, text, message):
    (tmp_path / "bad.toml").write_text(text)
    with pytest.raises(sb.Refused, match=message):
        sb.qualify(disk_dir, tmp_path / "bad.toml")
    assert not any(disk_dir.iterdir())


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["missing"], "missing does not exist"),
        ([".", "--suite=ectd"], "did you mean etcd"),
        ([".", "--suite=etcd", "--iops=5k"], "--iops: no job of these suites measures it"),
        ([".", "--throughput=200"], "such as 200MB/s"),
        ([".", "--iops=0"], "--iops: "),
        ([".", "--tolerance=100%"], "--tolerance: "),
        ([".", "--report=page.json"], "end it in .html or .md"),
        ([".", "--report=no/page.html"], "directory does not exist"),
        ([], "Missing argument"),
    ],
)
def test_bad_input_is_one_line(cli, disk_dir, words, message):
    done = cli("qualify", *words, cwd=disk_dir)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert message in done.stderr
    assert not any(disk_dir.iterdir())


def test_the_list_describes_each_suite(cli):
    assert re.findall(r"(?m)^([\w-]+): ", cli("qualify", "--list").stdout) == shipped_suites()


def test_a_test_runs_a_suite_as_a_gate(disk_dir):
    (disk_dir / "pytest.ini").touch()
    (disk_dir / "test_it.py").write_text(
        "def test_it(storage_benchmark, storage_dir):\n"
        f"    storage_benchmark.qualify(storage_dir, 'elastic-san', iops='1G', **{BRIEF!r})\n"
    )

    def session(*flags):
        command = [VENV_BIN / "pytest", *flags]
        return subprocess.run(command, cwd=disk_dir, capture_output=True, text=True)

    done = session()
    assert done.returncode == 1
    assert re.search(r"test_it +random-read.iops .* >= 950000000 .* fail", done.stdout)
    assert session("--storbench-smoke").returncode == 0
