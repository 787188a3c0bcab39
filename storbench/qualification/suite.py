"""A suite: a small TOML file of named workloads, with their limits and sources."""

import os
import re
import tomllib
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Literal, TypeAlias

from msgspec import UNSET, Struct, UnsetType

from storbench.base.errors import Refused, suggest
from storbench.base.forms import convert
from storbench.base.inputs import read_limited
from storbench.base.options import choice
from storbench.base.units import format_size, parse_size
from storbench.qualification.promise import PROMISES
from storbench.results.limits import parse_limit
from storbench.workloads.registry import KINDS

MAX_BYTES = 2**20
MAX_JOBS = 100
MAX_JOB_BYTES = 2**14  # with the defaults, which are parsed again for each job
_SHIPPED = Path(__file__).with_name("suites")
_OPERATIONS = (
    *("read", "write", "trim", "sync", "get", "put", "head", "list", "delete"),
    *("create", "stat", "rename", "jobs"),
)
# A suite sets the options that are a load's identity. The rest say where to run, as whom, and
# what may be lost, which only the user decides. These are the exceptions, in each direction.
_ALSO_ALLOWED = {"timeout", "seed", "accept"}
_ALSO_FORBIDDEN = {"headers"}  # they can make objects public, or lock them
# tomllib takes quadratic time over the parts of a dotted key. A suite's keys have at most four.
_DEEP_KEY = re.compile(r"""(?:\.[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+){16}""")


_NOUNS = dict.fromkeys(("defaults", "jobs"), "a table; write [defaults] and [jobs.NAME] as tables")
_TomlBoolean: TypeAlias = bool | Literal[0, 1]


class SavedSuite(Struct):
    description: Any = ""  # these two are only shown, so a date or a number will do
    source: Any = ""
    kind: str = "block"
    validate: _TomlBoolean = False
    inspect: _TomlBoolean = False
    dataset: int | float | str = 0
    defaults: dict[str, Any] = {}
    jobs: dict[str, dict[str, Any]] = {}


class SavedJob(Struct):
    """A job's other keys are its workload's options."""

    limits: str | list[str] = []
    promise: str | UnsetType = UNSET
    find_depth: _TomlBoolean = False
    own_file: _TomlBoolean = False
    required: _TomlBoolean = False


@dataclass(frozen=True)
class SuiteJob:
    options: dict[str, Any]  # of its workload
    limits: tuple[str, ...]
    promise: str  # the figure of the user's promise that it is held to, if any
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
    try:
        text = content.decode("utf-8-sig")
        if deep := _DEEP_KEY.search(text):
            line = text.count("\n", 0, deep.start()) + 1
            raise Refused(f"line {line} has a dotted key of over 16 parts; write [jobs.NAME]")
        return _suite(re.sub(r"[^\w-]", "-", path.stem), tomllib.loads(text))
    except RecursionError:
        raise Refused(f"suite {name}: its values are nested too deeply") from None
    except ValueError as error:
        raise Refused(f"suite {name}: {error}") from None


def _suite(name: str, data: dict[str, Any]) -> Suite:
    keys = SavedSuite.__struct_fields__
    if unknown := data.keys() - set(keys):
        raise Refused(f"{min(unknown)!r} is not a key of a suite; {suggest(min(unknown), keys)}")
    saved = convert(data, SavedSuite, nouns=_NOUNS)
    kind = choice("block", "files", "s3")(saved.kind)
    if not 1 <= len(saved.jobs) <= MAX_JOBS:
        raise Refused(f"it needs 1 to {MAX_JOBS} tables such as [jobs.NAME]")
    jobs = {}
    for job, table in saved.jobs.items():
        if not re.fullmatch(r"[\w-]+", job) or job in _OPERATIONS:
            raise Refused(
                f"{job!r} can't name a job; use letters, digits and hyphens, as in small-read"
            )
        try:
            jobs[job] = _job(kind, {**saved.defaults, **table})
        except ValueError as error:
            raise Refused(f"job {job}: {error}") from None
    validate, inspect, dataset = (
        bool(saved.validate),
        bool(saved.inspect),
        parse_size(saved.dataset),
    )
    if kind == "s3" and inspect:
        raise Refused("inspect applies only to a volume; leave it out")
    if kind != "s3" and (validate or dataset):
        raise Refused("validate and dataset apply only to a store; leave them out")
    return Suite(
        name, str(saved.description), str(saved.source), kind, validate, inspect, dataset, jobs
    )


def _job(kind: str, options: dict[str, Any]) -> SuiteJob:
    if len(repr(options)) > MAX_JOB_BYTES:
        raise Refused(f"it is over the limit of {format_size(MAX_JOB_BYTES)} for a job; shorten it")
    workload = KINDS[kind].workload
    load = {name for name, option in workload.options().items() if option.identity}
    allowed = (load | _ALSO_ALLOWED) - _ALSO_FORBIDDEN
    if forbidden := options.keys() & {field.name for field in fields(workload)} - allowed:
        raise Refused(f"a suite can't set {min(forbidden)}; leave it out")
    saved = convert(options, SavedJob)
    if kind != "block" and saved.own_file:
        raise Refused("own_file applies only to a volume; leave it out")
    limits = [saved.limits] if isinstance(saved.limits, str) else saved.limits
    return SuiteJob(
        options={key: options[key] for key in options if key not in SavedJob.__struct_fields__},
        limits=tuple(parse_limit(text).text for text in limits),
        promise="" if saved.promise is UNSET else choice(*PROMISES)(saved.promise),
        find_depth=bool(saved.find_depth),
        own_file=bool(saved.own_file),
        required=bool(saved.required),
    )
