"""The drivers of uploads and downloads: which files go under which keys, and one run of them."""

import math
import mimetypes
import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from typing import TypeVar

from storbench.base.errors import Refused, refusing_os_errors
from storbench.base.findings import Finding, finding
from storbench.base.inputs import Input, check_reserved
from storbench.base.units import plural
from storbench.results.result import Result
from storbench.runner.context import RunContext
from storbench.runner.driver import Driver, Job
from storbench.s3.cleanup import claim
from storbench.s3.engine import (
    NamedObject,
    S3Engine,
    Traffic,
    as_reached,
    check_descriptors,
    with_libraries,
)
from storbench.s3.errors import StoreError, redact
from storbench.s3.store import Store, Stored, connect
from storbench.workloads.address import check_key
from storbench.workloads.object_sizes import MAX_OBJECT_SIZE
from storbench.workloads.s3 import MAX_PARTS, MAX_PUT, Download, TransferWorkload, Upload
from storbench.workloads.workload import Host

MAX_FILES = 10**6
MIB = 2**20
MAX_NAME_BYTES = 255

W = TypeVar("W", bound=TransferWorkload)


def gather(names: Iterable[NamedObject], source: str) -> list[NamedObject]:
    files = list(islice(names, MAX_FILES + 1))
    if len(files) > MAX_FILES:
        raise Refused(f"{source} holds over {MAX_FILES:,} files; copy it in several parts")
    if not files:
        raise Refused(f"{source} holds nothing to copy; check its name")
    return files


class TransferJob(Job):
    is_copy = True

    def __init__(
        self,
        declared: TransferWorkload,
        op: str,
        files: list[NamedObject],
        store: Store,
        context: RunContext,
    ) -> None:
        self.inputs = tuple(Input(file.path) for file in files)
        check_reserved(self.inputs)
        sizes = [file.size for file in files]
        part_size = max(declared.part_size, math.ceil(max(sizes) / MAX_PARTS / MIB) * MIB)
        # A store returns a checksum only with a whole object.
        self.checks = op == "get" and bool(declared.checksum)
        parts = (max(1, math.ceil(size / part_size)) for size in sizes)
        requests = len(files) if self.checks else sum(parts)
        # Connections that could carry nothing would only add to the wall time.
        concurrency = min(declared.concurrency, max(requests, len(store.endpoints)))
        workload = as_reached(declared.replace(part_size=part_size, concurrency=concurrency), store)
        traffic = Traffic(
            mix={op: 1},
            objects=len(files),
            sizes=sizes,
            names=files,
            op_limit=len(files),
            part_size=0 if self.checks else part_size,
            retries=declared.retries,
        )
        self.traffic = traffic
        journal = None
        if traffic.has_uploads:
            prefix = declared.location.key
            journal = context.enter_context(
                claim(store, prefix, context.progress, has_uploads=True)
            )
        self.expected_bytes = traffic.total_size or None
        self.expected_ops = None if self.expected_bytes else len(files)
        super().__init__(workload, S3Engine(workload, store, traffic, journal))

    def finish(self, result: Result) -> Result:
        total = self.traffic.objects
        counters = {"retries": 0, **result.counters, "files": total}
        result = with_libraries(replace(result, counters=counters, inputs=self.inputs))
        if result.status != "complete":
            return result
        if result.ops == total:
            return result.with_findings(self._unchecked(result))
        reason = f"stopped after {result.ops:,} of {total:,} files"
        return replace(result, status="interrupted", reason=reason)

    def _unchecked(self, result: Result) -> Iterator[Finding]:
        with_data = sum(map(bool, self.traffic.sizes))
        missed = with_data - result.counters.get("checksums_checked", 0)
        if self.checks and missed > 0:
            yield finding(
                "unchecked",
                f"{missed:,} of {plural(with_data, 'file')} could not be checked, because the "
                "store has no checksum of the whole object. Upload with a `checksum`, which for "
                "an upload in parts must be crc64nvme.",
            )


