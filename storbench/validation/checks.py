"""The checks. In each, one client does the thing, and the other writes for it or reads after it.

A check returns what it saw, which must be the same for both. It raises Wrong for a wrong answer,
and lets a Fault through only from the operation that it is about.
"""

import hashlib
import os
import re
import time
import unicodedata
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Literal, NamedTuple, TypeAlias

from storbench.base.units import plural
from storbench.s3.access import use_md5
from storbench.s3.errors import redact
from storbench.s3.journal import Journal
from storbench.s3.store import Store
from storbench.validation.clients import BOTO_RETRIES, Boto, Client, Engine, Fault
from storbench.workloads.address import MAX_KEY_BYTES
from storbench.workloads.s3 import CHECKSUMS, MIN_PART, S3

SIZES = (0, 1, 4097, 2**20 + 1)
_LISTED, _PAGE = 7, 3
_OVERWRITE_SECONDS = 1.0  # Google Cloud Storage and R2 refuse to change a key any sooner
_OLD_OBJECTS, _OLD_SIZE = 4, 1000


class Wrong(Exception):
    """The store gave a wrong answer."""


class Renamed(Exception):
    """The store gives an object back by its key, but knows it by another too."""


class OldObjects:
    """Objects put early, so that checks can change them within a limit of one write a second."""

    def __init__(self, client: Client, prefix: str) -> None:
        self._keys = [f"{prefix}{n}" for n in range(_OLD_OBJECTS)]
        self._fault: Fault | None = None
        self._writer = client.name
        try:
            client.put({key: os.urandom(_OLD_SIZE) for key in self._keys})
        except Fault as fault:
            self._fault = fault
        self._ready = time.monotonic() + _OVERWRITE_SECONDS

    def take(self) -> str:
        """The key of one that no other check has had."""
        with must_work(f"{self._writer} could not put an object"):
            if self._fault:
                raise self._fault
        time.sleep(max(0, self._ready - time.monotonic()))
        return self._keys.pop()


class Turn(NamedTuple):
    actor: Client
    other: Client
    boto: Boto  # one of the two, which can also say what a listing holds
    prefix: str  # this turn's own
    old: Callable[[], str]  # gives the key of an old object that `other` put


@contextmanager
def must_work(what: str) -> Iterator[None]:
    """For a step whose refusal would be no missing feature, such as reading what was accepted."""
    try:
        yield
    except Fault as fault:
        raise Wrong(f"{what}: {fault}") from fault


def compare(found: bytes, written: bytes, reader: str) -> None:
    if len(found) != len(written):
        raise Wrong(f"{reader} read {len(found):,} bytes where {len(written):,} were put")
    if found != written:
        offset = next(n for n, (a, b) in enumerate(zip(found, written, strict=True)) if a != b)
        raise Wrong(f"{reader} read a wrong byte at offset {offset:,} of {len(written):,}")


def read_back(reader: Client, objects: Mapping[str, bytes]) -> None:
    for key, data in objects.items():
        with must_work(f"{reader.name} could not read it back"):
            compare(reader.get(key, len(data)), data, reader.name)


def _given(turn: Turn, *sizes: int) -> dict[str, bytes]:
    """Objects that the other client put."""
    objects = {f"{turn.prefix}{n}": os.urandom(size) for n, size in enumerate(sizes)}
    with must_work(f"{turn.other.name} could not put an object"):
        turn.other.put(objects)
    return objects


def _bytes(turn: Turn) -> str:
    objects = {f"{turn.prefix}{size}": os.urandom(size) for size in SIZES}
    turn.actor.put(objects)
    read_back(turn.other, objects)
    return "identical"


def _overwrite(turn: Turn) -> str:
    key = turn.old()
    with must_work(f"{turn.other.name} could not read it"):
        turn.other.get(key, _OLD_SIZE)  # so that a cache has the old one
    objects = {key: os.urandom(_OLD_SIZE)}
    turn.actor.put(objects)
    read_back(turn.other, objects)
    return "new data"


