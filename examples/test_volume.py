"""A volume's gates: pytest examples/test_volume.py --storbench-dir=/mnt/esan"""

import storbench as sb


def test_elastic_san_iops(storage_benchmark, storage_dir):
    """A volume provisioned with 80,000 IOPS."""
    load = sb.Block(
        storage_dir, pattern="randread", queue_depth=64, threads=8, size="100G", duration="120s"
    )
    storage_benchmark(load).require("iops >= 75k", "mean <= 7ms")


def test_elastic_san_throughput(storage_benchmark, storage_dir):
    load = sb.Block(
        storage_dir, pattern="read", block_size="1M", threads=4, size="100G", duration="120s"
    )
    storage_benchmark(load).require("throughput >= 1400MiB/s")


def test_etcd_log(storage_benchmark, storage_dir):
    """etcd appends small records to its log, and waits for each to be durable."""
    load = sb.Block(
        storage_dir,
        pattern="write",
        block_size=2300,
        size="22M",
        passes=1,
        engine="sync",
        direct=False,
        fdatasync=1,
        layout="allocate",
    )
    storage_benchmark(load).require("sync.p99 < 10ms")
