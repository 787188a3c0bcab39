import os
import signal
import socket
import ssl
import subprocess
import sys
from urllib.parse import urlsplit

import boto3
import pytest

from beds.host import wait_until
from storbench.base.errors import Refused
from storbench.minio import MinioServer


def address(endpoint_url):
    parts = urlsplit(endpoint_url)
    return parts.hostname, parts.port


def listening(endpoint_url):
    with socket.socket() as probe:
        return probe.connect_ex(address(endpoint_url)) == 0


def test_the_environment_points_boto3_at_the_bucket(minio, bucket):
    boto3.Session().client("s3").put_object(Bucket=bucket, Key="a", Body=b"hello")
    assert minio.client().get_object(Bucket=bucket, Key="a")["Body"].read() == b"hello"


def test_the_environment_overrides_the_users_own(minio, monkeypatch):
    users = {"AWS_ENDPOINT_URL_S3": minio.endpoint_url + "/elsewhere", "AWS_SESSION_TOKEN": "old"}
    for name, value in (users | minio.env).items():
        monkeypatch.setenv(name, value)
    buckets = boto3.Session().client("s3").list_buckets()["Buckets"]
    assert minio.bucket in [entry["Name"] for entry in buckets]


def test_https_is_trusted_only_through_the_private_ca(minio_tls):
    def handshake(context):
        context.verify_flags |= ssl.VERIFY_X509_STRICT  # Python 3.13's default
        with socket.create_connection(address(minio_tls.endpoint_url)) as connection:
            context.wrap_socket(connection, server_hostname="127.0.0.1").close()

    handshake(ssl.create_default_context(cafile=minio_tls.ca_bundle))
    with pytest.raises(ssl.SSLCertVerificationError):
        handshake(ssl.create_default_context())
    assert minio_tls.client().list_objects_v2(Bucket=minio_tls.bucket)["KeyCount"] == 0


def test_the_client_ignores_the_users_settings(minio, monkeypatch, tmp_path):
    (tmp_path / "config").write_text("[not closed")
    for name, value in {
        "AWS_PROFILE": "absent",
        "AWS_CONFIG_FILE": str(tmp_path / "config"),
        "AWS_SESSION_TOKEN": "stale",
        "AWS_USE_FIPS_ENDPOINT": "true",
        "AWS_USE_DUALSTACK_ENDPOINT": "true",
        "AWS_DEFAULTS_MODE": "nonsense",
        "AWS_ENDPOINT_URL": minio.endpoint_url + "/elsewhere",
        "http_proxy": "http://nobody:nothing@127.0.0.1:0",
    }.items():
        monkeypatch.setenv(name, value)
    assert minio.bucket in [entry["Name"] for entry in minio.client().list_buckets()["Buckets"]]


def test_leaving_stops_the_server_and_removes_its_data(disk_dir):
    with MinioServer(parent=disk_dir) as server:
        assert listening(server.endpoint_url)
        assert server.secret_key not in repr(server)
        assert os.listdir(disk_dir)
    assert not listening(server.endpoint_url)
    assert not os.listdir(disk_dir)


HOLD_A_SERVER = """
import sys, time
from storbench.minio import MinioServer
with MinioServer(parent=sys.argv[1]) as server:
    try:
        print(server.endpoint_url, flush=True)
        time.sleep(60)
    except KeyboardInterrupt:
        print(len(server.client().list_buckets()["Buckets"]), flush=True)
        time.sleep(60)
"""


def test_it_outlives_ctrl_c_but_not_its_parent(disk_dir):
    command = [sys.executable, "-c", HOLD_A_SERVER, disk_dir]
    with subprocess.Popen(
        command,
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as parent:
        try:
            endpoint_url = parent.stdout.readline().strip()
            os.killpg(parent.pid, signal.SIGINT)
            assert parent.stdout.readline() == "1\n"
        finally:
            parent.kill()
    wait_until(lambda: not os.listdir(disk_dir), "the data to go")
    assert not listening(endpoint_url)


def test_a_missing_program_says_how_to_get_it(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(sys, "executable", str(tmp_path / "python"))
    with pytest.raises(Refused, match="conda-forge minio-server"), MinioServer():
        pass


def test_a_server_that_dies_at_once_is_quoted(monkeypatch, tmp_path, disk_dir):
    (tmp_path / "minio").write_text("#!/bin/sh\necho 'no room' >&2\nexit 1\n")
    (tmp_path / "minio").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(Refused, match=r"did not start: no room$"), MinioServer(parent=disk_dir):
        pass
    assert not os.listdir(disk_dir)
