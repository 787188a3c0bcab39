"""The requests that a load is to make, and the C engine that makes them.

`Traffic` says which operations go to which keys, of which sizes. csrc/s3/picker.c walks it.
"""

import math
import os
import socket
import time
from array import array
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from enum import IntEnum
from itertools import accumulate
from typing import NamedTuple, TypeVar
from urllib.parse import unquote, urlsplit

from storbench import _engine
from storbench.base.errors import Refused
from storbench.base.progress import Counts
from storbench.base.threads import in_background
from storbench.linux.process import lift_descriptor_limit, usable_cores
from storbench.results.result import Result
from storbench.results.series import load_numpy
from storbench.runner.engine import CERTAIN, NEVER, EngineHandle, abort_and_wait
from storbench.s3.access import Access
from storbench.s3.journal import Journal
from storbench.workloads.address import Header
from storbench.workloads.s3 import CHECKSUMS, OPS, StoreWorkload

SETUP_RETRIES = 5
LOOKUP_SECONDS = 1
SPARE_DESCRIPTORS = 100
REQUESTS_PER_THREAD = 4  # so few large objects over TLS can keep a core busy
MOST_IN_FLIGHT = 65536  # as in csrc/core/plan.c
RENEWAL_SECONDS = 1.0  # between checks of the credentials
CLOCK_SHIFT = 0  # seconds added to the time of signing, so that a test can cross midnight


class Listing(IntEnum):
    """enum sb_listing in csrc/s3/job.h."""

    OBJECTS = 0
    VERSIONS = 1
    UPLOADS = 2


def _new_salt() -> int:
    return int.from_bytes(os.urandom(8))


@dataclass(frozen=True)
class Numbered:
    """Generated objects under one prefix. Their contents follow from `salt`."""

    prefix: str = ""
    salt: int = field(default_factory=_new_salt)


class NamedObject(NamedTuple):
    """An object that has a name of its own, and for a transfer its file."""

    key: str
    size: int
    detail: str = ""  # a get's ETag, a put's content type, a version, or a custom request's value
    path: str = ""  # absolute


class CustomRequest(NamedTuple):
    """An untimed request for each name, in place of the mix's. An empty key is the bucket."""

    method: str = ""
    parameter: str = ""  # of the query; each name's detail is its value
    body: bytes = b""
    headers: Sequence[Header] = ()  # in place of the workload's
    query: Sequence[tuple[str, str]] = ()  # further parameters, the same for each name
    races: bool = False  # it connects before the start, and is sent only once


