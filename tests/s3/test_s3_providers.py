"""Each command on the models of providers in beds/providers.py. No request leaves loopback.

`clean` is in test_s3_provider_cleanup.py.
"""

import itertools
import os
import socket
from collections import Counter
from functools import partial

import pytest

import storbench as sb
from beds.host import MiB
from beds.providers import AWS, B2, R2, Google
from beds.unruly import https_store
from storbench import _engine

NOISE = "cached,other-io,client-stalled"  # of a shared machine, and not what these tests are about
TINY = {"object_size": 10, "objects": 2, "ops": 2, "concurrency": 2}
PROFILES = {
    "aws": AWS,
    "google": Google,
    "r2": R2,
    "versioned aws": partial(AWS, versioned=True),
    "versioned google": partial(Google, versioned=True),
    "b2": B2,
}
GOOGLE_LACKS = {
    "keys: tab, newline": "unsupported",
    "default checksums: put": "setting",
    "default checksums: multipart": "setting",
    **{f"checksums: {kind}": "unsupported" for kind in ("crc32", "crc32c", "crc64nvme", "sha256")},
}
NOT_OK = {
    AWS: {},
    Google: GOOGLE_LACKS,
    R2: {"keys: Unicode": "unsupported"},
    B2: dict.fromkeys(("keys: tab, newline", "keys: a\\b", "keys: a//b"), "unsupported"),
}


def on_each_provider(*by_default):
    """The others run with --full."""
    cases = [
        pytest.param(name, marks=() if name in by_default else pytest.mark.full)
        for name in PROFILES
    ]
    return pytest.mark.parametrize("store", cases, indirect=True)


@pytest.fixture
def store(request, provider):
    """It holds one object of the user's."""
    store = provider(PROFILES[request.param])
    store.add("precious", b"1")
    return store


def too_soon(store):
    """The keys that were put again within the provider's limit."""
    return [key for status, method, key in store.refused if (status, method) == (429, "PUT")]


@on_each_provider("google")
def test_a_load_of_over_a_page_of_objects_is_measured_and_removed(store):
    mix = "get=6,put=2,head=1,list=0.02"
    load = sb.S3(store.url, op=mix, object_size=100, objects=1001, ops=400, concurrency=4, seed=1)
    result = sb.run(load)
    assert (result.ops, result.errors) == (400, 0)
    assert store.remains() == ["precious"]


@on_each_provider()
def test_a_verified_load_in_parts(store):
    sizes = {"object_size": 11 * MiB, "part_size": 5 * MiB, "objects": 2}
    result = sb.run(sb.S3(store.url, op="put", verify=True, passes=1, **sizes))
    assert result.counters["objects_read_back"] == 2
    assert store.remains() == ["precious"]


@on_each_provider("aws", "google", "r2")
def test_a_directory_goes_up_and_comes_down(store, tmp_path):
    files = {"empty": b"", "a b+é": b"1", "parts": os.urandom(11 * MiB)}
    (tmp_path / "data").mkdir()
    for name, data in files.items():
        (tmp_path / "data" / name).write_bytes(data)
    sb.run(sb.Upload(tmp_path / "data", store.url, part_size="5M"))
    sb.run(sb.Download(f"{store.url}/data/", tmp_path / "copy", part_size="5M"))
    assert {path.name: path.read_bytes() for path in (tmp_path / "copy").iterdir()} == files
    assert store.remains() == [*sorted(f"data/{name}" for name in files), "precious"]


@on_each_provider()
def test_an_upload_that_is_repeated_at_once_waits_for_its_key(store, tmp_path):
    for data in (b"old", b"new"):
        (tmp_path / "file").write_bytes(data)
        sb.run(sb.Upload(tmp_path / "file", f"{store.url}/key"))
    sb.run(sb.Download(f"{store.url}/key", tmp_path / "copy"))
    assert (tmp_path / "copy").read_bytes() == b"new"


@on_each_provider("r2")
def test_validation_passes_and_names_what_the_provider_lacks(store):
    validation = sb.validate(store.url).require()
    found = {row.check: row.verdict for row in validation.rows if row.verdict != "ok"}
    assert found == NOT_OK[type(store)]
    if isinstance(store, R2):
        assert validation["keys: Unicode"][2:4] == ("renamed", "renamed")
    assert (too_soon(store), store.remains()) == ([], ["precious"])


@on_each_provider()
def test_a_temporary_bucket_is_made_and_removed(store):
    sb.validate("s3://").require()
    assert [*store.buckets] == [store.bucket]


@pytest.mark.full
@pytest.mark.parametrize("profile", [Google, R2])
def test_the_timed_loads_of_validation_stay_within_the_limit_on_a_key(provider, profile):
    store = provider(profile)
    validation = sb.validate(store.url, speed=True, duration=1.2, concurrency=4)
    assert [side.status for race in validation.speed for side in race[1:]] == ["complete"] * 8
    assert (too_soon(store), store.remains()) == ([], [])


@on_each_provider()
def test_qualify_measures_every_job(store):
    # With small objects, the model is as fast for the large jobs as a provider would be.
    options = {"duration": 1.2, "object_size": "4k", "size": "20M", "accept": NOISE}
    result = sb.qualify(store.url, iops=1, **options)
    assert [job.errors for job in result.jobs.values() if job.ops] == [0] * 7
    # Only the races, whose purpose it is, write one key from several clients at once.
    throttled = [key for key in too_soon(store) if "/consistency/" not in key]
    assert (throttled, store.remains()) == ([], ["precious"])


