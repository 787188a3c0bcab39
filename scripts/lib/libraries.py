"""Makes the libraries that a wheel carries, from conda-forge's builds; see libraries.sh.

libraries.py libraries ARCH DIRECTORY [DEBIAN ROOT]   include/, lib/, licenses/ and names.h
libraries.py sysroot ARCH DIRECTORY                    the oldest system that a wheel serves

Each library, and each symbol that it exports, gets a name of our own. Otherwise the loader would
bind libcurl to whichever OpenSSL the process has, such as Python's.
"""

import asyncio
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from rattler import Override, VirtualPackage, VirtualPackageOverrides, install, solve

PINS = ["libcurl=8.23.0", "openssl=3.6.5", "isa-l=2.32.1", "liburing=2.14", "libaio=0.3.113"]
# libcurl links these, though storbench uses none.
PINS += ["krb5=1.22.2", "keyutils=1.6.3", "libnghttp2=1.68.1", "libssh2=1.11.1"]
PINS += ["libzlib=1.3.2", "zstd=1.5.7"]

GLIBC = "2.28"
LINKED = ["libcurl.so", "libssl.so", "libcrypto.so", "libisal.so", "liburing.so", "libaio.so"]
OF_GLIBC = re.compile(r"(ld-linux.*|lib(c|dl|m|pthread|resolv|rt))\.so\.\d")
# Where conda-forge has no build: the distribution's package, and its headers.
FROM_DEBIAN = {
    "isa-l": ("libisal-dev", ["isa-l"]),
    "liburing": ("liburing-dev", ["liburing", "liburing.h"]),
    "libaio": ("libaio-dev", ["libaio.h"]),
}
# The prefix compiled into each library, where it looks for openssl.cnf, providers, certificates
# and Kerberos plugins. Nobody can put a file there.
NOWHERE = "/dev/null"
PREFIX = "storbench_"
NOTICE = f"""\
The libraries in storbench.libs come from these packages, whose recipes name their sources. Their
licences are in the directories beside this file. Their code is unchanged, but their files are
renamed and their symbols have the prefix {PREFIX}, by scripts/lib/libraries.py. The file
named libpsl is storbench's own scripts/lib/no_psl.c.

"""


def run(*command: str | Path) -> str:
    return subprocess.check_output(command, text=True)


def patchelf(*arguments: str | Path) -> str:
    return run(Path(sys.executable).with_name("patchelf"), *arguments)


async def fetch(pins: list[str], arch: str, prefix: Path) -> None:
    """Only these packages, in builds that suit each other."""
    platforms = [f"linux-{arch.removeprefix('x86_')}", "noarch"]
    system = VirtualPackage.detect(VirtualPackageOverrides(libc=Override.string(GLIBC)))
    solved = await solve(["conda-forge"], pins, platforms=platforms, virtual_packages=system)
    names = [pin.partition("=")[0] for pin in pins]
    records = [record for record in solved if record.name.normalized in names]
    await install(
        records,
        prefix,
        alternative_target_prefix=NOWHERE,
        show_progress=False,
    )


def copy_conda_licenses(prefix: Path, licenses: Path) -> list[str]:
    origins = []
    for path in sorted(prefix.glob("conda-meta/*.json")):
        package = json.loads(path.read_text())
        texts = Path(package["extracted_package_dir"], "info/licenses")
        shutil.copytree(texts, licenses / package["name"])
        origins.append("{name} {version}, conda-forge's {build}: {license}".format(**package))
    return origins


def add_debian_packages(root: Path, prefix: Path, licenses: Path) -> list[str]:
    origins = []
    for name, (package, headers) in FROM_DEBIAN.items():
        run("cp", "-r", *(root / "usr/include" / each for each in headers), prefix / "include")
        (library,) = root.glob(f"usr/lib/*/{package.removesuffix('-dev')}.so")
        shutil.copy(library, prefix / "lib")
        (licenses / name).mkdir()
        notice = Path(shutil.copy(root / "usr/share/doc" / package / "copyright", licenses / name))
        for text in re.findall(r"/usr/share/common-licenses/[\w.-]*\w", notice.read_text()):
            shutil.copy(text, licenses / name)
        version = (root / "versions" / package).read_text().strip()
        origins.append(f"{name} {version}, the build machine's distribution's {package}")
    return origins