@dataclass(frozen=True, kw_only=True)
class Traffic:
    """Gets, heads and lists go to `read`; puts and deletes go to `written`.

    With `names`, those are the objects, and `read` gives only the prefix to list. When `tracked`,
    each thread owns some of `written` and never has two changes to one in flight; if it also
    verifies, gets and heads go there too.
    """

    mix: Mapping[str, float]
    objects: int
    sizes: Sequence[int]  # object i has sizes[i % len(sizes)]
    read: Numbered = field(default_factory=Numbered)
    written: Numbered = field(default_factory=Numbered)
    names: Sequence[NamedObject] = ()
    versions: Sequence[int] = ()  # of `read`, 0 where absent; then each is read once
    op_limit: int = 0
    byte_limit: int = 0
    part_size: int = 0
    range_size: int = 0
    page_size: int = 1000
    retries: int = 0
    shuffled: bool = False
    verify: bool = False
    tracked: bool = False
    prefilled: bool = False  # `written` exists at the start
    overwrite_interval: int = 0  # ns; puts take further keys rather than overwrite one sooner
    untimed: bool = False  # each reply goes to Python, which judges it
    custom: CustomRequest | None = None
    listing: Listing = Listing.OBJECTS
    first_page_only: bool = False
    batch: int = 0  # keys that one request deletes
    prefixes: int = 1  # if more, object i is in the directory numbered i % prefixes
    bands: Mapping[int, str] = field(default_factory=dict)  # each one's least size and its name

    @property
    def total_size(self) -> int:
        cycles, rest = divmod(self.objects, len(self.sizes))
        return cycles * sum(self.sizes) + sum(self.sizes[:rest])

    @property
    def has_files(self) -> bool:
        return bool(self.names and self.names[0].path)

    @property
    def is_split(self) -> bool:
        return 0 < self.part_size < max(self.sizes)

    @property
    def has_uploads(self) -> bool:
        return self.is_split and "put" in self.mix

    @property
    def expected_ops(self) -> int:
        """0 unless it is known."""
        if self.mix.keys() == {"delete"}:  # they end when the objects run out
            return min(self.op_limit or self.objects, self.objects)
        return self.op_limit

    def band_series(self, op: str) -> list[str]:
        moves_objects = op == "put" or (op == "get" and not self.range_size)
        return [f"{op}.size:{name}" for name in self.bands.values() if moves_objects]

    def series(self, paced: bool, endpoints: Sequence[str]) -> list[str]:
        """What a load records: the operations, then the other timings."""
        ops = [op for op in OPS if op in self.mix]
        return [
            *ops,
            *(name for op in ops for name in self.band_series(op)),
            *(["get.ttfb"] if "get" in ops else []),
            *(f"{op}.part" for op in ops if op in ("get", "put") and self.is_split),
            *(["list.page"] if "list" in ops else []),
            *(["delete.batch"] if self.batch else []),
            *(f"{op}.service" for op in ops if paced),
            *(f"endpoint:{url}" for url in endpoints if len(endpoints) > 1),
        ]


def _strings(*strings: str) -> bytes:
    return "\0".join((*strings, "")).encode()


def _credentials(store: Access) -> bytes:
    frozen = store.frozen_credentials()
    if frozen is None:
        return _strings("", "", "")
    return _strings(frozen.key, frozen.secret, frozen.token or "")


def _checksum_place(workload: StoreWorkload, store: Access) -> int:
    """enum sb_checksum_place. boto3 has a header over http, and a trailer over https."""
    in_header, in_trailer, by_transport = range(3)
    is_plain = not (store.workload.anonymous or _has_header(store, "content-encoding"))
    if workload.checksum in (None, "md5") or workload.signed_payload or not is_plain:
        return in_header
    if workload.client == "boto3":  # for the other CRCs it would need awscrt
        return by_transport if workload.checksum in ("crc32", "sha256") else in_header
    is_tls = all(url.startswith("https:") for url in store.endpoints)
    return in_trailer if is_tls else in_header


def _has_header(store: Access, name: str) -> bool:
    return any(header.name == name for header in store.workload.headers)


def _ip_version(store: Access) -> int:
    """4 or 6 if the endpoints have addresses of that kind only, or else 0.

    From 8.20 libcurl looks up each kind apart. Untold, it asks DNS for the kind that /etc/hosts
    lacks, and then waits for the answer, or connects to another server.
    """
    hosts = {urlsplit(route.origin).hostname or "" for route in store.routes}

    def look_up() -> set[int]:
        found = (socket.getaddrinfo(host.encode(), None) for host in hosts)
        return {4 if family == socket.AF_INET else 6 for each in found for family, *_ in each}

    try:
        versions = in_background(look_up).result(LOOKUP_SECONDS)
    except OSError:  # or too slow; the engine's own look-up will report it
        return 0
    return versions.pop() if len(versions) == 1 else 0


def _access_fields(workload: StoreWorkload, store: Access, traffic: Traffic) -> dict[str, object]:
    """Headers and TLS come from the store's workload; signing and checksums from this one."""
    has_tls = any(url.startswith("https:") for url in store.endpoints)
    checks_tls = has_tls and not store.workload.insecure
    headers = traffic.custom.headers if traffic.custom else store.workload.all_headers
    if workload.client == "boto3":  # its client adds them
        headers = []
    return {
        "region": store.region.encode(),
        "ca_bundle": os.fsencode(store.ca_bundle) if checks_tls else b"",
        "insecure": store.workload.insecure,
        "ip_version": _ip_version(store),
        "headers": b"".join(_strings(str(h.scope), h.name, h.value) for h in headers),
        "hidden": b"".join(_strings(header.value) for header in store.workload.headers),
        "clock_shift": CLOCK_SHIFT,
        "signed_payload": workload.signed_payload,
        "checksum": (None, *CHECKSUMS).index(workload.checksum),
        "checksum_place": _checksum_place(workload, store),
    }


