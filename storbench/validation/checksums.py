"""Which kinds of checksum a store takes, and whether boto3's defaults work on it."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from pathlib import Path

from storbench.s3.access import use_md5
from storbench.s3.journal import Journal
from storbench.s3.store import Store
from storbench.validation.checks import (
    DENIED,
    OldObjects,
    Outcome,
    Row,
    Wrong,
    attempt,
    compare,
    must_work,
    read_back,
    row_of,
)
from storbench.validation.clients import BOTO_RETRIES, Boto, Client, Engine, Fault
from storbench.workloads.s3 import CHECKSUMS, MIN_PART, S3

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


def _multipart(engine: Client, boto: Boto, key: str, default: bool) -> str:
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


def _delete(old: OldObjects, engine: Client, boto: Boto, _: str, default: bool) -> str:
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
) -> Iterator[Row]:
    cases: list[tuple[str, Callable[[Client, Boto, str, bool], str], str]] = [
        ("put", _put, _REQUESTS),
        ("multipart", _multipart, _REQUESTS),
        ("get", _get, _RESPONSES),
        ("batch delete", partial(_delete, old), _DELETES),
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
            yield _row(f"default checksums: {name}", first, second, remedy)


def _row(name: str, default: Outcome, try_plain: Callable[[], Outcome], remedy: str) -> Row:
    if default.state == "ok":
        return Row(name, "ok", "", default.cell)
    plain = try_plain()
    if plain.state != "ok":
        refused = default.state == plain.state == "refused"
        why = DENIED if refused and default.cell.startswith("403") else default.why
        return Row(name, "unsupported" if refused else "failed", "", default.cell, why)
    if default.state == "wrong":
        return Row(name, "failed", "", default.cell, f"{default.why}; {remedy}")
    return Row(name, "setting", "", default.cell, remedy)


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
) -> Iterator[Row]:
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
