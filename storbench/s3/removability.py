"""Whether what a run writes could be removed again. A store that won't say is trusted."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial

from storbench.base.errors import Refused
from storbench.s3.deleting import VERSION_RIGHTS, VersionsRemain, delete
from storbench.s3.errors import Refusal, StoreError
from storbench.s3.lease import ABSENT, lease_key
from storbench.s3.store import Store, Version
from storbench.s3.traffic import Listing

REMEDY = (
    "use another key or bucket. `storbench s3` can also read existing objects with --existing, or "
    "leave its new ones with --keep"
)


def _refusal(cause: str) -> Refused:
    return Refused(f"{cause}, so what the run writes could not be removed; {REMEDY}")


def check_removable(store: Store, prefix: str, has_uploads: bool) -> bool:
    """Refuse, by requests that leave nothing. Returns whether versions may be hidden from us."""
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


def try_plain_delete(store: Store, prefix: str) -> None:
    """Raises VersionsRemain if deleting an absent key leaves a delete marker, as it does on AWS."""
    if _may_not_delete(store, Version(prefix + ABSENT)):
        raise _refusal(f"these credentials may not delete in {store.bucket} (s3:DeleteObject)")


def check_nothing_is_hidden(store: Store, prefix: str) -> None:
    """Before cleaning up after another process, where an empty listing would prove nothing."""
    if _is_denied(partial(store.check_listing, Listing.VERSIONS, prefix)):
        if _says_it_is_versioned(store) or _has_versions(store, lease_key(prefix)):
            raise VersionsRemain
        delete(store, [Version(prefix + ABSENT)])


def check_bucket_removable(store: Store) -> None:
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
