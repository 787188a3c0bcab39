"""The requests that a load is to make: which operations, on which keys, of which sizes.

csrc/s3/picker.c walks it.
"""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import NamedTuple

from storbench.workloads.headers import Header
from storbench.workloads.s3 import OPS

SETUP_RETRIES = 5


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

    def key(self, index: int) -> str:
        return f"{self.prefix}{index:08d}"


class Named(NamedTuple):
    """An object that has a name of its own, and for a transfer its file."""

    key: str
    size: int
    detail: str = ""  # a get's ETag, a put's content type, a version, or a custom request's value
    path: str = ""  # absolute


class Custom(NamedTuple):
    """An untimed request for each name, in place of the mix's. An empty key is the bucket."""

    method: str = ""
    parameter: str = ""  # of the query; each name's detail is its value
    body: bytes = b""
    headers: Sequence[Header] = ()  # in place of the workload's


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
    names: Sequence[Named] = ()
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
    custom: Custom | None = None
    listing: Listing = Listing.OBJECTS
    first_page_only: bool = False
    batch: int = 0  # keys that one request deletes
    prefixes: int = 1  # if more, object i is in the directory numbered i % prefixes
    bands: Mapping[int, str] = field(default_factory=dict)  # each one's least size and its name

    def size(self, index: int) -> int:
        return self.sizes[index % len(self.sizes)]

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
        ends = [self.op_limit, self.objects if self.mix.keys() == {"delete"} else 0]
        return min(filter(None, ends), default=0)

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
