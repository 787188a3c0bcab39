"""The jobs of a suite of kind `objects`: whole gets and puts, in a bucket or as files."""

import math
from collections.abc import Mapping
from typing import Any

from storbench.base.errors import Refused
from storbench.base.options import choice
from storbench.base.units import format_size, parse_count, parse_size
from storbench.workloads.files import Files
from storbench.workloads.s3 import S3, parse_concurrency
from storbench.workloads.workload import Workload

OPTIONS = {*Workload.options(), "op", "object_size", "objects", "concurrency"} - {"threads"}
_CALL_SIZE = 8 * 2**20  # direct I/O has no read-ahead, so only a large call keeps a volume busy
_PART_SIZE = 16 * 2**20
_MOST_PARTS = 10_000
_PARTS_AT_ONCE = 8  # of one object


def objects_job(target: str, is_store: bool, options: Mapping[str, Any], size: int) -> Files | S3:
    """`size` is that of all its data. It decides `objects` or object_size, whichever is left out.

    `concurrency` counts whole objects. A put of one pass makes the objects that later jobs get.
    """
    rest = {n: v for n, v in options.items() if n not in ("size", "destroy_data")}
    is_put = choice("get", "put")(rest.pop("op", "get")) == "put"
    count, each = _shape(rest.pop("objects", None), rest.pop("object_size", None), size)
    at_once = parse_concurrency(rest.pop("concurrency", 1))
    job: Files | S3
    if is_store:
        part = max(_PART_SIZE, math.ceil(each / _MOST_PARTS))
        job = S3(target, op="put" if is_put else "get", objects=count, object_size=each, **rest)
        if each > part:
            job = job.replace(part_size=part)
        job = job.with_depth(at_once * min(math.ceil(each / part), _PARTS_AT_ONCE), 1)
        if job.passes and at_once <= count:
            job = job.replace(threads=at_once)  # as each shard has a process, with its own core
    else:
        rest = {"threads": at_once, "direct": True, "block_size": _CALL_SIZE, **rest}
        op = "create" if is_put else "read"
        job = Files(target, op=op, files=count, file_size=each, fsync=is_put, **rest)
        job = job.replace(finishes_files=True)  # or slow storage might finish no sample at all
    return job.replace(makes_dataset=is_put and job.passes == 1)


def _shape(objects: object, object_size: object, size: int) -> tuple[int, int]:
    """The number of objects, and the size of each."""
    if bool(objects) == bool(object_size):
        raise Refused("give either `objects` or object_size in the suite; `size` decides the other")
    if objects:
        count = parse_count(objects)
        each = size // count // 4096 * 4096  # direct I/O can't end within a block
        least = count * 4096
    else:
        each = least = max(1, parse_size(object_size))
        count = size // each
    if size < least:
        raise Refused(
            f"size: {format_size(size)} is too small, since these objects need "
            f"{format_size(least)} at least; give more, on storage that has room for it"
        )
    return count, each
