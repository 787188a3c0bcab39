"""Claiming a prefix or a bucket, and removing all that a run put there, and nothing else.

A claim first checks that removal will work. A run, its journal and its lease all lead to
`clean_scratch`.
"""

import logging
import os
import re
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from typing import Any, Literal, NamedTuple

from storbench.base.errors import PreparationFailed, Refused
from storbench.base.forks import not_inherited
from storbench.base.progress import Progress
from storbench.base.text import printable
from storbench.s3.deleting import (
    VERSION_RIGHTS,
    UnfinishedUpload,
    VersionsRemain,
    abort,
    delete,
    empty,
    unfinished_uploads,
)
from storbench.s3.engine import Listing
from storbench.s3.errors import Refusal, StoreError, redact
from storbench.s3.journal import Journal, RunLocation
from storbench.s3.lease import (
    ABSENT,
    EXPIRY_SECONDS,
    OWN_NAME,
    Lease,
    LeaseState,
    Scratch,
    lease_key,
    leased_prefix,
    read_lease,
    remove_lease,
)
from storbench.s3.store import Store, Version, open_store
from storbench.workloads.address import ObjectPath
from storbench.workloads.s3 import S3

OWN_PREFIX = re.compile(f"(?s)(.*/)?{OWN_NAME}/")
SETTLING_SECONDS = 0.3  # for puts that a run gave up on; more would hold Ctrl-C over a second
_log = logging.getLogger(__name__)
_BUCKET_CONFIGURATION = (
    '<CreateBucketConfiguration xmlns="http://s3.amazonaws.com/doc/2006-03-01/">'
    "<LocationConstraint>{region}</LocationConstraint></CreateBucketConfiguration>"
)
_REMEDY = (
    "use another key or bucket. `storbench s3` can also read existing objects with --existing, or "
    "leave its new ones with --keep"
)

MAX_PREFIXES = 10_000  # for one clean-up


def _refusal(cause: str) -> Refused:
    return Refused(f"{cause}, so what the run writes could not be removed; {_REMEDY}")


def _check_removable(store: Store, prefix: str, has_uploads: bool) -> bool:
    """Refuse if what the run writes could not be removed. A store that won't say is trusted.

    Its requests leave nothing behind. Returns whether there may be versions that we can't see.
    """
    bucket = store.bucket
    with suppress(StoreError):
        if locks_new_objects(store):
            raise _refusal(f"bucket {bucket} locks each new object")
        if has_uploads and _may_not_abort(store, prefix):
            raise _refusal(f"these credentials lack s3:AbortMultipartUpload in bucket {bucket}")
        if not _lacks_version_rights(store, prefix):
            return False
        if _says_it_is_versioned(store):
            raise _refusal(f"bucket {bucket} keeps versions and this key lacks {VERSION_RIGHTS}")
        return True
    return False


def _try_plain_delete(store: Store, prefix: str) -> None:
    """Raises VersionsRemain if deleting an absent key leaves a delete marker, as it does on AWS."""
    if _may_not_delete(store, Version(prefix + ABSENT)):
        raise _refusal(f"these credentials may not delete in {store.bucket} (s3:DeleteObject)")


def check_nothing_is_hidden(store: Store, prefix: str) -> None:
    """Before cleaning up after another process, where an empty listing would prove nothing."""
    if _is_denied(partial(store.check_listing, Listing.VERSIONS, prefix)):
        if _says_it_is_versioned(store) or _has_versions(store, lease_key(prefix)):
            raise VersionsRemain
        delete(store, [Version(prefix + ABSENT)])


def _check_bucket_removable(store: Store) -> None:
    """For a bucket that does not exist yet."""
    with suppress(StoreError):
        if _is_denied(partial(store.send, "DELETE")):
            raise Refused(
                "no bucket was named, and these credentials may not delete a temporary one; "
                "name a bucket that exists"
            )


def locks_new_objects(store: Store) -> bool:
    return bool(_setting(store, "object-lock", "{*}Rule/{*}DefaultRetention/{*}Mode"))


def _says_it_is_versioned(store: Store) -> bool:
    """Suspended versioning too: a delete then still leaves a delete marker."""
    return _setting(store, "versioning", "{*}Status") in ("Enabled", "Suspended")


