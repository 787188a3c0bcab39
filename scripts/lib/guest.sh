# The kernel and storage tools of the QEMU guest in tests/beds/kernel.py, for scripts/setup.
# They are unpacked into the cache, since installing them would add services, udev rules and a
# kernel to this machine.

guest_packages=(busybox-static kmod udev tgt open-iscsi multipath-tools kpartx lvm2 mdadm
	btrfs-progs nfs-kernel-server nfs-common)

# guest_unpack: afterwards $cache/guest/root holds those, and what they need that is not installed.
guest_unpack() (
	guest=$cache/guest
	mkdir -p "$cache"
	exec 9>"$cache/guest.lock"
	flock 9
	grep -qsxF "${guest_packages[*]}" "$guest/.complete" && exit
	say "unpacking Debian's kernel and storage tools into $guest"
	rm -rf "$guest"
	mkdir -p "$guest"/apt/{archives,lists}/partial "$guest"/root/usr/{bin,sbin,lib}
	# Lists of its own, so that this needs no root and never meets stale ones.
	apt=(-qq -o Debug::NoLocking=1 -o "APT::Sandbox::User=$(id -un)"
		-o "Dir::Cache=$guest/apt" -o "Dir::State::lists=$guest/apt/lists")
	apt-get "${apt[@]}" update || true
	kernel=$(apt-cache "${apt[@]}" depends linux-image-amd64 | awk '/Depends:/ { print $2; exit }')
	apt-get "${apt[@]}" install --download-only --reinstall --no-install-recommends \
		"$kernel" "${guest_packages[@]}" >/dev/null
	ln -s usr/bin usr/sbin usr/lib "$guest/root"
	for package in "$guest"/apt/archives/*.deb; do
		dpkg-deb --fsys-tarfile "$package" | tar -x --keep-directory-symlink -C "$guest/root"
	done
	rm -r "$guest/apt"
	(exec -a depmod "$guest/root/bin/kmod" -b "$guest/root" "${kernel#linux-image-}")
	echo "${guest_packages[*]}" >"$guest/.complete"
)
