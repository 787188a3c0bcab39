"""Many runs of one workload on the same data, none of which is lost however they end."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import replace
from typing import Any, TypeVar, cast

from storbench.errors import Interrupted, PreparationFailed, Refused, RunFailed, describe_os_error
from storbench.explore.points import LOAD_OPTIONS, Point, label_of
from storbench.explore.series import Sweep
from storbench.plan import Plan, Work, as_plan
from storbench.results.result import Result
from storbench.runner import check_repeat, prepare, run
from storbench.site import Cluster
from storbench.views.progress import Labelled, Progress, progress_for
from storbench.workload import Workload

S = TypeVar("S", bound=Sweep)
Runnable = Workload | Plan
Change = Callable[[Runnable], Runnable]
# The last two come from removing the data, which happens outside any run.
STOPS = (RunFailed, Refused, KeyboardInterrupt, PreparationFailed, OSError)


def runnable(work: Work) -> Runnable:
    return work if isinstance(work, Workload) else as_plan(work)


class Bench(ExitStack):
    """Holds the data that its runs have needed until it closes."""

    def __init__(
        self, work: Runnable, repeat: int, progress: Progress | bool | None, cluster: Cluster
    ) -> None:
        check_repeat(repeat)
        super().__init__()
        self.progress = progress_for(progress)
        self.points: list[Point] = []
        self._work = work
        self._repeat = repeat
        self._cluster = cluster
        self._ready: dict[str, Runnable] = {}

    def _ready_for(self, options: Mapping[str, Any], change: Change) -> Runnable:
        """A heavier load needs no new data. Any other option may, so each value gets prepared."""
        shape = label_of({name: v for name, v in options.items() if name not in LOAD_OPTIONS})
        if shape not in self._ready:
            latest = next(reversed(self._ready.values()), self._work)
            preparing = prepare(change(latest), cluster=self._cluster, progress=self.progress)
            self._ready[shape] = self.enter_context(preparing)
        return change(self._ready[shape])

    def measure(self, change: Change, options: Mapping[str, Any], place: str) -> Result:
        """Run what `change` makes of the work, and keep it as the point with these options."""
        work = self._ready_for(options, change)
        progress = Labelled(self.progress, f"{place}: {label_of(options)}")
        try:
            result = run(work, repeat=self._repeat, progress=progress)
        except (RunFailed, Interrupted) as error:
            result = error.result
            if not _only_overloaded(result):
                if result.timeline.series:
                    self.points.append(Point(options, result))
                raise
        self.points.append(Point(options, result))
        return result

    def stopped(self, sweep: S, error: BaseException) -> BaseException:
        """The exception to raise for `error`, with the runs so far as its `result`."""
        if isinstance(error, Refused) and not self.points:
            return error
        interrupted = isinstance(error, KeyboardInterrupt)
        done = sum(point.result.status == "complete" for point in self.points)
        after = "after 1 whole run" if done == 1 else f"after {done} whole runs"
        cause = describe_os_error(error) if isinstance(error, OSError) else error
        partial = replace(
            sweep,
            points=tuple(self.points),
            status="interrupted" if interrupted else "failed",
            reason=f"interrupted {after}" if interrupted else f"stopped {after}: {cause}",
        )
        stop = (Interrupted if interrupted else RunFailed)(partial.reason, cast(Result, partial))
        stop.add_note(
            "This error's .result has the runs so far: sys.last_value.result at a prompt."
        )
        return stop


def _only_overloaded(result: Result) -> bool:
    """Errors under one load say where the storage bends; a lighter load may still work."""
    codes = {finding.code for finding in result.findings}
    return result.status == "failed" and bool(result.ops) and "errors" in codes
