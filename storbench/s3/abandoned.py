"""Finding and removing the prefixes of dead runs by their leases, without any journal."""

import time
from collections.abc import Iterator
from typing import Literal, NamedTuple

from storbench.base.progress import Progress
from storbench.s3.cleanup import OWN_PREFIX, check_nothing_is_hidden, clean_scratch
from storbench.s3.errors import StoreError
from storbench.s3.lease import EXPIRY_SECONDS, LeaseState, leased_prefix, read_lease
from storbench.s3.store import Store
from storbench.workloads.address import ObjectPath

MAX_PREFIXES = 10_000  # for one clean-up


class PrefixOutcome(NamedTuple):
    prefix: str
    state: Literal["removed", "abandoned", "skipped", "failed"]
    detail: str


def clean_abandoned(
    store: Store, location: ObjectPath, older_than: float, dry_run: bool, progress: Progress
) -> Iterator[PrefixOutcome]:
    """One outcome for each prefix that is named as a run's. Raises Refused if it can't list."""
    with store.refusing(), progress.task("looking for leases", 1.0, announce=False):
        prefixes = _find_prefixes(store, location)
    expiring: list[tuple[float, str, LeaseState]] = []
    for prefix, has_lease in prefixes.items():
        try:
            lease = read_lease(store, prefix) if has_lease else None
        except StoreError as error:
            yield PrefixOutcome(prefix, "failed", f"reading its lease: {error}")
            continue
        if lease is None:
            yield PrefixOutcome(
                prefix, "skipped", "it has no lease, so it was kept or is not a run's"
            )
        elif lease.runs_here:
            yield PrefixOutcome(prefix, "skipped", "its run is alive")
        elif lease.age < older_than:
            why = f"its run was alive {lease.age:,.0f} s ago, which is within --older-than"
            yield PrefixOutcome(prefix, "skipped", why)
        else:
            expiring.append((time.monotonic() + EXPIRY_SECONDS - lease.age, prefix, lease))
    for expiry, prefix, lease in sorted(expiring):
        if expiry > time.monotonic():
            with progress.task("waiting to see whether a run is alive", 1.0):
                time.sleep(max(0, expiry - time.monotonic()))
        try:
            yield _clean_unless_renewed(store, prefix, lease, dry_run)
        except StoreError as error:
            yield PrefixOutcome(prefix, "failed", str(error))
    if len(prefixes) == MAX_PREFIXES:
        why = f"only the first {MAX_PREFIXES:,} prefixes were examined; run it again, or narrow it"
        yield PrefixOutcome(location.directory, "failed", why)


def _find_prefixes(store: Store, location: ObjectPath) -> dict[str, bool]:
    """Each prefix with a run's name, and whether a key beside it has the name of its lease."""
    if OWN_PREFIX.fullmatch(location.directory):
        return {location.directory: True}
    if prefix := leased_prefix(location.key):
        return {prefix: True}
    found: dict[str, bool] = {}
    for stored in store.listing(location.directory):
        if prefix := leased_prefix(stored.key):
            found[prefix] = True
        elif (match := OWN_PREFIX.match(stored.key)) and match[0].startswith(location.directory):
            found.setdefault(match[0], False)
        if len(found) == MAX_PREFIXES:
            break
    return found


def _clean_unless_renewed(
    store: Store, prefix: str, lease: LeaseState, dry_run: bool
) -> PrefixOutcome:
    latest = read_lease(store, prefix)
    if latest is None:
        return PrefixOutcome(prefix, "skipped", "its run has cleaned up")
    if latest.renewed != lease.renewed:
        return PrefixOutcome(prefix, "skipped", "its run is alive")
    if dry_run:
        return PrefixOutcome(prefix, "abandoned", "left behind")
    check_nothing_is_hidden(store, prefix)
    return PrefixOutcome(prefix, "removed", str(clean_scratch(store, lease.scratch, None)))