def _sizes(turn: Turn) -> str:
    sizes = {key: len(data) for key, data in _given(turn, *SIZES[:3]).items()}
    with must_work("the store gave no size"):
        for key, size in sizes.items():
            turn.actor.head(key, size)
        listed = {entry["Key"]: entry["Size"] for entry in turn.boto.listed(turn.prefix)}
    if listed != sizes:
        raise Wrong(f"the listing has sizes {[*listed.values()]}, not {[*sizes.values()]}")
    return "exact"


def _etags(turn: Turn) -> str:
    [(key, data)] = _given(turn, 5000).items()
    with must_work("the store gave no ETag"):
        etag = turn.boto.call("head_object", Key=key).get("ETag", "")
        listed = [entry.get("ETag", "").strip('"') for entry in turn.boto.listed(turn.prefix)]
    if listed != [etag.strip('"')]:
        raise Wrong(f"HEAD gives the ETag {etag}, and the listing {', '.join(listed) or 'none'}")
    compare(turn.actor.get(key, len(data), etag=etag), data, turn.actor.name)
    is_md5 = listed == [hashlib.md5(data, usedforsecurity=False).hexdigest()]
    if is_md5:
        return "MD5"
    return "not MD5" if etag else "none"


def _ranges(turn: Turn) -> str:
    [(key, data)] = _given(turn, 30_001).items()
    compare(turn.actor.get(key, len(data), range_size=10_000), data, turn.actor.name)
    return "identical"


def _multipart(turn: Turn) -> str:
    objects = {f"{turn.prefix}parts": os.urandom(2 * MIN_PART + 1)}
    turn.actor.put(objects, MIN_PART)
    read_back(turn.other, objects)
    return "identical"


def _pages(turn: Turn) -> str:
    keys = [*_given(turn, *[1] * _LISTED)]
    count, pages = turn.actor.count(turn.prefix, _PAGE)
    if count != _LISTED:
        raise Wrong(f"{turn.actor.name} listed {count} of {_LISTED} keys")
    named = [entry["Key"] for page in turn.boto.pages(turn.prefix, _PAGE) for entry in page]
    if sorted(named) != keys:
        raise Wrong("the pages do not name each key once")
    return f"{count} keys, {plural(pages, 'page')}"


def _is_found(client: Client, key: str, size: int) -> bool:
    with must_work(f"{client.name} could not look for it"):
        return not _answer(partial(client.head, key, size)).startswith("404")


def _delete(turn: Turn) -> str:
    key = turn.old()
    turn.actor.delete(key)
    if _is_found(turn.other, key, _OLD_SIZE):
        raise Wrong(f"{turn.other.name} still finds what {turn.actor.name} deleted")
    return "gone"


def _keys(names: tuple[str, ...], turn: Turn) -> str:
    objects = {turn.prefix + name: os.urandom(100) for name in names}
    for key, data in objects.items():  # in turn, so that both clients meet the same refusal first
        turn.actor.put({key: data})
    read_back(turn.other, objects)
    for name in names:
        for twin in {unicodedata.normalize(form, name) for form in ("NFC", "NFD")} - {name}:
            if _is_found(turn.other, turn.prefix + twin, 100):
                raise Renamed(
                    f"the store normalizes Unicode: {name!a} and {twin!a} are one key, so one "
                    "would replace the other"
                )
    with must_work("they can't be listed"):
        listed = {entry["Key"] for entry in turn.boto.listed(turn.prefix)}
    for key in sorted(objects.keys() - listed):
        strays = sorted(stray.removeprefix(turn.prefix) for stray in listed - objects.keys())
        name = key.removeprefix(turn.prefix)
        if strays:
            raise Renamed(f"the store keeps {name} as {strays[0]}, so one would replace the other")
        raise Wrong(f"the key {name} was accepted, but is not listed")
    return "kept"


