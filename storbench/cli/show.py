import click

from storbench.cli.exploring import print_sweep, sweep_verdict
from storbench.cli.running import print_summary, verdict


@click.command()
@click.argument("file")
@click.option("--require", metavar="EXPR", multiple=True, help="Fail unless this limit holds.")
def command(file: str, require: tuple[str, ...]) -> int:
    """Print a saved result or sweep, and check it against any limits."""
    from storbench.explore.file import load
    from storbench.explore.series import Sweep

    result = load(file)
    if isinstance(result, Sweep):
        print_sweep(result)
        return sweep_verdict(result, require) if require else 0
    print_summary(result)
    return verdict(result, require) if require else 0
