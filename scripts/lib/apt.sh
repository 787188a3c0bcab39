# System packages, for scripts/setup.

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