def _longest_key(turn: Turn) -> str:
    room = MAX_KEY_BYTES - len(turn.prefix.encode())
    # In short parts, since some stores keep each as a file name. It must not end with a slash.
    parts = ("k" * 199 + "/") * 6
    return _keys((parts[: room - 1] + "k",), turn)


def _answer(call: Callable[[], object]) -> str:
    """A denial is no answer: the store did not come to the question."""
    try:
        call()
    except Fault as fault:
        if fault.kind[0] != "4" or fault.is_denial:
            raise
        return fault.kind
    return "accepted"


def _missing_key(turn: Turn) -> str:
    answer = _answer(partial(turn.actor.get, f"{turn.prefix}missing", 1))
    if answer == "accepted":
        raise Wrong("a key that was never put gave data")
    return answer


def _bad_range(turn: Turn) -> str:
    [key] = _given(turn, 0)
    try:
        return _answer(partial(turn.actor.get, key, 20, range_size=10))
    except Fault as fault:  # only the engine minds a success that is not the range
        if fault.kind not in ("bad reply", "changed"):
            raise
        return "accepted"


def _small_parts(turn: Turn) -> str:
    objects = {f"{turn.prefix}parts": os.urandom(2000)}
    answer = _answer(partial(turn.actor.put, objects, 1000))
    if answer == "accepted":
        read_back(turn.other, objects)
    return answer


class StoreCheck(NamedTuple):
    name: str
    run: Callable[[Turn], str]
    usual: str = ""  # what AWS gives, where another answer is worth a note


# Some keys differ only in a way that a careless store would lose. None can leave the prefix.
_SIGNS = ("a b", "a+b", "a%20b", "?=&#;,:@$", "<'\">[]{}^`|~*!()")
# In each normal form. They differ otherwise too, or a store that normalizes would get two writes.
_UNICODE = ("1-caf\u00e9", "2-cafe\u0301", "\u6570\u636e/\U0001f4be")
CHECKS = (
    StoreCheck("bytes", _bytes),
    StoreCheck("sizes", _sizes),
    StoreCheck("ETags", _etags, "MD5"),
    StoreCheck("ranges", _ranges),
    StoreCheck("multipart", _multipart),
    StoreCheck("listing pages", _pages),
    StoreCheck("keys: spaces, signs", partial(_keys, _SIGNS)),
    StoreCheck("keys: Unicode", partial(_keys, _UNICODE)),
    StoreCheck("keys: tab, newline", partial(_keys, ("a\tb", "a\nb"))),
    StoreCheck("keys: a\\b", partial(_keys, ("a\\b",))),
    StoreCheck("keys: a//b", partial(_keys, ("a//b",))),
    StoreCheck("keys: a/../b", partial(_keys, ("a/../b", "c/./d"))),
    StoreCheck("keys: 1,024 bytes", _longest_key),
    StoreCheck("error: no such key", _missing_key, "404 NoSuchKey"),
    StoreCheck("error: bad range", _bad_range, "416 InvalidRange"),
    StoreCheck("error: small parts", _small_parts, "400 EntityTooSmall"),
    StoreCheck(
        "overwrite", _overwrite
    ),  # these come last, when the old objects need no more waiting
    StoreCheck("delete", _delete),
)


Answer: TypeAlias = Literal["ok", "unsupported", "setting", "failed", "untested"]

# Unlike a 404, a 412 or a 500, these say that the store won't do such a thing.
_REFUSALS = ("400", "403", "405", "411", "414", "501")
DENIED = "the policy denies it to these credentials, so the store may yet support it"
_SILENCES = ("connect", "timeout")
_THROTTLED = re.compile(r"429\b|503$|\d+ SlowDown")


