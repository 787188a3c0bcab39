"""After the cut: what the storage holds, against what it had acknowledged.

A thread writes its blocks in one fixed order, again and again, and starts a write only once the
sync of the last has succeeded. So a count says which generation each block must have. The witness
gives that count, and where it lags, the newest write on the storage gives a higher one.
"""

import enum
import errno
import mmap
import os
import stat
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from typing import Literal, NamedTuple, Self

from msgspec import Struct

from storbench import _engine
from storbench.base.errors import Refused, RunFailed, describe_os_error, naming
from storbench.base.forks import owned
from storbench.base.progress import Progress
from storbench.base.units import format_duration, plural
from storbench.durability.witness import (
    BLOCK,
    STOP_BLOCK,
    STOPPED,
    Source,
    Witness,
    WitnessHeader,
    read_witness,
)
from storbench.linux.process import boot_id
from storbench.linux.storage import LastingIdentity, lasting_identity
from storbench.local.held import holding, plain_names
from storbench.local.regions import Region, claim_for_verifying
from storbench.local.target import open_uncached, probe_path
from storbench.results.display import Displayed
from storbench.results.file import FORMAT, Format
from storbench.results.series import Ints, np
from storbench.results.verdict import Judged, Verdict
from storbench.runner.context import RunContext
from storbench.runner.driver import probe, take_step
from storbench.runner.progress import progress_for
from storbench.workloads.block import Block

_READ_SIZE = 2**20
_ZEROS = bytes(BLOCK)
# The name is gone, is another kind of file's, or leads to what the file system finds damaged.
_GONE = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.EUCLEAN, errno.EBADMSG)
_UNREADABLE = (errno.EIO, errno.ENODATA, errno.EILSEQ, errno.EUCLEAN, errno.EBADMSG)


