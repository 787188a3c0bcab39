import os

import click

from storbench.errors import Refused


@click.command()
@click.argument("files", metavar="FILE...", nargs=-1, required=True)
@click.option(
    "-o",
    "--output",
    metavar="PAGE",
    default="report.html",
    help="Where to write it; a .csv name gets the figures alone. Default: report.html.",
)
@click.option("--title", metavar="TEXT", help="The page's heading.")
def command(files: tuple[str, ...], output: str, title: str | None) -> int:
    """Write saved results and sweeps as one self-contained HTML page."""
    from storbench.explore.file import load_figures
    from storbench.views.frames import named_records, save_csv
    from storbench.views.report import TITLE, report

    # The likely slip is `report -o old.json new.json`, with the page's name forgotten.
    if not output.lower().endswith((".html", ".htm", ".csv")):
        raise Refused(f"{output} is no name for a report; end it in .html or .csv")
    named = {name: load_figures(file) for name, file in _by_name(files).items()}
    if output.lower().endswith(".csv"):
        save_csv(named_records(named), output, named.values())
    else:
        report(named, output, title=title or TITLE)
    return 0


def _by_name(files: tuple[str, ...]) -> dict[str, str]:
    """Without the folders that they all share."""
    paths = {os.path.abspath(file): file for file in files}
    shared = os.path.commonpath([os.path.dirname(path) for path in paths])
    return {os.path.relpath(path, shared): file for path, file in paths.items()}
