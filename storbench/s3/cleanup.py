"""Claiming a place in a bucket, and removing all that a run put there, and nothing else."""

import os
import re
import time
import warnings
from collections.abc import Iterator
from contextlib import closing, contextmanager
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

SETTLING_SECONDS = 2.0  # for a busy store to finish the puts that a run gave up on
_OWN_PREFIX = re.compile(r"(.*/)?storbench-[0-9a-f]{16}/", re.DOTALL)


def new_prefix(folder: str) -> str:
    """Never from the seed: no two runs or hosts may share one."""
    return f"{folder}storbench-{os.urandom(8).hex()}/"


@contextmanager
def claim(
    store: Store, prefix: str, progress: Progress, *, owns_prefix: bool, has_uploads: bool
) -> Iterator[Journal]:
    """A journal for what the block writes, which is cleaned up however the block ends."""
    endpoint = next(iter(store.settings.endpoints), None)
    bundle = store.ca_bundle if store.settings.ca_bundle else None
    how = (endpoint, store.region, store.addressing, store.profile, bundle)
    signer = store.frozen_credentials().fingerprint
    place = Place(store.bucket, prefix, owns_prefix, has_uploads, *how, signer)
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
    try:
        with progress.task("cleaning up", 1.0, announce=False):
            try:
                if journal.has_unanswered and journal.place.owns_prefix:
                    time.sleep(SETTLING_SECONDS)
                clean(store, journal)
            except KeyboardInterrupt:
                clean(store, journal)  # one more Ctrl-C gives it up
                raise
    except STORE_ERRORS as error:
        message = f"cleaning up {journal.place}: {explain(error)}, then run `storbench clean`"
        if cause is None:
            raise PreparationFailed(message) from None
        if isinstance(cause, PreparationFailed):
            raise PreparationFailed(f"{cause}; then {message}") from None
        warnings.warn(message, stacklevel=1)  # the exception on its way out must stay as it is


def clean(store: Store, journal: Journal) -> int:
    """Returns how many objects, versions and uploads it removed."""
    place, removed = journal.place, 0
    if place.owns_prefix and not _OWN_PREFIX.fullmatch(place.prefix):
        raise Refused(f"{place} is not a run's own prefix, so its journal is damaged")
    try:
        uploads = set(journal.uploads)
        if place.owns_prefix and place.has_uploads:
            uploads |= _uploads_under(store, place.prefix)
        removed += sum(_abort(store, *upload) for upload in uploads)
        if place.owns_prefix:
            removed += empty(store, place.prefix)
    except ClientError as error:
        if code_of(error) != "NoSuchBucket":
            raise
    journal.discard()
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
        return clean(store, journal)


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
