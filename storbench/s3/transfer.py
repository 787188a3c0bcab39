"""Real files to and from a bucket, laid out as `mc cp --recursive` lays them out."""

import os
from dataclasses import MISSING, dataclass
from typing import TYPE_CHECKING, ClassVar, Self

from storbench.options import Option, anchor, flag, parse_path, within
from storbench.s3.address import parse_url
from storbench.s3.workload import MAX_PUT, MIN_PART, StoreWorkload, parse_concurrency
from storbench.units import parse_count, parse_size
from storbench.workload import Host

if TYPE_CHECKING:
    from storbench.job import Job, Scope


@dataclass(frozen=True, kw_only=True, repr=False)
class Transfer(StoreWorkload):
    """Copies each file once, and fails on the first that it can't."""

    inapplicable: ClassVar[frozenset[str]] = frozenset(
        {"duration", "warmup", "cooldown", "passes", "ops", "total_bytes"}
        | {"rate", "arrivals", "max_error_rate", "verify", "seed"}
    )

    concurrency: Option[int] = Option(
        16, parse_concurrency, "N", "Requests in flight over all threads, a connection each."
    )
    part_size: Option[int] = Option(
        16 * 2**20,
        within(parse_size, MIN_PART, MAX_PUT),
        "SIZE",
        "Larger files go in parallel parts of this size, raised if there would be over 10,000.",
    )
    retries: Option[int] = Option(
        5, within(parse_count, 0, 100), "N", "How often a failed request is sent again."
    )
    recursive: Option[bool] = Option(
        True, flag, "", "Copy a folder with all that it holds.", identity=False
    )

    @property
    def has_amount(self) -> bool:
        return True

    def anchored(self) -> Self:
        return self.replace(path=anchor(vars(self)["path"]))

    def check(self) -> None:
        super().check()
        self.check_descriptors(2)

    def prepare(self, scope: "Scope") -> Self:
        return self


@dataclass(frozen=True, repr=False)
class Upload(Transfer):
    """A file or folder to a bucket. It replaces objects of the same names, and is not undone.

    A folder arrives under its own name; with a final slash, only what it holds does.
    """

    kind: ClassVar[str] = "upload"

    path: Option[str] = Option(MISSING, parse_path, "PATH", "A file or folder.", identity=False)
    url: Option[str] = Option(
        MISSING, parse_url, "URL", "s3://BUCKET, with a prefix or a key.", identity=False
    )

    def for_host(self, host: Host) -> Self:
        url = f"s3://{self.location.bucket}/{self.location.folder}host{host.number}/"
        return super().for_host(host).replace(url=url)

    def check(self) -> None:
        from storbench.s3.upload import check

        super().check()
        check(self)

    def job(self, scope: "Scope") -> "Job":
        from storbench.s3.upload import start

        return start(self, scope)


@dataclass(frozen=True, repr=False)
class Download(Transfer):
    """An object, prefix or bucket to local files. Each replaces its namesake once it is whole.

    A prefix or bucket arrives under its own name; with a final slash, only what it holds does.
    """

    kind: ClassVar[str] = "download"
    inapplicable: ClassVar[frozenset[str]] = Transfer.inapplicable | {"signed_payload"}

    url: Option[str] = Option(
        MISSING, parse_url, "URL", "s3://BUCKET, with a prefix or a key.", identity=False
    )
    path: Option[str] = Option(MISSING, parse_path, "PATH", "A file or folder.", identity=False)

    def for_host(self, host: Host) -> Self:
        return super().for_host(host).replace(path=os.path.join(self.path, f"host{host.number}/"))

    def check(self) -> None:
        from storbench.s3.download import check

        super().check()
        check(self)

    def job(self, scope: "Scope") -> "Job":
        from storbench.s3.download import start

        return start(self, scope)