class Durability(Struct, Displayed, Judged, kw_only=True, dict=True):
    """What a check found. It is saved as it is."""

    view = "durability"

    format: Format = FORMAT
    verdict: Literal["pass", "fail", "invalid"] = "invalid"
    path: str
    acknowledged: int = 0  # writes, in all
    unwitnessed: int = 0  # of those, the ones that only later writes on the storage show
    checked: int = 0  # the last of them to each block, of which these four were not kept:
    lost: int = 0
    stale: int = 0
    torn: int = 0
    misplaced: int = 0
    seconds_back: float | None = None  # from the witness's last write to the oldest one not kept
    missing: bool = False  # the file itself
    end: str = ""  # of the writer, if it is known: STOPPED, or what failed
    restarted: bool = False  # this host, since the writer began
    notes: list[str] = []

    @classmethod
    def of(cls, durability: Self) -> Self:
        return durability

    def restore(self) -> Self:
        return self

    @property
    def damage(self) -> dict[str, int]:
        return {name: getattr(self, name) for name in ("lost", "stale", "torn", "misplaced")}

    def judge(
        self, *limits: str, accept: str | Iterable[str] = (), is_gate: bool = True
    ) -> Verdict:
        if limits:
            raise Refused("a check of durability has its verdict already, and takes no limits")
        if self.end == STOPPED or not self.acknowledged:
            cause = "was stopped cleanly" if self.end == STOPPED else "never got ready for the cut"
            objection = f"the writer {cause}, so nothing was tested"
            return Verdict(objections=(objection,), summary=objection)
        if not (count := sum(self.damage.values())):
            return Verdict()
        failure = f"{self.path} did not keep {plural(count, 'acknowledged write')}"
        if self.seconds_back:
            failure += f", from as far as {format_duration(self.seconds_back)} before the cut"
        else:
            failure += ", from just before the cut"
        if self.missing:
            failure += "; their file is missing"
        return Verdict(failures=(failure,), summary=failure)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write it as JSON, atomically."""
        self._save(path)


def check_durability(
    path: str | os.PathLike[str],
    witness: Source,
    *,
    timeout: float | str = 60.0,
    progress: Progress | bool | None = None,
) -> Durability:
    """Check what `storbench durability` wrote to `path` before a cut, and remove it if all is kept.

    `witness` is a path, `-` for standard input, or an open file. Raises Refused if `path` is not
    on the volume that was written to, and RunFailed if the storage can't be read.
    """
    workload = Block(path, timeout=timeout)
    testimony = read_witness(witness)
    volume = probe(workload, partial(_identify, workload.paths[0], testimony.header))
    try:
        with RunContext(progress_for(progress)) as context:
            check = partial(_check, workload.paths[0], testimony, volume)
            return take_step(workload, check, context)
    except PermissionError as error:
        raise Refused(describe_os_error(error)) from None
    except OSError as error:
        raise RunFailed(describe_os_error(error), None) from None


def _identify(path: str, header: WitnessHeader) -> LastingIdentity:
    if os.path.exists(path):
        probe_path(path)  # refuses what opening could block on, or act on
    found = lasting_identity(path)
    if header.target == "device" and found.kind != "device":
        raise Refused(
            f"{path} is no device, and the witness's run wrote to one, as {header.path} "
            f"({header.volume.place}); check that it is attached, and its name, which may be new"
        )
    if (found.kind, found.uuid) != (header.volume.kind, header.volume.uuid):
        raise _elsewhere(path, header, found)
    return found


def _elsewhere(path: str, header: WitnessHeader, found: LastingIdentity) -> Refused:
    noun = "device" if header.target == "device" else "file system"
    if header.target != "device" and (found.kind, found.uuid) == header.volume[:2] and found.uuid:
        noun = header.target
    return Refused(
        f"{path} leads to another {noun} ({found}) than the one that the witness's run wrote to as "
        f"{header.path} ({header.volume}); check the path, and that the volume is attached and "
        "mounted"
    )


class _State(enum.IntEnum):
    """enum sb_block_state in csrc/block/verify.h, and then what is known without the verifier."""

    WHOLE = 0
    TORN = enum.auto()
    MISPLACED = enum.auto()
    ABSENT = enum.auto()
    LATER_RUN = enum.auto()  # since a run's key is its time
    ZEROS = enum.auto()
    UNREADABLE = enum.auto()
    PAST_THE_END = enum.auto()


# What a write that the cut interrupts can leave, besides the old block or the new. ABSENT is noise.
_INTERRUPTED = (_State.TORN, _State.ABSENT, _State.UNREADABLE)


class _Survey(NamedTuple):
    """Of each block."""

    states: Ints
    generations: Ints


@plain_names()
def _check(path: str, witness: Witness, volume: LastingIdentity, context: RunContext) -> Durability:
    header = witness.header
    found = Durability(path=path, end=witness.end, restarted=header.boot != boot_id().strip())
    data = os.path.join(path, header.file_name) if header.target == "directory" else path
    route, file = _open(data, header, context)
    blocks = header.size // BLOCK
    survey = _Survey(np.full(blocks, _State.PAST_THE_END), np.zeros(blocks, np.int64))
    if file is not None:
        claim_for_verifying(file, data, [range(header.size)])
        with naming(data):
            _read(file, header, survey, context)
    if not survey.generations.any():
        found.notes += _doubts_about_target(path, header, volume, survey, file is None)
    if survey.states[STOP_BLOCK.start] == _State.WHOLE:
        found.end = STOPPED
    found.missing = file is None
    if skipped := witness.skipped:
        found.notes.append(
            f"Skipped {plural(len(skipped), 'line')} of the witness, from line {skipped[0]:,}, as "
            "damaged or another program's. Later lines cover the same writes."
        )
    if witness.history:
        _tally(witness, survey, found)
    if any(found.damage.values()) and _State.LATER_RUN in survey.states:
        raise Refused(f"a later run has written over {path}; give that run's witness")
    outcome = found.judge().outcome
    found.verdict = "pass" if outcome is None else "fail" if outcome == "fail" else "invalid"
    if file is not None and header.target == "directory":
        is_removed = found.verdict == "pass" and _remove(route, file, header)
        kept = f"The data stays until you remove it: {data}"
        found.notes.append("The data was removed." if is_removed else kept)
    return found


def _open(data: str, header: WitnessHeader, context: RunContext) -> tuple[str, int | None]:
    """Its route, and its descriptor unless it is missing."""
    is_own = header.target == "directory"
    try:
        route = holding(None, [os.path.dirname(data)] if is_own else [], context).locate(data).route
        mode = (os.lstat if is_own else os.stat)(route).st_mode
        if stat.S_ISBLK(mode) if header.target == "device" else stat.S_ISREG(mode):
            flags = os.O_RDONLY | (os.O_NOFOLLOW if is_own else 0)
            return route, context.enter_context(owned(open_uncached(route, flags)))
    except OSError as error:
        if error.errno not in _GONE:
            raise
    return data, None


def _doubts_about_target(
    path: str, header: WitnessHeader, volume: LastingIdentity, survey: _Survey, is_missing: bool
) -> list[str]:
    """Nothing of the run was found. Before that is called a loss, it must be the right place."""
    if volume != header.volume and (is_missing or header.target != "directory"):
        raise _elsewhere(path, header, volume)
    if survey.states.min() == _State.UNREADABLE:  # every block that there is
        raise OSError(errno.EIO, os.strerror(errno.EIO), path)
    if header.target == "directory" and is_missing:
        return [f"There is no {header.file_name}. An earlier check that passed also removes it."]
    if header.target == "device":
        return ["No block of the run was found. Make sure that this is the device it wrote to."]
    return []


def _read(file: int, header: WitnessHeader, survey: _Survey, context: RunContext) -> None:
    os.posix_fadvise(file, 0, 0, os.POSIX_FADV_DONTNEED)  # where direct I/O is absent or ignored
    with context.progress.task("reading back", header.size) as task:
        for region in (STOP_BLOCK, *header.regions):
            span = range(region.start, region.start + region.length)
            for start in span[::_READ_SIZE]:
                for offset, block in _blocks(file, start, min(_READ_SIZE, span.stop - start)):
                    context.check_interrupt()
                    if block and block != _ZEROS:
                        found = _engine.identify_block(block, offset, header.run, region.file)
                    else:
                        found = (_State.ZEROS if block else _State.UNREADABLE), 0
                    survey.states[offset // BLOCK], survey.generations[offset // BLOCK] = found
                task.update(start)


def _blocks(file: int, start: int, size: int) -> Iterator[tuple[int, bytes]]:
    """A block that can't be read, as one whose write was cut off may not be, is empty."""
    with mmap.mmap(-1, size) as aligned:
        try:
            length = os.preadv(file, [aligned], start)
        except OSError as error:
            if error.errno not in _UNREADABLE:
                raise
            if size == BLOCK:
                yield start, b""
            else:
                for offset in range(start, start + size, BLOCK):
                    yield from _blocks(file, offset, BLOCK)
        else:
            for at in range(0, length - length % BLOCK, BLOCK):
                yield start + at, aligned[at : at + BLOCK]


