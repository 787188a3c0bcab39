"""Requests that the engine makes for Python, outside any measurement, and their raw replies."""

import io
import math
import struct
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple
from xml.etree import ElementTree

from storbench.base.errors import Refused
from storbench.runner.engine import abort_and_wait
from storbench.s3.access import Access
from storbench.s3.engine import S3Engine
from storbench.s3.errors import NotS3, Refusal, StoreError, TooLarge, excerpt
from storbench.s3.traffic import Traffic
from storbench.workloads.s3 import S3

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
        if not self.fault[0].isdigit():
            raise (TooLarge if self.fault == "too large" else StoreError)(cause, self.remedy)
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


class _Exchange(S3Engine):
    """What the engine emits is left for `replies`."""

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


def request(access: Access, traffic: Traffic, endpoint: int = 0) -> Iterator[Reply]:
    """Each reply as it comes, after any retries. Closing the iterator ends the requests."""
    requests = math.ceil(traffic.objects / (traffic.batch or 1))
    workload = S3(
        f"s3://{access.workload.location.bucket}",
        concurrency=min(requests, _BATCHES_AT_ONCE if traffic.batch else _REQUESTS_AT_ONCE),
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
