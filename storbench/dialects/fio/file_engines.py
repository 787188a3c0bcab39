"""fio's engines that create, stat or delete files or directories, as loads on named files."""

import math
import os
from collections.abc import Sequence
from typing import Any

from storbench.base.errors import Refused
from storbench.dialects.fio.options import FILE_ENGINES
from storbench.dialects.fio.section import Section
from storbench.workloads.files import Files, Named

_INAPPLICABLE = ("verify", "thinktime", "create_only", "nice", "prio", "prioclass", "io_size")


def file_load(job: Section, names: Sequence[str], common: dict[str, Any]) -> Files:
    engine, op, way = job["ioengine"], _op(job), _way(job)
    rates = [name for name in ("rate", "rate_min", "rate_iops_min") if job[name][way]]
    if given := [name for name in _INAPPLICABLE if job[name]] + rates:
        raise Refused(f"{given[0]} is not supported with ioengine={engine}; leave it out")
    is_timed = job["time_based"] and job["runtime"]
    if (is_timed or job["loops"] > 1) and (op == "delete" or engine == "dircreate"):
        raise Refused(f"ioengine={engine} can use each name once; leave out time_based and loops")
    if not os.path.isdir(root := (job["directory"] or ["."])[0]):
        raise Refused(f"{root} is not a directory; create or mount it first")
    named = Named(tuple(names), engine.startswith("dir"), unlink=bool(job["unlink"]))
    if isinstance(job["filesize"], str):
        named = named._replace(size_range=job["filesize"], size_unit=block_size(job))
    return Files(
        root,
        op=op,
        file_size=_file_size(job),
        passes=None if is_timed else job["loops"],
        ops=None
        if is_timed
        else math.ceil((job["number_ios"] or 0) / ios_per_file(job)) * job["loops"] or None,
        max_rate=job["rate_iops"][way] / ios_per_file(job) or None,
        drop_cache=False,
        named=named,
        **common,
    )


def series_of(job: Section, direction: str) -> str:
    """What a result calls the operations that fio reports under this direction."""
    is_own = job["ioengine"] in FILE_ENGINES and direction == ("read", "write")[_way(job)]
    return _op(job) if is_own else direction


def ios_per_file(job: Section) -> int:
    """fio counts a file as if each of its blocks had been read."""
    return max(1, _file_size(job) // block_size(job))


def block_size(job: Section) -> int:
    return int(min(job["bs"][_way(job)]))


def _op(job: Section) -> str:
    return str(job["ioengine"]).removeprefix("file").removeprefix("dir")


def _way(job: Section) -> int:
    return int(job["rw"][0].endswith("write"))


def _file_size(job: Section) -> int:
    """Of a range, the mean; but fio counts a new file as the smallest."""
    size = job["filesize"] or job["size"]
    if not size and _op(job) == "create":
        return block_size(job)
    if isinstance(size, str):
        least, most = map(int, size.split("-"))
        return least if _op(job) == "create" else (least + most) // 2
    if not isinstance(size, int):
        raise Refused(f"ioengine={job['ioengine']} needs a size for its files; give filesize=4k")
    return size if job["filesize"] else max(1, size // int(len(job.files) or job["nrfiles"]))
