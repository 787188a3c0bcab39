"""A small S3 server in memory that misbehaves on demand. It serves only to inject faults.

beds/providers.py has its profiles, which behave as AWS, Google Cloud Storage and R2 document.
"""

import hashlib
import socket
import struct
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, quote, unquote
from xml.etree import ElementTree

from beds.access import unchecked_env

BUCKET = "faulty"


def xml(root, **fields):
    inner = "".join(f"<{name}>{value}</{name}>" for name, value in fields.items())
    return f'<?xml version="1.0"?>\n<{root}>{inner}</{root}>'.encode()


def etag(body):
    return f'"{hashlib.sha1(body).hexdigest()[:32]}"'


class Exchange(BaseHTTPRequestHandler):
    """One request. A fault answers it with `reply`, `error`, `reset` or `stall`, or calls `serve`.

    `step` is get, put, head, delete, list, create, part, complete or abort, or else bucket.
    Any request for a run's lease is the step lease, so that faults meant for a load spare it.
    """

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def handle(self):
        with suppress(OSError):
            super().handle()

    def dispatch(self):
        path, _, query = self.path.partition("?")
        self.query = dict(parse_qsl(query, keep_blank_values=True))
        self.key = self.find_key(unquote(path))
        size = int(self.headers.get("Content-Length", 0))
        self.body = self.rfile.read(size)
        if len(self.body) < size:
            return self.reset()
        self.is_native = self.headers.get("User-Agent") == "storbench"
        self.step = self.name_step()
        if self.is_native:
            self.server.seen.append((self.step, self.path, self.headers))
        (self.server.choose_fault(self) or type(self).serve)(self)

    do_GET = do_PUT = do_HEAD = do_POST = do_DELETE = dispatch

    def find_key(self, path):
        return path.removeprefix(f"/{BUCKET}").removeprefix("/")

    def name_step(self):
        if not self.key:
            return "list" if "list-type" in self.query else "bucket"
        if self.key.endswith(".lease"):
            return "lease"
        if "uploadId" in self.query:
            return {"PUT": "part", "POST": "complete", "DELETE": "abort"}[self.command]
        return "create" if "uploads" in self.query else self.command.lower()

    def reply(self, status, body=b"", **headers):
        self.send_response(status)
        for name, value in {"Content_Length": len(body), **headers}.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def error(self, status, code, **fields):
        self.reply(status, xml("Error", Code=code, Message="as arranged", **fields))

    def reset(self):
        self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.close_connection = True

    def stall(self):
        self.server.over.wait()
        self.reset()

    def send_for_ever(self, start, piece, pause=0):
        """Raw bytes: `start`, and then `piece` again and again."""
        self.wfile.write(start)
        while not self.server.over.wait(pause):
            self.wfile.write(piece)
        self.reset()

    def serve(self):
        getattr(self, f"serve_{self.step}")()

    def serve_get(self, body=None):
        body = self.server.objects.get(self.key) if body is None else body
        if body is None:
            return self.error(404, "NoSuchKey")
        if "Range" not in self.headers:
            return self.reply(200, body, ETag=etag(body))
        first, last = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
        where = f"bytes {first}-{last}/{len(body)}"
        self.reply(206, body[first : last + 1], ETag=etag(body), Content_Range=where)

    serve_head = serve_get

    def serve_put(self):
        self.server.objects[self.key] = self.body
        self.reply(200, ETag=etag(self.body))

    def serve_delete(self):
        self.server.objects.pop(self.key, None)
        self.reply(204)

    def serve_lease(self):
        getattr(self, f"serve_{self.command.lower()}")()

    def serve_create(self):
        name = f"id+/{next(self.server.numbers)}"
        self.server.uploads[name] = {}
        self.reply(200, xml("InitiateMultipartUploadResult", UploadId=name))

    def serve_part(self):
        self.server.uploads.get(self.query["uploadId"], {})[self.query["partNumber"]] = self.body
        self.reply(200, ETag=etag(self.body))

    def serve_complete(self):
        parts = self.server.uploads.pop(self.query["uploadId"])
        numbers = ElementTree.fromstring(self.body).iterfind(".//{*}PartNumber")
        self.server.objects[self.key] = b"".join(parts[number.text] for number in numbers)
        self.reply(200, xml("CompleteMultipartUploadResult", Key=quote(self.key)))

    def serve_abort(self):
        self.server.uploads.pop(self.query["uploadId"], None)
        self.reply(204)

    def serve_list(self):
        entries = "".join(
            f"<Contents><Key>{quote(key)}</Key><Size>{len(body)}</Size>"
            f"<ETag>{etag(body)}</ETag></Contents>"
            for key, body in sorted(self.server.objects.copy().items())
            if key.startswith(self.query.get("prefix", ""))
        )
        head = "<EncodingType>url</EncodingType><IsTruncated>false</IsTruncated>"
        self.reply(200, f"<ListBucketResult>{head}{entries}</ListBucketResult>".encode())

    def serve_bucket(self):
        if "delete" in self.query:
            for key in ElementTree.fromstring(self.body).iterfind(".//{*}Key"):
                self.server.objects.pop(key.text, None)
            return self.reply(200, xml("DeleteResult"))
        return self.error(501, "NotImplemented") if self.query else self.reply(200)


class FaultyStore(ThreadingHTTPServer):
    request_queue_size = 128
    bucket = BUCKET
    url = f"s3://{BUCKET}"

    def __init__(self, exchange=Exchange):
        super().__init__(("127.0.0.1", 0), exchange)
        self.endpoint_url = f"http://127.0.0.1:{self.server_port}"
        self.objects, self.uploads = {}, {}
        self.seen = []  # the step, target and headers of each request from the engine
        self.numbers = iter(range(10**9))
        self.over = threading.Event()
        self._faults = []

    @property
    def env(self):
        return unchecked_env(self.endpoint_url)

    def inject(self, step, fault, turns=range(10**9), any_client=False):
        """Give `fault` the engine's requests of this step whose turn, from 0, is in `turns`."""
        self._faults.append((step, fault, turns, any_client, iter(range(10**9))))

    def choose_fault(self, exchange):
        for step, fault, turns, any_client, turn in self._faults:
            applies = step == exchange.step and (any_client or exchange.is_native)
            if applies and next(turn) in turns:
                return fault
        return None

    def count(self, step):
        return sum(seen[0] == step for seen in self.seen)

    def die(self):
        """Stop listening, and drop each connection at its next request."""
        self.choose_fault = lambda exchange: Exchange.reset
        self.over.set()
        self.shutdown()
        self.server_close()

    def shutdown_request(self, request):
        self.close_request(request)  # a shutdown would send FIN ahead of a reset


@contextmanager
def faulty_store(profile=FaultyStore, **settings):
    server = profile(**settings)
    threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
    try:
        yield server
    finally:
        server.die()
