# System packages.

say() { echo "${0##*/}: $*" >&2; }
die() { say "$@"; exit 1; }

as_root() {
	if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi
}

# apt_install PACKAGE...: installs those that are missing.
apt_install() {
	if ! command -v apt-get >/dev/null; then
		say "no apt here, so assuming this system's equivalents of: $*"
		return
	fi
	local installed package missing=()
	installed=$(dpkg-query -W -f '${db:Status-Status} ${Package}\n' "$@" 2>/dev/null || true)
	for package; do
		grep -qxF "installed $package" <<<"$installed" || missing+=("$package")
	done
	[ ${#missing[@]} = 0 ] && return
	[ "$(id -u)" = 0 ] || command -v sudo >/dev/null ||
		die "as root, run: apt-get install ${missing[*]}"
	say "installing system packages with apt-get: ${missing[*]}"
	as_root flock /run/lock/storbench-apt bash scripts/lib/apt-install-quietly "${missing[@]}"
}

# apt_unpack ARCHITECTURE ROOT PACKAGE...: unpacks them there with all that they need, and notes
# each one's version in ROOT/versions. apt keeps a state of its own, so the system stays as it is.
apt_unpack() {
	local root=$2 apt=$2/apt package link
	local options=(-qq -o "APT::Architecture=$1" -o "APT::Architectures=$1" -o "Dir::Cache=$apt"
		-o "Dir::State=$apt" -o "Dir::State::status=$apt/status" -o "APT::Sandbox::User=$(id -un)")
	mkdir -p "$apt"/{lists,archives}/partial "$root"/usr/{bin,sbin,lib} "$root/versions"
	ln -s usr/bin usr/sbin usr/lib "$root"
	touch "$apt/status"
	apt-get "${options[@]}" update || true # as in apt-install-quietly
	apt-get "${options[@]}" install --download-only --no-install-recommends "${@:3}" >/dev/null
	for package in "$apt"/archives/*.deb; do
		dpkg-deb --fsys-tarfile "$package" | tar -x --keep-directory-symlink -C "$root"
		dpkg-deb --field "$package" Version >"$root/versions/$(dpkg-deb --field "$package" Package)"
	done
	find "$root" -lname '/*' | while read -r link; do
		ln -sfnr "$root$(readlink "$link")" "$link"
	done
	rm -r "$apt"
}
