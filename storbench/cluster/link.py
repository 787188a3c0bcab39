"""The coordinator's line to each worker.

Every call goes through `Client.run`, which sends it once to the named worker. A Dask task would
not do: the scheduler steals tasks from busy workers, and runs a dead worker's again elsewhere.
"""

import asyncio
import logging
import math
import os
import re
import time
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

import storbench
from storbench.base.errors import Refused
from storbench.cluster import session
from storbench.cluster.hello import hello
from storbench.results.interval import Interval
from storbench.runner.context import SLICE
from storbench.workloads.workload import Host

T = TypeVar("T")

SILENCE_TIMEOUT = 10.0  # seconds of silence after which either side gives the other up
_IMPORT_TIMEOUT = 60.0  # a worker's first import may come from a slow shared disk
_CALLS_A_SECOND = 200  # that one scheduler is asked to pass on
_CLOCK_SAMPLES = 8


def _redacted(address: str) -> str:
    """A password may hold any character, so everything up to the last @ goes."""
    return re.sub(r"(?s)^(\s*\w+://)?.*@", r"\1***@", address)


def check_address(address: str) -> None:
    """Only a WebSocket can carry a password. Otherwise Dask would look it up as a host name."""
    if "@" in address and not address.strip().startswith(("ws://", "wss://")):
        raise Refused(
            f"cluster: {_redacted(address)} has a user name or password, which Dask does not use; "
            "leave it out, and secure the cluster with Dask's TLS settings"
        )


@contextmanager
def connect(cluster: object) -> Iterator[Any]:
    """The user's client, or one for an address that lasts as long as the block."""
    try:
        from distributed import Client
    except ImportError:
        raise Refused("cluster needs Dask; install storbench with its extra, [cluster]") from None
    if isinstance(cluster, Client):
        if getattr(cluster, "status", "") != "running" or cluster.asynchronous:
            raise Refused("cluster: this Dask client is closed or asynchronous; make a plain one")
        yield cluster
        return
    if not isinstance(cluster, str) or not cluster.strip():
        # Not its repr, which may hold an address with a password.
        given = "an empty text" if isinstance(cluster, str) else f"a {type(cluster).__name__}"
        raise Refused(f"cluster: {given} is not a dask.distributed Client or scheduler's address")
    check_address(cluster)
    try:
        client = Client(  # type: ignore[no-untyped-call]
            cluster.strip(), timeout=SILENCE_TIMEOUT, set_as_default=False
        )
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        cause = "" if "@" in cluster else f" ({error})"  # Dask quotes parts of the address
        raise Refused(
            f"cluster: no Dask scheduler answers at {_redacted(cluster)}{cause}; "
            "give the address that `dask scheduler` prints, such as tcp://10.0.0.1:8786"
        ) from None
    try:
        yield client
    finally:
        _close_quietly(client)


def _close_quietly(client: Any) -> None:
    """A client that has lost its scheduler logs tracebacks as it closes. The run says why."""
    log = logging.getLogger("distributed.client")

    def drop(record: logging.LogRecord) -> bool:
        return False

    log.addFilter(drop)
    try:
        with suppress(TimeoutError):
            client.close(timeout=SILENCE_TIMEOUT)
    finally:
        log.removeFilter(drop)


def workers_of(client: Any) -> list[str]:
    try:
        return list(client.nthreads(callback_timeout=SILENCE_TIMEOUT))
    except OSError as error:
        raise Refused(f"cluster: the scheduler can't be asked: {_cause(error)}") from None


class Link:
    """One worker. Once it is lost, it stays so."""

    host: Host

    def __init__(self, address: str) -> None:
        self.address = self.name = address
        self.machine = ""
        self.lost = ""  # why
        self.state = session.State()
        self.bars: list[session.BarState] = []
        self.intervals: deque[Interval] = deque()
        self.offsets: deque[tuple[float, float]] = deque(maxlen=_CLOCK_SAMPLES)

    def lose(self, cause: str) -> None:
        self.lost = self.lost or f"lost the worker at {self.address} on {self.machine}: {cause}"

    def clock(self) -> tuple[float, float]:
        """How far its clock is ahead of ours, and by how much that may be wrong.

        A call arrives after it was sent and is answered before the answer comes, so each bounds
        the offset from both sides.
        """
        lows, highs = zip(*self.offsets.copy(), strict=True)
        return (max(lows) + min(highs)) / 2, abs(min(highs) - max(lows)) / 2


