"""The `storbench` command. A subcommand's module loads only when it is used."""

import atexit
import gc
import io
import os
import signal
import sys
from importlib import import_module
from typing import NoReturn

import click

import storbench
from storbench.errors import Refused, RunFailed, describe_os_error
from storbench.views.text import printable

# Exit statuses; the first that applies.
INTERRUPTED = 130
REFUSED = 2
FAILED = 3
BREACHED = 1

# Name: the module under storbench.cli whose `command` it is, and its line in --help.
COMMANDS = {
    "block": ("block", "Load a file or a block device."),
    "clean": ("clean", "Remove what killed S3 runs left behind."),
    "compare": ("compare", "Say whether one saved result is worse than another."),
    "diskspd": ("diskspd", "Run a DiskSpd command."),
    "diskspd.exe": ("diskspd", ""),
    "find-limit": ("find_limit", "Find the highest rate that meets a limit."),
    "fio": ("fio", "Run a fio command or job file."),
    "mc": ("mc", "Run an `mc cp` command, and say what it took."),
    "report": ("report", "Write saved results as one HTML page."),
    "s3": ("s3", "Load an S3 store."),
    "demo": ("demo", "Measure this disk and a throwaway MinIO, in under a minute."),
    "show": ("show", "Print a saved result, sweep or validation."),
    "sweep": ("sweep", "Run a workload over several values of its options."),
    "validate": ("validate", "Check that a store works with boto3, and time both clients."),
}


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = import_module(f"storbench.cli.{COMMANDS[cmd_name][0]}").command
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, line) for name, (_, line) in COMMANDS.items() if line])


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(storbench.__version__, message="storbench %(version)s")
def group() -> None:
    """Storage performance as a test.

    Exit status: 0 passed, 1 a limit or a validation failed, 2 bad input or a refusal, 3 the run
    failed or is invalid, 130 interrupted.
    """


def complain(message: str, status: int = 0) -> int:
    click.echo(f"storbench: {printable(message)}", err=True)
    return status


def fail(message: str, status: int) -> NoReturn:
    sys.exit(complain(message, status))


def main() -> NoReturn:
    # NumPy's BLAS would spin a thread on every core just as the load starts. We don't use it.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Collections among the imports, and the last one at exit, are a fifth of a short command.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for a name that the locale lacks
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        sys.exit(group.main(prog_name="storbench", standalone_mode=False))
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        sys.exit(REFUSED)
    except click.UsageError as error:
        command = error.ctx.command_path if error.ctx else "storbench"
        fail(f"{error.format_message()} See `{command} --help`.", REFUSED)
    except (click.Abort, KeyboardInterrupt):
        fail("interrupted", INTERRUPTED)
    except Refused as error:
        fail(str(error), REFUSED)
    except RunFailed as error:
        fail(str(error), FAILED)
    except OSError as error:
        fail(describe_os_error(error), FAILED)
