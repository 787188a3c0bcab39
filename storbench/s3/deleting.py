"""Emptying a prefix, whichever ways to delete the store offers to this user."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import islice

from storbench.s3.engine import Listing
from storbench.s3.errors import EndlessListing, StoreError, excerpt, redact
from storbench.s3.store import Store, Version

NOT_OFFERED = (400, 403, 405, 501)  # by this store, or to this user
VERSION_RIGHTS = "s3:ListBucketVersions or s3:DeleteObjectVersion"
MAX_ROUNDS = 10_000
_MOST_ROUNDS_IN_VAIN = 3
_KEYS_PER_ROUND = 10_000
_MOST_NAMED = 3  # uploads in one message

KeyFilter = Callable[[str], object]
UnfinishedUpload = tuple[str, str]  # its key and its id


class VersionsRemain(StoreError):
    def __init__(self) -> None:
        cause = f"the bucket keeps versions and this key lacks {VERSION_RIGHTS}"
        super().__init__(cause, "use a key with both")


def empty(store: Store, prefix: str, wanted: KeyFilter = bool) -> int:
    """Remove the `wanted` keys, and return how many objects and versions that was.

    By version where that is offered, since a plain delete may only hide an object.
    """
    versions = partial(list_versions, store, prefix, wanted)
    objects = partial(_objects, store, prefix, wanted)
    try:
        removed = _delete_all(store, versions)
    except StoreError as error:
        if error.status not in NOT_OFFERED:
            raise
        if not _lists_versions(store, prefix):
            return _delete_all(store, objects)
        if any(version.id != "null" for version in islice(versions(), _KEYS_PER_ROUND)):
            raise
        removed = _delete_all(store, objects)
        if any(versions()):
            raise
        return removed
    return removed + _delete_all(store, objects)


def _lists_versions(store: Store, prefix: str) -> bool:
    try:
        store.check_listing(Listing.VERSIONS, prefix)
    except StoreError as error:
        if error.status not in NOT_OFFERED:
            raise
        return False
    return True


def list_versions(store: Store, prefix: str, wanted: KeyFilter) -> Iterator[Version]:
    for entry in store.entries(Listing.VERSIONS, prefix):
        if wanted(entry.key):
            yield Version(entry.key, entry.id or "null")


def _objects(store: Store, prefix: str, wanted: KeyFilter) -> Iterator[Version]:
    return (Version(stored.key) for stored in store.listing(prefix) if wanted(stored.key))


def delete(store: Store, batch: list[Version]) -> list[dict[str, str]]:
    """Returns the errors. Raises VersionsRemain if a plain delete only added a delete marker."""
    errors, added_markers = store.delete(batch)
    if added_markers:
        raise VersionsRemain
    return errors


def _delete_all(store: Store, listing: Callable[[], Iterator[Version]]) -> int:
    """Lists until nothing is left, which also catches a put that landed late."""
    removed = 0
    tries: Counter[int] = Counter()
    while batch := list(islice(listing(), _KEYS_PER_ROUND)):
        errors = delete(store, batch)
        identity = hash(repr(batch))
        tries[identity] += 1
        if tries[identity] == 1:
            removed += len(batch) - len(errors)
        elif tries[identity] > _MOST_ROUNDS_IN_VAIN:
            raise _not_deleted(batch, errors)
        if len(tries) > MAX_ROUNDS:
            raise EndlessListing("new keys appear as fast as they are deleted")
    return removed


def _not_deleted(batch: list[Version], errors: list[dict[str, str]]) -> StoreError:
    first = errors[0] if errors else {"Code": "NotDeleted", "Message": batch[0].key}
    is_denied = first["Code"] == "AccessDenied"
    remedy = "use a key with s3:DeleteObject" if is_denied else "check the store"
    error = StoreError(excerpt(f"{first['Code']} ({first['Message']})"), remedy)
    error.status = 403 if is_denied else 200
    return error


def unfinished_uploads(store: Store, prefix: str) -> tuple[set[UnfinishedUpload], bool]:
    """Their keys and ids, and whether this user was denied the listing."""
    found: set[UnfinishedUpload] = set()
    for asked in (prefix, ""):  # MinIO finds them only without a prefix
        try:
            for upload in store.entries(Listing.UPLOADS, asked):
                if upload.key.startswith(prefix) and upload.id:
                    found.add((upload.key, upload.id))
        except StoreError as error:
            if error.status not in (*NOT_OFFERED, 404, 429, 503):
                raise
            return found, asked == prefix and error.status == 403
    return found, False


def abort(store: Store, uploads: Iterable[UnfinishedUpload]) -> int:
    """Returns how many still existed. Its error names those that remain."""
    left = dict(enumerate(sorted(uploads)))
    if not left:
        return 0
    aborted = 0
    try:
        for reply in store.delete_each(list(left.values()), "uploadId"):
            if reply.status != 404:
                reply.check("s3:AbortMultipartUpload")
                aborted += 1
            del left[reply.number]
    except StoreError as error:
        named = (f"{redact(name)} of {key}" for key, name in islice(left.values(), _MOST_NAMED))
        more = f" and {len(left) - _MOST_NAMED:,} more" if len(left) > _MOST_NAMED else ""
        error.cause = f"can't abort the unfinished upload {', '.join(named)}{more}: {error.cause}"
        raise
    return aborted
