"""The public names as a user writes them. It is type-checked against the wheel, and never run."""

from pathlib import Path
from typing import assert_type

import storbench as sb

disk = sb.Block(Path("/mnt/volume"), pattern="randread", block_size="4k", size="100G", threads=8)
store = sb.S3("s3://data", op="get", object_size="1M", objects=1000, duration="30s")

try:
    result = sb.run(disk, repeat=5)
except (sb.RunFailed, sb.Interrupted) as error:
    result = error.result
assert_type(result.iops + result.throughput + result["read"].latency.p99, float)
assert_type(result.findings[0], sb.Finding)
result.require("iops >= 75k", "p99 <= 10ms", accept="cached").save("volume.json")

assert_type(sb.run({"victim": disk, "noise": store}).jobs["victim"], sb.Result)
assert_type(sb.run(store, cluster="tcp://127.0.0.1:8786").hosts["first"], sb.Result)
sb.run(sb.from_fio("[job]\nrw=read"))
sb.run(sb.from_diskspd("-b4K testfile"))

with sb.start(disk.replace(pattern="write")) as running:
    assert_type(running.result(), sb.Result)
with sb.prepare(store) as ready:
    assert_type(ready.replace(concurrency=8), sb.S3)
sb.compare(sb.load("volume.json"), result).require()
