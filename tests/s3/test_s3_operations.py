"""Every operation against a real MinIO, checked with boto3."""

import json
import os
import pickle
import subprocess
import zlib

import pytest

import storbench as sb

MIB = 2**20


def contents(minio, bucket, prefix=""):
    client = minio.client()
    listed = client.list_objects_v2(Bucket=bucket, Prefix=prefix).get("Contents", [])
    keys = (entry["Key"] for entry in listed if not entry["Key"].endswith(".lease"))
    return {key: client.get_object(Bucket=bucket, Key=key)["Body"].read() for key in keys}


def small(bucket, **options):
    return sb.S3(
        f"s3://{bucket}", **{"object_size": "8k", "objects": 12, "concurrency": 4, **options}
    )


@pytest.mark.parametrize(
    "op", ["get", "put", "head", "list", "delete", "get=5,put=3,head=1,list=1,delete=1"]
)
@pytest.mark.parametrize("threads", [1, 3])
def test_each_operation_runs_and_leaves_the_bucket_as_it_was(minio, bucket, op, threads):
    others = {"precious": b"1", "storbench-0123456789abcdef/00000000": b"2"}
    for key, body in others.items():
        minio.client().put_object(Bucket=bucket, Key=key, Body=body)
    result = sb.run(small(bucket, op=op, ops=12, threads=threads))
    assert (result.ops, result.errors, result.valid) == (12, 0, True)
    moved = sum(result[name].ops for name in ("get", "put") if name in result)
    assert result.bytes == moved * 8192
    assert result.counters["reconnects"] == 0
    assert contents(minio, bucket) == others


def test_boto3_reads_back_data_that_is_fresh_and_incompressible(minio, bucket):
    for _ in range(2):
        sb.run(small(bucket, op="put", passes=1, keep=True, seed=1, object_size=10_000))
    bodies = list(contents(minio, bucket).values())
    assert [len(body) for body in bodies] == [10_000] * 24
    pieces = [body[i : i + 8] for body in bodies for i in range(0, 10_000, 8)]
    assert len(set(pieces)) == len(pieces)
    assert len(zlib.compress(b"".join(bodies), 9)) >= 240_000


@pytest.mark.parametrize("signed", [False, True])
def test_multipart_puts_count_objects_and_time_parts_apart(minio, bucket, signed):
    options = {"object_size": 11 * MIB, "part_size": "5M", "objects": 2, "signed_payload": signed}
    result = sb.run(small(bucket, op="put", passes=1, keep=True, verify=True, **options))
    assert (result.ops, result.bytes) == (2, 22 * MIB)
    assert (result["put.part"].ops, result["put.part"].bytes) == (6, 22 * MIB)
    assert result.counters["objects_read_back"] == 2
    listed = minio.client().list_objects_v2(Bucket=bucket)["Contents"]
    assert [(e["Size"], e["ETag"][-3:]) for e in listed] == [(11 * MIB, '-3"')] * 2


def test_prepared_data_serves_many_runs(minio, bucket):
    with sb.prepare(small(bucket, object_size=10_000, passes=1, verify=True)) as ready:
        before = contents(minio, bucket)
        whole = sb.run(pickle.loads(pickle.dumps(ready.replace(concurrency=2))))
        split = sb.run(ready.replace(part_size=3000))
        ranged = sb.run(ready.replace(range_size=4096))
        listed = sb.run(ready.replace(op="list", page_size=5, verify=False))
        assert contents(minio, bucket) == before
    assert len(before) == whole["get.ttfb"].ops == whole.ops == split.ops == 12
    assert whole.bytes == split.bytes == ranged.bytes == 120_000
    assert (split["get.part"].ops, ranged.ops) == (48, 36)
    assert (listed.ops, listed["list.page"].ops, listed.counters["keys_listed"]) == (1, 3, 12)
    assert {r.details["prefixes"]["read"] for r in (whole, split, listed)} == {min(before)[:-8]}
    assert contents(minio, bucket) == {}
    assert sb.run(ready).ops == 12  # the data is gone, so it is made again


def test_mixed_sizes_follow_their_weights(minio, bucket):
    result = sb.run(small(bucket, op="put", object_size="0=25,1k=50,9k=25", passes=1, keep=True))
    sizes = sorted(map(len, contents(minio, bucket).values()))
    assert sizes == [0] * 3 + [1024] * 6 + [9216] * 3
    assert result.bytes == sum(sizes)


