# Programs from conda-forge: one folder a package, in a cache that all checkouts share.
. scripts/lib/apt.sh

cache=${XDG_CACHE_HOME:-$HOME/.cache}/storbench

# cached FOLDER COMMAND...: runs the command to fill that folder, unless it is already complete.
cached() (
	[ -e "$1/.complete" ] && exit
	mkdir -p "$cache"
	exec 9>"$1.lock"
	flock 9
	[ -e "$1/.complete" ] && exit
	say "getting $1"
	rm -rf "$1"
	mkdir "$1"
	"${@:2}" >&2
	touch "$1/.complete"
)

make_conda_tools() {
	python3 -m venv "$1"
	"$1/bin/pip" install -qq --disable-pip-version-check py-rattler==0.30.0 patchelf==0.19.3.0
}

conda_python() {
	cached "$cache/conda-tools" make_conda_tools "$cache/conda-tools"
	"$cache/conda-tools/bin/python" "$@"
}

conda_prefix() { echo "$cache/${1//=/-}"; }

# conda_install SPEC: afterwards its programs are in $(conda_prefix SPEC)/bin.
conda_install() {
	cached "$(conda_prefix "$1")" conda_python scripts/lib/conda_install.py "$1" "$(conda_prefix "$1")"
}
