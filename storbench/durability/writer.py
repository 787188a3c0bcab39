"""The load that waits for the cut: each thread writes a block, syncs it, and writes the next."""

import errno
import os
import select
import signal
import stat
import time
from array import array
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from glob import glob
from pathlib import Path
from typing import Any

from storbench.base import signals
from storbench.base.errors import PreparationFailed, Refused, RunFailed, describe_error, naming
from storbench.base.forks import owned
from storbench.base.progress import Progress
from storbench.base.text import printable
from storbench.base.threads import CallbackThread
from storbench.base.units import format_size
from storbench.durability.witness import (
    BLOCK,
    FORMAT,
    LEAST_SIZE,
    MOST_SIZE,
    STOP_BLOCK,
    STOPPED,
    THREADS,
    Synced,
    WitnessHeader,
    as_line,
)
from storbench.linux.process import boot_id, process_ids, read_text
from storbench.linux.storage import lasting_identity, storage_of
from storbench.local import in_use, marks
from storbench.local.block_engine import start_load
from storbench.local.held import plain_names, route_to
from storbench.local.regions import claim_for_verifying, claim_for_writing
from storbench.local.target import admit, find_targets, open_uncached, probe_path
from storbench.runner.context import RunContext
from storbench.runner.driver import check_workload, prepare_workload, probe, take_step
from storbench.runner.engine import EngineHandle, abort_and_wait
from storbench.workloads.block import Block

DEFAULT_SIZE = 64 * 2**20
# Flat out, a small volatile cache would hold nothing but writes that the witness has yet to hear
# of. At this pace it is some 5 writes behind.
_RATE = 1000  # writes per second
_PERIOD = 0.005  # seconds between lines
_LINGER = 5.0  # seconds of load after the witness is lost, since the network may go first in a cut
_DRAIN = 5.0  # seconds in which storage must answer, for a stop to be a clean one
_LAST_LINE = 1.0  # seconds that the end waits for a slow reader
_STOPS = (0, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM)  # 0 is Python's own Ctrl-C
_OUTPUT = 1


def write_until_cut(
    path: str, progress: Progress, say: Callable[[str], object], **options: Any
) -> None:
    """With the witness on standard output. `options` are size, destroy_data and timeout.

    It returns only after a clean stop. Call it on the main thread.
    """
    workload = Block(path, pattern="randwrite", block_size=BLOCK, direct=False, **options)
    header = probe(workload, partial(_describe, workload))
    workload = workload.replace(size=header.size)
    context, end = RunContext(progress), ""
    try:
        with signals.working(context.cancellation.interrupt), context:
            check_workload(workload, context)
            end = _Writer(workload, header, context, say).run()
    except (PreparationFailed, OSError) as error:
        if not end:  # after a cut, even closing a file can fail
            raise RunFailed(describe_error(error), None) from None
    if end != STOPPED:
        raise RunFailed(f"{end}. Once the storage is back, run this again with --check.", None)
    data = os.path.join(path, header.file_name)
    advice = f"; you can remove {data}" if header.target == "directory" else ""
    say(f"stopped before any cut, so nothing was tested{advice}")


def _describe(workload: Block) -> WitnessHeader:
    path = workload.paths[0]
    kind, whole = probe_path(path)
    if kind == "missing" or kind == "null":
        raise Refused(f"{path} does not exist; give a directory on the volume, or a device")
    size = workload.size or min(DEFAULT_SIZE, whole or DEFAULT_SIZE)
    if not LEAST_SIZE <= size <= MOST_SIZE:
        limits = f"{format_size(LEAST_SIZE)} to {format_size(MOST_SIZE)}"
        raise Refused(f"size: {format_size(size)} is out of range; use {limits}")
    if any(_is_stored_with(output, path) for output in _outputs()):
        raise Refused(
            f"standard output goes to the same storage as {path}, where a cut could take the "
            "witness with the data; send it to another machine, as in "
            f"`ssh HOST storbench durability {path} > witness.jsonl`"
        )
    return WitnessHeader(
        witness="storbench durability",
        format=FORMAT,
        run=time.time_ns() // 1000,
        target=kind,
        path=os.path.abspath(path),
        volume=lasting_identity(path),
        size=size - size % BLOCK,
        boot=boot_id().strip(),
    )


