"""Real PostgreSQL and etcd on a directory of the caller's, each with one committing client."""

import base64
import json
import os
import re
import secrets
import shutil
import stat
import subprocess
import tempfile
import time
from contextlib import ExitStack, closing, contextmanager, nullcontext
from dataclasses import dataclass
from http.client import HTTPConnection
from pathlib import Path
from typing import NamedTuple

from beds.host import daemon, find_program, need_root, run
from beds.stores import free_ports

NOBODY = 65534
# Hides the directory $1, and shows only the installation $2 within it.
SHOW_ONLY = """
cd "$2" && mount -t tmpfs -o mode=755 none "$1" && mkdir -p "$2" &&
mount --no-canonicalize --bind -o ro /proc/$$/cwd "$2" && cd / && shift 2 && exec "$@"
"""
# Direct I/O and few buffers stand for a database that is much larger than memory.
SETTINGS = {
    "listen_addresses": "",
    "debug_io_direct": "data",
    "shared_buffers": "8MB",
    "autovacuum": "off",
    "min_wal_size": "32MB",
    "max_wal_size": "256MB",
}


class Committed(NamedTuple):
    rate: float  # per second
    latency: float  # the mean, from when each was due


@dataclass(frozen=True)
class Postgres:
    programs: Path
    socket_directory: Path

    def command(self, program, *args):
        connection = ["--host", self.socket_directory, "--port=5432", "--username=postgres"]
        return [str(part) for part in (self.programs / program, *connection, *args)]

    def sql(self, statement):
        return run(*self.command("psql", "-XAt", "--command", statement, "postgres"))

    def is_ready(self):
        return subprocess.run(self.command("pg_isready", "--quiet")).returncode == 0

    def pgbench_command(self, seconds, rate=None):
        """The default transaction from one client, flat out unless given a `rate`."""
        pace = [f"--rate={rate}"] if rate else []
        return self.command("pgbench", "-n", "-Mprepared", f"--time={seconds}", *pace, "postgres")

    def pgbench(self, seconds, rate=None):
        text = run(*self.pgbench_command(seconds, rate))
        tps, ms = (float(re.search(rf"{n} = (\S+)", text)[1]) for n in ("tps", "latency average"))
        return Committed(tps, ms / 1000)


@contextmanager
def postgres(directory, cap=None, scale=10, **settings):
    """A server with pgbench's tables, on a unix socket. It needs 500 MiB at the default scale.

    Its processes are in the cgroup `cap`, whose limits are best set once it has started.
    """
    need_root("running PostgreSQL as another user")
    with ExitStack() as undo:
        home = Path(find_program("postgres")).resolve().parents[1]
        data, sockets = (_directory_for_nobody(undo, parent) for parent in (directory, None))
        run(*_as_nobody(home, "initdb", "--no-sync", "--locale=C", "--username=postgres", data))
        server = Postgres(home / "bin", sockets)
        settings = {**SETTINGS, "port": 5432, "unix_socket_directories": sockets, **settings}
        flags = ["-D", data, *(f"--{name}={value}" for name, value in settings.items())]
        with cap.inside() if cap else nullcontext():
            undo.enter_context(daemon(*_as_nobody(home, "postgres", *flags), ready=server.is_ready))
        run(*server.command("pgbench", "--initialize", "--quiet", f"--scale={scale}", "postgres"))
        server.sql("checkpoint")
        yield server


def _as_nobody(home, program, *args):
    """PostgreSQL refuses to run as root, and works only at the path where it was installed.

    If that is under a private home directory, it gets a mount namespace with an empty one.
    """
    user = [f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"]
    # A change of user clears the signal for the parent's death, so it is set again.
    command = ["setpriv", *user, "--pdeathsig=QUIT", home / "bin" / program, *args]
    if private := [parent for parent in home.parents if not parent.stat().st_mode & stat.S_IXOTH]:
        return ["unshare", "--mount", "sh", "-c", SHOW_ONLY, "sh", private[-1], home, *command]
    return command


def _directory_for_nobody(undo, parent):
    path = tempfile.mkdtemp(prefix="storbench-postgres-", dir=parent)
    undo.callback(shutil.rmtree, path)
    os.chown(path, NOBODY, NOBODY)
    return Path(path)


@dataclass(frozen=True)
class Etcd:
    port: int

    def is_ready(self):
        try:
            with closing(HTTPConnection("127.0.0.1", self.port, timeout=5)) as connection:
                connection.request("GET", "/health")
                return json.load(connection.getresponse())["health"] == "true"
        except OSError:
            return False

    def put(self, seconds, rate, size=2200):
        """One client's puts on a schedule. With its key, each adds about 2,300 bytes to the log."""
        value = base64.b64encode(secrets.token_bytes(size)).decode()
        count, waited = 0, 0.0
        with closing(HTTPConnection("127.0.0.1", self.port, timeout=30)) as connection:
            start = time.monotonic()
            while (now := time.monotonic() - start) < seconds:
                time.sleep(max(0, count / rate - now))
                key = base64.b64encode(b"key%d" % (count % 1000)).decode()
                connection.request("POST", "/v3/kv/put", json.dumps({"key": key, "value": value}))
                assert "revision" in json.load(connection.getresponse())["header"]
                waited += time.monotonic() - start - count / rate
                count += 1
        return Committed(count / now, waited / count)


@contextmanager
def etcd(directory, cap=None):
    """A single member on loopback, in the cgroup `cap`. It needs 200 MiB."""
    ports = free_ports(2)
    client, peer = (f"http://127.0.0.1:{port}" for port in ports)
    server = Etcd(ports[0])
    with ExitStack() as undo:
        data = undo.enter_context(tempfile.TemporaryDirectory(dir=directory))
        flags = [f"--data-dir={data}", f"--initial-cluster=default={peer}"]
        flags += [f"--listen-client-urls={client}", f"--advertise-client-urls={client}"]
        flags += [f"--listen-peer-urls={peer}", f"--initial-advertise-peer-urls={peer}"]
        with cap.inside() if cap else nullcontext():
            undo.enter_context(daemon("etcd", *flags, ready=server.is_ready))
        yield server
