"""Conditional writes for the models of beds/providers.py, and ways to get consistency wrong.

    store = conditional(provider(AWS), ChecksThenWrites)

Each fault is a subclass of `Conditional`. Some are wrong only through `second_endpoint`.
"""

import threading
import time
from contextlib import contextmanager

from beds.providers import ModelExchange, Refusal
from beds.proxy import meddling_proxy


class Conditional(ModelExchange):
    """If-None-Match and If-Match on puts, completions and deletes, as AWS documents them."""

    @property
    def is_raced(self):
        return "/consistency/" in self.key + self.query.get("prefix", "")

    @property
    def has_condition(self):
        return "If-Match" in self.headers or "If-None-Match" in self.headers

    @property
    def is_second(self):
        return "x-endpoint" in self.headers

    @property
    def current(self):
        found = self.server.live(self.server.buckets[self.bucket_name], self.key)
        return found if found and found.body is not None else None

    def check_condition(self):
        if "If-None-Match" in self.headers and self.current:
            raise Refusal(412, "PreconditionFailed")
        if "If-Match" in self.headers and not self.current:
            raise Refusal(404, "NoSuchKey")
        if "If-Match" in self.headers and self.headers["If-Match"] != self.current.etag:
            raise Refusal(412, "PreconditionFailed")

    def answer(self):
        if self.step in ("put", "complete", "delete"):
            self.check_condition()
        return super().answer()


def conditional(server, exchange=Conditional):
    server.RequestHandlerClass = exchange
    server.notes = {}  # for a fault's own state
    return server


@contextmanager
def second_endpoint(server):
    def mark(request, forward):
        request.headers["x-endpoint"] = "second"
        return forward(request)

    with meddling_proxy(server.endpoint_url, mark) as url:
        yield url


def ignoring(step, header):
    class Ignores(Conditional):
        def check_condition(self):
            if not (self.step == step and header in self.headers):
                super().check_condition()

    return Ignores


def answering(status, code, applies=lambda exchange: exchange.has_condition):
    class Answers(Conditional):
        def answer(self):
            if self.is_raced and applies(self):
                raise Refusal(status, code)
            return super().answer()

    return Answers


class ChecksThenWrites(Conditional):
    """It honours every condition, but lets other requests in before it writes."""

    def check_condition(self):
        super().check_condition()
        if self.has_condition:
            self.server.lock.release()
            time.sleep(0.05)
            self.server.lock.acquire()


class LocksEachEndpoint(ChecksThenWrites):
    """Atomic through either endpoint alone."""

    def serve(self):
        with self.server.notes.setdefault(self.is_second, threading.Lock()):
            super().serve()


class StoresLosers(Conditional):
    def check_condition(self):
        try:
            super().check_condition()
        except Refusal:
            self.answer_put()
            raise


class DropsWinners(Conditional):
    def answer_put(self):
        return (200, b"", {"ETag": '"0"'}) if self.has_condition else super().answer_put()


class OverwritesInPlace(Conditional):
    def answer_put(self):
        if self.is_raced and (old := self.current):
            half = len(self.body) // 2
            old.body = self.body[:half] + old.body[half:]
            self.server.lock.release()
            time.sleep(0.1)
            self.server.lock.acquire()
        return super().answer_put()


def caching(step, outcome):
    """The second endpoint repeats its first answer for a key, if that had this outcome."""

    class Caches(Conditional):
        def reply(self, status, body=b"", **headers):
            answer = status, body, headers
            if self.is_second and self.is_raced and self.step == step:
                is_there = b"<Contents>" in body if step == "list" else status == 200
                if outcome == ("there" if is_there else "missing"):
                    self.server.notes.setdefault(self.path, answer)
                answer = self.server.notes.get(self.path, answer)
            super().reply(answer[0], answer[1], **answer[2])

    return Caches


class KeepsHalfAPut(Conditional):
    def reset(self):
        if self.command == "PUT":
            self.server.add(self.key, self.body)
        super().reset()


class KeepsAbortedUploads(Conditional):
    def answer_abort(self):
        if upload := self.bucket.uploads.get(self.query["uploadId"]):
            self.server.add(self.key, b"".join(upload.parts.values()))
        return super().answer_abort()
