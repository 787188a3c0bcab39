"""`validate`: reach a store, then run every check through both clients under a new prefix."""

import re
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any

from storbench.base.errors import Interrupted, PreparationFailed, Refused, RunFailed, suggest
from storbench.base.outputs import temporary_directory
from storbench.base.progress import Labelled, Progress
from storbench.base.units import format_size
from storbench.results.result import Result
from storbench.runner.progress import progress_for
from storbench.runner.run import prepare, run
from storbench.s3.access import Aliases
from storbench.s3.cleanup import claim, new_name, new_prefix, scratch_bucket
from storbench.s3.errors import Refusal, StoreError, Throttled
from storbench.s3.store import Store, connect, open_store
from storbench.validation import OPTIONS
from storbench.validation.checks import (
    CHECKS,
    SILENT_ROW,
    CheckOutcome,
    CheckRow,
    OldObjects,
    Turn,
    attempt,
    checksum_rows,
    kind_rows,
    row_of,
)
from storbench.validation.clients import BOTO_RETRIES, Boto, Client, Engine
from storbench.validation.consistency import ConsistencyRow, consistency_rows, untested_rows
from storbench.validation.report import INTERRUPTED_ROW, Bucket, ClientComparison, Validation
from storbench.workloads.s3 import S3

DURATION = 2.0
CONCURRENCY = 16
# With no number of objects, puts use enough keys to write none twice in a second.
_LOADS = [("get", 4096, 256), ("put", 4096, None), ("get", 2**22, 16), ("put", 2**22, None)]


def validate(
    url: str,
    *,
    speed: bool = False,
    consistency: bool = False,
    progress: Progress | bool | None = None,
    **options: Any,
) -> Validation:
    """Run each operation through the engine and through boto3, each reading what the other wrote.

    `url` is s3://BUCKET[/PREFIX], an mc alias such as local/BUCKET, or a server's URL. If it names
    no bucket, one is made and removed. `options` say how to reach the store, as for `S3`:
    endpoint_url, credentials and so on. `speed` also times both clients, each load for `duration`
    at `concurrency`. `consistency` also races writers across all the endpoints, to tell whether
    the store is safe for locks and table commits; a short `duration` gives it fewer rounds. Raises
    Refused if the store can't be reached or written to, and Interrupted, with the checks so far as
    its `result`, on Ctrl-C.
    """
    if unknown := options.keys() - OPTIONS:
        name = min(unknown)
        raise Refused(f"validate has no option {name}; {suggest(name, OPTIONS)}")
    given = {name: value for name, value in options.items() if value is not None}
    if "concurrency" in given and not speed:
        raise Refused("`concurrency` is for the timed loads; add `speed`")
    if "duration" in given and not (speed or consistency):
        raise Refused("`duration` is for the timed loads and races; add `speed` or `consistency`")
    report = Validation(consistency=untested_rows() if consistency else [])
    try:
        with ExitStack() as stack:
            given = {"duration": DURATION, "concurrency": CONCURRENCY, **given}
            workload, store = _reach(url, given, stack, report)
            shown = progress_for(progress)
            for row in _rows(workload, store, shown):
                if row.verdict == "untested" and not consistency:
                    row = row._replace(verdict="failed")
                report.rows.append(row)
            if speed and not any(row.verdict in ("failed", "untested") for row in report.rows):
                report.speed.extend(compare_clients(workload, shown))
            if consistency and SILENT_ROW not in report.rows:
                _race(store, workload.duration, shown, report.consistency)
    except (PreparationFailed, RunFailed) as error:
        report.rows.append(CheckRow("set-up and clean-up", "failed", "", "", str(error)))
    except Throttled as error:
        if not consistency:
            raise
        report.rows.append(CheckRow("set-up and clean-up", "untested", "", "", str(error)))
    except KeyboardInterrupt:
        report.rows.append(INTERRUPTED_ROW)
        raise Interrupted("interrupted", report) from None
    return report


def _reach(
    url: str, options: dict[str, Any], stack: ExitStack, report: Validation
) -> tuple[S3, Store]:
    workload, is_scratch = resolve(url, options, stack)
    if is_scratch:
        workload = with_server_region(workload)
        stack.enter_context(scratch_bucket(workload))
    store = stack.enter_context(connect(workload))
    with store.refusing():
        buckets = list_buckets(store)
    report.url = "a temporary bucket" if is_scratch else workload.url
    report.endpoint_url, report.region = ", ".join(store.endpoints), store.region
    report.insecure = workload.insecure
    if buckets and is_scratch:
        buckets = [bucket for bucket in buckets if bucket.name != store.bucket]
    report.buckets = buckets
    return workload, store


def _rows(workload: S3, store: Store, progress: Progress) -> Iterator[CheckRow]:
    prefix = new_prefix(workload.location.directory)
    with (
        tempfile.TemporaryDirectory(prefix="storbench-", dir=temporary_directory()) as directory,
        claim(store, prefix, progress, owns_prefix=True, has_uploads=True) as journal,
        closing(store.new_client(retries=BOTO_RETRIES)) as client,
        progress.task("validating", len(CHECKS) + 1, announce=False) as task,
    ):
        engine = Engine(workload, store, journal, Path(directory))
        boto = Boto(client, store.bucket, journal)
        sides: list[tuple[Client, Client]] = [(engine, boto), (boto, engine)]
        old = {client: OldObjects(client, f"{prefix}old-{client.name}/") for client, _ in sides}
        for number, check in enumerate(CHECKS):
            turns = (
                Turn(actor, other, boto, f"{prefix}{number}-{actor.name}/", old[other].take)
                for actor, other in sides
            )
            ours, theirs = (attempt(partial(check.run, turn)) for turn in turns)
            if number == 0 and (ours.state, ours.cell) == (theirs.state, theirs.cell):
                _check_usable(workload, theirs)
            yield row_of(check.name, ours, theirs, check.usual)
            if ours.silent and theirs.silent:
                yield SILENT_ROW
                return
            task.update(number + 1)
        yield from checksum_rows(store, journal, engine, boto, f"{prefix}checksums/", old[engine])
        yield from kind_rows(workload, store, journal, Path(directory), f"{prefix}checksums/")


