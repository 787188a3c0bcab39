"""The driver of the files workload, one run of it, and its findings."""

import math
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import accumulate, islice
from statistics import fmean
from typing import Any, NamedTuple

from storbench.base.errors import Refused
from storbench.base.findings import Finding, finding, reread, stopped_early
from storbench.base.forks import owned
from storbench.base.units import format_duration, format_size, plural
from storbench.files import named
from storbench.files.engine import (
    Share,
    Tree,
    buffer_size,
    grace_seconds,
    limited,
    shares_left,
    start_load,
    table_of,
    walk,
)
from storbench.linux.mounts import IN_MEMORY
from storbench.linux.process import available_memory
from storbench.linux.storage import Storage, storage_of
from storbench.local import scratch
from storbench.local.caches import (
    FASTER_THAN_STORAGE,
    LARGE_OP,
    DataTransfer,
    Probe,
    Timing,
    judge,
    service,
    time_singly,
)
from storbench.local.held import Held, holding, plain_names, route_to
from storbench.local.preflight import check_buffers
from storbench.local.regions import share_of
from storbench.local.traffic import Meter, StorageRoute, top_of
from storbench.results.checks import with_read_back
from storbench.results.result import Result
from storbench.runner.context import RunContext
from storbench.runner.driver import Driver, Job, probe
from storbench.runner.engine import run_setup
from storbench.workloads.files import (
    CHANGING,
    DEFAULT_FILES,
    DEFAULT_SIZE,
    DIRECT_UNIT,
    MAX_FILES,
    Files,
)

SMOKE_FILES = 100
_NUMBERS_PER_THREAD = 2**40
_LEAST_MAKERS = 4  # threads

_GROWTH = {"create": 1, "delete": -1}
_LEAST_METADATA = 16  # bytes from a device for each file that is looked up there
_CALLS_TO_READ, _CALLS_TO_CREATE = 3, 5  # that reach a FUSE server, from the look-up to the close


class _PreparedTrees(dict[tuple[object, ...], Tree]):
    """By the options that decide what a tree holds."""


class FilesDriver(Driver[Files]):
    @plain_names()
    def check(self, workload: Files) -> None:
        super().check(workload)
        if workload.named:
            named.check(workload, workload.named)
            return
        if not os.path.isdir(home := home_of(workload)):
            raise Refused(f"{workload.path} is not a directory; create or mount it first")
        if not os.access(home, os.X_OK | (os.R_OK if workload.existing else os.W_OK)):
            verb = "read" if workload.existing else "written"
            raise Refused(f"{workload.path} can't be {verb}; check its permissions and its mount")
        check_buffers(workload.threads * buffer_size(workload) * (1 + workload.verify))
        if 0 < (held := _made_beforehand(workload)) < workload.threads:
            raise Refused(
                f"{workload.threads} threads can't share {plural(held, 'file')}; use more `files`"
            )
        if not workload.existing:
            scratch.remove_orphans(home)
        _check_room([workload], [workload])

    def check_plan(self, workloads: Sequence[Files]) -> None:
        """The files to read are all made before the first job starts."""
        for workload in workloads:
            _check_room(workloads, [workload])

    def check_stage(self, jobs: Mapping[str, Files]) -> None:
        _check_room(jobs.values(), jobs.values())

    def hold(self, workload: Files, context: RunContext) -> Held:
        held = holding(workload.prepared, [workload.path], context)
        names = workload.named.names if workload.named else ()
        for name in {os.path.dirname(name.rstrip("/")): name for name in names}.values():
            held.hold_parent(name, context)
        return held

    @plain_names()
    def prepare(self, workload: Files, context: RunContext) -> Held:
        workload = workload.replace(prepared=(held := self.hold(workload, context)))
        if workload.named or not _has_dataset(workload) or _fixed_tree(workload):
            return held
        options = _deciding_options(workload)
        trees = context.shared.get(_PreparedTrees)
        if options not in trees:
            tree = (_list_existing if workload.existing else _make_fixed)(workload, context)
            tree.is_open.set()
            context.callback(tree.is_open.clear)
            trees[options] = tree
        held.data[options] = trees[options]
        return held

    @plain_names()
    def start(self, workload: Files, context: RunContext) -> Job:
        return FilesJob(workload.replace(prepared=self.hold(workload, context)), context)

    def series(self, workload: Files) -> list[str]:
        return [*workload.mix, *(f"{op}.service" for op in workload.mix if workload.rate)]

    def smoke_options(self, workload: Files) -> dict[str, Any]:
        return {} if workload.named else {"files": min(workload.files or SMOKE_FILES, SMOKE_FILES)}

    def hanging_path(self, workload: Files) -> str:
        return workload.path


