"""One run of an S3 workload: its traffic, its own prefix, and what is added to its result."""

import math
from dataclasses import replace
from functools import partial
from typing import TypeVar

from storbench import _engine
from storbench.errors import Refused
from storbench.job import Job, Scope
from storbench.results.read_back import with_read_back
from storbench.results.result import Result
from storbench.s3 import dataset
from storbench.s3.cleanup import new_prefix
from storbench.s3.findings import find_reread
from storbench.s3.load import start_load
from storbench.s3.store import Store, connect
from storbench.s3.traffic import Numbered, Traffic, size_cycle
from storbench.s3.workload import DEFAULT_SIZE, S3, StoreWorkload

W = TypeVar("W", bound=StoreWorkload)


def as_reached(workload: W, store: Store) -> W:
    """The workload with what the settings and the store decided."""
    return workload.replace(
        endpoint_url=store.endpoints,
        region=store.region,
        addressing=store.addressing,
        threads=min(workload.threads, workload.concurrency),
    )


def with_libraries(result: Result) -> Result:
    import botocore

    versions = {**_engine.s3_versions(), "botocore": botocore.__version__}
    versions |= result.environment.get("versions", {})
    return replace(result, environment={**result.environment, "versions": versions})


class S3Job(Job):
    workload: S3

    def __init__(self, declared: S3, scope: Scope) -> None:
        self.scope = scope
        self.store = scope.enter_context(connect(declared))
        workload = _resolved(declared, self.store, scope.until_stopped)
        self.traffic = traffic = plan_traffic(workload)
        journal = None
        if workload.changes_data:
            journal = dataset.hold(workload, self.store, traffic.written, scope)
            if traffic.prefilled:
                dataset.fill(workload, self.store, traffic.written, journal, scope)
        self.expected_ops = traffic.expected_ops or None
        self.expected_bytes = workload.total_bytes
        super().__init__(workload, start_load(workload, self.store, traffic, journal))

    def finish(self, result: Result) -> Result:
        traffic = self.traffic
        used = {"read": traffic.read.prefix, "written": traffic.written.prefix}
        details = {"prefixes": {role: prefix for role, prefix in used.items() if prefix}}
        result = with_libraries(replace(result, details={**result.details, **details}))
        result = result.with_findings(find_reread(result, traffic))
        versions = getattr(self.load, "versions", None)
        if not versions or result.status != "complete":
            return result
        read = partial(dataset.read_back, self.workload, self.store, traffic, versions, self.scope)
        return with_read_back(result, read, "objects_read_back")


def _is_tracked(workload: S3) -> bool:
    return "put" in workload.mix and (workload.verify or "delete" in workload.mix)


def _resolved(declared: S3, store: Store, until_stopped: bool) -> S3:
    workload = as_reached(declared.with_timing(until_stopped), store)
    if workload.existing:
        return workload.replace(objects=workload.prepared.count)
    objects = dataset.count_objects(declared)
    return workload.replace(
        objects=objects,
        object_size=DEFAULT_SIZE if workload.object_size is None else workload.object_size,
        threads=min(workload.threads, objects) if _is_tracked(workload) else workload.threads,
    )


def plan_traffic(workload: S3) -> Traffic:
    """For a workload that is resolved and prepared."""
    mix, data = workload.mix, workload.prepared
    names = data.names if data and workload.existing else ()
    reads_written = dataset.verifies_own_puts(workload) and bool({"get", "head"} & mix.keys())
    traffic = Traffic(
        mix=mix,
        objects=workload.objects or 1,
        sizes=[name.size for name in names] or size_cycle(workload.sizes),
        read=data.objects if data else Numbered(),
        written=Numbered(new_prefix(workload.location.folder) if workload.changes_data else ""),
        names=names,
        byte_limit=workload.total_bytes or 0,
        part_size=workload.part_size or 0,
        range_size=workload.range_size or 0,
        page_size=workload.page_size,
        shuffled=True,
        verify=workload.verify,
        tracked=_is_tracked(workload),
        prefilled="delete" in mix or reads_written,
    )
    if traffic.byte_limit and not traffic.total_size:
        raise Refused("empty objects never reach total_bytes; use ops")
    limits = [workload.ops, (workload.passes or 0) * _ops_in_a_pass(traffic)]
    return replace(traffic, op_limit=min(filter(None, limits), default=0))


def _ops_in_a_pass(traffic: Traffic) -> int:
    if traffic.mix.keys() == {"list"}:
        return 1
    if not traffic.range_size:
        return traffic.objects
    ranges = [max(1, math.ceil(size / traffic.range_size)) for size in traffic.sizes]
    return replace(traffic, sizes=ranges).total_size
