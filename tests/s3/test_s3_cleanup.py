"""What a run leaves in a real MinIO after Ctrl-C or a kill, and what `storbench clean` removes."""

import json
import signal
import subprocess
import threading
import time
from types import SimpleNamespace
from xml.etree import ElementTree

import pytest

import storbench as sb
from beds.access import remains
from beds.faulty import xml
from beds.proxy import meddling_proxy
from storbench.minio import MinioServer
from storbench.s3 import cleanup, journal

TWO_PUTS = {"op": "put", "object_size": 10, "ops": 2, "concurrency": 1}
IN_PARTS = ["--op=put", "--object-size=100M", "--part-size=5M", "--concurrency=2", "--duration=2m"]


def test_endpoints_of_two_stores_are_refused_since_one_would_keep_objects(minio, bucket, tmp_path):
    other = MinioServer(parent=tmp_path)
    other.access_key, other.secret_key = minio.access_key, minio.secret_key
    with other:
        other.client().create_bucket(Bucket=bucket)
        both = [minio.endpoint_url, other.endpoint_url]
        with pytest.raises(sb.Refused, match="different stores"):
            sb.run(sb.S3(f"s3://{bucket}", endpoint_url=both, op="put", ops=8, object_size=1))
        assert remains(minio, bucket) == remains(other, bucket) == []


def test_versions_and_delete_markers_are_removed_too(minio, bucket):
    client = minio.client()
    client.put_bucket_versioning(Bucket=bucket, VersioningConfiguration={"Status": "Enabled"})
    for _ in range(2):
        client.put_object(Bucket=bucket, Key="d/theirs", Body=b"")
    mix = {"op": "put=2,delete=1", "object_size": 10, "objects": 4, "concurrency": 2}
    sb.run(sb.S3(f"s3://{bucket}/d", ops=30, **mix))
    assert remains(minio, bucket) == ["d/theirs"] * 2
    assert list(journal.directory().iterdir()) == []


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_nothing_remains_after_a_signal(minio, bucket, cli, ending):
    minio.client().create_multipart_upload(Bucket=bucket, Key=f"{bucket}/theirs")
    with subprocess.Popen(["storbench", "s3", f"s3://{bucket}/{bucket}", *IN_PARTS]) as process:
        try:
            while len(remains(minio, bucket)) < 2:
                assert process.poll() is None
                time.sleep(0.05)
            assert list(journal.Journal.orphans()) == []  # a live run is left alone
        finally:
            process.send_signal(ending)
    if ending == signal.SIGKILL:
        assert minio.secret_key not in next(journal.directory().iterdir()).read_text()
        assert "removed" in cli("clean", check=True).stdout
    else:
        assert process.returncode == 130
        if any(journal.directory().iterdir()):  # a busy store had left a request unanswered
            cli("clean", check=True)
    assert remains(minio, bucket) == [f"{bucket}/theirs"]
    assert list(journal.directory().iterdir()) == []


def test_clean_refuses_a_journal_that_names_another_prefix(faulty, cli):
    faulty.objects["data/precious"] = b"1"
    how = (faulty.endpoint_url, "us-east-1", "path", None, None)
    journal.Journal.begin(journal.RunLocation(faulty.bucket, "data/", True, False, *how)).close()
    (journal.directory() / "damaged.jsonl").write_text(json.dumps({"bucket": 1}))
    cleaned = cli("clean")
    assert (cleaned.returncode, "not a run's own prefix" in cleaned.stderr) == (3, True)
    assert f"remove {journal.directory()}/" in cleaned.stderr
    assert faulty.objects == {"data/precious": b"1"}


def test_clean_removes_no_bucket_but_a_runs_own(minio, bucket, cli):
    how = (minio.endpoint_url, "us-east-1", "path", None, None)
    journal.Journal.begin(
        journal.RunLocation(bucket, "", False, False, *how, owns_bucket=True)
    ).close()
    assert "not a run's own bucket" in cli("clean").stderr
    minio.client().head_bucket(Bucket=bucket)


def test_keep_says_where_the_objects_are(faulty, cli):
    flags = ["--op=get,put", "--ops=20", "--objects=2", "--object-size=1", "--keep", "--repeat=2"]
    lines = cli("s3", faulty.url, *flags, check=True).stdout.splitlines()
    kept = {line for line in lines if line.startswith("kept ")}
    assert kept == {f"kept {faulty.url}/{key.split('/')[0]}/" for key in faulty.objects}
    assert len(kept) == 3


def test_a_bucket_that_locks_objects_is_refused_unless_they_are_kept(minio, bucket):
    client, locked = minio.client(), f"{bucket}-locked"
    client.create_bucket(Bucket=locked, ObjectLockEnabledForBucket=True)
    rule = {"DefaultRetention": {"Mode": "COMPLIANCE", "Days": 1}}
    lock = {"ObjectLockEnabled": "Enabled", "Rule": rule}
    client.put_object_lock_configuration(Bucket=locked, ObjectLockConfiguration=lock)
    with pytest.raises(sb.Refused, match="locks each new object"):
        sb.run(sb.S3(f"s3://{locked}", objects=2))
    assert remains(minio, locked) == []
    assert sb.run(sb.S3(f"s3://{locked}", keep=True, **TWO_PUTS)).ops == 2


def test_a_prefix_that_xml_can_not_hold_is_emptied(minio, bucket):
    sb.run(sb.S3(f"s3://{bucket}/a\x01b", **TWO_PUTS))
    assert remains(minio, bucket) == []


