"""An object store's gates, on a throwaway MinIO unless --storbench-s3 names a bucket."""

import filecmp
import os
import tempfile
import uuid
from pathlib import Path

import boto3
import pytest

import storbench as sb


@pytest.fixture
def dataset(storage_dir, pytestconfig):
    """A file of random bytes, in a directory of its own."""
    mebibytes = 20 if pytestconfig.getoption("--storbench-smoke") else 1000
    with tempfile.TemporaryDirectory(dir=storage_dir) as directory:
        with Path(directory, "dataset.bin").open("wb") as file:
            file.writelines(os.urandom(2**20) for _ in range(mebibytes))
        yield Path(file.name)


@pytest.fixture
def object_url(storage_url):
    """An upload stays where it is put, so this takes a new name and removes it afterwards."""
    url = f"{storage_url.rstrip('/')}/{uuid.uuid4()}.bin"
    yield url
    bucket, _, key = url.removeprefix("s3://").partition("/")
    boto3.client("s3").delete_object(Bucket=bucket, Key=key)


def test_upload_and_download(storage_benchmark, dataset, object_url):
    copy = dataset.with_name("copy.bin")
    up = storage_benchmark(sb.Upload(dataset, object_url), name="upload")
    down = storage_benchmark(sb.Download(object_url, copy), name="download")
    assert filecmp.cmp(dataset, copy, shallow=False)
    up.require("throughput >= 100MiB/s")
    down.require("throughput >= 100MiB/s")


def test_small_reads(storage_benchmark, storage_url):
    load = sb.S3(storage_url, op="get", object_size="64k", objects=500, rate=200)
    storage_benchmark(load).require("get.ttfb.p50 <= 20ms", "p99 <= 100ms")
