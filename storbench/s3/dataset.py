"""The objects that a workload reads: made once under a prefix of their own, or found."""

import math
from contextlib import AbstractContextManager, closing, suppress
from dataclasses import dataclass, field, replace
from itertools import islice

from storbench.base.errors import Refused
from storbench.base.units import format_size, plural
from storbench.results.result import Result
from storbench.results.series import load_numpy
from storbench.runner.context import RunContext
from storbench.runner.engine import run_setup
from storbench.s3.cleanup import bucket_if_missing, claim, is_missing, new_prefix
from storbench.s3.engine import (
    SETUP_RETRIES,
    NamedObject,
    Numbered,
    S3Engine,
    Traffic,
    count_threads,
)
from storbench.s3.errors import StoreError
from storbench.s3.journal import Journal
from storbench.s3.store import Store, Stored, connect, open_store
from storbench.workloads.s3 import MAX_OBJECTS, MAX_PARTS, MIN_PART, S3
from storbench.workloads.workload import Prepared

DEFAULT_OBJECTS = 1000
DEFAULT_BYTES = 2**30
BATCHES_PER_CONNECTION = 4
FEWEST_OBJECTS = 4
DEFAULT_EXISTING = 100_000
SETUP_CONCURRENCY = 16
WHOLE_UP_TO = 2**30  # larger objects are made in parts
SETUP_PART = 64 * 2**20


@dataclass
class Dataset(Prepared):
    """Plain data, so that a prepared workload can be pickled."""

    demand: tuple[object, ...]  # what it was made for
    endpoints: tuple[str, ...]
    objects: Numbered
    count: int
    names: list[NamedObject] = field(default_factory=list, repr=False)
    removed: bool = False
    journal: Journal | None = field(default=None, repr=False)  # if a job is still to put them

    def serves(self, demand: tuple[object, ...], endpoints: tuple[str, ...]) -> bool:
        same_store = not set(endpoints).isdisjoint(self.endpoints)
        return demand == self.demand and same_store and not self.removed


class _PutByJobs(list[Dataset]):
    """The datasets that jobs of a plan put, for its later jobs to read."""


def count_objects(workload: S3) -> int:
    """How many objects the workload generates."""
    if workload.objects:
        return workload.objects
    if workload.ops and workload.op in ("put", "delete"):
        return min(workload.ops, MAX_OBJECTS)
    sizes = workload.sizes
    mean = sum(size * weight for size, weight in sizes.items()) / sum(sizes.values())
    batched = (workload.delete_batch or 0) * workload.concurrency * BATCHES_PER_CONNECTION
    most = min(max(DEFAULT_OBJECTS, batched), MAX_OBJECTS)
    count = max(FEWEST_OBJECTS, min(most, int(DEFAULT_BYTES / max(mean, 1))))
    # Puts to one key at once would measure the store's locks.
    return max(count, 2 * workload.concurrency) if workload.op == "put" else count


def verifies_own_puts(workload: S3) -> bool:
    """Then it reads what it puts, since only that can show a stale object."""
    return workload.verify and "put" in workload.mix


def _reads_dataset(workload: S3) -> bool:
    readers = {"list"} if verifies_own_puts(workload) else {"get", "head", "list"}
    return bool(readers & workload.mix.keys())


def _demand(workload: S3) -> tuple[object, ...]:
    if workload.existing:
        return workload.url, workload.objects, workload.lists_like_warp
    # An object keeps the encryption, class, metadata and checksum that it was put with.
    kind = workload.all_headers, workload.checksum, workload.dataset_part_size
    return workload.url, count_objects(workload), workload.sizes, workload.prefixes, kind


def reach(workload: S3) -> AbstractContextManager[Store]:
    """Reading one object by its name needs no listing."""
    return connect(workload, must_list=not workload.existing or "list" in workload.mix)


def check(workload: S3) -> None:
    if workload.makes_bucket:
        with closing(open_store(workload)) as store:
            if is_missing(store):
                return
    with reach(workload) as store:
        if workload.existing:
            with store.refusing(), suppress(StoreError):  # the full search explains a denial
                directory = workload.location.directory
                if not workload.lists_like_warp and store.begins_with_object(directory):
                    return
            _find_existing(workload, store, 1)


def prepare(workload: S3, context: RunContext) -> Dataset | None:
    if workload.makes_bucket:
        context.enter_context(bucket_if_missing(workload))
    if not (_reads_dataset(workload) or workload.makes_dataset):
        return None
    store = context.enter_context(reach(workload))
    demand, put_by_jobs = _demand(workload), context.shared.get(_PutByJobs)
    for old in (workload.prepared, *put_by_jobs):
        if isinstance(old, Dataset) and old.serves(demand, store.endpoints):
            return old
    if workload.existing:
        with context.progress.task(f"listing {workload.url}", 1.0, announce=False):
            loading = load_numpy()  # for the result, while the store is at work
            prefix, names = _find_existing(workload, store, workload.objects or DEFAULT_EXISTING)
            loading.result()
        return Dataset(demand, store.endpoints, Numbered(prefix), len(names), names)
    objects = Numbered(new_prefix(workload.location.directory))
    dataset = Dataset(demand, store.endpoints, objects, count_objects(workload))
    journal = hold(workload, store, dataset.objects, dataset.count, context)
    context.callback(setattr, dataset, "removed", True)
    if workload.makes_dataset:
        dataset.journal = journal
        put_by_jobs.append(dataset)
    else:
        fill(workload, store, dataset.objects, journal, context)
    return dataset


