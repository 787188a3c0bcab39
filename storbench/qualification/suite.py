"""A suite: a small TOML file of named workloads, with their limits and sources."""

import os
import re
import tomllib
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from storbench.base.errors import Refused, suggest
from storbench.base.options import choice, flag
from storbench.base.outputs import protect
from storbench.base.reading import read_limited
from storbench.base.units import parse_size
from storbench.results.limits import parse_limit
from storbench.workloads.registry import KINDS

MAX_BYTES = 2**20
MAX_JOBS = 100
_SHIPPED = Path(__file__).with_name("suites")
_KEYS = ("description", "source", "kind", "validate", "inspect", "dataset", "defaults", "jobs")
_OPERATIONS = (
    *("read", "write", "trim", "sync", "get", "put", "head", "list", "delete"),
    *("create", "stat", "rename", "jobs"),
)
# Where to run, and consent to lose data, are for the user alone to say.
_NOT_IN_A_SUITE = (
    "path",
    "url",
    "destroy_data",
    "unlink",
    "keep",
    "op_log",
    "endpoint_url",
    "region",
    "profile",
    "ca_bundle",
    "credentials",
)


@dataclass(frozen=True)
class SuiteJob:
    options: dict[str, Any]  # of its workload
    limits: tuple[str, ...]
    promise: str  # the metric that it holds to the user's promise, if any
    find_depth: bool
    own_file: bool  # it does not use the file that the other jobs share
    required: bool  # the suite is refused where this job may not run


@dataclass(frozen=True)
class Suite:
    name: str
    description: str
    source: str
    kind: str
    validate: bool
    inspect: bool
    dataset: int  # bytes to upload and download after the jobs
    jobs: dict[str, SuiteJob]


def shipped_suites() -> list[str]:
    return sorted(path.stem for path in _SHIPPED.glob("*.toml"))


def load_suite(given: str | os.PathLike[str]) -> Suite:
    """By the name of one that ships with storbench, or from a file."""
    name = os.fspath(given)
    path = _SHIPPED / f"{name}.toml" if name in shipped_suites() else Path(name).expanduser()
    if not (path.exists() or path.suffix or "/" in name):
        raise Refused(f"no suite is called {name!r}; {suggest(name, shipped_suites())}")
    content = read_limited(path, MAX_BYTES, "a suite")
    protect(path, "a suite that was read as input")
    try:
        return _suite(re.sub(r"[^\w-]", "-", path.stem), tomllib.loads(content.decode("utf-8-sig")))
    except (ValueError, RecursionError) as error:
        raise Refused(f"suite {name}: {error}") from None


def _suite(name: str, data: dict[str, Any]) -> Suite:
    if unknown := data.keys() - set(_KEYS):
        raise Refused(f"{min(unknown)!r} is not a key of a suite; {suggest(min(unknown), _KEYS)}")
    kind = choice("block", "files", "s3")(data.get("kind", "block"))
    defaults, jobs = data.get("defaults", {}), data.get("jobs")
    if not isinstance(jobs, dict) or not 1 <= len(jobs) <= MAX_JOBS:
        raise Refused(f"it needs 1 to {MAX_JOBS} tables such as [jobs.NAME]")
    parsed = {}
    for job, table in jobs.items():
        if not (isinstance(table, dict) and isinstance(defaults, dict)):
            raise Refused(f"write [defaults] and [jobs.{job}] as tables")
        if not re.fullmatch(r"[\w-]+", job) or job in _OPERATIONS:
            raise Refused(
                f"{job!r} can't name a job; use letters, digits and hyphens, as in small-read"
            )
        try:
            parsed[job] = _job(kind, {**defaults, **table})
        except Refused as error:
            raise Refused(f"job {job}: {error}") from None
    description, source = (str(data.get(key, "")) for key in ("description", "source"))
    validate, inspect = (flag(data.get(key, False)) for key in ("validate", "inspect"))
    dataset = parse_size(data.get("dataset", 0))
    if inspect if kind == "s3" else validate or dataset:
        raise Refused("validate and dataset apply only to a store, and inspect only to a volume")
    return Suite(name, description, source, kind, validate, inspect, dataset, parsed)


def _job(kind: str, options: dict[str, Any]) -> SuiteJob:
    workload = KINDS[kind].workload
    internal = {field.name for field in fields(workload)} - workload.options().keys()
    if forbidden := options.keys() & {*_NOT_IN_A_SUITE, *internal}:
        raise Refused(f"a suite can't set {min(forbidden)}; leave it out")
    limits = options.pop("limits", [])
    limits = tuple(
        parse_limit(text).text for text in (limits if isinstance(limits, list) else [limits])
    )
    promise = choice("iops", "throughput")(options.pop("promise")) if "promise" in options else ""
    find_depth, own_file, required = (
        flag(options.pop(key, False)) for key in ("find_depth", "own_file", "required")
    )
    if kind != "block" and (find_depth or own_file):
        raise Refused("find_depth and own_file apply only to a volume; leave them out")
    return SuiteJob(options, limits, promise, find_depth, own_file, required)
