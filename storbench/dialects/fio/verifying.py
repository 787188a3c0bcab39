"""fio's verification as storbench's, and whether a reader has anything to verify."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from storbench.base.errors import Refused
from storbench.dialects.fio.options import Section
from storbench.workloads.block import Block
from storbench.workloads.block_options import SECTOR
from storbench.workloads.workload import LARGEST


def is_verified(job: Section) -> bool:
    return bool(job["verify"] and job["do_verify"])


def with_verification(job: Section, block: Block) -> Block:
    pattern, only_reads = job["verify_pattern"], not block.writes
    if job["verify_only"] and not (is_verified(job) and only_reads):
        raise Refused("verify_only needs verify, and a job that is not a mix")
    if not job["verify"] or (block.trims and not block.writes):
        return block
    interval = job["verify_interval"] or 0
    divides = interval > 0 and interval % SECTOR == 0 and block.verify_unit % interval == 0
    block = block.replace(
        verify_interval=interval if divides and interval < block.verify_unit else None
    )
    if job["norandommap"] and block.is_random:
        job.warn("norandommap is off under verify, which visits each block once a pass")
    if not is_verified(job):
        is_plain = block.data == "random" and not (block.compress_percent or block.dedupe_percent)
        fits = is_plain and block.writes and not block.verify_unit % SECTOR
        if block.writes and not (fits or pattern):
            job.warn("with these block sizes or buffer options, no later job can verify the data")
        return block.replace(data="verifiable", repeats=False) if fits else block
    if job["verify"] == "pattern" and not pattern:
        raise Refused("verify=pattern needs a verify_pattern; or use verify=crc32c")
    if pattern and job["verify"] != "pattern":
        job.warn("blocks hold verify_pattern without fio's header, as under verify=pattern")
    _check_verifiable(block)
    return block.replace(
        verify=True,
        data=pattern or "random",
        verify_only=only_reads,
        verify_backlog=_backlog(job, block),
        repeats=False,
        cursor=None,
        split_cursors=False,
    )


def _check_verifiable(block: Block) -> None:
    """The workload would refuse these too, but not by fio's names."""
    may_end_within_pass = block.duration or block.total_bytes or block.ops
    obstacles = {
        "buffer_compress_percentage": block.compress_percent,
        "dedupe_percentage": block.dedupe_percent,
        "random_distribution": block.zipf or block.pareto or block.normal or block.zones,
        "percentage_random": block.is_partly_random,
        "blockalign": block.align,
        "unlink_each_loop and runtime, io_size or number_ios": block.unlink_each_pass
        and may_end_within_pass,
        "a skip after rw": block.stride is not None,
        "a bs for each direction of a mix": block.reads and block.write_block_size,
    }
    if given := [name for name, value in obstacles.items() if value]:
        raise Refused(f"verify is not supported with {given[0]}; leave one of them out")


def _backlog(job: Section, block: Block) -> int:
    backlog = job["verify_backlog"] or 0
    if block.reads:
        if backlog and block.writes:
            job.warn("verify_backlog adds no reads to a mix, whose own reads are checked")
        return 0
    has_several_passes = (block.passes or 0) > 1 or (block.total_bytes and job["loops"] > 1)
    if backlog or not has_several_passes:
        return backlog
    if block.ops and len(block.paths) > 1:
        if block.ops <= len(block.paths) * ((block.size or 0) // block.sizes[-1]):
            return 0  # no block is written twice, so the last reading checks every write
        raise Refused("with several files, loops and number_ios can't be verified; use io_size")
    return LARGEST  # verify after each pass


def _ranges(block: Block) -> Iterator[tuple[str, int, int]]:
    last = block.offset + (block.threads - 1) * block.offset_increment
    for path in block.paths:
        yield os.path.realpath(path), block.offset, last + (block.size or 2**63)


def settle_readers(stages: Sequence[dict[str, Any]], warn: Callable[[str], None]) -> None:
    """If earlier jobs leave data that a verifying reader can't check, it writes its own first."""
    blocks = [{n: b for n, b in stage.items() if isinstance(b, Block)} for stage in stages]
    if not any(block.verify_only for stage in blocks for block in stage.values()):
        return
    writers: dict[str, list[tuple[int, int, Block]]] = {}
    for stage, own in zip(stages, blocks, strict=True):
        readers = {name: block for name, block in own.items() if block.verify_only}
        for name, reader in readers.items():
            last = [w for span in _ranges(reader) for w in _last_writers(name, span, writers)]
            if reader.data == "random" and any(map(_spoils, last)):
                raise Refused(
                    f"job {name} would verify blocks that an earlier job trims or writes without "
                    "verify, which fails in fio too; give that job verify, or this one verify=0"
                )
            if reader.data == "random" and not all(_suits(reader, writer) for writer in last):
                warn(f"job {name} writes its blocks afresh first: earlier jobs leave other data")
                stage[name] = own[name] = reader.replace(verify_only=False)
        for block in (block for block in own.values() if block.changes_data):
            for path, start, end in _ranges(block):
                writers.setdefault(path, []).append((start, end, block))


def _last_writers(
    name: str, span: tuple[str, int, int], writers: Mapping[str, list[tuple[int, int, Block]]]
) -> Iterator[Block]:
    """The jobs whose data is in the range: the last to write all of it, and any later ones."""
    path, start, end = span
    for first, last, block in reversed(writers.get(path, ())):
        if first < end and start < last:
            yield block
        if first <= start and end <= last:
            return
    if not os.path.exists(path):
        raise Refused(
            f"job {name}: {path} is missing, and verify in a job that only reads needs an earlier "
            "job or command that wrote the same blocks; write them first, or use verify=0"
        )


def _spoils(writer: Block) -> bool:
    """Whether it leaves blocks that have no header in fio either."""
    may_have_asked = writer.compress_percent or writer.dedupe_percent or writer.verify_unit % SECTOR
    is_plain = writer.data in ("random", "zeros") and not (writer.verify or may_have_asked)
    return is_plain or not writer.writes


def _suits(reader: Block, writer: Block) -> bool:
    is_verifiable = writer.data == "verifiable" or (writer.verify and writer.data == "random")
    is_whole = writer.passes and not writer.ops
    walk = ("is_random", "sizes", "seed", "offset", "size", "total_bytes", "ops")
    is_alike = writer.has_io_limit and all(getattr(writer, n) == getattr(reader, n) for n in walk)
    covers = (
        writer.is_in_fixed_order
        and not (writer.reads or writer.duration)
        and (is_whole or is_alike)
    )
    return bool(is_verifiable and covers) and writer.verify_unit == reader.verify_unit
