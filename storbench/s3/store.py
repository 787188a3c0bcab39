"""A bucket that has been reached, and the engine's untimed requests to it."""

import copy
import io
import math
import struct
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from functools import lru_cache
from http import HTTPStatus
from typing import Any, NamedTuple
from urllib.parse import unquote_plus
from xml.etree import ElementTree

from storbench.base.errors import Refused
from storbench.runner.engine import abort_and_wait
from storbench.s3.access import Access
from storbench.s3.engine import CustomRequest, Listing, NamedObject, Numbered, S3Engine, Traffic
from storbench.s3.errors import (
    EndlessListing,
    NotS3,
    Refusal,
    StoreError,
    Throttled,
    TooLarge,
    excerpt,
)
from storbench.workloads.address import Header, Scope, parse_region
from storbench.workloads.object_sizes import MAX_OBJECT_SIZE
from storbench.workloads.s3 import S3, StoreWorkload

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
_RETRIES = 6  # for a busy store: 3 to 6 s in all
_BATCHES_AT_ONCE = 4
_REQUESTS_AT_ONCE = 16
_CAUSES = {  # for the kinds in csrc/s3/fault.c that don't speak for themselves
    "timeout": "no answer in time",
    "tls": "TLS failed",
    "connect": "the connection failed",
    "reset": "the connection broke",
    "endless": "the listing never ends",
}
_POLL_SECONDS = 0.01
_LONGEST_PROBED = 1000  # bytes, which leaves room within the 1,024 of a key
_FRAME = struct.Struct("7Q")  # as sb_manage_report in csrc/s3/manage.c writes it


class Reply(NamedTuple):
    number: int  # of the name that it is for
    status: int
    fault: str  # its kind, or empty for a success
    detail: str
    remedy: str
    headers: dict[str, str]  # by lower-case name
    body: bytes

    def root(self) -> ElementTree.Element:
        try:
            return ElementTree.fromstring(self.body.strip() or b"<empty/>")
        except (ElementTree.ParseError, ValueError, LookupError):
            raise NotS3 from None

    def check(self, right: str = "") -> None:
        """Raise its fault. `right` is what a custom request needs; the engine knows the others'."""
        if not self.fault:
            return
        if self.fault == "bad reply":
            raise NotS3
        cause = _CAUSES.get(self.fault) or excerpt(self.fault)
        if self.detail:
            cause += f" ({excerpt(self.detail)})"
        if self.fault == "too large":
            raise TooLarge(cause, self.remedy)
        if not self.fault[0].isdigit():  # only an HTTP status starts with a digit
            raise StoreError(cause, self.remedy)
        error = Refusal(cause, self.remedy)
        error.status, error.headers = self.status, self.headers
        error.code = self.fault.partition(" ")[2]
        error.region = self.headers.get("x-amz-bucket-region")
        with suppress(NotS3):
            error.code = self.root().findtext("{*}Code", error.code)  # before its redaction
            error.region = error.region or self.root().findtext("{*}Region")
        if right and error.status == 403 and error.code in ("", "AccessDenied"):
            error.remedy += f": this needs {right}"
        raise error


class UntimedEngine(S3Engine):
    """An engine whose output is raw replies, which `replies` reads."""

    def _collect(self) -> None:
        pass

    def replies(self) -> Iterator[Reply]:
        frames = io.BytesIO(self.run.collect())
        while numbers := frames.read(_FRAME.size):
            number, status, *sizes = _FRAME.unpack(numbers)
            *texts, body = map(frames.read, sizes)
            fault, detail, remedy, head = (text.decode(errors="replace") for text in texts)
            lines = (line.partition(":") for line in head.split("\n"))
            headers = {name.lower(): value.strip() for name, _, value in lines}
            yield Reply(number, status, fault, detail, remedy, headers, body)


def _untimed(access: Access, traffic: Traffic, endpoint: int) -> UntimedEngine:
    requests = math.ceil(traffic.objects / (traffic.batch or 1))
    workload = S3(
        f"s3://{access.workload.location.bucket}",
        concurrency=min(requests, _BATCHES_AT_ONCE if traffic.batch else _REQUESTS_AT_ONCE),
        threads=1,
        timeout=access.workload.timeout,
    )
    return UntimedEngine(workload, access, replace(traffic, untimed=True), None, endpoint)


def _request(access: Access, traffic: Traffic, endpoint: int = 0) -> Iterator[Reply]:
    """Each reply as it comes, after any retries. Closing the iterator ends the requests."""
    exchange = _untimed(access, replace(traffic, retries=_RETRIES), endpoint)
    try:
        while not exchange.ready(_POLL_SECONDS):
            pass
        exchange.release(time.monotonic_ns())
        over = False
        while not over:
            over = exchange.wait(_POLL_SECONDS)
            yield from exchange.replies()
    finally:
        abort_and_wait(exchange)
    if failure := exchange.counts().failure:
        raise Refused(failure)


class Stored(NamedTuple):
    key: str
    size: int
    etag: str


