"""The driver of the S3 load, and one run of it."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from storbench.base.errors import Refused
from storbench.base.findings import Finding, reread
from storbench.base.units import format_size, plural
from storbench.results.checks import with_read_back
from storbench.results.measurement import Details
from storbench.results.result import Result
from storbench.runner.context import RunContext
from storbench.runner.driver import Driver, Job
from storbench.s3 import dataset
from storbench.s3.cleanup import locks_new_objects, new_prefix
from storbench.s3.engine import (
    Numbered,
    S3Engine,
    Traffic,
    as_reached,
    check_descriptors,
    count_threads,
    with_libraries,
)
from storbench.s3.store import Store
from storbench.workloads.object_sizes import MAX_OBJECT_SIZE, spanning_bands
from storbench.workloads.s3 import DEFAULT_SIZE, MAX_OBJECTS, S3

OVERWRITE_INTERVAL = 10**9  # ns; Google Cloud Storage and R2 refuse to write a key any sooner
SMOKE_OBJECTS = 16
SMOKE_OBJECT_SIZE = 2 * 2**20


class S3Driver(Driver[S3]):
    def check(self, workload: S3) -> None:
        super().check(workload)
        check_descriptors(workload, per_request=1)
        dataset.check(workload)

    def prepare(self, workload: S3, context: RunContext) -> dataset.Dataset | None:
        return dataset.prepare(workload, context)

    def start(self, workload: S3, context: RunContext) -> Job:
        return S3Job(workload, context)

    def series(self, workload: S3) -> list[str]:
        # The sizes of existing objects are not known yet, so any may need parts, or a band.
        sizes = [MAX_OBJECT_SIZE] if workload.existing else list(workload.sizes)
        traffic = Traffic(
            mix=workload.mix,
            objects=1,
            sizes=sizes,
            part_size=workload.part_size or 0,
            range_size=workload.range_size or 0,
            batch=workload.delete_batch or 0,
            bands=spanning_bands(0, MAX_OBJECT_SIZE) if workload.existing else workload.bands,
        )
        return traffic.series(workload.rate is not None, workload.endpoints)

    def smoke_options(self, workload: S3) -> dict[str, Any]:
        if workload.op == "put":
            return {}  # it makes no data first, and few keys would be overwritten too fast
        if workload.objects is None and max(workload.sizes) > SMOKE_OBJECT_SIZE:
            return {}  # the default is few already
        few = max(SMOKE_OBJECTS, workload.concurrency)
        return {"objects": min(workload.objects or few, few)}


class S3Job(Job):
    workload: S3

    def __init__(self, declared: S3, context: RunContext) -> None:
        self.context = context
        self.store = context.enter_context(dataset.reach(declared))
        workload = _resolved(declared, self.store, context.until_stopped)
        traffic = plan_traffic(workload)
        if _may_add_keys(declared):
            traffic = replace(traffic, overwrite_interval=OVERWRITE_INTERVAL)
        journal = None
        if workload.makes_dataset and isinstance(workload.prepared, dataset.Dataset):
            traffic = replace(traffic, read=Numbered(), written=traffic.read)
            journal = workload.prepared.journal
        elif workload.changes_data:
            most = MAX_OBJECTS if traffic.overwrite_interval else traffic.objects
            journal = dataset.hold(workload, self.store, traffic.written, most, context)
            if traffic.prefilled:
                dataset.fill(workload, self.store, traffic.written, journal, context)
            if "delete" in workload.mix and not traffic.tracked:  # a delete counts as a write
                context.cancellation.interrupt.wait(OVERWRITE_INTERVAL / 1e9)
                context.check_interrupt()
        self.traffic = traffic
        self.expected_ops = traffic.expected_ops or None
        self.expected_bytes = workload.total_bytes
        self.engine = S3Engine(workload, self.store, traffic, journal)
        super().__init__(workload, self.engine)

    def finish(self, result: Result) -> Result:
        traffic = self.traffic
        used = {"read": traffic.read.prefix, "written": traffic.written.prefix}
        details: Details = {"prefixes": {role: prefix for role, prefix in used.items() if prefix}}
        result = with_libraries(replace(result, details={**result.details, **details}))
        result = result.with_findings(find_reread(result, traffic))
        versions = self.engine.versions
        if not versions or result.status != "complete":
            return result
        read = partial(
            dataset.read_back, self.workload, self.store, traffic, versions, self.context
        )
        return with_read_back(result, read, "objects_read_back")


def _is_tracked(workload: S3) -> bool:
    return "put" in workload.mix and (workload.verify or "delete" in workload.mix)


def _may_add_keys(declared: S3) -> bool:
    """Whether nothing that the user asked for depends on how many keys the puts go to."""
    is_counted = declared.objects or declared.passes or (declared.ops and declared.op == "put")
    return "put" in declared.mix and not (is_counted or declared.keep or _is_tracked(declared))


def _resolved(declared: S3, store: Store, until_stopped: bool) -> S3:
    workload = as_reached(declared.with_timing(until_stopped), store)
    if workload.existing and isinstance(workload.prepared, dataset.Dataset):
        objects, size = workload.prepared.count, None
    else:
        objects = dataset.count_objects(declared)
        size = DEFAULT_SIZE if workload.object_size is None else workload.object_size
    threads = count_threads(workload)
    if _is_tracked(workload):
        threads = min(threads, objects)
    if workload.part_size and not declared.threads and workload.has_io_limit:
        threads = 1  # an object's parts use only its own thread's connections
    return workload.replace(
        objects=objects, object_size=size, threads=threads, checksum=_checksum(workload, store)
    )


def _checksum(workload: S3, store: Store) -> str | None:
    """Object Lock needs a checksum. If we may not ask about it, a refusal will tell the engine."""
    asked: str | None = workload.checksum
    if asked or not (workload.keep and "put" in workload.mix):
        return asked
    with store.refusing():
        return "crc32" if locks_new_objects(store) else None


def plan_traffic(workload: S3) -> Traffic:
    """For a workload that is resolved and prepared."""
    mix = workload.mix
    data = workload.prepared if isinstance(workload.prepared, dataset.Dataset) else None
    names = data.names if data and workload.existing else ()
    reads_written = dataset.verifies_own_puts(workload) and bool({"get", "head"} & mix.keys())
    sizes = [name.size for name in names] or workload.size_cycle
    traffic = Traffic(
        mix=mix,
        objects=workload.objects or 1,
        sizes=sizes,
        bands=spanning_bands(min(sizes), max(sizes)) if names else workload.bands,
        prefixes=min(workload.prefixes, workload.objects or 1),
        batch=workload.delete_batch or 0,
        read=data.objects if data else Numbered(),
        written=Numbered(new_prefix(workload.location.directory) if workload.changes_data else ""),
        names=names,
        byte_limit=workload.total_bytes or 0,
        part_size=workload.part_size or 0,
        range_size=workload.range_size or 0,
        page_size=workload.page_size,
        shuffled=not workload.delete_batch,
        verify=workload.verify,
        tracked=_is_tracked(workload),
        prefilled="delete" in mix or reads_written,
    )
    if traffic.byte_limit and not traffic.total_size:
        raise Refused("empty objects never reach total_bytes; use `ops`")
    limits = [workload.ops, (workload.passes or 0) * _ops_in_a_pass(traffic)]
    return replace(traffic, op_limit=min((limit for limit in limits if limit), default=0))


def _ops_in_a_pass(traffic: Traffic) -> int:
    if traffic.mix.keys() == {"list"}:
        return traffic.prefixes
    if not traffic.range_size:
        return traffic.objects
    ranges = [max(1, math.ceil(size / traffic.range_size)) for size in traffic.sizes]
    return replace(traffic, sizes=ranges).total_size


CACHEABLE = 64 * 2**30  # a larger working set is unlikely to sit in a store's memory


def find_reread(result: Result, traffic: Traffic) -> Iterator[Finding]:
    """The warm-up counts too, since it fills the same caches."""
    moved = {op: issued["bytes"] for op, issued in result.details.get("issued", {}).items()}
    read, held = moved.get("get", 0), traffic.total_size
    if traffic.tracked and traffic.verify:  # its gets read what its puts wrote
        held += moved.get("put", 0)
    if 0 < held < CACHEABLE:
        data = f"{format_size(held)} in {plural(traffic.objects, 'object')}"
        yield from reread(data, read / held, "object", "Use more `objects` than that cache holds.")
