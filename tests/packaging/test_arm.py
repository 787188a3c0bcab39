"""The aarch64 wheel, installed by pip on Debian's arm64 kernel."""

import json
from pathlib import Path

import pytest
from isolation import pinned

from beds import MiB
from beds.host import run
from beds.kernel import arm_guest, random_image

pytestmark = pytest.mark.full


def disks(directory):
    """An NVMe disk with ext4 on it, and a blank virtio one."""
    run("mkfs.ext4", "-q", random_image(directory / "nvme", 64 * MiB))
    (directory / "blank").write_bytes(bytes(8 * MiB))
    arguments = []
    for name, device in (("nvme", "nvme,serial=one"), ("blank", "virtio-blk-pci")):
        drive = f"id={name},file={directory / name},format=raw,if=none,cache=unsafe"
        arguments += ["-drive", drive, "-device", f"{device},drive={name}"]
    return arguments


def test_the_wheel_runs_every_engine_on_an_arm_kernel(wheel):
    built = wheel("aarch64")
    with arm_guest(disks, built.parent) as guest:
        guest.sh(f"""
            modprobe -a nvme virtio_blk ext4 crc32c_generic
            python3 -m pip install --user --break-system-packages --no-index --no-compile {built}
            mount /dev/nvme0n1 /mnt
        """)
        script = Path(__file__).with_name("on_arm.py")
        done = json.loads(
            guest.sh(f"AWS_EC2_METADATA_DISABLED=true python3 {script} /mnt /dev/vda")
        )
    assert done["machine"] == "aarch64"
    assert done["module"].startswith("/tmp/.local/")
    assert (done["libcurl"], done["openssl"]) == (pinned("libcurl"), pinned("openssl"))
    for engine in ("io_uring", "libaio", "sync"):
        assert done[f"{engine} file"] == done[f"{engine} device"] == [engine, 512, 256]
    assert "wrong data" in done["damage"]
    assert done["files"] == [40, 80, 300, 20]
    assert done["s3"] == [8, 8]
    assert done["s3 requests"] >= 16
