"""Requests that the engine makes for Python, outside any measurement, and their raw replies."""

import io
import math
import struct
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from http import HTTPStatus
from typing import Any, NamedTuple
from xml.etree import ElementTree

from botocore.exceptions import ClientError

from storbench.base.errors import Refused
from storbench.runner.engine import abort_and_wait
from storbench.s3.access import Access
from storbench.s3.engine import S3Engine
from storbench.s3.errors import EndlessListing, NoReply, NotS3
from storbench.s3.traffic import Traffic
from storbench.workloads.s3 import S3

_RETRIES = 6  # for a busy store: 3 to 6 s in all
_MOST_AT_ONCE = 4
_PHRASES = {status.value: status.phrase for status in HTTPStatus}
_POLL_SECONDS = 0.01
_FRAME = struct.Struct("5Q")  # as sb_manage_report in csrc/s3/manage.c writes it


def _local_name(element: ElementTree.Element) -> str:
    return element.tag.rpartition("}")[2]


class Reply(NamedTuple):
    status: int
    fault: str  # its kind, or empty for a success
    detail: str
    headers: dict[str, str]  # by lower-case name
    body: bytes

    def root(self) -> ElementTree.Element:
        try:
            return ElementTree.fromstring(self.body.strip() or b"<empty/>")
        except (ElementTree.ParseError, ValueError, LookupError):
            raise NotS3 from None

    def elements(self) -> list[tuple[str, dict[str, str]]]:
        """The root's children by name, each with its own children's text, or its text under ""."""
        return [
            (_local_name(e), {_local_name(c): c.text or "" for c in e} or {"": e.text or ""})
            for e in self.root()
        ]

    def check(self, operation: str) -> None:
        """Raise a failure as boto3 would, so that callers handle one family of errors."""
        if self.fault[:1].isdigit():
            raise ClientError(self._as_refusal(), operation)
        if self.fault == "endless":
            raise EndlessListing(why=self.detail)
        if self.fault == "bad reply":
            raise NotS3
        if self.fault:
            raise NoReply(kind=self.fault, detail=self.detail)

    def _as_refusal(self) -> Any:
        error = {"Code": str(self.status), "Message": _PHRASES.get(self.status, "")}
        with suppress(NotS3):
            error |= {name: fields.get("", "") for name, fields in self.elements()}
        metadata = {"HTTPStatusCode": self.status, "HTTPHeaders": self.headers}
        return {"Error": error, "ResponseMetadata": metadata}


class _Exchange(S3Engine):
    """What the engine emits is left for `replies`."""

    def _collect(self) -> None:
        pass

    def replies(self) -> Iterator[Reply]:
        frames = io.BytesIO(self.run.collect())
        while numbers := frames.read(_FRAME.size):
            status, *sizes = _FRAME.unpack(numbers)
            *texts, body = map(frames.read, sizes)
            fault, detail, head = (text.decode(errors="replace") for text in texts)
            lines = (line.partition(":") for line in head.split("\n"))
            headers = {name.lower(): value.strip() for name, _, value in lines}
            yield Reply(status, fault, detail, headers, body)


def request(access: Access, traffic: Traffic, endpoint: int = 0) -> Iterator[Reply]:
    """Each reply as it comes, after any retries. Closing the iterator ends the requests."""
    requests = math.ceil(traffic.objects / (traffic.batch or 1))
    workload = S3(
        f"s3://{access.bucket}",
        concurrency=min(requests, _MOST_AT_ONCE),
        threads=1,
        timeout=access.workload.timeout,
    )
    traffic = replace(traffic, untimed=True, retries=_RETRIES)
    exchange = _Exchange(workload, access, traffic, None, endpoint)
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
