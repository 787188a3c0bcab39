"""The engine's untimed listings and deletes, with boto3 as their reference."""

import pytest

import storbench as sb
from beds.proxy import meddling_proxy, refusal
from storbench.s3 import store as store_module
from storbench.s3.deleting import empty
from storbench.s3.engine import Listing
from storbench.s3.errors import NotS3
from storbench.s3.store import Version, connect

KEYS = [f"p/{name}" for name in ("a b", "a+b", "a%2Bb", "a&<b>", "é", "line\nend", "z/")]


@pytest.fixture
def versioned(minio, bucket, monkeypatch):
    """Two versions of each key, a delete marker on the first, and a key outside the prefix."""
    monkeypatch.setattr(store_module, "PAGE_SIZE", 3)
    monkeypatch.setattr(store_module, "BATCH_SIZE", 4)
    client = minio.client()
    client.put_bucket_versioning(Bucket=bucket, VersioningConfiguration={"Status": "Enabled"})
    for key in [*KEYS, *KEYS[:-1], "q"]:
        client.put_object(Bucket=bucket, Key=key, Body=b"" if key.endswith("/") else b"12")
    client.delete_object(Bucket=bucket, Key=KEYS[0])
    return client


def versions(client, bucket, prefix=""):
    page = client.list_object_versions(Bucket=bucket, Prefix=prefix)
    entries = page.get("Versions", []) + page.get("DeleteMarkers", [])
    return sorted((entry["Key"], entry["VersionId"]) for entry in entries)


def test_listings_over_many_pages_match_boto3s(versioned, bucket):
    objects = versioned.list_objects_v2(Bucket=bucket, Prefix="p/")["Contents"]
    with connect(sb.S3(f"s3://{bucket}")) as store:
        assert list(store.listing("p/")) == [(e["Key"], e["Size"], e["ETag"]) for e in objects]
        listed = [(e.key, e.id) for e in store.entries(Listing.VERSIONS, "p/")]
        assert store.find("p/a+b").size == 2
        assert store.find("p/absent") is None
    assert sorted(listed) == versions(versioned, bucket, "p/")
    assert len(listed) == 14


@pytest.mark.parametrize("has_batches", [True, False])
def test_every_version_under_a_prefix_goes_and_no_other(versioned, minio, bucket, bed, has_batches):
    methods = []

    def note(request, forward):
        methods.append(request.method)
        if request.method == "POST" and not has_batches:
            return refusal(501, "NotImplemented")
        return forward(request)

    url = bed(meddling_proxy(minio.endpoint_url, note))
    with connect(sb.S3(f"s3://{bucket}", endpoint_url=url)) as store:
        assert empty(store, "p/") == 14
    assert [key for key, _ in versions(versioned, bucket)] == ["q"]
    assert methods.count("DELETE") == (0 if has_batches else 14)
    assert methods.count("POST") == 4 or not has_batches


def test_a_plain_delete_says_when_it_only_hid_an_object(versioned, bucket):
    with connect(sb.S3(f"s3://{bucket}")) as store:
        assert store.delete([Version("q")]) == ([], True)


def test_single_deletes_pass_over_what_a_batch_removed(minio, bucket, bed):
    def refuse(request, forward):
        statuses = {"POST": (400, "MalformedXML"), "DELETE": (404, "NoSuchKey")}
        return (
            refusal(*statuses[request.method]) if request.method in statuses else forward(request)
        )

    url = bed(meddling_proxy(minio.endpoint_url, refuse))
    with connect(sb.S3(f"s3://{bucket}", endpoint_url=url)) as store:
        assert store.delete([Version("gone")]) == ([], False)


def test_a_web_page_is_not_an_empty_listing(faulty):
    faulty.inject("bucket", lambda it: it.reply(200, b"<html><p>hi</p></html>"), any_client=True)
    with connect(sb.S3(faulty.url)) as store, pytest.raises(NotS3):
        list(store.entries(Listing.VERSIONS, ""))


def test_entries_are_found_in_any_namespace(faulty):
    page = (
        b'<ListBucketResult xmlns="n"><Name xmlns="">b</Name><IsTruncated>false</IsTruncated>'
        b"<Contents><Key>a</Key><Size>1</Size></Contents>"
        b'<Contents xmlns=""><Key>b</Key><Size>2</Size></Contents></ListBucketResult>'
    )
    faulty.inject("list", lambda it: it.reply(200, page), any_client=True)
    with connect(sb.S3(faulty.url)) as store:
        assert list(store.listing("")) == [("a", 1, ""), ("b", 2, "")]
