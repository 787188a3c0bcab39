"""warp's command line as a plan, and results as its report."""

from collections.abc import Sequence

from storbench.dialects.warp.command import parse
from storbench.dialects.warp.jobs import to_job
from storbench.workloads.plan import Plan


def from_warp(command: str | Sequence[str]) -> Plan:
    """The plan of a warp command line or argument list, with or without the program's name."""
    return Plan({"warp": to_job(parse(command))})
