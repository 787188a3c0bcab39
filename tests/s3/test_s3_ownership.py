"""One rule says what is a run's, whether its own end, its journal or its lease leads there."""

import shutil
import subprocess
import threading
from functools import partial

import pytest

import storbench as sb
from beds.access import remains
from beds.host import wait_until
from beds.proxy import meddling_proxy, refusal, with_old_leases
from storbench.s3 import journal
from storbench.s3.cleanup import new_name

LOAD = ("--object-size=10", "--objects=4", "--concurrency=2", "--rate=20", "--duration=10m")
# Some are named as other runs name theirs.
THEIRS = (
    "notes.txt",
    "20270102",
    "00000004",
    "00000001.bak",
    "dataset",
    "checksums/a",
    "a/00000001",
)


def prefix_of(minio, bucket):
    (lease,) = {key for key in remains(minio, bucket) if key.endswith(".lease")}
    return lease.removesuffix(".lease") + "/"


def add_theirs(minio, bucket):
    client, prefix = minio.client(), prefix_of(minio, bucket)
    for name in THEIRS:
        client.put_object(Bucket=bucket, Key=prefix + name, Body=b"precious")
    return [prefix + name for name in THEIRS]


def kill_a_load(minio, bucket):
    with subprocess.Popen(["storbench", "s3", f"s3://{bucket}", *LOAD]) as process:
        try:
            wait_until(lambda: len(remains(minio, bucket)) == 5, "the run's objects", 90)
        finally:
            process.kill()


@pytest.fixture
def by_lease(minio, bucket, bed, cli):
    def clean(meddle=with_old_leases):
        endpoint = bed(meddling_proxy(minio.endpoint_url, meddle))
        return cli("clean", f"s3://{bucket}", "--endpoint-url", endpoint)

    return clean


@pytest.mark.parametrize("start", ["run", "journal", pytest.param("lease", marks=pytest.mark.full)])
def test_a_users_keys_stay_and_so_does_the_lease(minio, bucket, cli, by_lease, caplog, start):
    if start == "run":
        with sb.prepare(sb.S3(f"s3://{bucket}", object_size=1, objects=4)):
            theirs = add_theirs(minio, bucket)
        said = caplog.text
    else:
        kill_a_load(minio, bucket)
        theirs = add_theirs(minio, bucket)
        done = cli("clean") if start == "journal" else by_lease()
        assert (done.returncode, "removed 4;" in done.stdout) == (0, True)
        said = done.stdout
    assert set(remains(minio, bucket)) == {*theirs, prefix_of(minio, bucket)[:-1] + ".lease"}
    assert any(key in said for key in theirs)


def test_a_users_upload_stays(minio, bucket):
    gets = sb.S3(f"s3://{bucket}", object_size="6M", part_size="5M", objects=1)
    with sb.prepare(gets):
        key = prefix_of(minio, bucket) + "backup.tar"
        minio.client().create_multipart_upload(Bucket=bucket, Key=key)
    assert key in remains(minio, bucket)


def test_the_lease_goes_only_when_its_prefix_is_clean(minio, bucket, by_lease):
    def keep_objects(request, forward):
        if b"/0000000" in request.body:
            return refusal(403, "AccessDenied")
        return with_old_leases(request, forward)

    kill_a_load(minio, bucket)
    assert (by_lease(keep_objects).returncode, len(remains(minio, bucket))) == (3, 5)
    key = prefix_of(minio, bucket) + "notes.txt"
    minio.client().put_object(Bucket=bucket, Key=key, Body=b"")
    assert (by_lease().returncode, len(remains(minio, bucket))) == (0, 2)
    minio.client().delete_object(Bucket=bucket, Key=key)
    assert (by_lease().returncode, remains(minio, bucket)) == (0, [])


@pytest.mark.full
@pytest.mark.usefixtures("bucket")  # for its environment
@pytest.mark.parametrize("theirs", [[], ["notes.txt"]])
def test_a_temporary_bucket_goes_with_its_dead_run_unless_it_holds_more(minio, bed, cli, theirs):
    client, name = minio.client(), new_name()
    endpoint = bed(meddling_proxy(minio.endpoint_url, with_old_leases))
    clean = partial(cli, "clean", f"s3://{name}", "--endpoint-url", endpoint)

    def exists():
        return name in [each["Name"] for each in client.list_buckets()["Buckets"]]

    client.create_bucket(Bucket=name)
    assert (clean().returncode, exists()) == (0, True)  # its run may be about to write its lease
    kill_a_load(minio, name)
    for key in theirs:
        client.put_object(Bucket=name, Key=key)

    assert (clean().returncode, exists()) == (0, bool(theirs))
    for key in theirs:
        client.delete_object(Bucket=name, Key=key)
        client.delete_bucket(Bucket=name)


def test_a_killed_qualify_is_cleaned_up_without_its_journal(minio, bucket, bed, by_lease, tmp_path):
    suite = tmp_path / "suite.toml"
    suite.write_text('kind = "s3"\ndataset = "1M"\n[jobs.a]\nobject_size = 1\nduration = 0.1\n')
    suite.write_text(suite.read_text() + "objects = 2\nconcurrency = 1\n")
    downloading, over = threading.Event(), threading.Event()

    def hold_download(request, forward):
        if request.method != "GET" or not request.target.endswith("/dataset"):
            return forward(request)
        downloading.set()
        over.wait(60)

    endpoint = bed(meddling_proxy(minio.endpoint_url, hold_download))
    command = ["qualify", f"s3://{bucket}", f"--suite={suite}", f"--endpoint-url={endpoint}"]
    with subprocess.Popen(["env", f"TMPDIR={tmp_path}", "storbench", *command]) as process:
        assert downloading.wait(60)
        process.kill()
    over.set()
    shutil.rmtree(journal.directory())
    assert any(key.endswith("/dataset") for key in remains(minio, bucket))
    assert (by_lease().returncode, remains(minio, bucket)) == (0, [])