class Links:
    """Calls to many workers at once, on the client's event loop, none waiting for another."""

    def __init__(self, client: Any, addresses: Iterable[str]) -> None:
        self.client = client
        self.all = [Link(address) for address in addresses]
        self.round = len(self.all) / _CALLS_A_SECOND  # seconds that a call to each may take
        self.timeout = SILENCE_TIMEOUT + 3 * self.round
        self._listening: Future[None] | None = None
        self._scheduler_heard = time.monotonic()

    @property
    def live(self) -> list[Link]:
        if self._listening and (self._listening.done() or self.client.status != "running"):
            self._lose_scheduler("its connection closed")
        return [link for link in self.all if not link.lost]

    def _lose_scheduler(self, cause: str) -> None:
        for link in self.all:
            link.lost = link.lost or f"lost the scheduler: {cause}"

    def _blame(self, link: Link, error: BaseException) -> None:
        """Calls pass through the scheduler, so one that fails may be no fault of its worker."""
        silence = time.monotonic() - self._scheduler_heard
        if self.client.status != "running":
            self._lose_scheduler("its connection closed")
        elif self._listening and isinstance(error, TimeoutError) and silence > self.timeout / 2:
            self._lose_scheduler(_cause(error))
        else:
            link.lose(_cause(error))

    def greet(self) -> None:
        """Refuses a cluster that can't run; otherwise names and numbers its workers."""
        if not self.all:
            raise Refused("the cluster has no workers; start some, or wait for them to join")
        timeout = _IMPORT_TIMEOUT + self.timeout
        replies = self._wait([self._send(link, timeout, hello) for link in self.all], timeout)
        wanted = f"install storbench {storbench.__version__} on every worker"
        for link, reply in zip(self.all, replies, strict=True):
            if isinstance(reply, ImportError):
                raise Refused(f"the worker at {link.address} can't run ({reply}); {wanted}")
            if isinstance(reply, BaseException):
                raise Refused(f"the worker at {link.address} can't be reached: {_cause(reply)}")
            if reply["version"] != storbench.__version__:
                raise Refused(f"{reply['name']} has storbench {reply['version']}; {wanted}")
            link.name, link.machine = reply["name"], reply["machine"]
        # A steady order, so that a host finds the files that it kept from the last run.
        self.all.sort(key=lambda link: (link.machine, len(link.name), link.name))
        run = int.from_bytes(os.urandom(6))
        for index, link in enumerate(self.all):
            link.host = Host(run, index, len(self.all))

    def call(self, function: Callable[..., Any], *arguments: object) -> None:
        self.call_each(function, dict.fromkeys(self.live, arguments))

    def call_each(
        self, function: Callable[..., T], arguments: Mapping[Link, tuple[Any, ...]]
    ) -> dict[Link, T]:
        """The replies of those that are not lost by then."""
        calls = [self._ask(link, function, *given) for link, given in arguments.items()]
        replies = dict(zip(arguments, self._wait(calls, self.timeout), strict=True))
        for link, reply in replies.items():
            if isinstance(reply, BaseException):
                self._blame(link, reply)
        return {link: reply for link, reply in replies.items() if not link.lost}

    @contextmanager
    def listening(self) -> Iterator[None]:
        """Keeps each link's state fresh, which also tells the workers that we are still here."""
        self._listening = self._submit(self._listen_to_all())
        try:
            yield
        finally:
            self._listening.cancel()
            self._listening = None

    async def _listen_to_all(self) -> None:
        await asyncio.gather(self._watch_scheduler(), *map(self._listen, self.all))

    async def _listen(self, link: Link) -> None:
        while not (link.lost or link.state.closed):
            # The first answers come at once, to learn the clock by.
            knows_clock = len(link.offsets) >= _CLOCK_SAMPLES // 2
            hold = 1 / max(1, self.round) if knows_clock else 0
            seen = (link.state.steps, link.state.waiting)
            sent = time.time()
            try:
                report = await self._ask(link, session.report, seen, hold)
            except Exception as error:
                self._blame(link, error)
                return
            link.offsets.append((report.answered - time.time(), report.asked - sent))
            link.intervals.extend(report.intervals)
            link.state, link.bars = report.state, report.bars
            await asyncio.sleep(max(0, self.round - hold))

    async def _watch_scheduler(self) -> None:
        """The scheduler sees a worker die at once, while a call to it would wait."""
        while True:
            present = await self.client.nthreads(asynchronous=True)
            self._scheduler_heard = time.monotonic()
            for link in self.all:
                if link.address not in present:
                    link.lose("it left the cluster")
            await asyncio.sleep(max(0.25, self.round))

    async def _ask(self, link: Link, function: Callable[..., Any], *arguments: object) -> Any:
        return await self._send(link, self.timeout, function, link.host, *arguments)

    async def _send(
        self, link: Link, timeout: float, function: Callable[..., Any], *arguments: object
    ) -> Any:
        from distributed.comm.core import CommClosedError

        call = self.client.run(function, *arguments, workers=[link.address], asynchronous=True)
        try:
            return (await _within(timeout, call))[link.address]
        except CommClosedError:  # on either leg; its text is about Dask's sockets
            await asyncio.sleep(2 * SLICE)  # for the client to notice a dead scheduler
            raise ConnectionError("its connection closed") from None

    def _submit(self, work: Coroutine[Any, Any, T]) -> Future[T]:
        return asyncio.run_coroutine_threadsafe(work, self.client.loop.asyncio_loop)

    def _wait(self, calls: list[Coroutine[Any, Any, Any]], timeout: float) -> list[Any]:
        """Each call's reply or exception."""

        async def gather() -> list[Any]:
            return await asyncio.gather(*calls, return_exceptions=True)

        if not calls:
            return []
        replies = self._submit(gather())
        for _ in range(math.ceil(2 * timeout / SLICE)):  # for a loop that has been stopped
            try:
                return replies.result(SLICE)
            except TimeoutError:
                continue
        return [TimeoutError()] * len(calls)


async def _within(seconds: float, call: Awaitable[T]) -> T:
    """Counts seconds one by one, so that our own suspension is not taken for a host's silence."""
    task = asyncio.ensure_future(call)
    try:
        for _ in range(math.ceil(seconds)):
            await asyncio.wait([task], timeout=1)
            if task.done():
                return task.result()
        raise TimeoutError
    finally:
        task.cancel()


def _cause(error: BaseException) -> str:
    if isinstance(error, TimeoutError):
        return "it stopped answering"
    return str(error) or repr(error)
