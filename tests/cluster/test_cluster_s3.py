"""Three Dask workers, each in a network namespace of its own, against one MinIO."""

import os
import threading
import time

import pytest

import storbench as sb
from beds import disk_directory, find_program
from beds.cluster import dask_cluster, network
from beds.host import wait_until
from storbench.minio import MinioServer

NAMES = ["a", "b", "c"]


@pytest.fixture(scope="module")
def site():
    """Only the workers know the server and its keys."""
    find_program("minio")
    with (
        network(len(NAMES)) as (bridge, hosts),
        disk_directory() as directory,
        MinioServer(parent=directory, host=bridge) as minio,
        dask_cluster(bridge) as cluster,
    ):
        for name, host in zip(NAMES, hosts, strict=True):
            cluster.add_worker(name, host=host.address, prefix=host.prefix, env=minio.env)
        cluster.wait()
        yield cluster, minio, hosts


def keys(minio):
    listing = minio.client().list_objects_v2(Bucket=minio.bucket)
    return [entry["Key"] for entry in listing.get("Contents", [])]


def remove(minio, names):
    client = minio.client()
    for name in names:
        client.delete_object(Bucket=minio.bucket, Key=name)


def test_merged_counts_are_the_hosts_and_the_stores(site):
    cluster, minio, _ = site
    work = sb.S3(minio.url, op="put", object_size="4k", objects=20, passes=1, concurrency=2)
    result = sb.run(work.replace(keep=True), cluster=cluster.client)
    stored = keys(minio)
    remove(minio, stored)
    assert [host.ops for host in result.hosts.values()] == [20] * 3
    assert result.ops == result.latency.count == len(stored) == 60
    assert result.bytes == 60 * 4096


def test_the_command_runs_a_verified_mix_with_no_credentials_of_its_own(site, cli, tmp_path):
    cluster, minio, _ = site
    flags = ["--op=get=2,put=1", "--object-size=4k", "--objects=8", "--concurrency=2", "--verify"]
    saved = tmp_path / "result.json"
    done = cli("s3", minio.url, *flags, "--ops=40", "--cluster", cluster.address, "--save", saved)
    assert done.returncode == 0, done.stderr
    result = sb.load(saved)
    for op in ("get", "put"):
        assert result[op].ops == sum(result.hosts[name][op].ops for name in NAMES)
    assert result.ops == 120
    assert minio.secret_key not in saved.read_text()
    assert not keys(minio)


def test_transfers_go_to_a_directory_for_each_host(site, tmp_path):
    cluster, minio, _ = site
    (tmp_path / "file").write_bytes(content := os.urandom(5000))
    sb.run(sb.Upload(tmp_path / "file", f"{minio.url}/in"), cluster=cluster.client)
    stored = keys(minio)
    fetch = sb.Download(f"{minio.url}/in/host1/file", tmp_path / "out")
    assert sb.run(fetch, cluster=cluster.client).bytes == 3 * len(content)
    remove(minio, stored)
    assert stored == [f"in/host{number}/file" for number in range(3)]
    assert [(tmp_path / f"out/host{n}/file").read_bytes() for n in range(3)] == [content] * 3


def test_credentials_do_not_travel(site):
    cluster, minio, _ = site
    given = sb.Credentials(minio.access_key, minio.secret_key)
    work = sb.S3(minio.url, endpoint_url=minio.endpoint_url, credentials=given)
    with pytest.raises(sb.Refused, match=r"^credentials would travel"):
        sb.run(work, cluster=cluster.client)


@pytest.mark.parametrize(
    "flags", [[], ["--storbench-s3=s3://b", "--storbench-endpoint-url=http://127.0.0.1:1"]]
)
def test_pytest_refuses_a_server_that_the_hosts_would_not_hear_of(pytester, flags):
    pytester.makepyfile("def test_store(storage_url): pass")
    done = pytester.runpytest("--storbench-cluster=tcp://127.0.0.1:1", *flags)
    done.assert_outcomes(errors=1)
    done.stdout.fnmatch_lines(["*its own AWS settings*"])


def test_a_missing_bucket_is_refused_with_the_hosts_name(site):
    with pytest.raises(sb.Refused, match=r"^[abc]: .*no-such-bucket"):
        sb.run(sb.S3("s3://no-such-bucket"), cluster=site[0].client)


@pytest.mark.full
def test_an_unplugged_host_is_named_and_the_others_clean_up(site):
    """Last, since the host does not come back."""
    cluster, minio, hosts = site

    def prefixes():
        return {os.path.dirname(key) for key in keys(minio) if not key.endswith(".lease")}

    def unplug():
        wait_until(lambda: len(prefixes()) == 3, "the load", 60)
        time.sleep(0.3)
        hosts[1].unplug()

    threading.Thread(target=unplug, daemon=True).start()
    work = sb.S3(minio.url, op="put", object_size="1k", objects=5, max_rate=20, duration=100)
    with pytest.raises(sb.RunFailed, match=r"^b: lost the worker .* stopped answering") as caught:
        sb.run(work, cluster=cluster.client)
    assert caught.value.result.ops
    assert len(prefixes()) == 1
