"""What a pod with a strict securityContext gives a process, made from namespaces and setpriv."""

import os
import shlex
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

from beds.host import ROOT, VENV_BIN, Unavailable, find_program, need_root

USER = 1000620000  # as OpenShift picks them, with no entry in /etc/passwd

# The usual seccomp profiles deny io_uring. This filter fails io_uring_setup, 425, with EPERM.
_DENY_IO_URING = """
import ctypes, os, struct, sys
steps = [(0x20, 0, 0, 0), (0x15, 0, 1, 425), (6, 0, 0, 0x50001), (6, 0, 0, 0x7FFF0000)]
code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
program = struct.pack("HP", len(steps), ctypes.addressof(code))
assert ctypes.CDLL(None).prctl(22, ctypes.c_ulong(2), program) == 0
os.execvp(sys.argv[1], sys.argv[1:])
"""


class Container:
    """A read-only root with no /tmp to write in, a /dev/shm of 64 MiB, and no capabilities.

    The command is its first process. It shares the host's network, for servers on loopback.
    """

    def __init__(self, root):
        self._root = root

    def run(self, *command, volumes, env=None, user=USER, directory="/", shm=True):
        """`volumes` maps places in the container to the host's directories, which it may write."""
        peers = [link.resolve().parents[1] for link in VENV_BIN.iterdir() if link.is_symlink()]
        system = ["/usr", "/bin", "/sbin", "/lib", "/lib64", "/etc", "/sys", "/var/cache"]
        image = {*system, sys.prefix, sys.base_prefix, str(ROOT), *map(str, peers)}
        steps = ["mount -t tmpfs -o mode=755 none .", 'cd "$PWD"']
        steps += ["mkdir -p proc tmp var/tmp dev/shm", "mkdir -m 700 private"]
        for path in sorted(filter(os.path.isdir, image)):
            steps += _bind(path, path, "ro")
        for place, path in volumes.items():
            os.chown(path, 0, user)  # as fsGroup does
            os.chmod(path, 0o2775)
            steps += _bind(path, place, "rw")
        for device in ("null", "zero", "urandom"):
            steps += [f"touch dev/{device}", f"mount --bind /dev/{device} dev/{device}"]
        steps += ["mount -t tmpfs -o size=64M none dev/shm"] if shm else []
        steps += ["mount -t proc none proc", "mount -o remount,ro ."]
        drop = [f"--reuid={user}", f"--regid={user}", "--clear-groups", "--no-new-privs"]
        drop += ["--bounding-set=-all", "--inh-caps=-all", "--pdeathsig=KILL"]
        settings = {"PATH": f"{VENV_BIN}:/usr/bin:/bin", "AWS_EC2_METADATA_DISABLED": "true"}
        settings |= {"COLUMNS": "1000", **(env or {})}
        inside = [find_program("chroot"), ".", find_program("setpriv"), *drop, "env", "-i"]
        inside += ["-C", directory, *(f"{name}={value}" for name, value in settings.items())]
        inside += [sys.executable, "-Sc", _DENY_IO_URING, *map(str, command)]
        script = "\n".join([*steps, 'exec "$@"'])
        unshare = [find_program("unshare"), "--mount", "--pid", "--fork", "--kill-child"]
        return subprocess.run(
            [*unshare, "sh", "-ec", script, "sh", *inside],
            cwd=self._root,
            capture_output=True,
            text=True,
            timeout=300,
        )


def _bind(path, place, mode):
    target = shlex.quote(f".{place}")
    return [f"mkdir -p {target}", f"mount --bind -o {mode} {shlex.quote(str(path))} {target}"]


@contextmanager
def container():
    need_root("a mount namespace")
    if subprocess.run([find_program("unshare"), "--mount", "--pid", "--fork", "true"]).returncode:
        raise Unavailable("namespaces can't be made here")
    with tempfile.TemporaryDirectory(prefix="storbench-root-") as root:
        yield Container(Path(root).resolve())
