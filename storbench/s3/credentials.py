"""Fetching and renewing credentials within a time limit, whatever their source does."""

import atexit
import json
import os
import selectors
import subprocess
import threading
import time
from collections.abc import Callable
from concurrent.futures import wait
from functools import partial
from typing import Any

import botocore.credentials
from botocore.credentials import ReadOnlyCredentials
from botocore.exceptions import BotoCoreError, ClientError

from storbench.base.text import excerpt
from storbench.base.threads import in_background
from storbench.s3.errors import explain
from storbench.workloads.address import Credentials

MIN_SECONDS = 10.0  # a short timeout is meant for the store, not for a program that must start
MAX_OUTPUT_BYTES = 2**20
_RENEWAL_SECONDS = 1.0  # that a caller waits for a renewal while the old credentials still work


class NoCredentials(BotoCoreError):
    fmt = "{why}"


class _Process(subprocess.Popen[bytes]):
    """A credential_process whose time and output are limited."""

    def __init__(self, seconds: float, command: list[str], **options: Any) -> None:
        self._seconds = seconds
        try:
            super().__init__(command, **options)
        except OSError as error:
            why = f"credential_process can't run {error.filename}: {error.strerror}"
            raise NoCredentials(why=why) from None

    def communicate(self, *_: Any, **__: Any) -> tuple[bytes, bytes]:
        atexit.register(self.kill)  # this is a daemon thread, which the exit won't wait for
        with self:
            try:
                output, errors = self._read()
            except subprocess.TimeoutExpired:
                why = f"credential_process did not finish in {self._seconds:g} s"
                raise NoCredentials(why=why) from None
            finally:
                self.kill()
                atexit.unregister(self.kill)
        if self.returncode:
            said = excerpt(errors.decode(errors="replace")) or "no message"
            why = f"credential_process failed with status {self.returncode} ({said})"
            raise NoCredentials(why=why)
        _check_output(output)
        return output, errors

    def _read(self) -> tuple[bytes, bytes]:
        deadline = time.monotonic() + self._seconds
        pipes: list[Any] = [self.stdout, self.stderr]
        received = {pipe: bytearray() for pipe in pipes}
        with selectors.PollSelector() as selector:
            for pipe in pipes:
                selector.register(pipe, selectors.EVENT_READ)
            while selector.get_map():
                if time.monotonic() > deadline:
                    raise subprocess.TimeoutExpired("", self._seconds)
                for key, _ in selector.select(1.0):
                    data = os.read(key.fd, 2**16)
                    received[key.fileobj] += data
                    if not data:
                        selector.unregister(key.fileobj)
                if sum(map(len, received.values())) > MAX_OUTPUT_BYTES:
                    raise NoCredentials(why="credential_process printed over 1 MiB")
        self.wait(deadline - time.monotonic())
        return bytes(received[self.stdout]), bytes(received[self.stderr])


def _check_output(output: bytes) -> None:
    try:
        fields = json.loads(output.decode())
    except (ValueError, RecursionError):
        fields = None
    if not isinstance(fields, dict) or fields.get("Version") != 1:
        raise NoCredentials(why='credential_process did not print a JSON object with "Version": 1')


def limit_processes(providers: list[Any], seconds: float) -> None:
    """botocore has no setting for this. A role's source profile gets a provider of its own."""

    def limit(provider: Any) -> Any:
        provider._popen = partial(_Process, seconds)
        return provider

    for provider in providers:
        if provider.METHOD == "custom-process":
            limit(provider)
        elif provider.METHOD == "assume-role":
            builder = provider._profile_provider_builder
            create = builder._create_process_provider
            builder._create_process_provider = lambda name, create=create: limit(create(name))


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
        with self._lock:
            if self._fetching.done() and self._is_stale():
                self._begin_fetch()
            fetching, began = self._fetching, self._began
        if not fetching.done():
            seconds = self._seconds if needs_renewal(0) else _RENEWAL_SECONDS
            wait([fetching], max(0, began + seconds - time.monotonic()))
        if fetching.done() and not fetching.exception():
            self._frozen = fetching.result()
        return self._frozen

    def _is_stale(self) -> bool:
        """The source may be shared, and so may have been renewed by its other users."""
        source = self._source
        return bool(source.refresh_needed() or source._frozen_credentials != self._frozen)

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
        try:
            return self._fetching.result()
        except ClientError as error:
            why = f"{error.operation_name} failed: {explain(error).rpartition(';')[0]}"
            raise NoCredentials(why=why) from None
