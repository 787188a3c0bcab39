"""`record`: watching the counters of a path's device, to find its busiest sustained period."""

import os
import threading
import time
from collections import Counter, deque
from collections.abc import Callable
from datetime import datetime
from typing import NamedTuple

from storbench.base import signals
from storbench.base.errors import Interrupted, Refused, RunFailed, describe_error, refusals_about
from storbench.base.options import parse_path
from storbench.base.outputs import check_writable, write_atomically
from storbench.base.progress import Progress
from storbench.base.units import parse_duration
from storbench.linux.counters import ActivityCounter
from storbench.linux.devices import members_of, setting, whole_disk
from storbench.linux.storage import Storage, storage_of
from storbench.linux.throttles import Throttle, throttles_on
from storbench.qualification.recording import FIGURES, Period, Recording
from storbench.runner.progress import progress_for
from storbench.runner.timeouts import probe_with_timeout

MAX_DAYS = 366
# How long a load must last to be sustained: the longest of these that fits four times.
_LENGTHS = (1, 2, 5, 10, 30, 60)
_LEAST_IOS = 10  # in a whole recording; an idle file system makes a few


class _Reading(NamedTuple):
    time: float  # monotonic
    totals: Counter[str]
    throttled: dict[Throttle, int]  # what each capped cgroup has issued


class Peaks:
    """For each length of period and each figure, the highest so far. Its memory is bounded."""

    def __init__(self) -> None:
        self.seconds = 0
        self._readings: deque[_Reading] = deque(maxlen=_LENGTHS[-1] + 1)
        self._highest: dict[int, dict[str, Period]] = {}

    def add(self, now: float, totals: Counter[str], throttled: dict[Throttle, int]) -> None:
        """Once a second."""
        self.seconds += bool(self._readings)
        self._readings.append(_Reading(now, totals, throttled))
        for length in _LENGTHS:
            if length < len(self._readings):
                then = self._readings[-1 - length]
                issued = {cap: count - then.throttled[cap] for cap, count in throttled.items()}
                period = Period(time.time(), now - then.time, totals - then.totals, issued)
                highest = self._highest.setdefault(length, {})
                for name, figure in FIGURES.items():
                    highest[name] = max(highest.get(name, period), period, key=figure)

    def sustained(self) -> dict[str, Period]:
        """By figure. Empty before the first second is over."""
        fitting = [length for length in _LENGTHS if 4 * length <= self.seconds]
        return self._highest.get(max(fitting, default=1), {})

    @property
    def ios(self) -> int:
        totals = self._readings[-1].totals
        return totals["read_ios"] + totals["write_ios"]


def record(
    path: str | os.PathLike[str],
    duration: float | str,
    suite_path: str | os.PathLike[str],
    *,
    progress: Progress | bool | None = None,
) -> Recording:
    """Watch the device under `path`, and write a suite whose unit of load is its busiest period.

    It needs no root. It only reads counters, and writes the suite after the last reading.
    """
    path, suite_path = parse_path(path), parse_path(suite_path)
    with refusals_about("duration"):
        seconds = round(parse_duration(duration))
        if not 1 <= seconds <= MAX_DAYS * 86400:
            raise Refused(f"{duration!r} is out of range; use 1s to {MAX_DAYS}d")
    # Nothing is held open, so the volume can still be unmounted.
    storage = probe_with_timeout(lambda: storage_of(path))
    _check_counted(path, storage)
    check_writable(suite_path)
    peaks, stop = Peaks(), threading.Event()
    started, ending = datetime.now().astimezone(), ""
    with signals.working(stop):
        try:
            with progress_for(progress).task("recording", seconds, announce=False) as task:
                ending = _watch(storage, seconds, peaks, stop, task.update)
        except KeyboardInterrupt:
            stop.set()
        periods = peaks.sustained()
        if not periods or peaks.ios < _LEAST_IOS or periods["load"].iops < 1:
            if stop.is_set():
                raise Interrupted("interrupted before any load was seen; wrote no suite", None)
            raise Refused(
                f"{ending or f'the device under {path} was idle'}: there were {peaks.ios} reads "
                f"and writes in {peaks.seconds} s; record while the application is busy"
            )
        ending = "it was interrupted" if stop.is_set() else ending
        recording = Recording(path, storage, started, peaks.seconds, periods, ending)
        try:
            write_atomically(suite_path, recording.text)
        except (OSError, Refused) as error:
            raise RunFailed(describe_error(error), recording) from None
    if stop.is_set():
        raise Interrupted(f"interrupted; {suite_path} has what was recorded", recording)
    return recording


def _check_counted(path: str, storage: Storage) -> None:
    if not storage.devices:
        raise Refused(
            f"{path} is on {storage.file_system or 'storage'}, which has no block device in sight "
            "and so no counters; give a path on a local or attached volume, or its device"
        )
    for device in storage.counting:
        # Device-mapper counts even with this off.
        if setting(whole_disk(device) / "queue/iostats") == 0 and not members_of(device):
            raise Refused(
                f"the counters of {device.name} are off; as root, run "
                f"`echo 1 > /sys/block/{whole_disk(device).name}/queue/iostats`"
            )


def _watch(
    storage: Storage,
    seconds: int,
    peaks: Peaks,
    stop: threading.Event,
    show_progress: Callable[[float], None],
) -> str:
    """Returns why the recording ended early, if its device is the reason."""
    disks = {str(setting(whole_disk(layer) / "dev")) for layer in storage.layers}
    throttles = list(throttles_on(disks))
    counter = ActivityCounter(storage.devices)
    start = time.monotonic()
    while (totals := counter.read()) is not None:
        now = time.monotonic()
        peaks.add(now, totals, {throttle: throttle.issued() for throttle in throttles})
        show_progress(now - start)
        # On whole seconds from the start. After a late reading, the next is not hurried.
        elapsed = round(now - start)
        if elapsed >= seconds or stop.wait(start + elapsed + 1 - time.monotonic()):
            return ""
    return "the device went away"
