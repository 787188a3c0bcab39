"""The engine, boto3, transfers and validate on Garage and SeaweedFS."""

import pytest

import storbench as sb
from beds.access import mc_host
from beds.stores import garage, seaweedfs
from beds.trees import awkward_tree, fingerprint, large_file, small_files
from storbench.workloads.s3 import CHECKSUMS

pytestmark = pytest.mark.full


@pytest.fixture(scope="module", params=[garage, seaweedfs])
def server(request):
    with request.param() as started:
        yield started


def leftovers(server, prefix=""):
    client, where = server.client(), {"Bucket": server.bucket, "Prefix": prefix}
    uploads = client.list_multipart_uploads(**where).get("Uploads", [])
    return [entry["Key"] for entry in client.list_objects_v2(**where).get("Contents", []) + uploads]


def test_it_listens_only_on_loopback(server):
    assert {address.rpartition(":")[0] for address in server.listeners()} == {"127.0.0.1"}


@pytest.mark.parametrize("client", ["native", "boto3"])
@pytest.mark.parametrize(
    "options",
    [
        {"op": "get", "verify": True},
        {"op": "get", "verify": True, "range_size": 3000},
        {"op": "put", "verify": True, "object_size": "0=1,5000=2", "signed_payload": True},
        {
            "op": "get=1,put=1",
            "verify": True,
            "object_size": "11M",
            "part_size": "5M",
            "objects": 2,
        },
        {"op": "head"},
        {"op": "list", "page_size": 5},
        {"op": "delete"},
        {"op": "delete", "delete_batch": 3, "prefixes": 3},
        {"op": "get=2,put=2,list=1", "object_size": "1-100k", "prefixes": 3, "verify": True},
        {"op": "get=1,put=1", "headers": {"x-amz-meta-team": "a"}, "storage_class": "STANDARD"},
        *({"op": "get=1,put=1", "checksum": kind, "verify": True} for kind in CHECKSUMS),
        {"op": "get=3,put=3,head=1,list=1,delete=1", "verify": True},
    ],
    ids=str,
)
def test_each_operation_runs_and_leaves_nothing(server, client, options):
    usual = {"object_size": "8k", "objects": 12, "concurrency": 4, "ops": 12, "client": client}
    result = sb.run(sb.S3(f"{server.url}/load", **{**usual, **options}, **server.access))
    assert (result.ops, result.errors, result.valid) == (12, 0, True)
    assert result.workload["region"] == server.region
    assert leftovers(server, "load") == []


def test_a_round_trip_is_identical(cli, server, disk_dir):
    tree = small_files(awkward_tree(disk_dir / "tree"), 1100)
    large_file(tree / "large", 100)
    login = mc_host(server)
    place = f"there/{server.bucket}/copied/"
    for ends in ((tree, place), (place, disk_dir / "back")):
        done = cli("mc", "cp", "-r", *ends, env={"MC_HOST_there": login})
        assert done.returncode == 0, done.stderr
    assert fingerprint(disk_dir / "back/tree") == fingerprint(tree)


@pytest.mark.parametrize("url", ["s3://storbench/checked", "s3://"])
def test_validate(server, url):
    validation = sb.validate(url, **server.access)
    lacking = {row.check for row in validation.require().rows if row.verdict != "ok"}
    assert all(check.startswith("keys") for check in lacking), validation
    assert leftovers(server, "checked") == []
    assert [bucket["Name"] for bucket in server.client().list_buckets()["Buckets"]] == ["storbench"]


def test_seaweedfs_is_safe_for_locks_and_garage_is_not(server):
    validation = sb.validate("s3://storbench/raced", consistency=True, **server.access)
    faults = {row.check: row.verdict for row in validation.consistency if row.verdict != "holds"}
    if server.region == "garage":
        assert str(validation).startswith("NOT SAFE")
        assert faults["conditional create"] == faults["counter"] == "violated"
        assert "read after write" not in faults
    else:
        assert (str(validation)[:5], faults) == ("SAFE ", {})
    assert validation.passed == (not faults)
    assert leftovers(server, "raced") == []
