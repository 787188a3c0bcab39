"""Whether what a run writes could be removed again. A store that won't say is trusted."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial

from botocore.exceptions import ClientError

from storbench.base.errors import Refused
from storbench.s3.deleting import VERSION_RIGHTS, VersionsRemain, abort, delete
from storbench.s3.errors import STORE_ERRORS, code_of, status_of, with_retries
from storbench.s3.lease import lease_key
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
    bucket, absent = store.bucket, f"{prefix}absent"
    with suppress(*STORE_ERRORS):
        if locks_new_objects(store):
            raise _refusal(f"bucket {bucket} locks each new object")
        if has_uploads and _is_denied(partial(abort, store, absent, "absent")):
            raise _refusal(f"these credentials lack s3:AbortMultipartUpload in bucket {bucket}")
        if not _lacks_version_rights(store, prefix):
            return False
        if _says_it_is_versioned(store):
            raise _refusal(f"bucket {bucket} keeps versions and this key lacks {VERSION_RIGHTS}")
        return True
    return False


def try_plain_delete(store: Store, prefix: str) -> None:
    """Raises VersionsRemain if deleting an absent key leaves a delete marker, as it does on AWS."""
    if _may_not_delete(store, Version(f"{prefix}absent")):
        raise _refusal(f"these credentials may not delete in {store.bucket} (s3:DeleteObject)")


def check_nothing_is_hidden(store: Store, prefix: str) -> None:
    """Before cleaning up after another process, where an empty listing would prove nothing."""
    if _is_denied(partial(store.check_listing, Listing.VERSIONS, prefix)):
        if _says_it_is_versioned(store) or _has_versions(store, lease_key(prefix)):
            raise VersionsRemain
        delete(store, [Version(f"{prefix}absent")])


def check_bucket_removable(store: Store) -> None:
    """For a bucket that does not exist yet."""
    with suppress(*STORE_ERRORS):
        if _is_denied(partial(store.client.delete_bucket, Bucket=store.bucket)):
            raise Refused(
                "no bucket was named, and these credentials may not delete a temporary one; "
                "name a bucket that exists"
            )


def locks_new_objects(store: Store) -> bool:
    with suppress(ClientError):
        lock = store.client.get_object_lock_configuration(Bucket=store.bucket)
        return bool(lock.get("ObjectLockConfiguration", {}).get("Rule", {}).get("DefaultRetention"))
    return False


def _says_it_is_versioned(store: Store) -> bool:
    """Suspended versioning too: a delete then still leaves a delete marker."""
    with suppress(ClientError):
        status = store.client.get_bucket_versioning(Bucket=store.bucket).get("Status")
        return status in ("Enabled", "Suspended")
    return False


def _has_versions(store: Store, key: str) -> bool:
    """HEAD shows the latest version or delete marker even to a key that may not list them."""
    try:
        reply = with_retries(partial(store.client.head_object, Bucket=store.bucket, Key=key))
    except ClientError as error:
        return "x-amz-delete-marker" in error.response["ResponseMetadata"]["HTTPHeaders"]
    return reply.get("VersionId", "null") != "null"


def _lacks_version_rights(store: Store, prefix: str) -> bool:
    if _is_denied(partial(store.check_listing, Listing.VERSIONS, prefix)):
        return True
    return _may_not_delete(store, Version(f"{prefix}absent", "null"))


def _may_not_delete(store: Store, entry: Version) -> bool:
    try:
        return any(error.get("Code") == "AccessDenied" for error in delete(store, [entry]))
    except ClientError as error:
        return status_of(error) == 403


def _is_denied(call: Callable[[], object]) -> bool:
    try:
        call()
    except ClientError as error:
        return code_of(error) == "AccessDenied"
    return False