def private_name(soname: str) -> str:
    return soname.replace(".so", "-storbench.so", 1)


def copy_renamed(library: Path, lib: Path) -> Path:
    """With every library that it needs, from beside it."""
    copy = lib / private_name(patchelf("--print-soname", library).strip())
    if not copy.exists():
        shutil.copyfile(library, copy)
        for needed in patchelf("--print-needed", copy).split():
            if not OF_GLIBC.fullmatch(needed):
                ours = copy_renamed(library.with_name(needed), lib)
                patchelf("--replace-needed", needed, ours.name, copy)
        patchelf("--set-soname", copy.name, copy)
        # Unlike a RUNPATH, this comes before LD_LIBRARY_PATH.
        patchelf("--force-rpath", "--set-rpath", "$ORIGIN", copy)
    return copy


def exported(library: Path) -> set[str]:
    lines = map(str.split, run("nm", "--dynamic", "--defined-only", library).splitlines())
    return {name.partition("@")[0] for _, kind, name in lines if kind != "A"}  # A is a version


def rename_symbols(out: Path, scratch: Path) -> None:
    libraries = list(out.glob("lib/*.so.*"))
    renames = scratch / "renames"
    every = set().union(*map(exported, libraries))
    renames.write_text("".join(f"{name} {PREFIX}{name}\n" for name in sorted(every)))
    ours = set().union(*(exported(out / "lib" / name) for name in LINKED))
    pragmas = (f"#pragma redefine_extname {name} {PREFIX}{name}\n" for name in sorted(ours))
    (out / "names.h").write_text("".join(pragmas))
    patchelf("--rename-dynamic-symbols", renames, *libraries)


async def make_libraries(arch: str, out: Path, debian: Path | None = None) -> None:
    pins = [pin for pin in PINS if not (debian and pin.partition("=")[0] in FROM_DEBIAN)]
    with tempfile.TemporaryDirectory(dir=out.parent) as scratch:
        prefix = Path(scratch)
        await fetch(pins, arch, prefix)
        origins = copy_conda_licenses(prefix, out / "licenses")
        if debian:
            origins += add_debian_packages(debian, prefix, out / "licenses")
        (out / "licenses/README").write_text(NOTICE + "".join(f"{each}\n" for each in origins))
        no_psl = [Path(__file__).with_name("no_psl.c"), "-o", prefix / "lib/libpsl.so.5"]
        compiler = "gcc" if arch == os.uname().machine else f"{arch}-linux-gnu-gcc"
        run(compiler, "-shared", "-nostdlib", "-fPIC", "-Wl,-soname,libpsl.so.5", *no_psl)
        shutil.copytree(prefix / "include", out / "include")
        (out / "lib").mkdir()
        for name in LINKED:
            (out / "lib" / name).symlink_to(copy_renamed(prefix / "lib" / name, out / "lib").name)
        rename_symbols(out, prefix)


async def make_sysroot(arch: str, out: Path) -> None:
    """Old glibc and Python, with kernel headers that are new enough for liburing's."""
    platform = f"linux-{arch.removeprefix('x86_')}"
    await fetch([f"sysroot_{platform}={GLIBC}", "python=3.11"], arch, out)
    await fetch([f"kernel-headers_{platform}=5.14"], arch, out / "kernel")


make = {"libraries": make_libraries, "sysroot": make_sysroot}[sys.argv[1]]
asyncio.run(make(sys.argv[2], *map(Path, sys.argv[3:])))
os._exit(0)  # as in conda_install.py
