# The libraries that a wheel carries, which the checkout runs on too. libraries.py pins them.
. scripts/lib/conda.sh

cross_compiler=(gcc-aarch64-linux-gnu libc6-dev-arm64-cross)
recipe=$(cat scripts/lib/{libraries.py,no_psl.c} | sha256sum | cut -c-12)

make_libraries() {
	local debian=
	if [ "$1" = aarch64 ]; then
		command -v apt-get >/dev/null ||
			die "on aarch64 three libraries come from apt; without it, set STORBENCH_LIBRARIES=system"
		debian=$2/debian
		apt_unpack arm64 "$debian" libisal-dev liburing-dev libaio-dev
	fi
	conda_python scripts/lib/libraries.py libraries "$1" "$2" ${debian:+"$debian"}
	rm -rf "$2/debian"
}

# use_libraries ARCH: sets $libraries to their folder, and the environment to build against them.
use_libraries() {
	libraries=$cache/libraries-$1-$recipe
	cached "$libraries" make_libraries "$1" "$libraries"
	[ "$1" = "$(uname -m)" ] || export CC=$1-linux-gnu-gcc
	export CPPFLAGS="-I$libraries/include -include $libraries/names.h ${CPPFLAGS:-}"
	export LDFLAGS="-L$libraries/lib ${LDFLAGS:-}"
	export LDSHARED="${CC:-gcc} -shared" # without the paths to Python's own libraries
}

# use_sysroot ARCH: sets the environment to build for the oldest glibc and Python of a wheel.
use_sysroot() {
	local folder=$cache/sysroot-$1-$recipe tree=$1-conda-linux-gnu/sysroot
	local sysroot=$folder/$tree
	cached "$folder" conda_python scripts/lib/libraries.py sysroot "$1" "$folder"
	# Debian's compilers look in their own directories before those of a sysroot.
	CPPFLAGS+=" --sysroot=$sysroot -isystem $folder/kernel/$tree/usr/include"
	CPPFLAGS+=" -isystem $sysroot/usr/include -I$folder/include/python3.11"
	# A function that this glibc lacks would otherwise be left for the loader, unseen by auditwheel.
	CPPFLAGS+=" -Werror=implicit-function-declaration"
	LDFLAGS+=" -B$sysroot/usr/lib64 -L$sysroot/usr/lib64"
}
