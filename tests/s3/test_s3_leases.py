"""`clean s3://BUCKET` finds dead runs by their leases, and touches nothing else."""

import json
import shutil
import signal
import subprocess
from contextlib import contextmanager

import pytest

import storbench as sb
from beds.access import remains
from beds.host import wait_until
from storbench.base.progress import Progress
from storbench.s3 import cleanup, journal, lease
from storbench.s3.store import connect

LOAD = ("--object-size=10", "--objects=4", "--concurrency=2", "--rate=20", "--duration=10m")
LOOKALIKE = "storbench-0123456789abcdef"


@contextmanager
def running(minio, bucket, prefix=""):
    def has_objects():
        return sum(key.endswith("00000003") for key in remains(minio, bucket)) > before

    before = sum(key.endswith("00000003") for key in remains(minio, bucket))
    with subprocess.Popen(["storbench", "s3", f"s3://{bucket}/{prefix}", *LOAD]) as process:
        try:
            wait_until(has_objects, "the run's objects", 90)
            yield process
        finally:
            process.kill()


def kill_a_run_with_its_journal(minio, bucket, prefix=""):
    with running(minio, bucket, prefix):
        pass
    shutil.rmtree(journal.directory())


@pytest.fixture
def clean(bucket, monkeypatch):
    """Gives each prefix's state, without the wait for a renewal."""
    monkeypatch.setattr(cleanup, "EXPIRY_SECONDS", 0)

    def run(prefix="", older_than=0, dry_run=False):
        work = sb.S3(f"s3://{bucket}/{prefix}")
        with connect(work) as store:
            found = cleanup.clean_abandoned(store, work.location, older_than, dry_run, Progress())
            return sorted(outcome.state for outcome in found)

    return run


@pytest.mark.full
def test_the_command_cleans_up_after_a_run_whose_journal_is_lost(minio, bucket, cli):
    kill_a_run_with_its_journal(minio, bucket)
    assert "within --older-than" in cli("clean", f"s3://{bucket}", check=True).stdout
    assert "removed 4" in cli("clean", f"s3://{bucket}", "--older-than=0", check=True).stdout
    assert remains(minio, bucket) == []


@pytest.mark.parametrize("versioned", [False, True])
def test_only_a_dead_runs_objects_go(minio, bucket, clean, versioned):
    client = minio.client()
    if versioned:
        client.put_bucket_versioning(Bucket=bucket, VersioningConfiguration={"Status": "Enabled"})
    sb.run(sb.S3(f"s3://{bucket}", op="put", object_size=1, ops=2, concurrency=1, keep=True))
    for key in ("data", f"{LOOKALIKE}/00000000", f"{LOOKALIKE}.lease"):
        client.put_object(Bucket=bucket, Key=key, Body=b"precious")
    before = remains(minio, bucket)
    kill_a_run_with_its_journal(minio, bucket, "ci/nightly")
    left = remains(minio, bucket)

    assert clean(older_than=3600) == ["skipped"] * 3
    assert clean(dry_run=True) == ["abandoned", "skipped", "skipped"]
    assert clean("ci/night") == []
    assert remains(minio, bucket) == left
    assert clean() == ["removed", "skipped", "skipped"]
    assert remains(minio, bucket) == before


def test_a_copy_of_a_dead_runs_prefix_is_not_a_runs(minio, bucket, clean):
    kill_a_run_with_its_journal(minio, bucket)
    keys = remains(minio, bucket)
    for key in keys:
        minio.client().copy_object(Bucket=bucket, Key=f"x/{key}", CopySource=f"{bucket}/{key}")
    assert clean() == ["removed", "skipped"]
    assert remains(minio, bucket) == [f"x/{key}" for key in keys]


def test_a_suspended_run_on_this_machine_is_alive(minio, bucket, clean):
    with running(minio, bucket) as process:
        process.send_signal(signal.SIGSTOP)
        before = remains(minio, bucket)
        assert clean() == ["skipped"]
        assert remains(minio, bucket) == before


def test_a_run_on_another_machine_is_known_by_its_renewals(minio, bucket, clean, monkeypatch):
    monkeypatch.setattr(lease, "RENEWAL_SECONDS", 0.1)
    monkeypatch.setattr(cleanup, "EXPIRY_SECONDS", 4)
    monkeypatch.setattr(lease, "_process_identity", lambda pid: None)
    with sb.prepare(sb.S3(f"s3://{bucket}", object_size=1, objects=4, ops=4)) as ready:
        assert clean() == ["skipped"]
        assert sb.run(ready).ops == 4
    assert remains(minio, bucket) == []


def test_a_lease_holds_no_credentials(minio, bucket):
    with sb.prepare(sb.S3(f"s3://{bucket}", object_size=1, objects=4)):
        (key,) = (key for key in remains(minio, bucket) if key.endswith(".lease"))
        body = minio.client().get_object(Bucket=bucket, Key=key)["Body"].read().decode()
    assert json.loads(body)["url"] == f"s3://{bucket}/{key.removesuffix('.lease')}/"
    assert minio.access_key not in body
    assert minio.secret_key not in body


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--older-than=1h"], "add s3://BUCKET"),
        (["s3://"], "names no bucket"),
        (["s3://faulty", "--older-than=soon"], "--older-than"),
    ],
)
def test_bad_input_is_refused(faulty, cli, words, cause):
    done = cli("clean", *words)
    assert done.returncode == 2
    assert cause in done.stderr
