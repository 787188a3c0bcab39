"""workout.py DIRECTORY ENGINE...: take the C through its paths, in whichever build is imported.

An engine is a block engine's name, `files`, or an s3:// URL on the environment's store.
"""

import os
import sys
import threading
from pathlib import Path

import boto3

import storbench as sb
from storbench import _engine
from storbench.base.progress import Callback, Progress

BLOCK_JOBS = [
    {"pattern": "randread", "passes": 2},
    {"pattern": "randrw", "block_size": "4k=70,64k=30", "fsync": 8, "end_fsync": True, "ops": 400},
    {"pattern": "rw", "split_cursors": True, "write_block_size": "16k", "total_bytes": "2M"},
    {"pattern": "write", "files": 2, "file_per_thread": True, "compress_percent": 50, "passes": 1},
    {"pattern": "write", "data": "0xabcdef", "stride": "12k", "fdatasync": 50, "ops": 300},
    {"pattern": "randread", "zipf": 1.2, "align": 512, "direct": False, "ops": 300},
    {"pattern": "randread", "pareto": 0.2, "drop_cache_each_pass": True, "ops": 600},
    {"pattern": "randrw", "normal": 5, "dedupe_percent": 50, "max_write_rate": 100, "ops": 300},
    {"pattern": "read", "stride": "-12k", "min_read_rate": 1, "ops": 300},
    {"pattern": "randtrimwrite", "block_size": "64k", "passes": 1},
    {"pattern": "randread", "random_percent": 40, "repeats": True, "ops": 300},
    {"pattern": "randrw", "rate": 500, "arrivals": "poisson", "duration": 0.3, "cooldown": 0.05},
    {"pattern": "read", "max_rate": 2000, "duration": 0.2, "cpus": min(os.sched_getaffinity(0))},
]
FILES_JOBS = [
    {"op": "read", "verify": True, "passes": 2},
    {"op": "read", "direct": True, "file_size": "0=1,1=1,8k=1,9000=1", "ops": 40},
    {"op": "create", "direct": True, "fsync": True, "verify": True, "ops": 10},
    {"op": "create=1,stat=1,read=1,list=1,rename=1,delete=1", "ops": 600},
    {"op": "create=1,delete=1", "files": 2, "files_per_dir": 1, "file_size": 0, "ops": 4400},
    {"op": "stat", "rate": 500, "arrivals": "poisson", "duration": 0.2},
]
S3_JOBS = [
    {"op": "get", "passes": 2, "verify": True},
    {"op": "get", "range_size": 1000, "ops": 30},
    {"op": "get=4,put=3,head=1,list=1,delete=1", "object_size": "0=1,5k=2", "ops": 60},
    {"op": "get=1,put=1", "signed_payload": True, "verify": True, "ops": 30},
    {"op": "get=1,put=1", "object_size": "11M", "part_size": "5M", "objects": 2, "ops": 4},
    {"op": "list", "page_size": 3, "ops": 4},
    {"op": "delete"},
    {"op": "delete", "delete_batch": 3, "prefixes": 2, "ops": 7},
    {"op": "get=2,put=2,list=1", "object_size": "1-100k", "prefixes": 3, "ops": 30},
    {"op": "get=1,put=1", "sse": "aes256", "headers": {"x-amz-meta-a": "b"}, "ops": 8},
    {"op": "put", "checksum": "crc32c", "object_size": "6M", "part_size": "5M", "ops": 1},
    *(
        {"op": "get=1,put=1", "checksum": kind, "object_size": 70_001, "ops": 8}
        for kind in ("crc32", "crc32c", "crc64nvme", "sha256", "md5")
    ),
    {"op": "head", "rate": 50, "arrivals": "poisson", "duration": 0.4},
]


def failure_of(action, *arguments):
    try:
        action(*arguments)
    except sb.RunFailed as error:
        return f"{error} {error.result.error_kinds}"
    raise AssertionError("the run should have failed")


def run_each(base, jobs):
    for options in jobs:
        result = sb.run(base.replace(**options))
        assert result.ops == options.get("ops", result.ops) == result.latency.count > 0, options


