"""The consistency checks. Each function is one round, on new keys, and raises what it finds.

Every body is random, so no ETag repeats and a read tells whose write it got. A write that was
throttled or lost may have happened, or may yet, so it is never evidence against the store.
"""

import os
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Literal, NamedTuple, TypeAlias
from xml.sax.saxutils import escape

from msgspec import Struct

from storbench.base.units import plural
from storbench.s3.errors import NotS3
from storbench.s3.journal import Journal
from storbench.s3.store import Store, entries_of
from storbench.validation.racing import Condition, Effect, GaveUp, Racetrack, Request, Sent

CHECK_SECONDS = 1.5  # after which a check starts no further round, unless `duration` is less
_FEW_ROUNDS = 3  # a check has three times as long to reach these, or one for each endpoint
BACKOFF_SECONDS = 8.0  # in all, for one check; halved after each check that gives up
_LEAST_BACKOFF = 3.0
_SETTLING_SECONDS = 0.2  # for the store to notice that a client has hung up
_SMALL, _LARGE = 2**12, 2**19
_INCREMENTS = 8  # in a round of the counter
_MOST_EVIDENCE = 4
_IF_ABSENT = Condition("if-none-match", "*")

Consistency: TypeAlias = Literal["holds", "unsupported", "violated", "untested"]


class ConsistencyRow(Struct, frozen=True):
    check: str
    verdict: Consistency
    seen: str
    decides: bool = True  # the first line and the exit status
    requests: tuple[str, ...] = ()  # that show a violation


class Violation(Exception):
    def __init__(self, what: str, *evidence: Sent) -> None:
        super().__init__(what)
        self.evidence = evidence


class Unsupported(Exception):
    """The store refuses the condition, which loses nothing."""


class NoUploads(Exception):
    """The store takes no multipart upload, so there is no completion to get wrong."""


class Write(NamedTuple):
    """What an object would hold, and the requests for that. The last one has the condition."""

    body: bytes
    requests: tuple[Sent, ...]

    @property
    def sent(self) -> Sent:
        return self.requests[-1]


def _reads(track: Racetrack, key: str) -> list[Sent]:
    """From every endpoint."""
    return track.insist([Request("GET", key, endpoint) for endpoint in track.endpoints], "missing")


def _content(read: Sent) -> bytes | None:
    return read.reply.body if read.effect == "done" else None


def _put(track: Racetrack, key: str) -> Sent:
    """A repeat has the same body, so a lost attempt that lands late changes nothing."""
    return track.insist([Request("PUT", key, track.endpoints[0], os.urandom(_SMALL))])[0]


def _existing(track: Racetrack, size: int = _SMALL) -> Sent:
    """The put of a new object that every endpoint has served, and that no lost put can replace."""
    for _ in track.tries():
        request = Request("PUT", track.new_key(), track.endpoints[0], os.urandom(size))
        (put,) = track.race([request])
        if put.effect == "done":
            break
    for _ in track.tries():  # `read after write` judges whether that takes a wait
        if all(_content(read) == request.body for read in _reads(track, request.key)):
            break
    return put


def _if_match(sent: Sent) -> Condition:
    if not sent.etag:
        raise Unsupported("objects have no ETag")
    return Condition("if-match", sent.etag)


def _expect(track: Racetrack, key: str, content: bytes | None, what: str, *after: Sent) -> None:
    for read in _reads(track, key):
        if _content(read) != content:
            raise Violation(what, *after, read)


# Conditional writes


def _race_puts(track: Racetrack, key: str, condition: Condition, writers: list[int]) -> list[Write]:
    puts = [Request("PUT", key, endpoint, os.urandom(_SMALL), condition) for endpoint in writers]
    return [Write(sent.request.body, (sent,)) for sent in track.race(puts)]


def _uploads(track: Racetrack, key: str, endpoints: list[int]) -> list[Sent]:
    """The one part of each of so many unfinished uploads."""
    creates = [Request("POST", key, endpoint, query=[("uploads", "")]) for endpoint in endpoints]
    parts = []
    for created in track.insist(creates, "refused"):
        if not created.new_upload_id:
            raise NoUploads(f"no multipart uploads: {created.answer}")
        query = [("partNumber", "1"), ("uploadId", created.new_upload_id)]
        parts.append(Request("PUT", key, created.request.endpoint, os.urandom(_SMALL), query=query))
    sent = track.insist(parts, "refused")
    for part in sent:
        if part.effect == "refused":
            raise NoUploads(f"no multipart uploads: {part.answer}")
    return sent


def _completion(part: Sent, condition: Condition) -> Request:
    manifest = (
        '<CompleteMultipartUpload xmlns="http://s3.amazonaws.com/doc/2006-03-01/"><Part>'
        f"<PartNumber>1</PartNumber><ETag>{escape(part.etag)}</ETag>"
        "</Part></CompleteMultipartUpload>"
    )
    put = part.request
    query = [("uploadId", put.upload_id)]
    return Request("POST", put.key, put.endpoint, manifest.encode(), condition, query)


