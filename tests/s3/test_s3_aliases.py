"""An mc alias in place of a URL, and https without a trusted certificate."""

import os
import signal
import subprocess
import time
import warnings

import pytest

import storbench as sb
from beds.access import mc_host, remains
from beds.host import VENV_BIN
from beds.proxy import Message, meddling_proxy
from storbench.s3 import access, journal
from storbench.validation.checks import CheckRow

CLIENTS = ["native", pytest.param("boto3", marks=pytest.mark.full)]
SMALL = {"object_size": 10, "objects": 4, "ops": 8, "concurrency": 2}


@pytest.fixture
def alias(minio, bucket, monkeypatch):
    """local/BUCKET, with nothing else that leads to the server."""
    for name in minio.env.keys() - {"AWS_EC2_METADATA_DISABLED"}:
        monkeypatch.delenv(name)
    monkeypatch.setenv("MC_HOST_local", mc_host(minio))
    return f"local/{bucket}"


@pytest.mark.parametrize("client", CLIENTS)
def test_loads_sweeps_and_transfers_take_one(minio, bucket, alias, tmp_path, client):
    load = sb.S3(f"{alias}/p", op="get,put", client=client, **SMALL)
    result = sb.run(load)
    assert (result.ops, result.workload["url"]) == (8, f"s3://{bucket}/p")
    assert result.workload["endpoint_url"] == minio.endpoint_url
    assert [run.ops for run in sb.sweep(load, checksum=[None, "crc32"])] == [8, 8]
    (tmp_path / "f").write_text("data")
    sb.run(sb.Upload(tmp_path / "f", alias, client=client))
    sb.run(sb.Download(f"{alias}/f", tmp_path / "g", client=client))
    assert ((tmp_path / "g").read_text(), remains(minio, bucket)) == ("data", ["f"])


@pytest.mark.full
def test_the_plugin_takes_one(alias, pytester):
    pytester.makepyfile(f"""
        import storbench as sb

        def test_store(storage_benchmark, storage_url):
            assert storage_benchmark(sb.S3(storage_url, sse="aes256", **{SMALL})).ops
    """)
    pytester.runpytest_subprocess(f"--storbench-s3={alias}").assert_outcomes(passed=1)


@pytest.mark.full
def test_so_does_qualify(alias, cli):
    done = cli("qualify", alias, "--duration=0.2s", "--sse=aes256")
    assert done.returncode == 0, done.stderr
    assert "sse aes256" in done.stdout


def test_a_suites_dataset_goes_to_the_alias(minio, bucket, alias, tmp_path, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", minio.endpoint_url)  # which has no keys with it
    suite = tmp_path / "suite.toml"
    suite.write_text('kind = "s3"\ndataset = "1k"\n[jobs.one]\nobject_size = 1\nobjects = 1\n')
    result = sb.qualify(f"{alias}/p", suite, duration=0.1, concurrency=1)
    assert result.jobs["dataset-download"].bytes == 1024
    assert remains(minio, bucket) == []


def test_an_unknown_one_and_a_second_identity_are_refused(alias):
    with pytest.raises(sb.Refused, match=r"typo is not an mc alias.*the aliases are .*local"):
        sb.run(sb.S3("typo/bucket"))
    with pytest.raises(sb.Refused, match="already gives `endpoint_url`"):
        sb.S3(alias, endpoint_url="http://127.0.0.1:1")


def test_the_global_aws_endpoint_leads_to_the_buckets_region(minio, alias, bed, monkeypatch):
    def elsewhere(request, forward):
        return Message(b"", {"x-amz-bucket-region": "eu-west-2"}, 301)

    assert access.in_region("https://s3.amazonaws.com", "eu-west-2") == (
        "https://s3.eu-west-2.amazonaws.com"
    )
    everywhere = bed(meddling_proxy(minio.endpoint_url, elsewhere))
    monkeypatch.setattr(access, "AWS_GLOBAL", everywhere)
    monkeypatch.setattr(access, "AWS_REGIONAL", minio.endpoint_url)
    monkeypatch.setenv("MC_HOST_local", mc_host(minio, everywhere))
    ran = sb.run(sb.S3(alias, **SMALL)).workload
    assert (ran["endpoint_url"], ran["region"]) == (minio.endpoint_url, "eu-west-2")


@pytest.mark.parametrize("client", CLIENTS)
def test_insecure_must_be_asked_for_and_is_recorded(minio_tls, monkeypatch, client):
    monkeypatch.setenv("MC_HOST_tls", mc_host(minio_tls))
    load = sb.S3(f"tls/{minio_tls.bucket}", op="get,put", client=client, **SMALL)
    with pytest.raises(sb.Refused, match="TLS failed"):
        sb.run(load)
    with warnings.catch_warnings(record=True, action="always") as raised:
        result = sb.run(load.replace(insecure=True))
    assert (result.ops, result.workload["insecure"]) == (8, True)
    assert "certificate not checked" in " ".join(str(result).split())
    assert not [warning for warning in raised if "HTTPS" in str(warning.message)]


def test_a_validation_records_insecure_too(minio_tls, monkeypatch, tmp_path):
    monkeypatch.setenv("MC_HOST_tls", mc_host(minio_tls))
    monkeypatch.setattr(
        "storbench.validation.run._rows", lambda *_: [CheckRow("bytes", "ok", "", "")]
    )
    sb.validate(f"tls/{minio_tls.bucket}", insecure=True).save(tmp_path / "saved.json")
    assert "certificate not checked" in " ".join(str(sb.load(tmp_path / "saved.json")).split())


@pytest.mark.full
def test_clean_reaches_a_killed_runs_store_as_the_run_did(minio_tls, monkeypatch, cli):
    monkeypatch.setenv("MC_HOST_tls", mc_host(minio_tls))
    url = f"tls/{minio_tls.bucket}/killed"
    flags = ["--insecure", "--op=put", "--object-size=1", "--prefixes=3", "--duration=60"]

    def left():
        return [key for key in remains(minio_tls, minio_tls.bucket) if key.startswith("killed")]

    with subprocess.Popen([VENV_BIN / "storbench", "s3", url, *flags, "--max-rate=50"]) as run:
        while len(left()) < 3 and run.poll() is None:
            time.sleep(0.05)
        os.kill(run.pid, signal.SIGKILL)
    time.sleep(2)  # for a put that was under way
    assert cli("clean").returncode == 0
    assert (left(), list(journal.directory().iterdir())) == ([], [])
