"""The workload that runs a warp command's load, from sizes, times and hosts as warp writes them."""

import base64
import hashlib
import math
import os
import re
from collections.abc import Iterator
from fractions import Fraction
from itertools import islice, pairwise
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode

from storbench.base.errors import Refused, refusing_os_errors
from storbench.base.inputs import read_limited
from storbench.base.options import choice, items, within
from storbench.base.units import parse_count, parse_duration, parse_number, parse_percent
from storbench.dialects.mc import checksum_of
from storbench.dialects.warp.command import WarpCommand
from storbench.workloads.address import MAX_ENDPOINTS, Credentials, parse_endpoints
from storbench.workloads.object_sizes import parse_object_sizes, size_cycle
from storbench.workloads.s3 import MAX_OBJECTS, MAX_PARTS, MIN_PART, S3, parse_concurrency

_NUMBER = r"(?:\d{1,20}(?:\.\d{0,20})?|\.\d{1,20})"
_TIME = _NUMBER + "(?:ns|us|\N{MICRO SIGN}s|ms|s|m|h)"
_DOUBLINGS = 8  # that random sizes span, below the largest
_SMALLEST_RANDOM = 128
_SIZES_PER_BUCKET = 16


def _warp_size(text: str) -> int:
    """KiB and Ki are binary; KB and K are decimal."""
    match = re.fullmatch(rf"(?i)\s*({_NUMBER})\s*(?:([kmgtp])(i?))?b?\s*", text, re.ASCII)
    if not match:
        raise Refused(f"{text!r} is not a size, such as 10MiB or 1KB")
    power = "kmgtp".index(match[2].lower()) + 1 if match[2] else 0
    return int(Fraction(match[1]) * (1024 if match[3] else 1000) ** power)


def _warp_duration(text: str) -> float:
    if text != "0" and not re.fullmatch(f"(?:{_TIME})+", text):
        raise Refused(f"{text!r} is not a time with a unit, such as 90s or 1m30s")
    return sum(map(parse_duration, re.findall(_TIME, text)))


def _warp_object_sizes(text: str, is_random: bool) -> object:
    """As object_size takes them."""
    if ":" in text:
        return _bucketed_sizes(text)
    *least, most = map(_warp_size, text.split(",", 1))
    if least and not is_random:
        raise Refused("two sizes are the ends of a range; add --obj.randsize")
    if not is_random:
        return most
    start = least[0] if least else min(most, max(_SMALLEST_RANDOM, most >> _DOUBLINGS))
    return f"{max(start, 1)}-{most}"


def _bucketed_sizes(text: str) -> list[tuple[int, int]]:
    """Each bucket is an upper bound and a weight, and its sizes are spread evenly."""
    pairs = [bucket.partition(":") for bucket in text.split(",")]
    buckets = sorted((_warp_size(bound), parse_count(weight)) for bound, _, weight in pairs)
    return [
        (round(low + (high - low) * (step + 0.5) / _SIZES_PER_BUCKET), weight)
        for (low, _), (high, weight) in pairwise([(0, 0), *buckets])
        for step in range(_SIZES_PER_BUCKET)
    ]


def _warp_hosts(text: str) -> list[str]:
    if "://" in text:
        raise Refused("give HOST:PORT without a scheme, and --tls for https")
    named = (host for item in items(text) for line in _lines(item) for host in _expanded(line))
    found = list(islice(named, MAX_ENDPOINTS + 1))
    if not 1 <= len(found) <= MAX_ENDPOINTS:
        raise Refused(f"give 1 to {MAX_ENDPOINTS} hosts")
    return found


def _lines(item: str) -> list[str]:
    if not item.startswith("file:"):
        return [item]
    data = read_limited(Path(item.removeprefix("file:")), 2**20, "a list of hosts")
    return data.decode("utf-8-sig", "replace").split()


def _expanded(host: str) -> Iterator[str]:
    """{1...4} stands for each number, and {01...12} keeps its zeros."""
    if not (match := re.search(r"\{(\d{1,9})\.\.\.(\d{1,9})\}", host)):
        if "{" in host:
            raise Refused("write a range with three dots, as in node{1...4}:9000")
        yield host
        return
    if int(match[1]) > int(match[2]):
        raise Refused(f"the range {match[0]} runs backwards")
    for number in range(int(match[1]), int(match[2]) + 1):
        text = str(number).zfill(len(match[1]))
        yield from _expanded(host[: match.start()] + text + host[match.end() :])


PART_SIZE = 16 * 2**20  # above which warp's client splits a put
_OPS = {"get": "get", "stat": "head", "put": "put", "delete": "delete", "list": "list"}
_ADDRESSING = {"auto": "auto", "host": "virtual", "path": "path"}


def to_job(command: WarpCommand) -> S3:
    if "/" in command["bucket"]:
        raise Refused("--bucket is only a name; give the rest as --prefix")
    prefix = command["prefix"] if command["list-existing"] else command["prefix"].strip("/")
    url = f"s3://{command['bucket']}" + (f"/{prefix}" if prefix else "")
    options = {**_access(command), **_timing(command), **_objects(command)}
    if command.name == "put":
        options["part_size"] = _part_size(command, options["object_size"])
    elif command["part.size"] and not command["list-existing"]:
        options["dataset_part_size"] = _part_size(command, options["object_size"])
    return S3(url, **options, **_operation(command))