def _count(workload: Files) -> int:
    return workload.files or DEFAULT_FILES


def _makes_files(workload: Files) -> bool:
    return not (workload.existing or workload.named)


def _has_dataset(workload: Files) -> bool:
    """Whether it uses files that outlast its stage."""
    return workload.makes_dataset or not CHANGING.issuperset(workload.mix)


def _made_beforehand(workload: Files) -> int:
    """How many files are made beforehand, to be renamed or deleted."""
    return _count(workload) if workload.mix.keys() & {"rename", "delete"} else 0


def _most_changing(workload: Files) -> int:
    grows = workload.growth > 0 and not (workload.is_open_ended or workload.makes_dataset)
    created = min(_count(workload), workload.ops or MAX_FILES) if grows else 0
    return _made_beforehand(workload) + created


def _check_room(prepared: Iterable[Files], running: Iterable[Files]) -> None:
    fixed = {
        _deciding_options(job): (job, _count(job))
        for job in filter(_makes_files, prepared)
        if _has_dataset(job) and not _fixed_tree(job)
    }
    changing = [(job, _most_changing(job)) for job in filter(_makes_files, running)]
    check_room([*fixed.values(), *changing])


def _fixed_tree(workload: Files) -> Tree | None:
    """The files that it reads, if they have been made or listed and are still there."""
    tree: Tree | None = Held.of(workload.prepared).data.get(_deciding_options(workload))
    return tree if tree and tree.is_open.is_set() else None


def _deciding_options(workload: Files) -> tuple[object, ...]:
    own = (_count(workload), workload.sizes, workload.files_per_dir)
    listed = (workload.files, "list" in workload.mix, workload.mix.keys() != {"list"})
    path = Held.of(workload.prepared).absolute(workload.path)
    return path, workload.existing, listed if workload.existing else own


def _list_existing(workload: Files, context: RunContext) -> Tree:
    path, ops = workload.path, workload.mix.keys()
    top = Held.of(workload.prepared).locate(path)
    files = islice(walk(top.route, wants_files=True), workload.files) if ops != {"list"} else ()
    directories = walk(top.route, wants_files=False) if "list" in ops else ()
    with context.progress.task(f"listing {path}", 1):
        table = table_of(files, directories, context)
    if not table.files and ops != {"list"}:
        raise Refused(f"{path} holds no regular file; check the path, or leave out `existing`")
    return Tree(top.directory, table.files, table.directories, table=table)


def _new_tree(workload: Files, context: RunContext) -> Tree:
    _, root = scratch.make(scratch.FILES, home_of(workload), context)
    count, salt = _count(workload), int.from_bytes(os.urandom(8))
    return Tree(root, count, math.ceil(count / workload.files_per_dir), salt)


def _make_fixed(workload: Files, context: RunContext) -> Tree:
    tree, threads = _new_tree(workload, context), max(workload.threads, _LEAST_MAKERS)
    if not workload.makes_dataset:
        _fill(workload, tree, _divided(tree, threads), context)
    return tree


def _divided(tree: Tree, threads: int) -> list[Share]:
    counts = [share_of(tree.files, thread, threads) for thread in range(threads)]
    ends = accumulate(counts)
    return [Share(end - count, end) for count, end in zip(counts, ends, strict=True)]


def _to_create(shares: Sequence[Share]) -> list[Share]:
    return [Share(share.head, share.head, share.tail - share.head) for share in shares]


def _companion(workload: Files, op: str, threads: int, **options: Any) -> Files:
    """An untimed pass over the same files."""
    kept = ("path", "file_size", "files_per_dir", "timeout")
    return Files(
        op=op, threads=threads, **{name: getattr(workload, name) for name in kept}, **options
    )


def _fill(workload: Files, tree: Tree, shares: Sequence[Share], context: RunContext) -> None:
    """Synced, since pages that are dirty can't be dropped and would be written during the run."""
    empty = _to_create(shares)
    load = start_load(_companion(workload, "create", len(shares)), Tree(), tree, empty, syncs=True)
    total = round(tree.files * fmean(workload.sizes))
    run_setup(load, context, f"making {plural(tree.files, 'file')} in {workload.path}", total)


