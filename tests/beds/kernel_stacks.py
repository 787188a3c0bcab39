"""Storage stacks in the guest of beds.kernel. All their traffic stays on its own loopback.

Every disk starts full of random bytes. Each stack is a context manager that takes the guest.
"""

import secrets
import shlex
from contextlib import contextmanager

from beds.host import MiB
from beds.kernel import kernel_guest, random_image

DISKS = ("/dev/disk/by-id/virtio-first", "/dev/disk/by-id/virtio-second")
CAPPED_DISK, CAPPED_IOPS = "/dev/disk/by-id/virtio-capped", 200
# SCSI disks that have no WWID: two paths to one, and another of the same model and size.
ANONYMOUS_PATHS, ANONYMOUS_OTHER = ("/dev/anonymous0", "/dev/anonymous1"), "/dev/anonymous2"
SETTLE = "udevadm settle"
ROUND_ROBIN = ("path_grouping_policy multibus", 'path_selector "round-robin 0"')

_START = f"""
modprobe -a virtio_blk virtio_scsi sd_mod nvme loop ext4 crc32c_generic iscsi_tcp \
    dm_multipath dm_round_robin dm_service_time
udevadm trigger --action=add --subsystem-match=block
mkdir -p /etc/iscsi /var/lib/iscsi
echo InitiatorName=iqn.2026-01.test:guest >/etc/iscsi/initiatorname.iscsi
sed -i /^iscsid.startup/d /etc/iscsi/iscsid.conf
iscsid
tgtd --iscsi portal=127.0.0.1:3260
until tgtadm --op show --mode system; do sleep 0.1; done
for id in 0 1 2; do
    disk="/sys/bus/scsi/devices/0:0:$id:0/block/*"
    until [ -e $disk ]; do sleep 0.1; done
    ln -s $(basename $disk) /dev/anonymous$id
done
{SETTLE}
"""


def _hardware(directory):
    def disk(device, image, options=""):
        name = f"drive{secrets.token_hex(4)}"
        drive = f"id={name},file={image},format=raw,if=none,cache=unsafe,file.locking=off{options}"
        return ["-drive", drive, "-device", f"{device},drive={name}"]

    arguments = []
    for serial in ("first", "second"):
        arguments += disk(
            f"virtio-blk,serial={serial}", random_image(directory / serial, 128 * MiB)
        )
    limit = f",throttling.iops-total={CAPPED_IOPS}"
    arguments += disk(
        "virtio-blk,serial=capped,queue-size=64,request-merging=off",
        random_image(directory / "capped"),
        limit,
    )

    arguments += ["-device", "virtio-scsi"]
    shared, other = random_image(directory / "shared"), random_image(directory / "other")
    for number, image in enumerate((shared, shared, other)):
        arguments += disk(f"scsi-hd,scsi-id={number}", image)

    arguments += ["-device", "nvme-subsys,id=subsystem,nqn=storbench"]
    arguments += ["-device", "nvme,serial=storbench,subsys=subsystem"] * 2
    for number, options in ((1, ""), (2, limit)):
        image = random_image(directory / f"ns{number}")
        arguments += disk(f"nvme-ns,nsid={number},shared=on", image, options)
    return arguments


@contextmanager
def storage_guest():
    """A guest with the disks above, and with an iSCSI target and initiator running."""
    with kernel_guest(_hardware) as guest:
        guest.sh(_START)
        yield guest


@contextmanager
def stack(guest, make, remove):
    """Run one script now and the other at the end. Gives the output of the first."""
    output = guest.sh(f"{make}\n{SETTLE}")
    try:
        yield output
    finally:
        guest.sh(f"{SETTLE}\n{remove}\n{SETTLE}")


