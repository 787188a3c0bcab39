"""The same loads through both clients, to show whether the store or Python is the limit."""

from collections.abc import Iterator
from typing import NamedTuple

from storbench.base.errors import RunFailed
from storbench.base.progress import Labelled, Progress
from storbench.base.units import format_size
from storbench.results.result import Result
from storbench.runner.run import prepare, run
from storbench.workloads.s3 import S3

DURATION = 2.0
CONCURRENCY = 16
# With no number of objects, puts use enough keys to write none twice in a second.
_LOADS = [("get", 4096, 256), ("put", 4096, None), ("get", 2**22, 16), ("put", 2**22, None)]
_KEEPS_UP = 0.8  # of the engine's rate


class ClientComparison(NamedTuple):
    load: str
    storbench: Result
    boto3: Result

    @property
    def limit(self) -> str:
        """What holds boto3 back."""
        if not (self.storbench.valid and self.boto3.valid and self.boto3.iops):
            return "unknown"
        ratio = self.storbench.iops / self.boto3.iops
        return "the store" if ratio <= 1 / _KEEPS_UP else f"Python: the store does {ratio:.1f}x"


def compare_clients(workload: S3, progress: Progress) -> Iterator[ClientComparison]:
    for op, size, objects in _LOADS:
        name = f"{op} {format_size(size)}"
        load = workload.replace(op=op, object_size=size, objects=objects)
        with prepare(load, progress=progress) as ready:
            sides = [_run(ready.replace(client=c), name, progress) for c in ("native", "boto3")]
        yield ClientComparison(name, *sides)


def _run(workload: S3, name: str, progress: Progress) -> Result:
    try:
        return run(workload, progress=Labelled(progress, f"{name}, {workload.client}"))
    except RunFailed as failure:
        partial: Result = failure.result
        return partial
