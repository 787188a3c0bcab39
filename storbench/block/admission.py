"""Whether a job may use a target, and what must be written first. Nothing here changes a file."""

from dataclasses import dataclass, field

from storbench.block.extents import find_gaps
from storbench.block.ownership import Owner, owner_of
from storbench.block.target import Target, check_reach
from storbench.block.workload import Block
from storbench.errors import Refused, naming

_CONSENT = "--destroy-data (destroy_data=True)"


@dataclass(frozen=True)
class Needs:
    """What one target needs before a run."""

    ours: bool
    size: int  # that a file must grow to
    gaps: list[range] = field(default_factory=list)  # to be written, or only allocated
    unwritten: int = 0  # bytes of holes that must stay, and that the user accepted


def admit(workload: Block, target: Target) -> Needs:
    size = max(target.end, workload.file_size or 0)
    if target.kind == "device":
        _admit_device(workload, target)
        return Needs(ours=False, size=0)
    span = range(0 if workload.file_size else target.start, size)
    wanted = workload.read_share > 0 or workload.layout != "none"
    if target.is_new:
        return Needs(True, size, [span]) if wanted else Needs(True, 0)
    with naming(target.path), open(target.path, "rb", buffering=0) as file:
        check_reach(file.fileno(), workload, target)
        gaps = find_gaps(file.fileno(), span.start, span.stop, workload.drop_cache)
        owner = owner_of(file.fileno())
    if owner is Owner.FOREIGN and not workload.destroy_data:
        return _admit_reader(workload, target, size, gaps)
    if owner is Owner.OURS_WITH_BLANKS:
        gaps = [span]
    ours = owner is not Owner.FOREIGN
    return Needs(ours, size, gaps) if wanted else Needs(ours, 0)


def _admit_reader(workload: Block, target: Target, size: int, gaps: list[range]) -> Needs:
    foreign = f"{target.path} was not created by storbench, or has changed since"
    if workload.changes_data or workload.unlink:
        harm = "overwrite" if workload.changes_data else "remove"
        raise Refused(
            f"{foreign}, and this job would {harm} it; give a new file name, "
            f"or {_CONSENT} to lose what it holds"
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
            f"without reaching the device; give a new file name, {_CONSENT} to fill them, "
            "or accept unwritten"
        )
    return Needs(ours=False, size=0, unwritten=unwritten)


def _admit_device(workload: Block, target: Target) -> None:
    if workload.changes_data and not workload.destroy_data:
        raise Refused(
            f"{target.path} is a device, and this job would overwrite it; test a file instead, "
            f"or give {_CONSENT} to lose what it holds"
        )
    if target.end > target.size:
        raise Refused(
            f"{target.path} has {target.size:,} bytes where this job needs {target.end:,}; "
            "use a smaller size or offset"
        )
