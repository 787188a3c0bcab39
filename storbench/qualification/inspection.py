"""The client's storage set-up, beside the vendor's advice. It only reads, and needs no root."""

import json
import os
import platform
import re
import shlex
import shutil
import subprocess
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from storbench.base.options import parse_path
from storbench.linux import devices
from storbench.linux.devices import setting, whole_disk
from storbench.linux.storage import Storage, storage_of
from storbench.results.display import Displayed
from storbench.runner.timeouts import probe_with_timeout

# From Microsoft's "Best practices for Azure Elastic SAN", January 2026.
_ELASTIC_SAN = re.compile(r"iqn\.[\d-]+\.net\.(azure\.storage|windows\.core)\b")
SESSIONS = 32
# open-iscsi's name for a setting: its attribute in sysfs, and the advised value.
_OF_SESSION = {
    "node.session.iscsi.MaxBurstLength": ("max_burst_len", "262144"),
    "node.session.iscsi.FirstBurstLength": ("first_burst_len", "262144"),
    "node.session.iscsi.InitialR2T": ("initial_r2t", "No"),
    "node.session.iscsi.ImmediateData": ("immediate_data", "Yes"),
}
_OF_CONNECTION = {
    "node.conn[0].iscsi.MaxXmitDataSegmentLength": ("max_xmit_dlength", "262144"),
    "node.conn[0].iscsi.MaxRecvDataSegmentLength": ("max_recv_dlength", "262144"),
    "node.conn[0].iscsi.HeaderDigest": ("header_digest", "CRC32C"),
    "node.conn[0].iscsi.DataDigest": ("data_digest", "CRC32C"),
}
# These are only in the node's record, beside any CHAP secret, so they are not read.
_NOT_IN_SYSFS = {
    "node.conn[0].timeo.login_timeout": "30",
    "node.conn[0].timeo.logout_timeout": "15",
}
_OF_MULTIPATH = {
    "path_grouping_policy": "multibus",
    "path_selector": "round-robin 0",
    "failback": "immediate",
    "no_path_retry": "3",
}
# Microsoft's "Troubleshoot Elastic SAN": these, and those based on them, have no data digests.
_WITHOUT_DATA_DIGESTS = {"fedora", "rhel", "centos", "rocky"}
_SWITCHES = {"Yes": ("No", "Yes"), "No": ("No", "Yes"), "CRC32C": ("None", "CRC32C")}


class AdvisedSetting(NamedTuple):
    name: str
    found: str | None  # None where it could not be read
    advised: str
    fix: str
    applies: bool = True  # to this client

    @property
    def differs(self) -> bool:
        return self.applies and self.found not in (None, self.advised)


@dataclass(frozen=True, repr=False)
class Inspection(Displayed):
    """`storage` is as in a result's environment. `settings` is empty unless there is advice."""

    view = "inspection"

    path: str
    storage: dict[str, Any]
    product: str = ""  # whose advice applies
    settings: tuple[AdvisedSetting, ...] = ()

    def __repr__(self) -> str:
        return f"<Inspection of {self.path}: {len(self.differences)} differences>"

    @property
    def differences(self) -> list[AdvisedSetting]:
        return [each for each in self.settings if each.differs]


def inspect(path: str | os.PathLike[str]) -> Inspection:
    """Describe the storage under a path, and check an Elastic SAN client's set-up."""
    name = parse_path(path)
    return probe_with_timeout(lambda: _inspect(name, storage_of(name)))


def _inspect(path: str, storage: Storage) -> Inspection:
    targets: dict[str, list[Path]] = {}
    for disk in sorted({whole_disk(device) for device in storage.lowest}):
        session = devices.iscsi_session(disk)
        if session and _ELASTIC_SAN.match(target := str(setting(session / "targetname"))):
            targets.setdefault(target, []).append(disk)
    if not targets:
        return Inspection(path, storage.description)
    settings = [
        each
        for target, disks in targets.items()
        for each in (*_iscsi_settings(target), *_multipath_settings(storage, target, disks[0]))
    ]
    settings = list(dict.fromkeys([*settings, _accelerated_networking()]))
    return Inspection(path, storage.description, "Azure Elastic SAN", tuple(settings))


def _has_data_digests() -> bool:
    try:
        system = platform.freedesktop_os_release()
    except OSError:
        return True
    return _WITHOUT_DATA_DIGESTS.isdisjoint([system["ID"], *system.get("ID_LIKE", "").split()])


def _iscsi_settings(target: str) -> Iterator[AdvisedSetting]:
    def advised(name: str, found: str | None, value: str) -> AdvisedSetting:
        words = ["iscsiadm", "-m", "node", "-T", target, "-o", "update", "-n", name, "-v", value]
        applies = not name.endswith("DataDigest") or _has_data_digests()
        return AdvisedSetting(name, found, value, shlex.join(words), applies)

    sessions = devices.iscsi_sessions(target)
    connections = [devices.iscsi_connection(session) for session in sessions]
    yield advised("node.session.nr_sessions", str(len(sessions)), str(SESSIONS))
    for places, table in ((sessions, _OF_SESSION), (connections, _OF_CONNECTION)):
        for name, (attribute, value) in table.items():
            found = {setting(place / attribute) for place in places} - {None}
            if value in _SWITCHES:
                off, on = _SWITCHES[value]
                words = sorted(on if each else off for each in found)
            else:
                words = sorted(map(str, found))
            yield advised(name, " and ".join(words) or None, value)
    yield from (advised(name, None, value) for name, value in _NOT_IN_SYSFS.items())


def _multipath_settings(storage: Storage, target: str, disk: Path) -> Iterator[AdvisedSetting]:
    holders = devices.holders_of(disk)
    maps = [each for each in holders if devices.is_multipath_map(each) and each in storage.layers]
    live, use = LiveMap({}), "not in use"
    fix = "run multipathd with `find_multipaths yes`, and use the volume's device in /dev/mapper"
    if maps:
        live, use = live_map(str(setting(maps[0] / "dm/name"))), "in use"
        paths = len(devices.members_of(maps[0])) - live.failed_paths
        if paths < (sessions := len(devices.iscsi_sessions(target))):
            use = f"on {paths} of {sessions} sessions"
            fix = "see which paths are failed or blacklisted, with `multipathd show paths`"
    yield AdvisedSetting("multipath", use, "in use", fix)
    for name, value in _OF_MULTIPATH.items():
        line = f'{name} "{value}"' if " " in value else f"{name} {value}"
        yield AdvisedSetting(
            name, live.settings.get(name), value, f"in /etc/multipath.conf: {line}"
        )


def _accelerated_networking() -> AdvisedSetting:
    found = {True: "on", False: "off", None: None}[devices.has_accelerated_networking()]
    return AdvisedSetting(
        "Accelerated Networking", found, "on", "turn it on for the VM's network interface"
    )


_TIMEOUT = 10  # seconds
_DAEMON_PID = "/run/multipathd.pid"
# How multipathd shows these settings. It shows a no_path_retry of 3 as "3 chk".
_FAILBACK = {"-": "not immediate"}
_NO_PATH_RETRY = {"-": "unset", "off": "fail", "on": "queue"}


class LiveMap(NamedTuple):
    settings: dict[str, str]  # those that are known
    failed_paths: int = 0


def live_map(name: str) -> LiveMap:
    """What a live dm-multipath map does, in the words of multipath.conf.

    That file is not read: multipathd may understand it otherwise, or not have read it yet.
    multipathd answers any user. The device mapper tells only root, and only of the groups.
    """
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
