"""DiskSpd's command line as a plan, and results as its reports."""

from collections.abc import Sequence

from storbench.dialects.diskspd.command import Word, parse
from storbench.dialects.diskspd.jobs import to_plan
from storbench.runner.timeouts import probe_with_timeout
from storbench.workloads.plan import Plan


def from_diskspd(command: str | Sequence[Word]) -> Plan:
    """The plan of a DiskSpd command line or argument list, with or without the program's name."""
    return probe_with_timeout(lambda: to_plan(parse(command)))