def _setting(store: Store, subresource: str, path: str) -> str | None:
    with suppress(Refusal):
        return store.send("GET", subresource=subresource).root().findtext(path)
    return None


def _has_versions(store: Store, key: str) -> bool:
    """HEAD shows the latest version or delete marker even to a key that may not list them."""
    try:
        return store.send("HEAD", key).headers.get("x-amz-version-id", "null") != "null"
    except Refusal as error:
        return "x-amz-delete-marker" in error.headers


def _may_not_abort(store: Store, prefix: str) -> bool:
    (reply,) = store.delete_each([(prefix + ABSENT, ABSENT)], "uploadId")
    return _is_denied(reply.check)


def _lacks_version_rights(store: Store, prefix: str) -> bool:
    if _is_denied(partial(store.check_listing, Listing.VERSIONS, prefix)):
        return True
    return _may_not_delete(store, Version(prefix + ABSENT, "null"))


def _may_not_delete(store: Store, entry: Version) -> bool:
    try:
        return any(error.get("Code") == "AccessDenied" for error in delete(store, [entry]))
    except Refusal as error:
        return error.status == 403


def _is_denied(call: Callable[[], object]) -> bool:
    try:
        call()
    except Refusal as error:
        return error.code == "AccessDenied"
    return False


class Cleaned(NamedTuple):
    removed: int  # objects, versions, uploads and buckets
    foreign: str = ""  # a key in the run's prefix that the run did not write

    @property
    def remark(self) -> str:
        left = f"left the lease and what the run did not write, such as {self.foreign}"
        return left if self.foreign else ""

    def __str__(self) -> str:
        removed = f"removed {self.removed:,}"
        return f"{removed}; {self.remark}" if self.remark else removed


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
    credentials = store.frozen_credentials()
    place = RunLocation(
        bucket=store.bucket,
        prefix=prefix,
        owns_prefix=owns_prefix,
        has_uploads=has_uploads,
        endpoint_url=endpoint,
        region=store.region,
        addressing=store.addressing,
        profile=store.workload.profile,
        ca_bundle=bundle,
        signer=credentials.fingerprint if credentials else "",
        owns_bucket=owns_bucket,
        named_bucket=owns_bucket and store.workload.makes_bucket,
        anonymous=store.workload.anonymous,
        insecure=store.workload.insecure,
        objects=objects,
    )
    if owns_bucket and not place.named_bucket:
        _check_bucket_removable(store)
    may_hide_versions = owns_prefix and _check_removable(store, prefix, has_uploads)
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


def _scratch_of(place: RunLocation) -> Scratch:
    return Scratch(place.prefix, place.has_uploads, place.objects)


