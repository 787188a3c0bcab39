"""A file of any latency at any depth, served over FUSE from a timer queue. Run, it serves one.

It speaks the kernel's protocol (linux/fuse.h) itself, since libfuse gives each request a thread.
"""

import errno
import heapq
import itertools
import json
import os
import select
import stat
import struct
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

SIZE = 2**34
LOOKUP, FORGET, GETATTR, OPEN, READ, RELEASE, INIT, INTERRUPT = 1, 2, 3, 14, 15, 18, 26, 36
BATCH_FORGET = 42
ASYNC_READ, ASYNC_DIO = 1 << 0, 1 << 15
ROOT_NODE, FILE_NODE = 1, 2
HEADER = struct.Struct("IIQQ16x")
DATA = os.urandom(2**20)


@contextmanager
def distant_file(latency, *, blocks=False, down=0, period=1):
    """A read-only file, whose direct reads are slow. With `blocks`, submitting one blocks.

    It answers nothing for the last `down` seconds of every `period`.
    """
    from beds.host import daemon, need_root, run

    need_root("mounting FUSE without libfuse")
    with ExitStack() as undo:
        mount = Path(undo.enter_context(tempfile.TemporaryDirectory(prefix="storbench-distant-")))
        settings = json.dumps([latency, blocks, down, period])
        undo.enter_context(
            daemon(sys.executable, "-P", __file__, mount, settings, ready=mount.is_mount)
        )
        undo.callback(run, "umount", "--lazy", mount)
        yield mount / "disk"


def attributes(node):
    mode, size = (stat.S_IFDIR | 0o555, 0) if node == ROOT_NODE else (stat.S_IFREG | 0o444, SIZE)
    return struct.pack("QQQ36xII12xI4x", node, size, size // 512, mode, 1, 4096)


def answer(opcode, node, body, blocks):
    """The reply's body, or its errno."""
    if opcode == INIT:
        flags = ASYNC_READ if blocks else ASYNC_READ | ASYNC_DIO
        return struct.pack("IIIIHHI40x", 7, 31, 0, flags, 65535, 65535, 4096)
    if opcode == LOOKUP and body == b"disk\0":
        return struct.pack("QQQQ8x", FILE_NODE, 0, 3600, 3600) + attributes(FILE_NODE)
    if opcode == GETATTR:
        return struct.pack("Q8x", 3600) + attributes(node)
    if opcode == READ:
        return DATA[: struct.unpack_from("16xI", body)[0]]
    return {LOOKUP: errno.ENOENT, OPEN: bytes(16), RELEASE: b""}.get(opcode, errno.ENOSYS)


def serve(device, latency, blocks, down, period):
    waiting, order, began = [], itertools.count(), time.monotonic()
    while True:
        while waiting and waiting[0][0] <= time.monotonic():
            os.write(device, heapq.heappop(waiting)[2])
        timeout = max(0, waiting[0][0] - time.monotonic()) if waiting else None
        if not select.select([device], [], [], timeout)[0]:
            continue
        request = os.read(device, 2**16)
        _, opcode, unique, node = HEADER.unpack_from(request)
        if opcode in (FORGET, BATCH_FORGET, INTERRUPT):
            continue
        body = answer(opcode, node, request[HEADER.size :], blocks)
        error, body = (-body, b"") if isinstance(body, int) else (0, body)
        due = time.monotonic()
        if opcode == READ and struct.unpack_from("32xI", request, HEADER.size)[0] & os.O_DIRECT:
            due += latency
            left = period - (due - began) % period
            due += left if left < down else 0
        reply = struct.pack("IiQ", 16 + len(body), error, unique) + body
        heapq.heappush(waiting, (due, next(order), reply))


if __name__ == "__main__":
    fuse = os.open("/dev/fuse", os.O_RDWR)
    options = f"fd={fuse},rootmode=40000,user_id=0,group_id=0"
    command = ["mount", "--internal-only", "-t", "fuse", "-o", options, "distant", sys.argv[1]]
    subprocess.run(command, pass_fds=[fuse], check=True)
    serve(fuse, *json.loads(sys.argv[2]))
