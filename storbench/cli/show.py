import click

from storbench.cli.running import print_summary, verdict


@click.command()
@click.argument("file")
@click.option("--require", metavar="EXPR", multiple=True, help="Fail unless this limit holds.")
def command(file: str, require: tuple[str, ...]) -> int:
    """Print a saved result, and check it against any limits."""
    from storbench.results.file import load

    result = load(file)
    print_summary(result)
    return verdict(result, require) if require else 0