class FilesJob(Job):
    workload: Files

    def __init__(self, declared: Files, context: RunContext) -> None:
        self.declared = declared
        self.context = context
        self.changing = Tree()
        self.meter = context.shared.get(Meter)
        self.storage = self.meter.sampler.storage_of(_home(declared))
        self.free_inodes = os.statvfs(_home(declared)).f_favail
        fixed = _fixed_tree(declared) or Tree()
        shares = [Share()] * declared.threads
        if declared.named:
            fixed = named.tree_of(declared, declared.named, context)
        elif declared.makes_dataset:
            self.changing = fixed
            shares = _to_create(_divided(fixed, declared.threads))
        elif declared.changes_data:
            self.changing = _new_tree(declared, context)
            shares = self._changing_shares(declared)
        place = (declared.path, _home(declared), self.storage)
        self.route = self.meter.route([place], is_tree=not _makes_files(declared))
        workload = _resolved(declared, fixed).with_timing(context.until_stopped)
        self.expected_ops = _op_limit(workload, fixed) or _ends_after(workload)
        self.expected_bytes = workload.total_bytes
        # Memory has no pages to drop, and trying would only cost time.
        drops = workload.drop_cache and self.storage.file_system not in IN_MEMORY
        load = start_load(
            workload.replace(drop_cache=drops),
            fixed,
            self.changing,
            limited(shares, _op_limit(workload, fixed), workload.total_bytes),
            expected_ops=self.expected_ops or 0,
        )
        super().__init__(workload, load)

    def _changing_shares(self, workload: Files) -> list[Share]:
        """Each thread has directories of its own."""
        threads, held = workload.threads, _made_beforehand(workload)
        extra = _count(workload)
        if workload.is_open_ended:
            # Half of the room, so that the file system is not measured when it is all but full.
            extra = int(min(MAX_FILES, max(0, files_that_fit(workload) - held) / 2))
        step = _NUMBERS_PER_THREAD // workload.files_per_dir * workload.files_per_dir
        shares = []
        for thread in range(threads):
            head, own = thread * step, share_of(held, thread, threads)
            shares.append(Share(head, head + own, most=own + share_of(extra, thread, threads)))
        if held:
            _fill(workload, self.changing, shares, self.context)
        return shares

    def begin(self) -> None:
        self.meter.begin()

    def shares_storage_with(self, path: str) -> bool:
        return self.storage.is_shared_with(storage_of(path))

    def finish(self, result: Result) -> Result:
        if result.details["abandoned"]:
            self.context.cancellation.stuck.set()
        singly = partial(self._time_singly, result)
        result = examine(result, self.declared, self.route, self.free_inodes, singly)
        result = result.with_findings(_unfinished(result, self.workload))
        is_whole = result.status == "complete" and not result.errors
        if not (self.workload.verify and "create" in result and is_whole):
            return result
        return with_read_back(
            result, partial(self._read_back, shares_left(self.load)), "files_read_back"
        )

    def _time_singly(self, result: Result, transfer: DataTransfer) -> Timing | None:
        """Small direct reads of one of our files, if those are too large to show a cache."""
        tree, size = _fixed_tree(self.declared), min(self.workload.sizes, default=0)
        is_direct_read = transfer.op == "read" and transfer.direct and result.status == "complete"
        if not (tree and is_direct_read and _makes_files(self.declared) and size >= LARGE_OP):
            return None
        return probe(self.workload, partial(_time_reads, tree, size, transfer), self.context)

    def _read_back(self, left: Sequence[Share]) -> Result:
        """What is checked must come from the storage, so it is synced first."""
        shares = [Share(share.head, share.tail) for share in left]
        nothing = start_load(
            _companion(self.workload, "create", 1), Tree(), self.changing, [Share()], syncs=True
        )
        run_setup(nothing, self.context, "syncing the files", 0)
        reader = _companion(self.workload, "read", len(shares), verify=True, max_error_rate=1)
        load = start_load(reader, Tree(), self.changing, shares, reads_back=True)
        total = sum(share.tail - share.head for share in shares) * fmean(self.workload.sizes)
        return run_setup(load, self.context, "reading back", round(total))


