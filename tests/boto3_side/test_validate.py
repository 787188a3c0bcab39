"""`validate` on a real MinIO, and on one that a proxy makes misbehave."""

import json
import re
import signal
import subprocess
import threading
from datetime import UTC, datetime, timedelta

import pytest

import storbench as sb
from beds.access import mc_host, remains
from beds.host import VENV_BIN
from beds.proxy import flip_one_bit, meddling_proxy, refusal
from storbench.validation.checks import CheckRow
from storbench.validation.report import Bucket
from storbench.workloads.s3 import CHECKSUMS

REFUSED_BY_MINIO = {"keys: a//b": "unsupported", "keys: a/../b": "unsupported"}


def not_ok(validation):
    return {row.check: row.verdict for row in validation.rows if row.verdict != "ok"}


def is_boto3(request):
    return "Botocore" in request.headers.get("user-agent", "")


@pytest.fixture
def behind(minio, bucket, bed):
    return lambda meddle: bed(meddling_proxy(minio.endpoint_url, meddle))


def test_minio_passes_with_both_clients_at_work_under_one_prefix(minio, bucket, behind):
    client, seen = minio.client(), []
    client.put_bucket_versioning(Bucket=bucket, VersioningConfiguration={"Status": "Enabled"})
    client.put_object(Bucket=bucket, Key="data/precious", Body=b"1")

    def watch(request, forward):
        seen.append((is_boto3(request), request.method, request.target))
        return forward(request)

    validation = sb.validate(f"s3://{bucket}/data", endpoint_url=behind(watch)).require()
    assert not_ok(validation) == REFUSED_BY_MINIO
    assert validation["error: bad range"][2:4] == ("416 InvalidRange", "416 InvalidRange")
    assert validation["listing pages"].storbench == "7 keys, 3 pages"
    assert datetime.now(UTC) - dict(validation.buckets)[bucket] < timedelta(minutes=10)
    for boto3 in (False, True):
        methods = {method for who, method, _ in seen if who == boto3}
        assert methods >= {"GET", "PUT", "POST", "HEAD", "DELETE"}
    changed = {target for _, method, target in seen if method in ("PUT", "DELETE")}
    assert all(target.startswith(f"/{bucket}/data/storbench-") for target in changed)
    assert remains(minio, bucket) == ["data/precious"]


def test_one_corrupt_byte_fails_the_command(cli, minio, bucket, behind):
    spoilt = []

    def corrupt_once(request, forward):
        reply = forward(request)
        if request.method == "GET" and len(reply.body) == 4097 and not spoilt:
            spoilt.append(request)
            reply.body = flip_one_bit(reply.body)
        return reply

    done = cli("validate", f"s3://{bucket}", "--endpoint-url", behind(corrupt_once))
    assert done.returncode == 1
    assert "bytes: boto3 read a wrong byte at offset 2,048 of 4,097" in done.stdout
    assert "FAILED: 1 failed" in done.stdout
    assert remains(minio, bucket) == []


def test_each_misdeed_gets_its_own_verdict(minio, bucket, behind):
    def misbehave(request, forward):
        if request.method == "POST" and request.target.endswith(("?uploads", "?uploads=")):
            return refusal(501, "NotImplemented")
        if "x-amz-checksum-crc32" in request.headers:
            return refusal(400, "InvalidRequest")
        if "caf" in request.target and not is_boto3(request) and request.method == "PUT":
            return refusal(403, "SignatureDoesNotMatch")
        reply = forward(request)
        if request.headers.get("range") == "bytes=10000-19999" and not is_boto3(request):
            reply.body = flip_one_bit(reply.body)
        return reply

    validation = sb.validate(f"s3://{bucket}", endpoint_url=behind(misbehave))
    assert not_ok(validation) == {
        **REFUSED_BY_MINIO,
        "ranges": "failed",
        "keys: Unicode": "failed",
        "multipart": "unsupported",
        "error: small parts": "unsupported",
        "default checksums: put": "setting",
        "default checksums: multipart": "unsupported",
        "default checksums: batch delete": "setting",
        **{f"checksums: {kind}": "unsupported" for kind in CHECKSUMS},  # each tries an upload
    }
    assert "request_checksum_calculation" in validation["default checksums: put"].note
    assert "the clients differ" in validation["keys: Unicode"].note
    with pytest.raises(
        AssertionError, match="ranges: storbench read a wrong byte at offset 15,000"
    ):
        validation.require()


def test_an_alias_with_no_bucket_gets_a_temporary_one_over_https(cli, minio_tls, tmp_path):
    (tmp_path / "certs/CAs").mkdir(parents=True)
    (tmp_path / "certs/CAs/ca.crt").symlink_to(minio_tls.ca_bundle)
    before = minio_tls.client().list_buckets()["Buckets"]
    env = {"MC_HOST_safe": mc_host(minio_tls), "MC_CONFIG_DIR": str(tmp_path)}
    done = cli("validate", "safe", "--save=-", env=env)
    saved = json.loads(done.stdout)
    assert (done.returncode, saved["passed"]) == (0, True)
    assert [b["name"] for b in saved["buckets"]] == [b["Name"] for b in before]
    assert minio_tls.client().list_buckets()["Buckets"] == before
    assert minio_tls.secret_key not in done.stdout + done.stderr


