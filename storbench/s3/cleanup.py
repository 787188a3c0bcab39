"""Claiming a place in a bucket, and removing all that a run put there, and nothing else."""

import logging
import os
import re
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial
from typing import Any

from botocore.exceptions import ClientError

from storbench.errors import PreparationFailed, Refused
from storbench.s3.deleting import NOT_OFFERED, check_removable, empty
from storbench.s3.journal import Journal, Place
from storbench.s3.store import (
    STORE_ERRORS,
    Store,
    code_of,
    explain,
    open_store,
    patiently,
    status_of,
)
from storbench.s3.workload import S3
from storbench.views.progress import Progress
from storbench.views.text import printable

SETTLING_SECONDS = 0.3  # for puts that a run gave up on; more would hold Ctrl-C over a second
_OWN_NAME = "storbench-[0-9a-f]{16}"
_log = logging.getLogger(__name__)


def new_name() -> str:
    """Never from the seed: no two runs or hosts may share one."""
    return f"storbench-{os.urandom(8).hex()}"


def new_prefix(folder: str) -> str:
    return f"{folder}{new_name()}/"


@contextmanager
def claim(
    store: Store,
    prefix: str,
    progress: Progress,
    *,
    owns_prefix: bool = False,
    has_uploads: bool = False,
    owns_bucket: bool = False,
) -> Iterator[Journal]:
    """A journal for what the block writes, which is cleaned up however the block ends."""
    endpoint = next(iter(store.settings.endpoints), None)
    bundle = store.ca_bundle if store.settings.ca_bundle else None
    how = (endpoint, store.region, store.addressing, store.profile, bundle)
    signer = store.frozen_credentials().fingerprint
    place = Place(store.bucket, prefix, owns_prefix, has_uploads, *how, signer, owns_bucket)
    if owns_prefix:
        check_removable(store, prefix)
    with closing(Journal.begin(place)) as journal:
        try:
            yield journal
        except BaseException as cause:
            _leave(store, journal, progress, cause)
            raise
        _leave(store, journal, progress, None)


def _leave(store: Store, journal: Journal, progress: Progress, cause: BaseException | None) -> None:
    if journal.is_discarded:
        return
    try:
        with progress.task("cleaning up", 1.0, announce=False):
            try:
                advice = _clean_own(store, journal)
            except KeyboardInterrupt:
                _log.warning("cleaning up; Ctrl-C again leaves that to `storbench clean`")
                _clean_own(store, journal)
                raise
        for line in advice:
            _log.warning(printable(line))
    except STORE_ERRORS as error:
        message = f"cleaning up {journal.place}: {explain(error)}, then run `storbench clean`"
        if cause is None:
            raise PreparationFailed(message) from None
        if isinstance(cause, PreparationFailed):
            raise PreparationFailed(f"{cause}; then {message}") from None
        _log.warning(printable(message))  # the exception on its way out must stay as it is


def _clean_own(store: Store, journal: Journal) -> list[str]:
    """Returns what the user must be told, of requests whose answers never came."""
    place = journal.place
    _remove(store, journal)
    if not (journal.unanswered_at and place.owns_prefix):
        journal.discard()
        return list(_doubtful_uploads(store, journal))
    time.sleep(max(0, journal.unanswered_at + SETTLING_SECONDS - time.monotonic()))
    _remove(store, journal)
    return [f"an unanswered put may yet land in {place}; `storbench clean` removes it if so"]


def _doubtful_uploads(store: Store, journal: Journal) -> Iterator[str]:
    """Under a user's own key, only its id tells our upload from another client's."""
    with suppress(*STORE_ERRORS):
        for key in sorted(journal.unanswered_creates):
            for found, upload_id in sorted(_uploads_under(store, key)):
                if found == key:
                    yield (
                        f"the store's answer was lost, so the unfinished upload {upload_id} of "
                        f"s3://{store.bucket}/{key} may be an empty one of this run; "
                        "abort it if no other client began it"
                    )


def _remove(store: Store, journal: Journal) -> int:
    """Returns how many objects, versions, uploads and buckets it removed."""
    place, removed = journal.place, 0
    if place.owns_prefix and not re.fullmatch(f"(?s)(.*/)?{_OWN_NAME}/", place.prefix):
        raise Refused(f"{place} is not a run's own prefix, so its journal is damaged")
    if place.owns_bucket and not re.fullmatch(_OWN_NAME, place.bucket):
        raise Refused(f"{place} is not a run's own bucket, so its journal is damaged")
    try:
        uploads = set(journal.uploads)
        if place.owns_prefix and place.has_uploads:
            uploads |= _uploads_under(store, place.prefix)
        for upload in uploads:
            removed += _abort(store, *upload)
            journal.note_upload(*upload, False)
        if place.owns_prefix:
            removed += empty(store, place.prefix)
        if place.owns_bucket:
            patiently(partial(store.client.delete_bucket, Bucket=place.bucket))
            removed += 1
    except ClientError as error:
        if code_of(error) != "NoSuchBucket":
            raise
    return removed


def clean_orphan(journal: Journal, **access: Any) -> int:
    """Clean up after a dead run, with these options for who we are, or else as its profile."""
    place = journal.place
    workload = S3(
        f"s3://{place.bucket}",
        endpoint_url=place.endpoint_url,
        region=place.region,
        addressing=place.addressing,
        **{"ca_bundle": place.ca_bundle, **(access or {"profile": place.profile})},
    )
    with closing(open_store(workload, is_aws=not place.endpoint_url)) as store, store.refusing():
        removed = _remove(store, journal)
    journal.discard()
    return removed


def _uploads_under(store: Store, prefix: str) -> set[tuple[str, str]]:
    """Those whose ids never reached the journal. MinIO finds them only without a prefix."""
    found: set[tuple[str, str]] = set()
    pages = store.client.get_paginator("list_multipart_uploads")
    try:
        for asked in (prefix, ""):
            listing = pages.paginate(Bucket=store.bucket, Prefix=asked).search("Uploads[]")
            found |= {
                (u["Key"], u["UploadId"]) for u in listing if u and u["Key"].startswith(prefix)
            }
    except ClientError as error:
        if status_of(error) not in (*NOT_OFFERED, 404, 429, 503):
            raise
    return found


def _abort(store: Store, key: str, upload_id: str) -> bool:
    abort = partial(store.client.abort_multipart_upload, Bucket=store.bucket, Key=key)
    try:
        patiently(partial(abort, UploadId=upload_id))
    except ClientError as error:
        if status_of(error) != 404:
            raise
        return False
    return True
