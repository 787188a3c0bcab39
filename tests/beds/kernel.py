"""Debian's own kernel under QEMU's software emulation, with this checkout and no network device.

It has the storage drivers that a build machine may lack, or runs on Arm. Its speeds mean nothing.
"""

import multiprocessing
import os
import pickle
import shlex
import shutil
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import cloudpickle

from beds.host import ROOT, MiB, Unavailable, disk_directory, find_program, run, write_random

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
UNPACKED = CACHE / "storbench/guest/root"  # by scripts/lib/guest.sh
ARM_SYSTEM = CACHE / "storbench/guest-arm64/root"  # likewise
BOOT_MODULES = ("virtio_pci", "virtio_console", "9pnet_virtio", "9p", "overlay")
KERNEL_OPTIONS = "quiet panic=-1 mitigations=off no_timer_check nr_cpus=1"
CALL_SECONDS = 600


@dataclass(frozen=True)
class Machine:
    qemu: tuple[str, ...]
    console: str
    unpacked: Path  # the kernel and tools, which are laid over `usr`
    usr: Path
    python: str


X86 = Machine(
    ("qemu-system-x86_64", "-cpu", "max"), "ttyS0", UNPACKED, Path("/usr"), sys.executable
)
# Neoverse N1 is the oldest core of today's Arm servers.
ARM = Machine(
    ("qemu-system-aarch64", "-machine", "virt", "-cpu", "neoverse-n1"),
    "ttyAMA0",
    ARM_SYSTEM,
    ARM_SYSTEM / "usr",
    "/usr/bin/python3",
)


class Guest:
    def __init__(self, connection, console):
        self._connection = connection
        self._console = console

    def call(self, function, *args, **options):
        """Call it in the guest's Python, and return or raise what it does. A lambda will do."""
        try:
            self._connection.send_bytes(cloudpickle.dumps(partial(function, *args, **options)))
            if not self._connection.poll(CALL_SECONDS):
                raise TimeoutError(f"no reply in {CALL_SECONDS} s")
            value, error = pickle.loads(self._connection.recv_bytes())
        except BaseException as failure:
            self._connection.close()  # a late reply would be taken for the next call's
            console = self._console.read_text(errors="replace")[-4000:]
            failure.add_note(f"The guest's console:\n{console}")
            raise
        if error:
            raise error
        return value

    @contextmanager
    def inside(self, manager, *args, **options):
        """Keep the guest inside `with manager(*args, **options)`, such as sb.start(job)."""

        def enter():
            stack = ExitStack()
            stack.enter_context(manager(*args, **options))
            sys.modules["__main__"].entered.append(stack)

        self.call(enter)
        try:
            yield
        finally:
            self.call(lambda: sys.modules["__main__"].entered.pop().close())

    def sh(self, script):
        """Run a shell script in the guest, and return its output. Any failure raises."""

        def run_script():
            # Not a pipe, which a daemon that the script starts would keep open.
            with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as errors:
                status = subprocess.call(["bash", "-ec", script], stdout=out, stderr=errors)
                out.seek(0)
                errors.seek(0)
                if status:
                    raise RuntimeError(f"{script}\nexit {status}: {out.read()}{errors.read()}")
                return out.read().strip()

        return self.call(run_script)


@contextmanager
def kernel_guest(hardware=lambda directory: []):
    """`hardware(directory)` makes disk images there, and returns QEMU's arguments for them."""
    with _booted(X86, hardware, _python_directories()) as guest:
        guest.sh("/lib/systemd/systemd-udevd --daemon")
        yield guest


def arm_guest(hardware, *directories):
    """Debian's arm64 system, which lacks storbench. It sees the tests and these directories."""
    if not (ARM_SYSTEM / f"usr/bin/python3.{sys.version_info.minor}").exists():
        raise Unavailable("the Arm guest needs scripts/setup --full, and Debian's Python version")
    return _booted(ARM, hardware, [ROOT / "tests", *directories])


