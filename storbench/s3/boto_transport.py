"""The external transport: threads that take the engine's requests and send them with boto3.

They use boto3 as its users do, with one client and a thread for each request in flight. Its
settings are the engine's: no retries, redirects, proxy or `Expect`, and no checksum unasked.
"""

import io
import os
import threading
import time
from contextlib import closing
from itertools import count
from typing import Any
from xml.etree import ElementTree

from botocore.exceptions import BotoCoreError

from storbench import _engine
from storbench.base.errors import Refused
from storbench.s3.access import Access
from storbench.s3.errors import excerpt
from storbench.s3.replies import Observer, kind_of
from storbench.workloads.s3 import CHECKSUMS, StoreWorkload

CHUNK = 256 * 2**10
_REPORT_SECONDS = 0.02

# enum sb_outcome in csrc/s3/transport.h
_OUTCOMES = (
    "replied",
    "timeout",
    "connect",
    "tls",
    "untrusted",
    "reset",
    "short body",
    "bad reply",
    "client",
)
# boto3's names for the engine's query parameters and headers. It adds the others itself.
_PARAMETERS: dict[str, tuple[str, type]] = {
    "content-md5": ("ContentMD5", str),
    "content-type": ("ContentType", str),
    "continuation-token": ("ContinuationToken", str),
    "if-match": ("IfMatch", str),
    "max-keys": ("MaxKeys", int),
    "partNumber": ("PartNumber", int),
    "prefix": ("Prefix", str),
    "range": ("Range", str),
    "uploadId": ("UploadId", str),
    "x-amz-checksum-algorithm": ("ChecksumAlgorithm", str),
    "x-amz-checksum-mode": ("ChecksumMode", str),
    "x-amz-checksum-type": ("ChecksumType", str),
    "x-amz-sdk-checksum-algorithm": ("ChecksumAlgorithm", str),
    **{f"x-amz-checksum-{kind}": (f"Checksum{kind.upper()}", str) for kind in CHECKSUMS},
}


class _Withdrawn(BotoCoreError):
    fmt = "the engine wants no more of this request"


class _Attempt(threading.local, Observer):
    """The request of the calling thread, for botocore's event handlers and connections."""

    def __init__(self, run: _engine.Run) -> None:
        self._run = run
        self.reset(0)

    def reset(self, ticket: int) -> None:
        self.ticket = ticket
        self.connections = 0
        self.head = b""
        self.body: Any = None
        self._unreported = 0
        self._next_report = time.monotonic() + _REPORT_SECONDS

    def connecting(self) -> None:
        self.connections += 1

    def replied(self, response: Any) -> None:
        lines = "".join([f"{name}: {value}\n" for name, value in response.headers.itermerged()])
        self.head = f"HTTP/1.1 {response.status}\n{lines}".encode("latin-1", "replace")

    def received(self, size: int) -> None:
        """boto3 returns only whole chunks, so the engine would take a slow reply for silence."""
        self._unreported += size
        if (now := time.monotonic()) < self._next_report:
            return
        if not self._run.report_progress(self.ticket, self._unreported):
            raise _Withdrawn
        self._unreported = 0
        self._next_report = now + _REPORT_SECONDS


class _Body(io.RawIOBase):
    """A request's body, which the engine generates as it is read, so memory stays bounded."""

    def __init__(self, run: _engine.Run, ticket: int, size: int) -> None:
        self._run, self._ticket, self._size = run, ticket, size
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET, /) -> int:
        origins = {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self._size}
        self._position = origins[whence] + offset
        return self._position

    def read(self, size: int = -1, /) -> bytes:
        left = self._size - self._position
        size = left if size < 0 else min(size, left)
        data = self._run.read_body(self._ticket, self._position, size) if size else b""
        if data is None:
            raise _Withdrawn
        self._position += size
        return data


def _leave_reply_to_engine(context: dict[str, Any], **_: object) -> None:
    """Follow no redirect, and check no checksum a second time."""
    context.setdefault("s3_redirect", {})["redirected"] = True
    context.get("checksum", {}).pop("response_algorithms", None)


