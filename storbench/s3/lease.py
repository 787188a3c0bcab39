"""A run's scratch space, and the evidence in the store that it is one, and that its run is alive.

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
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from functools import partial
from itertools import islice
from typing import Literal, NamedTuple

from msgspec import Struct

from storbench.base import forms
from storbench.base.errors import Refused
from storbench.base.text import printable
from storbench.base.threads import start_thread
from storbench.linux.process import boot_id, process_stat
from storbench.s3.deleting import delete, empty, list_versions
from storbench.s3.errors import StoreError, TooLarge
from storbench.s3.store import PAGE_SIZE, Reply, Store, Version
from storbench.workloads.address import option_headers

RENEWAL_SECONDS = 5.0
EXPIRY_SECONDS = 4 * RENEWAL_SECONDS  # a lease that is younger may have a live run
OWN_NAME = "storbench-[0-9a-f]{16}"
_SUFFIX = ".lease"
_MAX_BYTES = 2**14
_PROPAGATION_SECONDS = 2.0
_UNREADABLE_CLASSES = ("GLACIER", "DEEP_ARCHIVE")  # until restored
# What loads call their objects. Some stores list their directories too.
_NUMBERED = re.compile("([0-9]{4}/)?(?P<number>0[0-9]{7})?")
# What `validate` and `qualify` call theirs.
_NAMED = re.compile("(?s)(([0-9]+|old)-(storbench|boto3)|checksums|consistency)/.*|dataset")
ABSENT = "absent"  # what a probe deletes, which may leave a delete marker
_log = logging.getLogger(__name__)


class Scratch(NamedTuple):
    """A prefix that a run made for itself, as the run, its journal and its lease all give it."""

    prefix: str
    has_uploads: bool
    objects: int = 0  # that a load may write; 0 for other runs, and from earlier releases

    def owns(self, key: str) -> bool:
        """Whether the run may have written this key of the prefix. Clean-up removes no other."""
        name = key.removeprefix(self.prefix)
        if numbered := _NUMBERED.fullmatch(name):
            return not self.objects or int(numbered["number"] or 0) < self.objects
        return name == ABSENT or (not self.objects and _NAMED.fullmatch(name) is not None)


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
        boot, process = boot_id(), process_stat(pid)
    except OSError:
        return None
    if process.is_zombie:
        return None
    return hashlib.sha256(f"{boot} {pid} {process.start_time}".encode()).hexdigest()[:32]


class SavedLease(Struct, kw_only=True):
    storbench_lease: Literal[1]  # its format
    url: str  # of its prefix, so that a copy elsewhere is no evidence
    has_uploads: bool
    objects: int = 0  # as in Scratch
    pid: int
    process: str | None  # tells that process from any other with its id
    renewed: str  # in ISO 8601


class Lease:
    """Writes and renews a lease. A failure is safe: others never clean a prefix that has none."""

    def __init__(self, store: Store, scratch: Scratch) -> None:
        self.version = ""  # the id that the store gave its last put
        self.is_versioned = False  # the store lists that version
        self.is_written = False
        self._store, self._key = store, lease_key(scratch.prefix)
        self._saved = SavedLease(
            storbench_lease=1,
            url=f"s3://{store.bucket}/{scratch.prefix}",
            has_uploads=scratch.has_uploads,
            objects=scratch.objects,
            pid=os.getpid(),
            process=_process_identity(os.getpid()),
            renewed="",
        )

    def write(self) -> None:
        self._saved.renewed = datetime.now(UTC).isoformat()
        body = forms.to_text(self._saved).encode()
        workload = self._store.workload
        headers = [header for header in workload.all_headers if not header.hampers_lease]
        put = partial(self._store.send, "PUT", self._key, body=body, right="s3:PutObject")
        try:
            reply = put(headers=headers)
        except StoreError as error:
            # A policy may demand the class. It is not the first choice, since it may cost more.
            if error.status != 403 or workload.storage_class in (None, *_UNREADABLE_CLASSES):
                raise
            reply = put(headers=[*headers, *option_headers(None, workload.storage_class)])
        self.is_written = True
        self.version = reply.headers.get("x-amz-version-id", "")
        if self.version:
            with suppress(StoreError):  # else clean-up removes them
                self._remove_versions_except(Version(self._key, self.version))

    def _remove_versions_except(self, latest: Version) -> None:
        """Only a listing shows that there are versions: R2 gives each put an id, and keeps none."""
        listed = list(
            islice(list_versions(self._store, self._key, lambda key: key == self._key), PAGE_SIZE)
        )
        self.is_versioned = latest in listed
        if self.is_versioned and len(listed) > 1:
            delete(self._store, [version for version in listed if version != latest])

    def check_endpoints(self) -> None:
        """Clean-up goes through the first, and would miss what the run put in another store."""
        if not self.is_written:
            return
        store, key = self._store, self._key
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
        with suppress(StoreError):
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
            except StoreError as error:
                failures += 1
                if failures * RENEWAL_SECONDS == EXPIRY_SECONDS:
                    message = f"can't renew the lease of {self._saved.url}: {error}"
                    _log.warning(printable(message))


class LeaseState(NamedTuple):
    """What a lease says to another process."""

    renewed: str  # changes with each renewal
    age: float  # seconds since then, by the store's clock
    runs_here: bool  # its process is on this machine, if only suspended
    scratch: Scratch


def read_lease(store: Store, prefix: str) -> LeaseState | None:
    """None unless a run wrote it for this very prefix."""
    try:
        reply = store.send("GET", lease_key(prefix), right="s3:GetObject")
    except StoreError as error:
        if error.status != 404 and not isinstance(error, TooLarge):
            raise
        return None
    try:
        saved = forms.convert(json.loads(reply.body[:_MAX_BYTES]), SavedLease)
        if saved.url != f"s3://{store.bucket}/{prefix}":
            return None
        identity = _process_identity(saved.pid)
        runs_here = identity is not None and identity == saved.process
        scratch = Scratch(prefix, saved.has_uploads, saved.objects)
        return LeaseState(saved.renewed, _age(reply, saved.renewed), runs_here, scratch)
    except forms.DAMAGE:
        return None


def _age(reply: Reply, renewed: str) -> float:
    date, modified = reply.headers.get("date"), reply.headers.get("last-modified")
    now = parsedate_to_datetime(date) if date else datetime.now(UTC)
    written = parsedate_to_datetime(modified) if modified else datetime.fromisoformat(renewed)
    return max(0.0, (now - written).total_seconds())