def test_speed_shows_both_clients_side_by_side(cli, minio, bucket, tmp_path):
    validation = sb.validate(f"s3://{bucket}", speed=True, duration=0.2, concurrency=2).require()
    assert [r.load for r in validation.speed] == [
        "get 4 KiB",
        "put 4 KiB",
        "get 4 MiB",
        "put 4 MiB",
    ]
    for race in validation.speed:
        assert [side.workload["client"] for side in race[1:]] == ["native", "boto3"]
        assert min(race.storbench.throughput, race.boto3.throughput, race.boto3.cpu_seconds) > 0
    assert all(word in str(validation) for word in ("throughput", "p99", "CPU/op", "boto3's limit"))
    assert remains(minio, bucket) == []

    validation.save(saved := tmp_path / "saved.json")
    assert str(sb.load(saved).require("errors == 0", "get.iops > 0")) == str(validation)
    with pytest.raises(sb.Refused, match="head"):
        validation.require("head.iops > 0")
    shown = cli("show", saved, "--require", "put.iops <= 0")
    assert (shown.returncode, validation.conclusion() in shown.stdout) == (1, True)
    assert re.findall("(?m)^(.*): a limit is not met", shown.stderr) == ["put 4 KiB", "put 4 MiB"]


def test_a_saved_validation_keeps_its_verdict_and_is_no_result(cli, tmp_path):
    rows, saved = [CheckRow("bytes", "failed", "a", "b", "wrong")], tmp_path / "saved.json"
    sb.Validation(rows=rows, boto3_version="1.2").save(saved)
    loaded = sb.load(saved)
    assert (loaded.rows, loaded.buckets, loaded.passed) == (rows, None, False)
    assert "boto3 1.2" in str(loaded)
    assert "holds a validation" in cli("report", saved, "-o", tmp_path / "page.html").stderr
    saved.write_text(saved.read_text().replace('"failed"', '"Failed"'))
    with pytest.raises(sb.Refused, match="a verdict is not known"):
        sb.load(saved)


@pytest.mark.full
def test_the_timed_loads_can_be_watched(cli, minio, bucket):
    words = ["--speed", "--duration=0.2", "--concurrency=2", "--live=-", "--quiet"]
    done = cli("validate", f"s3://{bucket}", *words)
    labels = {json.loads(line)["label"] for line in done.stdout.splitlines()}
    assert (len(labels), "get 4 KiB, boto3" in labels) == (8, True)


def test_a_limit_needs_timed_loads(cli, faulty):
    done = cli("validate", faulty.url, "--require", "iops > 1")
    assert (done.returncode, "add --speed" in done.stderr) == (2, True)
    with pytest.raises(sb.Refused, match="add `speed`"):
        sb.Validation().require("iops > 1")


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_a_signal_in_the_middle_of_an_upload_leaves_nothing(
    cli, minio, behind, ending, tmp_path, monkeypatch
):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    uploading, over = threading.Event(), threading.Event()

    def stall(request, forward):
        if "partNumber=2" not in request.target:
            return forward(request)
        uploading.set()
        over.wait(100)

    before = minio.client().list_buckets()["Buckets"]
    with subprocess.Popen([VENV_BIN / "storbench", "validate", behind(stall)]) as process:
        assert uploading.wait(100)
        process.send_signal(ending)
        assert process.wait(30) == (130 if ending == signal.SIGTERM else -ending)
    over.set()
    if ending == signal.SIGKILL:
        assert minio.client().list_buckets()["Buckets"] != before
        cli("clean", check=True)
    assert minio.client().list_buckets()["Buckets"] == before


def test_the_engines_fault_has_the_stores_code_and_message(bucket, behind):
    def refuse_ranges(request, forward):
        if "range" in request.headers and not is_boto3(request):
            return refusal(400, "InvalidRange")
        return forward(request)

    validation = sb.validate(f"s3://{bucket}", endpoint_url=behind(refuse_ranges))
    assert any("400 InvalidRange (no)" in failure for failure in validation.failures)


def test_a_key_that_may_not_write_passes_nothing(bucket, behind):
    def read_only(request, forward):
        return refusal(403, "AccessDenied") if request.method == "PUT" else forward(request)

    with pytest.raises(sb.Refused, match=r"can't write .* 403 AccessDenied"):
        sb.validate(f"s3://{bucket}", endpoint_url=behind(read_only))


@pytest.mark.parametrize(
    ("url", "options", "message"),
    [
        ("s3://no-such-bucket", {}, "NoSuchBucket"),
        ("typo/bucket", {}, "not s3://BUCKET, a server's URL or an mc alias"),
        ("http://key:hun/ter2@MINIO/b", {}, "pass it as credentials"),
        ("wrong/bucket", {}, "check the secret key"),
        ("wrong", {}, "check the secret key"),
        ("wrong/bucket", {"profile": "p"}, "already gives `profile`"),
        ("s3://b", {"endpoint": "x"}, "did you mean endpoint_url"),
        ("s3://b", {"duration": 1}, "add `speed`"),
    ],
)
def test_bad_input_is_refused_without_its_secret(minio, bucket, monkeypatch, url, options, message):
    monkeypatch.setenv("MC_HOST_wrong", mc_host(minio, secret="hunter2"))
    with pytest.raises(sb.Refused, match=message) as refused:
        sb.validate(url.replace("MINIO", minio.endpoint_url.removeprefix("http://")), **options)
    assert "ter2" not in str(refused.value)


def test_what_a_server_says_stays_text():
    evil = "<script>\x1b[2J[bold]"
    row = CheckRow("bytes", "failed", evil, f"{evil} too", evil)
    validation = sb.Validation(evil, evil, evil, [Bucket(evil, None)], [row])
    assert "<script>" not in validation._repr_html_()
    assert validation._repr_html_().count("&lt;script&gt;") == str(validation).count("[bold]") == 7
    assert "\x1b" not in str(validation)
    assert not validation
