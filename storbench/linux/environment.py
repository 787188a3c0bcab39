"""What a target sits on: its mount, its device, and the paths that lead to that device."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

SYSFS = Path("/sys")

_QUEUE_SETTINGS = (
    "scheduler",
    "nr_requests",
    "rotational",
    "write_cache",
    "logical_block_size",
    "physical_block_size",
    "max_sectors_kb",
    "read_ahead_kb",
    "nomerges",
    "iostats",
)
_DEVICE_SETTINGS = {
    "vendor": "device/vendor",
    "model": "device/model",
    "queue_depth": "device/queue_depth",
    "mapped_name": "dm/name",
    "raid_level": "md/level",
}
# Group 1 is hidden. A password can hold any character, so each reaches as far as it might.
_SECRETS = (
    re.compile(r"(?:pass|pwd|secret|key|token|cred|sas|sig)[\w.-]*=(.*)", re.I | re.S),
    re.compile(r"(?::?//|:)(.*)@", re.S),  # a URL's user part, or the password of user:pass@host
)


def unescape(field: str) -> str:
    """/proc writes the spaces and commas within a name in octal."""
    return re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), field)


def _without_secrets(field: str) -> str:
    """Both kinds are looked for in the whole text, since hiding one could disguise the other."""
    text = unescape(field)
    shown, end = "", 0
    for first, last in sorted(found.span(1) for each in _SECRETS if (found := each.search(text))):
        if first > end:
            shown += text[end:first] + "***"
        end = max(end, last)
    return shown + text[end:]


@dataclass(frozen=True)
class Mount:
    file_system: str
    source: str
    point: str
    options: tuple[str, ...]

    @classmethod
    def parse(cls, line: str) -> Self:
        """From a line of /proc/self/mountinfo."""
        own, _, shared = line.partition(" - ")
        point, own_options = own.split(" ")[4:6]
        file_system, source, shared_options = shared.split(" ", 2)
        # Not every file system escapes a comma within an option, such as one in a password.
        shared_options = re.sub(
            r"://[^/]*@", lambda url: url[0].replace(",", r"\054"), shared_options
        )
        options = map(_without_secrets, f"{own_options},{shared_options}".split(","))
        return cls(
            file_system, _without_secrets(source), unescape(point), tuple(dict.fromkeys(options))
        )

    def has(self, *names: str) -> bool:
        return any(o in names or o.partition("=")[0] in names for o in self.options)


def mount_id(file: int) -> str:
    with open(f"/proc/self/fdinfo/{file}", "rb", buffering=0) as info:
        found = re.search(rb"mnt_id:\s*(\d+)", info.read())
    return found[1].decode() if found else ""


def _mount_lines() -> list[str]:
    return os.fsdecode(Path("/proc/self/mountinfo").read_bytes()).removesuffix("\n").split("\n")


def mount_point(device: Path) -> str | None:
    """Where it is mounted, if this process can see that."""
    number = setting(device / "dev")
    mounts = (Mount.parse(line) for line in _mount_lines() if line.split(" ")[2:3] == [number])
    return next((mount.point for mount in mounts), None)


def mount_id_of(number: int) -> str:
    """Of a mount of the file system that has this device number; empty if none is in sight."""
    rows = (line.split(" ") for line in _mount_lines())
    return next((row[0] for row in rows if row[2] == f"{os.major(number)}:{os.minor(number)}"), "")


def find_mount(identity: str) -> Mount:
    for line in _mount_lines():
        if line.startswith(f"{identity} "):
            return Mount.parse(line)
    return Mount("an unlisted file system", "", "", ())  # outside a chroot, or lazily unmounted


def find_device(number: int) -> Path | None:
    """Its directory in sysfs."""
    device = SYSFS / f"dev/block/{os.major(number)}:{os.minor(number)}"
    return device.resolve() if device.exists() else None


def devices_under(number: int, mount: Mount) -> list[Path]:
    """The devices of a file system; none if it has none, or does not say."""
    if mount.file_system == "btrfs":
        name = Path(mount.source).resolve().name
        members = (SYSFS / "fs/btrfs").glob("*/devices/*")
        pools = [member.parent for member in members if member.name == name]
        return sorted(member.resolve() for pool in pools for member in pool.iterdir())
    return [device] if (device := find_device(number)) else []


def whole_disk(device: Path) -> Path:
    return device.parent if (device / "partition").exists() else device


def setting(path: Path) -> str | int | None:
    """A value in sysfs; of the schedulers, the chosen one."""
    try:
        text = path.read_text(errors="replace").strip()
    except OSError:
        return None
    chosen = re.search(r"\[(.*)\]", text) if path.name == "scheduler" else None
    return int(text) if text.isdecimal() else chosen[1] if chosen else text


def _settings(directory: Path, files: dict[str, str]) -> dict[str, Any]:
    values = {name: setting(directory / file) for name, file in files.items()}
    return {name: value for name, value in values.items() if value not in (None, "")}


def describe_storage(mount: Mount | None, devices: list[Path]) -> dict[str, Any]:
    described: dict[str, Any] = {}
    if mount:
        described = {
            "file_system": mount.file_system,
            "mount_source": mount.source,
            "mount_point": mount.point,
            "mount_options": ",".join(mount.options),
        }
    return described | {"devices": [describe_device(device) for device in devices]}


def describe_device(device: Path) -> dict[str, Any]:
    disk = whole_disk(device)
    stack = list(dict.fromkeys(_stack(disk)))
    sessions = set(filter(None, map(iscsi_session, stack)))
    where_any = {
        "disk": disk.name if disk != device else None,
        "built_on": [lower.name for lower in stack[1:]],
        "multipath_paths": [path for layer in stack for path in _paths(layer)],
        "iscsi_sessions": len(sessions),
    }
    return {
        "name": device.name,
        "size": int(setting(device / "size") or 0) * 512,
        **_settings(disk, _DEVICE_SETTINGS),
        "queue": _settings(disk / "queue", {name: name for name in _QUEUE_SETTINGS}),
        **{name: value for name, value in where_any.items() if value},
    }


def iscsi_session(disk: Path) -> Path | None:
    """Its directory in sysfs. That also holds the CHAP secrets, so read only named attributes."""
    names = (part for part in disk.parts if re.fullmatch(r"session\d+", part))
    return next((SYSFS / "class/iscsi_session" / name for name in names), None)


def is_multipath_map(disk: Path) -> bool:
    return str(setting(disk / "dm/uuid")).startswith("mpath-")


def _stack(disk: Path) -> Iterator[Path]:
    """The disk, and all that it is made of."""
    yield disk
    for lower in sorted(disk.glob("slaves/*")):
        yield from _stack(whole_disk(lower.resolve()))


def _paths(disk: Path) -> list[dict[str, Any]]:
    """Of a dm-multipath map, or of a namespace that the NVMe driver reaches by several routes."""
    if is_multipath_map(disk):
        lower = sorted(disk.glob("slaves/*"))
        return [{"name": path.name, "state": setting(path / "device/state")} for path in lower]
    if (disk / "device/iopolicy").exists():
        states = sorted(disk.glob("device/nvme*/state"))
        return [{"name": state.parent.name, "state": setting(state)} for state in states]
    return []
