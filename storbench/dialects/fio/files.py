"""Which files a clone of a job uses and where in them; and the engines that only create, stat
or delete them.
"""

import math
import os
from collections.abc import Sequence
from fractions import Fraction
from functools import cache
from pathlib import Path
from typing import Any

from storbench.base.errors import Refused
from storbench.dialects.fio.options import FILE_ENGINES, READ, WRITE, Section
from storbench.local.target import TargetKind, probe_path, resolver
from storbench.workloads.block_options import MAX_FILES, size_of_file
from storbench.workloads.files import Files, NamedFiles

MAX_FILES_IN_ALL = 2**20
_MANY_BLOCKS = 2**14


class FileSizes:
    """Knows each file's size as it will be once the jobs so far are laid out."""

    def __init__(self) -> None:
        self._sizes: dict[str, int] = {}
        self._uses = 0
        self._real = cache(resolver())

    def extent(self, job: Section, clone: int, block: int) -> dict[str, Any]:
        """Options of a Block. `block` is the smallest block size."""
        paths = self.names(job, clone)
        found = [self._probe(job, path) for path in paths]
        sizes = [size for _, size in found]
        devices = [size for kind, size in found if kind == "device"]
        size, start, lengths = _region(job, clone, block, paths, sizes)
        lengths = _within_devices(job, start, lengths, devices)
        if min(lengths) < block:
            raise Refused(
                f"from byte {start:,} on, {paths[0]} has no room for a block of {block:,} "
                "bytes; raise size, or lower offset or bs"
            )
        for path, before, used in zip(paths, sizes, lengths, strict=True):
            self._sizes[self._real(path)] = max(before, start + used)
        one_in_each_directory = {os.path.dirname(path): path for path in paths}.values()
        are_equal = len(set(lengths)) == 1
        has_size_range = isinstance(job["filesize"], str) and not are_equal
        return {
            "path": paths,
            "make_folders": any(_lacks_directories(job, path) for path in one_in_each_directory),
            "offset": start,
            "size": lengths[0] if are_equal else None,
            "file_size": job["filesize"] if has_size_range else None,
            "open_files": None if devices else _open_files(job, len(paths), lengths[0] // block),
            **_amount(job, size, sum(used - used % block for used in lengths), block),
        }

    def names(self, job: Section, clone: int) -> list[str]:
        count = len(job.files) or job["nrfiles"]
        self._uses += count
        if count > MAX_FILES or self._uses > MAX_FILES_IN_ALL:
            raise Refused(
                f"the limit is {MAX_FILES:,} files a job and {MAX_FILES_IN_ALL:,} in all; use fewer"
            )
        if job.files:
            return list(job.files)
        if count == 1 and Path(job.title).is_block_device():
            return [job.title]
        directories = job["directory"] or [""]
        directory = directories[clone % len(directories)]
        stem = job["filename_format"].replace("$jobnum", str(clone)).replace("$clientuid", "")
        names = (stem.replace("$filenum", str(number)) for number in range(count))
        prefix = directory.rstrip("/") + "/" if directory else ""
        return [prefix + name.replace("$jobname", job.title) for name in names]

    def _probe(self, job: Section, path: str) -> tuple[TargetKind, int]:
        if job["ioengine"] == "null":
            return "null", 0
        kind, size = probe_path(path)
        if kind == "directory":
            raise Refused(f"{path} is a directory; give it as directory, or name a file in it")
        if kind == "missing" and not job["allow_file_create"]:
            raise Refused(f"{path} is missing, and allow_file_create is 0; check the path")
        return kind, max(size, self._sizes.get(self._real(path), 0))


def _region(
    job: Section, clone: int, block: int, paths: list[str], sizes: list[int]
) -> tuple[int, int, list[int]]:
    """The job's size in bytes or 0, where it starts in its files, and its length in each."""
    wholes = [size_of_file(job["filesize"], i, block) or size for i, size in enumerate(sizes)]
    is_share = isinstance(job["size"], Fraction)
    if (is_share or not job["size"]) and 0 in wholes:
        path = paths[wholes.index(0)]
        raise Refused(f"{path} is missing or empty, so its size is unknown; give size")
    size = _bytes_of(job["size"], sum(wholes))
    each = size // len(paths)
    if is_share:
        each -= each % block
    start = _start(job, clone, min(wholes) or each, block)
    if job["file_append"]:
        start += max(sizes)
    sized = size and (is_share or not job["filesize"])
    return size, start, [each if sized else whole - start for whole in wholes]


def _open_files(job: Section, count: int, blocks: int) -> int | None:
    """How many files may be open at once, or None if they are all opened before the run."""
    loops = job["loops"] > 1 and not (job["time_based"] and job["runtime"])
    # Beside that many direct I/Os a close is negligible, and an open file allows larger batches.
    closing_matters = not (job["direct"] and blocks >= _MANY_BLOCKS)
    is_asked = job["create_on_open"] or job["unlink_each_loop"] or job["fsync_on_close"]
    reopens = loops and (closing_matters or is_asked)
    creates = job["create_on_open"] and not job["time_based"]
    if job["ioengine"] == "null" or not (count > 1 or reopens or creates):
        return None
    return min(job["openfiles"] or count, count)


def _within_devices(job: Section, start: int, lengths: list[int], devices: list[int]) -> list[int]:
    if job["fill_device"] and len(devices) < len(lengths):
        raise Refused("fill_device is supported only on a device; give a size")
    if devices and (job["size"] or job["filesize"]) and start + max(lengths) > min(devices):
        job.warn(f"job {job.name} reaches past its device's end, so as in fio it stops there")
        return [min(devices) - start] * len(lengths)
    return lengths


def _lacks_directories(job: Section, path: str) -> bool:
    """Only below a directory that is known to exist: any other may be a missing mount."""
    roots = [root.rstrip("/") + "/" for root in job["directory"] or ()]
    given = [root for root in roots if path.startswith(root)]
    is_rooted = all(map(os.path.isdir, given)) if given else not os.path.isabs(path)
    return is_rooted and not Path(path).parent.exists()


def _bytes_of(value: int | Fraction | None, whole: int) -> int:
    return int(value * whole) if isinstance(value, Fraction) else value or 0


def _start(job: Section, clone: int, whole: int, block: int) -> int:
    start = _bytes_of(job["offset"], whole) + clone * _bytes_of(job["offset_increment"], whole)
    if isinstance(job["offset"], Fraction) or isinstance(job["offset_increment"], Fraction):
        start += -start % (job["offset_align"] or block)
    return start


def _amount(job: Section, size: int, one_pass: int, block: int) -> dict[str, int]:
    if job["time_based"] and job["runtime"]:
        return {}
    loops = 1 if job["file_append"] else job["loops"]
    if loops != job["loops"]:
        job.warn("as in fio, a job with file_append runs once, whatever loops says")
    ops = (job["number_ios"] or 0) * loops
    if job["rw"][0].endswith("trimwrite"):
        ops *= 2  # a trim and a write for each
    limits = {"ops": ops} if ops else {}
    moved = _bytes_of(job["io_size"], size or one_pass) or min(size or one_pass, one_pass)
    if moved - moved % block == one_pass:
        return {**limits, "passes": loops}
    # fio starts an I/O while any of the amount is left, but no new pass for less than a block.
    blocks, rest = divmod(moved * loops, block)
    is_within_pass = blocks * block % one_pass != 0
    if rest and is_within_pass:
        blocks += 1
    return {**limits, "total_bytes": max(blocks, 1) * block}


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
    named = NamedFiles(tuple(names), engine.startswith("dir"), unlink=bool(job["unlink"]))
    if isinstance(job["filesize"], str):
        named = named._replace(size_range=job["filesize"], size_unit=block_size(job))
    most_files = math.ceil((job["number_ios"] or 0) / ios_per_file(job)) * job["loops"]
    return Files(
        root,
        op=op,
        file_size=_file_size(job),
        passes=None if is_timed else job["loops"],
        ops=most_files if most_files and not is_timed else None,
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
    return WRITE if job["rw"][0].endswith("write") else READ


def _file_size(job: Section) -> int:
    """For a range of sizes this is the mean, but fio counts a new file as the smallest size."""
    size = job["filesize"] or job["size"]
    if not size and _op(job) == "create":
        return block_size(job)
    if isinstance(size, str):
        least, most = map(int, size.split("-"))
        return least if _op(job) == "create" else (least + most) // 2
    if not isinstance(size, int):
        raise Refused(f"ioengine={job['ioengine']} needs a size for its files; give filesize=4k")
    return size if job["filesize"] else max(1, size // int(len(job.files) or job["nrfiles"]))
