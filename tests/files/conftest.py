import os
import tempfile
from pathlib import Path

import pytest
from filestools import ext4, tmpfs

from beds.fuse import fuse_mount


@pytest.fixture
def memory():
    with tempfile.TemporaryDirectory(prefix="storbench-", dir="/dev/shm") as directory:
        yield Path(directory)


@pytest.fixture
def cramped(bed):
    """A file system with 500 inodes and 4 MiB."""
    return bed(tmpfs("nr_inodes=500,size=4M"))


@pytest.fixture
def volume(bed):
    return bed(ext4())


@pytest.fixture(scope="session")
def _fuse():
    with fuse_mount() as mount:
        yield mount


@pytest.fixture
def fuse(_fuse):
    yield _fuse
    assert os.listdir(_fuse.backing) == []
