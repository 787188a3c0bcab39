# The kernel and storage tools of the QEMU guests in tests/beds/kernel.py.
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

arm_packages=(linux-image-arm64 busybox-static bash coreutils kmod mount openssl python3 libstdc++6)
arm_wheels=(boto3 click msgspec numpy rich pip cloudpickle) # the last two for the tests

make_arm_guest() {
	local root=$1/root version
	apt_unpack arm64 "$root" "${arm_packages[@]}"
	(exec -a depmod "$cache/guest/root/bin/kmod" -b "$root" "$(ls "$root/lib/modules")")
	version=$(basename "$(readlink "$root/usr/bin/python3")" | tr -dc 0-9.)
	.venv/bin/pip install -qq --disable-pip-version-check --only-binary :all: \
		--platform manylinux_2_28_aarch64 --platform manylinux2014_aarch64 --python-version "$version" \
		--target "$root/usr/local/lib/python$version/dist-packages" "${arm_wheels[@]}"
	# Bytecode is the same on every CPU, and takes minutes to make under emulation.
	.venv/bin/python -m compileall -qq "$root/usr/lib/python$version"
}

# arm_guest_unpack: afterwards $cache/guest-arm64/root is a whole arm64 system, without storbench.
arm_guest_unpack() {
	local guest=$cache/guest-arm64 wanted="${arm_packages[*]} ${arm_wheels[*]}"
	grep -qsxF "$wanted" "$guest/.complete" || rm -f "$guest/.complete"
	guest_unpack
	cached "$guest" make_arm_guest "$guest"
	echo "$wanted" >"$guest/.complete"
}
