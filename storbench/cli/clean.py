import click

from storbench.cli import FAILED
from storbench.errors import Refused
from storbench.views.text import printable


@click.command()
@click.option("--profile", metavar="NAME", help="Use this AWS profile, not each run's own.")
@click.option("--dry-run", is_flag=True, help="Only say what would be cleaned up.")
def command(profile: str | None, dry_run: bool) -> int:
    """Remove what killed S3 runs left behind: objects, versions and unfinished uploads.

    Only runs in your own journal whose process is dead are touched. The journal holds no
    credentials, so they are found as for a run.
    """
    from storbench.s3.cleanup import clean_orphan
    from storbench.s3.journal import Journal

    status, found = 0, False
    for journal in Journal.orphans():
        found = True
        try:
            outcome = "left behind" if dry_run else f"removed {clean_orphan(journal, profile):,}"
            click.echo(printable(f"{journal.place}: {outcome}"))
        except Refused as error:
            complaint = (
                f"can't clean {journal.place}: {error}. To give it up, remove {journal.path}"
            )
            click.echo(printable(f"storbench: {complaint}"), err=True)
            status = FAILED
    if not found:
        click.echo("Nothing to clean up.")
    return status
