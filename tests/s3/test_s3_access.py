"""Options, credentials, regions and addressing, and what is refused before anything is touched."""

import hashlib
import pickle
import socket
import subprocess
import sys
import time
from datetime import UTC, datetime, timedelta

import boto3
import botocore.session
import pytest
from botocore.credentials import InstanceMetadataProvider, RefreshableCredentials

import storbench as sb
from storbench import _engine
from storbench.minio import free_port

TINY = {"op": "put", "object_size": 100, "ops": 2, "concurrency": 1}


def refusal(workload):
    with pytest.raises(sb.Refused) as caught:
        sb.run(workload)
    assert "\n" not in str(caught.value)
    return str(caught.value)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"url": "bucket"}, "s3://BUCKET"),
        ({"url": "s3:///key"}, "names no bucket"),
        ({"url": "s3://me:hunter2@bucket"}, "names no bucket"),
        ({"url": "s3://bucket/a/../b"}, "write it without"),
        ({"op": "gte"}, "did you mean get"),
        ({"op": "get=9,delete=1", "existing": True}, "only reads"),
        ({"op": "put", "object_size": "6G"}, "give part_size"),
        ({"op": "put", "object_size": "9M", "part_size": "1M"}, "5 MiB"),
        ({"op": "put", "object_size": "1T", "part_size": "5M"}, "105M or more"),
        ({"op": "head", "verify": True}, "only to gets and puts"),
        ({"endpoint_url": "localhost:9000"}, "such as http://"),
        ({"endpoint_url": "http://me:hunter2,x@localhost"}, "as credentials"),
        ({"credentials": ("me", "hunter2")}, "Credentials"),
        ({"concurrency": 10**6}, "out of range"),
    ],
)
def test_bad_options_are_refused_without_quoting_a_secret(options, message):
    with pytest.raises(sb.Refused, match=message) as caught:
        sb.S3(**{"url": "s3://bucket", **options})
    assert "hunter2" not in str(caught.value)


def test_credentials_travel_with_a_workload_and_never_show():
    workload = sb.S3("s3://bucket", credentials=sb.Credentials("AKIA", "hunter2", "hunter3"))
    assert pickle.loads(pickle.dumps(workload)) == workload
    assert "hunter" not in f"{workload} {workload.credentials} {workload.describe()}"


@pytest.mark.parametrize(
    ("setting", "remedy"),
    [("credential_process = echo hunter2", "credential_process"), ("s3 = path", "indent them")],
)
def test_a_broken_profile_is_one_line(faulty, tmp_path, monkeypatch, setting, remedy):
    (tmp_path / "config").write_text(f"[profile broken]\n{setting}\n")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    message = refusal(sb.S3(faulty.url, profile="broken", **TINY))
    assert (remedy in message, "hunter2" in message) == (True, False)


def test_a_bad_bucket_key_or_endpoint_is_one_line(minio, bucket):
    workload = sb.S3(f"s3://{bucket}", **TINY)
    nobody = f"http://127.0.0.1:{free_port()}"
    for change, message in [
        ({"url": "s3://no-such-bucket"}, "create it first"),
        ({"credentials": sb.Credentials("nobody", "x")}, "check the access key"),
        ({"credentials": sb.Credentials(minio.access_key, "x")}, "check the secret key"),
        ({"endpoint_url": nobody}, "server is running"),
        ({"endpoint_url": [minio.endpoint_url, nobody], "concurrency": 2}, nobody),
        ({"endpoint_url": minio.endpoint_url.replace("http", "https")}, "http or https"),
        ({"profile": "missing"}, "could not be found"),
        ({"ca_bundle": "/no/such.pem"}, "not a file"),
        ({"addressing": "virtual"}, "addressing=path"),
    ]:
        assert message in refusal(workload.replace(**change))
    assert "Contents" not in minio.client().list_objects_v2(Bucket=bucket)


@pytest.mark.parametrize("source", ["nothing", "session", "profile"])
def test_instance_metadata_is_never_asked_for_a_custom_endpoint(
    faulty, monkeypatch, tmp_path, source
):
    monkeypatch.setattr(InstanceMetadataProvider, "load", lambda _: pytest.fail("it was asked"))
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    if source == "profile":
        role = "role_arn = arn:aws:iam::123456789012:role/r"
        (tmp_path / "aws").write_text(f"[default]\n{role}\ncredential_source = Ec2InstanceMetadata")
        monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "aws"))
    credentials = boto3.Session() if source == "session" else None
    assert "set AWS_ACCESS_KEY_ID" in refusal(sb.S3(faulty.url, credentials=credentials))


