"""The mounts and the swap areas that this process can see."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

from storbench.linux.devices import major_minor, setting

IN_MEMORY = ("tmpfs", "ramfs", "devtmpfs", "hugetlbfs", "rootfs")
NFS = ("nfs", "nfs4")
# Group 1 is the secret. A password can hold any character, so each matches as much as it can.
_SECRETS = (
    re.compile(r"(?:pass|pwd|secret|key|token|cred|sas|sig|auth|bearer)[\w.-]*=(.*)", re.I | re.S),
    re.compile(r"(?::?//|:)(.*)@", re.S),  # a URL's user part, or the password of user:pass@host
    re.compile(r"://[^?]*\?(.*)", re.S),  # a URL's query
)


def unescape(field: str) -> str:
    """/proc writes the spaces and commas within a name in octal."""
    return re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), field)


def _without_secrets(field: str) -> str:
    """Each kind is looked for in the whole text, since hiding one could disguise another."""
    text = unescape(field)
    matches = [pattern.search(text) for pattern in _SECRETS]
    shown, end = "", 0
    for first, last in sorted(match.span(1) for match in matches if match):
        if first > end:
            shown += text[end:first] + "***"
        end = max(end, last)
    return shown + text[end:]


def _options_without_secrets(options: str) -> tuple[str, ...]:
    # Not every file system escapes a comma within an option, such as one in a password.
    escaped = re.sub(r"://[^/]*@", lambda url: url[0].replace(",", r"\054"), options)
    return tuple(dict.fromkeys(map(_without_secrets, escaped.split(","))))


def saved_without_secrets(name: str, value: object) -> object:
    """A setting of a saved result, by its dotted name. Earlier releases hid less of a mount."""
    if isinstance(value, str) and name.endswith("mount_source"):
        return _without_secrets(value)
    if isinstance(value, str) and name.endswith("mount_options"):
        return ",".join(_options_without_secrets(value))
    return value


class MountLine(NamedTuple):
    """A line of /proc/self/mountinfo as it is written: with escapes, and with any secrets."""

    id: str
    device: str  # major:minor
    root: str  # the directory of the file system that is mounted
    point: str
    own_options: str
    file_system: str
    source: str
    shared_options: str

    @classmethod
    def parse(cls, line: str) -> Self:
        own, _, shared = line.partition(" - ")
        mount, _parent, device, root, point, options = own.split(" ")[:6]
        return cls(mount, device, root, point, options, *shared.split(" ", 2))


def mount_lines() -> Iterator[MountLine]:
    text = os.fsdecode(Path("/proc/self/mountinfo").read_bytes())
    return (MountLine.parse(line) for line in text.split("\n") if line)


@dataclass(frozen=True)
class Mount:
    """A mount as it may be shown: its secrets are hidden."""

    file_system: str
    source: str
    point: str
    options: tuple[str, ...]

    @classmethod
    def of(cls, line: MountLine) -> Self:
        options = _options_without_secrets(f"{line.own_options},{line.shared_options}")
        return cls(line.file_system, _without_secrets(line.source), unescape(line.point), options)

    def has(self, *names: str) -> bool:
        return any(o in names or o.partition("=")[0] in names for o in self.options)


_MOUNT_ID = re.compile(rb"mnt_id:\s*(\d+)")


def mount_id(file: int) -> str:
    with open(f"/proc/self/fdinfo/{file}", "rb", buffering=0) as info:
        found = _MOUNT_ID.search(info.read(256))  # it is on the third line
    return found[1].decode() if found else ""


def mount_id_of(number: int) -> str:
    """Of a mount of the file system that has this device number; empty if none is in sight."""
    return next((line.id for line in mount_lines() if line.device == major_minor(number)), "")


def find_mount(wanted_id: str) -> Mount:
    for line in mount_lines():
        if line.id == wanted_id:
            return Mount.of(line)
    return Mount("an unlisted file system", "", "", ())  # outside a chroot, or lazily unmounted


def mount_point(device: Path) -> str | None:
    """Where it is mounted, if this process can see that."""
    number = setting(device / "dev")
    return next((unescape(line.point) for line in mount_lines() if line.device == number), None)


def swap_paths() -> list[str]:
    try:
        lines = Path("/proc/swaps").read_bytes().splitlines()[1:]
    except FileNotFoundError:  # a kernel without swap
        return []
    return [unescape(os.fsdecode(line.split()[0])) for line in lines]