def _race_uploads(
    track: Racetrack, key: str, condition: Condition, writers: list[int]
) -> list[Write]:
    parts = _uploads(track, key, writers)
    completions = track.race([_completion(part, condition) for part in parts])
    return [Write(pair[0].request.body, pair) for pair in zip(parts, completions, strict=True)]


def _check_supported(race: Sequence[Sent]) -> None:
    """Raise if an endpoint refused all the conditional requests that it got."""
    for sent in race:
        same_endpoint = (each for each in race if each.request.endpoint == sent.request.endpoint)
        if all(each.effect == "refused" for each in same_endpoint):
            raise Unsupported(sent.answer)


def _winner(writes: list[Write], reads: list[Sent], old: bytes | None) -> Write | None:
    """Of writes whose condition only one can meet, the one that is known to have met it."""
    acknowledged = [write for write in writes if write.sent.effect == "done"]
    if len(acknowledged) > 1:
        what = f"{len(acknowledged)} of {len(writes)} writers won"
        raise Violation(what, *(write.sent for write in acknowledged))
    winner = next(iter(acknowledged), None)
    for read in (read for read in reads if _content(read) != old):
        stored = next((write for write in writes if write.body == _content(read)), None)
        if stored is None:
            raise Violation("a read got what nobody wrote", *(w.sent for w in acknowledged), read)
        if stored.sent.effect in ("rejected", "refused"):
            raise Violation("a loser's write was stored", *stored.requests, read)
        if winner and stored is not winner:
            raise Violation("two writes took effect", *winner.requests, *stored.requests, read)
        winner = stored
    return winner


Racer: TypeAlias = Callable[[Racetrack, str, Condition, list[int]], list[Write]]


def _contest(race: Racer, swaps: bool, track: Racetrack) -> None:
    """Exactly one writer wins, and after that every endpoint rejects a latecomer."""
    key, old, condition = track.new_key(), None, _IF_ABSENT
    if swaps:
        put = _existing(track)
        key, old, condition = put.request.key, put.request.body, _if_match(put)
    writes: list[Write] = []
    reads: list[Sent] = []
    winner = None
    unproven = set(track.endpoints)  # those that have yet to reject a latecomer
    tries = track.tries()
    while unproven:
        next(tries)
        # All writers race until one has won. After that, one for each endpoint comes late.
        latest = race(track, key, condition, track.endpoints if winner else track.writers)
        if winner:
            unproven -= {w.sent.request.endpoint for w in latest if w.sent.effect == "rejected"}
        writes += latest
        _winner(writes, reads, old)  # two winners are a violation even if no read succeeds
        reads += (now := _reads(track, key))
        winner = _winner(writes, reads, old)
        stale = [read for read in now if _content(read) == old]
        if winner and winner.sent.effect == "done" and stale:
            raise Violation("the winner's write was not read", *winner.requests, *stale)
        _check_supported([write.sent for write in latest])
        if len(writes) > len(latest) and all(w.sent.reply.status == 412 for w in writes):
            raise Unsupported("412, though the condition is true")
        if winner in latest:  # that is progress, so the back-off starts again
            tries = track.tries()


def _counter(track: Racetrack) -> None:
    key = _existing(track).request.key
    increments: dict[Sent, bytes] = {}  # each with the body that it was to replace
    enough_at = time.monotonic() + track.check_seconds
    with suppress(GaveUp):
        for _ in _increment(track, key, increments):
            won = _count(increments, "done")
            if won >= _INCREMENTS or (won >= 2 and time.monotonic() > enough_at):
                break
    for read in _reads(track, key):
        _check_counter(read, increments)
    if _count(increments, "done") < 2:
        raise track.giving_up()


