"""cgroups that cap a device as a cloud volume is capped, or the CPU as a container's is."""

import os
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from beds.host import Unavailable, need_root, unique_name, wait_until

V1_ROOTS = {"io": Path("/sys/fs/cgroup/blkio"), "cpu": Path("/sys/fs/cgroup/cpu")}
V2_ROOT = Path("/sys/fs/cgroup")
CPU_PERIOD_US = 100_000  # the kernel's default
# Each limit, with its file under cgroup v1 and its key in v2's io.max.
LIMITS = {
    "read_iops": ("blkio.throttle.read_iops_device", "riops"),
    "write_iops": ("blkio.throttle.write_iops_device", "wiops"),
    "read_bytes": ("blkio.throttle.read_bps_device", "rbps"),
    "write_bytes": ("blkio.throttle.write_bps_device", "wbps"),
}


class Group:
    """A cgroup of ours under one controller, named as in cgroup v2."""

    def __init__(self, controller, group):
        self.controller = controller
        self.group = group

    def command(self, *args):
        """The argument list that runs `args` inside the group."""
        enter = 'echo $$ >"$0" && exec "$@"'
        return ["/bin/sh", "-c", enter, str(self.group / "cgroup.procs"), *map(str, args)]

    @contextmanager
    def inside(self):
        """Move this process in, with its threads and the children that it starts meanwhile."""
        home = current_group(self.controller)
        move(os.getpid(), self.group)
        try:
            yield self
        finally:
            move(os.getpid(), home)


class Cap(Group):
    """Only processes inside the cgroup are capped, and reliably only their direct I/O."""

    def __init__(self, device, group):
        super().__init__("io", group)
        self.device = device

    def set(self, **limits):
        """Change limits, named as in LIMITS and counted per second. None lifts one."""
        for name, value in limits.items():
            # Otherwise the kernel charges the old limit's last burst to the new one, as a stall.
            self._write(name, None)
            self._write(name, value)

    def _write(self, name, value):
        v1_file, v2_key = LIMITS[name]
        if V1_ROOTS["io"].is_dir():
            file, rule = v1_file, int(value or 0)
        else:
            file, rule = "io.max", f"{v2_key}={int(value) if value else 'max'}"
        (self.group / file).write_text(f"{self.device.number} {rule}")


@contextmanager
def io_cap(device, **limits):
    """A Cap on a whole loop device, such as io_cap(device, read_iops=80_000)."""
    with new_group("io") as group:
        cap = Cap(device, group)
        cap.set(**limits)
        yield cap


@contextmanager
def cpu_quota(cores, *, inherited=False):
    """A Group with a container's CPU limit, or if `inherited`, one below a group that has it."""
    with ExitStack() as groups:
        group = groups.enter_context(new_group("cpu"))
        file = "cpu.cfs_quota_us" if V1_ROOTS["cpu"].is_dir() else "cpu.max"
        (group / file).write_text(str(round(cores * CPU_PERIOD_US)))
        if inherited:
            group = groups.enter_context(new_group("cpu", group))
        yield Group("cpu", group)


@contextmanager
def new_group(controller, parent=None):
    need_root("a cgroup")
    home = current_group(controller)
    group = (parent or parent_group(controller)) / unique_name()
    group.mkdir()
    try:
        yield group
    finally:
        wait_until(lambda: remove(group, home), f"{group} to empty")


def current_group(controller="io"):
    v1_root = V1_ROOTS[controller]
    root, name = (v1_root, v1_root.name) if v1_root.is_dir() else (V2_ROOT, "")
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        if name in controllers.split(","):
            group = root / path.lstrip("/")
            return group if group.is_dir() else root  # a container sees its own group as the root
    raise Unavailable(f"this kernel has no {controller} cgroups")


def parent_group(controller):
    # Under v2 a group that holds processes can't pass controllers on, unless it is the root.
    parent = current_group(controller) if V1_ROOTS[controller].is_dir() else V2_ROOT
    if not os.access(parent, os.W_OK):
        raise Unavailable(f"{parent} is read-only")
    if parent == V2_ROOT:
        try:
            (parent / "cgroup.subtree_control").write_text(f"+{controller}")
        except OSError as error:
            raise Unavailable(f"the {controller} controller can't be enabled: {error}") from error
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