class _TransferDriver(Driver[W]):
    op: str

    def check(self, workload: W) -> None:
        super().check(workload)
        check_descriptors(workload, per_request=2)
        with connect(workload, must_list=False):
            pass

    def series(self, workload: W) -> list[str]:
        # The files' sizes are not known yet, so any may need parts.
        traffic = Traffic(mix={self.op: 1}, objects=1, sizes=[MAX_OBJECT_SIZE], part_size=MIB)
        return traffic.series(paced=False, endpoints=workload.endpoints)


class UploadDriver(_TransferDriver[Upload]):
    op = "put"

    def check(self, workload: Upload) -> None:
        for path in (workload.path, *workload.more_sources):
            mode = os.stat(path).st_mode
            if not (stat.S_ISREG(mode) or stat.S_ISDIR(mode)):
                raise Refused(f"{path} is not a file or a directory; give one")
            if stat.S_ISDIR(mode) and not workload.recursive:
                raise Refused(f"{path} is a directory; add --recursive to copy it")
        super().check(workload)

    def start(self, workload: Upload, context: RunContext) -> Job:
        store = context.enter_context(connect(workload, must_list=False))
        sources = [workload.replace(path=path) for path in (workload.path, *workload.more_sources)]
        with refusing_os_errors(), store.refusing():
            files = gather((f for one in sources for f in plan_upload(one, store)), workload.path)
        check_distinct(file.key for file in files)
        for file in files:
            if workload.disable_multipart and file.size > MAX_PUT:
                raise Refused(f"{file.path} is over one put's 5 GiB; leave out --disable-multipart")
        return TransferJob(workload, self.op, files, store, context)

    def for_host(self, workload: Upload, host: Host) -> Upload:
        url = f"{workload.url.removesuffix('/')}/host{host.number}/"
        return super().for_host(workload, host).replace(url=url)


class DownloadDriver(_TransferDriver[Download]):
    op = "get"

    def start(self, workload: Download, context: RunContext) -> Job:
        store = context.enter_context(connect(workload, must_list=False))
        top, files = plan_downloads(workload, store)
        check_distinct(file.path for file in files)
        with refusing_os_errors():
            missing = _missing_directories(top, files)
        for directory in missing:
            with suppress(FileExistsError):  # another job of the stage made it
                os.mkdir(directory)
                context.callback(_remove_if_empty, directory)
        return TransferJob(workload, self.op, files, store, context)

    def for_host(self, workload: Download, host: Host) -> Download:
        path = os.path.join(workload.path, f"host{host.number}/")
        return super().for_host(workload, host).replace(path=path)


def check_distinct(destinations: Iterable[str]) -> None:
    seen = set()
    for name in destinations:
        if name in seen:
            raise Refused(f"2 sources would each become {name}; copy them separately")
        seen.add(name)


def plan_upload(workload: Upload, store: Store) -> Iterator[NamedObject]:
    path = os.path.join(os.getcwd(), workload.path)
    location = workload.location
    name = "" if path.endswith("/") else os.path.basename(os.path.normpath(path))
    if os.path.isdir(path):
        yield from _walk(path, location.directory + (f"{name}/" if name else ""))
    else:
        into_directory = location.key == location.directory or store.is_directory(location.key)
        key = location.directory + name if into_directory else location.key
        yield _upload_entry(path, key, os.stat(path).st_size)


def _walk(top: str, top_prefix: str) -> Iterator[NamedObject]:
    """Follows links to files. Leaves out links to directories, pipes, sockets and devices."""
    directories = [(top, top_prefix)]
    while directories:
        directory, prefix = directories.pop()
        with os.scandir(directory) as entries:
            for entry in sorted(entries, key=lambda entry: entry.name):
                if entry.is_dir(follow_symlinks=False):
                    directories.append((entry.path, f"{prefix}{entry.name}/"))
                elif entry.is_file():
                    yield _upload_entry(entry.path, prefix + entry.name, entry.stat().st_size)


def _upload_entry(path: str, key: str, size: int) -> NamedObject:
    try:
        check_key(key)
    except Refused as error:
        raise Refused(f"{os.fsencode(path).decode(errors='backslashreplace')}: {error}") from None
    if not os.access(path, os.R_OK):
        raise Refused(f"{path} can't be read; check its permissions")
    content_type, encoding = mimetypes.guess_type("file" + os.path.splitext(path)[1])
    if encoding or not content_type:
        content_type = "application/octet-stream"
    return NamedObject(key, size, content_type, path)


