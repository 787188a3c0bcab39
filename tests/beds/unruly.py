"""More faults for the `faulty` store: replies that crawl or never end, slow readers, and https."""

import itertools
import socket
import ssl
import threading
import time
from contextlib import contextmanager

from beds.faulty import Exchange, FaultyStore, xml
from storbench.minio import make_certificates


def send(head, pieces, gap=0.0):
    """A fault that writes `head`, then each of `pieces()`, with `gap` seconds before each."""

    def fault(exchange):
        exchange.close_connection = True
        exchange.wfile.write(head)
        for piece in pieces():
            if exchange.server.over.wait(gap):
                return
            exchange.wfile.write(piece)

    return fault


def for_ever(head, piece, gap=0.0):
    return send(head, lambda: itertools.repeat(piece), gap)


def pages_without_end(has_keys):
    numbers = itertools.count()

    def fault(exchange):
        number = next(numbers)
        entry = {"Contents": f"<Key>{number:012}</Key><Size>1</Size>"} if has_keys else {}
        page = xml("ListBucketResult", IsTruncated="true", NextContinuationToken=number, **entry)
        exchange.reply(200, page)

    return fault


class SlowReader:
    """Takes a request's body in pieces, with `gap` seconds before each."""

    def __init__(self, stream, piece, gap, over):
        self.stream, self.piece, self.gap, self.over = stream, piece, gap, over

    def read(self, size):
        body = b""
        while len(body) < size and not self.over.wait(self.gap):
            if not (more := self.stream.read(min(self.piece, size - len(body)))):
                break
            body += more
        return body

    def __getattr__(self, name):
        return getattr(self.stream, name)


def read_slowly(store, piece, gap):
    """From now on. A small receive buffer makes the reader's pace that of the link."""

    class Slow(Exchange):
        def setup(self):
            super().setup()
            self.rfile = SlowReader(self.rfile, piece, gap, store.over)

    store.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 8192)
    store.RequestHandlerClass = Slow


@contextmanager
def refusing_connections(store):
    """Meanwhile the store is down, as during a restart."""
    store.choose_fault = lambda exchange: Exchange.reset
    store.shutdown()
    store.socket.shutdown(socket.SHUT_RDWR)
    store.socket.close()
    store.socket = socket.socket()
    store.server_bind()  # so that nothing else takes the port
    try:
        yield
    finally:
        del store.choose_fault
        store.server_activate()
        threading.Thread(target=store.serve_forever, args=(0.02,), daemon=True).start()


@contextmanager
def https_store(directory, profile=FaultyStore):
    """A faulty store on https. `ca_bundle` is the CA to trust."""
    store = profile()
    store.ca_bundle = make_certificates(directory, "127.0.0.1")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(directory / "certs/public.crt", directory / "certs/private.key")
    store.socket = context.wrap_socket(store.socket, server_side=True)
    store.endpoint_url = store.endpoint_url.replace("http:", "https:")
    threading.Thread(target=store.serve_forever, args=(0.02,), daemon=True).start()
    try:
        yield store
    finally:
        store.die()


def wait_until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.01)
