"""The arguments of `mc cp` as transfers. All sources in one place go in one, side by side."""

import os
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from storbench.dialects.mc.aliases import Aliases, Remote
from storbench.errors import Refused, refusing_os_errors
from storbench.plan import Plan, Work
from storbench.s3.address import locate, parse_url
from storbench.s3.transfer import Download, Upload
from storbench.s3.workload import MAX_PUT

if TYPE_CHECKING:
    from storbench.job import Job, Scope
    from storbench.s3.store import Store
    from storbench.s3.traffic import Named


@dataclass(frozen=True, repr=False)
class Uploads(Upload):
    more: tuple[str, ...] = field(default=(), kw_only=True)  # further paths
    whole: bool = field(default=False, kw_only=True)  # no file may go in parts

    def check(self) -> None:
        from storbench.s3.upload import check_source

        self.check_descriptors(2)
        with refusing_os_errors():
            for path in (self.path, *self.more):
                check_source(self.replace(path=path))

    def job(self, scope: "Scope") -> "Job":
        from storbench.dialects.mc.lookups import reach
        from storbench.s3.transfer_job import TransferJob, gather
        from storbench.s3.upload import plan_upload

        store = scope.enter_context(reach(self))
        each = [self.replace(path=path) for path in (self.path, *self.more)]
        with refusing_os_errors(), store.refusing():
            files = gather((file for one in each for file in plan_upload(one, store)), self.path)
        _refuse_clashes(file.key for file in files)
        for file in files:
            if self.whole and file.size > MAX_PUT:
                raise Refused(f"{file.path} is over one put's 5 GiB; leave out --disable-multipart")
        return TransferJob(self, "put", files, store, scope)


@dataclass(frozen=True, repr=False)
class Downloads(Download):
    more: tuple[str, ...] = field(default=(), kw_only=True)  # further URLs in the same bucket

    def check(self) -> None:
        from storbench.dialects.mc.lookups import reach

        self.check_descriptors(2)
        with reach(self):
            pass

    def job(self, scope: "Scope") -> "Job":
        from storbench.dialects.mc.lookups import reach
        from storbench.s3.download import fetch

        store = scope.enter_context(reach(self))
        top, files = self.plan(store)
        _refuse_clashes(file.path for file in files)
        return fetch(self, top, files, store, scope)

    def plan(self, store: "Store") -> tuple[str, list["Named"]]:
        from storbench.s3.download import plan_download

        with refusing_os_errors(), store.refusing():
            plans = [plan_download(self.replace(url=url), store) for url in (self.url, *self.more)]
        return plans[0][0], [file for _, files in plans for file in files]


def _refuse_clashes(destinations: Iterable[str]) -> None:
    for name, count in Counter(destinations).most_common(1):
        if count > 1:
            raise Refused(f"{count} sources would each become {name}; copy them apart")


def to_work(words: Sequence[str], aliases: Aliases, whole: bool = False, **options: Any) -> Work:
    """`words` are the sources and then the target; `options` are a transfer's."""
    if len(words) < 2 or not all(words):
        raise Refused("cp needs a source and a target, as in `mc cp -r dataset local/bucket/`")
    if any("://" in word and not os.path.exists(word) for word in words):
        raise Refused(f"mc takes ALIAS/BUCKET/KEY, not a URL; {aliases.hint()}")
    # A `~` that the shell left alone is a name, as it is to mc, and not the home folder.
    *sources, target = (f"./{word}" if word.startswith("~") else word for word in words)
    if (options["recursive"] or len(sources) > 1) and not target.endswith("/"):
        target += "/"  # then it is a folder, even for a single file
    remotes = [remote for source in sources if (remote := aliases.find(source))]
    if destination := aliases.find(target):
        if remotes:
            raise Refused("a copy from store to store is not supported; download, then upload")
        sizing = {"part_size": MAX_PUT, "whole": True} if whole else {}
        settings = {**destination.options, **options, **sizing}
        return Uploads(sources[0], _url(destination), more=tuple(sources[1:]), **settings)
    if len(remotes) < len(sources):
        raise Refused(f"each copy needs one side that starts with an alias; {aliases.hint()}")
    return _downloads(remotes, target, options)


def _url(remote: Remote) -> str:
    if not remote.place.strip("/"):
        raise Refused(f"{remote.alias} names no bucket; write {remote.alias}/BUCKET")
    return parse_url(f"s3://{remote.place}")


def _downloads(remotes: list[Remote], target: str, options: dict[str, Any]) -> Work:
    buckets: dict[str, list[Remote]] = {}
    for remote in remotes:
        buckets.setdefault(f"{remote.alias}/{locate(_url(remote)).bucket}", []).append(remote)
    jobs = {
        name: Downloads(_url(one), target, more=tuple(map(_url, rest)), **one.options, **options)
        for name, (one, *rest) in buckets.items()
    }
    if len(jobs) == 1:
        return jobs.popitem()[1]
    # One bucket is copied after another, so no job would see the faults of a later one in time.
    _refuse_clashes(path for job in jobs.values() for path in _destinations(job))
    return Plan([{name: job} for name, job in jobs.items()])


def _destinations(job: Downloads) -> list[str]:
    from storbench.dialects.mc.lookups import reach

    with reach(job) as store:
        return [file.path for file in job.plan(store)[1]]
