"""Making a bucket for a run, and removing it afterwards."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

from storbench.base.errors import Refused
from storbench.base.progress import Progress
from storbench.s3.cleanup import claim
from storbench.s3.errors import StoreError
from storbench.s3.store import Store, open_store
from storbench.workloads.s3 import S3

_CONFIGURATION = (
    '<CreateBucketConfiguration xmlns="http://s3.amazonaws.com/doc/2006-03-01/">'
    "<LocationConstraint>{region}</LocationConstraint></CreateBucketConfiguration>"
)


def _create(store: Store) -> None:
    where = "" if store.region == "us-east-1" else _CONFIGURATION.format(region=store.region)
    store.send("PUT", body=where.encode(), right="s3:CreateBucket")


@contextmanager
def _temporary(store: Store) -> Iterator[None]:
    with claim(store, "", Progress(), owns_bucket=True) as journal:
        try:
            _create(store)
        except StoreError as error:
            if error.status // 100 == 4 or error.status == 501:  # it surely made none
                journal.discard()
            _refuse_unless_it_exists(store, error)
        yield


def _refuse_unless_it_exists(store: Store, error: StoreError) -> None:
    """A run beside this one may have made it meanwhile. Then it is that run's."""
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
    with closing(open_store(workload)) as store, _temporary(store):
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
                _create(store)
            except StoreError as error:
                _refuse_unless_it_exists(store, error)
            yield
        else:
            with _temporary(store):
                yield
