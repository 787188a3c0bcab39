"""A metric that a workload can't give is refused before the run, and no other is."""

import pytest
from plugin_projects import GATE

import storbench as sb
from storbench.results.metrics import Metric, series_of

READS = sb.Block("/mnt/volume")
LOG = READS.replace(pattern="write", fdatasync=1)
GETS = sb.S3("s3://bucket")


def check(limit, *works):
    from storbench.runner.driver import check_limits

    check_limits([limit], *works)


@pytest.mark.parametrize(
    ("work", "metric", "message"),
    [
        (LOG, "synk.p99", "has no synk; it has write, sync$"),
        (READS, "write.p99", "has no write; it has read$"),
        (READS, "write.latency.p99", "has no write"),
        (LOG.replace(fdatasync=0), "sync.p99", "has no sync"),
        (READS.replace(pattern="randrw", read_percent=100), "write.p99", "has no write"),
        (READS.replace(max_rate=10), "read.service.p99", "has no read.service"),
        (READS, "get.p99", "has no get"),
        (READS, "block.p99", "has no block"),
        (GETS, "put.p99", "has no put"),
        (GETS.replace(part_size="8M"), "get.part.p99", "has no get.part"),
        (GETS, "get.ttfb.iops", "only times; use get.iops"),
        (sb.Upload("file", "s3://bucket"), "get.p99", "it has put, put.part$"),
        (sb.Download("s3://bucket", "file"), "put.p99", "has no put"),
        ({"victim": READS, "log": LOG}, "victm.p99", "has no victm"),
        ({"victim": READS, "log": LOG}, "victim.write.p99", "has no victim.write"),
        (sb.Plan(LOG, READS), "job3.p99", "has no job3"),
    ],
)
def test_a_metric_that_the_workload_lacks_is_refused(work, metric, message):
    with pytest.raises(sb.Refused, match=message):
        check(f"{metric} < 0", work)


def test_one_of_several_workloads_is_enough():
    check("sync.p99 < 1s", READS, LOG)
    with pytest.raises(sb.Refused, match="it has read, write, sync"):
        check("put.p99 < 1s", READS, LOG)


def assert_predicted(work):
    from storbench.runner.driver import check_metrics

    ran = series_of(sb.run(work))
    assert len(ran) > 1
    check_metrics([Metric(name, "p50") for name in ran], work)


def test_every_series_of_a_real_block_run_is_allowed(disk_dir):
    disk = sb.Block(disk_dir, size="1M", ops=60)
    writes = disk.replace(pattern="write")
    assert_predicted(disk.replace(pattern="randrw", fsync=2, rate=2000))
    assert_predicted(disk.replace(verify=True))
    assert_predicted(writes.replace(verify=True, end_fsync=True))
    assert_predicted(writes.replace(verify=True, verify_backlog=4))
    assert_predicted(sb.Plan({"read": writes, "latency": disk, "a.b": disk, "": disk}, disk))


def test_every_series_of_a_real_store_run_is_allowed(bucket, minio, disk_dir):
    url = f"s3://{bucket}"
    both = [minio.endpoint_url, minio.endpoint_url.replace("127.0.0.1", "localhost")]
    store = sb.S3(url, object_size="4k", objects=8, concurrency=2, ops=60)
    assert_predicted(store.replace(op="get=1,put=2,head=1,list=1,delete=1", rate=500))
    assert_predicted(store.replace(part_size="1k", endpoint_url=both))
    (disk_dir / "file").write_bytes(bytes(6 * 2**20))
    assert_predicted(sb.Upload(disk_dir / "file", f"{url}/kept/", part_size="5M"))
    assert_predicted(sb.Download(f"{url}/kept/file", disk_dir / "copy", part_size="5M"))
    assert_predicted(sb.S3(f"{url}/kept/", existing=True, part_size="2M", ops=2))


def test_a_comparison_refuses_it_before_any_data_is_made(disk_dir):
    reads = sb.Block(disk_dir / "file", size="1M", ops=10)
    with pytest.raises(sb.Refused, match="no write"):
        sb.compare(reads.replace(pattern="write"), reads, metrics="write.p99")
    assert not list(disk_dir.iterdir())


@pytest.mark.parametrize("flag", ["--storbench-save=main", "--storbench-smoke"])
def test_the_marker_refuses_it_before_any_data_is_made(suite, disk_dir, flag):
    test = GATE.replace("(brief)", "(brief.replace(path=brief.path + '/file'))")
    done = suite("@pytest.mark.storbench(metrics='synk.p99')\n" + test)(flag)
    done.assert_outcomes(failed=1)
    done.stdout.fnmatch_lines(["E *no synk*", "test_gate * error"])
    assert not list(disk_dir.iterdir())