class ListEntry(NamedTuple):
    """A line of a listing, as the store wrote it."""

    key: str
    size: str
    etag: str
    id: str  # of a version or an upload


class Version(NamedTuple):
    """A version to delete. Without an id, it stands for a plain delete of the key."""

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
            is_redirect = error.status <= 400 and error.region != self.region
            if endpoint or not (is_redirect and error.region):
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
        """Turn a StoreError into a refusal, for steps that only read."""
        try:
            yield
        except StoreError as error:
            where = endpoint or self.endpoints[0]
            refusal = Throttled if error.status in (429, 503) else Refused
            raise refusal(f"bucket {self.bucket} at {where}: {error}") from None

    def check_listing(self, listing: Listing, prefix: str, endpoint: int = 0) -> Reply:
        """Ask for the listing's first key, and raise any error."""
        traffic = replace(_listing_traffic(listing, prefix), page_size=1, first_page_only=True)
        (reply,) = _request(self, traffic, endpoint)
        reply.check()
        return reply

    def begins_with_object(self, prefix: str, endpoint: int = 0) -> bool:
        """Asks for one key. That is cheaper than abandoning a listing, which MinIO would finish."""
        entries = entries_of(self.check_listing(Listing.OBJECTS, prefix, endpoint), prefix)
        return any(not entry.key.endswith("/") for entry in entries)

    def entries(self, listing: Listing, prefix: str) -> Iterator[ListEntry]:
        """What the prefix holds, and nothing else, whatever the store sends."""
        last_entries: set[int] = set()
        idle_pages = 0
        last_news = time.monotonic()
        for reply in _request(self, _listing_traffic(listing, prefix)):
            reply.check()
            entries = entries_of(reply, prefix)
            yield from entries
            last = hash((entries[-1].key, entries[-1].id)) if entries else None
            if last is not None and last not in last_entries:
                last_entries.add(last)
                idle_pages = 0
                last_news = time.monotonic()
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
        (reply,) = _request(self, _named_traffic("head", [NamedObject(key, 0)], op_limit=1))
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
        names = [NamedObject(key, 0, version_id) for key, version_id in versions]
        errors, added_markers = [], False
        try:
            for reply in _request(self, _named_traffic("delete", names, batch=BATCH_SIZE)):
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
        names = [NamedObject(key, 0, target_id) for key, target_id in targets]
        custom = CustomRequest("DELETE", parameter, headers=self._common_headers)
        return _request(self, _named_traffic("delete", names, custom=custom))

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
        custom = CustomRequest(
            method, subresource, body, self._common_headers if headers is None else headers
        )
        traffic = _named_traffic("head", [NamedObject(key, 0)], op_limit=1, custom=custom)
        (reply,) = _request(self, traffic)
        reply.check(right)
        return reply

    def line_up(self, request: CustomRequest, key: str, endpoint: int) -> UntimedEngine:
        """One request with no retries, on a connection of its own. The caller releases it."""
        traffic = _named_traffic("head", [NamedObject(key, 0)], op_limit=1, custom=request)
        return _untimed(self, traffic, endpoint)

    def list_buckets(self) -> Reply:
        server = copy.copy(self)
        server.bucket, server.addressing = "", "path"
        return server.send("GET", right="s3:ListAllMyBuckets")

    @property
    def _common_headers(self) -> list[Header]:
        headers = self.workload.headers
        return [h for h in headers if h.scope == Scope.ANY_REQUEST and not h.hampers_lease]


def _named_traffic(op: str, names: Sequence[NamedObject], **options: Any) -> Traffic:
    return Traffic(mix={op: 1}, objects=len(names), sizes=[0], names=names, **options)


def _listing_traffic(listing: Listing, prefix: str) -> Traffic:
    options = {"listing": listing, "read": Numbered(prefix), "page_size": PAGE_SIZE}
    return _named_traffic("list", [NamedObject(prefix, 0)], op_limit=1, **options)


@lru_cache
def _field_tags(entry_tag: str) -> tuple[str, ...]:
    """The tags of an entry's fields, in its namespace. Empty for any other element."""
    space, brace, kind = entry_tag.rpartition("}")
    names = ("Key", "Size", "ETag", _ID_FIELDS[kind], _GOOGLE_ID) if kind in _ID_FIELDS else ()
    return tuple(space + brace + name for name in names)


def entries_of(page: Reply, prefix: str) -> list[ListEntry]:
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
                entries.append(ListEntry(key, size, etag, version or generation))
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


def _unused(prefix: str) -> str:
    """A prefix under it with no keys: MinIO sorts a whole directory to list even one of them."""
    return prefix if len(prefix.encode()) > _LONGEST_PROBED else f"{prefix}storbench-probe"


@contextmanager
def connect(workload: StoreWorkload, must_list: bool = True) -> Iterator[Store]:
    """The workload's bucket, reached. Raises Refused, with nothing touched."""
    with closing(open_store(workload)) as store:
        # A policy that allows `team/*` denies a listing of `team`.
        location = workload.location
        store.reach(location.directory if must_list else _unused(location.key), must_list)
        yield store
