"""The real writer, with its witness read from a pipe as ssh would."""

import io
import json
import subprocess
import threading
from contextlib import contextmanager

import storbench as sb
from beds.host import VENV_BIN, wait_until

COMMAND = [VENV_BIN / "storbench", "durability"]


class Writing:
    def __init__(self, process, reads):
        self.process, self.lines = process, []
        self._reader = threading.Thread(
            target=lambda: self.lines.extend(process.stdout if reads else ())
        )
        self._reader.start()

    def wait_for_writes(self, count):
        """Until the witness has that many from every thread."""
        wait_until(
            lambda: self.lines[1:] and min(json.loads(self.lines[-1])["synced"]) >= count, "writes"
        )

    def witness(self):
        """Once the writer has ended."""
        self.process.wait(30)
        self._reader.join()
        return b"".join(self.lines)

    def kill(self):
        self.process.kill()
        return self.witness()


@contextmanager
def writing(*args, reads=True, stdout=subprocess.PIPE, prefix=()):
    """From when it says that it is ready."""
    command = [*prefix, *COMMAND, *map(str, args)]
    with subprocess.Popen(command, stdout=stdout, stderr=subprocess.PIPE) as process:
        writer = Writing(process, reads)
        try:
            said = process.stderr.readline()
            assert b"ready" in said, said
            yield writer
        finally:
            writer.kill()


def checked(path, witness):
    return sb.check_durability(path, io.BytesIO(witness))
