"""The `storbench` process: its subcommands, which load only on use, its streams and its end."""

import atexit
import errno
import gc
import io
import os
import select
import signal
import sys
import time
from pkgutil import resolve_name
from typing import Any, NoReturn, TextIO

import click

import storbench
from storbench.base import ending
from storbench.base.errors import Refused, RunFailed, describe_os_error
from storbench.cli.command import Commands, Flag, prepare_completion
from storbench.cli.status import BREACHED, FAILED, INTERRUPTED, REFUSED, complain, name_flags_of

_GRACE = 30.0  # seconds to save and print a partial result after a signal
_REPEAT = 0.5  # seconds within which a second Ctrl-C is the first one again, passed on by a wrapper

# Under each heading of --help: a command's name, its place in storbench.cli, and its summary.
COMMANDS = {
    "Start here": {
        "demo": (
            "loads:demo_command",
            "Measure this disk and a throwaway MinIO, in under a minute.",
        ),
        "qualify": (
            "qualify:qualify_command",
            "Say whether a volume or a store is what you pay for.",
        ),
    },
    "Run a load": {
        "block": ("loads:block_command", "Load a file or a block device."),
        "files": ("loads:files_command", "Load a file system with many small files."),
        "s3": ("loads:s3_command", "Load an S3 store."),
        "sweep": ("sweeps:sweep_command", "Run a workload over several values of its options."),
        "find-limit": ("sweeps:find_limit_command", "Find the highest rate that meets a limit."),
    },
    "Run another tool's command": {
        "fio": ("fio:command", "Run a fio command or job file."),
        "diskspd": ("diskspd:command", "Run a DiskSpd command."),
        "warp": ("minio_tools:warp_command", "Run a warp command."),
        "mc": ("minio_tools:mc_command", "Run an `mc cp` command, and say what it took."),
    },
    "Read saved results": {
        "show": ("saved:show_command", "Print a saved result, sweep or validation."),
        "compare": ("saved:compare_command", "Say whether one saved result is worse than another."),
        "report": ("saved:report_command", "Write saved results as one HTML page."),
    },
    "Check and clean up": {
        "inspect": ("qualify:inspect_command", "Check the client's storage set-up, with no load."),
        "record": ("qualify:record_command", "Record an application's load as a suite."),
        "validate": ("qualify:validate_command", "Check that a store works with boto3."),
        "durability": ("durability:command", "Check that synced writes survive a power cut."),
        "clean": ("clean:command", "Remove what killed S3 runs left behind."),
    },
}
_PLACES = {name: place for listed in COMMANDS.values() for name, (place, _) in listed.items()}


class _LazyCommands(Commands):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_PLACES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        place = _PLACES.get("diskspd" if cmd_name == "diskspd.exe" else cmd_name)
        if place is None:
            return None
        command: click.Command = resolve_name(f"storbench.cli.{place}")
        name_flags_of(command)
        return command

    def summaries(self) -> dict[str, dict[str, str]]:
        return {
            heading: {name: summary for name, (_, summary) in listed.items()}
            for heading, listed in COMMANDS.items()
        }


