"""What a command gives while its load runs: status lines, a live file and checkpoints."""

import json
import os
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, redirect_stdout, suppress
from contextvars import copy_context
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import click

from storbench.base.errors import Refused, describe_error
from storbench.base.inputs import real_path
from storbench.base.outputs import append_text, is_fifo_or_null, write_atomically
from storbench.base.progress import Callback, Progress
from storbench.base.text import printable
from storbench.base.threads import CallbackThread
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
        self.printer: CallbackThread | None = None

    def keep(self, interval: "Interval") -> None:
        self.latest = interval

    def on_signal(self, number: int, frame: object) -> None:
        if self.printer:
            self.printer.send(self.latest or "storbench: no load has run for a second yet")


_status = _Status()


def answer_signal() -> None:
    signal.signal(signal.SIGUSR1, _status.on_signal)


def _print(line: object) -> None:
    click.echo(printable(str(line)), err=True)


def _or_complain(flag: str, write: Callable[[Any], object]) -> Callable[[Any], None]:
    """A side output that fails must not cost the run. It is named once, and tried again."""
    has_complained = False

    def attempt(subject: Any) -> None:
        nonlocal has_complained
        try:
            write(subject)
        except (OSError, Refused) as error:
            if not has_complained:
                has_complained = True
                complain(f"{flag}: {describe_error(error)}")

    return attempt


class _LiveFile:
    def __init__(self, path: str) -> None:
        self._path = "/dev/stdout" if path == "-" else path
        self._is_new = True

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
    reports: Sequence[Callback] = (),
) -> Iterator[Progress]:
    """The progress to give a run. On leaving, no checkpoint or report is still being written.

    Lines may still be, until the command ends: their readers can be slow.
    """
    from storbench.runner.progress import progress_for

    command = click.get_current_context()
    variables = copy_context()  # they hold the unit of throughput that was chosen
    printer = command.with_resource(CallbackThread(lambda line: variables.run(_print, line)))
    _status.printer = printer
    line_threads = [printer]
    callbacks = [Callback(_status.keep, gets_warmup=True)]
    if period and not (quiet or reports):
        callbacks.append(Callback(printer.send, period, gets_warmup=True, gets_last=True))
    elif not (quiet or is_dialect or sys.stderr.isatty()):
        callbacks.append(Callback(printer.send, STATUS_PERIOD, gets_warmup=True))
    if live == "-":  # the lines have standard output to themselves
        command.with_resource(redirect_stdout(sys.stderr))
    if live:
        write = _or_complain("--live", _LiveFile(live).write)
        writer = command.with_resource(CallbackThread(write))
        line_threads.append(writer)
        callbacks.append(Callback(writer.send, period or LIVE_PERIOD, gets_last=True))
    with ExitStack() as stack:

        def add_on_own_thread(name: str, callback: Callback) -> None:
            thread = CallbackThread(_or_complain(name, callback.function), latest_only=True)
            callbacks.append(replace(callback, function=stack.enter_context(thread).send))

        for report in reports:
            add_on_own_thread("the report", report)
        if checkpoint:
            add_on_own_thread(
                "--save",
                Callback(checkpoint, CHECKPOINT_PERIOD, gets_result=True, first=FIRST_CHECKPOINT),
            )
        yield progress_for(not quiet).with_callbacks(callbacks)
    for thread in line_threads:
        thread.wait(1)  # so that the summary comes after the lines
