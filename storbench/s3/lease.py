"""The evidence in the store that a prefix is a run's scratch space, and whether that run is alive.

The lease of PREFIX/storbench-RANDOM/ is the object PREFIX/storbench-RANDOM.lease: beside the
prefix, so that a listing load does not count it. Its run rewrites it every few seconds.
"""

import hashlib
import json
import logging
import os
import re
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from botocore.exceptions import ClientError

from storbench.base.errors import Refused
from storbench.base.text import printable
from storbench.base.threads import start_thread
from storbench.s3.deleting import delete, empty
from storbench.s3.errors import STORE_ERRORS, explain, status_of, with_retries
from storbench.s3.store import Store, Version

RENEWAL_SECONDS = 5.0
EXPIRY_SECONDS = 4 * RENEWAL_SECONDS  # a lease that is younger may have a live run
OWN_NAME = "storbench-[0-9a-f]{16}"
_SUFFIX = ".lease"
_FORMAT = 1
_MAX_BYTES = 2**14
_PROPAGATION_SECONDS = 2.0
_UNREADABLE_CLASSES = ("GLACIER", "DEEP_ARCHIVE")  # until restored
_log = logging.getLogger(__name__)


def lease_key(prefix: str) -> str:
    return prefix.removesuffix("/") + _SUFFIX


def leased_prefix(key: str) -> str | None:
    """The prefix that this key would be the lease of."""
    match = re.fullmatch(f"(?s)((?:.*/)?{OWN_NAME}){re.escape(_SUFFIX)}", key)
    return match[1] + "/" if match else None


def remove_lease(store: Store, prefix: str) -> None:
    key = lease_key(prefix)
    empty(store, key, lambda found: found == key)


def _process_identity(pid: int) -> str | None:
    """Unique to a running process among all machines and boots, and meaningless elsewhere."""
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text()
        fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    except OSError:
        return None
    state, start_time = fields[0], int(fields[19])
    if state == b"Z":
        return None
    return hashlib.sha256(f"{boot} {pid} {start_time}".encode()).hexdigest()[:32]


class Lease:
    """A run's side. Without a lease a prefix is never cleaned, so failing to write one is safe."""

    def __init__(self, store: Store, prefix: str, has_uploads: bool) -> None:
        self.version: str | None = None  # in a versioned bucket
        self.is_written = False
        self._store, self._prefix = store, prefix
        self._fields = {
            "storbench_lease": _FORMAT,
            "url": f"s3://{store.bucket}/{prefix}",  # so that a copy elsewhere is no evidence
            "has_uploads": has_uploads,
            "pid": os.getpid(),
            "process": _process_identity(os.getpid()),
        }

    def write(self) -> None:
        store, key = self._store, lease_key(self._prefix)
        body = json.dumps({**self._fields, "renewed": datetime.now(UTC).isoformat()}).encode()
        put = partial(store.client.put_object, Bucket=store.bucket, Key=key, Body=body)
        try:
            reply = with_retries(put)
        except ClientError as error:
            # A policy may demand the class. It is not the first choice, since it may cost more.
            wanted = store.workload.storage_class
            if status_of(error) != 403 or wanted in (None, *_UNREADABLE_CLASSES):
                raise
            reply = with_retries(partial(put, StorageClass=wanted))
        old, self.version = self.version, reply.get("VersionId")
        self.is_written = True
        if old and old not in (self.version, "null"):
            with suppress(*STORE_ERRORS):  # else clean-up removes it
                delete(store, [Version(key, old)])

    def check_endpoints(self) -> None:
        """Clean-up goes through the first, and would miss what the run put in another store."""
        if not self.is_written:
            return
        store, key = self._store, lease_key(self._prefix)
        deadline = time.monotonic() + _PROPAGATION_SECONDS
        for number, url in list(enumerate(store.endpoints))[1:]:
            with store.refusing(url):
                while not store.begins_with_object(key, number):
                    if time.monotonic() > deadline:
                        raise Refused(
                            f"{url} does not have an object that was just put through "
                            f"{store.endpoints[0]}, so they are different stores; give the "
                            "endpoints of one"
                        )
                    time.sleep(0.1)

    def try_write(self) -> bool:
        """If the store takes no writes, the run itself will say why."""
        with suppress(*STORE_ERRORS):
            self.write()
            return True
        return False

    @contextmanager
    def renewing(self) -> Iterator[None]:
        over = threading.Event()
        thread = threading.Thread(
            target=self._renew, args=[over], name="storbench-lease", daemon=True
        )
        start_thread(thread)
        try:
            yield
        finally:
            over.set()
            thread.join()  # a renewal in flight would land after the clean-up

    def _renew(self, over: threading.Event) -> None:
        failures = 0
        while not over.wait(RENEWAL_SECONDS):
            try:
                self.write()
                failures = 0
            except STORE_ERRORS as error:
                failures += 1
                if failures * RENEWAL_SECONDS == EXPIRY_SECONDS:
                    message = f"can't renew the lease of {self._fields['url']}: {explain(error)}"
                    _log.warning(printable(message))


class Evidence(NamedTuple):
    """What a lease says to another process."""

    renewed: str  # changes with each renewal
    age: float  # seconds since then, by the store's clock
    runs_here: bool  # its process is on this machine, if only suspended
    has_uploads: bool


def read_lease(store: Store, prefix: str) -> Evidence | None:
    """None unless a run wrote it for this very prefix."""
    get = partial(store.client.get_object, Bucket=store.bucket, Key=lease_key(prefix))
    try:
        reply = with_retries(get)
    except ClientError as error:
        if status_of(error) != 404:
            raise
        return None
    with closing(reply["Body"]):
        body = (
            reply["Body"].read(_MAX_BYTES) if reply.get("ContentLength", 0) <= _MAX_BYTES else b""
        )
    try:
        fields = json.loads(body)
        if (fields["storbench_lease"], fields["url"]) != (_FORMAT, f"s3://{store.bucket}/{prefix}"):
            return None
        identity = _process_identity(int(fields["pid"]))
        runs_here = identity is not None and identity == fields["process"]
        renewed = fields["renewed"]
        return Evidence(renewed, _age(reply, renewed), runs_here, bool(fields["has_uploads"]))
    except (ValueError, TypeError, KeyError, OverflowError, RecursionError):
        return None


def _age(reply: Any, renewed: str) -> float:
    date = reply["ResponseMetadata"]["HTTPHeaders"].get("date")
    now = parsedate_to_datetime(date) if date else datetime.now(UTC)
    written: datetime = reply.get("LastModified") or datetime.fromisoformat(renewed)
    return max(0.0, (now - written).total_seconds())
