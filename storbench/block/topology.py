"""Which devices count a target's I/O, under device-mapper, md and NVMe multipath."""

import re
from pathlib import Path

from storbench.block.environment import setting, whole_disk
from storbench.block.volume import has_identifier, other_paths


def counting_devices(device: Path) -> list[Path]:
    """The device, or the hidden paths of an NVMe namespace, which on Linux 6.1 counts none."""
    name = re.fullmatch(r"(nvme\d+)(n\d+)", (disk := whole_disk(device)).name)
    paths = disk.glob(f"device/nvme*/{name[1]}c*{name[2]}") if name else ()
    return sorted(path.resolve() for path in paths) or [device]


def stack(device: Path) -> list[Path]:
    """The counting devices of every layer, from the top down."""
    lower = (layer for member in _members(device) for layer in stack(member))
    return list(dict.fromkeys([*counting_devices(device), *lower]))


def lowest_devices(device: Path) -> list[Path]:
    return [layer for layer in stack(device) if not _members(layer)]


def shared_disks(device: Path) -> set[Path]:
    """The lowest disks whose counters tell its I/O from others', each under all its paths."""
    lowest = lowest_devices(device) if write_copies(device) else [device]
    disks: set[Path] = set()
    for disk in map(whole_disk, lowest):
        if disk not in disks:
            disks.add(disk)
            if has_identifier(disk) and not setting(disk / "hidden"):
                disks.update(other_paths(disk))
    return disks


def write_copies(device: Path) -> int | None:
    """The most times that a written byte reaches the lowest devices.

    None where a layer does I/O of its own, as for parity, thin provisioning, snapshots or a cache.
    """
    disk, members = whole_disk(device), _members(device)
    below = [copies for member in members if (copies := write_copies(member))]
    if len(below) < len(members):
        return None
    level = setting(disk / "md/level")
    if level in ("raid1", "raid10"):
        return sum(below)
    if not members or level in ("raid0", "linear") or _only_remaps(disk, members):
        return max(below, default=1)
    return None


def _members(device: Path) -> list[Path]:
    return sorted(member.resolve() for member in whole_disk(device).glob("slaves/*"))


def _only_remaps(disk: Path, members: list[Path]) -> bool:
    """sysfs does not give a map's target, but its UUID says which tool made it."""
    if _uuid(disk).startswith("LVM-"):
        # LVM builds RAID, thin and cached volumes and snapshots on hidden volumes of its own.
        return not any(_uuid(member).startswith("LVM-") for member in members)
    return bool(re.match(r"mpath-|part\d+-|CRYPT-(LUKS|PLAIN)", _uuid(disk)))


def _uuid(disk: Path) -> str:
    return str(setting(disk / "dm/uuid") or "")