def test_a_delete_run_ends_when_its_objects_do(minio, bucket):
    result = sb.run(small(bucket, op="delete", duration="1h", keep=True))
    assert result.ops == 12
    assert contents(minio, bucket) == {}


def test_a_verified_mix_with_few_objects_raises_no_false_alarm(bucket):
    mix = small(
        bucket, op="get=4,head=1,put=3,delete=2", objects=3, threads=2, ops=150, verify=True
    )
    result = sb.run(mix)
    assert (result.ops, result.errors, result.valid) == (150, 0, True)


def test_total_bytes_bounds_a_run(bucket):
    assert sb.run(small(bucket, op="put", total_bytes="160k", threads=2)).bytes == 160 * 1024


def test_existing_reads_awkward_keys_and_only_its_own_directory(minio, bucket):
    keys = ["d/a b+c%20", "d/ü?#&=", "d/sub/<x>'\"", "d-sibling"]
    for size, key in enumerate(keys):
        minio.client().put_object(Bucket=bucket, Key=key, Body=b"x" * 10**size)
    result = sb.run(sb.S3(f"s3://{bucket}/d", existing=True, passes=2, concurrency=2))
    assert (result.ops, result.bytes, result.workload["objects"]) == (6, 222, 3)
    assert sb.run(sb.S3(f"s3://{bucket}/d-sibling", existing=True, ops=1)).bytes == 1000
    with pytest.raises(sb.Refused, match="holds no objects"):
        sb.run(sb.S3(f"s3://{bucket}/nothing", existing=True))


def test_existing_works_on_nginx_and_rereading_is_noticed(nginx):
    again = sb.run(sb.S3(nginx.url, existing=True, ops=500))
    once = sb.run(sb.S3(nginx.url, existing=True, passes=1))
    assert again.bytes == 500 * 4096
    assert "500 times" in next(f.message for f in again.findings if f.code == "reread")
    assert "reread" not in [f.code for f in once.findings]


def test_several_endpoints_have_figures_each(minio, bucket):
    urls = [minio.endpoint_url, minio.endpoint_url.replace("127.0.0.1", "localhost")]
    result = sb.run(small(bucket, endpoint_url=urls, ops=40))
    counts = [result[f"endpoint:{url}"].ops for url in urls]
    assert min(counts) > 0
    assert sum(counts) == result.ops == 40


def test_https_needs_its_private_ca(minio_tls):
    keys = sb.Credentials(minio_tls.access_key, minio_tls.secret_key)
    workload = small(minio_tls.bucket, endpoint_url=minio_tls.endpoint_url, credentials=keys)
    with pytest.raises(sb.Refused, match="ca_bundle"):
        sb.run(workload)
    trusted = workload.replace(ca_bundle=minio_tls.ca_bundle, op="get=1,put=1", object_size="600k")
    assert sb.run(trusted.replace(verify=True, ops=30)).ops == 30


def test_the_command_gates_and_saves_no_secret(cli, minio, bucket):
    run = ["s3", f"s3://{bucket}", "--object-size=4k", "--objects=8", "--ops=20"]
    passed = cli(*run, "--require", "iops > 0.01", "--save", "-")
    saved = json.loads(passed.stdout)
    assert (passed.returncode, saved["total"]["ops"]) == (0, 20)
    assert {"libcurl", "openssl", "storbench"} <= saved["environment"]["versions"].keys()
    assert minio.secret_key not in passed.stdout
    assert minio.access_key not in passed.stdout
    assert cli(*run, "--require", "p99 < 1ns").returncode == 1


def test_many_runs_leak_no_descriptors_or_threads(nginx):
    def held():
        return len(os.listdir("/proc/self/fd")), len(os.listdir("/proc/self/task"))

    with sb.prepare(sb.S3(nginx.url, existing=True, ops=20, concurrency=8, threads=2)) as ready:
        sb.run(ready)
        before = held()
        sb.run(ready, repeat=10)
        # The last conductor may still be on its way out.
        assert all(now <= then + 1 for now, then in zip(held(), before, strict=True))


@pytest.mark.full
def test_memory_does_not_follow_the_size_of_an_object(bucket):
    def peak_kib(size):
        options = ["--op=put", "--verify", "--ops=1", f"--object-size={size}"]
        with subprocess.Popen(["storbench", "s3", f"s3://{bucket}", *options]) as process:
            _, status, usage = os.wait4(process.pid, 0)
        assert status == 0
        return usage.ru_maxrss

    assert peak_kib("512M") < peak_kib("1M") + 20 * 1024
