"""The options of the S3 load and of transfers, and the rules between them."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import KW_ONLY, MISSING, dataclass, field
from typing import Any, ClassVar, Self, TypeAlias

from storbench.base.errors import Refused
from storbench.base.inputs import Input
from storbench.base.options import (
    Group,
    Option,
    anchor,
    choice,
    flag,
    parse_path,
    text,
    weights,
    within,
)
from storbench.base.units import format_size, parse_count, parse_size
from storbench.workloads.address import (
    Header,
    ObjectPath,
    alias_of,
    locate,
    option_headers,
    parse_credentials,
    parse_endpoints,
    parse_headers,
    parse_region,
    parse_sse,
    parse_storage_class,
    parse_url,
)
from storbench.workloads.object_sizes import (
    MAX_OBJECT_SIZE,
    MOST_EXACT_BANDS,
    ObjectSizes,
    exact_bands,
    parse_object_sizes,
    size_cycle,
    spanning_bands,
    spread_over_prefixes,
)
from storbench.workloads.workload import MAX_THREADS, Rules, Workload, check_rules

OPS = ("get", "put", "head", "list", "delete")  # in the engine's order
CHECKSUMS = ("crc32", "crc32c", "crc64nvme", "sha256", "md5")  # as enum sb_algorithm, from 1
MAX_CONCURRENCY = 4096
MAX_OBJECTS = 10**7
MAX_PARTS = 10_000
MIN_PART = 5 * 2**20
MAX_PUT = 5 * 2**30
MAX_PREFIX_BYTES = 900  # leaves room in a key for the run's own part
DEFAULT_SIZE = 2**20

# What it takes to reach a bucket and be let in, whatever is done there.
ACCESS_OPTIONS = (
    *("endpoint_url", "region", "addressing", "ca_bundle", "insecure"),
    *("profile", "credentials", "anonymous", "checksum", "sse", "storage_class", "headers"),
)

Mix: TypeAlias = str | tuple[tuple[str, float], ...]

parse_concurrency = within(parse_count, 1, MAX_CONCURRENCY)


def _mix(value: object) -> Mix:
    mix = weights(value, lambda op: choice(*OPS)(op.lower() if isinstance(op, str) else op))
    return mix if len(mix) > 1 else mix[0][0]


def _checksum(value: object) -> str:
    return choice(*CHECKSUMS)(value.lower() if isinstance(value, str) else value)


@dataclass(frozen=True, kw_only=True, repr=False, eq=False, init=False)
class StoreWorkload(Workload):
    """What every workload on a bucket has: how to reach it, and as whom."""

    depth_options: ClassVar[tuple[str, ...]] = ("concurrency", "threads")

    concurrency: Option[int] = Option(
        32,
        parse_concurrency,
        "N",
        "Requests in flight over all threads. Each has its own connection.",
        common=True,
    )
    endpoint_url: Option[str | tuple[str, ...] | None] = Option(
        None,
        parse_endpoints,
        "URL",
        "The server's URL, or several URLs to spread the load over. Default: AWS_ENDPOINT_URL, or "
        "AWS.",
        Group.ACCESS,
        common=True,
        identity=False,
    )
    region: Option[str | None] = Option(
        None,
        parse_region,
        "NAME",
        "The region to sign requests for. Default: the bucket's region.",
        Group.ACCESS,
        identity=False,
    )
    profile: Option[str | None] = Option(
        None, text, "NAME", "The AWS profile to use.", Group.ACCESS, common=True, identity=False
    )
    credentials: Option[Any] = Option(
        None,
        parse_credentials,
        "",
        "Credentials(key, secret) or a boto3.Session. Default: what boto3 finds.",
        Group.ACCESS,
        secret=True,
    )
    anonymous: Option[bool] = Option(
        False,
        flag,
        "",
        "Send requests without credentials, to a public bucket.",
        Group.ACCESS,
        identity=False,
    )
    insecure: Option[bool] = Option(
        False,
        flag,
        "",
        "Don't check the server's TLS certificate. Anyone on the path can then read and change "
        "the traffic.",
        Group.ACCESS,
        identity=False,
    )
    ca_bundle: Option[str | None] = Option(
        None,
        parse_path,
        "FILE",
        "A PEM file of CA certificates to trust, for a private CA.",
        Group.ACCESS,
        identity=False,
    )
    addressing: Option[str] = Option(
        "auto",
        choice("auto", "path", "virtual"),
        "STYLE",
        "Put the bucket's name in the URL's path (path) or host name (virtual). auto chooses as "
        "boto3 does.",
        Group.ACCESS,
        identity=False,
    )
    signed_payload: Option[bool] = Option(
        False,
        flag,
        "",
        "Include a SHA-256 hash of each request body in its signature. This costs CPU.",
        Group.ACCESS,
    )
    checksum: Option[str | None] = Option(
        None,
        _checksum,
        "KIND",
        f"Send this checksum with each put, and check any that a get returns: "
        f"{', '.join(CHECKSUMS)}. Default: none, unless the bucket needs one.",
        Group.OBJECTS,
        choices=CHECKSUMS,
    )
    sse: Option[str | None] = Option(
        None,
        parse_sse,
        "KIND",
        "Server-side encryption of new objects: aes256, aws:kms or aws:kms:KEY.",
        Group.OBJECTS,
        choices=("aes256", "aws:kms"),
    )
    storage_class: Option[str | None] = Option(
        None,
        parse_storage_class,
        "NAME",
        "The storage class of new objects, such as STANDARD_IA.",
        Group.OBJECTS,
    )
    headers: Option[tuple[Header, ...]] = Option(
        (),
        parse_headers,
        "NAME:VALUE",
        "Further HTTP headers to sign and send, such as x-amz-request-payer:requester. Results "
        "hold only their names.",
        Group.ACCESS,
    )
    client: Option[str] = Option(
        "native",
        choice("native", "boto3"),
        "native|boto3",
        "The HTTP client that sends the requests.",
        Group.ENGINE,
    )
    uses_aws_settings: bool = True  # False for an mc alias, which gives every setting itself
    makes_bucket: bool = False  # if it is missing, as warp does

    def __post_init__(self) -> None:
        super().__post_init__()
        who = [name for name in ("profile", "credentials", "anonymous") if getattr(self, name)]
        if len(who) > 1:
            raise Refused(f"`{who[0]}` and `{who[1]}` both select an identity; give only one")
        for name in ("endpoint_url", "profile", "credentials"):
            if getattr(self, name) and self.alias:
                raise Refused(
                    f"the alias {self.alias} already gives `{name}`; leave it out, or use "
                    "s3://BUCKET"
                )
        if self.anonymous and self.signed_payload:
            raise Refused("`anonymous` requests have no signature; leave out signed_payload")
        if len(self.endpoints) > self.concurrency:
            raise Refused(
                f"concurrency {self.concurrency} would leave some of {len(self.endpoints)} "
                "endpoints idle; raise it"
            )

    @property
    def depth(self) -> int:
        return self.concurrency

    @property
    def python_client(self) -> str:
        return "" if self.client == "native" else self.client

    @property
    def max_depth(self) -> int:
        return MAX_CONCURRENCY

    def with_depth(self, depth: int, threads: int) -> Self:
        """Its requests never block a thread, so the driver chooses the number of threads."""
        return self.replace(concurrency=max(depth, len(self.endpoints)))

    @property
    def location(self) -> ObjectPath:
        return locate(vars(self)["url"])  # each kind declares it, in its own position

    @property
    def alias(self) -> str | None:
        return alias_of(vars(self)["url"])

    @property
    def all_headers(self) -> list[Header]:
        return [*option_headers(self.sse, self.storage_class), *self.headers]

    @classmethod
    def inputs_of(cls, options: Mapping[str, Any]) -> Iterator[Input]:
        yield from super().inputs_of(options)
        # The files within a transfer's directory are known only to its driver, as it starts.
        yield from (Input(options[name]) for name in ("ca_bundle", "path") if options.get(name))

    def describe(self) -> dict[str, Any]:
        return {**super().describe(), "headers": [header.name for header in self.headers]}

    @property
    def endpoints(self) -> tuple[str, ...]:
        urls = self.endpoint_url or ()
        return (urls,) if isinstance(urls, str) else urls


@dataclass(frozen=True, repr=False, eq=False)
class S3(StoreWorkload):
    """Requests to a bucket.

    Objects are made under a new prefix below `url`, and removed afterwards. Nothing else in the
    bucket is changed.
    """

    kind: ClassVar[str] = "s3"

    url: Option[str] = Option(
        MISSING,
        parse_url,
        "URL",
        "s3://BUCKET[/PREFIX], or ALIAS/BUCKET[/PREFIX] with an mc alias.",
        identity=False,
    )
    _: KW_ONLY
    op: Option[Mix] = Option(
        "get",
        _mix,
        "OP",
        f"One of {', '.join(OPS)}, or weights such as get=70,put=30.",
        common=True,
        choices=OPS,
    )
    object_size: Option[ObjectSizes | None] = Option(
        None,
        parse_object_sizes,
        "SIZE",
        "The size of each object; weighted sizes such as 4k=90,1M=10; or a range such as 1k-10M, "
        "spread evenly in the logarithm. Default: 1M.",
        common=True,
    )
    objects: Option[int | None] = Option(
        None,
        within(parse_count, 1, MAX_OBJECTS),
        "N",
        "The number of objects to use. Puts overwrite them in turn. Default: 1,000, or fewer if "
        "they are large; puts then add keys rather than write one twice in a second.",
        common=True,
    )
    part_size: Option[int | None] = Option(
        None,
        within(parse_size, 1, MAX_PUT),
        "SIZE",
        "Split puts into parts, and gets into ranges, of this size, and transfer those in "
        "parallel.",
    )
    range_size: Option[int | None] = Option(
        None,
        within(parse_size, 1, MAX_OBJECT_SIZE),
        "SIZE",
        "Get one range of this size per request, instead of the whole object.",
    )
    page_size: Option[int] = Option(
        1000, within(parse_count, 1, 1000), "N", "The number of keys per page of a listing."
    )
    delete_batch: Option[int | None] = Option(
        None,
        within(parse_count, 1, 1000),
        "N",
        "Delete this many keys per request. Each key counts as one operation.",
    )
    prefixes: Option[int] = Option(
        1,
        within(parse_count, 1, 10_000),
        "N",
        "Spread the objects over this many prefixes, for a store that partitions by prefix.",
        Group.OBJECTS,
    )
    threads: Option[int | None] = Option(
        None,
        within(parse_count, 1, MAX_THREADS),
        "N",
        "The number of worker threads. Default: one for every 4 requests in flight, up to the "
        "cores that this process may use.",
        Group.ENGINE,
    )
    existing: Option[bool] = Option(
        False,
        flag,
        "",
        "Read the objects that the prefix already holds, and write nothing.",
        common=True,
    )
    keep: Option[bool] = Option(
        False,
        flag,
        "",
        "Leave the objects that the run creates in the bucket.",
        Group.OBJECTS,
        identity=False,
    )
    # As in warp, `existing` takes every non-empty object whose key starts with the prefix.
    lists_like_warp: bool = False
    dataset_part_size: int | None = None  # for making the objects; gets are not split by it

    def __post_init__(self) -> None:
        super().__post_init__()
        check_rules(self._rules())

    def _rules(self) -> Rules:
        mix = self.mix
        largest = max(self.sizes)
        part = self.part_size or 0
        splits_puts = "put" in mix and 0 < part < largest
        return [
            (
                self.existing and self.changes_data,
                "`existing` only reads, so it can't put or delete; leave it out to use new objects",
            ),
            (
                self.existing and (self.verify or self.object_size is not None),
                "`existing` uses objects as they are; leave out `verify` and object_size",
            ),
            (
                self.existing and self.prefixes > 1,
                "`existing` uses keys as they are; leave out `prefixes`",
            ),
            (
                self.delete_batch and self.op != "delete",
                "delete_batch applies only to a run of deletes alone; use `op=delete`",
            ),
            (
                not (self.keep or self.existing)
                and any(h.name.startswith("x-amz-object-lock-") for h in self.headers),
                "headers: locked objects could not be removed afterwards; add `keep`",
            ),
            (
                self.range_size and ("get" not in mix or part),
                "range_size applies only to gets that are not split; use `op=get` without "
                "part_size",
            ),
            (
                (part or self.verify or self.total_bytes) and not {"get", "put"} & mix.keys(),
                "part_size, `verify` and total_bytes apply only to gets and puts; use `op=get` "
                "or `op=put`",
            ),
            (self.total_bytes and not largest, "empty objects never reach total_bytes; use `ops`"),
            (
                splits_puts and part < MIN_PART,
                "part_size: S3 takes no part under 5 MiB; use 5M or more",
            ),
            (
                splits_puts and largest > part * MAX_PARTS,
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
                not self.existing and {"", ".", ".."} & {*self.location.directory.split("/")[:-1]},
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
        size = self.object_size
        return dict(size) if isinstance(size, tuple) else dict(Counter(self.size_cycle))

    @property
    def size_cycle(self) -> tuple[int, ...]:
        """Object i has the size at i modulo its length."""
        cycle = size_cycle(DEFAULT_SIZE if self.object_size is None else self.object_size)
        return spread_over_prefixes(cycle, self.prefixes)

    @property
    def bands(self) -> dict[int, str]:
        """For generated objects of mixed sizes, each band's least size and its name."""
        sizes = self.sizes
        if isinstance(self.object_size, tuple) and len(sizes) <= MOST_EXACT_BANDS:
            return exact_bands(sizes)
        return spanning_bands(min(sizes), max(sizes))

    @property
    def changes_data(self) -> bool:
        return bool({"put", "delete"} & self.mix.keys())

    @property
    def has_io_limit(self) -> bool:
        return super().has_io_limit or self.mix.get("delete", 0) > self.mix.get("put", 0)


