"""The command that removes what killed runs left behind."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from typing import TYPE_CHECKING, Any

import click

from storbench.base.errors import Refused, describe_os_error, refusals_about
from storbench.base.outputs import temporary_directory
from storbench.base.text import printable
from storbench.base.units import parse_duration
from storbench.cli.command import Command, flag
from storbench.cli.flags import given, workload_flags
from storbench.cli.status import FAILED, complain
from storbench.workloads.s3 import S3

if TYPE_CHECKING:
    from storbench.s3.access import Aliases
    from storbench.s3.cleanup import Cleaned
    from storbench.s3.journal import Journal, RunLocation

DEFAULT_AGE = "1h"
_WHERE = ("endpoint_url", "region", "addressing")  # a journal holds these itself
_HOW = ("profile", "anonymous", "ca_bundle", "insecure", "headers", "timeout")


@click.command(cls=Command)
@click.argument("url", required=False)
@flag(
    "--older-than",
    metavar="TIME",
    help=f"With URL: how long a run must have been silent. Default: {DEFAULT_AGE}.",
)
@flag("--dry-run", is_flag=True, help="Only say what would be cleaned up.")
@workload_flags(S3, only=_WHERE + _HOW)
def command(url: str | None, older_than: str | None, dry_run: bool, **options: Any) -> int:
    """Remove what killed S3 runs left behind: objects, versions and unfinished uploads.

    Without URL, it cleans up after the dead runs in your own journals, with each run's profile or
    mc alias. With URL (s3://BUCKET[/PREFIX], or ALIAS/BUCKET), it finds the dead runs of any
    machine by the leases that they left in the bucket. Either way it removes the dataset that a
    killed `qualify` left in TMPDIR. It never touches a live run's objects, those kept with --keep,
    or anything else.

    Examples:
    storbench clean
    storbench clean s3://my-bucket --older-than 2h --dry-run
    """
    access = given(options)
    if url is not None:
        age = DEFAULT_AGE if older_than is None else older_than
        statuses = _clean_bucket(url, age, dry_run, access)
    elif older_than is not None or access.keys() & _WHERE:
        raise Refused(
            "--older-than, --endpoint-url, --region and --addressing apply to a bucket; "
            "add s3://BUCKET"
        )
    else:
        S3("s3://bucket", **access)  # a bad flag is refused once, not blamed on each journal
        statuses = _clean_journals(dry_run, access)
    found = [*statuses, *_clean_datasets(dry_run)]
    if not found:
        click.echo("Nothing to clean up.")
    return max(found, default=0)


def _clean_datasets(dry_run: bool) -> Iterator[int]:
    """Like the other two, it yields an exit status for each thing that was left behind."""
    from storbench.local import scratch

    try:
        directory = temporary_directory()
    except Refused:  # so no dataset was ever made
        return
    for orphan in scratch.orphans(directory):
        if orphan.kind is not scratch.DATASET:
            continue
        try:
            if not dry_run:
                orphan.remove()
        except OSError as error:
            yield complain(f"can't clean {describe_os_error(error)}", FAILED)
        else:
            outcome = "left behind" if dry_run else "removed"
            click.echo(printable(f"{os.path.join(directory, orphan.name)}: {outcome}"))
            yield 0


def _clean_bucket(
    url: str, older_than: str, dry_run: bool, access: dict[str, Any]
) -> Iterator[int]:
    from storbench.runner.progress import progress_for
    from storbench.s3.cleanup import clean_abandoned
    from storbench.s3.store import connect
    from storbench.validation.run import resolve

    with refusals_about("--older-than"):
        seconds = parse_duration(older_than)
    with ExitStack() as stack:
        workload, lacks_bucket = resolve(url, access, stack)
        if lacks_bucket:
            raise Refused("the URL names no bucket; give s3://BUCKET or s3://BUCKET/PREFIX")
        store = stack.enter_context(connect(workload))
        progress = progress_for(True)
        for outcome in clean_abandoned(store, workload.location, seconds, dry_run, progress):
            where = f"s3://{store.bucket}/{outcome.prefix}"
            if outcome.state == "failed":
                yield complain(f"can't clean {where}: {outcome.detail}", FAILED)
            elif outcome.state == "skipped":
                click.echo(printable(f"{where}: skipped; {outcome.detail}"))
            else:
                click.echo(printable(f"{where}: {outcome.detail}"))
                yield 0


def _clean_journals(dry_run: bool, access: dict[str, Any]) -> Iterator[int]:
    from storbench.s3.journal import DamagedJournal, Journal, can_keep_journals

    if not can_keep_journals():
        complain("runs can keep no journal here; find theirs with `storbench clean s3://BUCKET`")
    for journal in Journal.orphans():
        if isinstance(journal, DamagedJournal):
            advice = "remove it, and run `storbench clean s3://BUCKET` for what it recorded"
            yield complain(f"the journal {journal.path} is damaged; {advice}", FAILED)
            continue
        try:
            outcome = "left behind" if dry_run else _clean(journal, access)
            click.echo(printable(f"{journal.place}: {outcome}"))
            yield 0
        except Refused as error:
            advice = f"To give it up, remove {journal.path}"
            yield complain(f"can't clean {journal.place}: {error}. {advice}", FAILED)


def _clean(journal: "Journal", access: dict[str, Any]) -> "Cleaned":
    from storbench.s3.access import Aliases
    from storbench.s3.cleanup import clean_orphan

    with Aliases() as aliases:
        if not access.keys() & {"profile", "anonymous"}:
            access = _alias_access(aliases, journal.place) | access
        return clean_orphan(journal, **access)


def _alias_access(aliases: "Aliases", place: "RunLocation") -> dict[str, Any]:
    """From the alias that has the run's server and key, if any. Broken ones are not the run's."""
    from storbench.s3.access import in_region

    names = []
    with suppress(Refused):
        names = aliases.names
    for name in names:
        with suppress(Refused):
            if remote := aliases.find(name):
                who, server = remote.options["credentials"], remote.options["endpoint_url"]
                found = in_region(server, place.region), who and who.fingerprint
                if found == (place.endpoint_url, place.signer):
                    bundle = remote.options["ca_bundle"] or place.ca_bundle
                    return {"credentials": who, "ca_bundle": bundle}
    return {}