@contextmanager
def iscsi(guest, sessions=3, size=32 * MiB, wwid=None, authority="test", login_keys=()):
    """One LUN of tgt, logged in to that many times. Gives its paths, such as /dev/sdd.

    `login_keys` maps open-iscsi's names to values, which both sides then offer.
    """
    tid = int(guest.sh("echo >>/run/targets; wc -l </run/targets"))
    target, image = f"iqn.2026-01.{authority}:{tid}", f"/tmp/lun{tid}"
    wwid = wwid or secrets.token_hex(15)
    admin = f"tgtadm --lld iscsi --tid {tid}"
    node = f"iscsiadm -m node -T {target} -p 127.0.0.1"
    disks = f"$(dirname $(grep -lx {target} /sys/class/iscsi_session/*/targetname))"
    keys = "\n".join(
        f"{admin} --op update --mode target -n {name.rpartition('.')[2]} -v {value}\n"
        f"{node} -o update -n '{name}' -v {value}"
        for name, value in dict(login_keys).items()
    )
    make = f"""
        head -c {size} /dev/urandom >{image}
        {admin} --op new --mode target -T {target}
        {admin} --op new --mode logicalunit --lun 1 -b {image}
        {admin} --op update --mode logicalunit --lun 1 --params scsi_id={wwid}
        {admin} --op bind --mode target -I ALL
        {node} -o new >&2
        {node} -o update -n node.session.nr_sessions -v {sessions}
        {keys}
        {node} --login >&2
        for session in {disks}; do
            until [ -e $session/device/target*/*/block/*/queue ]; do sleep 0.1; done
            echo /dev/$(basename $session/device/target*/*/block/*)
        done
    """
    remove = f"{node} --logout; {admin} --op delete --mode target --force; rm {image}"
    with stack(guest, make, remove) as paths:
        yield paths.split()


def grow(guest, path):
    """Double the LUN of the latest `iscsi`, and tell only this path of it."""
    guest.sh(f"""
        tid=$(wc -l </run/targets)
        admin="tgtadm --lld iscsi --tid $tid --op update --mode logicalunit --lun 1 --params"
        truncate -s $((2 * $(stat -c %s /tmp/lun$tid))) /tmp/lun$tid
        $admin removable=1,online=0
        $admin path=/tmp/lun$tid,online=1,removable=0
        before=$(blockdev --getsize64 {path})
        echo 1 >/sys/block/$(basename {path})/device/rescan
        [ $(blockdev --getsize64 {path}) = $((2 * before)) ]
    """)


@contextmanager
def multipath(guest, paths, policy=ROUND_ROBIN):
    """A dm-multipath map of these paths and no others. `policy` is lines of its defaults."""
    allowed = "|".join(path.removeprefix("/dev/") for path in paths)
    make = f"""
        printf '%s\\n' 'defaults {{' 'find_multipaths no' 'user_friendly_names yes' \
            {shlex.join(policy)} '}}' \
            'blacklist {{' 'devnode .*' '}}' \
            'blacklist_exceptions {{' 'devnode "^({allowed})$"' 'property .*' '}}' \
            >/etc/multipath.conf
        multipath -v1 {paths[0]}
    """
    with stack(guest, make, "multipath -F; rm -r /etc/multipath /etc/multipath.conf") as name:
        yield f"/dev/mapper/{name}"


@contextmanager
def multipathd(guest):
    """The daemon, for the maps that there are."""
    make = "multipathd; until multipathd show daemon | grep -q idle; do sleep 0.2; done"
    remove = "multipathd shutdown; while [ -e /run/multipathd.pid ]; do sleep 0.2; done"
    with stack(guest, make, remove):
        yield


@contextmanager
def nvme(guest, native_multipath=True):
    """Two namespaces behind two controllers, the second capped. Gives the devices of each."""
    count = 2 if native_multipath else 4
    guest.sh(f"""
        {SETTLE}
        rmmod nvme nvme_core
        modprobe nvme_core multipath={int(native_multipath)} iopolicy=round-robin
        modprobe nvme io_queue_depth=64
        until [ $(ls -d /sys/class/nvme/*/nvme*n*/queue | wc -l) = 4 ]; do sleep 0.1; done
        until [ $(ls /dev/nvme*n? | wc -l) = {count} ]; do sleep 0.1; done
        {SETTLE}
    """)
    listed = "for d in /dev/nvme*n?; do echo $d $(cat /sys/block/${d#/dev/}/nsid); done"
    devices = [line.split() for line in guest.sh(listed).splitlines()]
    yield [[path for path, nsid in devices if nsid == wanted] for wanted in ("1", "2")]


