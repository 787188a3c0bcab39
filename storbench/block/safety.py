"""Whether a job may use a target, and what must be written first. Nothing here changes a file."""

from dataclasses import dataclass, field

from storbench.base.errors import Refused, naming
from storbench.block.ownership import Owner, confirm, owner_of
from storbench.block.scanning import find_blanks, find_gaps
from storbench.block.target import Target, check_reach
from storbench.runner.context import RunContext
from storbench.workloads.block import Block

_CONSENT = "--destroy-data (destroy_data=True)"


@dataclass(frozen=True)
class Needs:
    """What one target needs before a run."""

    ours: bool
    size: int  # that a file must grow to
    gaps: list[range] = field(default_factory=list)  # to be written, or only allocated
    unwritten: int = 0  # bytes of holes that must stay, and that the user accepted
    adopted: bool = False  # ours only because the user gives up all that it holds


def span_of(target: Target) -> range:
    """The part of a file that is laid out."""
    if target.file_size:
        return range(max(target.end, target.file_size))
    return range(target.start, target.end)


def admit(
    workload: Block, target: Target, context: RunContext | None = None, blanks: bool = False
) -> Needs:
    """Without `context` this is a quick check, which trusts samples and is not enough to write on.

    `blanks` also looks for unwritten blocks that the file system does not report.
    """
    if target.kind == "device":
        _admit_device(workload, target)
        return Needs(ours=False, size=0)
    span = span_of(target)
    wanted = workload.reads or (workload.layout != "none" and not workload.create_on_open)
    if target.is_new:
        return Needs(True, span.stop, [span]) if wanted else Needs(True, 0)
    with naming(target.path), open(target.route, "rb", buffering=0) as opened:
        file = opened.fileno()
        check_reach(file, target)
        gaps = find_gaps(file, span.start, span.stop, workload.drop_cache)
        owner, hidden = owner_of(file), []
        if owner is Owner.EMPTY:
            owner = Owner.OURS if workload.changes_data or workload.unlink else Owner.FOREIGN
        if context and blanks and owner is not Owner.FOREIGN and not workload.verify_only:
            hidden = find_blanks(file, span, target.path, context)
        if workload.changes_data or workload.unlink or gaps or hidden:
            owner = _owner_before_change(file, owner, workload, target, context)
    wanted = wanted and not workload.verify_only  # which would write over the evidence
    if owner is not Owner.FOREIGN:
        return Needs(True, span.stop, hidden + gaps) if wanted else Needs(True, 0)
    if not workload.destroy_data:
        return _admit_reader(workload, target, span.stop, gaps)
    adopted = _gives_up_whole_file(workload, target)
    if not wanted:
        return Needs(False, 0, adopted=adopted)
    return Needs(False, span.stop, gaps, adopted=adopted)


def _owner_before_change(
    file: int, owner: Owner, workload: Block, target: Target, context: RunContext | None
) -> Owner:
    if owner is not Owner.PROBABLY_OURS or context is None:
        return owner
    if _gives_up_whole_file(workload, target):
        return Owner.FOREIGN  # and adopted, which spares reading it
    return confirm(file, target.path, context)


def _gives_up_whole_file(workload: Block, target: Target) -> bool:
    """Consent covers only the job's range. The hosts of a cluster each have a part of it."""
    writes = workload.changes_data and not workload.layout_only and workload.host is None
    has_no_gaps = len(target.threads) == 1 or workload.offset_increment <= target.length
    covers = target.start == 0 and has_no_gaps and target.end >= target.size
    return workload.destroy_data and writes and covers


def _admit_reader(workload: Block, target: Target, size: int, gaps: list[range]) -> Needs:
    foreign = f"{target.path} was not created by storbench, or has changed since"
    if workload.changes_data or workload.unlink:
        harm = "overwrite" if workload.changes_data else "remove"
        raise Refused(
            f"{foreign}, and this job would {harm} it; give a new file name, or {_CONSENT} to "
            "overwrite its data"
        )
    if target.size < size:
        smaller = "use a smaller size or " if target.size else "use "
        raise Refused(
            f"{foreign}, and has {target.size:,} bytes where this job needs {size:,}; "
            f"{smaller}a new file name, or {_CONSENT} to extend it"
        )
    unwritten = sum(map(len, gaps))
    if unwritten and "unwritten" not in workload.accept:
        raise Refused(
            f"unwritten: {foreign}, and has holes or unwritten extents, which read as zeros "
            f"without reaching the device; give a new file name, {_CONSENT} to fill them, or "
            "`accept=unwritten`"
        )
    return Needs(ours=False, size=0, unwritten=unwritten)


def _admit_device(workload: Block, target: Target) -> None:
    if workload.open_files:
        raise Refused(
            f"{target.path} is a device, which stays open all through a run; leave out open_files"
        )
    if workload.changes_data and not workload.destroy_data:
        raise Refused(
            f"{target.path} is a device, and this job would overwrite it; test a file instead, or "
            f"give {_CONSENT} to overwrite its data"
        )
    if target.end > target.size:
        raise Refused(
            f"{target.path} has {target.size:,} bytes where this job needs {target.end:,}; use a "
            "smaller `size` or `offset`"
        )
