"""Claiming a place in a bucket, and removing all that a run put there, and nothing else."""

import logging
import os
import re
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from typing import Any

from botocore.exceptions import BotoCoreError, ClientError

from storbench.base.errors import PreparationFailed, Refused
from storbench.base.forks import not_inherited
from storbench.base.progress import Progress
from storbench.base.text import printable, redact
from storbench.s3.deleting import VersionsRemain, abort, empty, unfinished_uploads
from storbench.s3.errors import STORE_ERRORS, code_of, explain, status_of, with_retries
from storbench.s3.journal import Journal, Place
from storbench.s3.lease import OWN_NAME, Lease, remove_lease
from storbench.s3.removability import (
    REMEDY,
    check_bucket_removable,
    check_nothing_is_hidden,
    check_removable,
    try_plain_delete,
)
from storbench.s3.store import Store, open_store
from storbench.workloads.s3 import S3

SETTLING_SECONDS = 0.3  # for puts that a run gave up on; more would hold Ctrl-C over a second
_MOST_NAMED = 3  # uploads in one message
_log = logging.getLogger(__name__)


class UploadsRemain(BotoCoreError):
    fmt = "can't abort {uploads}: {why}"


def new_name() -> str:
    """Never from the seed: no two runs or hosts may share one."""
    return f"storbench-{os.urandom(8).hex()}"


def new_prefix(directory: str) -> str:
    return f"{directory}{new_name()}/"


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
    endpoint = next(iter(store.custom_endpoints), None)
    bundle = store.ca_bundle if store.custom_bundle else None
    how = (endpoint, store.region, store.addressing, store.workload.profile, bundle)
    credentials = store.frozen_credentials()
    place = Place(
        store.bucket,
        prefix,
        owns_prefix,
        has_uploads,
        *how,
        signer=credentials.fingerprint if credentials else "",
        owns_bucket=owns_bucket,
        named_bucket=owns_bucket and store.workload.makes_bucket,
        anonymous=store.workload.anonymous,
        insecure=store.workload.insecure,
    )
    if owns_bucket and not place.named_bucket:
        check_bucket_removable(store)
    may_hide_versions = owns_prefix and check_removable(store, prefix, has_uploads)
    with closing(Journal.begin(place)) as journal, not_inherited(journal.fileno()):
        try:
            with ExitStack() as stack:
                if owns_prefix:
                    lease = _first_lease(store, journal, may_hide_versions)
                    lease.check_endpoints()
                    stack.enter_context(lease.renewing())
                yield journal
        except BaseException as cause:
            _leave(store, journal, progress, cause)
            raise
        _leave(store, journal, progress, None)


def _first_lease(store: Store, journal: Journal, may_hide_versions: bool) -> Lease:
    """Where versions are or may be kept, removing the lease once proves that clean-up will work.

    That finds what a key may not ask about: versioning, and a default retention.
    """
    place = journal.place
    lease = Lease(store, place.prefix, place.has_uploads)
    try:
        if may_hide_versions:
            try_plain_delete(store, place.prefix)
        if lease.try_write() and (lease.version or may_hide_versions):
            remove_lease(store, place.prefix)
            lease.version = None
            lease.try_write()
    except Refused:
        journal.discard()
        raise
    except STORE_ERRORS as error:
        if not isinstance(error, VersionsRemain) and status_of(error) not in (200, 400, 403):
            return lease
        journal.is_settled = True
        raise Refused(
            f"what the run writes could not be removed: {explain(error).rpartition(';')[0]}; "
            f"{REMEDY}. The probe left a delete marker or a small object at "
            f"s3://{place.bucket}/{place.prefix[:-1]}*, which `storbench clean` can remove if run "
            "with a key that has those rights"
        ) from None
    return lease


def _leave(store: Store, journal: Journal, progress: Progress, cause: BaseException | None) -> None:
    if journal.is_settled:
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
            uploads, denied = unfinished_uploads(store, key)
            names = [f"upload {redact(name)}" for found, name in sorted(uploads) if found == key]
            for name in ["upload, if there is one,"] if denied else names:
                yield (
                    f"the store's answer was lost, so the unfinished {name} of "
                    f"s3://{store.bucket}/{key} may be an empty one of this run; "
                    "abort it if no other client began it"
                )


def _remove(store: Store, journal: Journal) -> int:
    """Returns how many objects, versions, uploads and buckets it removed."""
    place, removed = journal.place, 0
    try:
        try:
            removed += _abort_uploads(store, journal)
        except UploadsRemain:
            if place.owns_prefix:
                empty(store, place.prefix)
            raise
        if place.owns_prefix:
            removed += empty(store, place.prefix)
            remove_lease(store, place.prefix)  # last, so that `clean` can find what remains
        if place.owns_bucket:
            removed += _remove_bucket(store, place)
    except ClientError as error:
        if code_of(error) != "NoSuchBucket":
            raise
    return removed


def _remove_bucket(store: Store, place: Place) -> bool:
    try:
        with_retries(partial(store.client.delete_bucket, Bucket=place.bucket))
    except ClientError as error:
        if not place.named_bucket or code_of(error) not in ("BucketNotEmpty", "AccessDenied"):
            raise
        _log.warning(f"bucket {place.bucket}, which the run made, stays: {code_of(error)}")
        return False
    return True


def _abort_uploads(store: Store, journal: Journal) -> int:
    place, aborted = journal.place, 0
    if place.owns_prefix and place.has_uploads:  # some ids may never have reached the journal
        journal.uploads |= unfinished_uploads(store, place.prefix)[0]
    try:
        for upload in sorted(journal.uploads):
            aborted += abort(store, *upload)
            journal.note_upload(*upload, False)
    except ClientError as error:
        left = sorted(journal.uploads)
        names = ", ".join(f"{redact(name)} of {key}" for key, name in left[:_MOST_NAMED])
        more = f" and {len(left) - _MOST_NAMED:,} more" if len(left) > _MOST_NAMED else ""
        uploads = f"the unfinished upload {names}{more}"
        raise UploadsRemain(uploads=uploads, why=explain(error)) from None
    return aborted


def clean_orphan(journal: Journal, **access: Any) -> int:
    """Clean up after a dead run, with these options for who we are, or else as its profile."""
    place = journal.place
    if place.owns_prefix and not re.fullmatch(f"(?s)(.*/)?{OWN_NAME}/", place.prefix):
        raise Refused(f"{place} is not a run's own prefix, so its journal is damaged")
    if place.owns_bucket and not (place.named_bucket or re.fullmatch(OWN_NAME, place.bucket)):
        raise Refused(f"{place} is not a run's own bucket, so its journal is damaged")
    is_given = access.keys() & {"credentials", "profile", "anonymous"}
    who = {} if is_given else {"profile": place.profile, "anonymous": place.anonymous}
    workload = S3(
        f"s3://{place.bucket}",
        endpoint_url=place.endpoint_url,
        region=place.region,
        addressing=place.addressing,
        **{"ca_bundle": place.ca_bundle, "insecure": place.insecure, **who, **access},
    )
    with closing(open_store(workload, is_aws=not place.endpoint_url)) as store, store.refusing():
        if place.owns_prefix:
            check_nothing_is_hidden(store, place.prefix)
        removed = _remove(store, journal)
    journal.discard()
    return removed
