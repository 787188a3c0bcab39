"""What only an S3 run can show about its own figures."""

from collections.abc import Iterator

from storbench.results.findings import Finding, finding
from storbench.results.result import Result
from storbench.s3.traffic import Traffic
from storbench.units import format_size

REREAD_TIMES = 3
CACHEABLE = 64 * 2**30  # a larger working set is unlikely to sit in a store's memory


def find_reread(result: Result, traffic: Traffic) -> Iterator[Finding]:
    """The warm-up counts too, since it fills the same caches."""
    moved = {op: issued["bytes"] for op, issued in result.details.get("issued", {}).items()}
    read, held = moved.get("get", 0), traffic.total_size
    if traffic.tracked and traffic.verify:  # its gets read what its puts wrote
        held += moved.get("put", 0)
    if 0 < held < CACHEABLE and read >= REREAD_TIMES * held:
        objects = f"{traffic.objects:,} object{'s' * (traffic.objects > 1)}"
        yield finding(
            "reread",
            f"The same {format_size(held)} in {objects} was read {read / held:,.0f} times, so the "
            "store may have served it from memory. To measure its disks, use more objects than "
            "it can cache, or passes=1.",
        )
