"""Which objects a download fetches, and where each may go."""

import os
import stat
from collections.abc import Iterator
from contextlib import suppress

from botocore.exceptions import ClientError

from storbench.errors import Refused, refusing_os_errors
from storbench.job import Scope
from storbench.s3.redaction import redact
from storbench.s3.store import Store, Stored, connect, status_of
from storbench.s3.traffic import Named
from storbench.s3.transfer import Download
from storbench.s3.transfer_job import TransferJob, gather

MAX_NAME_BYTES = 255


def check(workload: Download) -> None:
    with connect(workload, must_list=False):
        pass


def start(workload: Download, scope: Scope) -> TransferJob:
    store = scope.enter_context(connect(workload, must_list=False))
    with refusing_os_errors(), store.refusing():
        top, files = plan_download(workload, store)
    return fetch(workload, top, files, store, scope)


def fetch(
    workload: Download, top: str, files: list[Named], store: Store, scope: Scope
) -> TransferJob:
    with refusing_os_errors():
        missing = _missing_folders(top, files)
    for folder in missing:
        with suppress(FileExistsError):  # another job of the stage made it
            os.mkdir(folder)
            scope.callback(_remove_if_empty, folder)
    return TransferJob(workload, "get", files, store, scope)


def plan_download(workload: Download, store: Store) -> tuple[str, list[Named]]:
    """The folder that nothing may leave, and the files."""
    location, path = workload.location, workload.path
    if single := _find_object(workload, store):
        if workload.recursive and store.is_folder(location.key):
            raise Refused(
                f"{workload.url} is both an object and a folder; "
                "add a final slash for the folder, or turn recursive off for the object"
            )
        if os.path.basename(path) in ("", ".", "..") or os.path.isdir(path):
            top = os.path.realpath(path)
            return top, [_named(single, top, location.key.rpartition("/")[2])]
        _check_replaceable(os.path.realpath(path))  # a link to a device stands for the device
        top = os.path.realpath(os.path.dirname(path))
        return top, [_named(single, top, os.path.basename(path))]
    if not workload.recursive:
        raise Refused(
            f"{workload.url} is not an object; check its name, or add --recursive for a folder"
        )
    top = os.path.realpath(path)
    return top, gather(_tree(workload, store, top), workload.url)


def _find_object(workload: Download, store: Store) -> Stored | None:
    key = workload.location.key
    try:
        return store.find(key)
    except ClientError as error:
        # A policy that allows `team/*` denies a look at the key `team`.
        if status_of(error) == 403 and workload.recursive and store.is_folder(key):
            return None
        raise


def _tree(workload: Download, store: Store, top: str) -> Iterator[Named]:
    name, prefix = workload.url.rpartition("/")[2], workload.location.folder
    for stored in store.listing(prefix):
        if stored.size or not stored.key.endswith("/"):  # else it only marks a folder
            yield _named(stored, top, (name and name + "/") + stored.key.removeprefix(prefix))


def _named(stored: Stored, top: str, relative: str) -> Named:
    for part in relative.split("/"):
        if part in ("", ".", "..") or "\0" in part or len(os.fsencode(part)) > MAX_NAME_BYTES:
            raise Refused(
                f"the key {redact(stored.key)!r} can't be a file inside {top}; "
                "rename it, or copy a prefix that leaves it out"
            )
    etag = stored.etag if stored.etag.isascii() and stored.etag.isprintable() else ""
    return Named(stored.key, stored.size, etag, os.path.join(top, relative))


def _missing_folders(top: str, files: list[Named]) -> list[str]:
    """Parents first. Refuses what stands in the way, before anything is made."""
    folders: set[str] = set()
    for file in files:
        folder = os.path.dirname(file.path)
        while folder not in folders:
            folders.add(folder)
            folder = os.path.dirname(folder)
    for file in files:
        if file.path in folders:
            raise Refused(f"{file.key!r} is both an object and a folder; copy them apart")
        _check_replaceable(file.path)
    return [folder for folder in sorted(folders) if not _exists_inside(folder, top)]


def _check_replaceable(path: str) -> None:
    with suppress(FileNotFoundError, NotADirectoryError):
        mode = os.lstat(path).st_mode
        if not (stat.S_ISREG(mode) or stat.S_ISLNK(mode)):
            raise Refused(f"{path} is in the way, and is not a file; choose another destination")
    if os.path.dirname(path) == "/dev":
        raise Refused(f"{path} would be a file among the devices; choose another destination")


def _exists_inside(folder: str, top: str) -> bool:
    if not os.path.lexists(folder):
        return False
    if not os.path.isdir(folder):
        raise Refused(f"{folder} is in the way, and is not a folder; choose another destination")
    if len(folder) > len(top) and os.path.commonpath([top, os.path.realpath(folder)]) != top:
        raise Refused(f"{folder} is a link that leads out of {top}; choose another destination")
    return True


def _remove_if_empty(folder: str) -> None:
    with suppress(OSError):
        os.rmdir(folder)
