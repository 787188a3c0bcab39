"""The S3 workload's options, and the rules between them that need no look at the store."""

import math
import resource
from dataclasses import KW_ONLY, MISSING, dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeAlias

from storbench.errors import Refused
from storbench.options import Option, Sizes, choice, flag, parse_path, text, weights, within
from storbench.s3.address import (
    Location,
    locate,
    parse_credentials,
    parse_endpoints,
    parse_region,
    parse_url,
)
from storbench.units import format_size, parse_count, parse_size
from storbench.workload import Workload

if TYPE_CHECKING:
    from storbench.job import Job, Scope

OPS = ("get", "put", "head", "list", "delete")  # in the engine's order
MAX_CONCURRENCY = 4096
MAX_OBJECTS = 10**7
MAX_PARTS = 10_000
MIN_PART = 5 * 2**20
MAX_PUT = 5 * 2**30
MAX_OBJECT_SIZE = MAX_PARTS * MAX_PUT
MAX_PREFIX_BYTES = 900  # leaves room in a key for the run's own part
DEFAULT_SIZE = 2**20
SPARE_DESCRIPTORS = 100

Mix: TypeAlias = str | tuple[tuple[str, float], ...]

parse_concurrency = within(parse_count, 1, MAX_CONCURRENCY)


def _mix(value: object) -> Mix:
    mix = weights(value, lambda op: choice(*OPS)(op.lower() if isinstance(op, str) else op))
    return mix if len(mix) > 1 else mix[0][0]


def _sizes(value: object) -> Sizes:
    sizes = weights(value, within(parse_size, 0, MAX_OBJECT_SIZE))
    return sizes if len(sizes) > 1 else sizes[0][0]


