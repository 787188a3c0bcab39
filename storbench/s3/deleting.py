"""Emptying a prefix, whichever ways to delete the store offers to this user."""

from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from typing import Any

from botocore.exceptions import BotoCoreError, ClientError

from storbench.s3.paging import MAX_PAGES, EndlessListing
from storbench.s3.store import Store, patiently, status_of

NOT_OFFERED = (400, 403, 405, 501)  # by this store, or to this user
VERSION_RIGHTS = "s3:ListBucketVersions or s3:DeleteObjectVersion"
_MOST_ROUNDS_IN_VAIN = 3
_BATCH = 1000

Entry = dict[str, str]  # a Key, and perhaps a VersionId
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
        if error.operation_name == "ListObjectVersions":
            return _delete_all(store, objects)
        if any(entry["VersionId"] != "null" for entry in islice(versions(), _BATCH)):
            raise
        removed = _delete_all(store, objects)
        if any(versions()):
            raise
        return removed
    return removed + _delete_all(store, objects)


def _versions(store: Store, prefix: str, wanted: KeyFilter) -> Iterator[Entry]:
    for entry in store.entries("list_object_versions", prefix):
        if wanted(entry["Key"]):
            yield {"Key": entry["Key"], "VersionId": entry.get("VersionId") or "null"}


def _objects(store: Store, prefix: str, wanted: KeyFilter) -> Iterator[Entry]:
    return ({"Key": stored.key} for stored in store.listing(prefix) if wanted(stored.key))


def delete(store: Store, batch: list[Entry]) -> list[Any]:
    """Returns the errors. Raises VersionsRemain if a plain delete only added a delete marker."""
    is_plain = "VersionId" not in batch[0]
    request: Any = {"Objects": batch, "Quiet": not is_plain}
    reply: Any
    try:
        reply = patiently(partial(store.client.delete_objects, Bucket=store.bucket, Delete=request))
    except ClientError as error:
        # Some stores have no batch delete, and XML can't hold every key.
        if status_of(error) not in (400, 405, 501):
            raise
        one = partial(store.client.delete_object, Bucket=store.bucket)
        reply = {"Deleted": [patiently(partial(one, **entry)) for entry in request["Objects"]]}
    if is_plain and any(entry.get("DeleteMarker") for entry in reply.get("Deleted", ())):
        raise VersionsRemain
    errors: list[Any] = reply.get("Errors", [])
    return errors


def _delete_all(store: Store, listing: Callable[[], Iterator[Entry]]) -> int:
    """Lists until nothing is left, which also catches a put that landed late."""
    removed = 0
    tries: Counter[int] = Counter()
    while batch := list(islice(listing(), _BATCH)):
        errors = delete(store, batch)
        identity = hash(repr(batch))
        tries[identity] += 1
        if tries[identity] == 1:
            removed += len(batch) - len(errors)
        elif tries[identity] > _MOST_ROUNDS_IN_VAIN:
            raise _not_deleted(batch, errors)
        if len(tries) > MAX_PAGES:
            raise EndlessListing(why="new keys appear as fast as they are deleted")
    return removed


def _not_deleted(batch: list[Entry], errors: list[Any]) -> ClientError:
    first = errors[0] if errors else {"Code": "NotDeleted", "Message": batch[0]["Key"]}
    status = 403 if first.get("Code") == "AccessDenied" else 200
    response: Any = {"Error": first, "ResponseMetadata": {"HTTPStatusCode": status}}
    return ClientError(response, "DeleteObjects")


def unfinished_uploads(store: Store, prefix: str) -> tuple[set[tuple[str, str]], bool]:
    """Their keys and ids, and whether this user was denied the listing."""
    found: set[tuple[str, str]] = set()
    for asked in (prefix, ""):  # MinIO finds them only without a prefix
        try:
            for upload in store.entries("list_multipart_uploads", asked):
                if upload["Key"].startswith(prefix) and upload.get("UploadId"):
                    found.add((upload["Key"], upload["UploadId"]))
        except ClientError as error:
            if status_of(error) not in (*NOT_OFFERED, 404, 429, 503):
                raise
            return found, asked == prefix and status_of(error) == 403
    return found, False


def abort(store: Store, key: str, upload_id: str) -> bool:
    """Returns whether the upload still existed."""
    call = partial(store.client.abort_multipart_upload, Bucket=store.bucket, Key=key)
    try:
        patiently(partial(call, UploadId=upload_id))
    except ClientError as error:
        if status_of(error) != 404:
            raise
        return False
    return True
