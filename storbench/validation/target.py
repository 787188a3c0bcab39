"""What is validated: a bucket by URL or by mc alias, or a server, which gets a bucket of ours."""

import re
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from datetime import datetime
from typing import Any, NamedTuple

from botocore.exceptions import ClientError

from storbench.base.errors import Refused
from storbench.base.progress import Progress
from storbench.s3.aliases import Aliases
from storbench.s3.cleanup import claim, new_name
from storbench.s3.errors import STORE_ERRORS, explain, status_of, with_retries
from storbench.s3.store import Store, open_store
from storbench.workloads.s3 import S3


class Bucket(NamedTuple):
    name: str
    created: datetime | None


def resolve(url: str, options: dict[str, Any], stack: ExitStack) -> tuple[S3, bool]:
    """The workload that reaches it, and whether its bucket is still to be made."""
    if not isinstance(url, str):
        raise Refused(f"a {type(url).__name__} is not valid here; give s3://BUCKET or an mc alias")
    if url.lower().startswith("s3://"):
        place = url[len("s3://") :]
    elif server := re.fullmatch(r"(?is)(https?://(?:.*@)?[^/]*)/?(.*)", url):
        _refuse_given(options, "endpoint_url")
        options, place = {**options, "endpoint_url": server[1]}, server[2]
    else:
        aliases = stack.enter_context(Aliases())
        if not (remote := aliases.find(url)):
            raise Refused(
                f"that is not s3://BUCKET, a server's URL or an mc alias; {aliases.hint()}"
            )
        _refuse_given(options, "endpoint_url", "credentials", "profile")
        options, place = {**remote.options, **options}, remote.place
    return S3(f"s3://{place or new_name()}", **options), not place


def _refuse_given(options: dict[str, Any], *names: str) -> None:
    if repeated := options.keys() & names:
        name = min(repeated)
        raise Refused(f"the URL or alias already gives {name}; leave it out, or use s3://BUCKET")


def list_buckets(store: Store) -> list[Bucket] | None:
    """None if this key may not."""
    try:
        listed = with_retries(store.client.list_buckets).get("Buckets", [])
    except ClientError as error:
        if status_of(error) not in (403, 404, 405, 501):
            raise
        return None
    return [Bucket(entry["Name"], entry.get("CreationDate")) for entry in listed]


def with_server_region(workload: S3) -> S3:
    """With no bucket to ask, only a refusal tells which region a server wants."""
    with closing(open_store(workload)) as store, store.refusing():
        try:
            with_retries(store.client.list_buckets)
        except ClientError as error:
            region = error.response.get("Error", {}).get("Region")
            return workload.replace(region=region or workload.region)
    return workload


@contextmanager
def scratch_bucket(workload: S3) -> Iterator[None]:
    with (
        closing(open_store(workload)) as store,
        claim(store, "", Progress(), owns_bucket=True) as journal,
    ):
        where: Any = {"CreateBucketConfiguration": {"LocationConstraint": store.region}}
        try:
            store.client.create_bucket(
                Bucket=store.bucket, **({} if store.region == "us-east-1" else where)
            )
        except STORE_ERRORS as error:
            if status_of(error) // 100 == 4 or status_of(error) == 501:  # it surely made none
                journal.discard()
            raise Refused(
                f"no bucket was named, and {store.endpoints[0]} would not make one: "
                f"{explain(error)}, or name a bucket that exists"
            ) from None
        yield