def plan_downloads(workload: Download, store: Store) -> tuple[str, list[NamedObject]]:
    """The directory that no file may leave, and the files."""
    sources = [workload.replace(url=url) for url in (workload.url, *workload.more_sources)]
    with refusing_os_errors(), store.refusing():
        plans = [_plan_download(source, store) for source in sources]
    return plans[0][0], [file for _, files in plans for file in files]


def _plan_download(workload: Download, store: Store) -> tuple[str, list[NamedObject]]:
    location, path = workload.location, workload.path
    if single := _find_object(workload, store):
        if workload.recursive and store.is_directory(location.key):
            raise Refused(
                f"{workload.url} is both an object and a directory; "
                "add a final slash for the directory, or turn recursive off for the object"
            )
        if os.path.basename(path) in ("", ".", "..") or os.path.isdir(path):
            top = os.path.realpath(path)
            return top, [_download_entry(single, top, location.key.rpartition("/")[2])]
        _check_replaceable(os.path.realpath(path))  # a link to a device stands for the device
        top = os.path.realpath(os.path.dirname(path))
        return top, [_download_entry(single, top, os.path.basename(path))]
    if not workload.recursive:
        raise Refused(
            f"{workload.url} is not an object; check its name, or add --recursive for a directory"
        )
    top = os.path.realpath(path)
    return top, gather(_tree(workload, store, top), workload.url)


def _find_object(workload: Download, store: Store) -> Stored | None:
    key = workload.location.key
    try:
        return store.find(key)
    except StoreError as error:
        # A policy that allows `team/*` denies a look at the key `team`.
        if error.status == 403 and workload.recursive and store.is_directory(key):
            return None
        raise


def _tree(workload: Download, store: Store, top: str) -> Iterator[NamedObject]:
    name = workload.url.rpartition("/")[2]  # empty after a final slash
    parent = f"{name}/" if name else ""
    prefix = workload.location.directory
    for stored in store.listing(prefix):
        if stored.size or not stored.key.endswith("/"):  # else it only marks a directory
            yield _download_entry(stored, top, parent + stored.key.removeprefix(prefix))


def _download_entry(stored: Stored, top: str, relative: str) -> NamedObject:
    for part in relative.split("/"):
        if part in ("", ".", "..") or "\0" in part or len(os.fsencode(part)) > MAX_NAME_BYTES:
            raise Refused(
                f"the key {redact(stored.key)!r} can't be a file inside {top}; "
                "rename it, or copy a prefix that leaves it out"
            )
    etag = stored.etag if stored.etag.isascii() and stored.etag.isprintable() else ""
    return NamedObject(stored.key, stored.size, etag, os.path.join(top, relative))


def _missing_directories(top: str, files: list[NamedObject]) -> list[str]:
    """Parents first. Refuses what stands in the way, before anything is made."""
    directories: set[str] = set()
    for file in files:
        directory = os.path.dirname(file.path)
        while directory not in directories:
            directories.add(directory)
            directory = os.path.dirname(directory)
    for file in files:
        if file.path in directories:
            raise Refused(f"{file.key!r} is both an object and a directory; copy them separately")
        _check_replaceable(file.path)
    return [directory for directory in sorted(directories) if not _exists_inside(directory, top)]


def _check_replaceable(path: str) -> None:
    with suppress(FileNotFoundError, NotADirectoryError):
        mode = os.lstat(path).st_mode
        if not (stat.S_ISREG(mode) or stat.S_ISLNK(mode)):
            raise Refused(f"{path} is in the way, and is not a file; choose another destination")
    if os.path.dirname(path) == "/dev":
        raise Refused(f"{path} would be a file among the devices; choose another destination")


def _exists_inside(directory: str, top: str) -> bool:
    if not os.path.lexists(directory):
        return False
    if not os.path.isdir(directory):
        raise Refused(
            f"{directory} is in the way, and is not a directory; choose another destination"
        )
    if len(directory) > len(top) and os.path.commonpath([top, os.path.realpath(directory)]) != top:
        raise Refused(f"{directory} is a link that leads out of {top}; choose another destination")
    return True


def _remove_if_empty(directory: str) -> None:
    with suppress(OSError):
        os.rmdir(directory)
