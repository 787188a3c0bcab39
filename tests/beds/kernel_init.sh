#!/busybox sh
# The guest's first process. Its root is in memory, with the host's programs mounted read-only.
set -e
/busybox mkdir -p /bin /new
/busybox --install -s /bin
for module in /modules/*; do insmod "$module"; done

share() {
	mkdir -p "$2"
	mount -t 9p -o ro,trans=virtio,version=9p2000.L,cache=loose,msize=512000 "$1" "$2"
}

mount -t tmpfs -o mode=755 root /new
cd /new
mkdir -p dev proc sys run tmp mnt usr var/lib
ln -s usr/bin usr/sbin usr/lib usr/lib64 .
ln -s ../run ../run/lock var
mount -t devtmpfs dev dev
mount -t proc proc proc
mount -t sysfs sys sys
mount -t cgroup2 cgroup sys/fs/cgroup
mkdir -p run/lock dev/shm

share usr layers/usr
share unpacked layers/unpacked
mount -t overlay -o lowerdir=layers/unpacked/usr:layers/usr usr usr
cp -a layers/unpacked/etc .
echo root:x:0:0::/:/bin/sh >etc/passwd
printf '%s\n' root:x:0: disk:x:6: >etc/group
echo 127.0.0.1 localhost >etc/hosts
ln -s /proc/self/mounts etc/mtab
ip link set lo up

. /start # written for each boot: mounts Python and the checkout, and starts the agent
