import click

from storbench.cli.exploring import print_sweep, sweep_verdict
from storbench.cli.running import print_summary, verdict


@click.command()
@click.argument("file")
@click.option("--require", metavar="EXPR", multiple=True, help="Fail unless this limit holds.")
def command(file: str, require: tuple[str, ...]) -> int:
    """Print a saved result, sweep or validation, and check it against any limits."""
    from storbench.explore.file import load
    from storbench.explore.series import Sweep
    from storbench.results.result import Result

    result = load(file)
    if isinstance(result, Sweep):
        print_sweep(result)
        return sweep_verdict(result, require) if require else 0
    if not isinstance(result, Result):
        from storbench.cli.validate import print_validation, validation_verdict

        print_validation(result)
        return validation_verdict(result, require) if require else 0
    print_summary(result)
    return verdict(result, require) if require else 0
