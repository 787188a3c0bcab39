"""Emptying a prefix, whichever ways to delete the store offers to this user."""

from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from typing import Any

from botocore.exceptions import BotoCoreError, ClientError

from storbench.s3.errors import EndlessListing, status_of, with_retries
from storbench.s3.store import Store, Version
from storbench.s3.traffic import Listing

NOT_OFFERED = (400, 403, 405, 501)  # by this store, or to this user
VERSION_RIGHTS = "s3:ListBucketVersions or s3:DeleteObjectVersion"
MAX_ROUNDS = 10_000
_MOST_ROUNDS_IN_VAIN = 3
_KEYS_PER_ROUND = 10_000

KeyFilter = Callable[[str], object]


class VersionsRemain(BotoCoreError):
    fmt = f"the bucket keeps versions and this key lacks {VERSION_RIGHTS}; use a key with both"


def empty(store: Store, prefix: str, wanted: KeyFilter = bool) -> int:
    """Remove the `wanted` keys, and return how many objects and versions that was.

    By version where that is offered, since a plain delete may only hide an object.
    """
    versions = partial(_versions, store, prefix, wanted)
    objects = partial(_objects, store, prefix, wanted)
    try:
        removed = _delete_all(store, versions)
    except ClientError as error:
        if status_of(error) not in NOT_OFFERED:
            raise
        if error.operation_name == Listing.VERSIONS.name:
            return _delete_all(store, objects)
        if any(version.id != "null" for version in islice(versions(), _KEYS_PER_ROUND)):
            raise
        removed = _delete_all(store, objects)
        if any(versions()):
            raise
        return removed
    return removed + _delete_all(store, objects)


def _versions(store: Store, prefix: str, wanted: KeyFilter) -> Iterator[Version]:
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
            raise EndlessListing(why="new keys appear as fast as they are deleted")
    return removed


def _not_deleted(batch: list[Version], errors: list[dict[str, str]]) -> ClientError:
    first = errors[0] if errors else {"Code": "NotDeleted", "Message": batch[0].key}
    status = 403 if first.get("Code") == "AccessDenied" else 200
    response: Any = {"Error": first, "ResponseMetadata": {"HTTPStatusCode": status}}
    return ClientError(response, "DeleteObjects")


def unfinished_uploads(store: Store, prefix: str) -> tuple[set[tuple[str, str]], bool]:
    """Their keys and ids, and whether this user was denied the listing."""
    found: set[tuple[str, str]] = set()
    for asked in (prefix, ""):  # MinIO finds them only without a prefix
        try:
            for upload in store.entries(Listing.UPLOADS, asked):
                if upload.key.startswith(prefix) and upload.id:
                    found.add((upload.key, upload.id))
        except ClientError as error:
            if status_of(error) not in (*NOT_OFFERED, 404, 429, 503):
                raise
            return found, asked == prefix and status_of(error) == 403
    return found, False


def abort(store: Store, key: str, upload_id: str) -> bool:
    """Returns whether the upload still existed."""
    call = partial(store.client.abort_multipart_upload, Bucket=store.bucket, Key=key)
    try:
        with_retries(partial(call, UploadId=upload_id))
    except ClientError as error:
        if status_of(error) != 404:
            raise
        return False
    return True
