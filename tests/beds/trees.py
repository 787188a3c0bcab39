"""Directorys of files to copy, and their fingerprints."""

import hashlib
import os

from beds.host import MiB, write_random

AWKWARD_NAMES = [
    *("plain", ".hidden", "-dash", "a b", " edges ", "a+b", "a%20b", "100%", "x.tar.gz"),
    *("?=&#;,:@$", "<'\">[]{}^`|~*!()", "tab\there", "line\nbreak", "n" * 255),
    *("caf\u00e9", "cafe\u0301", "\u6570\u636e/\U0001f4be", "deep/er and/deeper/file"),
]


def awkward_tree(top):
    for number, name in enumerate(AWKWARD_NAMES):
        (top / name).parent.mkdir(parents=True, exist_ok=True)
        (top / name).write_bytes(os.urandom(number * 1000))
    return top


def small_files(top, count):
    for number in range(count):
        (directory := top / f"{number % 100:02d}").mkdir(parents=True, exist_ok=True)
        (directory / f"{number}.bin").write_bytes(os.urandom(number % 5000))
    return top


def large_file(path, mebibytes):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        write_random(file, mebibytes * MiB)
    return path


def fingerprint(top):
    """Each file's name and hash."""

    def digest(path):
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    return {str(path.relative_to(top)): digest(path) for path in top.rglob("*") if path.is_file()}
