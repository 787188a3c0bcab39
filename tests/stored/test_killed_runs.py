"""What runs of the releases left when they were killed can still be cleaned up.

Each directory of `killed` has a run's journals and leases as it wrote them, and the keys that
its bucket then held. The first release wrote no leases.
"""

import json
import re
from pathlib import Path

import pytest

from beds.access import remains
from beds.proxy import meddling_proxy, with_old_leases
from storbench.minio import MinioServer
from storbench.s3 import journal

RUNS = sorted(Path(__file__).with_name("killed").iterdir())
BUCKET = "stored"  # a lease names it


@pytest.fixture(scope="module")
def server(minio, tmp_path_factory):
    """Its own, since the bucket's name is fixed."""
    with MinioServer(parent=tmp_path_factory.mktemp("killed")) as server:
        server.client().create_bucket(Bucket=BUCKET)
        yield server


def restore(server, run):
    client, held = server.client(), json.loads((run / "bucket.json").read_text())
    for key in held["objects"]:
        body = (run / Path(key).name).read_bytes() if key.endswith(".lease") else b"1"
        client.put_object(Bucket=BUCKET, Key=key, Body=body)
    for key in held["uploads"]:
        client.create_multipart_upload(Bucket=BUCKET, Key=key)


@pytest.mark.parametrize("run", RUNS, ids=lambda run: run.name)
def test_by_its_journals(server, cli, run):
    restore(server, run)
    journal.directory().mkdir(parents=True)
    for path in run.glob("*.jsonl"):
        text = re.sub(r"http://127\.0\.0\.1:\d+", server.endpoint_url, path.read_text())
        (journal.directory() / path.name).write_text(text)
    cli("clean", env=server.env, check=True)
    assert (remains(server, BUCKET), list(journal.directory().iterdir())) == ([], [])


@pytest.mark.parametrize("run", [r for r in RUNS if any(r.glob("*.lease"))], ids=lambda r: r.name)
def test_by_its_leases(server, cli, bed, run):
    restore(server, run)
    endpoint = bed(meddling_proxy(server.endpoint_url, with_old_leases))
    cli("clean", f"s3://{BUCKET}", "--endpoint-url", endpoint, env=server.env, check=True)
    assert remains(server, BUCKET) == []