def _time_reads(tree: Tree, size: int, transfer: DataTransfer) -> Timing | None:
    offsets = range(0, size - DIRECT_UNIT, DIRECT_UNIT)
    for name in walk(route_to(tree.root), wants_files=True):
        flags = os.O_RDONLY | os.O_DIRECT | os.O_NOFOLLOW
        with suppress(OSError), owned(os.open(name, flags, dir_fd=tree.root)) as file:
            if os.fstat(file).st_size >= size:  # and so not the marker
                return time_singly(file, offsets, DIRECT_UNIT, transfer._replace(calls=1))
    return None


def _home(workload: Files) -> str:
    """The route to the nearest directory to its files that exists."""
    path = workload.named.names[0] if workload.named else workload.path
    return route_to(Held.of(workload.prepared).locate(path).directory)


def _unfinished(result: Result, workload: Files) -> list[Finding]:
    if not (count := result.counters.get("files_unfinished")):
        return []
    message = (
        f"{plural(count, 'operation')} had not finished {format_duration(grace_seconds(workload))} "
        "after the run's end, so the rates leave that work out. Use a longer `duration`, or "
        "`passes=1`; for large files, use `storbench block`."
    )
    return [finding("unmeasured", message)]


def _resolved(workload: Files, fixed: Tree) -> Files:
    if workload.existing or workload.named:
        return workload.replace(files=fixed.files or None)
    return workload.replace(
        files=None if workload.is_open_ended else _count(workload),
        file_size=DEFAULT_SIZE if workload.file_size is None else workload.file_size,
    )


def _op_limit(workload: Files, fixed: Tree) -> int | None:
    one_pass = fixed.directories if workload.op == "list" else fixed.files or _count(workload)
    limits = [workload.ops, (workload.passes or 0) * one_pass]
    return min((limit for limit in limits if limit), default=None)


def _ends_after(workload: Files) -> int | None:
    return workload.files if workload.op in ("create", "delete") and not workload.named else None


# Whether a file system has the inodes and the space for the files


_INODE_IN_MEMORY = 1024  # bytes, with its dentry


class Room(NamedTuple):
    inodes: float
    space: float


def home_of(workload: Files) -> str:
    """The route to its directory."""
    return Held.of(workload.prepared).locate(workload.path).route


def _free(path: str) -> Room:
    """A file system that gives no total has no limit, or does not know it."""
    system = os.statvfs(path)
    inodes = system.f_favail if system.f_files else math.inf
    space = system.f_bavail * system.f_frsize if system.f_blocks else math.inf
    if storage_of(path).file_system not in IN_MEMORY:
        return Room(inodes, space)
    # A tmpfs may promise more than the machine has.
    memory = available_memory()
    return Room(min(inodes, memory / _INODE_IN_MEMORY), min(space, memory))


def _per_file(workload: Files) -> Room:
    """With its part of a directory."""
    block = min(os.statvfs(home_of(workload)).f_frsize, 4096) or 1
    data = fmean(size + -size % block for size in workload.sizes)
    return Room(1 + 1 / workload.files_per_dir, data + block / workload.files_per_dir)


def files_that_fit(workload: Files) -> float:
    free, each = _free(home_of(workload)), _per_file(workload)
    return min(free.inodes / each.inodes, free.space / each.space)


def check_room(sets: Iterable[tuple[Files, int]]) -> None:
    """Each workload is given with a number of its files. All of them exist at once."""
    needed: dict[int, Room] = {}
    for workload, count in sets:
        if not count:
            continue
        path, each = workload.path, _per_file(workload)
        device, free = os.stat(home_of(workload)).st_dev, _free(home_of(workload))
        inodes, space = needed.get(device, (0, 0))
        inodes += count * each.inodes + 2 * (workload.threads + 1)  # directories, and the marker
        space += count * each.space
        needed[device] = Room(inodes, space)
        if inodes > free.inodes:
            raise Refused(
                f"the files and their directories need {inodes:,.0f} inodes, and {path} has "
                f"{free.inodes:,.0f} free (see df -i); use fewer `files`"
            )
        if space > free.space:
            raise Refused(
                f"the files need {format_size(space)}, and {path} has {format_size(free.space)} "
                "free; use fewer `files`, or a smaller file_size"
            )


