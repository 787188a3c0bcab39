"""Limits on the size and duration of a reply, for boto3.

Its timeout applies to each read, so a server that keeps sending could hold it for ever. botocore
has no public way to its connections, but lets a handler of `before-send` send a request. Ours uses
botocore's classes of connection, on a pool of its own.
"""

import http.client
import io
import time
from typing import Any
from urllib.parse import urlsplit

import urllib3
from botocore import exceptions
from botocore.awsrequest import AWSHTTPConnectionPool, AWSHTTPSConnectionPool, AWSResponse
from botocore.httpsession import create_urllib3_context, get_cert_path
from urllib3.exceptions import HTTPError, NewConnectionError, ProtocolError, SSLError

MAX_REPLY_BYTES = 16 * 2**20  # several times a page of 1,000 keys of the greatest length
MAX_ERROR_BYTES = 2**20
_TIMEOUTS_PER_REPLY = 2
_TIMEOUTS_PER_COMPLETION = 10  # S3 sends blanks for as long as it takes to join an upload's parts
_SLOWEST_RATE = 64 * 2**10  # bytes per second; a reply that is faster earns more time
_BLOCK_SIZE = 128 * 2**10  # in which botocore sends a body
_KINDS: list[tuple[type[Exception] | tuple[type[Exception], ...], str]] = [
    (NewConnectionError, "connect"),  # which urllib3 derives from its timeout
    ((urllib3.exceptions.TimeoutError, exceptions.ReadTimeoutError), "timeout"),
    (SSLError, "tls"),
    (exceptions.IncompleteReadError, "short body"),
    ((ProtocolError, exceptions.ResponseStreamingError), "reset"),
    ((HTTPError, exceptions.BotoCoreError), "bad reply"),
]


def kind_of(error: Exception) -> str:
    """The engine's name for a failure of boto3 that is not a refusal by the store."""
    cause = getattr(error, "kwargs", {}).get("error", error)  # botocore wraps what urllib3 raises
    if "IncompleteRead" in str(cause):
        return "short body"
    for family, kind in _KINDS:
        if isinstance(cause, family):
            return kind
    return "client" if cause is error else "bad reply"


class ReplyTooLarge(exceptions.BotoCoreError):
    fmt = "the reply is over {mebibytes} MiB; check the endpoint"


class Observer:
    """Hears what a client's connections do, on the thread that uses them."""

    def connecting(self) -> None:
        pass

    def received(self, size: int) -> None:
        pass

    def replied(self, response: Any) -> None:
        """The head of a reply has arrived, as urllib3 gives it."""


class _Reader(io.RawIOBase):
    """One reply, headers included."""

    def __init__(self, raw: io.RawIOBase, seconds: float, observer: Observer) -> None:
        self._observer = observer
        self.max_bytes: int | None = MAX_REPLY_BYTES  # None lifts both limits
        self._raw = raw
        self._deadline = time.monotonic() + seconds
        self._received = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int | None:
        if self.max_bytes is not None:
            self.check_size(self._received)
            if time.monotonic() > self._deadline + self._received / _SLOWEST_RATE:
                raise TimeoutError("the reply is too slow")
        size = self._raw.readinto(buffer)
        self._received += size or 0
        self._observer.received(size or 0)
        return size

    def check_size(self, size: int) -> None:
        if self.max_bytes is not None and size > self.max_bytes:
            raise ReplyTooLarge(mebibytes=self.max_bytes // 2**20)

    def fileno(self) -> int:
        return self._raw.fileno()

    def close(self) -> None:
        self._raw.close()
        super().close()


class _Socket:
    """Every reply is read through `makefile`, botocore's wait for 100 Continue included."""

    def __init__(self, sock: Any, connection: "LimitedConnection") -> None:
        self._sock, self._connection = sock, connection
        self.sendall, self.settimeout, self.fileno = sock.sendall, sock.settimeout, sock.fileno

    def __getattr__(self, name: str) -> Any:
        return getattr(self._sock, name)

    def makefile(self, mode: str, buffering: int = -1) -> io.IOBase:
        seconds = self._sock.gettimeout() * self._connection.timeouts_per_reply
        reader = _Reader(self._sock.makefile(mode, 0), seconds, self._connection.observer)
        self._connection.reader = reader
        return io.BufferedReader(reader) if buffering else reader


class LimitedConnection(http.client.HTTPConnection):
    """It must have a timeout, from which the time limit follows."""

    streams_objects = False  # if so, the caller reads and limits an object's body itself
    observer: Observer
    timeouts_per_reply: int
    reader: _Reader

    def connect(self) -> None:
        self.observer.connecting()
        super().connect()
        self.sock = _Socket(self.sock, self)
        self.is_verified = True  # so that urllib3 does not warn when `insecure` was asked for

    def putrequest(self, method: str, url: str, *args: Any, **options: Any) -> None:
        self._wants_body = method != "HEAD"
        self._streams = self.streams_objects and method == "GET" and "?" not in url
        completes = method == "POST" and "?uploadId=" in url
        self.timeouts_per_reply = _TIMEOUTS_PER_COMPLETION if completes else _TIMEOUTS_PER_REPLY
        super().putrequest(method, url, *args, **options)

    def getresponse(self) -> http.client.HTTPResponse:
        response = super().getresponse()
        self.observer.replied(response)
        if response.status >= 300:
            self.reader.max_bytes = MAX_ERROR_BYTES
        elif self._streams:
            self.reader.max_bytes = None
        elif self._wants_body:  # reading a whole body allocates its declared length at once
            declared = response.headers.get("Content-Length", "")
            self.reader.check_size(int(declared[:20]) if declared.isdecimal() else 0)
        return response


class Sender:
    """Sends a new client's requests, with the limits. `verify` is as for the client.

    An `observer` reads and limits the body of an object itself.
    """

    def __init__(self, config: Any, verify: Any, observer: Observer | None) -> None:
        self.pools = urllib3.PoolManager(
            maxsize=config.max_pool_connections,
            timeout=urllib3.Timeout(connect=config.connect_timeout, read=config.read_timeout),
            ssl_context=create_urllib3_context(),
            cert_reqs="CERT_REQUIRED" if verify else "CERT_NONE",
            ca_certs=get_cert_path(verify) if verify else None,
            blocksize=_BLOCK_SIZE,
        )
        settings = {"streams_objects": observer is not None, "observer": observer or Observer()}
        self.pools.pool_classes_by_scheme = {
            "http": _limited(AWSHTTPConnectionPool, settings),
            "https": _limited(AWSHTTPSConnectionPool, settings),
        }

    def send(self, request: Any, **_: object) -> AWSResponse:
        url = urlsplit(request.url)
        try:
            raw: Any = self.pools.connection_from_url(request.url).urlopen(
                request.method,
                (url.path or "/") + (f"?{url.query}" if url.query else ""),
                request.body,
                request.headers,
                retries=False,
                assert_same_host=False,
                preload_content=False,
                decode_content=False,
                chunked=request.headers.get("Transfer-Encoding") in ("chunked", b"chunked"),
            )
            response = AWSResponse(request.url, raw.status, raw.headers, raw)
            if not request.stream_output or raw.status >= 300:
                response.content  # noqa: B018 - read now, so that botocore can retry a failure
        except HTTPError as error:
            raise exceptions.ConnectionError(error=error) from None
        return response


def _limited(pool: Any, settings: dict[str, object]) -> Any:
    connection = type(
        pool.ConnectionCls.__name__, (LimitedConnection, pool.ConnectionCls), settings
    )
    return type(pool.__name__, (pool,), {"ConnectionCls": connection})
