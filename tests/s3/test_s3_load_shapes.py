"""Ranges of sizes and their bands, batch deletes, prefixes and the number of threads."""

import math
import os
import re
from collections import Counter

import pytest

import storbench as sb
from beds.access import remains
from beds.cap import cpu_quota
from beds.host import VENV_BIN, run
from beds.proxy import meddling_proxy, refusal
from storbench.gates.baselines import identity
from storbench.runner.driver import check_limits
from storbench.s3 import engine

CLIENTS = ["native", pytest.param("boto3", marks=pytest.mark.full)]


def stored(minio, bucket):
    entries = minio.client().list_objects_v2(Bucket=bucket).get("Contents", [])
    return {entry["Key"]: entry["Size"] for entry in entries}


def bands(result, op):
    start = f"{op}.size:"
    return {name[len(start) :]: part for name, part in result.by_op.items() if start in name}


@pytest.mark.parametrize("count", [20, 100, 1000])
def test_any_number_of_objects_is_spread_evenly_in_the_logarithm(count):
    sizes = sb.S3("s3://b", object_size="1kB-10MB").size_cycle[:count]
    decades = Counter(int(math.log10(size)) for size in sizes)
    assert decades.keys() == {3, 4, 5, 6}
    assert all(abs(found - count / 4) <= 2 for found in decades.values())


@pytest.mark.parametrize("client", CLIENTS)
def test_each_band_holds_the_objects_of_its_sizes(minio, bucket, tmp_path, client):
    puts = sb.S3(f"s3://{bucket}", op="put", object_size="1k-64k", ops=30, concurrency=4, keep=True)
    sb.run(puts.replace(client=client)).save(tmp_path / "puts.json")
    sizes = stored(minio, bucket).values()
    expected = {
        f"{low}KiB-{4 * low}KiB": [size for size in sizes if low <= size / 1024 < 4 * low]
        for low in (1, 4, 16)
    }
    gets = sb.S3(puts.url, existing=True, passes=1, concurrency=4, client=client, rate=1000)
    for op, result in (("put", sb.load(tmp_path / "puts.json")), ("get", sb.run(gets))):
        found = {name: (band.ops, band.bytes) for name, band in bands(result, op).items()}
        assert found == {name: (len(some), sum(some)) for name, some in expected.items()}
        assert result.ops == 30
        assert f"{op}.size:4KiB-16KiB" in str(result)


def test_a_few_weighted_sizes_are_each_a_band_that_a_limit_can_name(bucket):
    gets = sb.S3(f"s3://{bucket}", object_size="4k=3,4100=1", objects=8, passes=2, concurrency=2)
    limits = ["get.size:4KiB.ops >= 12", "get.size:4100B.p50 <= 60s", "get.size:4100B.ops > 4"]
    check_limits(limits, gets)
    with pytest.raises(sb.Refused, match=r"has no get.size:1MiB; it has get, get.size:4KiB"):
        check_limits(["get.size:1MiB.p50 < 1s"], gets)
    assert [check.holds for check in sb.run(gets).with_limits(*limits).limits] == [
        True,
        True,
        False,
    ]
    assert not bands(sb.run(gets.replace(object_size="4k")), "get")


@pytest.mark.parametrize("client", CLIENTS)
def test_a_batch_counts_each_key(minio, bucket, client):
    deletes = sb.S3(f"s3://{bucket}", op="delete", object_size=1, objects=50, delete_batch=10)
    result = sb.run(deletes.replace(ops=45, concurrency=2, keep=True, client=client))
    assert (result.ops, result["delete.batch"].ops, result.counters["requests"]) == (45, 5, 5)
    assert len(stored(minio, bucket)) == 5
    for limit in ("p90 <= 1h", "delete.p90 <= 1h"):
        assert "rests on 5 operations" in result.with_limits(limit).limits[0].doubt.message


@pytest.mark.parametrize("client", CLIENTS)
def test_each_key_of_a_batch_has_its_own_outcome(minio, bucket, bed, tmp_path, client):
    def fail_some(request, forward):
        if request.method != "POST" or b"VersionId" in request.body:
            return forward(request)
        if b"00000010<" in request.body:
            return refusal(503, "SlowDown")
        reply = forward(request)
        if b"00000020<" in request.body:  # it says nothing of one key
            reply.body = re.sub(b"<Deleted>.*?</Deleted>", b"", reply.body, count=1)
        for digit, code in ((b"1", b"InternalError"), (b"2", b"InternalError"), (b"3", b"Locked")):
            deleted = rb"<Deleted>(<Key>[^<]*/0000000%b</Key>)</Deleted>" % digit
            reply.body = re.sub(deleted, rb"<Error>\1<Code>%b</Code></Error>" % code, reply.body)
        reply.headers["content-length"] = str(len(reply.body))
        return reply

    endpoint = bed(meddling_proxy(minio.endpoint_url, fail_some))
    deletes = sb.S3(f"s3://{bucket}", op="delete", object_size=1, objects=40, delete_batch=10)
    options = {"endpoint_url": endpoint, "concurrency": 2, "max_error_rate": 1, "client": client}
    result = sb.run(deletes.replace(op_log=tmp_path / "log", **options))
    assert len(result.operations()) == 40
    kinds = {"200 InternalError": 2, "200 Locked": 1, "503 SlowDown": 10, "bad reply": 10}
    assert (result.ops, result.errors, result.error_kinds) == (17, 23, kinds)
    assert remains(minio, bucket) == []


