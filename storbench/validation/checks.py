"""The checks. In each, one client does the thing, and the other writes for it or reads after it.

A check returns what it saw, which must be the same for both. It raises Wrong for a wrong answer,
and lets a Fault through only from the operation that it is about.
"""

import hashlib
import os
import time
import unicodedata
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Literal, NamedTuple, TypeAlias

from storbench.base.units import plural
from storbench.s3.errors import redact
from storbench.validation.clients import Boto, Client, Fault
from storbench.workloads.address import MAX_KEY_BYTES
from storbench.workloads.s3 import MIN_PART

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


class Trial(NamedTuple):
    actor: Client
    other: Client
    boto: Boto  # one of the two, which can also say what a listing holds
    prefix: str  # this trial's own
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


def _given(trial: Trial, *sizes: int) -> dict[str, bytes]:
    """Objects that the other client put."""
    objects = {f"{trial.prefix}{n}": os.urandom(size) for n, size in enumerate(sizes)}
    with must_work(f"{trial.other.name} could not put an object"):
        trial.other.put(objects)
    return objects


def _bytes(trial: Trial) -> str:
    objects = {f"{trial.prefix}{size}": os.urandom(size) for size in SIZES}
    trial.actor.put(objects)
    read_back(trial.other, objects)
    return "identical"


def _overwrite(trial: Trial) -> str:
    key = trial.old()
    with must_work(f"{trial.other.name} could not read it"):
        trial.other.get(key, _OLD_SIZE)  # so that a cache has the old one
    objects = {key: os.urandom(_OLD_SIZE)}
    trial.actor.put(objects)
    read_back(trial.other, objects)
    return "new data"


def _sizes(trial: Trial) -> str:
    sizes = {key: len(data) for key, data in _given(trial, *SIZES[:3]).items()}
    with must_work("the store gave no size"):
        for key, size in sizes.items():
            trial.actor.head(key, size)
        listed = {entry["Key"]: entry["Size"] for entry in trial.boto.listed(trial.prefix)}
    if listed != sizes:
        raise Wrong(f"the listing has sizes {[*listed.values()]}, not {[*sizes.values()]}")
    return "exact"


def _etags(trial: Trial) -> str:
    [(key, data)] = _given(trial, 5000).items()
    with must_work("the store gave no ETag"):
        etag = trial.boto.call("head_object", Key=key).get("ETag", "")
        listed = [entry.get("ETag", "").strip('"') for entry in trial.boto.listed(trial.prefix)]
    if listed != [etag.strip('"')]:
        raise Wrong(f"HEAD gives the ETag {etag}, and the listing {', '.join(listed) or 'none'}")
    compare(trial.actor.get(key, len(data), etag=etag), data, trial.actor.name)
    is_md5 = listed == [hashlib.md5(data, usedforsecurity=False).hexdigest()]
    return "MD5" if is_md5 else "not MD5" if etag else "none"


def _ranges(trial: Trial) -> str:
    [(key, data)] = _given(trial, 30_001).items()
    compare(trial.actor.get(key, len(data), range_size=10_000), data, trial.actor.name)
    return "identical"


def _multipart(trial: Trial) -> str:
    objects = {f"{trial.prefix}parts": os.urandom(2 * MIN_PART + 1)}
    trial.actor.put(objects, MIN_PART)
    read_back(trial.other, objects)
    return "identical"


def _pages(trial: Trial) -> str:
    keys = [*_given(trial, *[1] * _LISTED)]
    count, pages = trial.actor.count(trial.prefix, _PAGE)
    if count != _LISTED:
        raise Wrong(f"{trial.actor.name} listed {count} of {_LISTED} keys")
    named = [entry["Key"] for page in trial.boto.pages(trial.prefix, _PAGE) for entry in page]
    if sorted(named) != keys:
        raise Wrong("the pages do not name each key once")
    return f"{count} keys, {plural(pages, 'page')}"


def _is_found(client: Client, key: str, size: int) -> bool:
    with must_work(f"{client.name} could not look for it"):
        return not _answer(partial(client.head, key, size)).startswith("404")


def _delete(trial: Trial) -> str:
    key = trial.old()
    trial.actor.delete(key)
    if _is_found(trial.other, key, _OLD_SIZE):
        raise Wrong(f"{trial.other.name} still finds what {trial.actor.name} deleted")
    return "gone"


def _keys(names: tuple[str, ...], trial: Trial) -> str:
    objects = {trial.prefix + name: os.urandom(100) for name in names}
    for key, data in objects.items():  # in turn, so that both clients meet the same refusal first
        trial.actor.put({key: data})
    read_back(trial.other, objects)
    for name in names:
        for twin in {unicodedata.normalize(form, name) for form in ("NFC", "NFD")} - {name}:
            if _is_found(trial.other, trial.prefix + twin, 100):
                raise Renamed(
                    f"the store normalizes Unicode: {name!a} and {twin!a} are one key, so one "
                    "would replace the other"
                )
    with must_work("they can't be listed"):
        listed = {entry["Key"] for entry in trial.boto.listed(trial.prefix)}
    for key in sorted(objects.keys() - listed):
        strays = sorted(stray.removeprefix(trial.prefix) for stray in listed - objects.keys())
        name = key.removeprefix(trial.prefix)
        if strays:
            raise Renamed(f"the store keeps {name} as {strays[0]}, so one would replace the other")
        raise Wrong(f"the key {name} was accepted, but is not listed")
    return "kept"


