"""Which files an upload sends, and under which keys."""

import mimetypes
import os
import stat
from collections.abc import Iterator

from storbench.errors import Refused, refusing_os_errors
from storbench.job import Scope
from storbench.s3.address import check_key
from storbench.s3.store import Store, connect
from storbench.s3.traffic import Named
from storbench.s3.transfer import Upload
from storbench.s3.transfer_job import TransferJob, gather


def check(workload: Upload) -> None:
    check_source(workload)
    with connect(workload, must_list=False):
        pass


def check_source(workload: Upload) -> None:
    mode = os.stat(workload.path).st_mode
    if not (stat.S_ISREG(mode) or stat.S_ISDIR(mode)):
        raise Refused(f"{workload.path} is not a file or a folder; give one")
    if stat.S_ISDIR(mode) and not workload.recursive:
        raise Refused(f"{workload.path} is a folder; add --recursive to copy it")


def start(workload: Upload, scope: Scope) -> TransferJob:
    store = scope.enter_context(connect(workload, must_list=False))
    with refusing_os_errors(), store.refusing():
        files = gather(plan_upload(workload, store), workload.path)
    return TransferJob(workload, "put", files, store, scope)


def plan_upload(workload: Upload, store: Store) -> Iterator[Named]:
    path, location = os.path.join(os.getcwd(), workload.path), workload.location
    name = "" if path.endswith("/") else os.path.basename(os.path.normpath(path))
    if os.path.isdir(path):
        yield from _walk(path, location.folder + (name and name + "/"))
    else:
        into_folder = location.key == location.folder or store.is_folder(location.key)
        key = location.folder + name if into_folder else location.key
        yield _named(path, key, os.stat(path).st_size)


def _walk(top: str, top_prefix: str) -> Iterator[Named]:
    """A link to a file is followed. Links to folders, pipes, sockets and devices are left out."""
    folders = [(top, top_prefix)]
    while folders:
        folder, prefix = folders.pop()
        with os.scandir(folder) as entries:
            for entry in sorted(entries, key=lambda entry: entry.name):
                if entry.is_dir(follow_symlinks=False):
                    folders.append((entry.path, f"{prefix}{entry.name}/"))
                elif entry.is_file():
                    yield _named(entry.path, prefix + entry.name, entry.stat().st_size)


def _named(path: str, key: str, size: int) -> Named:
    try:
        check_key(key)
    except Refused as error:
        raise Refused(f"{os.fsencode(path).decode(errors='backslashreplace')}: {error}") from None
    if not os.access(path, os.R_OK):
        raise Refused(f"{path} can't be read; check its permissions")
    content_type, packing = mimetypes.guess_type("file" + os.path.splitext(path)[1])
    return Named(key, size, (not packing and content_type) or "application/octet-stream", path)