@click.group(cls=_LazyCommands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(
    storbench.__version__, message="storbench %(version)s", cls=Flag, help="Print the version."
)
@click.pass_context
def group(context: click.Context) -> None:
    """Storage performance as a test: load a volume, a file system or an S3 store, and hold it to
    limits.

    Exit status: 0 passed, 1 a limit or a validation failed, 2 bad input or a refusal, 3 the run
    failed or is invalid, 130 interrupted by Ctrl-C or SIGTERM.

    Examples:
    storbench qualify /mnt/data --iops 5000 --throughput 200MB/s
    storbench block /mnt/data --queue-depth 64 --require 'p99 <= 2ms'
    storbench s3 s3://my-bucket --op put --object-size 1M
    """
    # These only read, so they are spared the loading of the engine.
    if context.invoked_subcommand not in ("show", "compare"):
        from storbench.base import signals
        from storbench.cli.watching import answer_signal

        answer_signal()
        signals.exit_statuses[signal.SIGTERM] = INTERRUPTED
        context.with_resource(signals.holding(grace=_GRACE))


def main() -> NoReturn:
    signal.signal(signal.SIGUSR1, signal.SIG_IGN)  # until there is a status to answer it with
    # NumPy's BLAS would spin a thread on every core just as the load starts. We don't use it.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Collections among the imports, and the last one at exit, are a fifth of a short command.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    output = None
    if sys.stdout is sys.__stdout__:
        sys.stdout, output = _unfailing(sys.stdout)
    if sys.stderr is sys.__stderr__:
        sys.stderr, _ = _unfailing(sys.stderr)
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, _CtrlC())
    prepare_completion()
    status = _run()
    sys.stdout.flush()
    if output and output.lost:
        complain(f"can't write to standard output: {output.lost.strerror}")
        if status in (0, BREACHED):
            status = FAILED
    sys.exit(status)


class _CtrlC:
    """`timeout` and `uv run` pass on a signal that the command also gets from its process group."""

    def __init__(self) -> None:
        self._next = 0.0

    def __call__(self, number: int, frame: object) -> None:
        if time.monotonic() >= self._next:
            self._next = time.monotonic() + _REPEAT
            ending.requested.set()
            raise KeyboardInterrupt


def _run() -> int:
    """The exit status."""
    try:
        return group.main(prog_name="storbench", standalone_mode=False) or 0
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        return REFUSED
    except click.UsageError as error:
        command = error.ctx.command_path if error.ctx else "storbench"
        return complain(f"{_usage_problem(error)} See `{command} --help`.", REFUSED)
    except (click.Abort, KeyboardInterrupt):
        return complain("interrupted", INTERRUPTED)
    except Refused as error:
        return complain(str(error), REFUSED)
    except RunFailed as error:
        return complain(str(error), FAILED)
    except OSError as error:
        return complain(describe_os_error(error), FAILED)


def _usage_problem(error: click.UsageError) -> str:
    """click quotes the words that are left over, which may be the rest of a secret header."""
    message = error.format_message()
    has_header = any(word.startswith("--headers") for word in sys.argv)
    if has_header and message.startswith("Got unexpected extra argument"):
        return "There is an extra argument. Put quotes around a header that holds a space."
    return message


class _Sink(io.FileIO):
    """A standard stream that can't end a command, or change the status that its run earned.

    It drops everything from the first write that fails, or that blocks after a signal.
    """

    def __init__(self, descriptor: int) -> None:
        super().__init__(descriptor, "w", closefd=False)
        self.lost: OSError | None = None  # why output was dropped that someone may have wanted
        self._failed = False
        self._is_terminal = self.isatty()
        self._can_block = not self.seekable()

    def write(self, data: Any, /) -> int:
        while not self._failed:
            try:
                if not self._can_block:
                    return os.write(self.fileno(), data)
                if ending.wait_for_reader(self._has_room):
                    return os.write(self.fileno(), data[: select.PIPE_BUF])
                self._failed = True
            except BlockingIOError:  # a process that shares it made it non-blocking
                continue
            except OSError as error:
                self._failed = True
                no_reader = self._is_terminal or error.errno in (errno.EPIPE, errno.ECONNRESET)
                self.lost = None if no_reader else error
        return len(data)

    def _has_room(self, timeout: float) -> bool:
        poller = select.poll()
        poller.register(self, select.POLLOUT)
        return bool(poller.poll(timeout * 1000))


def _unfailing(stream: TextIO | None) -> tuple[TextIO, _Sink]:
    """A replacement for a standard stream, which is None if it was closed at start-up."""
    sink = _Sink(stream.fileno() if stream else os.open(os.devnull, os.O_WRONLY))
    text = io.TextIOWrapper(
        io.BufferedWriter(sink),
        encoding=stream.encoding if stream else "utf-8",
        errors="backslashreplace",  # for a name that the locale lacks
        line_buffering=True,
    )
    return text, sink
