"""Cuts of a disk with a volatile cache: an honest one always passes, and a lying one never does."""

import random
import signal
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest
from cuttools import checked, writing

from beds import MiB, loop_over
from beds.host import run
from beds.nbd import powered

LAYERS = ["raw", "ext4", "xfs"]


@contextmanager
def new_image(layer):
    with tempfile.NamedTemporaryFile(dir="/dev/shm") as image:
        image.truncate({"raw": 8, "ext4": 32, "xfs": 320}[layer] * MiB)
        if layer != "raw":
            run(f"mkfs.{layer}", "-q", image.name)
        yield Path(image.name)


@contextmanager
def attached(disk, layer, direct=False):
    """The device, or its mount, which each time has another name."""
    with ExitStack() as undo:
        device = undo.enter_context(loop_over(disk, direct=direct))
        if layer != "raw":
            point = undo.enter_context(tempfile.TemporaryDirectory(prefix="storbench-mount-"))
            # XFS may still know the UUID from the mount that was cut.
            run("mount", "-o", "nouuid" if layer == "xfs" else "defaults", device, point)
            undo.callback(run, "umount", "--lazy", point)
        yield Path(device if layer == "raw" else point)


def cut_once(image, layer, seed, *, size=None, host_dies=None, after=0, lags=False, **cache):
    """What the check finds. The moment, the size and the writer's own fate follow from the seed."""
    chance = random.Random(seed)
    size = size or chance.choice(["64k", "256k", "4M"])
    host_dies = chance.random() < 0.5 if host_dies is None else host_dies
    inner = "" if layer == "raw" else f"new-{seed}/data"  # as yet on no disk
    with powered(image, seed=seed, **cache) as (disk, cut), attached(disk, layer, True) as top:
        if inner:
            (top / inner).mkdir(parents=True)
        with writing(top / inner, "--size", size, "--destroy-data") as writer:
            writer.wait_for_writes(after)
            time.sleep(chance.choice([0, chance.uniform(0, 0.3)]))
            if host_dies:
                writer.process.send_signal(signal.SIGSTOP)
            cut()
            witness = writer.kill() if host_dies else writer.witness()
            assert host_dies or writer.process.returncode == 3
    if lags:  # the reader got only the start, and that ends in mid-line
        least = len(b"".join(writer.lines[:2]))
        witness = witness[: least + 9 if after else chance.randint(least, len(witness))]
    with attached(image, layer) as top:
        return checked(top / inner, witness)


def test_an_honest_disk_passes_and_a_lying_one_fails():
    with new_image("ext4") as image:
        honest = cut_once(image, "ext4", 1, honest=True, host_dies=False)
        lying = cut_once(image, "ext4", 2, honest=False, host_dies=True)
    assert honest.verdict == "pass"
    assert honest.checked >= 4
    assert " on a write " in honest.end or " on a sync " in honest.end
    assert (lying.verdict, lying.missing) == ("fail", True)
    assert lying.lost == lying.checked >= 4


@pytest.mark.full
@pytest.mark.parametrize("layer", LAYERS)
def test_an_honest_disk_passes_fifty_cuts(layer):
    with new_image(layer) as image:
        for seed in range(50):
            found = cut_once(image, layer, seed, honest=True, lags=seed % 3 == 0)
            assert found.verdict == "pass", f"seed {seed}: {found}"
            assert found.checked >= 4


@pytest.mark.full
@pytest.mark.parametrize("layer", LAYERS)
def test_a_lying_disk_fails_every_cut(layer):
    with new_image(layer) as image:
        for seed in range(8):
            found = cut_once(image, layer, seed, honest=False, lags=seed % 3 == 0)
            assert found.verdict == "fail", f"seed {seed}: {found}"


@pytest.mark.full
def test_an_honest_disk_may_do_anything_to_writes_that_were_not_flushed():
    with new_image("raw") as image:
        for seed in range(12):
            options = {"size": "64k", "host_dies": False, "lags": seed % 2}
            found = cut_once(image, "raw", seed, honest=True, cache_writes=8, **options)
            assert found.verdict == "pass", f"seed {seed}: {found}"


@pytest.mark.full
@pytest.mark.parametrize(
    "cache",
    [
        {"cache_writes": 256, "host_dies": True, "size": "2M"},
        {"cache_writes": 256, "host_dies": True, "size": "64k"},
        {"cache_writes": 12, "host_dies": False, "size": "64k"},
        {"cache_writes": 64, "in_order": False, "lags": True, "size": "1M"},
    ],
    ids=["1 MiB", "larger than the data", "48 KiB", "out of order, and the witness lags"],
)
def test_a_small_lying_cache_fails(cache):
    with new_image("raw") as image:
        for seed in range(3):
            found = cut_once(image, "raw", seed, honest=False, after=150, **cache)
            assert found.verdict == "fail", f"seed {seed}: {found}"