def block(directory, engine):
    base = sb.Block(directory, size="2M", threads=2, engine=engine)
    run_each(base, BLOCK_JOBS)
    with sb.start({"a": base, "b": base.replace(pattern="write", max_rate=1000)}) as running:
        threading.Event().wait(0.2)
    assert running.result().ops
    watched_and_logged(base.replace(duration=0.3, op_log=directory / "ops", sample_width=0.01))
    if engine != "null":
        many_files(base.replace(path=directory / "many", size=None, files=6, unlink=True))
        block_faults(base.replace(path=directory / f"{engine}.data"))


def watched_and_logged(work):
    intervals, so_far = [], []
    callbacks = [
        Callback(intervals.append, 0.125, gets_last=True),
        Callback(so_far.append, 0.1, gets_result=True),
    ]
    result = sb.run(work, progress=Progress().with_callbacks(callbacks))
    log = result.details["op_log"]
    assert sum(interval.ops for interval in intervals) == result.ops == log["rows"] + log["dropped"]
    os.unlink(work.op_log)


def many_files(base):
    base = base.replace(file_size="4k-64k", block_size="4k=1,12k=1", open_files=2, passes=2)
    for options in (
        {"pattern": "randwrite", "verify": True, "verify_backlog": 1000, "file_order": "random"},
        {"pattern": "randrw", "engine": "mmap", "fsync_on_close": True},
        {"pattern": "write", "create_on_open": True, "unlink_each_pass": True, "end_fsync": True},
    ):
        assert sb.run(base.replace(file_per_thread=True, **options)).ops


def block_faults(base):
    written = sb.run(base.replace(pattern="randrw", read_percent=30, verify=True, passes=4))
    assert sb.verify(written).ops
    with open(base.path, "r+b") as file:
        file.write(bytes(2**21))
    assert "wrong data" in failure_of(sb.verify, written)
    running = sb.start(base.replace(destroy_data=True, duration=60))
    os.truncate(base.path, 0)
    assert "short" in failure_of(running.result)
    os.unlink(base.path)


def files(directory):
    sizes = {"file_size": "1-20k", "block_size": "8k"}
    base = sb.Files(directory, files=30, files_per_dir=4, threads=2, **sizes)
    run_each(base, FILES_JOBS)
    with sb.start(base.replace(op="create", files=None, duration=60, max_rate=1000)):
        threading.Event().wait(0.1)
    watched_and_logged(base.replace(duration=0.3, op_log=directory / "ops", sample_width=0.01))
    with sb.prepare(base.replace(verify=True, passes=1)) as ready:
        (tree,) = directory.glob("storbench-*.files/0")
        assert sb.run(sb.Files(tree, op="read=1,stat=1,list=1", existing=True, ops=90)).ops == 90
        (tree / "0/0").write_bytes(bytes(50_000))
        assert "corrupt" in failure_of(sb.run, ready)
        (tree / "0/0").unlink()
        assert "ENOENT" in failure_of(sb.run, ready)


def s3(url):
    base = sb.S3(f"{url}/ü +&=", object_size="70k", objects=8, threads=2, concurrency=4)
    run_each(base, S3_JOBS)
    with sb.start(base.replace(op="put", object_size="11M", part_size="5M", objects=2)):
        threading.Event().wait(0.2)
    s3_faults(base, boto3.client("s3"))


def s3_faults(base, client):
    with sb.prepare(base.replace(verify=True, passes=1)) as ready:
        listing = client.list_objects_v2(Bucket=base.location.bucket, Prefix=base.location.key)
        victim = {"Bucket": base.location.bucket, "Key": listing["Contents"][-1]["Key"]}
        for size in (70 * 1024, 200_000, 5):
            client.put_object(**victim, Body=bytes(size))
            assert "corrupt" in failure_of(sb.run, ready)
        client.delete_object(**victim)
        assert "stale" in failure_of(sb.run, ready)


def main(directory, *engines):
    for engine in engines:
        if engine.startswith("s3://"):
            s3(engine)
        elif engine == "files":
            files(Path(directory))
        else:
            block(Path(directory), engine)
    print(os.uname().machine, _engine.__file__)


if __name__ == "__main__":
    main(*sys.argv[1:])
