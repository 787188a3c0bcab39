"""A Dask scheduler and its workers as real processes, on loopback or in network namespaces."""

import json
import os
import secrets
import tempfile
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from beds.host import daemon, need_root, run, stop_group, wait_until

# Left alone, each Dask process also serves HTTP on every interface.
_NO_DASHBOARD = ("--no-dashboard", "--dashboard-address")


@dataclass
class DaskCluster:
    address: str
    client: object
    _stack: ExitStack
    _directory: str
    workers: dict = field(default_factory=dict)  # name: its process

    def add_worker(self, name, *, host="127.0.0.1", prefix=(), env=None, nanny=False):
        """Starts it, under the command `prefix`. `wait()` returns once all have joined."""
        settings = (f"{key}={value}" for key, value in (env or {}).items())
        self.workers[name] = self._stack.enter_context(
            daemon(
                *(*prefix, "env", *settings, "dask", "worker", self.address, "--name", name),
                *("--host", host, *_NO_DASHBOARD, f"{host}:0", "--nthreads", "1"),
                *("--nanny" if nanny else "--no-nanny", "--local-directory", self._directory),
                ready=lambda: True,
            )
        )

    def remove_worker(self, name):
        stop_group(self.workers.pop(name))
        wait_until(lambda: len(self.client.nthreads()) == len(self.workers), f"{name} to leave")

    def wait(self):
        self.client.wait_for_workers(len(self.workers), timeout=120)


@contextmanager
def dask_cluster(host="127.0.0.1"):
    """A scheduler with no workers yet, and a client of it."""
    from distributed import Client

    with ExitStack() as stack:
        directory = stack.enter_context(tempfile.TemporaryDirectory())
        file = Path(directory, "scheduler.json")
        stack.enter_context(
            daemon(
                *("dask", "scheduler", "--host", host, "--port", "0", *_NO_DASHBOARD, f"{host}:0"),
                *("--scheduler-file", file),
                ready=lambda: file.exists() and file.read_text().rstrip().endswith("}"),
            )
        )
        address = json.loads(file.read_text())["address"]
        client = stack.enter_context(Client(address, set_as_default=False))
        yield DaskCluster(address, client, stack, directory)


@dataclass(frozen=True)
class NetworkHost:
    address: str
    prefix: tuple  # runs a command on this host
    link: str

    def unplug(self):
        run("ip", "link", "set", self.link, "down")


@contextmanager
def network(count):
    """The address of a bridge, and hosts on it that each have a network namespace of their own."""
    need_root("a network namespace")
    bridge = f"sb{secrets.token_hex(4)}"
    subnet = f"198.18.{os.getpid() % 256}"  # set aside for benchmarks by RFC 2544
    with ExitStack() as stack:
        run("ip", "link", "add", bridge, "type", "bridge")
        stack.callback(run, "ip", "link", "delete", bridge)
        run("ip", "address", "add", f"{subnet}.1/24", "dev", bridge)
        run("ip", "link", "set", bridge, "up")
        addresses = (f"{subnet}.{number + 2}" for number in range(count))
        yield f"{subnet}.1", [_add_host(stack, bridge, address) for address in addresses]


def _add_host(stack, bridge, address):
    name = f"{bridge}h{address.rpartition('.')[2]}"
    run("ip", "netns", "add", name)
    stack.callback(run, "ip", "netns", "delete", name)
    run("ip", "link", "add", name, "type", "veth", "peer", "name", "eth0", "netns", name)
    run("ip", "link", "set", name, "master", bridge, "up")
    run("ip", "-n", name, "address", "add", f"{address}/24", "dev", "eth0")
    for link in ("lo", "eth0"):
        run("ip", "-n", name, "link", "set", link, "up")
    return NetworkHost(address, ("nsenter", f"--net=/run/netns/{name}"), name)