def test_a_profile_gives_the_key_token_region_and_endpoint(faulty, monkeypatch, tmp_path):
    token = "t/+=" * 1000
    (tmp_path / "aws").write_text(
        f"[profile lab]\nregion = lab-1\nendpoint_url = {faulty.endpoint_url}\n"
        f"aws_access_key_id = LAB\naws_secret_access_key = s\naws_session_token = {token}\n"
    )
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "aws"))
    sb.run(sb.S3(faulty.url, profile="lab", **TINY))
    sent = faulty.seen[-1][2]
    assert sent["x-amz-security-token"] == token
    assert all(part in sent["Authorization"] for part in ("=LAB/", "/lab-1/", "security-token"))


def test_credentials_are_renewed_during_a_run(faulty):
    names = ["first"]

    def fetch():
        expiry = (datetime.now(UTC) + timedelta(minutes=5)).isoformat()
        return dict.fromkeys(("access_key", "secret_key", "token"), names[-1]) | {
            "expiry_time": expiry
        }

    core = botocore.session.Session()
    core._credentials = RefreshableCredentials.create_from_metadata(fetch(), fetch, "test")
    session = boto3.Session(botocore_session=core)
    with sb.start(sb.S3(faulty.url, op="put", object_size=1, max_rate=20, credentials=session)):
        names.append("second")
        while faulty.seen[-1][2]["x-amz-security-token"] != "second":
            time.sleep(0.05)
    used = {
        (h["Authorization"].split("/")[0][28:], h["x-amz-security-token"]) for *_, h in faulty.seen
    }
    assert used == {("first", "first"), ("second", "second")}


def test_the_region_is_discovered(faulty):
    def insist(exchange):
        if "/far-1/" in exchange.headers["Authorization"]:
            return exchange.serve()
        exchange.error(400, "AuthorizationHeaderMalformed", Region="far-1")

    for step in ("list", "put"):
        faulty.inject(step, insist, any_client=True)
    assert sb.run(sb.S3(faulty.url, **TINY)).workload["region"] == "far-1"


def test_virtual_addressing_names_the_bucket_in_the_host(faulty, monkeypatch):
    # libcurl takes any name under localhost for loopback, and Python is told the same.
    if tuple(map(int, _engine.s3_versions()["libcurl"].split(".")[:2])) < (7, 85):
        pytest.skip("this libcurl would ask DNS for a name under localhost")
    resolve = socket.getaddrinfo
    monkeypatch.setattr(socket, "getaddrinfo", lambda _, *rest: resolve("127.0.0.1", *rest))
    endpoint = f"http://LocalHost:{faulty.server_port}/"
    sb.run(sb.S3(faulty.url, endpoint_url=endpoint, addressing="virtual", **TINY))
    _, target, sent = faulty.seen[-1]
    assert sent["Host"] == f"faulty.localhost:{faulty.server_port}"
    assert target.startswith("/storbench-")


@pytest.mark.parametrize("signed", [False, True])
def test_a_put_is_plain_and_ignores_proxies(faulty, monkeypatch, signed):
    monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{free_port()}")
    sb.run(sb.S3(faulty.url, **{**TINY, "ops": 1}, signed_payload=signed, keep=True))
    [body], sent = faulty.objects.values(), faulty.seen[-1][2]
    digest = hashlib.sha256(body).hexdigest() if signed else "UNSIGNED-PAYLOAD"
    assert sent["x-amz-content-sha256"] == digest
    assert (sent["Content-Length"], sent["Expect"]) == ("100", None)


def test_connections_are_open_before_the_first_operation(faulty):
    result = sb.run(sb.S3(faulty.url, **{**TINY, "concurrency": 7, "ops": 30}, threads=2))
    assert [step for step, *_ in faulty.seen[:8]] == ["bucket"] * 7 + ["put"]
    assert result.counters["reconnects"] == 0


@pytest.mark.parametrize("option", ["url", "endpoint_url"])
def test_a_presigned_url_is_refused_without_its_token(option):
    presigned = "http://127.0.0.1:1/bucket/key?X-Amz-Security-Token=SECRET"
    with pytest.raises(sb.Refused) as caught:
        sb.S3(**{"url": "s3://bucket", option: presigned})
    assert "SECRET" not in str(caught.value)


@pytest.mark.parametrize(("limits", "status"), [("128:1024", 0), ("128:128", 2)])
def test_only_the_hard_limit_on_open_files_counts(faulty, tmp_path, limits, status):
    (tmp_path / "file").write_bytes(b"1")
    load = f"sb.S3('{faulty.url}', op='put', object_size=1, ops=150, concurrency=150)"
    upload = f"sb.Upload('{tmp_path}/file', '{faulty.url}/file', concurrency=150)"
    for work in (load, upload):
        program = f"import storbench as sb\ntry: sb.run({work})\nexcept sb.Refused: exit(2)"
        command = ["prlimit", f"--nofile={limits}", sys.executable, "-c", program]
        assert subprocess.run(command, cwd=tmp_path, check=False).returncode == status
