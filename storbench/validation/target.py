"""What is validated: a bucket by URL or by mc alias, or a server, which gets a bucket of ours."""

import re
from contextlib import ExitStack, closing
from datetime import datetime
from typing import Any, NamedTuple

from storbench.base.errors import Refused
from storbench.s3.access import Aliases
from storbench.s3.cleanup import new_name
from storbench.s3.errors import Refusal, StoreError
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
        if "endpoint_url" in options:
            raise Refused("the URL already gives endpoint_url; leave it out, or use s3://BUCKET")
        options, place = {**options, "endpoint_url": server[1]}, server[2]
    else:
        aliases = stack.enter_context(Aliases())
        if not (remote := aliases.find(url)):
            raise Refused(
                f"that is not s3://BUCKET, a server's URL or an mc alias; {aliases.hint()}"
            )
        url = f"{remote.alias}/{remote.place or new_name()}"
        return aliases.resolve(S3(url, **options)), not remote.place
    return S3(f"s3://{place or new_name()}", **options), not place


def list_buckets(store: Store) -> list[Bucket] | None:
    """None if this key may not."""
    try:
        listed = store.list_buckets().root().findall("{*}Buckets/{*}Bucket")
    except StoreError as error:
        if error.status not in (403, 404, 405, 501):
            raise
        return None
    return [Bucket(e.findtext("{*}Name", ""), _time(e.findtext("{*}CreationDate"))) for e in listed]


def _time(text: str | None) -> datetime | None:
    try:
        return datetime.fromisoformat(text or "")
    except ValueError:
        return None


def with_server_region(workload: S3) -> S3:
    """With no bucket to ask, only a refusal tells which region a server wants."""
    with closing(open_store(workload)) as store, store.refusing():
        try:
            store.list_buckets()
        except Refusal as error:
            return workload.replace(region=error.region or workload.region)
    return workload