def _part_size(command: WarpCommand, object_size: Any) -> int | None:
    """None if no object is put in parts."""
    largest = max(size_cycle(object_size))
    # As warp's client does, larger parts for an object that would have too many.
    usual = PART_SIZE * math.ceil(largest / MAX_PARTS / PART_SIZE) or PART_SIZE
    part_size = command.read("part.size", _warp_size) if command["part.size"] else usual
    if command["disable-multipart"] or largest <= part_size:
        return None
    if part_size < (least := max(MIN_PART, largest / MAX_PARTS)):
        raise Refused(f"--part.size is too small for S3; use {math.ceil(least / 2**20)}MiB or more")
    return part_size


def _access(command: WarpCommand) -> dict[str, Any]:
    key, secret = command["access-key"], command["secret-key"]
    if bool(key) != bool(secret):
        raise Refused("give both --access-key and --secret-key, or neither for a public bucket")
    if command["encrypt"] and (command["sse-s3-encrypt"] or not command["tls"]):
        raise Refused("--encrypt sends its own key; give --tls, and leave out --sse-s3-encrypt")
    lookup = choice(*_ADDRESSING)
    scheme = "https" if command["tls"] else "http"
    with refusing_os_errors():
        endpoints = command.read(
            "host", lambda text: parse_endpoints([f"{scheme}://{h}" for h in _warp_hosts(text)])
        )
    return {
        "endpoint_url": endpoints,
        "credentials": Credentials(key, secret, command["session-token"] or None) if key else None,
        "anonymous": not key,
        "uses_aws_settings": False,
        "region": command["region"] or None,
        "addressing": _ADDRESSING[command.read("lookup", lambda text: lookup(text or "auto"))],
        "insecure": command["insecure"],
        "signed_payload": bool(key) and not (command["tls"] or command["disable-sha256-payload"]),
        "checksum": checksum_of(command["checksum"], command["md5"]),
        "sse": "aes256" if command["sse-s3-encrypt"] else None,
        "storage_class": command["storage-class"] or None,
        "headers": _headers(command),
    }


def _pairs(texts: tuple[str, ...]) -> dict[str, str]:
    pairs = dict(text.partition("=")[::2] for text in texts)
    if not all(pairs.values()) or any(value.startswith("rand:") for value in pairs.values()):
        raise Refused("give KEY=VALUE, with a fixed value; rand:N is not supported")
    return pairs


def _headers(command: WarpCommand) -> dict[str, str]:
    metadata = command.read("add-metadata", _pairs)
    headers = {f"x-amz-meta-{name}": value for name, value in metadata.items()}
    if tags := command.read("tag", _pairs):
        headers["x-amz-tagging"] = urlencode(tags, quote_via=quote)
    if command["encrypt"]:
        key, start = os.urandom(32), "x-amz-server-side-encryption-customer"
        digest = hashlib.md5(key, usedforsecurity=False).digest()
        headers[f"{start}-algorithm"] = "AES256"
        headers[f"{start}-key"] = base64.b64encode(key).decode()
        headers[f"{start}-key-md5"] = base64.b64encode(digest).decode()
    return headers


def _timing(command: WarpCommand) -> dict[str, Any]:
    total, skipped = (command.read(flag, _warp_duration) for flag in ("duration", "analyze.skip"))
    if total <= skipped:
        raise Refused("--duration leaves nothing to measure; raise it, or lower --analyze.skip")
    keys = command.read("batch", parse_count) if command.name == "delete" else 1
    options: dict[str, Any] = {
        "concurrency": command.read("concurrent", parse_concurrency),
        "duration": total - skipped,
        "warmup": skipped,
        "max_rate": command.read("rps-limit", parse_number) * keys or None,
    }
    window = command.read("autoterm.dur", _warp_duration)
    # Deletes end with their objects, and a run shorter than the window could never end sooner.
    if command["autoterm"] and command.name != "delete" and window < total - skipped:
        options["steady"] = command.read("autoterm.pct", parse_percent) / 100
        options["steady_window"] = window
    return options


def _objects(command: WarpCommand) -> dict[str, Any]:
    if command["list-existing"]:
        if command.name == "delete":
            raise Refused(
                "delete --list-existing would delete objects that the run did not make; leave "
                "out --list-existing"
            )
        most = command.read("objects", within(parse_count, 0, MAX_OBJECTS))
        return {"existing": True, "lists_like_warp": True, "objects": most or MAX_OBJECTS}
    is_random = command["obj.randsize"]
    count = within(parse_count, 1, MAX_OBJECTS)
    return {
        # Each of warp's puts goes to a new key.
        "objects": MAX_OBJECTS if command.name == "put" else command.read("objects", count),
        "object_size": command.read(
            "obj.size", lambda text: parse_object_sizes(_warp_object_sizes(text, is_random))
        ),
        "prefixes": 1 if command["noprefix"] else command.read("concurrent", parse_concurrency),
        "keep": command["noclear"] or command["keep-data"],
        "makes_bucket": True,
    }


def _operation(command: WarpCommand) -> dict[str, Any]:
    if command.name == "mixed":
        names = ("get", "stat", "put", "delete")
        mix = {_OPS[name]: command.read(f"{name}-distrib", parse_number) for name in names}
        if mix["delete"] > mix["put"]:
            raise Refused("--delete-distrib is above --put-distrib, so the objects would run out")
        return {"op": mix}
    options: dict[str, Any] = {"op": _OPS[command.name]}
    if command["range-size"]:
        options["range_size"] = command.read("range-size", _warp_size)
    elif command["range"]:
        raise Refused("warp's --range of random lengths is not supported; give --range-size")
    for flag, option in (("max-keys", "page_size"), ("batch", "delete_batch")):
        if flag in command.values:
            options[option] = command.read(flag, within(parse_count, 1, 1000))
    return options
