# Programs from conda-forge, for scripts/setup: one folder a package, shared by all checkouts.

cache=${XDG_CACHE_HOME:-$HOME/.cache}/storbench

conda_prefix() { echo "$cache/${1//=/-}"; }

# conda_install SPEC: afterwards its programs are in $(conda_prefix SPEC)/bin.
conda_install() (
	prefix=$(conda_prefix "$1")
	mkdir -p "$cache"
	exec 9>"$cache/lock"
	flock 9
	[ -e "$prefix/.complete" ] && exit
	say "getting $1 from conda-forge into $prefix"
	if ! "$cache/rattler/bin/python" -c 'import rattler' 2>/dev/null; then
		python3 -m venv --clear "$cache/rattler"
		"$cache/rattler/bin/pip" install -qq --disable-pip-version-check "py-rattler>=0.9"
	fi
	rm -rf "$prefix"
	"$cache/rattler/bin/python" scripts/lib/conda_install.py "$1" "$prefix"
	touch "$prefix/.complete"
)
