"""Requests that race: each has its own engine and connection, and all start at one instant.

A write is never retried out of sight. What a reply means for it is one of the `Effect`s.
"""

import base64
import hashlib
import itertools
import math
import re
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

from storbench.linux.process import lift_descriptor_limit
from storbench.runner.context import SLICE
from storbench.runner.engine import abort_and_wait
from storbench.s3.engine import CustomRequest
from storbench.s3.errors import NotS3, excerpt, redact
from storbench.s3.journal import Journal
from storbench.s3.store import Reply, Store, UntimedEngine
from storbench.workloads.address import Header, Scope

TOTAL_SECONDS = 90.0  # after which no race starts
WRITERS = 8  # or two for each endpoint, if that is more
_SLOW_RACE = 1.0  # seconds; a store that makes writers queue for longer gets half as many
PAUSES = (0.05, 0.25, 1.1)  # the last repeats; Google and R2 take one write of a key in a second
_HEAD_START = 0.002  # for releasing every engine before the first one starts
_HANG_UP_SECONDS = 0.1  # after sending half a body
_GRACE_SECONDS = 0.3  # after Ctrl-C, for replies that tell the clean-up what it must remove
_FAILED_CONDITION = ("PreconditionFailed", "ConditionalRequestConflict")
_PASSING_TROUBLE = re.compile("Timeout|Expired|Skewed|SlowDown|Throttl|TooMany|Limit")

# `rejected` is for its condition, and `refused` for its kind. An `unknown` may have happened.
Effect: TypeAlias = Literal["done", "rejected", "refused", "missing", "unknown"]


class GaveUp(Exception):
    """The store gave no usable answer in the time allowed."""


class Condition(Header):
    scope = Scope.OBJECT_DATA  # which keeps it off the request that only connects


class Request(NamedTuple):
    method: str
    key: str  # empty for the bucket
    endpoint: int
    body: bytes = b""
    condition: Condition | None = None
    query: Sequence[tuple[str, str]] = ()
    delay: float = 0.0  # after the start of its race
    is_cut: bool = False  # it declares twice its body's length, and then hangs up

    @property
    def begins_upload(self) -> bool:
        return ("uploads", "") in self.query

    @property
    def upload_id(self) -> str:
        return dict(self.query).get("uploadId", "")

    @property
    def completes_upload(self) -> bool:
        return self.method == "POST" and bool(self.upload_id)

    @property
    def scope(self) -> Scope:
        if not self.key or self.method == "DELETE":
            return Scope.ANY_REQUEST
        is_new = self.begins_upload or (self.method == "PUT" and not self.upload_id)
        return Scope.NEW_OBJECT if is_new else Scope.OBJECT_DATA


@dataclass(eq=False)
class Sent:
    """A request, and what came of it."""

    request: Request
    reply: Reply
    at: float  # seconds since the first race
    took: float  # until its race had the replies up to this one

    @property
    def effect(self) -> Effect:
        status, code = self.reply.status, self.reply.fault.partition(" ")[2]
        if not self.reply.fault:
            is_whole = b"CompleteMultipartUploadResult" in self.reply.body
            return "done" if is_whole or not self.request.completes_upload else "unknown"
        # Completing an upload can fail after a status of 200.
        if status in (304, 409, 412) or code in _FAILED_CONDITION:
            return "rejected"
        if status == 404:
            return "missing"
        is_refusal = status in (400, 403, 405, 501) and not _PASSING_TROUBLE.search(code)
        return "refused" if is_refusal else "unknown"

    @property
    def answer(self) -> str:
        return excerpt(self.reply.fault or self.reply.status, 64)

    @property
    def etag(self) -> str:
        """Empty unless it can go into a header."""
        etag = self.reply.headers.get("etag", "")
        return etag if re.fullmatch("[ -~]{1,1024}", etag) else ""

    @property
    def new_upload_id(self) -> str:
        try:
            return self.reply.root().findtext("{*}UploadId", "")
        except NotS3:
            return ""


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:6]


def _no_reply(why: str) -> Reply:
    return Reply(0, 0, why, "", "", {}, b"")