def _verbs(traffic: Traffic, series: list[str]) -> "array[int]":
    """Each is a struct sb_verb_plan."""
    total = sum(traffic.mix.values())
    verbs = array("Q")
    for op in OPS:
        weight = max(1, round(traffic.mix[op] / total * CERTAIN)) if op in traffic.mix else 0
        verbs.append(weight)
        part = {"list": "list.page", "delete": "delete.batch"}.get(op, f"{op}.part")
        first_band = next(iter(traffic.band_series(op)), None)
        for name in (op, f"{op}.service", part, f"{op}.ttfb", first_band):
            verbs.append(series.index(name) if name in series else NEVER)
    return verbs


def _object_fields(traffic: Traffic) -> dict[str, object]:
    names = [_strings(n.key, n.detail) + os.fsencode(n.path) + b"\0" for n in traffic.names]
    copied = (
        "objects",
        "op_limit",
        "byte_limit",
        "part_size",
        "range_size",
        "page_size",
        "batch",
        "listing",
        "prefixes",
        "overwrite_interval",
    )
    flags = ("retries", "shuffled", "verify", "tracked", "prefilled", "untimed", "first_page_only")
    custom = traffic.custom or CustomRequest()
    return {
        **{name: min(getattr(traffic, name), NEVER) for name in copied + flags},
        "sizes": array("Q", traffic.sizes),
        "bands": array("Q", traffic.bands),
        "largest": min(max(traffic.sizes), traffic.range_size or traffic.part_size or NEVER),
        "read_prefix": traffic.read.prefix.encode(),
        "read_salt": traffic.read.salt,
        "write_prefix": traffic.written.prefix.encode(),
        "write_salt": traffic.written.salt,
        "versions": array("I", traffic.versions),
        "listed": 0 if names else traffic.objects,
        "names": b"".join(names),
        "name_offsets": array("Q", accumulate(map(len, names), initial=0)),
        "files": traffic.has_files,
        "method": custom.method.encode(),
        "parameter": custom.parameter.encode(),
        "body": custom.body,
        "query": b"".join(_strings(*pair) for pair in custom.query),
        "races": custom.races,
    }


