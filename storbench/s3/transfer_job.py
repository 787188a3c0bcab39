"""One run of an upload or a download, once its files and keys are known."""

import math
from collections.abc import Iterable
from dataclasses import replace
from itertools import islice

from storbench.errors import Refused
from storbench.inputs import check_reserved
from storbench.job import Job, Scope
from storbench.results.result import Result
from storbench.s3.cleanup import claim
from storbench.s3.job import as_reached, with_libraries
from storbench.s3.load import start_load
from storbench.s3.store import Store
from storbench.s3.traffic import Named, Traffic
from storbench.s3.transfer import Transfer
from storbench.s3.workload import MAX_PARTS

MAX_FILES = 10**6
MIB = 2**20


def gather(names: Iterable[Named], source: str) -> list[Named]:
    files = list(islice(names, MAX_FILES + 1))
    if len(files) > MAX_FILES:
        raise Refused(f"{source} holds over {MAX_FILES:,} files; copy it in several goes")
    if not files:
        raise Refused(f"{source} holds nothing to copy; check its name")
    return files


class TransferJob(Job):
    def __init__(
        self, declared: Transfer, op: str, files: list[Named], store: Store, scope: Scope
    ) -> None:
        self.paths = tuple(file.path for file in files)
        check_reserved({}, self.paths)
        sizes = [file.size for file in files]
        part_size = max(declared.part_size, math.ceil(max(sizes) / MAX_PARTS / MIB) * MIB)
        requests = sum(max(1, math.ceil(size / part_size)) for size in sizes)
        # Connections that could carry nothing would only add to the wall time.
        concurrency = min(declared.concurrency, max(requests, len(store.endpoints)))
        workload = as_reached(declared.replace(part_size=part_size, concurrency=concurrency), store)
        self.traffic = traffic = Traffic(
            mix={op: 1},
            objects=len(files),
            sizes=sizes,
            names=files,
            op_limit=len(files),
            part_size=part_size,
            retries=declared.retries,
        )
        journal = None
        if traffic.has_uploads:
            prefix = declared.location.key
            journal = scope.enter_context(claim(store, prefix, scope.progress, has_uploads=True))
        self.expected_bytes = traffic.total_size or None
        self.expected_ops = None if self.expected_bytes else len(files)
        super().__init__(workload, start_load(workload, store, traffic, journal))

    def finish(self, result: Result) -> Result:
        total = self.traffic.objects
        counters = {"retries": 0, **result.counters, "files": total}
        result = with_libraries(replace(result, counters=counters, inputs=self.paths))
        if result.status != "complete" or result.ops == total:
            return result
        reason = f"stopped after {result.ops:,} of {total:,} files"
        return replace(result, status="interrupted", reason=reason)
