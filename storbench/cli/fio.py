import os
from functools import partial
from typing import TYPE_CHECKING

import click

from storbench.base.errors import Refused
from storbench.base.outputs import write_atomically
from storbench.base.text import printable
from storbench.cli.flags import dialect_command
from storbench.cli.running import (
    RunFlags,
    output_name,
    reserve_outputs,
    run_and_report,
    show,
)
from storbench.dialects.fio.command import VERSION, Command, parse_command
from storbench.dialects.fio.planning import Translation, translate
from storbench.runner.timeouts import probe_with_timeout

if TYPE_CHECKING:
    from storbench.results.result import Result

_STANDARD_OUTPUT = ("", "-")


@dialect_command("[FIO OPTION | JOB FILE]...")
def command(
    words: tuple[str, ...], destroy_data: bool, accept: tuple[str, ...], flags: RunFlags
) -> int:
    """Run a fio command or job file, unchanged.

    \b
    storbench fio --name=iops --rw=randread --bs=4k --iodepth=64 --size=1G \\
        --direct=1 --ioengine=libaio --time_based --runtime=30 --filename=testfile
    storbench fio jobs.fio --section=read --output-format=json --output=read.json

    An option is honoured, changes nothing here, or is refused by name before anything is touched.
    docs/fio.md lists them all; --parse-only checks a command and shows its jobs.
    """
    consent = ["--destroy-data"] if destroy_data else []
    consent += [f"--accept={code}" for code in accept]
    parsed = parse_command([*consent, *words])
    if "help" in parsed.switches or "version" in parsed.switches:
        click.echo(
            VERSION if "version" in parsed.switches else click.get_current_context().get_help()
        )
        return 0
    translation = probe_with_timeout(partial(translate, parsed))
    _check_outputs(parsed, translation, flags)
    for message in parsed.warnings:
        click.echo(f"storbench: warning: {printable(message)}", err=True)
    if "parse-only" not in parsed.switches:
        return run_and_report(
            translation.plan, flags, partial(_report, parsed, translation), is_dialect=True
        )
    if flags != RunFlags():
        raise Refused("--parse-only measures nothing; leave out --require, --save and the like")
    for name, block in translation.blocks.items():
        click.echo(printable(f"{name}: {block!r}"))
    return 0


def _check_outputs(parsed: Command, translation: Translation, flags: RunFlags) -> None:
    """Before the run, so that a mistake costs neither its result nor one of its files."""
    output, logs = _output(parsed), [*translation.logs, *_total_logs(parsed)]
    if flags.save == "-" and (output or logs or parsed.formats != ["normal"]):
        raise Refused("--save - replaces all of fio's output; save to a file instead")
    files = [] if output in (*_STANDARD_OUTPUT, os.devnull) else [("--output", output)]
    reserve_outputs([*files, *(("a log", log) for log in logs), *flags.outputs], translation.plan)


def _output(parsed: Command) -> str:
    return output_name(parsed.last("output"))


def _total_logs(parsed: Command) -> dict[str, str]:
    """Each file of --bandwidth-log, and its direction."""
    ways = ("read", "write", "trim") if "bandwidth-log" in parsed.switches else ()
    return {f"agg-{way}_bw.log": way for way in ways}


def _report(parsed: Command, translation: Translation, result: "Result") -> None:
    from storbench.dialects.fio.metrics import log_text, total_log_text
    from storbench.dialects.fio.report import render
    from storbench.views.result import finding_notice
    from storbench.views.terminal import print_document

    output = _output(parsed)
    on_screen = output in _STANDARD_OUTPUT and parsed.formats == ["normal"]
    if on_screen:
        show(result)
    elif result.findings:
        print_document([finding_notice(finding) for finding in result.findings], stderr=True)
    text = render(result, parsed, translation.entries, summary=not on_screen)
    if output in _STANDARD_OUTPUT:
        click.echo(text, nl=False)
    elif output != os.devnull:
        write_atomically(output, text)
    for path, contents in translation.logs.items():
        write_atomically(path, log_text(result, contents))
    for path, way in _total_logs(parsed).items():
        write_atomically(path, total_log_text(result, way))