def _first_lease(store: Store, journal: Journal, may_hide_versions: bool) -> Lease:
    """Where versions are or may be kept, removing the lease once proves that clean-up will work.

    That reveals versioning or a default retention even to credentials that may not ask about them.
    """
    place = journal.place
    lease = Lease(store, _scratch_of(place))
    try:
        if may_hide_versions:
            _try_plain_delete(store, place.prefix)
        if lease.try_write() and (lease.is_versioned or may_hide_versions):
            remove_lease(store, place.prefix)
            lease.try_write()
        elif lease.version:  # an id that no listing shows
            _try_plain_delete(store, place.prefix)
    except Refused:
        journal.discard()
        raise
    except StoreError as error:
        if not isinstance(error, VersionsRemain) and error.status not in (200, 400, 403):
            return lease
        journal.is_settled = True
        raise Refused(
            f"what the run writes could not be removed: {error.cause}; "
            f"{_REMEDY}. The probe left a delete marker or a small object at "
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
                _log.warning(f"cleaning up; Ctrl-C again leaves that to {journal.clean_command}")
                _clean_own(store, journal)
                raise
    except StoreError as error:
        message = f"cleaning up {journal.place}: {error}, then run {journal.clean_command}"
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
        _warn(f"an unanswered put may yet land in {place}; if so, run {journal.clean_command}")
    else:
        journal.discard()
        _warn_of_doubtful_uploads(store, journal)


def _warn_of_doubtful_uploads(store: Store, journal: Journal) -> None:
    """Under a user's own key, only its id tells our upload from another client's."""
    with suppress(StoreError):
        for key in sorted(journal.unanswered_creates):
            uploads, denied = unfinished_uploads(store, key)
            names = [f"upload {redact(name)}" for found, name in sorted(uploads) if found == key]
            if denied:
                names = ["upload, if there is one,"]
            for name in names:
                _warn(
                    f"the store's answer was lost, so the unfinished {name} of "
                    f"s3://{store.bucket}/{key} may be an empty one of this run; "
                    "abort it if no other client began it"
                )


def clean_scratch(
    store: Store, scratch: Scratch, journaled: set[UnfinishedUpload] | None
) -> Cleaned:
    """Remove what the run wrote. `journaled` is its unfinished uploads, or None with no journal."""
    foreign = ""

    def is_ours(key: str) -> bool:
        nonlocal foreign
        if scratch.owns(key):
            return True
        foreign = key
        return False

    listed: set[UnfinishedUpload] = set()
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


def _remove_bucket(store: Store, place: RunLocation) -> bool:
    try:
        store.send("DELETE", right="s3:DeleteBucket")
    except StoreError as error:
        if not place.named_bucket or error.code not in ("BucketNotEmpty", "AccessDenied"):
            raise
        _log.warning(f"bucket {place.bucket}, which the run made, stays: {error.code}")
        return False
    return True


def clean_orphan(journal: Journal, **access: Any) -> Cleaned:
    """Clean up after a dead run, with the credentials in `access`, or else with its own profile."""
    place = journal.place
    if place.owns_prefix and not OWN_PREFIX.fullmatch(place.prefix):
        raise Refused(f"{place} is not a run's own prefix, so its journal is damaged")
    if place.owns_bucket and not (place.named_bucket or re.fullmatch(OWN_NAME, place.bucket)):
        raise Refused(f"{place} is not a run's own bucket, so its journal is damaged")
    is_given = access.keys() & {"credentials", "profile", "anonymous"}
    identity = {} if is_given else {"profile": place.profile, "anonymous": place.anonymous}
    workload = S3(
        f"s3://{place.bucket}",
        endpoint_url=place.endpoint_url,
        region=place.region,
        addressing=place.addressing,
        **{"ca_bundle": place.ca_bundle, "insecure": place.insecure, **identity, **access},
    )
    with closing(open_store(workload, is_aws=not place.endpoint_url)) as store, store.refusing():
        if place.owns_prefix:
            check_nothing_is_hidden(store, place.prefix)
        cleaned = _remove(store, journal)
    journal.discard()
    return cleaned


def _create_bucket(store: Store) -> None:
    where = "" if store.region == "us-east-1" else _BUCKET_CONFIGURATION.format(region=store.region)
    store.send("PUT", body=where.encode(), right="s3:CreateBucket")


@contextmanager
def _temporary_bucket(store: Store) -> Iterator[None]:
    with claim(store, "", Progress(), owns_bucket=True) as journal:
        try:
            _create_bucket(store)
        except StoreError as error:
            if error.status // 100 == 4 or error.status == 501:  # so no bucket was made
                journal.discard()
            _refuse_unless_it_exists(store, error)
        yield


def _refuse_unless_it_exists(store: Store, error: StoreError) -> None:
    """A concurrent run may have made the bucket meanwhile, and then owns it."""
    is_named = store.workload.makes_bucket
    if is_named and error.code in ("BucketAlreadyOwnedByYou", "BucketConflict"):  # the last is R2's
        return
    subject = f"bucket {store.bucket} does not exist" if is_named else "no bucket was named"
    raise Refused(
        f"{subject}, and {store.endpoints[0]} would not make one: {error}, or name a "
        "bucket that exists"
    ) from None


@contextmanager
def scratch_bucket(workload: S3) -> Iterator[None]:
    """For a workload whose bucket has a new, random name."""
    with closing(open_store(workload)) as store, _temporary_bucket(store):
        yield


def is_missing(store: Store) -> bool:
    try:
        store.probe(store.workload.location.directory)
    except StoreError as error:
        return error.code == "NoSuchBucket"  # reaching it will say what else is wrong
    return False


@contextmanager
def bucket_if_missing(workload: S3) -> Iterator[None]:
    """Only a bucket that this made is removed, and only once it is empty."""
    with closing(open_store(workload)) as store:
        if not is_missing(store):
            yield
        elif workload.keep:
            try:
                _create_bucket(store)
            except StoreError as error:
                _refuse_unless_it_exists(store, error)
            yield
        else:
            with _temporary_bucket(store):
                yield


class PrefixOutcome(NamedTuple):
    prefix: str
    state: Literal["removed", "abandoned", "skipped", "failed"]
    detail: str


def clean_abandoned(
    store: Store, location: ObjectPath, older_than: float, dry_run: bool, progress: Progress
) -> Iterator[PrefixOutcome]:
    """One outcome for each prefix that is named as a run's. Raises Refused if it can't list."""
    with store.refusing(), progress.task("looking for leases", 1.0, announce=False):
        prefixes = _find_prefixes(store, location)
    expiring: list[tuple[float, str, LeaseState]] = []
    for prefix, has_lease in prefixes.items():
        try:
            lease = read_lease(store, prefix) if has_lease else None
        except StoreError as error:
            yield PrefixOutcome(prefix, "failed", f"reading its lease: {error}")
            continue
        if lease is None:
            yield PrefixOutcome(
                prefix, "skipped", "it has no lease, so it was kept or is not a run's"
            )
        elif lease.runs_here:
            yield PrefixOutcome(prefix, "skipped", "its run is alive")
        elif lease.age < older_than:
            why = f"its run was alive {lease.age:,.0f} s ago, which is within --older-than"
            yield PrefixOutcome(prefix, "skipped", why)
        else:
            expiring.append((time.monotonic() + EXPIRY_SECONDS - lease.age, prefix, lease))
    has_removed = False
    for expiry, prefix, lease in sorted(expiring):
        if expiry > time.monotonic():
            with progress.task("waiting to see whether a run is alive", 1.0):
                time.sleep(max(0, expiry - time.monotonic()))
        try:
            outcome = _clean_unless_renewed(store, prefix, lease, dry_run)
        except StoreError as error:
            outcome = PrefixOutcome(prefix, "failed", str(error))
        has_removed |= outcome.state == "removed"
        yield outcome
    # The name alone could be that of a live run's bucket, which has no lease yet.
    if has_removed and re.fullmatch(OWN_NAME, store.bucket):
        yield _remove_temporary_bucket(store)
    if len(prefixes) == MAX_PREFIXES:
        why = f"only the first {MAX_PREFIXES:,} prefixes were examined; run it again, or narrow it"
        yield PrefixOutcome(location.directory, "failed", why)


def _remove_temporary_bucket(store: Store) -> PrefixOutcome:
    try:
        store.send("DELETE", right="s3:DeleteBucket")
    except StoreError as error:
        if error.code == "BucketNotEmpty":
            return PrefixOutcome("", "skipped", "the temporary bucket is not empty")
        return PrefixOutcome("", "failed", str(error))
    return PrefixOutcome("", "removed", "removed the temporary bucket")


def _find_prefixes(store: Store, location: ObjectPath) -> dict[str, bool]:
    """Each prefix with a run's name, and whether a key beside it has the name of its lease."""
    if OWN_PREFIX.fullmatch(location.directory):
        return {location.directory: True}
    if prefix := leased_prefix(location.key):
        return {prefix: True}
    found: dict[str, bool] = {}
    for stored in store.listing(location.directory):
        if prefix := leased_prefix(stored.key):
            found[prefix] = True
        elif (match := OWN_PREFIX.match(stored.key)) and match[0].startswith(location.directory):
            found.setdefault(match[0], False)
        if len(found) == MAX_PREFIXES:
            break
    return found


def _clean_unless_renewed(
    store: Store, prefix: str, lease: LeaseState, dry_run: bool
) -> PrefixOutcome:
    latest = read_lease(store, prefix)
    if latest is None:
        return PrefixOutcome(prefix, "skipped", "its run has cleaned up")
    if latest.renewed != lease.renewed:
        return PrefixOutcome(prefix, "skipped", "its run is alive")
    if dry_run:
        return PrefixOutcome(prefix, "abandoned", "left behind")
    check_nothing_is_hidden(store, prefix)
    return PrefixOutcome(prefix, "removed", str(clean_scratch(store, lease.scratch, None)))
