"""A cgroup that caps a device, as a cloud volume is capped, so that its true speed is known."""

import os
from contextlib import contextmanager, suppress
from pathlib import Path

from beds.host import Unavailable, need_root, unique_name, wait_until

V1_ROOT = Path("/sys/fs/cgroup/blkio")
V2_ROOT = Path("/sys/fs/cgroup")
# Each limit, with its file under cgroup v1 and its key in v2's io.max.
LIMITS = {
    "read_iops": ("blkio.throttle.read_iops_device", "riops"),
    "write_iops": ("blkio.throttle.write_iops_device", "wiops"),
    "read_bytes": ("blkio.throttle.read_bps_device", "rbps"),
    "write_bytes": ("blkio.throttle.write_bps_device", "wbps"),
}


class Cap:
    """Only processes inside the cgroup are capped, and reliably only their direct I/O."""

    def __init__(self, device, group):
        self.device = device
        self.group = group

    def set(self, **limits):
        """Change limits, named as in LIMITS and counted a second. None lifts one."""
        for name, value in limits.items():
            v1_file, v2_key = LIMITS[name]
            if V1_ROOT.is_dir():
                file, rule = v1_file, int(value or 0)
            else:
                file, rule = "io.max", f"{v2_key}={int(value) if value else 'max'}"
            (self.group / file).write_text(f"{self.device.number} {rule}")

    def command(self, *args):
        """The argument list that runs `args` inside the cap."""
        enter = 'echo $$ >"$0" && exec "$@"'
        return ["/bin/sh", "-c", enter, str(self.group / "cgroup.procs"), *map(str, args)]

    @contextmanager
    def inside(self):
        """Cap this process, with its threads and the children that it starts meanwhile."""
        home = current_group()
        move(os.getpid(), self.group)
        try:
            yield self
        finally:
            move(os.getpid(), home)


@contextmanager
def io_cap(device, **limits):
    """A Cap on a whole loop device, such as io_cap(device, read_iops=80_000)."""
    need_root("a cgroup")
    home = current_group()
    group = parent_group() / unique_name()
    group.mkdir()
    try:
        cap = Cap(device, group)
        cap.set(**limits)
        yield cap
    finally:
        wait_until(lambda: remove(group, home), f"{group} to empty")


def current_group():
    root, controller = (V1_ROOT, "blkio") if V1_ROOT.is_dir() else (V2_ROOT, "")
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        if controller in controllers.split(","):
            group = root / path.lstrip("/")
            return group if group.is_dir() else root  # a container sees its own group as the root
    raise Unavailable("this kernel has no I/O cgroups")


def parent_group():
    # Under v2 a group that holds processes can't pass controllers on, unless it is the root.
    parent = current_group() if V1_ROOT.is_dir() else V2_ROOT
    if not os.access(parent, os.W_OK):
        raise Unavailable(f"{parent} is read-only")
    if parent == V2_ROOT:
        try:
            (parent / "cgroup.subtree_control").write_text("+io")
        except OSError as error:
            raise Unavailable(f"the io cgroup controller can't be enabled: {error}") from error
    return parent


def move(pid, group):
    (group / "cgroup.procs").write_text(str(pid))


def remove(group, home):
    """Try to remove the group, sending home any process that was born in it and lives on."""
    for pid in (group / "cgroup.procs").read_text().split():
        with suppress(ProcessLookupError):
            move(pid, home)
    with suppress(OSError):  # busy until the last one has finished exiting
        group.rmdir()
    return not group.exists()
