"""An alias's bucket, looked into without botocore, which takes longer to load than many a copy.

Only plain answers are read here. Anything else is asked again through the usual Store, which
finds the region, rides out a busy server and explains a refusal.
"""

import hashlib
import http.client
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import cached_property, partial
from types import SimpleNamespace
from typing import Any
from urllib.parse import unquote_plus
from xml.etree import ElementTree

from storbench import _engine
from storbench.s3.address import Credentials
from storbench.s3.paging import PageLimit
from storbench.s3.replies import LimitedConnection, ReplyTooLarge, limited
from storbench.s3.store import (
    CONNECT_SECONDS,
    NotS3,
    Store,
    Stored,
    as_stored,
    connect,
    trusted_certificates,
)
from storbench.s3.transfer import Transfer

_NO_BODY = hashlib.sha256().hexdigest()


class _Unusual(Exception):
    pass


class AliasStore(Store):
    def __init__(self, workload: Transfer) -> None:
        self._workload = workload
        self._stack = ExitStack()
        self.bucket, self.profile, self.timeout = workload.location.bucket, None, workload.timeout
        self.region = workload.region or "us-east-1"
        known: Any = SimpleNamespace(
            endpoints=workload.endpoints,
            addressing=workload.addressing,
            ca_bundle=workload.ca_bundle,
        )
        self.settings = known
        self.addressing = self._choose_addressing()
        self._route = self.routes[0]
        secure = self._route.origin.startswith("https")
        self.ca_bundle = trusted_certificates(workload.ca_bundle) if secure else ""

    @cached_property
    def usual(self) -> Store:
        return self._stack.enter_context(connect(self._workload, must_list=False))

    @property
    def client(self) -> Any:  # type: ignore[override]
        return self.usual.client

    @cached_property
    def _connection(self) -> http.client.HTTPConnection:
        host, timeout = self._route.host, min(self.timeout, CONNECT_SECONDS)
        if not self.ca_bundle:
            return self._stack.enter_context(closing(LimitedConnection(host, None, timeout)))
        import ssl

        context = ssl.create_default_context(cafile=self.ca_bundle)
        secure = limited(http.client.HTTPSConnection)
        connection: http.client.HTTPConnection = secure(host, timeout=timeout, context=context)
        return self._stack.enter_context(closing(connection))

    def close(self) -> None:
        self._stack.close()

    def frozen_credentials(self) -> Credentials:
        credentials: Credentials = self._workload.credentials
        return credentials

    def answers(self) -> bool:
        try:
            self._page(self._workload.location.key, {"max-keys": "1"})
        except _Unusual:
            return False
        return True

    def find(self, key: str) -> Stored | None:
        if not key or key.endswith("/"):
            return None
        try:
            reply, _ = self._ask("HEAD", f"{self._route.bucket_path}/{key}", {}, (200, 404))
            size, etag = reply.getheader("Content-Length", ""), reply.getheader("ETag", "")
            return as_stored(key, int(size), etag) if reply.status == 200 else None
        except (_Unusual, NotS3, ValueError):
            return self.usual.find(key)

    def listing(self, prefix: str) -> Iterator[Stored]:
        given: set[str] = set()
        token, limit = "", PageLimit(self.timeout)
        try:
            while True:
                page, after = self._page(prefix, {"continuation-token": token} if token else {})
                yield from page
                given.update(stored.key for stored in page)
                if after is None:
                    return
                if after in ("", token):
                    raise _Unusual
                limit.check([stored.key for stored in page], after)
                token = after
        except _Unusual:
            yield from (stored for stored in self.usual.listing(prefix) if stored.key not in given)

    def _page(self, prefix: str, more: dict[str, str]) -> tuple[list[Stored], str | None]:
        """Its objects, and where the listing goes on if it does."""
        query = {"list-type": "2", "encoding-type": "url", "prefix": prefix, **more}
        _, body = self._ask("GET", self._route.bucket_path or "/", query, (200,))
        try:
            root = ElementTree.fromstring(body)
            encoded = root.findtext("{*}EncodingType") == "url"
            page = [_stored(entry, encoded) for entry in root.iterfind("{*}Contents")]
        except (ElementTree.ParseError, NotS3, ValueError):
            raise _Unusual from None
        if (truncated := root.findtext("{*}IsTruncated")) not in ("true", "false"):
            raise _Unusual
        after = root.findtext("{*}NextContinuationToken", "") if truncated == "true" else None
        return [stored for stored in page if stored.key.startswith(prefix)], after

    def _ask(
        self, method: str, path: str, query: dict[str, str], expected: tuple[int, ...]
    ) -> tuple[http.client.HTTPResponse, bytes]:
        who, now = self.frozen_credentials(), int(time.time())
        headers = {
            "host": self._route.host,
            "x-amz-content-sha256": _NO_BODY,
            "x-amz-date": time.strftime("%Y%m%dT%H%M%SZ", time.gmtime(now)),
            **({"x-amz-security-token": who.token} if who.token else {}),
        }
        request = (method, path, tuple(query.items()), tuple(headers.items()), _NO_BODY)
        target, signature = _engine.sign(who.key, who.secret, self.region, "s3", now, *request)
        try:
            self._connection.request(method, target, None, {**headers, "authorization": signature})
            reply = self._connection.getresponse()
            body = b"".join(iter(partial(reply.read, 2**16), b""))
        except (OSError, ValueError, http.client.HTTPException, ReplyTooLarge):
            self._connection.close()
            raise _Unusual from None
        if reply.status not in expected:
            raise _Unusual
        return reply, body


def _stored(entry: ElementTree.Element, encoded: bool) -> Stored:
    key, size, etag = (entry.findtext("{*}" + name, "") for name in ("Key", "Size", "ETag"))
    return as_stored(unquote_plus(key, errors="strict") if encoded else key, int(size), etag)


@contextmanager
def reach(workload: Transfer) -> Iterator[Store]:
    """As `connect`, for a workload that an alias gave its endpoint and credentials."""
    with closing(AliasStore(workload)) as store:
        yield store if workload.client == "native" and store.answers() else store.usual
