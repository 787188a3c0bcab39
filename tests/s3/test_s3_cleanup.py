"""What a run leaves in a real MinIO after Ctrl-C or a kill, and what `storbench clean` removes."""

import json
import signal
import subprocess
import time

import pytest

import storbench as sb
from storbench.s3 import journal

IN_PARTS = ["--op=put", "--object-size=100M", "--part-size=5M", "--concurrency=2", "--duration=2m"]


def remains(minio, bucket):
    client = minio.client()
    page = client.list_object_versions(Bucket=bucket)
    uploads = client.list_multipart_uploads(Bucket=bucket).get("Uploads", [])
    # MinIO lists the uploads of all its buckets.
    uploads = [upload for upload in uploads if upload["Key"].startswith(bucket)]
    entries = [*page.get("Versions", []), *page.get("DeleteMarkers", []), *uploads]
    return sorted(entry["Key"] for entry in entries)


def test_versions_and_delete_markers_are_removed_too(minio, bucket):
    client = minio.client()
    client.put_bucket_versioning(Bucket=bucket, VersioningConfiguration={"Status": "Enabled"})
    for _ in range(2):
        client.put_object(Bucket=bucket, Key="d/theirs", Body=b"")
    mix = {"op": "put=2,delete=1", "object_size": 10, "objects": 4, "concurrency": 2}
    sb.run(sb.S3(f"s3://{bucket}/d", ops=30, **mix))
    assert remains(minio, bucket) == ["d/theirs"] * 2
    assert list(journal.folder().iterdir()) == []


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
        assert minio.secret_key not in next(journal.folder().iterdir()).read_text()
        assert "removed" in cli("clean", check=True).stdout
    else:
        assert process.returncode == 130
    assert remains(minio, bucket) == [f"{bucket}/theirs"]
    assert list(journal.folder().iterdir()) == []


def test_clean_refuses_a_journal_that_names_another_prefix(faulty, cli):
    faulty.objects["data/precious"] = b"1"
    how = (faulty.endpoint_url, "us-east-1", "path", None, None)
    journal.Journal.begin(journal.Place(faulty.bucket, "data/", True, False, *how)).close()
    (journal.folder() / "damaged.jsonl").write_text(json.dumps({"bucket": 1}))
    cleaned = cli("clean")
    assert (cleaned.returncode, "not a run's own prefix" in cleaned.stderr) == (3, True)
    assert faulty.objects == {"data/precious": b"1"}
