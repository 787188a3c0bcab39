"""Block devices in sysfs: their settings, their other paths, and what they are stacked on.

A device is given as its directory in sysfs.
"""

import fcntl
import mmap
import os
import re
import struct
from contextlib import suppress
from glob import glob
from pathlib import Path

SYSFS = Path("/sys")
SECTOR = 512  # bytes, the unit of every size and counter, whatever the device's block size

_LOOP_GET_STATUS64 = 0x4C05
_LOOP_INFO = struct.Struct("QQQ208x")  # the backing file's st_dev, st_ino and st_rdev
_REGISTERED = ("naa.", "eui.", "uuid.")  # the forms of WWID that are meant to be unique
_FILLER = re.compile(r"(\w+\.)?.?[0fF -]*.?")  # such as naa.5000000000000001
_NO_IDENTIFIER = "none"
_COMPARED, _PAGE = 2**20, mmap.PAGESIZE


def setting(path: Path) -> str | int | None:
    """A value in sysfs; of the schedulers, the chosen one."""
    try:
        text = path.read_text(errors="replace").strip()
    except OSError:
        return None
    chosen = re.search(r"\[(.*)\]", text) if path.name == "scheduler" else None
    if chosen:
        return chosen[1]
    return int(text) if text.isdecimal() else text


def find_device(number: int) -> Path | None:
    """Its directory in sysfs."""
    device = SYSFS / f"dev/block/{major_minor(number)}"
    return device.resolve() if device.exists() else None


def whole_disk(device: Path) -> Path:
    return device.parent if (device / "partition").exists() else device


def iscsi_session(disk: Path) -> Path | None:
    """Its directory in sysfs. That also holds the CHAP secrets, so read only named attributes."""
    names = (part for part in disk.parts if re.fullmatch(r"session\d+", part))
    return next((SYSFS / "class/iscsi_session" / name for name in names), None)


def is_multipath_map(disk: Path) -> bool:
    return _uuid(disk).startswith("mpath-")


def queue_number(number: int, name: str) -> int | None:
    """A numeric setting of the queue of the device that has this number."""
    device = f"{SYSFS}/dev/block/{major_minor(number)}"
    for disk in (device, f"{device}/.."):  # a partition's queue is its disk's
        with suppress(OSError), open(f"{disk}/queue/{name}", "rb", 0) as file:
            return int(file.read())
    return None


def major_minor(number: int) -> str:
    return f"{os.major(number)}:{os.minor(number)}"


def iscsi_sessions(target: str) -> list[Path]:
    """Those that are logged in to it."""
    return [
        session
        for session in (SYSFS / "class/iscsi_session").iterdir()
        if setting(session / "targetname") == target and setting(session / "state") == "LOGGED_IN"
    ]


def iscsi_connection(session: Path) -> Path:
    number = session.name.removeprefix("session")
    return SYSFS / f"class/iscsi_connection/connection{number}:0"


def has_accelerated_networking() -> bool | None:
    """With it, a Hyper-V interface has the hardware's own bound under it. None without Hyper-V."""
    interfaces = list((SYSFS / "class/net").iterdir())
    synthetic = {i.name for i in interfaces if (i / "device/driver").resolve().name == "hv_netvsc"}
    if not synthetic:
        return None
    return any((interface / "master").resolve().name in synthetic for interface in interfaces)


# A volume's other names and paths


def other_paths(disk: Path) -> list[Path]:
    """The other whole disks that hold the very same blocks. Doubt means that they do."""
    if not (identifier := _identifier(disk)):
        return []
    disks = (link.resolve() for link in sorted((SYSFS / "block").iterdir()))
    # The paths under NVMe's own multipath are hidden, and nothing can open them.
    visible = (other for other in disks if other != disk and not setting(other / "hidden"))
    return [other for other in visible if _is_same_volume(disk, identifier, other)]


def aliases(device: Path) -> list[Path]:
    """A disk or partition, and the same one on each other path that shows it."""
    disks = other_paths(whole_disk(device))
    if device == whole_disk(device):
        return [device, *disks]
    others = [partition for disk in disks for partition in partitions(disk)]
    return [device, *(other for other in others if sectors(other) == sectors(device))]


