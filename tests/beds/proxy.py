"""A proxy in front of a real store, which lets a test change what passes."""

import http.client
import threading
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit


@dataclass
class Message:
    """A request, or with a `status` a reply. Header names are in lower case."""

    body: bytes = b""
    headers: dict = field(default_factory=dict)
    status: int = 0
    method: str = ""
    target: str = ""


def refusal(status, code):
    return Message(f"<Error><Code>{code}</Code><Message>no</Message></Error>".encode(), {}, status)


def with_old_leases(request, forward):
    """Each lease was last renewed long ago, so `clean` need not wait for its run."""
    reply = forward(request)
    if request.target.endswith(".lease"):
        reply.headers["last-modified"] = "Wed, 01 Jan 2020 00:00:00 GMT"
    return reply


def flip_one_bit(body):
    middle = len(body) // 2
    return body[:middle] + bytes([body[middle] ^ 1]) + body[middle + 1 :]


def _lowered(headers):
    return {name.lower(): value for name, value in headers.items()}


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(ConnectionError):
            super().handle()

    def relay(self):
        length = int(self.headers.get("Content-Length", 0))
        request = Message(
            self.rfile.read(length), _lowered(self.headers), 0, self.command, self.path
        )
        reply = self.server.meddle(request, self.forward) if len(request.body) == length else None
        if reply is None:
            self.close_connection = True
            return
        reply.headers.pop("transfer-encoding", None)
        declared = int(reply.headers.setdefault("content-length", len(reply.body)))
        self.send_response_only(reply.status)
        for name, value in reply.headers.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(reply.body)
            self.close_connection |= declared != len(reply.body)

    do_GET = do_PUT = do_POST = do_HEAD = do_DELETE = relay

    def forward(self, request):
        """With its Host header, so that the signature holds."""
        with closing(http.client.HTTPConnection(self.server.store, timeout=60)) as connection:
            connection.request(request.method, request.target, request.body, request.headers)
            reply = connection.getresponse()
            return Message(reply.read(), _lowered(reply.headers), reply.status)

    def log_message(self, *args):
        pass


class _Server(ThreadingHTTPServer):
    request_queue_size = 128


@contextmanager
def meddling_proxy(endpoint_url, meddle):
    """Gives its own URL. `meddle(request, forward)` returns the reply, or None to hang up."""
    with _Server(("127.0.0.1", 0), _Handler) as server:
        server.store, server.meddle = urlsplit(endpoint_url).netloc, meddle
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
