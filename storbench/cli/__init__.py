"""The `storbench` command. A subcommand's module loads only when it is used."""

import atexit
import gc
import os
import signal
import sys
import time
from pkgutil import resolve_name
from typing import NoReturn

import click

import storbench
from storbench.base import ending
from storbench.base.errors import Refused, RunFailed, describe_os_error
from storbench.cli.status import BREACHED, FAILED, INTERRUPTED, REFUSED, complain, name_flags_of
from storbench.cli.streams import unfailing

_GRACE = 30.0  # seconds to save and print a partial result after a signal
_REPEAT = 0.5  # seconds within which a second Ctrl-C is the first one again, passed on by a wrapper

# Name: where it is under storbench.cli, and its line in --help.
COMMANDS = {
    "block": ("loads:block_command", "Load a file or a block device."),
    "clean": ("clean:command", "Remove what killed S3 runs left behind."),
    "compare": ("saved:compare_command", "Say whether one saved result is worse than another."),
    "diskspd": ("diskspd:command", "Run a DiskSpd command."),
    "diskspd.exe": ("diskspd:command", ""),
    "files": ("loads:files_command", "Load a file system with many small files."),
    "find-limit": ("sweeps:find_limit_command", "Find the highest rate that meets a limit."),
    "fio": ("fio:command", "Run a fio command or job file."),
    "inspect": ("qualify:inspect_command", "Check the client's storage set-up, with no load."),
    "mc": ("mc:command", "Run an `mc cp` command, and say what it took."),
    "qualify": ("qualify:command", "Say whether a volume or a store is what you pay for."),
    "report": ("saved:report_command", "Write saved results as one HTML page."),
    "s3": ("loads:s3_command", "Load an S3 store."),
    "demo": ("demo:command", "Measure this disk and a throwaway MinIO, in under a minute."),
    "show": ("saved:show_command", "Print a saved result, sweep or validation."),
    "sweep": ("sweeps:sweep_command", "Run a workload over several values of its options."),
    "validate": ("validate:command", "Check that a store works with boto3, and time both clients."),
    "warp": ("warp:command", "Run a warp command."),
}


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = resolve_name(f"storbench.cli.{COMMANDS[cmd_name][0]}")
        name_flags_of(command)
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, line) for name, (_, line) in COMMANDS.items() if line])


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(storbench.__version__, message="storbench %(version)s")
@click.pass_context
def group(context: click.Context) -> None:
    """Storage performance as a test.

    Exit status: 0 passed, 1 a limit or a validation failed, 2 bad input or a refusal, 3 the run
    failed or is invalid, 130 interrupted by Ctrl-C or SIGTERM.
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
        sys.stdout, output = unfailing(sys.stdout)
    if sys.stderr is sys.__stderr__:
        sys.stderr, _ = unfailing(sys.stderr)
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, _CtrlC())
    status = _run()
    sys.stdout.flush()
    if output and output.lost:
        complain(f"can't write to standard output: {output.lost.strerror}")
        status = FAILED if status in (0, BREACHED) else status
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