def test_an_empty_page_does_not_end_the_versions(faulty):
    hidden = []

    def serve(exchange):
        if "delete" in exchange.query and b"<VersionId>old" in exchange.body:
            hidden.append("deleted")
        if "versions" not in exchange.query:
            return exchange.serve()
        page = {"IsTruncated": "false"}
        if "key-marker" not in exchange.query:
            page = {"IsTruncated": "true", "NextKeyMarker": "a", "NextVersionIdMarker": "b"}
        elif not hidden:
            key = exchange.query["prefix"] + "00000000"
            page["Version"] = f"<Key>{key}</Key><VersionId>old</VersionId>"
        return exchange.reply(200, xml("ListVersionsResult", **page))

    faulty.inject("bucket", serve, any_client=True)
    sb.run(sb.S3(faulty.url, **TWO_PUTS))
    assert hidden == ["deleted"]


@pytest.mark.parametrize("client", ["native", "boto3"])
def test_a_put_that_lands_after_a_failure_is_removed(faulty, monkeypatch, client):
    arrived, waited, landed = threading.Event(), threading.Event(), threading.Event()

    def land_late(exchange):
        arrived.set()
        waited.wait(60)
        faulty.objects[exchange.key] = exchange.body
        landed.set()

    def wait_for_the_store(seconds):
        waited.set()
        landed.wait(60)

    monkeypatch.setattr(cleanup, "time", SimpleNamespace(sleep=wait_for_the_store, monotonic=int))
    faulty.inject("put", land_late, turns=[0], any_client=True)
    faulty.inject("put", lambda e: arrived.wait(60) and e.error(503, "SlowDown"), any_client=True)
    with pytest.raises(sb.RunFailed, match="SlowDown"):
        sb.run(sb.S3(faulty.url, client=client, **{**TWO_PUTS, "concurrency": 2}))
    assert (landed.is_set(), faulty.objects) == (True, {})


@pytest.mark.parametrize("client", ["native", "boto3"])
@pytest.mark.parametrize("ending", ["dropped", "cut off"])
def test_clean_removes_a_put_that_lands_after_the_run(faulty, cli, caplog, client, ending):
    held, arrived = {}, threading.Event()

    def hold(exchange):
        held[exchange.key] = exchange.body
        arrived.set()
        return exchange.stall() if ending == "dropped" else exchange.reset()

    if ending == "dropped":
        faulty.inject("put", hold, turns=[0], any_client=True)
        faulty.inject("put", lambda e: arrived.wait(60) and e.error(503, "Busy"), any_client=True)
    else:
        faulty.inject("put", hold, any_client=True)
    with pytest.raises(sb.RunFailed):
        sb.run(sb.S3(faulty.url, client=client, **{**TWO_PUTS, "concurrency": 2}))
    assert "storbench clean" in caplog.text
    faulty.objects.update({next(iter(held.copy())): b"late", "theirs": b""})
    assert "removed 1" in cli("clean", check=True).stdout
    assert ([*faulty.objects], [*journal.directory().iterdir()]) == (["theirs"], [])


@pytest.fixture
def loses_an_upload_id(minio, bed):
    """An endpoint that hangs up on the first create, which takes effect, and that upload's id."""
    lost = []

    def lose(request, forward):
        reply = forward(request)
        if request.method == "POST" and "?uploads" in request.target and not lost:
            return lost.append(ElementTree.fromstring(reply.body).findtext("{*}UploadId"))
        return reply

    return bed(meddling_proxy(minio.endpoint_url, lose)), lost


@pytest.mark.parametrize("client", ["native", "boto3"])
def test_an_upload_that_may_be_anothers_is_named_and_left(
    minio, bucket, loses_an_upload_id, tmp_path, caplog, client
):
    (endpoint, lost), key = loses_an_upload_id, {"Bucket": bucket, "Key": "file"}
    theirs = minio.client().create_multipart_upload(**key)["UploadId"]
    (tmp_path / "file").write_bytes(bytes(5 * 2**20 + 1))
    how = {"endpoint_url": endpoint, "part_size": "5M", "client": client}
    assert sb.run(sb.Upload(tmp_path / "file", f"s3://{bucket}", **how)).ops == 1
    assert lost[0] in caplog.text
    assert minio.client().list_parts(**key, UploadId=theirs)["UploadId"] == theirs


def test_an_upload_of_unknown_id_is_aborted_under_the_runs_own_prefix(
    minio, bucket, loses_an_upload_id
):
    endpoint, lost = loses_an_upload_id
    put = {"op": "put", "object_size": "6M", "part_size": "5M", "ops": 1, "concurrency": 1}
    sb.run(sb.S3(f"s3://{bucket}/{bucket}", endpoint_url=endpoint, **put))
    assert (len(lost), remains(minio, bucket)) == (1, [])


def test_clean_finds_the_mc_alias_of_a_killed_copy(faulty, cli, tmp_path, monkeypatch):
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.delenv(name)
    for name in ("another", "used"):
        monkeypatch.setenv(f"MC_HOST_{name}", faulty.endpoint_url.replace("//", f"//{name}:pw@"))
    monkeypatch.setenv("MC_HOST_broken", "nonsense")
    signers = []

    def note_signer(exchange):
        signers.append(exchange.headers["Authorization"].split("=")[1].split("/")[0])
        exchange.serve()

    faulty.inject("part", lambda exchange: exchange.stall())
    faulty.inject("abort", note_signer, any_client=True)
    (tmp_path / "file").write_bytes(bytes(17 * 2**20))
    with subprocess.Popen(["storbench", "mc", "cp", tmp_path / "file", "used/faulty"]) as process:
        while not any("id+/" in path.read_text() for path in journal.directory().glob("*.jsonl")):
            assert process.poll() is None
            time.sleep(0.05)
        process.kill()
    assert "removed 1" in cli("clean", check=True).stdout
    assert (faulty.uploads, signers) == ({}, ["used"])