def _race(
    store: Store, duration: float | None, progress: Progress, rows: list[ConsistencyRow]
) -> None:
    """Replaces each of the untested rows in turn, so that an early end keeps what was found."""
    prefix = new_prefix(store.workload.location.directory)
    with (
        claim(store, prefix, progress, owns_prefix=True, has_uploads=True) as journal,
        progress.task("racing writers", len(rows), announce=False) as task,
    ):
        found = consistency_rows(store, journal, f"{prefix}consistency/", duration)
        for number, row in enumerate(found):
            rows[number] = row
            task.update(number + 1)


def check_consistency(workload: S3, progress: Progress) -> list[ConsistencyRow]:
    """The consistency rows alone, for a bucket that has passed the other checks."""
    rows = untested_rows()
    with Aliases() as aliases, connect(aliases.resolve(workload)) as store:
        _race(store, workload.duration, progress, rows)
    return rows


def _check_usable(workload: S3, first: CheckOutcome) -> None:
    """Refuse if the first put or get failed for the user's rights or options, as all would."""
    if first.cell == "403 InvalidObjectState":
        raise Refused(
            f"can't read from {workload.url}: {first.why}; new objects are archived, so give a "
            "storage_class that can be read without a restore"
        )
    is_denied = first.cell.startswith("403")
    if first.state == "wrong" and is_denied:
        raise Refused(f"can't read from {workload.url}: {first.why}; this needs s3:GetObject")
    given = [f"`{name}`" for name in ("sse", "storage_class", "headers") if getattr(workload, name)]
    is_rejected = first.state == "refused" or (first.state == "error" and first.cell[0] == "4")
    if is_rejected and given and not is_denied:
        raise Refused(f"can't write to {workload.url}: {first.why}; check {' and '.join(given)}")
    if first.state == "refused":
        raise Refused(
            f"can't write to {workload.url}: {first.why}; use a key with write access "
            "(s3:PutObject), and give `sse` or `headers` if the bucket's policy demands one"
        )


def compare_clients(workload: S3, progress: Progress) -> Iterator[ClientComparison]:
    """The same loads through both clients, to show whether the store or Python is the limit."""
    for op, size, objects in _LOADS:
        name = f"{op} {format_size(size)}"
        load = workload.replace(op=op, object_size=size, objects=objects)
        with prepare(load, progress=progress) as ready:
            sides = [_run(ready.replace(client=c), name, progress) for c in ("native", "boto3")]
        yield ClientComparison(name, *sides)


def _run(workload: S3, name: str, progress: Progress) -> Result:
    try:
        return run(workload, progress=Labelled(progress, f"{name}, {workload.client}"))
    except RunFailed as failure:
        partial: Result = failure.result
        return partial


def resolve(url: str, options: dict[str, Any], stack: ExitStack) -> tuple[S3, bool]:
    """The workload that reaches it, and whether its bucket is still to be made."""
    if not isinstance(url, str):
        raise Refused(f"a {type(url).__name__} is not valid here; give s3://BUCKET or an mc alias")
    if url.lower().startswith("s3://"):
        place = url[len("s3://") :]
    elif server := re.fullmatch(r"(?is)(https?://(?:.*@)?[^/]*)/?(.*)", url):
        if "endpoint_url" in options:
            raise Refused("the URL already gives endpoint_url; leave it out, or use s3://BUCKET")
        options, place = {**options, "endpoint_url": server[1]}, server[2]
    else:
        aliases = stack.enter_context(Aliases())
        if not (remote := aliases.find(url)):
            raise Refused(
                f"that is not s3://BUCKET, a server's URL or an mc alias; {aliases.hint()}"
            )
        url = f"{remote.alias}/{remote.place or new_name()}"
        return aliases.resolve(S3(url, **options)), not remote.place
    return S3(f"s3://{place or new_name()}", **options), not place


def list_buckets(store: Store) -> list[Bucket] | None:
    """None if this key may not."""
    try:
        listed = store.list_buckets().root().findall("{*}Buckets/{*}Bucket")
    except StoreError as error:
        if error.status not in (403, 404, 405, 501):
            raise
        return None
    return [Bucket(e.findtext("{*}Name", ""), _time(e.findtext("{*}CreationDate"))) for e in listed]


def _time(text: str | None) -> datetime | None:
    try:
        return datetime.fromisoformat(text or "")
    except ValueError:
        return None


def with_server_region(workload: S3) -> S3:
    """With no bucket to ask, only a refusal tells which region a server wants."""
    with closing(open_store(workload)) as store, store.refusing():
        try:
            store.list_buckets()
        except Refusal as error:
            return workload.replace(region=error.region or workload.region)
    return workload
