import click

from storbench.cli import BREACHED, FAILED

_COLOURS = {"pass": "green", "fail": "red", "inconclusive": "yellow"}


@click.command()
@click.argument("old")
@click.argument("new")
@click.option(
    "--metric",
    metavar="NAME",
    multiple=True,
    help="Such as iops or write.p99. Default: throughput, or p50 for a paced workload.",
)
@click.option(
    "--tolerance", metavar="SHARE", default="10%", help="How much worse may pass. Default: 10%."
)
@click.option("--strict", is_flag=True, help="Fail if the verdict is inconclusive.")
@click.option(
    "--accept", metavar="CODE", multiple=True, help="Findings that shall not invalidate a run."
)
def command(
    old: str,
    new: str,
    metric: tuple[str, ...],
    tolerance: str,
    strict: bool,
    accept: tuple[str, ...],
) -> int:
    """Say whether the result NEW is worse than OLD. Save both with --repeat 10."""
    from storbench.gates.compare import compare
    from storbench.results.file import load
    from storbench.views.terminal import console

    comparison = compare(load(old), load(new), metrics=metric, tolerance=tolerance, accept=accept)
    text = (terminal := console()).render_str(str(comparison))
    for verdict, colour in _COLOURS.items():
        text.highlight_regex(rf"(?m)^{verdict}(?=:)|(?<=  ){verdict}$", f"bold {colour}")
    terminal.print(text, soft_wrap=True)
    if comparison.objections:
        return FAILED
    passed = comparison.verdict == "pass" or (comparison.verdict == "inconclusive" and not strict)
    return 0 if passed else BREACHED