def examine(
    result: Result, workload: Files, route: StorageRoute, free_inodes: int | None, singly: Probe
) -> Result:
    """The result with its storage described, and the findings. `workload` is as declared."""
    (stack,) = route.stacks  # a files job has one path
    storage, top = stack[0], top_of(stack)
    read = sum(thread.device_read for thread in result.threads)
    # A file system that is not local reports no I/O to the kernel's counters.
    is_counted = top.is_countable or top.file_system in IN_MEMORY
    cached, details = judge(result, route, list(_transfers(result, workload, read)), singly)
    findings = [
        *cached,
        *_reread(result, top),
        *_dentry_cache(result, read if is_counted else None),
        *_out_of_files(result, workload, free_inodes),
    ]
    counters = {k: n for k, n in result.counters.items() if k != "threads_out_of_files"}
    return replace(
        result,
        environment={**result.environment, "storage": [storage.description]},
        details={**result.details, **details},
        counters=counters,
    ).with_findings(findings)


def _transfers(result: Result, workload: Files, read: int) -> Iterator[DataTransfer]:
    issued = result.details["issued"]
    direct = workload.direct
    sizes = workload.sizes
    smallest = None if workload.existing else min(sizes)
    if "read" in issued:
        advice = "" if direct or workload.drop_cache else "Use `drop_cache`."
        yield DataTransfer("read", ("read",), direct, 0, advice, read, _CALLS_TO_READ, smallest)
    if "create" in issued:
        # Direct I/O can't end within a block, so a file's last bytes go through the page cache.
        tails = sum(size % DIRECT_UNIT for size in sizes) / (sum(sizes) or 1)
        is_unsynced = issued["create"]["bytes"] and not workload.fsync and (tails or not direct)
        advice = "Direct I/O leaves it each file's last bytes, short of 4 KiB. " if direct else ""
        yield DataTransfer(
            "write",
            ("create",),
            direct,
            syncs=issued["create"]["ops"] if workload.fsync else 0,
            buffered=f"{advice}Use `fsync` to time the storing too." if is_unsynced else "",
            own=sum(thread.device_written for thread in result.threads),
            calls=_CALLS_TO_CREATE,
            smallest=smallest,
            excused=tails,
        )


def _reread(result: Result, storage: Storage) -> Iterator[Finding]:
    files, reads = result.workload["files"], result.details["issued"].get("read", {})
    is_stored = reads.get("bytes") and storage.file_system not in IN_MEMORY
    if files and is_stored:
        data, remedy = f"set of {plural(files, 'file')}", "Use more `files` than that cache holds."
        yield from reread(data, reads["ops"] / files, "file", remedy)


def _dentry_cache(result: Result, device_bytes: int | None) -> Iterator[Finding]:
    for op in ("stat", "list"):
        if op not in result or not result[op].ops:
            continue
        timed = service(result, op)
        is_idle = device_bytes is not None and device_bytes < _LEAST_METADATA * result[op].ops
        if is_idle or timed.latency.p50 < FASTER_THAN_STORAGE:
            yield finding(
                "dentry-cached",
                f"The client's dentry and inode caches answered each {op}, in a median of "
                f"{format_duration(timed.latency.p50)}. Only a tree that was just mounted "
                "shows the storage. Use `existing` with `passes=1` on one.",
            )
            return


def _out_of_files(result: Result, workload: Files, free_inodes: int | None) -> Iterator[Finding]:
    issued = result.details["issued"]
    made = sum(sign * issued[op]["ops"] for op, sign in _GROWTH.items() if op in issued)
    rate = sum(sign * result[op].iops for op, sign in _GROWTH.items() if op in result)
    if free_inodes and made >= free_inodes * 0.4 and rate > 0:
        lasts = format_duration(free_inodes / rate)
        yield finding(
            "inodes",
            f"The run used {made:,} of the {free_inodes:,} free inodes. At this rate they would "
            f"run out in {lasts}; see df -i.",
        )
    is_short = result.seconds < (result.workload["duration"] or 0)
    # With `files` given, reaching that number is an end that was asked for.
    if is_short and not workload.files and result.counters.get("threads_out_of_files"):
        is_full = workload.is_open_ended
        cause = "filled half of the free inodes or space" if is_full else "ran out of files"
        remedy = "Free some room. Or use a shorter `duration`." if is_full else "Use more `files`."
        how = f"{cause} after {plural(result.ops, 'operation')} and"
        yield stopped_early(how, result.seconds, result.workload["duration"], remedy)
