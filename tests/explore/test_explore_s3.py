"""Sweeps and searches on a real MinIO."""

import json

import pytest

import storbench as sb


def test_each_size_is_put_once_and_all_is_removed(minio, bucket, capsys):
    store = sb.S3(f"s3://{bucket}", objects=4, duration=0.1)
    sweep = sb.sweep(store, concurrency=[1, 2], object_size=["1k", "64k"], progress=True)
    assert [run.bytes / run.ops for run in sweep.require()] == [1024, 65536] * 2
    assert capsys.readouterr().err.count("putting 4 objects") == 2
    assert minio.client().list_objects_v2(Bucket=bucket)["KeyCount"] == 0


def test_secrets_are_neither_swept_nor_saved(minio, bucket, tmp_path):
    credentials = sb.Credentials(minio.access_key, minio.secret_key)
    store = sb.S3(f"s3://{bucket}", objects=1, duration=0.1, credentials=credentials)
    with pytest.raises(sb.Refused, match="secret"):
        sb.sweep(store, credentials=[credentials])
    sb.sweep(store, concurrency=[1]).save(tmp_path / "sweep.json")
    assert minio.secret_key not in (tmp_path / "sweep.json").read_text()


def test_the_commands_take_s3(cli, bucket):
    words = ("s3", f"s3://{bucket}", "--objects", "4", "--object-size", "1k", "--save", "-")
    swept = cli("sweep", *words, "--duration", "0.1", "--op", "get,put")
    runs = [point["result"] for point in json.loads(swept.stdout)["points"]]
    assert (swept.returncode, [run["workload"]["op"] for run in runs]) == (0, ["get", "put"])
    search = ("--limit", "get.ttfb.p50 <= 5s", "--max-rate", "10", "--precision", "50%")
    found = cli("find-limit", *words, "--duration", "0.5", *search)
    assert found.returncode == 0, found.stderr
    assert 0 < json.loads(found.stdout)["rate"] <= 10
