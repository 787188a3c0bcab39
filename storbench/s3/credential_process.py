"""A script that runs a profile's credential_process, and limits its time and output.

    python credential_process.py SECONDS PROGRAM [ARGUMENT...]

It prints what the program printed, or exits with the cause. It imports nothing of storbench's.
"""

import json
import os
import selectors
import subprocess
import sys
import time

MAX_OUTPUT_BYTES = 2**20


def _read(process: subprocess.Popen[bytes], seconds: float) -> list[bytearray]:
    """Its output and its errors, once it has ended."""
    deadline = time.monotonic() + seconds
    received = [bytearray(), bytearray()]
    with selectors.PollSelector() as selector:
        for pipe, buffer in zip((process.stdout, process.stderr), received, strict=True):
            assert pipe
            selector.register(pipe, selectors.EVENT_READ, buffer)
        while selector.get_map():
            if time.monotonic() > deadline:
                raise subprocess.TimeoutExpired("", seconds)
            for key, _ in selector.select(1.0):
                data = os.read(key.fd, 2**16)
                key.data.extend(data)
                if not data:
                    selector.unregister(key.fileobj)
            if sum(map(len, received)) > MAX_OUTPUT_BYTES:
                sys.exit("credential_process printed over 1 MiB")
    process.wait(deadline - time.monotonic())
    return received


def _is_credentials(output: bytearray) -> bool:
    try:
        fields = json.loads(output.decode())
    except (ValueError, RecursionError):
        return False
    return isinstance(fields, dict) and fields.get("Version") == 1


def main(seconds: float, command: list[str]) -> None:
    try:
        process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    except OSError as error:
        sys.exit(f"credential_process can't run {error.filename}: {error.strerror}")
    try:
        output, errors = _read(process, seconds)
    except subprocess.TimeoutExpired:
        sys.exit(f"credential_process did not finish in {seconds:g} s")
    finally:
        process.kill()
    if process.returncode:
        said = errors.decode(errors="replace").strip() or "no message"
        sys.exit(f"credential_process failed with status {process.returncode} ({said})")
    if not _is_credentials(output):
        sys.exit('credential_process did not print a JSON object with "Version": 1')
    sys.stdout.buffer.write(output)


if __name__ == "__main__":
    main(float(sys.argv[1]), sys.argv[2:])
