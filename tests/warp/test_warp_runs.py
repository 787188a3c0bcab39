"""warp's commands on MinIO: what they print, and what they leave."""

import re
import subprocess
import time

import pytest

import storbench as sb
from beds.access import mc_host, remains
from beds.host import VENV_BIN, unique_name
from beds.proxy import meddling_proxy, refusal
from storbench.dialects.warp.report import text_report
from storbench.s3 import journal

OTHERS = {"mine": b"1", "p/mine": b"22", "p/0000/00000000": b"333"}
SMALL = ["--obj.size=1KiB", "--concurrent=2", "--duration=300ms"]
COMMANDS = {
    "get": (["--objects=8"], ["GET"]),
    "put": ([], ["PUT"]),
    "mixed": (["--objects=8", "--duration=1m"], ["DELETE", "GET", "PUT", "STAT", "Total"]),
    "stat": (["--objects=8"], ["STAT"]),
    "list": (["--objects=8", "--max-keys=3"], ["LIST"]),
    "delete": (["--objects=20", "--batch=5"], ["DELETE"]),
}


def reaching(server, bucket, endpoint=None):
    host = (endpoint or server.endpoint_url).partition("://")[2]
    keys = ["--access-key", server.access_key, "--secret-key", server.secret_key]
    return ["--host", host, *keys, "--bucket", bucket]


def contents(minio, bucket):
    client = minio.client()
    read = lambda key: client.get_object(Bucket=bucket, Key=key)["Body"].read()  # noqa: E731
    return {key: read(key) for key in remains(minio, bucket)}


def buckets(server):
    return {entry["Name"] for entry in server.client().list_buckets()["Buckets"]}


@pytest.fixture
def in_use(minio, bucket):
    for key, data in OTHERS.items():
        minio.client().put_object(Bucket=bucket, Key=key, Body=data)
    return bucket


@pytest.mark.parametrize("name", COMMANDS)
def test_each_command_leaves_the_buckets_other_objects_as_they_were(minio, in_use, name):
    flags, reports = COMMANDS[name]
    plan = sb.from_warp([name, *reaching(minio, in_use), "--prefix=p", *SMALL, *flags])
    result = sb.run(plan.replace(seed=1, ops=60) if name == "mixed" else plan).jobs["warp"]
    assert result.ops
    assert contents(minio, in_use) == OTHERS
    assert re.findall(r"(?m)^Report: (\w+)\. Concurrency: 2\.", text_report(result)) == reports


def test_existing_objects_are_only_read(minio, in_use):
    words = ["get", *reaching(minio, in_use), "--list-existing", "--prefix=p", *SMALL]
    assert sb.run(sb.from_warp(words)).jobs["warp"].workload["objects"] == 2
    assert contents(minio, in_use) == OTHERS


@pytest.mark.parametrize(("prefix", "count"), [("", 4), ("p", 3), ("p/", 2), ("p/mi", 1)])
def test_list_existing_takes_any_prefix_and_skips_empty_objects(minio, in_use, prefix, count):
    for key, data in {"pq": b"4444", "p/_SUCCESS": b"", "p/mint": b""}.items():
        minio.client().put_object(Bucket=in_use, Key=key, Body=data)
    words = ["get", *reaching(minio, in_use), "--list-existing", *SMALL]
    plan = sb.from_warp([*words, f"--prefix={prefix}"])
    assert sb.run(plan.replace(passes=1, duration=None)).ops == count
    with pytest.raises(sb.Refused, match="no objects with data"):
        sb.run(sb.from_warp([*words, "--prefix=p/_SUCCESS"]))


def test_a_gets_part_size_shapes_its_objects_and_not_its_requests(minio, bucket):
    flags = ["--obj.size=11MiB", "--part.size=5MiB", "--objects=2", "--noclear"]
    result = sb.run(sb.from_warp(["get", *reaching(minio, bucket), *SMALL, *flags]))
    stored = minio.client().list_objects_v2(Bucket=bucket)["Contents"]
    assert [each["ETag"][-3:] for each in stored] == ['-3"'] * 2
    assert set(result.by_op) == {"get", "get.ttfb"}


def test_benchdata_changes_nothing(minio, bucket, cli, tmp_path):
    words = ["stat", *reaching(minio, bucket), *SMALL, "--objects=2", "--benchdata", "out"]
    done = cli("warp", *words, cwd=tmp_path)
    assert (done.returncode, list(tmp_path.iterdir())) == (0, []), done.stderr


@pytest.mark.parametrize("name", ["get", "stat", "list", "mixed", "delete"])
def test_one_object_serves_several_prefixes(minio, bucket, name):
    plan = sb.from_warp([name, *reaching(minio, bucket), *SMALL, "--objects=1"])
    result = sb.run(plan.replace(seed=1))
    assert result.valid
    assert result.ops
    assert not remains(minio, bucket)