@dataclass(frozen=True, kw_only=True, repr=False, eq=False, init=False)
class TransferWorkload(StoreWorkload):
    """Copies each file once, and fails on the first that it can't."""

    inapplicable: ClassVar[frozenset[str]] = frozenset(
        {"duration", "warmup", "cooldown", "passes", "ops", "total_bytes"}
        | {"rate", "arrivals", "max_error_rate", "verify", "seed", "steady", "steady_window"}
        | {"prefetch"}
    )

    concurrency: Option[int] = Option(
        16,
        parse_concurrency,
        "N",
        "Requests in flight over all threads. Each has its own connection.",
        common=True,
    )
    part_size: Option[int] = Option(
        16 * 2**20,
        within(parse_size, MIN_PART, MAX_PUT),
        "SIZE",
        "Transfer larger files in parallel parts of this size. It is raised if a file would have "
        "over 10,000 parts.",
    )
    retries: Option[int] = Option(
        5, within(parse_count, 0, 100), "N", "How many times to retry a failed request."
    )
    recursive: Option[bool] = Option(
        True, flag, "", "Copy directories and their contents.", identity=False
    )
    # As `mc cp` takes them: further paths to upload, or URLs in the same bucket to download.
    more_sources: tuple[str, ...] = ()

    @property
    def has_io_limit(self) -> bool:
        return True

    def anchored(self) -> Self:
        return super().anchored().replace(path=anchor(vars(self)["path"]))


