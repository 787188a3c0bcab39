"""The checks. In each, one client does the thing, and the other writes for it or reads after it.

A check returns what it saw, which must be the same for both. It raises Wrong for a wrong answer,
and lets a Fault through only from the operation that it is about.
"""

import hashlib
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Literal, NamedTuple, TypeAlias

from storbench.base.text import redact
from storbench.base.units import plural
from storbench.validation.clients import Boto, Client, Fault
from storbench.workloads.address import MAX_KEY_BYTES
from storbench.workloads.s3 import MIN_PART

SIZES = (0, 1, 4097, 2**20 + 1)
_LISTED, _PAGE = 7, 3


class Wrong(Exception):
    """The store gave a wrong answer."""


class Renamed(Exception):
    """The store gives an object back by its key, but lists it under another."""


class Trial(NamedTuple):
    actor: Client
    other: Client
    boto: Boto  # one of the two, which can also say what a listing holds
    prefix: str  # this trial's own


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
    objects = {key: os.urandom(len(old)) for key, old in _given(trial, 1000).items()}
    read = partial(trial.other.get, next(iter(objects)), 1000)
    with must_work(f"{trial.other.name} could not read it"):
        read()  # so that a cache has the old one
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


def _delete(trial: Trial) -> str:
    [key] = _given(trial, 1)
    trial.actor.delete(key)
    with must_work(f"{trial.other.name} could not look for it"):
        answer = _answer(partial(trial.other.head, key, 1))
    if not answer.startswith("404"):
        raise Wrong(f"{trial.other.name} still finds what {trial.actor.name} deleted")
    return "gone"


def _keys(names: tuple[str, ...], trial: Trial) -> str:
    objects = {trial.prefix + name: os.urandom(100) for name in names}
    for key, data in objects.items():  # in turn, so that both clients meet the same refusal first
        trial.actor.put({key: data})
    read_back(trial.other, objects)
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
CHECKS = (
    Check("bytes", _bytes),
    Check("overwrite", _overwrite),
    Check("sizes", _sizes),
    Check("ETags", _etags, "MD5"),
    Check("ranges", _ranges),
    Check("multipart", _multipart),
    Check("listing pages", _pages),
    Check("delete", _delete),
    Check("keys: spaces, signs", partial(_keys, _SIGNS)),
    Check("keys: Unicode", partial(_keys, ("caf\u00e9", "cafe\u0301", "\u6570\u636e/\U0001f4be"))),
    Check("keys: tab, newline", partial(_keys, ("a\tb", "a\nb"))),
    Check("keys: a\\b", partial(_keys, ("a\\b",))),
    Check("keys: a//b", partial(_keys, ("a//b",))),
    Check("keys: a/../b", partial(_keys, ("a/../b", "c/./d"))),
    Check("keys: 1,024 bytes", _longest_key),
    Check("error: no such key", _missing_key, "404 NoSuchKey"),
    Check("error: bad range", _bad_range, "416 InvalidRange"),
    Check("error: small parts", _small_parts, "400 EntityTooSmall"),
)


Verdict: TypeAlias = Literal["ok", "unsupported", "setting", "failed"]

# Unlike a 404, a 412 or a 500, these say that the store won't do such a thing.
_REFUSALS = ("400", "403", "405", "411", "414", "501")
DENIED = "the policy denies it to these credentials, so the store may yet support it"
_SILENCES = ("connect", "timeout")


class Row(NamedTuple):
    """`setting` means that boto3 works there once it is set as the note says."""

    check: str
    verdict: Verdict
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