class CheckRow(NamedTuple):
    """`setting` means that boto3 works there once it is set as the note says.

    `untested` means that the store throttled the check, and nothing else went wrong.
    """

    check: str
    verdict: Answer
    storbench: str
    boto3: str
    note: str = ""


SILENT_ROW = CheckRow("the rest", "failed", "", "", "not tried: the store stopped answering")


class CheckOutcome(NamedTuple):
    state: Literal["ok", "refused", "error", "wrong"]
    cell: str
    why: str = ""
    silent: bool = False  # the store did not answer


def attempt(check: Callable[[], str]) -> CheckOutcome:
    """A check may quote anything that the store sent: an error, an ETag or a key."""
    outcome = _attempt(check)
    return outcome._replace(cell=redact(outcome.cell), why=redact(outcome.why[:1000]))


def _attempt(check: Callable[[], str]) -> CheckOutcome:
    try:
        return CheckOutcome("ok", check())
    except Renamed as renamed:
        return CheckOutcome("refused", "renamed", str(renamed))
    except Wrong as wrong:
        kind = getattr(wrong.__cause__, "kind", "wrong data")
        return CheckOutcome("wrong", kind, str(wrong), kind in _SILENCES)
    except Fault as fault:
        if fault.kind[:3] in _REFUSALS:
            return CheckOutcome("refused", fault.kind, str(fault))
        return CheckOutcome("error", fault.kind, str(fault), fault.kind in _SILENCES)


def _failure(*outcomes: CheckOutcome) -> Answer:
    faults = [outcome.cell for outcome in outcomes if outcome.state in ("wrong", "error")]
    return "untested" if faults and all(map(_THROTTLED.match, faults)) else "failed"


def row_of(name: str, ours: CheckOutcome, theirs: CheckOutcome, usual: str = "") -> CheckRow:
    cells = ours.cell, theirs.cell
    alike = ours.state == theirs.state == "error" and ours.cell == theirs.cell
    # Garage, for one, answers 503 to a key that its database can't hold.
    if alike and ours.cell[0] == "5" and name.startswith("keys"):
        return CheckRow(name, "unsupported", *cells)
    for outcome in (ours, theirs):
        if outcome.state in ("wrong", "error"):
            return CheckRow(name, _failure(ours, theirs), *cells, outcome.why)
    if (ours.state, ours.cell) != (theirs.state, theirs.cell):
        why = ours.why or theirs.why
        note = f"the clients differ: {why}" if why else "the clients differ"
        return CheckRow(name, "failed", *cells, note)
    if ours.state == "refused":
        notes = {"renamed": ours.why, "403 AccessDenied": DENIED}
        return CheckRow(name, "unsupported", *cells, notes.get(ours.cell, ""))
    unusual = usual not in ("", ours.cell)
    return CheckRow(name, "ok", *cells, f"AWS gives {usual}" if unusual else "")


# Which kinds of checksum a store takes, and whether boto3's defaults work on it.
_REQUESTS = 'set Config(request_checksum_calculation="when_required")'
_RESPONSES = 'set Config(response_checksum_validation="when_required")'
_BUSY = ("SlowDown", "InternalError")  # a batch delete gives these for single keys
_BUSY_PAUSES = (0, 0.1, 0.4, 1.6)
_DELETES = "call delete_object for each key, or send Content-MD5 in place of the CRC32"


def _put(engine: Client, boto: Boto, key: str, default: bool) -> str:
    objects = {key: os.urandom(100_000)}
    boto.put(objects)
    read_back(engine, objects)
    return "works"


def _put_in_parts(engine: Client, boto: Boto, key: str, default: bool) -> str:
    data = os.urandom(MIN_PART + 1)
    boto.put_in_parts(key, data, MIN_PART, **({"ChecksumAlgorithm": "CRC32"} if default else {}))
    read_back(engine, {key: data})
    return "works"