def test_the_report_follows_the_summary_and_agrees_with_the_result(minio, cli, tmp_path):
    name, saved = unique_name(), tmp_path / "result.json"
    hosts = f"--host=127.0.0.1:{(port := minio.endpoint_url.rpartition(':')[2])},localhost:{port}"
    flags = [*SMALL, hosts, "-objects", "8", "-duration=2s", "--save", saved]
    done = cli("warp", "get", *reaching(minio, name), *flags)
    assert done.returncode == 0, done.stderr
    result, report = sb.load(saved), done.stdout[done.stdout.index("Report: GET") :]
    row = next(line for line in str(result).splitlines() if line.startswith("get "))
    assert row in done.stdout.removesuffix(report)
    assert "get.ttfb" in result.by_op
    average = f" * Average: {result.throughput / 2**20:.2f} MiB/s, {result.iops:.2f} obj/s\n"
    assert average in report
    assert f"99%: {result.latency.p99 * 1e3:.1f}ms, Fastest:" in report
    assert " * TTFB: Avg:" in report
    assert f"Throughput by host:\n * {minio.endpoint_url}: Avg:" in report
    segments = re.findall(r"(?m)^ \* (?:Fastest|Slowest): .*, ([\d.]+) obj/s", report)
    assert "split into 2 x 1s" in report
    assert sum(map(float, segments)) / 2 == pytest.approx(result.iops, rel=0.01)
    assert minio.secret_key not in saved.read_text() + done.stdout + done.stderr
    assert minio.access_key not in saved.read_text()
    assert name not in buckets(minio)


def test_a_bucket_is_removed_only_if_the_run_made_it_and_it_is_empty(minio, bucket):
    def stat(name, *more):
        return sb.from_warp(["stat", *reaching(minio, name), "--objects=2", *SMALL, *more])

    shared, kept = unique_name(), unique_name()
    sb.run(stat(bucket))
    with sb.prepare(stat(shared)):
        minio.client().put_object(Bucket=shared, Key="mine", Body=b"1")
    sb.run(stat(kept, "--noclear"))
    assert buckets(minio) >= {bucket, shared, kept}
    assert (contents(minio, shared), len(remains(minio, kept))) == ({"mine": b"1"}, 2)
    assert list(journal.directory().iterdir()) == []


def test_kept_objects_are_named_and_advice_has_warps_flags(minio, bucket, cli):
    words = ["warp", "stat", *reaching(minio, bucket), *SMALL, "--objects=2"]
    empty = cli(*words, "--list-existing")
    assert "leave out --list-existing" in empty.stderr
    kept = re.search(rf"kept s3://{bucket}/(.*)", cli(*words, "--keep-data").stdout)
    assert [key.startswith(kept[1]) for key in remains(minio, bucket)] == [True, True]


def test_autoterm_ends_a_steady_run_early(minio, bucket):
    flags = ["--objects=4", "--duration=1m", "--rps-limit=100", "--autoterm", "--autoterm.dur=1s"]
    result = sb.run(sb.from_warp(["stat", *reaching(minio, bucket), *SMALL, *flags])).jobs["warp"]
    assert result.details["steady"]["reached"]
    assert result.details["steady"]["end"] < 60
    assert "Report: STAT. Concurrency: 2. Ran: 1s" in text_report(result)


def test_errors_fail_the_command(minio, bucket, bed, cli):
    def fail_gets(request, forward):
        is_get = request.method == "GET" and "?" not in request.target
        return refusal(500, "InternalError") if is_get else forward(request)

    endpoint = bed(meddling_proxy(minio.endpoint_url, fail_gets))
    done = cli("warp", "get", *reaching(minio, bucket, endpoint), "--objects=2", *SMALL)
    assert (done.returncode, " * Errors: " in done.stdout) == (3, True)
    assert remains(minio, bucket) == []


@pytest.mark.full
def test_encryption_with_a_key_of_its_own_metadata_and_tags(minio_tls):
    name, client = unique_name(), minio_tls.client()
    words = [*reaching(minio_tls, name), "--tls", "--insecure", *SMALL, "--objects=2"]
    assert sb.run(sb.from_warp(["mixed", *words, "--encrypt", "--checksum=CRC32C"])).ops
    labels = ["--add-metadata=a=b", "--tag", "c=d e", "--tag=f=g+", "--sse-s3-encrypt"]
    sb.run(sb.from_warp(["stat", *words, *labels, "--keep-data"]))
    where = {"Bucket": name, "Key": remains(minio_tls, name)[0]}
    head, tags = client.head_object(**where), client.get_object_tagging(**where)["TagSet"]
    assert (head["Metadata"], head["ServerSideEncryption"]) == ({"a": "b"}, "AES256")
    assert {tag["Key"]: tag["Value"] for tag in tags} == {"c": "d e", "f": "g+"}


@pytest.mark.full
def test_a_killed_run_leaves_no_secret_and_clean_removes_its_bucket(minio, cli):
    name = unique_name()
    words = ["warp", "put", *reaching(minio, name), *SMALL, "--duration=1m", "--rps-limit=20"]
    with subprocess.Popen([VENV_BIN / "storbench", *words]) as run:
        while run.poll() is None and not (name in buckets(minio) and remains(minio, name)[2:]):
            time.sleep(0.05)
        run.kill()
    time.sleep(2)  # for a put that was under way
    journals = "".join(path.read_text() for path in journal.directory().iterdir())
    assert name in journals
    assert minio.secret_key not in journals
    assert minio.access_key not in journals
    assert cli("clean", env={"MC_HOST_any": mc_host(minio)}).returncode == 0
    assert name not in buckets(minio)
