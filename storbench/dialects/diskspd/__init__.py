"""DiskSpd's command line as a plan, and results as its reports."""

from collections.abc import Sequence

from storbench.dialects.diskspd.command import parse
from storbench.dialects.diskspd.jobs import to_plan
from storbench.dialects.diskspd.words import Word
from storbench.dialects.looking import looking
from storbench.plan import Plan


def from_diskspd(command: str | Sequence[Word]) -> Plan:
    """The plan of a DiskSpd command line or argument list, with or without the program's name."""
    return looking(lambda: to_plan(parse(command)))
