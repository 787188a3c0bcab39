"""What a result says of the machine and the storage."""

import json
import os

import pytest

import storbench as sb
from beds import MiB, loop_device
from storbench.linux import devices
from storbench.linux.mounts import Mount, MountLine
from storbench.linux.storage import describe_device, describe_storage, devices_under


def test_a_file_on_a_partition(bed, tmp_path):
    disk = bed(loop_device(32 * MiB, partitions=2, fill=False))
    directory = bed(disk.partitions[1].mounted("ext4", "noatime,commit=17"))
    result = sb.run(sb.Block(directory, size="1M", ops=10))
    found = result.environment
    assert found["kernel"] == os.uname().release
    assert found["cpu"] != "unknown"
    assert {"storbench", "python", "numpy", "libaio", "liburing"} <= found["versions"].keys()
    (storage,) = found["storage"]
    assert (storage["file_system"], storage["mount_point"]) == ("ext4", str(directory))
    assert {"noatime", "commit=17"} <= set(storage["mount_options"].split(","))
    (device,) = storage["devices"]
    assert (device["name"], device["disk"]) == (disk.partitions[1].path.name, disk.path.name)
    assert device["size"] == disk.partitions[1].size
    assert f"[{device['queue']['scheduler']}]" in (disk.sysfs / "queue/scheduler").read_text()
    assert not {"multipath_paths", "iscsi_sessions"} & device.keys()
    result.save(tmp_path / "result.json")
    assert sb.load(tmp_path / "result.json").environment == found


def test_a_device_has_no_file_system(bed):
    (storage,) = sb.run(sb.Block(bed(loop_device(MiB, sector_size=4096)), ops=1)).environment[
        "storage"
    ]
    assert list(storage) == ["devices"]
    assert storage["devices"][0]["queue"]["logical_block_size"] == 4096


@pytest.mark.parametrize(
    ("tail", "kept"),
    [
        ("cifs //server/share rw,username=ann,password=hunter2,vers=3.1.1", "vers=3.1.1"),
        (r"cifs //server/share rw,pass=a\054hunter2,password2=hunter2,sec=ntlmssp", "sec=ntlmssp"),
        ("ceph 127.0.0.1:6789:/ rw,name=admin,secret=hunter2", "127.0.0.1:6789:/"),
        ("fuse curlftpfs#ftp://ann:hunter2@server/ rw", "curlftpfs#ftp://***@server/"),
        ("fuse https://hunter2@server/dav rw", "https://***@server/dav"),
        ("fuse ftp://ann:hunter2:hunter2@server/ rw", "ftp://***@server/"),
        ("fuse ftp://hunter2:hunter2@hunter2/hunter2@server/ rw", "ftp://***@server/"),
        ("fuse ftp://hunter2:key=hunter2@server/ rw", "ftp://***"),
        ("fuse https://server/?token=hunter2@hunter2 rw", "https://***"),
        ("fuse ann:hunter2:hunter2@server:/data rw", "ann:***@server:/data"),
        ("cifs //hunter2@server/share rw", "//***@server/share"),
        ("fuse dav rw,url=https://hunter2@server/,ro", "url=https://***@server/,ro"),
        ("fuse dav rw,url=https://hunter2:a,hunter2@server/,ro", "url=https://***@server/,ro"),
        ("fuse dav rw,auth=hunter2,bearer=hunter2,ro", "auth=***,bearer=***,ro"),
        ("nfs4 [::1]:/export rw,addr=::1", "[::1]:/export"),
        ("fuse.rclone :s3,secret_access_key=hunter2:bucket rw", "fuse.rclone"),
        ("fuse.sshfs ann@server:/data rw", "ann@server:/data"),
        ("fuse https://server/share?code=hunter2 rw", "https://server/share?***"),
    ],
)
def test_mounts_keep_their_secrets(tail, kept):
    line = MountLine.parse(rf"36 35 0:50 / /mnt/my\040share rw,noatime shared:1 - {tail}")
    mount = Mount.of(line)
    text = json.dumps(describe_storage(mount, [])) + repr(mount)
    assert "hunter2" not in text
    assert kept in text
    assert mount.point == "/mnt/my share"


@pytest.fixture
def sysfs(tmp_path, monkeypatch):
    """Makes a directory of a fake sysfs: text values are files, and paths are links."""
    monkeypatch.setattr(devices, "SYSFS", tmp_path)

    def make(directory, entries):
        for name, value in entries.items():
            path = tmp_path / directory / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(value + "\n") if isinstance(value, str) else path.symlink_to(value)
        return tmp_path / directory

    return make


def iscsi_disk(sysfs, name, session, state="running"):
    directory = f"devices/platform/host{session}/session{session}/target/block/{name}"
    return sysfs(directory, {"size": "2048", "device/state": state, "device/vendor": "MSFT    "})


def test_a_logical_volume_on_multipath_over_iscsi(sysfs):
    paths = {"sda": 1, "sdb": 2, "sdc": 3}
    slaves = {
        f"slaves/{name}": iscsi_disk(sysfs, name, session, "offline" if session == 3 else "running")
        for name, session in paths.items()
    }
    iscsi_disk(sysfs, "sdz", 9)
    multipath = sysfs("devices/virtual/block/dm-0", {"dm/uuid": "mpath-3600", **slaves})
    own = {"dm/uuid": "LVM-x", "dm/name": "data", "size": "1024", "queue/scheduler": "a [none]"}
    volume = sysfs("devices/virtual/block/dm-1", {**own, "slaves/dm-0": multipath})
    sysfs("dev/block", {"253:1": volume})
    assert describe_device(devices.find_device(os.makedev(253, 1))) == {
        "name": "dm-1",
        "size": 1024 * 512,
        "mapped_name": "data",
        "queue": {"scheduler": "none"},
        "built_on": ["dm-0", "sda", "sdb", "sdc"],
        "multipath_paths": [
            {"name": "sda", "state": "running"},
            {"name": "sdb", "state": "running"},
            {"name": "sdc", "state": "offline"},
        ],
        "iscsi_sessions": 3,
    }


def test_an_iscsi_disk_with_one_path(sysfs):
    described = describe_device(iscsi_disk(sysfs, "sda", 4))
    assert (described["iscsi_sessions"], described["vendor"]) == (1, "MSFT")
    assert "multipath_paths" not in described


def test_nvme_multipath(sysfs):
    routes = {"iopolicy": "round-robin", "nvme0/state": "live", "nvme1/state": "connecting"}
    subsystem = sysfs("devices/virtual/nvme-subsystem/nvme-subsys0", routes)
    paths = describe_device(sysfs(subsystem / "nvme0n1", {"device": subsystem}))["multipath_paths"]
    assert paths == [{"name": "nvme0", "state": "live"}, {"name": "nvme1", "state": "connecting"}]


def test_btrfs_has_all_its_devices(sysfs):
    disks = [sysfs(f"devices/block/{name}", {"size": "8"}) for name in ("sdx", "sdy", "sdz")]
    sysfs("fs/btrfs/one/devices", {disk.name: disk for disk in disks[:2]})
    sysfs("fs/btrfs/other/devices", {"sdz": disks[2]})
    assert devices_under(0, Mount("btrfs", "/dev/sdy", "/", ())) == disks[:2]