def partitions(disk: Path) -> list[Path]:
    return sorted(marker.parent for marker in disk.glob("*/partition"))


def sectors(device: Path) -> range:
    """The sectors that it takes up on its whole disk."""
    start = int(setting(device / "start") or 0)
    return range(start, start + int(setting(device / "size") or 0))


def intersect(one: Path, other: Path) -> bool:
    """Whether two disks or partitions of one volume have a sector in common."""
    if one == whole_disk(one) or other == whole_disk(other):
        return True
    a, b = sectors(one), sectors(other)
    return a.start < b.stop and b.start < a.stop


def number_of(device: Path) -> int:
    major, minor = str(setting(device / "dev")).split(":")
    return os.makedev(int(major), int(minor))


def node_name(device: Path) -> str:
    if name := setting(device / "dm/name"):
        return f"/dev/mapper/{name}"
    return f"/dev/{device.name.replace('!', '/')}"


def find_node(device: Path) -> str:
    """Its file in /dev. In a container, that name may be missing or another device's."""
    for name in (node_name(device), f"/dev/{device.name}"):
        with suppress(FileNotFoundError):
            if os.stat(name).st_rdev == number_of(device):
                return name
    raise FileNotFoundError(node_name(device))


def has_identifier(disk: Path) -> bool:
    return _identifier(disk) not in ("", _NO_IDENTIFIER)


def _identifier(disk: Path) -> str:
    """What all the paths of a volume report alike. Empty for a device that can have only one."""
    for name in ("wwid", "device/wwid", "serial"):  # of NVMe, SCSI and virtio
        if value := setting(disk / name):
            return _NO_IDENTIFIER if _FILLER.fullmatch(str(value)) else str(value)
    return _NO_IDENTIFIER if (disk / "device/scsi_level").exists() else ""


def _is_same_volume(disk: Path, identifier: str, other: Path) -> bool:
    """Identifiers repeat: tgt's defaults and USB enclosures give unrelated disks the same one.

    Nor does a different size or address prove a different volume, since a path keeps its old size
    until it is rescanned and an array may have a target per port. There the data decides.
    """
    if _identifier(other) != identifier:
        return False
    target, unit = _address(disk)
    same_address = (target, unit) == _address(other)
    same_size = sectors(disk) == sectors(other)
    registered = identifier.startswith(_REGISTERED) and "/usb" not in str(disk)
    if same_address and same_size and (target or registered):
        return True
    if identifier != _NO_IDENTIFIER or (same_address and target):
        return not _differ(disk, other)
    if not same_size or setting(disk / "device/model") != setting(other / "device/model"):
        return False
    try:
        pages = _first_pages(disk, other)
    except OSError:
        return same_address
    # Any two new disks hold the same zeros.
    return all(a == b for a, b in pages) and any(any(a) for a, _ in pages)


def _address(disk: Path) -> tuple[object, object]:
    """The name of its iSCSI target or NVMe subsystem, if any, and its number there."""
    if nsid := setting(disk / "nsid"):
        return setting(disk / "device/subsysnqn"), nsid
    session = iscsi_session(disk)
    target = setting(session / "targetname") if session else None
    scsi_address = (disk / "device").resolve().name  # host:channel:target:LUN
    return target, scsi_address.rpartition(":")[2]


def _differ(one: Path, other: Path) -> bool:
    """Whether they are seen to hold different data."""
    try:
        return any(a != b for a, b in _first_pages(one, other))
    except OSError:
        return False


def _first_pages(one: Path, other: Path) -> list[tuple[bytes, bytes]]:
    """Pairs from both disks. They are read twice, to leave out the pages being written."""
    first = zip(_read_start(one), _read_start(other), strict=False)
    second = zip(_read_start(one), _read_start(other), strict=False)
    return [pair for pair, again in zip(first, second, strict=False) if pair == again]


def _read_start(disk: Path) -> list[bytes]:
    if setting(disk / "device/state") not in (None, "running", "live"):
        raise BlockingIOError(f"a read of {disk.name} would wait for its path to come back")
    # Direct, since each path has a page cache of its own.
    file = os.open(find_node(disk), os.O_RDONLY | os.O_DIRECT | os.O_CLOEXEC)
    try:
        with mmap.mmap(-1, _COMPARED) as aligned:
            length = os.preadv(file, [aligned], 0)
            return [aligned[start : start + _PAGE] for start in range(0, length, _PAGE)]
    finally:
        os.close(file)