def _outputs() -> Iterator[str]:
    """Standard output, and the files of a `tee` that reads it.

    What any other reader has open may have nothing to do with the witness.
    """
    yield (output := route_to(_OUTPUT))
    for pid in process_ids():
        with suppress(OSError):  # it has ended, or is another user's
            is_tee = read_text(f"/proc/{pid}/comm") == "tee\n"
            if is_tee and os.path.samefile(f"/proc/{pid}/fd/0", output):
                yield from glob(f"/proc/{pid}/fd/[3-9]")


def _is_stored_with(output: str, path: str) -> bool:
    status = os.stat(output)
    if stat.S_ISREG(status.st_mode) and status.st_dev == os.stat(path).st_dev:
        return True
    is_stored = stat.S_ISREG(status.st_mode) or stat.S_ISBLK(status.st_mode)
    return is_stored and storage_of(path).is_shared_with(storage_of(output))


class _WitnessOutput:
    """Writes the newest line on a thread of its own, so that no reader is ever waited for."""

    def __init__(self) -> None:
        self.lost = ""  # why no more lines arrive
        self._is_file = stat.S_ISREG(os.fstat(_OUTPUT).st_mode)
        self.delivered = 0
        self.thread = CallbackThread(self._write, latest_only=True)

    def _write(self, entry: WitnessHeader | Synced) -> None:
        rest = as_line(entry)
        try:
            while rest:
                try:
                    rest = rest[os.write(_OUTPUT, rest) :]
                except BlockingIOError:  # a process that shares it made it non-blocking
                    select.select([], [_OUTPUT], [])
            if self._is_file:  # the cut may be of this machine too
                os.fdatasync(_OUTPUT)
        except OSError as error:
            self.lost = f"can't write the witness: {error.strerror}"
        else:
            self.delivered += 1

    def note_hang_up(self, number: int, frame: object) -> None:
        self.lost = "the connection was lost"


