"""Keeping hosts apart on storage that they may share."""

import math
from typing import Any

from storbench.block.ownership import Owner, owner_of
from storbench.block.target import Target, find_targets
from storbench.block.workload import Block
from storbench.errors import Refused
from storbench.workload import Host

_PAGE = 4096


def own_options(workload: Block, host: Host) -> dict[str, Any]:
    """A file that storbench makes is made for each host; any other target is divided."""
    targets = [target for target in find_targets(workload) if target.kind not in ("folder", "null")]
    given = [target for target in targets if _is_given(target)]
    if not targets:
        return {}
    if not given:
        folders = {target.path for target in find_targets(workload) if target.kind == "folder"}
        paths = [p if p in folders else f"{p}.host{host.number}" for p in workload.paths]
        return {"path": paths}
    for made in (target for target in targets if target not in given):
        raise Refused(
            f"hosts would divide {given[0].path} but each make their own {made.path}; "
            "give these to separate jobs"
        )
    return _own_stretch(workload, given, host) if host.among > 1 else {}


def _is_given(target: Target) -> bool:
    if target.kind != "file":
        return target.kind == "device"
    with open(target.path, "rb", buffering=0) as file:
        return owner_of(file.fileno()) is Owner.FOREIGN


def _own_stretch(workload: Block, targets: list[Target], host: Host) -> dict[str, Any]:
    """A part of the stretch that was asked for: consent to destroy data covers nothing more."""
    for target in targets:
        if (needed := max(target.end, workload.file_size or 0)) > target.size:
            raise Refused(
                f"{target.path} has {target.size:,} bytes where the hosts together need "
                f"{needed:,}; use a smaller size or offset, or a new file name"
            )
    length = min(target.length for target in targets)
    if workload.changes_data and workload.threads > 1 and 0 < workload.offset_increment < length:
        raise Refused("hosts need stretches that don't overlap; raise offset_increment to size")
    unit = math.lcm(_PAGE, workload.sizes[-1], workload.align or 1)
    size = length // host.among // unit * unit
    if not size:
        raise Refused(
            f"{length:,} bytes of {targets[0].path} do not give {host.among} hosts "
            f"{unit:,} each; use a larger size or a smaller block_size"
        )
    return {"offset": workload.offset + host.number * size, "size": size}
