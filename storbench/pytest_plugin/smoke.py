"""A brief form of any workload, which shows that a gate runs but not how fast the storage is."""

import math
import os
from typing import Any

from storbench.block.workload import Block
from storbench.s3.workload import S3
from storbench.workload import Workload

SECONDS = 0.5
SIZE = 32 * 2**20
OBJECTS = 16


def shortened(workload: Workload) -> Workload:
    brief: dict[str, Any] = {"warmup": 0, "cooldown": 0, "delay": 0}
    # A slow schedule still needs time for its first operations.
    seconds = max(SECONDS, 3 / (workload.rate or workload.max_rate or math.inf))
    brief["duration"] = min(seconds, workload.duration or math.inf)
    if workload.prepared is None and isinstance(workload, Block):
        brief |= _less_of_a_file(workload)
    if workload.prepared is None and isinstance(workload, S3):
        brief |= _fewer_objects(workload)
    return workload.replace(**{n: value for n, value in brief.items() if n in workload.options()})


def _less_of_a_file(block: Block) -> dict[str, Any]:
    """A named file of no stated size is left alone: a small one would mislead later runs."""
    if block.size is None and not all(map(os.path.isdir, block.paths)):
        return {}
    row = max(*block.sizes, block.stride or 0, block.align or 0) * block.threads
    size = math.ceil(SIZE / row) * row
    if block.start_increment or (block.size or block.file_size or math.inf) <= size:
        return {}
    return {"size": size, "file_size": None}


def _fewer_objects(store: S3) -> dict[str, Any]:
    """For large objects the default is few already."""
    if store.objects is None and max(store.sizes) > SIZE / OBJECTS:
        return {}
    return {"objects": min(store.objects or math.inf, max(OBJECTS, store.concurrency))}