class BotoTransport:
    """Its threads end with the run, and the last closes the clients."""

    def __init__(self, run: _engine.Run, access: Access, workload: StoreWorkload) -> None:
        self._run, self._workload, self._bucket = run, workload, access.bucket
        self._attempt = _Attempt(run)
        self._clients = [self._new_client(access, n) for n in range(len(access.endpoints))]
        self._numbers_ended = count(1)

    def start(self) -> None:
        try:
            for number in range(self._workload.concurrency):
                threading.Thread(target=self._serve, args=[number], daemon=True).start()
        except RuntimeError:
            raise Refused(
                "boto3 needs a thread for each request, and could not start enough; lower "
                "`concurrency`"
            ) from None

    def _new_client(self, access: Access, endpoint: int) -> Any:
        client = access.new_client(
            endpoint,
            self._attempt,
            max_pool_connections=self._workload.concurrency,
            s3={"payload_signing_enabled": self._workload.signed_payload},
        )
        client.meta.events.register("before-call.s3", _leave_reply_to_engine)
        client.meta.events.register("before-send.s3", self._begin)
        client.meta.events.register_first("before-parse.s3", self._keep_body)
        return client

    def _begin(self, request: Any, **_: object) -> None:
        request.headers.pop("Expect", None)
        if not self._run.begin_request(self._attempt.ticket):
            raise _Withdrawn

    def _keep_body(self, response_dict: dict[str, Any], **_: object) -> None:
        """Keep the raw body, since botocore goes on to change some replies."""
        self._attempt.body = response_dict["body"]

    def _serve(self, number: int) -> None:
        if cpus := self._workload.cpus:
            os.sched_setaffinity(0, [cpus[number % len(cpus)]])
        attempt = self._attempt
        while order := self._run.take_request():
            attempt.reset(order[0])
            try:
                self._send(*order)
                kind, said = "replied", ""
            except Exception as error:
                kind, said = _describe(error)
            self._run.finish_request(order[0], _OUTCOMES.index(kind), said, attempt.connections)
        if next(self._numbers_ended) == self._workload.concurrency:
            for client in self._clients:
                client.close()

    def _send(self, ticket: int, endpoint: int, body_size: int, words: bytes) -> None:
        operation, key, *pairs = words.decode(errors="replace").split("\0")
        parameters: dict[str, Any] = {"Bucket": self._bucket}
        if key:
            parameters["Key"] = key
        for name, value in zip(pairs[::2], pairs[1::2], strict=True):
            if name in _PARAMETERS:
                parameter, convert = _PARAMETERS[name]
                parameters[parameter] = convert(value)
        if operation in ("put_object", "upload_part"):
            parameters |= {"Body": _Body(self._run, ticket, body_size), "ContentLength": body_size}
        elif operation == "complete_multipart_upload":
            parameters["MultipartUpload"] = _parts(_Body(self._run, ticket, body_size).read())
        elif operation == "delete_objects":
            parameters["Delete"] = {"Objects": _records(_Body(self._run, ticket, body_size).read())}
        try:
            getattr(self._clients[endpoint], operation)(**parameters)
        except Exception:
            # The engine judges a reply, also one that botocore refuses or can't parse.
            if self._attempt.body is None:
                raise
        self._hand_over(ticket, self._attempt.head, self._attempt.body)

    def _hand_over(self, ticket: int, head: bytes, body: Any) -> None:
        if isinstance(body, bytes):
            self._write(ticket, head, body)
            return
        with closing(body):
            self._write(ticket, head, b"")
            while chunk := body.read(CHUNK):
                self._write(ticket, b"", chunk)

    def _write(self, ticket: int, head: bytes, body: bytes) -> None:
        if not self._run.write_reply(ticket, head, body):
            raise _Withdrawn


def _records(manifest: bytes) -> list[dict[str, Any]]:
    """Its elements have the names of boto3's parameters."""
    root = ElementTree.fromstring(manifest)
    return [{field.tag.rpartition("}")[2]: field.text for field in record} for record in root]


def _parts(manifest: bytes) -> dict[str, Any]:
    return {"Parts": [p | {"PartNumber": int(p["PartNumber"])} for p in _records(manifest)]}


def _describe(error: Exception) -> tuple[str, str]:
    kind = kind_of(error)
    if kind == "client":
        return kind, f"{type(error).__name__}: {excerpt(error)}"
    if kind == "tls" and "CERTIFICATE_VERIFY_FAILED" in str(error):
        kind = "untrusted"
    return kind, excerpt(error)
