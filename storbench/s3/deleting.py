"""Emptying a prefix, whichever ways to delete the store offers to this user."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import Any

from botocore.exceptions import ClientError

from storbench.errors import Refused
from storbench.s3.store import STORE_ERRORS, Store, patiently, status_of

NOT_OFFERED = (400, 403, 405, 501)  # by this store, or to this user
_MOST_ROUNDS_IN_VAIN = 3
_BATCH = 1000

Entry = dict[str, str]  # a Key, and perhaps a VersionId


def check_removable(store: Store, prefix: str) -> None:
    """Refuse to fill a prefix that could not be emptied. A store that won't say is trusted."""
    remedy = (
        "so what the run writes could not be removed; use another bucket, "
        "or for a load, existing to only read or keep to leave its objects"
    )
    with suppress(*STORE_ERRORS):
        lock = store.client.get_object_lock_configuration(Bucket=store.bucket)
        if lock.get("ObjectLockConfiguration", {}).get("Rule", {}).get("DefaultRetention"):
            raise Refused(f"bucket {store.bucket} locks each new object, {remedy}")
    with suppress(*STORE_ERRORS):
        # By version first, since in a versioned bucket a plain delete leaves a marker.
        absent = {"Key": f"{prefix}absent"}
        if all(_is_denied(store, entry) for entry in ({**absent, "VersionId": "null"}, absent)):
            raise Refused(f"these credentials may not delete in bucket {store.bucket}, {remedy}")


def _is_denied(store: Store, entry: Entry) -> bool:
    try:
        return any(error.get("Code") == "AccessDenied" for error in _delete(store, [entry]))
    except ClientError as error:
        return status_of(error) == 403


def empty(store: Store, prefix: str) -> int:
    """By version where that is offered, since a plain delete may only hide an object."""
    try:
        removed = _delete_all(store, prefix, _versions)
    except ClientError as error:
        if status_of(error) not in NOT_OFFERED:
            raise
        removed = _delete_all(store, prefix, _objects)
        if error.operation_name != "ListObjectVersions" and any(_versions(store, prefix)):
            raise
        return removed
    return removed + _delete_all(store, prefix, _objects)


def _versions(store: Store, prefix: str) -> Iterator[Entry]:
    """A page may be empty and yet not be the last."""
    pages = store.client.get_paginator("list_object_versions")
    for page in pages.paginate(Bucket=store.bucket, Prefix=prefix):
        entries: list[Any] = [*page.get("Versions", ()), *page.get("DeleteMarkers", ())]
        for entry in entries:
            if entry["Key"].startswith(prefix):
                yield {"Key": entry["Key"], "VersionId": entry.get("VersionId") or "null"}


def _objects(store: Store, prefix: str) -> Iterator[Entry]:
    return ({"Key": stored.key} for stored in store.listing(prefix))


def _delete(store: Store, batch: list[Entry]) -> list[Any]:
    """Returns the errors. Some stores have no batch delete, and XML can't hold every key."""
    request: Any = {"Objects": batch, "Quiet": True}
    try:
        reply = patiently(partial(store.client.delete_objects, Bucket=store.bucket, Delete=request))
    except ClientError as error:
        if status_of(error) not in (400, 405, 501):
            raise
        for entry in request["Objects"]:
            patiently(partial(store.client.delete_object, Bucket=store.bucket, **entry))
        return []
    return reply.get("Errors", [])


def _delete_all(store: Store, prefix: str, listing: Callable[[Store, str], Iterator[Entry]]) -> int:
    """Lists until nothing is left, which also catches a put that landed late."""
    removed, in_vain = 0, 0
    last: list[Entry] = []
    while batch := patiently(lambda: list(islice(listing(store, prefix), _BATCH))):
        errors = _delete(store, batch)
        in_vain = in_vain + 1 if batch == last else 0
        if in_vain == _MOST_ROUNDS_IN_VAIN:
            first = errors[0] if errors else {"Code": "NotDeleted", "Message": batch[0]["Key"]}
            denied = first.get("Code") == "AccessDenied"
            refusal: Any = {
                "Error": first,
                "ResponseMetadata": {"HTTPStatusCode": 403 if denied else 200},
            }
            raise ClientError(refusal, "DeleteObjects")
        removed += 0 if batch == last else len(batch) - len(errors)
        last = batch
    return removed
