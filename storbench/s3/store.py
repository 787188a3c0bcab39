"""A bucket that has been reached, and the engine's untimed requests to it."""

import copy
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import lru_cache
from http import HTTPStatus
from typing import Any, NamedTuple
from urllib.parse import unquote_plus

from storbench.base.errors import Refused
from storbench.s3.access import Access
from storbench.s3.errors import EndlessListing, NotS3, StoreError, excerpt
from storbench.s3.traffic import Custom, Listing, Named, Numbered, Traffic
from storbench.s3.untimed import Reply, request
from storbench.workloads.address import parse_region
from storbench.workloads.headers import Header, Scope
from storbench.workloads.object_sizes import MAX_OBJECT_SIZE
from storbench.workloads.s3 import StoreWorkload

MAX_IDLE_PAGES = 1000  # S3 sends empty pages while it passes over delete markers
PAGE_SIZE = BATCH_SIZE = 1000
_TIMEOUTS_WHILE_IDLE = 5
_ID_FIELDS = {  # of each kind of entry
    "Contents": "VersionId",
    "Version": "VersionId",
    "DeleteMarker": "VersionId",
    "Upload": "UploadId",
}
_GOOGLE_ID = "Generation"  # Google Cloud Storage's name for a version's id


class Stored(NamedTuple):
    key: str
    size: int
    etag: str


class Entry(NamedTuple):
    """A line of a listing, as the store wrote it."""

    key: str
    size: str
    etag: str
    id: str  # of a version or an upload


class Version(NamedTuple):
    """What to delete. Without an id, that is the object as a plain delete would."""

    key: str
    id: str = ""


def _as_stored(key: str, size: str, etag: str) -> Stored:
    """From what a store said, which may be anything."""
    if not (size.isdecimal() and len(size) < 20 and int(size) <= MAX_OBJECT_SIZE):
        raise NotS3
    return Stored(key, int(size), etag)


class Store(Access):
    def reach(self, prefix: str, must_list: bool) -> None:
        """Settle the region, and refuse an endpoint, bucket or key that does not work."""
        for number, url in enumerate(self.endpoints):
            with self.refusing(url):
                try:
                    self.probe(prefix, number)
                except StoreError as error:
                    if must_list or error.code != "AccessDenied":
                        raise

    def probe(self, prefix: str, endpoint: int = 0) -> None:
        """List one key, in the region that the store asks for."""
        try:
            self.check_listing(Listing.OBJECTS, prefix, endpoint)
        except StoreError as error:
            if endpoint or error.status > 400 or not error.region or error.region == self.region:
                raise
            self._move_to(error.region)
            self.check_listing(Listing.OBJECTS, prefix)

    def _move_to(self, region: str) -> None:
        """The name came from the server, and will reach the result."""
        try:
            self.region = parse_region(region if excerpt(region) == region else "")
        except Refused:
            raise Refused(
                f"bucket {self.bucket} names no usable region; check the endpoint"
            ) from None

    @contextmanager
    def refusing(self, endpoint: str | None = None) -> Iterator[None]:
        """For steps that only read."""
        try:
            yield
        except StoreError as error:
            where = endpoint or self.endpoints[0]
            raise Refused(f"bucket {self.bucket} at {where}: {error}") from None

    def check_listing(self, listing: Listing, prefix: str, endpoint: int = 0) -> Reply:
        """Ask for one key of it, and raise what that raises."""
        traffic = replace(_listing_traffic(listing, prefix), page_size=1, first_page_only=True)
        (reply,) = request(self, traffic, endpoint)
        reply.check()
        return reply

    def begins_with_object(self, prefix: str, endpoint: int = 0) -> bool:
        """Cheaper than a listing that is given up, whose walk MinIO goes on with."""
        entries = _entries_of(self.check_listing(Listing.OBJECTS, prefix, endpoint), prefix)
        return any(not entry.key.endswith("/") for entry in entries)

    def entries(self, listing: Listing, prefix: str) -> Iterator[Entry]:
        """What the prefix holds, and nothing else, whatever the store sends."""
        last_entries: set[int] = set()
        idle_pages, last_news = 0, time.monotonic()
        for reply in request(self, _listing_traffic(listing, prefix)):
            reply.check()
            entries = _entries_of(reply, prefix)
            yield from entries
            if entries and (last := hash((entries[-1].key, entries[-1].id))) not in last_entries:
                last_entries.add(last)
                idle_pages, last_news = 0, time.monotonic()
                continue
            idle_pages += 1
            too_long = time.monotonic() - last_news > _TIMEOUTS_WHILE_IDLE * self.workload.timeout
            if idle_pages > MAX_IDLE_PAGES or (too_long and idle_pages > 1):
                raise EndlessListing(f"{idle_pages:,} pages in a row held nothing new")

    def listing(self, prefix: str) -> Iterator[Stored]:
        for key, size, etag, _ in self.entries(Listing.OBJECTS, prefix):
            yield _as_stored(key, size, etag)

    def is_directory(self, key: str) -> bool:
        """Whether objects lie under it, as far as this user may know."""
        try:
            return any(self.listing(f"{key}/"))
        except StoreError as error:
            if error.code != "AccessDenied":
                raise
            return False

    def find(self, key: str) -> Stored | None:
        """The object with exactly this key, if there is one."""
        if not key or key.endswith("/"):
            return None
        (reply,) = request(self, _named_traffic("head", [Named(key, 0)], op_limit=1))
        if reply.status == HTTPStatus.NOT_FOUND:
            return None
        reply.check()
        return _as_stored(
            key, reply.headers.get("content-length", ""), reply.headers.get("etag", "")
        )

    def delete(self, versions: Sequence[Version]) -> tuple[list[dict[str, str]], bool]:
        """Returns the store's errors for single keys, and whether it added delete markers."""
        if any("\0" in key + version_id for key, version_id in versions):
            raise NotS3
        names = [Named(key, 0, version_id) for key, version_id in versions]
        errors, added_markers = [], False
        try:
            for reply in request(self, _named_traffic("delete", names, batch=BATCH_SIZE)):
                reply.check()
                for outcome in reply.root():
                    if code := outcome.findtext("{*}Code"):
                        errors.append({"Code": code, "Message": outcome.findtext("{*}Message", "")})
                    added_markers |= outcome.findtext("{*}DeleteMarker") == "true"
        except StoreError as error:
            # Some stores have no batch delete, and XML can't hold every key.
            if error.status not in (400, 405, 501):
                raise
            for reply in self.delete_each(versions, "versionId" if versions[0].id else ""):
                if reply.fault not in ("404", "404 NoSuchKey", "404 NoSuchVersion"):
                    reply.check("s3:DeleteObject")  # else an earlier batch removed it
                added_markers |= reply.headers.get("x-amz-delete-marker") == "true"
        return errors, added_markers and not versions[0].id

    def delete_each(self, targets: Sequence[tuple[str, str]], parameter: str) -> Iterator[Reply]:
        """A DELETE for each key, with its id as that parameter of the query."""
        names = [Named(key, 0, target_id) for key, target_id in targets]
        custom = Custom("DELETE", parameter, headers=self._common_headers)
        return request(self, _named_traffic("delete", names, custom=custom))

    def send(
        self,
        method: str,
        key: str = "",
        *,
        right: str = "",
        subresource: str = "",
        body: bytes = b"",
        headers: Sequence[Header] | None = None,
    ) -> Reply:
        """One request for an object, or with no key for the bucket. A denial names `right`."""
        custom = Custom(
            method, subresource, body, self._common_headers if headers is None else headers
        )
        traffic = _named_traffic("head", [Named(key, 0)], op_limit=1, custom=custom)
        (reply,) = request(self, traffic)
        reply.check(right)
        return reply

    def list_buckets(self) -> Reply:
        server = copy.copy(self)
        server.bucket, server.addressing = "", "path"
        return server.send("GET", right="s3:ListAllMyBuckets")

    @property
    def _common_headers(self) -> list[Header]:
        headers = self.workload.headers
        return [h for h in headers if h.scope == Scope.ANY_REQUEST and not h.hampers_lease]