@dataclass(frozen=True, kw_only=True, repr=False)
class StoreWorkload(Workload):
    """What every workload on a bucket has: how to reach it, and as whom."""

    concurrency: Option[int] = Option(
        32, parse_concurrency, "N", "Requests in flight over all threads, a connection each."
    )
    endpoint_url: Option[str | tuple[str, ...] | None] = Option(
        None,
        parse_endpoints,
        "URL",
        "The server, or several to spread the load over. Default: AWS_ENDPOINT_URL, or AWS.",
        identity=False,
    )
    region: Option[str | None] = Option(
        None, parse_region, "NAME", "The region to sign for. Default: the bucket's.", identity=False
    )
    profile: Option[str | None] = Option(
        None, text, "NAME", "The profile to use from the AWS settings.", identity=False
    )
    credentials: Option[Any] = Option(
        None,
        parse_credentials,
        "",
        "Credentials(key, secret) or a boto3.Session. Default: what boto3 finds.",
        secret=True,
    )
    ca_bundle: Option[str | None] = Option(
        None, parse_path, "FILE", "The certificates to trust, for a private CA.", identity=False
    )
    addressing: Option[str] = Option(
        "auto",
        choice("auto", "path", "virtual"),
        "STYLE",
        "Name the bucket in the path, or in the host (virtual); auto chooses as boto3 does.",
        identity=False,
    )
    signed_payload: Option[bool] = Option(
        False, flag, "", "Hash each body with SHA-256 and sign that too, which costs CPU."
    )
    client: Option[str] = Option(
        "native", choice("native", "boto3"), "native|boto3", "What sends the requests."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.profile and self.credentials:
            raise Refused("profile and credentials both say who you are; give only one")
        if len(self.endpoints) > self.concurrency:
            raise Refused(
                f"concurrency {self.concurrency} would leave some of {len(self.endpoints)} "
                "endpoints idle; raise it"
            )

    @property
    def location(self) -> Location:
        return locate(vars(self)["url"])  # each kind declares it, in its own position

    @property
    def endpoints(self) -> tuple[str, ...]:
        urls = self.endpoint_url or ()
        return (urls,) if isinstance(urls, str) else urls

    def check_descriptors(self, each_request: int) -> None:
        needed = self.concurrency * each_request + 4 * self.threads + SPARE_DESCRIPTORS
        limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
        if 0 <= limit < needed:
            raise Refused(
                f"concurrency {self.concurrency} needs {needed:,} open files and the limit is "
                f"{limit:,}; lower it, or raise `ulimit -n`"
            )


@dataclass(frozen=True, repr=False)
class S3(StoreWorkload):
    """Requests to a bucket.

    Objects are made under a new prefix below `url`, and removed afterwards. Nothing else in the
    bucket is changed.
    """

    kind: ClassVar[str] = "s3"

    url: Option[str] = Option(
        MISSING, parse_url, "URL", "s3://BUCKET or s3://BUCKET/PREFIX.", identity=False
    )
    _: KW_ONLY
    op: Option[Mix] = Option(
        "get", _mix, "OP", f"One of {', '.join(OPS)}, or weights such as get=70,put=30."
    )
    object_size: Option[Sizes | None] = Option(
        None, _sizes, "SIZE", "An object's size, or weighted sizes as in 4k=90,1M=10. Default: 1M."
    )
    objects: Option[int | None] = Option(
        None,
        within(parse_count, 1, MAX_OBJECTS),
        "N",
        "How many objects to work on; puts go round them. Default: 1,000, or fewer if large.",
    )
    part_size: Option[int | None] = Option(
        None,
        within(parse_size, 1, MAX_PUT),
        "SIZE",
        "Split puts into parts, and gets into ranges, of this size, sent in parallel.",
    )
    range_size: Option[int | None] = Option(
        None, within(parse_size, 1, MAX_OBJECT_SIZE), "SIZE", "Get one range of this size a time."
    )
    page_size: Option[int] = Option(
        1000, within(parse_count, 1, 1000), "N", "The keys in each page of a listing."
    )
    existing: Option[bool] = Option(
        False, flag, "", "Make nothing, and only read what the prefix already holds."
    )
    keep: Option[bool] = Option(
        False, flag, "", "Leave the run's objects in the bucket.", identity=False
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        for broken, message in self._rules():
            if broken:
                raise Refused(message)

    def _rules(self) -> list[tuple[object, str]]:
        mix, largest, part = self.mix, max(self.sizes), self.part_size
        splits_puts = "put" in mix and part and largest > part
        return [
            (
                self.existing and self.changes_data,
                "existing only reads, so it can't put or delete; leave it out to use new objects",
            ),
            (
                self.existing and (self.verify or self.object_size is not None),
                "existing takes objects as they are; leave out verify and object_size",
            ),
            (
                self.range_size and ("get" not in mix or part),
                "range_size is for gets that are not split; use op get, without part_size",
            ),
            (
                (part or self.verify or self.total_bytes) and not {"get", "put"} & mix.keys(),
                "part_size, verify and total_bytes are about data; use op get or put",
            ),
            (self.total_bytes and not largest, "empty objects never reach total_bytes; use ops"),
            (
                splits_puts and (part or 0) < MIN_PART,
                "part_size: S3 takes no part under 5 MiB; use 5M or more",
            ),
            (
                splits_puts and largest > (part or 0) * MAX_PARTS,
                f"part_size: an upload has at most {MAX_PARTS:,} parts; "
                f"use {math.ceil(largest / MAX_PARTS / 2**20)}M or more",
            ),
            (
                "put" in mix and not part and largest > MAX_PUT,
                f"one put holds at most 5 GiB, not {format_size(largest)}; give part_size",
            ),
            (
                not self.existing and len(self.location.key.encode()) > MAX_PREFIX_BYTES,
                f"url: the prefix is over {MAX_PREFIX_BYTES} bytes; shorten it",
            ),
            (
                not self.existing and {"", ".", ".."} & {*self.location.folder.split("/")[:-1]},
                "url: stores differ on //, . and .. in a prefix; write it without them",
            ),
        ]

    @property
    def mix(self) -> dict[str, float]:
        """Each operation's weight."""
        return {self.op: 1.0} if isinstance(self.op, str) else dict(self.op)

    @property
    def sizes(self) -> dict[int, float]:
        """Each object size's weight."""
        size = DEFAULT_SIZE if self.object_size is None else self.object_size
        return {size: 1.0} if isinstance(size, int) else dict(size)

    @property
    def changes_data(self) -> bool:
        return bool({"put", "delete"} & self.mix.keys())

    @property
    def has_amount(self) -> bool:
        return super().has_amount or self.mix.get("delete", 0) > self.mix.get("put", 0)

    def check(self) -> None:
        from storbench.s3.dataset import check

        super().check()
        self.check_descriptors(1)
        check(self)

    def prepare(self, scope: "Scope") -> Self:
        from storbench.s3.dataset import prepare

        return self.replace(prepared=prepare(self, scope))

    def job(self, scope: "Scope") -> "Job":
        from storbench.s3.job import S3Job

        return S3Job(self, scope)