def _find_existing(workload: S3, store: Store, most: int) -> tuple[str, list[NamedObject]]:
    """The prefix to list, and the objects in that directory, or else the one with that key."""
    location, like_warp = workload.location, workload.lists_like_warp
    prefix = location.key if like_warp else location.directory

    def is_wanted(stored: Stored) -> bool:
        return stored.size > 0 if like_warp else not stored.key.endswith("/")

    with store.refusing():
        objects = filter(is_wanted, store.listing(prefix))
        denial = None
        try:
            if found := [NamedObject(stored.key, stored.size) for stored in islice(objects, most)]:
                return prefix, found
        except StoreError as error:
            if error.code != "AccessDenied":
                raise
            denial = error
        single = _find_single(store, location.key, denial)
        if single and (single.size or not like_warp):
            return location.key, [NamedObject(single.key, single.size)]
    wanted = "objects with data" if like_warp else "objects"
    raise Refused(f"{workload.url} holds no {wanted}; check the prefix, or leave out `existing`")


def _find_single(store: Store, key: str, listing_denial: StoreError | None) -> Stored | None:
    try:
        single = store.find(key)
    except StoreError as error:
        if not listing_denial or error.status != 403:
            raise
        raise Refused(
            f"bucket {store.bucket} denies access to {key}; reading it needs s3:GetObject if it "
            "is an object, and s3:ListBucket too if it is a directory"
        ) from None
    if listing_denial and not single and key and not key.endswith("/"):
        raise Refused(
            f"bucket {store.bucket} has no object {key}; check its name. If it is a directory, "
            "reading it needs s3:ListBucket"
        )
    if listing_denial and not single:
        raise listing_denial
    return single


def _filling_part_size(workload: S3) -> int:
    """Objects are made as the workload would put them, where it says how."""
    largest = max(workload.sizes)
    least = max(MIN_PART, math.ceil(largest / MAX_PARTS))
    asked = workload.dataset_part_size or workload.part_size or 0
    if asked >= least:
        return asked
    return max(least, SETUP_PART) if largest > WHOLE_UP_TO else 0


def hold(workload: S3, store: Store, objects: Numbered, count: int, context: RunContext) -> Journal:
    """Have up to `count` objects removed when the context closes, unless they are to be kept."""
    in_parts = 0 < _filling_part_size(workload) < max(workload.sizes)
    return context.enter_context(
        claim(
            store,
            objects.prefix,
            context.progress,
            owns_prefix=not workload.keep,
            has_uploads=in_parts,
            objects=count,
        )
    )


def _run_setup(
    workload: S3,
    store: Store,
    traffic: Traffic,
    journal: Journal | None,
    context: RunContext,
    label: str,
) -> Result:
    """Untimed, so it retries. It always runs on the native engine."""
    wanted = max(SETUP_CONCURRENCY, len(store.endpoints))
    concurrency = wanted if traffic.is_split else min(wanted, traffic.objects)
    quiet = S3(
        workload.url,
        concurrency=concurrency,
        threads=min(count_threads(workload), concurrency),
        timeout=workload.timeout,
        signed_payload=workload.signed_payload,
        checksum=workload.checksum,
        max_error_rate=1 if traffic.verify else 0,  # so that every mismatch is counted
    )
    load = S3Engine(quiet, store, replace(traffic, retries=SETUP_RETRIES), journal)
    return run_setup(load, context, label, traffic.total_size)


def fill(
    workload: S3, store: Store, objects: Numbered, journal: Journal, context: RunContext
) -> None:
    count = count_objects(workload)
    traffic = Traffic(
        mix={"put": 1},
        objects=count,
        sizes=workload.size_cycle,
        prefixes=min(workload.prefixes, count),
        written=objects,
        op_limit=count,
        part_size=_filling_part_size(workload),
    )
    label = f"putting {plural(count, 'object')}, {format_size(traffic.total_size)}"
    _run_setup(workload, store, traffic, journal, context, label)


def read_back(
    workload: S3, store: Store, written: Traffic, versions: dict[int, int], context: RunContext
) -> Result:
    """Get and verify each object that a run left, at the version that it put last."""
    traffic = Traffic(
        mix={"get": 1},
        objects=written.objects,
        sizes=written.sizes,
        prefixes=written.prefixes,
        read=written.written,
        versions=[versions.get(index, 0) for index in range(written.objects)],
        part_size=written.part_size,
        verify=True,
    )
    return _run_setup(workload, store, traffic, None, context, "reading back")
