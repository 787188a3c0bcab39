"""Claiming a place in a bucket, and removing all that a run put there, and nothing else.

A run, its journal and its lease all lead to `clean_scratch`.
"""

import logging
import os
import re
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from typing import Any, NamedTuple

from storbench.base.errors import PreparationFailed, Refused
from storbench.base.forks import not_inherited
from storbench.base.progress import Progress
from storbench.base.text import printable
from storbench.s3.deleting import Upload, VersionsRemain, abort, empty, unfinished_uploads
from storbench.s3.errors import Refusal, StoreError, redact
from storbench.s3.journal import Journal, Place
from storbench.s3.lease import OWN_NAME, Lease, Scratch, remove_lease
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
_log = logging.getLogger(__name__)


class Cleaned(NamedTuple):
    removed: int  # objects, versions, uploads and buckets
    foreign: str = ""  # a key in the run's prefix that the run did not write

    @property
    def remark(self) -> str:
        left = f"left the lease and what the run did not write, such as {self.foreign}"
        return left if self.foreign else ""

    def __str__(self) -> str:
        return "; ".join(filter(None, [f"removed {self.removed:,}", self.remark]))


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
    objects: int = 0,
    owns_bucket: bool = False,
) -> Iterator[Journal]:
    """A journal for what the block writes, which is cleaned up however the block ends.

    Under a prefix that it owns, the block may write only the keys that `Scratch.owns`.
    """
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
        objects=objects,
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


def _scratch_of(place: Place) -> Scratch:
    return Scratch(place.prefix, place.has_uploads, place.objects)


def _first_lease(store: Store, journal: Journal, may_hide_versions: bool) -> Lease:
    """Where versions are or may be kept, removing the lease once proves that clean-up will work.

    That finds what a key may not ask about: versioning, and a default retention.
    """
    place = journal.place
    lease = Lease(store, _scratch_of(place))
    try:
        if may_hide_versions:
            try_plain_delete(store, place.prefix)
        if lease.try_write() and (lease.is_versioned or may_hide_versions):
            remove_lease(store, place.prefix)
            lease.try_write()
        elif lease.version:  # an id that no listing shows
            try_plain_delete(store, place.prefix)
    except Refused:
        journal.discard()
        raise
    except StoreError as error:
        if not isinstance(error, VersionsRemain) and error.status not in (200, 400, 403):
            return lease
        journal.is_settled = True
        raise Refused(
            f"what the run writes could not be removed: {error.cause}; "
            f"{REMEDY}. The probe left a delete marker or a small object at "
            f"s3://{place.bucket}/{place.prefix[:-1]}*, which `storbench clean` can remove if run "
            "with a key that has those rights"
        ) from None
    return lease


def _warn(message: str) -> None:
    _log.warning(printable(message))


def _leave(store: Store, journal: Journal, progress: Progress, cause: BaseException | None) -> None:
    if journal.is_settled:
        return
    try:
        with progress.task("cleaning up", 1.0, announce=False):
            try:
                _clean_own(store, journal)
            except KeyboardInterrupt:
                _log.warning("cleaning up; Ctrl-C again leaves that to `storbench clean`")
                _clean_own(store, journal)
                raise
    except StoreError as error:
        message = f"cleaning up {journal.place}: {error}, then run `storbench clean`"
        if cause is None:
            raise PreparationFailed(message) from None
        if isinstance(cause, PreparationFailed):
            raise PreparationFailed(f"{cause}; then {message}") from None
        _warn(message)  # the exception on its way out must stay as it is


def _clean_own(store: Store, journal: Journal) -> None:
    """Warns of what is left, or may yet appear."""
    place = journal.place
    put_may_land = journal.unanswered_at and place.owns_prefix
    if put_may_land:
        time.sleep(max(0, journal.unanswered_at + SETTLING_SECONDS - time.monotonic()))
    if remark := _remove(store, journal).remark:
        _warn(f"cleaning up {place}: {remark}")
    if put_may_land:
        _warn(f"an unanswered put may yet land in {place}; `storbench clean` removes it if so")
    else:
        journal.discard()
        _warn_of_doubtful_uploads(store, journal)


def _warn_of_doubtful_uploads(store: Store, journal: Journal) -> None:
    """Under a user's own key, only its id tells our upload from another client's."""
    with suppress(StoreError):
        for key in sorted(journal.unanswered_creates):
            uploads, denied = unfinished_uploads(store, key)
            names = [f"upload {redact(name)}" for found, name in sorted(uploads) if found == key]
            for name in ["upload, if there is one,"] if denied else names:
                _warn(
                    f"the store's answer was lost, so the unfinished {name} of "
                    f"s3://{store.bucket}/{key} may be an empty one of this run; "
                    "abort it if no other client began it"
                )


def clean_scratch(store: Store, scratch: Scratch, journaled: set[Upload] | None) -> Cleaned:
    """Remove what the run wrote. `journaled` is its unfinished uploads, or None with no journal."""
    foreign = ""

    def is_ours(key: str) -> bool:
        nonlocal foreign
        if scratch.owns(key):
            return True
        foreign = key
        return False

    listed: set[Upload] = set()
    is_denied = False
    if scratch.has_uploads:  # some ids may never have reached the journal
        listed, is_denied = unfinished_uploads(store, scratch.prefix)
    uploads = {upload for upload in listed if is_ours(upload[0])}.union(journaled or ())
    try:
        removed = abort(store, uploads)
    except Refusal:
        empty(store, scratch.prefix, is_ours)  # the objects can still go
        raise
    removed += empty(store, scratch.prefix, is_ours)
    if is_denied and journaled is None:
        cause = f"removed {removed:,}, but unfinished uploads may remain"
        raise StoreError(cause, "use a key with s3:ListBucketMultipartUploads")
    if not foreign:  # while anything remains, the lease lets `clean` find the prefix again
        remove_lease(store, scratch.prefix)
    return Cleaned(removed, foreign)


def _remove(store: Store, journal: Journal) -> Cleaned:
    place = journal.place
    try:
        if place.owns_prefix:
            return clean_scratch(store, _scratch_of(place), journal.uploads)
        if place.owns_bucket:
            return Cleaned(int(_remove_bucket(store, place)))
        return Cleaned(abort(store, journal.uploads))
    except StoreError as error:
        if error.code != "NoSuchBucket":
            raise
        return Cleaned(0)


def _remove_bucket(store: Store, place: Place) -> bool:
    try:
        store.send("DELETE", right="s3:DeleteBucket")
    except StoreError as error:
        if not place.named_bucket or error.code not in ("BucketNotEmpty", "AccessDenied"):
            raise
        _log.warning(f"bucket {place.bucket}, which the run made, stays: {error.code}")
        return False
    return True


def clean_orphan(journal: Journal, **access: Any) -> Cleaned:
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
        cleaned = _remove(store, journal)
    journal.discard()
    return cleaned