class Racetrack:
    """Sends races to all of a store's endpoints, under a prefix that the run has claimed."""

    def __init__(self, store: Store, journal: Journal, prefix: str, check_seconds: float) -> None:
        self._store, self._journal, self._prefix = store, journal, prefix
        self._began = time.monotonic()
        self.check_seconds = check_seconds  # for which a check repeats
        self._keys = itertools.count()
        lift_descriptor_limit()  # each writer's engine takes several
        self._writers = max(WRITERS, 2 * len(store.endpoints))
        self._fewest_writers = self._writers // 2
        self.backoff_left = 0.0  # in seconds
        self.history: list[Sent] = []  # of the current round
        self.first_endpoint = 0  # of the current round

    @property
    def endpoints(self) -> list[int]:
        count = len(self._store.endpoints)
        return [(self.first_endpoint + number) % count for number in range(count)]

    @property
    def writers(self) -> list[int]:
        """The endpoint of each."""
        return list(itertools.islice(itertools.cycle(self.endpoints), self._writers))

    def new_key(self) -> str:
        return f"{self._prefix}{next(self._keys):05}"

    def tries(self) -> Iterator[None]:
        """Backs off between attempts. It never ends, but raises GaveUp."""
        for pause in itertools.chain([0], PAUSES, itertools.repeat(PAUSES[-1])):
            if pause > self.backoff_left:
                raise self.giving_up()
            self.backoff_left -= pause
            time.sleep(pause)
            yield

    def giving_up(self) -> GaveUp:
        """With the last answer that was of no use."""
        useless = [sent for sent in self.history if sent.effect == "unknown"]
        useless = useless or [sent for sent in self.history if sent.effect != "done"]
        return GaveUp(useless[-1].answer if useless else "out of time")

    def race(self, requests: Sequence[Request]) -> list[Sent]:
        if time.monotonic() - self._began > TOTAL_SECONDS:
            raise GaveUp("out of time")
        # Connecting first takes a request. Without it the connection is new, so nothing is resent.
        is_contested = len(requests) > 1 and any(request.body for request in requests)
        with ExitStack() as stack:
            engines = [self._line_up(each, is_contested or each.is_cut, stack) for each in requests]
            give_up = time.monotonic() + self._store.workload.timeout
            for engine in engines:
                while not engine.ready(SLICE):
                    if time.monotonic() > give_up:
                        engine.stop(True)
                        break
            return self._run(list(zip(requests, engines, strict=True)))

    def _line_up(self, request: Request, races: bool, stack: ExitStack) -> UntimedEngine:
        workload = self._store.workload
        headers = [
            header
            for header in workload.all_headers
            if header.scope <= request.scope and not header.name.startswith("if-")
        ]
        if request.condition:
            headers.append(request.condition)
        if request.is_cut:
            headers.append(Header("content-length", str(2 * len(request.body))))
        elif workload.checksum and request.method == "PUT":  # for a bucket that demands one
            digest = hashlib.md5(request.body, usedforsecurity=False).digest()
            headers.append(Header("content-md5", base64.b64encode(digest).decode()))
        custom = CustomRequest(request.method, "", request.body, headers, request.query, races)
        engine = self._store.line_up(custom, request.key, request.endpoint)
        stack.callback(abort_and_wait, engine)
        return engine

    def _run(self, entrants: list[tuple[Request, UntimedEngine]]) -> list[Sent]:
        start = time.monotonic() + _HEAD_START
        race: list[Sent] = []
        try:
            for request, engine in entrants:
                engine.release(round((start + request.delay) * 1e9))
            for request, engine in entrants:
                until = start + _HANG_UP_SECONDS if request.is_cut else math.inf
                race.append(self._finish(request, engine, start, until))
        finally:
            until = time.monotonic() + _GRACE_SECONDS
            for request, engine in entrants[len(race) :]:
                self._finish(request, engine, start, until)
        self.history += race
        if race[-1].took > _SLOW_RACE:
            self._writers = self._fewest_writers
        return race

    def _finish(self, request: Request, engine: UntimedEngine, start: float, until: float) -> Sent:
        while not (is_over := engine.wait(SLICE)) and time.monotonic() < until:
            pass
        if not is_over:
            engine.stop(True)
        reply = next(engine.replies(), _no_reply("connect" if is_over else "hung up"))
        sent = Sent(request, reply, start + request.delay - self._began, time.monotonic() - start)
        self._note(sent)
        return sent

    def _note(self, sent: Sent) -> None:
        """Tell the journal what the clean-up may have to remove."""
        request, reply = sent.request, sent.reply
        if request.begins_upload and sent.new_upload_id:
            self._journal.note_upload(request.key, sent.new_upload_id, True)
        elif request.completes_upload and sent.effect == "done":
            self._journal.note_upload(request.key, request.upload_id, False)
        is_write = request.method in ("PUT", "POST") and not request.is_cut
        if is_write and not reply.status and reply.fault != "connect":
            self._journal.note_unanswered(request.key, creates_upload=False)

    def insist(self, requests: Sequence[Request], *accepted: Effect) -> list[Sent]:
        """For requests that are harmless to repeat: each goes again until it is answered."""
        answered: dict[int, Sent] = {}
        tries = self.tries()
        while waiting := [n for n in range(len(requests)) if n not in answered]:
            next(tries)
            for number, sent in zip(
                waiting, self.race([requests[n] for n in waiting]), strict=True
            ):
                if sent.effect in ("done", *accepted):
                    answered[number] = sent
                elif sent.effect == "refused":
                    raise GaveUp(sent.answer)
        return [answered[number] for number in range(len(requests))]

    def describe(self, sent: Sent) -> str:
        """One line of evidence. It has no header but the condition, and so no secret."""
        request, reply = sent.request, sent.reply
        query = "&".join(f"{name}={value}" for name, value in request.query)
        if request.upload_id:  # they are long, and look like signatures
            query = query.replace(request.upload_id, _digest(request.upload_id.encode()))
        target = (f"{request.key}?{query}" if query else request.key).replace(self._prefix, "")
        words = [f"{sent.at:.3f} s:", request.method, target]
        if len(self._store.endpoints) > 1:
            words.append(f"at {self._store.endpoints[request.endpoint]}")
        if request.condition:
            words.append(f"{request.condition.name.title()}: {request.condition.value}")
        if request.method == "PUT":
            words.append("half a body" if request.is_cut else f"body {_digest(request.body)}")
        words += ["->", sent.answer]
        if request.method == "GET" and request.key and not reply.fault:
            words.append(f"body {_digest(reply.body)} of {len(reply.body):,} bytes")
        return redact(" ".join(words))[:500]