@contextmanager
def _booted(machine, hardware, directories):
    qemu = [find_program(machine.qemu[0]), *machine.qemu[1:]]
    if not (machine.unpacked.parent / ".complete").exists():
        raise Unavailable("the guest is not unpacked: run scripts/setup --full, on Debian x86-64")
    (kernel,) = machine.unpacked.glob("boot/vmlinuz-*")
    shares = {f"host{number}": path for number, path in enumerate(directories)}
    ours, theirs = multiprocessing.Pipe()
    with disk_directory() as directory, ours, theirs:
        command = [find_program("setpriv"), "--pdeathsig", "KILL", *qemu]
        command += ["-accel", "tcg", "-m", "2G", "-nodefaults", "-no-reboot"]
        # With room for only one CPU, QEMU 7.2 drops the guest's memory barriers. Its NVMe
        # controller then misses doorbells, and hangs.
        command += ["-smp", "1,maxcpus=2"]
        command += ["-nic", "none", "-display", "none", "-serial", "stdio"]
        command += ["-kernel", kernel, "-initrd", _initramfs(directory, machine, kernel, shares)]
        command += ["-append", f"console={machine.console} {KERNEL_OPTIONS}"]
        command += ["-chardev", f"socket,id=agent,fd={theirs.fileno()}"]
        command += ["-device", "virtio-serial-pci", "-device", "virtserialport,chardev=agent"]
        for tag, path in {"usr": machine.usr, "unpacked": machine.unpacked, **shares}.items():
            options = "security_model=none,readonly=on,multidevs=remap"
            command += ["-virtfs", f"local,path={path},mount_tag={tag},{options}"]
        with (directory / "console").open("w") as console:
            emulator = subprocess.Popen(
                [*command, *hardware(directory)],
                stdin=subprocess.DEVNULL,
                stdout=console,
                stderr=console,
                pass_fds=[theirs.fileno()],
            )
        try:
            theirs.close()
            yield Guest(ours, directory / "console")
        finally:
            emulator.kill()
            emulator.wait()


def random_image(path, size=32 * MiB):
    with path.open("wb") as file:
        write_random(file, size)
    return path


def _python_path():
    return [path for path in os.environ.get("PYTHONPATH", "").split(os.pathsep) if path]


def _python_directories():
    """What the guest needs beside /usr, to run the storbench that this process would."""
    interpreter = Path(sys.executable).resolve().parents[1]
    wanted = {ROOT, interpreter, *map(Path, (sys.prefix, sys.base_prefix, *_python_path()))}
    covered = {Path("/usr"), *wanted}
    return sorted(path for path in wanted - {Path("/usr")} if covered.isdisjoint(path.parents))


def _initramfs(directory, machine, kernel, shares):
    tree = directory / "initramfs"
    (tree / "modules").mkdir(parents=True)
    shutil.copy(machine.unpacked / "bin/busybox", tree)
    shutil.copy(ROOT / "tests/beds/kernel_init.sh", tree / "init")
    (tree / "init").chmod(0o755)
    version = kernel.name.removeprefix("vmlinuz-")
    for number, module in enumerate(_boot_modules(machine.unpacked, version)):
        shutil.copy(module, tree / f"modules/{number:02}-{module.name}")
    agent = [
        *("/usr/bin/env", "PATH=/usr/sbin:/usr/bin", "HOME=/tmp"),
        f"PYTHONPATH={os.pathsep.join([*_python_path(), str(ROOT / 'tests')])}",
        *(machine.python, "-P", str(ROOT / "tests/beds/kernel_agent.py")),
    ]
    lines = [shlex.join(["share", tag, f".{path}"]) for tag, path in shares.items()]
    # Under a shell, which reaps the daemons that end.
    lines.append(
        shlex.join(["exec", "switch_root", ".", "/bin/bash", "-c", '"$@"; exit', "-", *agent])
    )
    (tree / "start").write_text("\n".join(lines))
    names = "\n".join(str(path.relative_to(tree)) for path in sorted(tree.rglob("*")))
    archive = directory / "initramfs.cpio"
    run(UNPACKED / "bin/busybox", "cpio", "-o", "-H", "newc", "-F", archive, input=names, cwd=tree)
    return archive


def _boot_modules(root, version):
    """The files of BOOT_MODULES, each after those that it needs."""
    modprobe = [UNPACKED / "sbin/modprobe", "--dirname", root, "--set-version", version]
    command = [*modprobe, "--all", "--show-depends", *BOOT_MODULES]
    listed = subprocess.check_output(command, executable=UNPACKED / "bin/kmod", text=True)
    loads = [line for line in listed.splitlines() if line.startswith("insmod ")]
    return dict.fromkeys(Path(line.removeprefix("insmod ").strip()) for line in loads)