def _get(engine: Client, boto: Boto, key: str, default: bool) -> str:
    data = os.urandom(100_000)
    try:
        boto.put({key: data})  # so that the store has a checksum to send back
    except Fault:
        with must_work("storbench could not put an object"):
            engine.put({key: data})
    compare(boto.get(key, len(data)), data, boto.name)
    compare(boto.get(key, len(data), range_size=60_000), data, boto.name)
    return "works"


def _batch_delete(old: OldObjects, engine: Client, boto: Boto, _: str, default: bool) -> str:
    key = old.take()
    for pause in _BUSY_PAUSES:
        time.sleep(pause)
        errors = boto.call("delete_objects", Delete={"Objects": [{"Key": key}]}).get("Errors")
        if not errors or errors[0].get("Code") not in _BUSY:
            break
    if errors:
        raise Fault(f"200 {errors[0].get('Code')}", errors[0].get("Message", ""))
    if boto.listed(key):
        raise Wrong("the object is still listed")
    return "works"


def checksum_rows(
    store: Store, journal: Journal, engine: Client, plain: Boto, prefix: str, old: OldObjects
) -> Iterator[CheckRow]:
    cases: list[tuple[str, Callable[[Client, Boto, str, bool], str], str]] = [
        ("put", _put, _REQUESTS),
        ("multipart", _put_in_parts, _REQUESTS),
        ("get", _get, _RESPONSES),
        ("batch delete", partial(_batch_delete, old), _DELETES),
    ]
    client = store.new_client(
        retries=BOTO_RETRIES,
        request_checksum_calculation="when_supported",
        response_checksum_validation="when_supported",
    )
    client.meta.events.unregister("before-sign.s3.DeleteObjects", use_md5)
    with closing(client):
        stock = Boto(client, store.bucket, journal)
        for number, (name, case, remedy) in enumerate(cases):
            first = attempt(partial(case, engine, stock, f"{prefix}{number}-default", True))
            second = partial(
                attempt, partial(case, engine, plain, f"{prefix}{number}-plain", False)
            )
            yield _default_row(f"default checksums: {name}", first, second, remedy)


def _default_row(
    name: str, default: CheckOutcome, try_plain: Callable[[], CheckOutcome], remedy: str
) -> CheckRow:
    if default.state == "ok":
        return CheckRow(name, "ok", "", default.cell)
    plain = try_plain()
    if plain.state != "ok":
        refused = default.state == plain.state == "refused"
        why = DENIED if refused and default.cell.startswith("403") else default.why
        verdict = "unsupported" if refused else _failure(default, plain)
        return CheckRow(name, verdict, "", default.cell, why)
    if default.state == "wrong":
        return CheckRow(name, _failure(default), "", default.cell, f"{default.why}; {remedy}")
    return CheckRow(name, "setting", "", default.cell, remedy)


def _round_trip(engine: Engine, key: str, data: bytes) -> str:
    """In a put, and in an upload of two parts."""
    whole, parts = {f"{key}-whole": data[:100_000]}, {f"{key}-parts": data}
    engine.put(whole)
    read_back(engine, whole)
    outcome = "returned" if engine.checksums_checked else "accepted"
    try:
        engine.put(parts, MIN_PART)
    except Fault as fault:
        if not fault.is_denial:
            raise
        return f"{outcome}; parts denied"
    read_back(engine, parts)
    return outcome


def kind_rows(
    workload: S3, store: Store, journal: Journal, directory: Path, prefix: str
) -> Iterator[CheckRow]:
    """`returned` means that a get gave the checksum back, and that the body had it."""
    data = os.urandom(MIN_PART + 1)
    for kind in CHECKSUMS:
        outcomes = []
        for client in ("native", "boto3"):
            engine = Engine(
                workload.replace(checksum=kind, client=client), store, journal, directory
            )
            outcomes.append(attempt(partial(_round_trip, engine, f"{prefix}{kind}-{client}", data)))
        yield row_of(f"checksums: {kind}", outcomes[0], outcomes[1])