# Stacks of devices


def counting_devices(device: Path) -> list[Path]:
    """The device, or the hidden paths of an NVMe namespace, which on Linux 6.1 counts none."""
    disk = whole_disk(device)
    name = re.fullmatch(r"(nvme\d+)(n\d+)", disk.name)
    paths = disk.glob(f"device/nvme*/{name[1]}c*{name[2]}") if name else ()
    return sorted(path.resolve() for path in paths) or [device]


def stack(device: Path) -> list[Path]:
    """The counting devices of every layer, from the top down."""
    lower = (layer for member in members_of(device) for layer in stack(member))
    return list(dict.fromkeys([*counting_devices(device), *lower]))


def lowest_devices(device: Path) -> list[Path]:
    return [layer for layer in stack(device) if not members_of(layer)]


def multipath_paths(device: Path) -> list[Path]:
    """The paths of every dm-multipath map and NVMe namespace under the device."""
    layers = stack(device)
    mapped = [path for layer in layers if is_multipath_map(layer) for path in members_of(layer)]
    return [*mapped, *(layer for layer in layers if setting(layer / "hidden"))]


def is_live(path: Path) -> bool:
    """Up, and not one that the array keeps on standby or serves more slowly."""
    return (
        setting(path / "device/state") in ("running", "live")
        and setting(path / "device/access_state") in (None, "active/optimized")
        and setting(path / "ana_state") in (None, "optimized")
    )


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
    disk, members = whole_disk(device), members_of(device)
    below = [copies for member in members if (copies := write_copies(member))]
    if len(below) < len(members):
        return None
    level = setting(disk / "md/level")
    if level in ("raid1", "raid10"):
        return sum(below)
    if not members or level in ("raid0", "linear") or _only_remaps(disk, members):
        return max(below, default=1)
    return None


def lowest_disks() -> set[Path]:
    """Of the whole machine, those that are built on no other, so that a stack counts once."""
    disks = (SYSFS / "block").iterdir()
    return {disk.resolve() for disk in disks if not any(disk.glob("slaves/*"))}


def holders_of(device: Path) -> list[Path]:
    """The devices that are built directly on it."""
    return sorted(holder.resolve() for holder in device.glob("holders/*"))


def is_partition_map(device: Path) -> bool:
    """kpartx makes the partitions of a multipath map as device-mapper devices."""
    return bool(re.match(r"part\d+-", _uuid(device)))


def members_of(device: Path) -> list[Path]:
    """The devices that its disk is built directly on."""
    return sorted(member.resolve() for member in whole_disk(device).glob("slaves/*"))


def _only_remaps(disk: Path, members: list[Path]) -> bool:
    """sysfs does not give a map's target, but its UUID says which tool made it."""
    if _uuid(disk).startswith("LVM-"):
        # LVM builds RAID, thin and cached volumes and snapshots on hidden volumes of its own.
        return not any(_uuid(member).startswith("LVM-") for member in members)
    is_encrypted = _uuid(disk).startswith(("CRYPT-LUKS", "CRYPT-PLAIN"))
    return is_encrypted or is_multipath_map(disk) or is_partition_map(disk)


def _uuid(disk: Path) -> str:
    return str(setting(disk / "dm/uuid") or "")


# Loop devices


def loop_names() -> list[str]:
    return glob("loop*", root_dir=SYSFS / "block")


def backing_file(loop: str) -> str:
    """The name that a loop device was attached by. Empty if it is not attached, or is no loop."""
    with suppress(OSError), open(f"{SYSFS}/block/{loop}/loop/backing_file", "rb") as file:
        return os.fsdecode(file.read().removesuffix(b"\n"))
    return ""


def ask_loop(name: str) -> tuple[int, int]:
    """The device and inode numbers of its backing, for one that has lost its name."""
    with open(f"/dev/{name}", "rb", buffering=0) as loop:
        info = fcntl.ioctl(loop, _LOOP_GET_STATUS64, bytes(_LOOP_INFO.size))
    number, inode, device = _LOOP_INFO.unpack(info)
    return (device, 0) if device else (number, inode)