def _tally(witness: Witness, survey: _Survey, found: Durability) -> None:
    last = witness.history[-1]
    damage: Counter[str] = Counter()
    ages = []
    for region, witnessed in zip(witness.header.regions, last.synced, strict=True):
        acknowledged, not_kept = _judge_region(region, witnessed, survey)
        found.acknowledged += acknowledged
        found.unwitnessed += acknowledged - witnessed
        found.checked += min(acknowledged, region.length // BLOCK)
        for kind, writes in not_kept.items():
            damage[kind] += len(writes)
            if len(writes):
                oldest = writes.min()
                lines = (line for line in witness.history if line.synced[region.thread] > oldest)
                ages.append(last.seconds - next(lines, last).seconds)
    for kind, count in damage.items():
        setattr(found, kind, count)
    found.seconds_back = round(max(ages), 3) if ages else None


def _judge_region(region: Region, witnessed: int, survey: _Survey) -> tuple[int, dict[str, Ints]]:
    """How many of its writes were acknowledged, and the oldest that each bad block has lost.

    Writes are numbered from 0, so write `n` is generation `n // count + 1` of turn `n % count`.
    """
    count = region.length // BLOCK
    places = region.start // BLOCK + np.frombuffer(_engine.shuffled(count, region.order), np.int64)
    states, turns = survey.states[places], np.arange(count)
    held = (survey.generations[places] - 1) * count + turns  # negative where it has no header
    newest = int(held.max())
    acknowledged = max(witnessed, newest)
    due = turns + (acknowledged - 1 - turns) // count * count  # negative if it has had no write
    is_whole = states == _State.WHOLE
    under_way = acknowledged + (newest == acknowledged and bool(is_whole[newest % count]))
    is_excused = (turns == under_way % count) & np.isin(states, _INTERRUPTED)
    is_judged = (due >= 0) & ~is_excused
    is_stale = is_whole & (held < due)
    return acknowledged, {
        "lost": turns[is_judged & (states >= _State.ABSENT)],
        "stale": held[is_stale] + count,
        "torn": due[is_judged & (states == _State.TORN)],
        "misplaced": due[is_judged & (states == _State.MISPLACED)],
    }


def _remove(route: str, file: int, header: WitnessHeader) -> bool:
    """Only the very file that passed, and not if anything was added to it."""
    with suppress(OSError):
        status = os.fstat(file)
        if status.st_size == header.size and os.path.samestat(os.lstat(route), status):
            os.unlink(route)
            return True
    return False
