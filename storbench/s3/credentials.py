"""Fetching and renewing credentials within a time limit, whatever their source does."""

import shlex
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import wait
from pathlib import Path
from typing import Any

import botocore.credentials
from botocore.credentials import ReadOnlyCredentials
from botocore.exceptions import BotoCoreError

from storbench.base.threads import in_background
from storbench.workloads.address import Credentials

MIN_SECONDS = 10.0  # a short timeout is meant for the store, not for a program that must start
_LIMITER = Path(__file__).with_name("credential_process.py")
_RENEWAL_SECONDS = 1.0  # that a caller waits for a renewal while the old credentials still work


class NoCredentials(BotoCoreError):
    fmt = "{why}"


def limit_processes(profiles: dict[str, Any], seconds: float) -> None:
    """botocore has no setting for this, so each profile's program runs under one of ours."""
    limiter = shlex.join([sys.executable, "-I", "-S", str(_LIMITER), f"{seconds:g}"])
    for profile in profiles.values():
        if command := profile.get("credential_process"):
            profile["credential_process"] = f"{limiter} {command}"


class LimitedCredentials(botocore.credentials.Credentials):
    """What `find` gives, for a botocore session to sign with.

    If a renewal fails or hangs, the old credentials stay in use until the store rejects them.
    """

    def __init__(self, find: Callable[[], Any], seconds: float) -> None:
        self._find, self._seconds = find, seconds
        self._source: Any = None
        self._lock = threading.Lock()
        self._begin_fetch()
        self._frozen = self._first()
        super().__init__(self._frozen.access_key or "", self._frozen.secret_key or "")

    def get_frozen_credentials(self) -> ReadOnlyCredentials:
        needs_renewal = getattr(self._source, "refresh_needed", None)
        if needs_renewal is None:
            return self._frozen
        if not needs_renewal():  # then it answers at once; its other users may have renewed it
            current: ReadOnlyCredentials = self._source.get_frozen_credentials()
            self._frozen = current
            return current
        with self._lock:
            if self._fetching.done():
                self._begin_fetch()
            fetching, began = self._fetching, self._began
        if not fetching.done():
            seconds = self._seconds if needs_renewal(0) else _RENEWAL_SECONDS
            wait([fetching], max(0, began + seconds - time.monotonic()))
        if fetching.done() and not fetching.exception():
            self._frozen = fetching.result()
        return self._frozen

    def _begin_fetch(self) -> None:
        self._began = time.monotonic()
        self._fetching = in_background(self._fetch)

    def _fetch(self) -> ReadOnlyCredentials:
        self._source = self._source or self._find()
        frozen: ReadOnlyCredentials = self._source.get_frozen_credentials()
        Credentials(frozen.access_key or "", frozen.secret_key or "", frozen.token)  # checks them
        return frozen

    def _first(self) -> ReadOnlyCredentials:
        # Later than a process's own limit, whose message says more.
        if not wait([self._fetching], self._seconds + 2).done:
            raise NoCredentials(why=f"no credentials arrived in {self._seconds:g} s")
        return self._fetching.result()
