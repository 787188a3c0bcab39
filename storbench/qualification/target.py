"""What `qualify` is aimed at, and how a suite's job is placed there: its path, size and consent."""

import os
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

from storbench.base.errors import Refused
from storbench.base.options import parse_path
from storbench.base.units import format_size, parse_size
from storbench.local.scratch import free_space, remove_orphans
from storbench.local.target import probe_path
from storbench.qualification.application import PACING_OPTIONS
from storbench.qualification.depth import Load
from storbench.qualification.objects import objects_job
from storbench.qualification.suite import Suite, SuiteJob
from storbench.runner.timeouts import probe_with_timeout
from storbench.s3.access import is_store
from storbench.workloads.block import Block
from storbench.workloads.files import Files
from storbench.workloads.s3 import S3

DEFAULT_SIZE = 8 * 2**30  # of the scratch file, unless that is over half the free space
_MIB = 2**20


class SuiteTarget:
    """`options` are the user's, for every job. The data of all `suites` exists at once."""

    def __init__(
        self, path: str, suites: Sequence[Suite], options: dict[str, Any], is_on_cluster: bool
    ) -> None:
        self.path, self._suites, self._is_on_cluster = path, suites, is_on_cluster
        self.is_store = is_store(path)
        self.kind = "bucket" if self.is_store else self._probe_kind()
        self.options = dict(options)
        self._size = options.get("size")
        self.dataset_size = max(suite.dataset for suite in suites)
        if self.dataset_size and "size" in options:
            self.dataset_size = parse_size(self.options.pop("size"))

    def _probe_kind(self) -> str:
        if self._is_on_cluster:
            return "directory"  # as its hosts will check
        kind, _ = probe_with_timeout(lambda: probe_path(self.path))
        if kind == "missing":  # a file made under a mistyped mount point would qualify another disk
            raise Refused(
                f"{self.path} does not exist; give the volume's directory, a device or s3://BUCKET"
            )
        return kind

    @property
    def _is_here(self) -> bool:
        return not self.is_store and not self._is_on_cluster

    def check_takes(self, suite: Suite) -> None:
        if suite.kind == "objects":
            if self.kind not in ("directory", "bucket"):
                raise Refused(
                    f"suite {suite.name} needs a directory or an s3:// URL, not {self.path}"
                )
        elif self._is_on_cluster:
            raise Refused(
                f"suite {suite.name} measures one client; on a `cluster`, use a training suite, "
                "checkpoint, or another of the kind objects"
            )
        elif (suite.kind == "s3") != self.is_store:
            wanted = "an s3:// URL" if suite.kind == "s3" else "a directory, a file or a device"
            raise Refused(f"suite {suite.name} needs {wanted}, not {self.path}")
        if suite.kind == "files" and self.kind != "directory":
            raise Refused(f"suite {suite.name} needs a directory, not {self.path}")

    def workload(self, kind: str, rules: SuiteJob) -> Load:
        """`kind` is that of the job's suite."""
        options = {**rules.options, **self.options}
        if rules.unit_rate:
            options = {key: value for key, value in options.items() if key not in PACING_OPTIONS}
        if "duration" in self.options and "steady_window" not in self.options:
            options.pop("steady_window", None)  # it follows the duration instead
        if "passes" in rules.options and "duration" not in rules.options:
            options["duration"] = None  # a fill is only of use when it is whole
        if kind == "objects":
            return objects_job(self.path, self.is_store, options, self._size_of_objects())
        if self.is_store:
            return S3(self.path, **options)
        if kind == "files":
            return _files_job(self.path, options)
        if rules.own_file:
            options["size"] = rules.options.get("size")
            if self.kind == "device":
                options["size"] = options["size"] or self.options.get("size")
            beside = os.path.dirname(os.path.realpath(self.path))
            return Block(beside if self.kind == "file" else self.path, **options)
        if self.kind != "directory":  # a suite's sizes are for a file that it makes
            options |= {name: self.options.get(name) for name in ("size", "file_size")}
        elif not options.get("size"):
            taken = self._size_of_own_files() if rules.unit_rate else 0
            options["size"] = self._default_size(taken=taken)
        return Block(self.path, **options)

    def _default_size(self, among: int = 1, taken: int = 0) -> int:
        free = probe_with_timeout(lambda: free_space(self.path)) - taken
        return max(_MIB, min(DEFAULT_SIZE, free // 2 // among // _MIB * _MIB))

    def _size_of_own_files(self) -> int:
        jobs = (
            self.workload(suite.kind, rules)
            for suite in self._suites
            for rules in suite.jobs.values()
            if rules.own_file
        )
        sizes = (job.file_size or job.size for job in jobs if isinstance(job, Block))
        return sum(size for size in sizes if isinstance(size, int))  # and not a range of sizes

    def _size_of_objects(self) -> int:
        """For each suite of that kind."""
        if self._size is not None:
            return parse_size(self._size)
        return self._default_size(len(self._suites)) if self._is_here else DEFAULT_SIZE

    def check_room_for_objects(self) -> None:
        count = sum(suite.kind == "objects" for suite in self._suites)
        if not (count and self._is_here):
            return
        probe_with_timeout(lambda: remove_orphans(self.path))
        free = probe_with_timeout(lambda: free_space(self.path))
        if self._size is not None and (needed := count * parse_size(self._size)) > free:
            raise Refused(
                f"the data needs {format_size(needed)}, and {self.path} has "
                f"{format_size(free)} free; give a smaller `size`"
            )

    def lacks_consent(self, job: Load) -> bool:
        return self.kind == "device" and job.changes_data and not self.options.get("destroy_data")

    def needs_consent(self, what: str) -> Refused:
        return Refused(
            f"{what} must write, and {self.path} is a device; qualify a directory "
            "on it, or give `destroy_data` to overwrite its data"
        )

    def is_overwritten_by_load(self, suite: Suite) -> bool:
        """Whether it is a file that the suite's application would write to without consent."""
        if self.kind != "file" or self.options.get("destroy_data"):
            return False
        sharing = (job for job in suite.jobs.values() if job.unit_rate and not job.own_file)
        return any(self.workload(suite.kind, rules).changes_data for rules in sharing)

    def check_within(self, name: str, job: Load, rules: SuiteJob) -> None:
        """The user's consent covers the one file or device, and only as far as their `size`."""
        is_on_target = self.kind == "device" or (self.kind == "file" and not rules.own_file)
        if not (isinstance(job, Block) and is_on_target):
            return
        allowed = Block(job.paths, **self.options)
        spreading = ["files", "file_per_thread", "unlink_each_pass"]
        if allowed.size:
            spreading.append("offset_increment")  # its reach depends on the search for depth
        for option in spreading:
            if getattr(job, option) != getattr(allowed, option):
                raise Refused(
                    f"job {name} sets {option}, which reaches beyond what was given; "
                    "qualify a directory instead"
                )
        end = job.offset + (job.size or 0)
        if allowed.size and end > allowed.offset + allowed.size:
            raise Refused(
                f"job {name} reaches {format_size(end)} into {job.paths[0]}, which is beyond "
                "`size`; qualify a directory instead"
            )


def parse_target(target: str | os.PathLike[str]) -> str:
    path = parse_path(target)
    if path.lower().startswith(("http://", "https://")):  # it may hold a secret
        raise Refused("give a store as s3://BUCKET, and its server as `endpoint_url`")
    return path


def _files_job(target: str, options: Mapping[str, Any]) -> Files:
    """`size` bounds the files' data, as it does a volume's. Nothing here needs `destroy_data`."""
    job = Files(target, **{n: v for n, v in options.items() if n not in ("size", "destroy_data")})
    if not (options.get("size") and job.files):
        return job
    fitting = int(parse_size(options["size"]) / max(fmean(job.sizes), 1))
    return job.replace(files=min(job.files, max(fitting, job.threads)))
