"""Clean-up on the models of AWS, Google Cloud Storage and R2."""

import itertools
import shutil
import subprocess

import pytest

import storbench as sb
from beds.faulty import xml
from beds.host import wait_until
from beds.providers import AWS, B2, R2, Google
from beds.proxy import meddling_proxy, with_old_leases
from storbench.s3 import journal, lease


@pytest.mark.parametrize("versioned", [pytest.param(False, marks=pytest.mark.full), True])
def test_google_loses_every_generation_of_over_a_page_of_objects(provider, versioned):
    store = provider(Google, versioned=versioned)
    url, theirs = f"{store.url}/a+b c%41", ["a+b c%41/theirs"] * (1 + versioned)
    for key in theirs:
        store.add(key, b"precious")
    with sb.prepare(sb.S3(url, object_size=1, objects=1100)):
        for key in store.remains():
            if key.endswith("00"):
                store.add(key, b"newer")
    assert store.remains() == theirs


@pytest.mark.parametrize("code", ["SlowDown", "InternalError"])
def test_a_batch_that_aws_refuses_after_a_200_is_sent_again(provider, code):
    store = provider(AWS)
    with sb.prepare(sb.S3(store.url, object_size=1, objects=8)):
        store.throttles = itertools.cycle([code, code, None])
    assert store.remains() == []


def test_keys_that_are_throttled_one_by_one_are_tried_again_after_a_pause(provider):
    store = provider(AWS)
    with sb.prepare(sb.S3(store.url, object_size=1, objects=8)):
        turns = itertools.count()
        store.throttle_batch = lambda size: range(size) if next(turns) < 4 else range(1, size, 2)
    assert store.remains() == []


def test_a_continuation_token_comes_before_a_marker(faulty):
    def page(exchange):
        token = exchange.query.get("continuation-token", "first")
        more = {"NextContinuationToken": "a+%41", "NextMarker": "b"}
        if token == "a+%41":
            more = {"NextMarker": "b", "NextContinuationToken": "c+"}
        fields = {"EncodingType": "url", "IsTruncated": str(token != "c+").lower(), **more}
        tokens.append(token)
        exchange.reply(200, xml("ListBucketResult", **fields))

    tokens = []
    faulty.objects["a"] = b"1"
    faulty.inject("list", page)
    sb.run(sb.S3(faulty.url, op="list", existing=True, ops=1, concurrency=1))
    assert tokens == ["first", "a+%41", "c+"]


@pytest.mark.parametrize("profile", ["r2", "versioned aws"])
def test_a_renewal_removes_old_versions_and_never_the_lease(provider, monkeypatch, profile):
    def note(exchange):
        if exchange.command == "PUT":
            before.append(sum(key.endswith(".lease") for key in store.remains()))
        exchange.serve()

    monkeypatch.setattr(lease, "RENEWAL_SECONDS", 0.02)
    store = provider(R2) if profile == "r2" else provider(AWS, versioned=True)
    store.write_interval, store.throttles, before = 0, itertools.repeat(None), []
    with sb.prepare(sb.S3(store.url, object_size=1, objects=2)):
        store.inject("lease", note, any_client=True)
        wait_until(lambda: len(before) >= 3, "three renewals")
    assert (set(before), store.remains()) == ({1}, [])


@pytest.mark.parametrize("start", ["journal", "lease"])
@pytest.mark.parametrize("profile", [AWS, Google, R2])
@pytest.mark.full
def test_a_killed_run_is_cleaned_up(provider, cli, bed, profile, start):
    store = provider(profile, **({} if profile in (R2, B2) else {"versioned": True}))
    store.throttles = itertools.repeat(None)
    load = ["--object-size=1", "--objects=1100", "--rate=10", "--duration=10m"]
    with subprocess.Popen(["storbench", "s3", store.url, *load]) as process:
        try:
            wait_until(lambda: len(store.remains()) > 1100, "the run's objects", 90)
        finally:
            process.kill()
    store.throttles, words = itertools.cycle(["SlowDown", "some keys", None]), []
    if start == "lease":
        shutil.rmtree(journal.directory())
        endpoint = bed(meddling_proxy(store.endpoint_url, with_old_leases))
        words = [store.url, "--endpoint-url", endpoint]
    assert "removed 1,100" in cli("clean", *words, check=True).stdout
    assert store.remains() == []
