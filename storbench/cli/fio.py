import os
import sys
import tempfile
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import click

from storbench.base.errors import Refused, refusals_about
from storbench.base.outputs import append_text, temporary_directory, write_atomically
from storbench.base.progress import Callback
from storbench.base.text import printable
from storbench.cli.flags import RunFlags, block_dialect, output_name
from storbench.cli.running import reserve_outputs, run_and_report, show
from storbench.cli.status import name_flags
from storbench.dialects.fio import values
from storbench.dialects.fio.command import VERSION, FioCommand, parse_command
from storbench.dialects.fio.planning import Translation, translate
from storbench.runner.timeouts import probe_with_timeout

if TYPE_CHECKING:
    from storbench.results.result import Result


_STANDARD_OUTPUT = ("", "-")


@block_dialect("[FIO OPTION | JOB FILE]...")
def command(
    words: tuple[str, ...], destroy_data: bool | None, accept: tuple[str, ...], flags: RunFlags
) -> int:
    """Run a fio command or job file, unchanged.

    The output formats are normal, terse, json and json+.
    An option is honoured, changes nothing here, or is refused by name before anything is touched.
    docs/fio.md lists them all; --parse-only checks a command and shows its jobs.

    Examples:
    storbench fio --name=iops --rw=randread --bs=4k --iodepth=64 --size=1G \\
        --direct=1 --ioengine=libaio --time_based --runtime=30 --filename=test
    storbench fio jobs.fio --output-format=json --output=jobs.json
    storbench fio jobs.fio --section=read --require 'p99 <= 2ms'
    """
    consent = ["--destroy-data"] if destroy_data else []
    consent += [f"--accept={code}" for code in accept]
    parsed = parse_command([*consent, *words])
    if "version" in parsed.switches:
        click.echo(VERSION)
        return 0
    if "help" in parsed.switches:
        click.echo(click.get_current_context().get_help())
        return 0
    if parsed.shown:
        click.echo("\n".join(map(printable, parsed.shown)))
        return 0
    period = _status_period(flags.status_interval or parsed.last("status-interval"))
    flags = replace(flags, status_interval=str(period) if period and flags.live else None)
    translation = probe_with_timeout(partial(translate, parsed))
    _check_outputs(parsed, translation, flags)
    if _is_for_a_program(parsed):
        flags = replace(flags, quiet=True)
    else:
        _warn(parsed)
    if "parse-only" not in parsed.switches:
        return _run(parsed, translation, flags, period)
    if flags != RunFlags():
        raise Refused("--parse-only measures nothing; leave out --require, --save and the like")
    for name, block in translation.jobs.items():
        click.echo(printable(f"{name}: {block!r}"))
    return 0


def _is_for_a_program(parsed: FioCommand) -> bool:
    """fio's wrappers take any text on standard error for a failure."""
    is_parsed = parsed.formats != ["normal"] or _output(parsed) not in _STANDARD_OUTPUT
    return is_parsed and not sys.stderr.isatty() and "parse-only" not in parsed.switches


def _warn(parsed: FioCommand) -> None:
    for message in parsed.warnings:
        click.echo(f"storbench: warning: {printable(message)}", err=True)


def _status_period(text: str) -> float:
    with refusals_about("--status-interval"):
        period = values.seconds(text, 1024) if text else 0.0
    return max(period, 0.125) if period else 0.0


def _run(parsed: FioCommand, translation: Translation, flags: RunFlags, period: float) -> int:
    name_flags(size="--size", threads="--numjobs", queue_depth="--iodepth", direct="--direct=1")
    name_flags(duration="--runtime", warmup="--ramp_time")
    output = _Output(parsed, translation)
    reports = []
    if period and flags.save != "-":
        reports.append(Callback(output.add_status, period, gets_result=True))
    plan = translation.plan
    with ExitStack() as stack:
        if translation.logs:
            from storbench.dialects.fio.logs import with_logging

            logs = tempfile.TemporaryDirectory(prefix="storbench-", dir=temporary_directory())
            directory = stack.enter_context(logs)
            plan = with_logging(translation, directory)
        if flags.cluster and any(job.op_log for job in plan.jobs.values()):
            raise Refused("with --cluster, a log needs log_avg_msec and can't be a histogram log")
        return run_and_report(plan, flags, output.finish, is_dialect=True, reports=reports)


def _check_outputs(parsed: FioCommand, translation: Translation, flags: RunFlags) -> None:
    """Before the run, so that a mistake costs neither its result nor one of its files."""
    output, logs = _output(parsed), [*translation.logs, *_total_logs(parsed)]
    if flags.save == "-" and (output or logs or parsed.formats != ["normal"]):
        raise Refused("--save - replaces all of fio's output; save to a file instead")
    files = []
    if output not in (*_STANDARD_OUTPUT, os.devnull):
        files.append(("--output", output))
    files += [("a log", log) for log in logs]
    reserve_outputs([*files, *flags.outputs], translation.plan)


def _output(parsed: FioCommand) -> str:
    return output_name(parsed.last("output"))


def _total_logs(parsed: FioCommand) -> dict[str, str]:
    """Each file of --bandwidth-log, and its direction."""
    ways = ("read", "write", "trim") if "bandwidth-log" in parsed.switches else ()
    return {f"agg-{way}_bw.log": way for way in ways}


class _Output:
    """As in fio, each report of --status-interval covers the run so far, and follows the last."""

    def __init__(self, parsed: FioCommand, translation: Translation) -> None:
        self._parsed, self._translation = parsed, translation
        self._path = _output(parsed)
        self._is_begun = False

    def add_status(self, result: "Result") -> None:
        self._write(result, summary=False)

    def finish(self, result: "Result") -> None:
        from storbench.dialects.fio.logs import log_text, total_log_text
        from storbench.views.result import finding_notice
        from storbench.views.terminal import print_document

        on_screen = self._path in _STANDARD_OUTPUT and self._parsed.formats == ["normal"]
        is_silent = _is_for_a_program(self._parsed)
        if is_silent and not result.valid:
            _warn(self._parsed)
        if on_screen:
            show(result)
        elif result.findings and not (is_silent and result.valid):
            print_document([finding_notice(finding) for finding in result.findings], stderr=True)
        self._write(result, summary=not on_screen)
        for path, contents in self._translation.logs.items():
            write_atomically(path, log_text(result, contents))
        for path, way in _total_logs(self._parsed).items():
            write_atomically(path, total_log_text(result, way))

    def _write(self, result: "Result", summary: bool) -> None:
        from storbench.dialects.fio.report import render

        text = render(result, self._parsed, self._translation.entries, summary)
        if self._path in _STANDARD_OUTPUT:
            click.echo(text, nl=False)
        elif self._path != os.devnull:
            write = append_text if self._is_begun else write_atomically
            write(self._path, text)
            self._is_begun = True