@contextmanager
def partitions(guest, disk, *other_paths):
    """Two partitions. Gives them as `disk` shows them, then as each other path does."""
    make = f"""
        printf 'label: dos\\n,12MiB\\n,12MiB\\n' | flock {disk} sfdisk -q --no-reread {disk}
        {SETTLE}
        for path in {" ".join(other_paths)}; do
            blockdev --flushbufs $path
            partx --update $path
        done
    """
    with stack(guest, make, f"wipefs -aq {disk}"):
        named = [f"{path}p" if path[-1].isdigit() else path for path in (disk, *other_paths)]
        yield [(f"{name}1", f"{name}2") for name in named]


@contextmanager
def lvm(guest, disks, options="", size="8M"):
    """Two logical volumes. `options` are lvcreate's, such as --stripes 2."""
    only = f"--devices {','.join(disks)}"
    make = f"""
        modprobe dm_raid
        vgcreate {only} -qy group {" ".join(disks)}
        for name in one two; do
            lvcreate {only} -qy --monitor n -L {size} -n $name {options} group
        done
    """
    with stack(guest, make, f"vgremove {only} -qf group; pvremove {only} -q {' '.join(disks)}"):
        yield "/dev/group/one", "/dev/group/two"


@contextmanager
def md(guest, disks, level, options=""):
    """An md array that needs no resynchronising."""
    members = " ".join(disks)
    make = f"""
        modprobe -a raid0 raid1 raid456
        mdadm --create /dev/md0 --run --assume-clean --level={level} {options} \
            --raid-devices={len(disks)} {members}
    """
    with stack(guest, make, f"mdadm --stop /dev/md0; mdadm --zero-superblock {members}"):
        yield "/dev/md0"


@contextmanager
def ext4(guest, device, options="defaults"):
    """Gives the directory where it is mounted."""
    eager = "-E nodiscard,lazy_itable_init=0,lazy_journal_init=0"
    with _mounted(guest, f"mkfs.ext4 -qF {eager} {device}", f"-o {options} {device}") as directory:
        yield directory
    guest.sh(f"wipefs -aq {device}; {SETTLE}")


@contextmanager
def btrfs(guest, devices, profile="single"):
    members = " ".join(devices)
    make = f"""
        modprobe btrfs
        mkfs.btrfs -qf --nodiscard --mixed -d {profile} -m {profile} {members}
        btrfs device scan {members}
    """
    with _mounted(guest, make, devices[0]) as directory:
        yield directory
    guest.sh(f"wipefs -aq {members}; {SETTLE}")


@contextmanager
def nfs(guest, exported):
    """That directory, through the kernel's NFS 4 server and client."""
    make = f"""
        modprobe -a nfsd nfsv4
        mkdir -p /var/lib/nfs/v4recovery
        touch /var/lib/nfs/etab /etc/exports
        mountpoint -q /proc/fs/nfsd || mount -t nfsd nfsd /proc/fs/nfsd
        exportfs -o rw,no_root_squash,no_subtree_check,fsid=0 127.0.0.1:{exported}
        rpc.mountd --foreground -N 2 -N 3 >/dev/null 2>&1 &
        echo $! >/run/mountd.pid
        rpc.nfsd --host 127.0.0.1 --port 2049 -N 3 --grace-time 10 --lease-time 10 2
    """
    remove = "rpc.nfsd 0; exportfs -ua; exportfs -f; kill $(cat /run/mountd.pid)"
    with (
        stack(guest, make, remove),
        _mounted(guest, "", "-t nfs -o vers=4.2 127.0.0.1:/") as directory,
    ):
        yield directory


@contextmanager
def cgroup(guest, limits):
    """Keep the guest's Python in a cgroup with these limits, such as {"cpu.max": "20000"}."""
    make = """
        cd /sys/fs/cgroup
        echo +cpu +io >cgroup.subtree_control
        mkdir limited
    """
    make += "".join(f"echo '{value}' >limited/{name}\n" for name, value in limits.items())
    make += "echo $PPID >limited/cgroup.procs"
    remove = """
        cd /sys/fs/cgroup
        for process in $PPID $$; do echo $process >cgroup.procs; done
        rmdir limited
    """
    with stack(guest, make, remove):
        yield


@contextmanager
def _mounted(guest, make, source):
    directory = f"/mnt/{secrets.token_hex(4)}"
    mount = f"{make}\nmkdir {directory}\nmount {source} {directory}"
    with stack(guest, mount, f"umount {directory}; rmdir {directory}"):
        yield directory