class _Writer:
    def __init__(
        self,
        workload: Block,
        header: WitnessHeader,
        context: RunContext,
        say: Callable[[str], object],
    ) -> None:
        self._header, self._context = header, context
        self._messages = CallbackThread(say)  # standard error may be as slow as the witness
        self._output = _WitnessOutput()
        self._synced = [0] * THREADS
        self._scratch = context.enter_context(context.inner())
        workload = prepare_workload(workload, self._scratch)
        self._target = find_targets(workload)[0]
        self._workload = workload.replace(
            engine="sync", queue_depth=1, threads=THREADS, fdatasync=1, verify=True, max_rate=_RATE
        )
        self._files: list[tuple[str, int]] = []
        self._claims: list[int] = []
        self._began = 0.0

    def run(self) -> str:
        """Returns STOPPED, or else what ended it."""
        take_step(self._workload, self._open, self._context)
        load = start_load(
            self._workload,
            self._files,
            self._header.regions,
            self._header.run,
            self._claims,
            reports_syncs=True,
        )
        self._context.callback(abort_and_wait, load)
        self._get_ready(load)
        try:
            end = self._testify(load)
        except KeyboardInterrupt:
            end = self._stop(load)
        load.stop(True)
        self._send(load, end)
        self._output.thread.wait(_LAST_LINE)
        return end

    @plain_names()
    def _open(self, context: RunContext) -> None:
        target, span = self._target, [range(self._header.size)]
        first = context.enter_context(owned(open_uncached(target.route, os.O_RDWR)))
        # Judged again, as it is open: the name may have come to mean another file.
        admit(self._workload, target._replace(route=route_to(first)), context)
        claim_for_writing(first, target.path, span)
        claim_for_verifying(first, target.path, span)
        if target.kind == "device":
            self._claims = context.enter_context(in_use.claim(target.path, None, {}))
        # The kernel reports a failed write-back once to each open file. With one between them, a
        # thread's sync could take the error, and another's succeed.
        for _ in range(THREADS):
            file = context.enter_context(owned(open_uncached(route_to(first), os.O_RDWR)))
            self._files.append((self._header.path, file))

    def _get_ready(self, load: EngineHandle) -> None:
        """Until it returns, the witness claims no write, and a scratch file is cleaned as any."""
        self._output.thread.send(self._header)
        _release(load)
        self._began = time.monotonic()
        while not (self._output.delivered and all(self._collect(load))):
            load.wait(_PERIOD)
            self._context.check_interrupt()
            if failure := load.counts().failure or self._output.lost:
                raise PreparationFailed(failure)
        if self._header.target != "device":
            take_step(self._workload, self._keep_data, self._context)
        self._scratch.close()
        # A shutdown hangs up too, and its SIGTERM must still be seen.
        if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
            signal.signal(signal.SIGHUP, self._output.note_hang_up)

    @plain_names()
    def _keep_data(self, context: RunContext) -> None:
        """Make the file's name last through the cut, and the file one that no run will touch."""
        file, route = self._files[0][1], self._target.route
        is_scratch = self._header.target == "directory"
        kept = os.path.join(os.path.dirname(route), self._header.file_name) if is_scratch else route
        if is_scratch:
            os.rename(route, kept)
        try:
            with naming(self._header.path):
                if marks.load(file):
                    marks.store_busy(file, marks.Mark(size=0))  # which fits no file with data
                os.fsync(file)
                _sync_directories_above(kept)
            context.check_interrupt()
        except BaseException:
            if is_scratch:
                with suppress(OSError):
                    os.rename(kept, route)
            raise

    def _testify(self, load: EngineHandle) -> str:
        """Returns what ended it."""
        output, is_announced, last_heard = self._output, False, time.monotonic()
        while time.monotonic() - last_heard < _LINGER:
            self._send(load)
            if load.wait(_PERIOD) or load.counts().failure:
                return load.counts().failure
            self._context.check_interrupt()
            if output.delivered > 1 and not is_announced:
                is_announced = True
                self._messages.send(f"ready: cut the power to {self._header.path} at any time")
            if not output.lost:
                last_heard = time.monotonic()
        return output.lost

    def _stop(self, load: EngineHandle) -> str:
        """After a signal. Storage that no longer answers was cut, whatever ends the writer then."""
        if (number := signals.requested()) not in _STOPS:
            return f"ended by signal {number}"
        load.stop(False)
        if failure := _failure_of(load):
            return failure
        alone = self._workload.replace(threads=1)
        last = start_load(alone, self._files, [STOP_BLOCK], self._header.run, self._claims)
        self._context.callback(abort_and_wait, last)
        _release(last)
        return _failure_of(last) or STOPPED

    def _collect(self, load: EngineHandle) -> list[int]:
        rows = array("Q", load.run.collect())
        for thread, written in zip(rows[::4], rows[2::4], strict=True):
            self._synced[thread] = written
        return list(self._synced)

    def _send(self, load: EngineHandle, end: str = "") -> None:
        synced, seconds = self._collect(load), round(time.monotonic() - self._began, 3)
        self._output.thread.send(Synced(self._header.run, seconds, synced, printable(end)))


def _release(load: EngineHandle) -> None:
    while not load.ready(_PERIOD):
        pass
    load.release(time.monotonic_ns())


def _failure_of(load: EngineHandle) -> str:
    """Of a load that is about to end. A further Ctrl-C must not hide how it did."""
    deadline = time.monotonic() + _DRAIN
    while time.monotonic() < deadline:
        with suppress(KeyboardInterrupt):
            if load.wait(_PERIOD):
                return load.counts().failure
    return "the storage hangs"


def _sync_directories_above(route: str) -> None:
    """Any of them may be as new as the file, unless this user can't even read it."""
    volume = os.stat(route).st_dev
    for directory in Path(route).resolve().parents:
        try:
            with owned(os.open(directory, os.O_RDONLY | os.O_DIRECTORY)) as opened:
                if os.fstat(opened).st_dev != volume:
                    return
                os.fsync(opened)
        except OSError as error:
            if error.errno not in (errno.EACCES, errno.EINVAL):  # EINVAL: it has no such sync
                raise
