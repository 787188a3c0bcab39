from contextlib import suppress
from typing import TYPE_CHECKING, Any

import click

from storbench.cli import FAILED
from storbench.errors import Refused
from storbench.views.text import printable

if TYPE_CHECKING:
    from storbench.dialects.mc.aliases import Aliases
    from storbench.s3.journal import Journal, Place


@click.command()
@click.option("--profile", metavar="NAME", help="Use this AWS profile, not each run's own.")
@click.option("--dry-run", is_flag=True, help="Only say what would be cleaned up.")
def command(profile: str | None, dry_run: bool) -> int:
    """Remove what killed S3 runs left behind: objects, versions and unfinished uploads.

    Only runs in your own journal whose process is dead are touched. The journal holds no
    credentials, so they are found as for a run, or in the mc alias that it used.
    """
    from storbench.s3.journal import Journal

    status, found = 0, False
    for journal in Journal.orphans():
        found = True
        try:
            outcome = "left behind" if dry_run else f"removed {_clean(journal, profile):,}"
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


def _clean(journal: "Journal", profile: str | None) -> int:
    from storbench.dialects.mc.aliases import Aliases
    from storbench.s3.cleanup import clean_orphan

    with Aliases() as aliases:
        access = {"profile": profile} if profile else _alias_access(aliases, journal.place)
        return clean_orphan(journal, **access)


def _alias_access(aliases: "Aliases", place: "Place") -> dict[str, Any]:
    """From the alias that has the run's server and key, if any. Broken ones are not the run's."""
    names = []
    with suppress(Refused):
        names = aliases.names
    for name in names:
        with suppress(Refused):
            if remote := aliases.find(name):
                who, server = remote.options["credentials"], remote.options["endpoint_url"]
                if (server, who.fingerprint) == (place.endpoint_url, place.signer):
                    bundle = remote.options["ca_bundle"] or place.ca_bundle
                    return {"credentials": who, "ca_bundle": bundle}
    return {}