@dataclass(frozen=True, repr=False, eq=False)
class Upload(TransferWorkload):
    """A file or directory to a bucket. It replaces objects of the same names, and is not undone.

    A directory arrives under its own name; with a final slash, only what it holds does.
    """

    kind: ClassVar[str] = "upload"

    path: Option[str] = Option(MISSING, parse_path, "PATH", "A file or directory.", identity=False)
    url: Option[str] = Option(
        MISSING,
        parse_url,
        "URL",
        "s3://BUCKET or ALIAS/BUCKET, with a prefix or a key.",
        identity=False,
    )

    disable_multipart: bool = field(default=False, kw_only=True)  # as `mc cp` takes it


@dataclass(frozen=True, repr=False, eq=False)
class Download(TransferWorkload):
    """An object, prefix or bucket to local files. Each replaces its namesake once it is whole.

    A prefix or bucket arrives under its own name; with a final slash, only what it holds does.
    """

    kind: ClassVar[str] = "download"
    inapplicable: ClassVar[frozenset[str]] = TransferWorkload.inapplicable | {
        "signed_payload",
        "sse",
        "storage_class",
    }

    url: Option[str] = Option(
        MISSING,
        parse_url,
        "URL",
        "s3://BUCKET or ALIAS/BUCKET, with a prefix or a key.",
        identity=False,
    )
    path: Option[str] = Option(MISSING, parse_path, "PATH", "A file or directory.", identity=False)
