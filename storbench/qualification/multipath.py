"""What a live dm-multipath map does, in the words of multipath.conf.

That file is not read: multipathd may understand it otherwise, or not have read it yet.
"""

import json
import os
import re
import shutil
import subprocess
from collections.abc import Sequence
from typing import NamedTuple

_TIMEOUT = 10  # seconds
_DAEMON_PID = "/run/multipathd.pid"
# How multipathd shows these settings. It shows a no_path_retry of 3 as "3 chk".
_FAILBACK = {"-": "not immediate"}
_NO_PATH_RETRY = {"-": "unset", "off": "fail", "on": "queue"}


class LiveMap(NamedTuple):
    settings: dict[str, str]  # those that are known
    failed_paths: int = 0


def live_map(name: str) -> LiveMap:
    """multipathd answers any user. The device mapper tells only root, and only of the groups."""
    for ask in (_from_multipathd, _from_device_mapper):
        try:
            return ask(name)
        except (OSError, subprocess.SubprocessError, ValueError, LookupError):
            continue
    return LiveMap({})


def _from_multipathd(name: str) -> LiveMap:
    os.stat(_DAEMON_PID)  # or systemd would start it to answer, and it would reload the maps
    shown = json.loads(_output("multipathd", "show", "map", name, "json"))["map"]
    groups = shown["path_groups"]
    settings = _of_groups([(group["selector"], len(group["paths"])) for group in groups])
    settings["failback"] = _FAILBACK.get(shown["failback"], shown["failback"])
    queueing = shown["queueing"]
    if not queueing.endswith(" sec"):  # a countdown, while every path is down
        settings["no_path_retry"] = _NO_PATH_RETRY.get(queueing, queueing.removesuffix(" chk"))
    failed = sum(path["dm_st"] == "failed" for group in groups for path in group["paths"])
    return LiveMap(settings, failed)


def _from_device_mapper(name: str) -> LiveMap:
    table = _output("dmsetup", "table", "--", name)
    # Each group is its selector, the selector's arguments, its number of paths, and those paths.
    groups = re.findall(r" ([a-z][a-z-]*(?: \d+)+) (\d+) \d+ \d+:\d+", table)
    settings = _of_groups([(selector, int(paths)) for selector, paths in groups])
    failed = re.findall(r"\d+:\d+ F ", _output("dmsetup", "status", "--noflush", "--", name))
    return LiveMap(settings, len(failed))


def _of_groups(groups: Sequence[tuple[str, int]]) -> dict[str, str]:
    """Each is a selector and a number of paths. Only one group carries I/O at a time."""
    if len(groups) == 1:
        policy = "multibus"
    elif max(paths for _, paths in groups) == 1:
        policy = "failover"
    else:
        policy = f"{len(groups)} path groups"
    selectors = " and ".join(sorted({selector for selector, _ in groups}))
    return {"path_grouping_policy": policy, "path_selector": selectors}


def _output(program: str, *arguments: str) -> str:
    places = os.pathsep.join([*os.get_exec_path(), "/usr/sbin", "/sbin"])
    command = [shutil.which(program, path=places) or program, *arguments]
    done = subprocess.run(
        command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_TIMEOUT, check=True
    )
    return done.stdout.decode(errors="replace")