def test_puts_take_more_keys_rather_than_write_one_twice_in_a_second(provider, monkeypatch):
    monkeypatch.setattr("storbench.s3.dataset.DEFAULT_OBJECTS", 8)
    store = provider(R2)
    shape = {"object_size": "1=1,2=1", "prefixes": 2, "concurrency": 2, "threads": 1}
    result = sb.run(sb.S3(store.url, op="put", rate=100, total_bytes=300, **shape))
    puts = [(target, sent["Content-Length"]) for step, target, sent in store.seen if step == "put"]
    assert (result.errors, too_soon(store), store.remains()) == (0, [], [])
    keys = len({target for target, _ in puts})
    assert 8 < keys < len(puts)  # it takes old keys again
    assert result.counters["extra_keys"] == keys - 8
    assert Counter(size for _, size in puts) == {"1": 100, "2": 100}


def test_a_given_number_of_keys_is_kept_and_the_limit_is_explained(provider):
    store = provider(R2)
    with pytest.raises(sb.RunFailed, match="one write per key per second"):
        sb.run(sb.S3(store.url, op="put", object_size=1, objects=1, duration=30, concurrency=1))


@pytest.mark.parametrize("bucket", ["my.data", "My_Data"])
def test_a_bucket_that_no_certificate_covers_goes_in_the_path(bed, tmp_path, monkeypatch, bucket):
    """The certificate is for localhost. libcurl takes any name under that for loopback too."""
    if tuple(map(int, _engine.s3_versions()["libcurl"].split(".")[:2])) < (7, 85):
        pytest.skip("this libcurl would ask DNS for a name under localhost")
    resolve = socket.getaddrinfo
    monkeypatch.setattr(socket, "getaddrinfo", lambda _, *rest: resolve("127.0.0.1", *rest))
    store = bed(https_store(tmp_path, AWS))
    store.throttles = itertools.repeat(None)
    store.buckets[bucket] = store.buckets.pop(store.bucket)
    host = f"localhost:{store.server_port}"
    access = {"credentials": sb.Credentials("anyone", "unchecked"), "ca_bundle": store.ca_bundle}
    sb.run(
        sb.S3(
            f"s3://{bucket}", endpoint_url=f"https://{host}", addressing="virtual", **access, **TINY
        )
    )
    assert {headers["Host"] for _, _, headers in store.seen} == {host}


@pytest.mark.parametrize(
    ("bucket", "kind"),
    [
        ("data--usw2-az1--x-s3", "directory bucket"),
        ("point--usw2-az1--xa-s3", "access point of an AWS directory bucket"),
    ],
)
def test_a_directory_bucket_is_called_that(provider, cli, tmp_path, bucket, kind):
    provider(AWS)
    url = f"s3://{bucket}"
    for call in (
        lambda: sb.run(sb.S3(url, **TINY)),
        lambda: sb.run(sb.Download(url, tmp_path)),
        lambda: sb.validate(url),
        lambda: sb.qualify(url),
    ):
        with pytest.raises(sb.Refused, match=kind):
            call()


@pytest.mark.parametrize("client", ["native", "boto3"])
def test_an_archived_object_is_said_to_need_a_restore(provider, tmp_path, client):
    store = provider(AWS)
    store.add("cold/object", b"1", "DEEP_ARCHIVE")
    url = f"{store.url}/cold"
    for workload in (sb.S3(url, existing=True, ops=1), sb.Download(url, tmp_path)):
        with pytest.raises(sb.RunFailed, match=r"cold/object.*archived.*restore") as failure:
            sb.run(workload.replace(client=client))
        assert "credentials" not in str(failure.value)


@pytest.mark.parametrize(
    ("profile", "options", "cause"),
    [
        (AWS, {"storage_class": "GLACIER"}, "archived"),
        (R2, {"sse": "aes256"}, "`sse`"),
        (R2, {"region": "eu-west-1"}, "`region=auto`"),
    ],
)
def test_an_option_that_the_provider_refuses_is_named(provider, profile, options, cause):
    store = provider(profile)
    store.throttles = itertools.repeat(None)
    for call in (
        partial(sb.validate, store.url),
        lambda **o: sb.run(sb.S3(store.url, **TINY, **o)),
    ):
        with pytest.raises((sb.Refused, sb.RunFailed), match=cause):
            call(**options)
    assert store.remains() == []


def test_a_checksum_that_google_refuses_is_named(provider):
    store = provider(Google)
    with pytest.raises(sb.RunFailed, match="`checksum=md5`"):
        sb.run(sb.S3(store.url, op="put", checksum="crc32", **TINY))


@pytest.mark.parametrize(
    ("code", "message", "cause"),
    [
        ("AccessDenied", "Cannot upload files, storage cap exceeded.", "raise the account's cap"),
        ("UserSuspended", "", "suspended"),
        ("ObjectLockedByBucketPolicy", "", "lock rule"),
    ],
)
def test_a_403_with_another_cause_does_not_blame_the_credentials(faulty, code, message, cause):
    """As B2, Ceph and R2 answer."""
    body = f"<Error><Code>{code}</Code><Message>{message}</Message></Error>".encode()
    faulty.inject("put", lambda exchange: exchange.reply(403, body))
    with pytest.raises(sb.RunFailed, match=cause) as failure:
        sb.run(sb.S3(faulty.url, op="put", **TINY))
    assert "credentials" not in str(failure.value)


def test_deletes_wait_until_the_keys_that_were_just_made_may_change(provider):
    store = provider(Google)
    result = sb.run(sb.S3(store.url, op="delete", object_size=1, objects=20))
    assert (result.ops, result.errors, store.remains()) == (20, 0, [])
