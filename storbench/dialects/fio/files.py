"""Which files a clone of a job uses, where in them, and how many bytes it moves."""

import os
from fractions import Fraction
from functools import cache
from pathlib import Path
from typing import Any

from storbench.base.errors import Refused
from storbench.dialects.fio.section import Section
from storbench.local.target import Kind, probe_path
from storbench.workloads.block import MAX_FILES, size_of_file

MAX_FILES_IN_ALL = 2**20
_MANY_BLOCKS = 2**14


class Files:
    """Knows each file's size as it will be once the jobs so far are laid out."""

    def __init__(self) -> None:
        self._sizes: dict[str, int] = {}
        self._uses = 0
        self._real = cache(os.path.realpath)

    def extent(self, job: Section, clone: int, block: int) -> dict[str, Any]:
        """Options of a Block. `block` is the smallest block size."""
        paths = self.names(job, clone)
        found = [self._look(job, path) for path in paths]
        sizes, devices = [size for _, size in found], [n for kind, n in found if kind == "device"]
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
        return {
            "path": paths,
            "make_folders": any(_lacks_directories(job, path) for path in one_in_each_directory),
            "offset": start,
            "size": lengths[0] if len(set(lengths)) == 1 else None,
            "file_size": job["filesize"]
            if isinstance(job["filesize"], str) and len(set(lengths)) > 1
            else None,
            "open_files": _open_files(job, len(paths), lengths[0] // block)
            if not devices
            else None,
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
        prefix = directory and directory.rstrip("/") + "/"
        return [prefix + name.replace("$jobname", job.title) for name in names]

    def _look(self, job: Section, path: str) -> tuple[Kind, int]:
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
    size = _of(job["size"], sum(wholes))
    each = size // len(paths)
    each -= each % block if is_share else 0
    start = _start(job, clone, min(wholes) or each, block)
    start += max(sizes) if job["file_append"] else 0
    sized = size and (is_share or not job["filesize"])
    return size, start, [each if sized else whole - start for whole in wholes]


def _open_files(job: Section, count: int, blocks: int) -> int | None:
    """fio opens and closes files during the run. One that stays open all through costs nothing."""
    loops = job["loops"] > 1 and not (job["time_based"] and job["runtime"])
    # After that many direct I/Os a close does not show, and an open file allows larger batches.
    shows = not (job["direct"] and blocks >= _MANY_BLOCKS)
    is_asked = job["create_on_open"] or job["unlink_each_loop"] or job["fsync_on_close"]
    reopens = loops and (shows or is_asked)
    if job["ioengine"] == "null" or not (
        count > 1 or reopens or (job["create_on_open"] and not job["time_based"])
    ):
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


def _of(value: int | Fraction | None, whole: int) -> int:
    return int(value * whole) if isinstance(value, Fraction) else value or 0


def _start(job: Section, clone: int, whole: int, block: int) -> int:
    start = _of(job["offset"], whole) + clone * _of(job["offset_increment"], whole)
    if isinstance(job["offset"], Fraction) or isinstance(job["offset_increment"], Fraction):
        start += -start % (job["offset_align"] or block)
    return start


def _amount(job: Section, size: int, one_pass: int, block: int) -> dict[str, int]:
    if job["time_based"] and job["runtime"]:
        return {}
    loops = 1 if job["file_append"] else job["loops"]
    if loops != job["loops"]:
        job.warn("as in fio, a job with file_append runs once, whatever loops says")
    ops = (job["number_ios"] or 0) * loops * (2 if job["rw"][0].endswith("trimwrite") else 1)
    limits = {"ops": ops} if ops else {}
    moved = _of(job["io_size"], size or one_pass) or min(size or one_pass, one_pass)
    if moved - moved % block == one_pass:
        return {**limits, "passes": loops}
    # fio starts an I/O while any of the amount is left, but no new pass for less than a block.
    blocks, rest = divmod(moved * loops, block)
    blocks += bool(rest and blocks * block % one_pass)
    return {**limits, "total_bytes": max(blocks, 1) * block}
