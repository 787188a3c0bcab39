"""The commands that read saved results."""

import os

import click

from storbench.base.errors import Refused
from storbench.base.findings import CODES
from storbench.base.units import throughput_in, throughput_unit_of
from storbench.cli.command import Command, flag, path_argument, usual_metrics
from storbench.cli.running import holding_limits, show
from storbench.cli.status import exit_status, status_of

_UNIT_FLAG = flag(
    "--unit",
    metavar="MiB/s|MB/s",
    choices=lambda: ("MiB/s", "MB/s"),
    help="How to show throughput.",
)


@click.command(cls=Command)
@path_argument("file")
@flag("--require", metavar="EXPR", multiple=True, help="Fail unless this limit holds.")
@_UNIT_FLAG
def show_command(file: str, require: tuple[str, ...], unit: str | None) -> int:
    """Print a saved file, and check it against any limits.

    FILE is one that storbench saved, fio's JSON or DiskSpd's XML.

    Examples:
    storbench show result.json
    storbench show result.json --require 'p99 <= 2ms' --unit MB/s
    """
    from storbench.stored import load

    subject = holding_limits(load(file), require)
    if require and subject.view in ("comparison", "gates"):
        raise Refused(f"{file} has its verdicts already; leave out --require")
    with throughput_in(unit or throughput_unit_of(require)):
        show(subject)
    return exit_status(subject, require) if require else 0


@click.command(cls=Command)
@path_argument("old")
@path_argument("new")
@flag(
    "--metric",
    metavar="NAME",
    multiple=True,
    choices=usual_metrics,
    help="What to compare, such as iops or write.p99. Default: throughput, or p50 for a paced "
    "workload.",
)
@flag(
    "--tolerance",
    metavar="SHARE",
    default="10%",
    help="How much worse the new result may be and still pass. Default: 10%.",
)
@flag("--strict", is_flag=True, help="Fail if the verdict is inconclusive.")
@flag(
    "--accept",
    metavar="CODE",
    multiple=True,
    choices=lambda: CODES,
    help="Codes of findings that should not invalidate a run.",
)
@flag("--save", metavar="FILE", help="Write the comparison as JSON, for a report.")
def compare_command(
    old: str,
    new: str,
    metric: tuple[str, ...],
    tolerance: str,
    strict: bool,
    accept: tuple[str, ...],
    save: str | None,
) -> int:
    """Say whether the result NEW is worse than OLD.

    Save both with --repeat 10, so that a change can be told from the noise between runs.

    Examples:
    storbench compare old.json new.json
    storbench compare old.json new.json --metric p99 --tolerance 20%
    """
    from storbench.gates.compare import compare
    from storbench.stored import load_kind

    sides = (load_kind(path, ["result"]) for path in (old, new))
    comparison = compare(*sides, metrics=metric, tolerance=tolerance, accept=accept)
    show(comparison)
    if save:
        comparison.save(save)
    return status_of(comparison.judge(), strict)


@click.command(cls=Command)
@path_argument("files", metavar="FILE...", nargs=-1, required=True)
@flag(
    "-o",
    "--output",
    metavar="PAGE",
    default="report.html",
    help="Where to write it, as .html, as .md without plots, or as .csv. Default: report.html.",
)
@flag("--title", metavar="TEXT", help="The page's heading.")
@flag("--trend", is_flag=True, help="Show the files by date, and say when a lasting change began.")
@_UNIT_FLAG
def report_command(
    files: tuple[str, ...], output: str, title: str | None, trend: bool, unit: str | None
) -> int:
    """Write saved files as one self-contained HTML page.

    Each FILE is a result, a sweep, a comparison, the pytest plugin's JSON, fio's JSON or DiskSpd's
    XML. Several results are compared as candidates, under their titles or file names.

    Examples:
    storbench report old.json new.json --title 'After the upgrade'
    storbench report --trend nightly/*.json
    storbench report result.json -o result.csv
    """
    from storbench.stored import load_kind
    from storbench.views.choice import by_title
    from storbench.views.display import document_of
    from storbench.views.report import report
    from storbench.views.terminal import print_document

    # The likely slip is `report -o old.json new.json`, with the page's name forgotten.
    if not output.lower().endswith((".html", ".htm", ".md", ".csv")):
        raise Refused(f"{output} is not a valid name for a report; end it in .html, .md or .csv")
    kinds = ["result", "sweep", "comparison", "gates"]
    named = {name: load_kind(file, kinds) for name, file in _by_name(files).items()}
    if len(named) > 1 and not output.lower().endswith(".csv"):
        named = by_title(named)
    with throughput_in(unit):
        if summary := report(named, output, title=title, trend=trend):
            print_document(document_of(summary))
    return 0


def _by_name(files: tuple[str, ...]) -> dict[str, str]:
    """Without the directories that they all share."""
    paths = {os.path.abspath(file): file for file in files}
    shared = os.path.commonpath([os.path.dirname(path) for path in paths])
    if shared == "/":
        return paths
    return {os.path.relpath(path, shared): file for path, file in paths.items()}