def _longest_key(trial: Trial) -> str:
    room = MAX_KEY_BYTES - len(trial.prefix.encode())
    return _keys(((("k" * 199 + "/") * 6)[: room - 1] + "k",), trial)


def _answer(call: Callable[[], object]) -> str:
    """A denial is no answer: the store did not come to the question."""
    try:
        call()
    except Fault as fault:
        if fault.kind[0] != "4" or fault.is_denial:
            raise
        return fault.kind
    return "accepted"


def _missing_key(trial: Trial) -> str:
    answer = _answer(partial(trial.actor.get, f"{trial.prefix}missing", 1))
    if answer == "accepted":
        raise Wrong("a key that was never put gave data")
    return answer


def _bad_range(trial: Trial) -> str:
    [key] = _given(trial, 0)
    try:
        return _answer(partial(trial.actor.get, key, 20, range_size=10))
    except Fault as fault:  # only the engine minds a success that is not the range
        if fault.kind not in ("bad reply", "changed"):
            raise
        return "accepted"


def _small_parts(trial: Trial) -> str:
    objects = {f"{trial.prefix}parts": os.urandom(2000)}
    answer = _answer(partial(trial.actor.put, objects, 1000))
    if answer == "accepted":
        read_back(trial.other, objects)
    return answer


class Check(NamedTuple):
    name: str
    run: Callable[[Trial], str]
    usual: str = ""  # what AWS gives, where another answer is worth a note


# Some keys differ only in a way that a careless store would lose. None can leave the prefix.
_SIGNS = ("a b", "a+b", "a%20b", "?=&#;,:@$", "<'\">[]{}^`|~*!()")
# In each normal form. They differ otherwise too, or a store that normalizes would get two writes.
_UNICODE = ("1-caf\u00e9", "2-cafe\u0301", "\u6570\u636e/\U0001f4be")
CHECKS = (
    Check("bytes", _bytes),
    Check("sizes", _sizes),
    Check("ETags", _etags, "MD5"),
    Check("ranges", _ranges),
    Check("multipart", _multipart),
    Check("listing pages", _pages),
    Check("keys: spaces, signs", partial(_keys, _SIGNS)),
    Check("keys: Unicode", partial(_keys, _UNICODE)),
    Check("keys: tab, newline", partial(_keys, ("a\tb", "a\nb"))),
    Check("keys: a\\b", partial(_keys, ("a\\b",))),
    Check("keys: a//b", partial(_keys, ("a//b",))),
    Check("keys: a/../b", partial(_keys, ("a/../b", "c/./d"))),
    Check("keys: 1,024 bytes", _longest_key),
    Check("error: no such key", _missing_key, "404 NoSuchKey"),
    Check("error: bad range", _bad_range, "416 InvalidRange"),
    Check("error: small parts", _small_parts, "400 EntityTooSmall"),
    Check("overwrite", _overwrite),  # these come last, when the old objects need no more waiting
    Check("delete", _delete),
)


Answer: TypeAlias = Literal["ok", "unsupported", "setting", "failed"]

# Unlike a 404, a 412 or a 500, these say that the store won't do such a thing.
_REFUSALS = ("400", "403", "405", "411", "414", "501")
DENIED = "the policy denies it to these credentials, so the store may yet support it"
_SILENCES = ("connect", "timeout")


class Row(NamedTuple):
    """`setting` means that boto3 works there once it is set as the note says."""

    check: str
    verdict: Answer
    storbench: str
    boto3: str
    note: str = ""


class Outcome(NamedTuple):
    state: Literal["ok", "refused", "error", "wrong"]
    cell: str
    why: str = ""
    silent: bool = False  # the store did not answer


def attempt(check: Callable[[], str]) -> Outcome:
    """A check may quote anything that the store sent: an error, an ETag or a key."""
    outcome = _attempt(check)
    return outcome._replace(cell=redact(outcome.cell), why=redact(outcome.why[:1000]))


def _attempt(check: Callable[[], str]) -> Outcome:
    try:
        return Outcome("ok", check())
    except Renamed as renamed:
        return Outcome("refused", "renamed", str(renamed))
    except Wrong as wrong:
        kind = getattr(wrong.__cause__, "kind", "wrong data")
        return Outcome("wrong", kind, str(wrong), kind in _SILENCES)
    except Fault as fault:
        if fault.kind[:3] in _REFUSALS:
            return Outcome("refused", fault.kind, str(fault))
        return Outcome("error", fault.kind, str(fault), fault.kind in _SILENCES)


def row_of(name: str, ours: Outcome, theirs: Outcome, usual: str = "") -> Row:
    cells = ours.cell, theirs.cell
    alike = ours.state == theirs.state == "error" and ours.cell == theirs.cell
    # Garage, for one, answers 503 to a key that its database can't hold.
    if alike and ours.cell[0] == "5" and name.startswith("keys"):
        return Row(name, "unsupported", *cells)
    for outcome in (ours, theirs):
        if outcome.state in ("wrong", "error"):
            return Row(name, "failed", *cells, outcome.why)
    if (ours.state, ours.cell) != (theirs.state, theirs.cell):
        why = ours.why or theirs.why
        return Row(name, "failed", *cells, "the clients differ" + (why and f": {why}"))
    if ours.state == "refused":
        notes = {"renamed": ours.why, "403 AccessDenied": DENIED}
        return Row(name, "unsupported", *cells, notes.get(ours.cell, ""))
    unusual = usual not in ("", ours.cell)
    return Row(name, "ok", *cells, f"AWS gives {usual}" if unusual else "")