def _increment(track: Racetrack, key: str, increments: dict[Sent, bytes]) -> Iterator[None]:
    """Each writer reads, and then swaps in the next body. Half read while the others write."""
    basis: dict[int, Sent] = {}  # by writer: the read that its next write builds on
    writers = track.writers[: len(track.writers) // 2]
    tries, races_in_vain = track.tries(), 0
    while True:
        race = track.race(
            [
                Request("PUT", key, endpoint, os.urandom(_SMALL), _if_match(basis[writer]))
                if writer in basis
                else Request("GET", key, endpoint)
                for writer, endpoint in enumerate(writers)
            ]
        )
        writers = track.writers
        puts = [sent for sent in race if sent.request.method == "PUT"]
        for writer, sent in enumerate(race):
            if read := basis.pop(writer, None):
                increments[sent] = read.reply.body
            elif sent.effect == "done":
                basis[writer] = sent
        _check_supported(puts)
        yield
        races_in_vain += 1
        if _count(puts, "done"):
            tries, races_in_vain = track.tries(), 0
        elif _count(race, "unknown") or races_in_vain > 2:
            next(tries)


def _count(requests: Iterable[Sent], effect: Effect) -> int:
    return sum(sent.effect == effect for sent in requests)


def _check_counter(read: Sent, increments: dict[Sent, bytes]) -> None:
    """The counter's value is the number of writes that its body descends from.

    Comparing totals would let an increment with a lost reply hide one that the store lost.
    """
    parents = {sent.request.body: parent for sent, parent in increments.items()}
    counted, body = set(), _content(read)
    while body in parents:
        counted.add(body)
        body = parents[body]
    acknowledged = [sent for sent in increments if sent.effect == "done"]
    if lost := [sent for sent in acknowledged if sent.request.body not in counted]:
        rivals = [sent for sent in acknowledged if increments[sent] == increments[lost[0]]]
        raise Violation(f"{len(lost)} of {len(acknowledged)} increments lost", *rivals, read)
    for sent in increments:
        if sent.effect == "rejected" and sent.request.body in counted:
            raise Violation("a rejected increment counted", sent, read)


def _must_fail(track: Racetrack, request: Request, content: bytes | None, *before: Sent) -> None:
    (sent,) = track.insist([request], "rejected", "refused", "missing")
    if sent.effect == "done":
        raise Violation(f"accepted with {sent.answer}", *before, sent)
    _expect(track, request.key, content, "it failed, and yet took effect", *before, sent)
    _check_supported([sent])


def _no_such_etag() -> Condition:
    return Condition("if-match", f'"{os.urandom(16).hex()}"')


def _swap_missing(track: Racetrack) -> None:
    key, body = track.new_key(), os.urandom(_SMALL)
    _must_fail(track, Request("PUT", key, track.endpoints[0], body, _no_such_etag()), None)


def _delete_changed(track: Racetrack) -> None:
    put = _existing(track)
    delete = Request("DELETE", put.request.key, track.endpoints[-1], condition=_no_such_etag())
    _must_fail(track, delete, put.request.body, put)


# Plain writes


def _whole_overwrite(track: Racetrack) -> None:
    """Two writers race, and the reads are spread over the time that a put takes."""
    old = _existing(track, _LARGE)
    key, readers = old.request.key, track.writers
    puts = [old]
    for _ in track.tries():
        writes = [Request("PUT", key, endpoint, os.urandom(_LARGE)) for endpoint in readers[:2]]
        step = min(old.took, CHECK_SECONDS) * 1.5 / len(readers)
        gets = [Request("GET", key, at, delay=n * step) for n, at in enumerate(readers)]
        race = track.race([*writes, *gets])
        puts += race[:2]
        reads = [read for read in race[2:] if read.effect in ("done", "missing")]
        for read in [*reads, *_reads(track, key)]:
            if _content(read) not in [put.request.body for put in puts]:
                what = "neither old nor new" if _content(read) is not None else "no object"
                raise Violation(f"a read got {what}", *puts, read)
        if reads and _count(race[:2], "done"):
            return


def _read_after_write(track: Racetrack) -> None:
    key = track.new_key()
    _reads(track, key)  # so that a cache knows it as missing
    put = _put(track, key)
    _expect(track, key, put.request.body, "a new object was not read", put)


def _read_after_overwrite(track: Racetrack) -> None:
    old = _existing(track)
    put = _put(track, old.request.key)
    _expect(track, put.request.key, put.request.body, "the new data was not read", old, put)


def _listings(track: Racetrack, key: str) -> dict[Sent, bool]:
    """From every endpoint, with whether it has the key."""
    query = [("list-type", "2"), ("prefix", key)]
    pages = track.insist([Request("GET", "", at, query=query) for at in track.endpoints])
    try:
        found = {page: any(e.key == key for e in entries_of(page.reply, key)) for page in pages}
    except NotS3:
        raise GaveUp("bad reply") from None
    for page in pages:
        if not found[page] and page.reply.root().findtext("{*}IsTruncated") == "true":
            raise GaveUp("empty pages")
    return found


def _list_after_write(track: Racetrack) -> None:
    key = track.new_key()
    _listings(track, key)
    put = _put(track, key)
    for page, is_listed in _listings(track, key).items():
        if not is_listed:
            raise Violation("a new object was not listed", put, page)


def _delete_after_write(track: Racetrack) -> None:
    key = _existing(track).request.key
    _listings(track, key)
    (delete,) = track.insist([Request("DELETE", key, track.endpoints[-1])], "missing")
    _expect(track, key, None, "a deleted object was read", delete)
    for page, is_listed in _listings(track, key).items():
        if is_listed:
            raise Violation("a deleted object was listed", delete, page)


def _aborted_put(track: Racetrack) -> None:
    """Each endpoint gets half of a new object, and half of an overwrite."""
    old = _existing(track).request
    contents = {track.new_key(): None, old.key: old.body}
    for key, content in contents.items():
        half = os.urandom(_LARGE // 8)
        puts = [Request("PUT", key, at, half, is_cut=True) for at in track.endpoints]
        for _ in track.tries():  # a put that was turned away at once has shown nothing
            race = track.race(puts)
            if all(sent.reply.fault in ("", "hung up") for sent in race):
                break
        time.sleep(_SETTLING_SECONDS)
        _expect(track, key, content, "half a put changed the object", *race)


def _aborted_upload(track: Racetrack) -> None:
    key = track.new_key()
    (part,) = _uploads(track, key, track.endpoints[:1])
    _expect(track, key, None, "an unfinished upload was read", part)
    query = [("uploadId", part.request.upload_id)]
    (abort,) = track.insist([Request("DELETE", key, track.endpoints[0], query=query)], "missing")
    _expect(track, key, None, "an aborted upload was read", part, abort)


class ConsistencyCheck(NamedTuple):
    name: str
    run: Callable[[Racetrack], None]
    rounds: int  # at most
    decides: bool = True


CONSISTENCY_CHECKS = (
    ConsistencyCheck("conditional create", partial(_contest, _race_puts, False), 20),
    ConsistencyCheck("conditional swap", partial(_contest, _race_puts, True), 20),
    ConsistencyCheck("multipart create", partial(_contest, _race_uploads, False), 10),
    ConsistencyCheck("multipart swap", partial(_contest, _race_uploads, True), 10),
    ConsistencyCheck("counter", _counter, 10),
    ConsistencyCheck("whole overwrite", _whole_overwrite, 10),
    ConsistencyCheck("read after write", _read_after_write, 10),
    ConsistencyCheck("read after overwrite", _read_after_overwrite, 10),
    ConsistencyCheck("list after write", _list_after_write, 10),
    ConsistencyCheck("delete after write", _delete_after_write, 10),
    ConsistencyCheck("aborted put", _aborted_put, 1),
    ConsistencyCheck("aborted upload", _aborted_upload, 1),
    ConsistencyCheck("If-Match: missing key", _swap_missing, 1, decides=False),
    ConsistencyCheck("If-Match: delete", _delete_changed, 1, decides=False),
)


def untested_rows() -> list[ConsistencyRow]:
    return [ConsistencyRow(c.name, "untested", "not tried", c.decides) for c in CONSISTENCY_CHECKS]


def consistency_rows(
    store: Store, journal: Journal, prefix: str, duration: float | None
) -> Iterator[ConsistencyRow]:
    track = Racetrack(store, journal, prefix, min(duration or CHECK_SECONDS, CHECK_SECONDS))
    backoff = BACKOFF_SECONDS
    for check in CONSISTENCY_CHECKS:
        track.backoff_left = backoff
        row = _row(check, track)
        if row.verdict == "untested" and row.decides:
            backoff = min(backoff, max(backoff / 2, _LEAST_BACKOFF))
        yield row


def _row(check: ConsistencyCheck, track: Racetrack) -> ConsistencyRow:
    row = partial(ConsistencyRow, check.name, decides=check.decides)
    try:
        return row("holds", _repeat(check, track))
    except Violation as violation:
        evidence = violation.evidence
        if len(evidence) > _MOST_EVIDENCE:
            evidence = (*evidence[: _MOST_EVIDENCE - 1], evidence[-1])
        return row("violated", str(violation), requests=tuple(map(track.describe, evidence)))
    except Unsupported as refusal:
        return row("unsupported", str(refusal))
    except NoUploads as refusal:
        return row("untested", str(refusal), decides=False)
    except GaveUp as why:
        return row("untested", str(why))


def _repeat(check: ConsistencyCheck, track: Racetrack) -> str:
    """Each round begins at the next endpoint. Returns what the row has seen."""
    began, endpoints = time.monotonic(), len(track.endpoints)
    rounds = unanswered = 0
    while rounds < max(check.rounds, endpoints):
        has_too_few = rounds < max(_FEW_ROUNDS, endpoints)
        allowed = track.check_seconds * (3 if has_too_few else 1)
        if rounds and time.monotonic() - began > allowed:
            break
        track.first_endpoint, track.history = rounds, []
        try:
            check.run(track)
        except GaveUp:
            if not rounds:
                raise
            break
        rounds += 1
        unanswered += _count((sent for sent in track.history if not sent.request.is_cut), "unknown")
    seen = plural(rounds, "round")
    return f"{seen}; {unanswered:,} throttled or lost" if unanswered else seen