class S3Engine(EngineHandle):
    """`wait` also renews the credentials and updates the journal, in set-up as in a run."""

    def __init__(
        self,
        workload: StoreWorkload,
        store: Access,
        traffic: Traffic,
        journal: Journal | None,
        only_endpoint: int | None = None,
    ) -> None:
        workload = workload.replace(threads=count_threads(workload))
        self.versions: dict[int, int] = {}  # of the objects that a verifying load left
        self._moved = 0  # by a transfer, with the finished parts of unfinished files
        self._pool_cpu = 0.0  # seconds, of the threads that do a transfer's file I/O
        self._store = store
        self._journal = journal
        self._credentials = _credentials(store)
        self._next_renewal = time.monotonic() + RENEWAL_SECONDS
        routes = store.routes if only_endpoint is None else [store.routes[only_endpoint]]
        endpoints = len(routes)
        series = traffic.series(workload.rate is not None, store.endpoints[:endpoints])
        if "put" in traffic.mix and _has_header(store, "content-type"):  # in place of our guess
            traffic = replace(traffic, names=[name._replace(detail="") for name in traffic.names])
        fields = {
            **_object_fields(traffic),
            **_access_fields(workload, store, traffic),
            "endpoints": b"".join(_strings(*route) for route in routes),
            "endpoint_count": endpoints,
            "endpoint_series": len(series) - endpoints if endpoints > 1 else NEVER,
            "credentials": self._credentials,
            "verbs": _verbs(traffic, series),
            "concurrency": workload.concurrency,
            "external": workload.client == "boto3",
        }
        engine_threads = 1 if workload.client == "boto3" else workload.threads
        slots = math.ceil(workload.concurrency / engine_threads)
        fields["in_flight"] = min(slots * (traffic.batch or 1), MOST_IN_FLIGHT)
        if workload.client == "native":
            super().__init__("s3", workload, series, fields, traffic.expected_ops)
            return
        from storbench.s3.boto_transport import BotoTransport

        load_numpy().result()  # later, it would take the GIL from requests that are being timed
        # The result counts boto3's threads. One thread of the engine serves them all.
        threaded = workload.replace(threads=workload.concurrency)
        fields["threads"] = 1
        super().__init__("s3", threaded, series, fields, traffic.expected_ops)
        try:
            BotoTransport(self.run, store, workload).start()
        except BaseException:
            abort_and_wait(self)
            raise

    def wait(self, timeout: float) -> bool:
        over = super().wait(timeout)
        self._collect()
        if not over and time.monotonic() >= self._next_renewal:
            self._renew()
        return over

    def stop(self, abort: bool) -> None:
        if abort:
            self._next_renewal = float("inf")
        super().stop(abort)

    def counts(self) -> Counts:
        counts = super().counts()
        return counts._replace(bytes=max(counts.bytes, self._moved))

    def result(self) -> Result:
        self._collect()
        result = super().result()
        if result.counters.get("resent_with_md5"):
            result = replace(result, workload={**result.workload, "checksum": "md5"})
        return replace(result, cpu_seconds=result.cpu_seconds + self._pool_cpu)

    def _collect(self) -> None:
        for line in self.run.collect().decode().splitlines():
            event, subject, value = line.split(" ")
            if event == "holds":
                self.versions[int(subject)] = int(value)
            elif event == "cpu":
                self._pool_cpu += int(value) / 1e9
            elif event == "moved":
                self._moved += int(value)
            elif self._journal and event == "unanswered":
                self._journal.note_unanswered(unquote(subject), value == "create")
            elif self._journal:
                self._journal.note_upload(unquote(subject), unquote(value), event == "began")

    def _renew(self) -> None:
        # The old ones may last until the next try. If not, the store says so and the run ends.
        with suppress(RuntimeError, ValueError, OSError):
            if (fresh := _credentials(self._store)) != self._credentials:
                self._credentials = fresh
                self.run.send(fresh)
        self._next_renewal = time.monotonic() + RENEWAL_SECONDS


W = TypeVar("W", bound=StoreWorkload)


def count_threads(workload: StoreWorkload) -> int:
    if workload.threads:
        return min(workload.threads, workload.concurrency)
    cores = min(usable_cores(), len(set(workload.cpus)) or NEVER)
    return min(cores, math.ceil(workload.concurrency / REQUESTS_PER_THREAD))


def as_reached(workload: W, store: Access) -> W:
    """The workload with what the settings and the store decided."""
    return workload.replace(
        url=vars(store.workload)["url"],
        anonymous=store.workload.anonymous,
        endpoint_url=store.endpoints,
        region=store.region,
        addressing=store.addressing,
        threads=count_threads(workload),
    )


def with_libraries(result: Result) -> Result:
    import botocore

    versions = {**_engine.s3_versions(), "botocore": botocore.__version__}
    versions |= result.environment.get("versions", {})
    return replace(result, environment={**result.environment, "versions": versions})


def check_descriptors(workload: StoreWorkload, per_request: int) -> None:
    needed = workload.concurrency * per_request + 4 * count_threads(workload) + SPARE_DESCRIPTORS
    limit = lift_descriptor_limit()
    if 0 <= limit < needed:
        raise Refused(
            f"concurrency {workload.concurrency} needs {needed:,} open files and the limit is "
            f"{limit:,}; lower it, or raise `ulimit -n`"
        )
