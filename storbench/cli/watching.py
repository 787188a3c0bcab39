"""What a command gives while its load runs: status lines, a live file and checkpoints."""

import json
import os
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, redirect_stdout, suppress
from functools import partial
from typing import TYPE_CHECKING, Any

import click

from storbench.base.errors import Refused, describe_error
from storbench.base.inputs import real_path
from storbench.base.outputs import append_text, is_fifo_or_null, write_atomically
from storbench.base.progress import Progress, Watched, Watcher, Watchers
from storbench.base.text import printable
from storbench.base.threads import Courier
from storbench.cli.status import complain

if TYPE_CHECKING:
    from storbench.results.interval import Interval


STATUS_PERIOD = 10.0  # seconds, where no terminal shows a bar
LIVE_PERIOD = 1.0
FIRST_CHECKPOINT, CHECKPOINT_PERIOD = 15.0, 30.0  # a run of the default length writes none


class _Status:
    """Prints the latest interval on SIGUSR1."""

    def __init__(self) -> None:
        self.latest: Interval | None = None
        self.courier: Courier | None = None

    def on_signal(self, number: int, frame: object) -> None:
        if self.courier:
            self.courier.send(self.latest or "storbench: no load has run for a second yet")


_status = _Status()


def answer_signal() -> None:
    signal.signal(signal.SIGUSR1, _status.on_signal)


def _print(line: object) -> None:
    click.echo(printable(str(line)), err=True)


def _or_complain(flag: str, write: Callable[[Any], object]) -> Callable[[Any], None]:
    """A side output that fails must not cost the run. It is named once, and tried again."""
    said: list[int] = []

    def attempt(subject: Any) -> None:
        try:
            write(subject)
        except (OSError, Refused) as error:
            if not said:
                said.append(complain(f"{flag}: {describe_error(error)}"))

    return attempt


class _LiveFile:
    def __init__(self, path: str) -> None:
        self._path, self._is_new = "/dev/stdout" if path == "-" else path, True

    def write(self, interval: "Interval") -> None:
        if self._is_new:  # only now, so that a refused run leaves an earlier file alone
            if is_fifo_or_null(self._path):  # held open, or its reader would see an end
                self._path = f"/dev/fd/{os.open(real_path(self._path), os.O_WRONLY)}"
            write_atomically(self._path, "")
            self._is_new = False
        with suppress(BrokenPipeError):
            append_text(self._path, json.dumps(interval.to_json(), allow_nan=False) + "\n")


@contextmanager
def watching(
    period: float | None,
    live: str | None,
    quiet: bool,
    is_dialect: bool,
    checkpoint: Callable[[Any], None] | None,
    reports: Sequence[Watcher] = (),
) -> Iterator[Progress]:
    """The progress to give a run. On leaving, no checkpoint or report is still being written.

    Lines may still be, until the command ends: their readers can be slow.
    """
    from storbench.runner.progress import progress_for

    command = click.get_current_context()
    lines = _status.courier = command.with_resource(Courier(_print))
    keep = partial(setattr, _status, "latest")
    intervals = [Watcher(1.0, keep, gets_warmup=True)]
    if period and not (quiet or reports):
        intervals.append(Watcher(period, lines.send, gets_warmup=True, gets_last=True))
    elif not (quiet or is_dialect or sys.stderr.isatty()):
        intervals.append(Watcher(STATUS_PERIOD, lines.send, gets_warmup=True))
    if live == "-":  # the lines have standard output to themselves
        command.with_resource(redirect_stdout(sys.stderr))
    if live:
        writer = command.with_resource(Courier(_or_complain("--live", _LiveFile(live).write)))
        intervals.append(Watcher(period or LIVE_PERIOD, writer.send, gets_last=True))
    with ExitStack() as stack:
        results = []
        for report in reports:
            courier = stack.enter_context(Courier(_or_complain("the report", report.call), True))
            results.append(Watcher(report.period, courier.send))
        if checkpoint:
            courier = stack.enter_context(Courier(_or_complain("--save", checkpoint), True))
            results.append(Watcher(CHECKPOINT_PERIOD, courier.send, first=FIRST_CHECKPOINT))
        yield Watched(progress_for(not quiet), Watchers(tuple(intervals), tuple(results)))
    for courier in (lines, *([writer] if live else [])):
        courier.wait(1)  # so that the summary comes after them