def _named_traffic(op: str, names: Sequence[Named], **options: Any) -> Traffic:
    return Traffic(mix={op: 1}, objects=len(names), sizes=[0], names=names, **options)


def _listing_traffic(listing: Listing, prefix: str) -> Traffic:
    options = {"listing": listing, "read": Numbered(prefix), "page_size": PAGE_SIZE}
    return _named_traffic("list", [Named(prefix, 0)], op_limit=1, **options)


@lru_cache
def _field_tags(entry_tag: str) -> tuple[str, ...]:
    """In the entry's namespace. Empty for what is not an entry."""
    space, brace, kind = entry_tag.rpartition("}")
    names = ("Key", "Size", "ETag", _ID_FIELDS[kind], _GOOGLE_ID) if kind in _ID_FIELDS else ()
    return tuple(space + brace + name for name in names)


def _entries_of(page: Reply, prefix: str) -> list[Entry]:
    root = page.root()
    is_encoded = root.findtext("{*}EncodingType") == "url"
    entries = []
    for element in root:
        if tags := _field_tags(element.tag):
            key, size, etag, version, generation = (element.findtext(tag, "") for tag in tags)
            if not key:
                raise NotS3
            if is_encoded and ("%" in key or "+" in key):
                key = unquote_plus(key)
            if key.startswith(prefix):
                entries.append(Entry(key, size, etag, version or generation))
    return entries


def open_store(workload: StoreWorkload, is_aws: bool = False) -> Store:
    """Raises Refused for settings or credentials that can't be used. The caller closes it."""
    try:
        return Store(workload, is_aws)
    except Refused:
        raise
    except Exception as error:  # botocore uses its settings unchecked, so anything can be raised
        raise Refused(
            f"the AWS settings or credentials are malformed ({excerpt(error)}); check the AWS_ "
            "variables, the profile and what its credential_process prints"
        ) from None


@contextmanager
def connect(workload: StoreWorkload, must_list: bool = True) -> Iterator[Store]:
    """The workload's bucket, reached. Raises Refused, with nothing touched."""
    with closing(open_store(workload)) as store:
        # A policy that allows `team/*` denies a listing of `team`.
        store.reach(workload.location.directory if must_list else workload.location.key, must_list)
        yield store