def test_a_rate_of_batched_deletes_counts_keys(bucket):
    deletes = sb.S3(f"s3://{bucket}", op="delete", object_size=1, objects=30, delete_batch=10)
    assert sb.run(deletes.replace(max_rate=50, concurrency=1)).seconds >= 20 / 50


@pytest.mark.parametrize("client", CLIENTS)
def test_prefixes_share_the_objects_and_are_listed_in_turn(minio, bucket, client):
    options = {"object_size": 1, "objects": 10, "prefixes": 4, "concurrency": 2, "client": client}
    with sb.prepare(sb.S3(f"s3://{bucket}/p", passes=1, **options)) as ready:
        keys = [key for key in stored(minio, bucket) if not key.endswith(".lease")]
        shares = Counter(key.split("/")[2] for key in keys)
        assert shares == {"0000": 3, "0001": 3, "0002": 2, "0003": 2}
        assert sb.run(ready.replace(verify=True)).ops == 10
        listed = sb.run(ready.replace(op="list"))
        assert (listed.ops, listed.counters["keys_listed"]) == (4, 10)
    assert sb.run(ready.replace(op="put", verify=True)).counters["objects_read_back"] == 10
    assert remains(minio, bucket) == []


@pytest.mark.parametrize(
    ("cores", "options", "threads"),
    [
        (64, {}, 8),
        (2, {}, 2),
        (64, {"concurrency": 4}, 1),
        (64, {"concurrency": 5}, 2),
        (64, {"cpus": "0-2"}, 3),
        (64, {"threads": 1}, 1),
    ],
)
def test_threads_follow_the_concurrency_and_the_cores(monkeypatch, cores, options, threads):
    monkeypatch.setattr(engine, "usable_cores", lambda: cores)
    assert engine.count_threads(sb.S3("s3://b", **options)) == threads


def test_a_default_run_has_those_threads_and_a_quota_lowers_them(nginx, bed, tmp_path):
    result = sb.run(sb.S3(nginx.url, existing=True, ops=200))
    assert len(result.threads) == result.workload["threads"] == min(8, engine.usable_cores())
    ask = "from storbench.linux.process import usable_cores; print(usable_cores())"
    assert run(*bed(cpu_quota(1.5)).command(VENV_BIN / "python", "-c", ask)) == "1"
    assert engine.usable_cores() <= len(os.sched_getaffinity(0))


def test_an_older_baseline_matches_whether_or_not_its_test_named_one_thread():
    saved = {"kind": "s3", "op": "put"}  # as one was saved while 1 was the default
    assert identity(sb.S3("s3://b", op="put")) == saved
    assert identity(sb.S3("local/b", op="put", threads=1, insecure=True)) == saved
    assert identity(sb.S3("s3://b", op="put", threads=2)) == {**saved, "threads": 2}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"object_size": "10M-1k"}, "not a range"),
        ({"object_size": "0-1k"}, "not a range"),
        ({"object_size": "1k-"}, "not a size"),
        ({"op": "put,delete", "delete_batch": 10}, "use `op=delete`"),
        ({"op": "delete", "delete_batch": 1001}, "1 to 1,000"),
        ({"existing": True, "prefixes": 2}, "leave out `prefixes`"),
    ],
    ids=str,
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(sb.Refused, match=message):
        sb.S3("s3://b", **options)


@pytest.mark.parametrize(
    ("sizes", "prefixes"), [("4k=1,1M=1", 2), ("4k=3,1M=1", 2), ("4k=1,1M=1", 4)]
)
def test_each_prefix_gets_its_share_of_each_size(sizes, prefixes):
    cycle = sb.S3("s3://bucket", object_size=sizes, prefixes=prefixes).size_cycle
    for prefix in range(prefixes):
        assert sum(cycle[prefix::prefixes]) == pytest.approx(sum(cycle) / prefixes, rel=0.1)
