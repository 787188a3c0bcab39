"""The plugin on an object store and on a cluster, each in a new process."""

import json
import os

import pytest

from beds.cluster import dask_cluster

STORE = """
import pytest
import storbench as sb

@pytest.mark.parametrize("limit", ["get.iops > 1", "get.iops > 1G"])
def test_store(storage_benchmark, storage_url, limit):
    print("on", storage_url)
    load = sb.S3(storage_url, op="get", object_size="4k", objects=4, concurrency=2, ops=20)
    storage_benchmark(load).require(limit)
"""


def test_a_gate_passes_and_fails_on_a_throwaway_minio(pytester, peer, monkeypatch):
    peer("minio")
    monkeypatch.setenv("AWS_PROFILE", "the-users-own")
    pytester.makepyfile(STORE)
    done = pytester.runpytest_subprocess()
    done.assert_outcomes(passed=1, failed=1)
    done.stdout.fnmatch_lines(["E *FAIL  get.iops > 1G*", "on s3://storbench"])
    assert os.listdir(pytester.path / ".storbench-scratch") == [".gitignore"]


def test_a_named_bucket_is_used_and_no_secret_is_kept(pytester, minio, bucket, monkeypatch):
    for name in ("AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3"):
        monkeypatch.setenv(name, "http://127.0.0.1:1")  # the flag must win
    pytester.makepyfile(STORE)
    done = pytester.runpytest_subprocess(
        f"--storbench-s3=s3://{bucket}",
        f"--storbench-endpoint-url={minio.endpoint_url}",
        *("--storbench-save=main", "--storbench-repeat=2", "--storbench-json=all.json"),
    )
    done.assert_outcomes(passed=1, failed=1)
    done.stdout.fnmatch_lines([f"on s3://{bucket}"])
    baseline = (pytester.path / ".storbench/main.json").read_text()
    assert minio.secret_key not in baseline + (pytester.path / "all.json").read_text()
    for entry in json.loads(baseline)["tests"].values():
        assert not entry["options"].keys() & {"url", "endpoint_url", "credentials"}


@pytest.fixture
def two_workers():
    with dask_cluster() as cluster:
        cluster.add_worker("a")
        cluster.add_worker("b")
        cluster.wait()
        yield cluster


@pytest.mark.full
def test_runs_and_pairs_go_to_the_cluster(pytester, two_workers, disk_dir):
    pytester.makepyfile("""
        import storbench as sb

        def test_run(storage_benchmark, storage_dir):
            storage_benchmark(sb.Block(storage_dir, size="1M", ops=50)).require("ops >= 100")

        def test_pairs(storage_benchmark, storage_dir):
            load = sb.Block(storage_dir, size="1M", ops=50)
            pairs = storage_benchmark.compare(load, load.replace(ops=60), metrics="ops")
            assert (pairs["ops"].old_values, pairs["ops"].new_values) == ((100, 100), (120, 120))
    """)
    common = [f"--storbench-dir={disk_dir}", "--storbench-repeat=2"]
    cluster = f"--storbench-cluster={two_workers.address}"
    done = pytester.runpytest_subprocess(*common, cluster, "--storbench-save=main")
    done.assert_outcomes(passed=2)
    assert not list(disk_dir.iterdir())
    alone = pytester.runpytest_subprocess(
        *common, "--storbench-compare=main", "-k", "test_run and not test_pairs"
    )
    alone.assert_outcomes(failed=1, deselected=1)
    alone.stdout.fnmatch_lines(["*measured from 2 client hosts, not 1*"])
    unmounted = pytester.runpytest_subprocess(f"--storbench-dir={disk_dir}/volume", cluster)
    unmounted.assert_outcomes(errors=2)
    unmounted.stdout.fnmatch_lines(["*--storbench-dir: *volume*"])
    assert not list(disk_dir.iterdir())
