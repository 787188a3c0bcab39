"""Builds the C extension; everything else is in pyproject.toml."""

import os
import subprocess
import sysconfig
import tempfile
from concurrent.futures import ThreadPoolExecutor
from glob import glob

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import CompileError

# Each header, with its package on Debian or Ubuntu and on Fedora or RHEL.
HEADERS = {
    "Python.h": ("python3-dev", "python3-devel"),
    "liburing.h": ("liburing-dev", "liburing-devel"),
    "libaio.h": ("libaio-dev", "libaio-devel"),
    "curl/curl.h": ("libcurl4-openssl-dev", "libcurl-devel"),
    "openssl/evp.h": ("libssl-dev", "openssl-devel"),
    "isa-l/crc.h": ("libisal-dev", "isa-l-devel"),
}
# The oldest versions, each with source that no older one compiles. liburing 0.7 would build, but
# its timed wait spins for ever on a ring that defers completions.
OLDEST = {
    "libcurl 7.81": "#include <curl/curl.h>\nchar is[CURL_AT_LEAST_VERSION(7, 81, 0) ? 1 : -1];",
    "liburing 2.1": "#include <liburing.h>\nvoid *since = io_uring_mlock_size;",
}
# Not strict C11, in which the headers of older liburings do not compile.
FLAGS = [
    "-std=gnu11",
    "-O2",
    "-ftree-vectorize",
    "-Wall",
    "-Wextra",
    "-fvisibility=hidden",
    "-pthread",
]
if os.environ.get("STORBENCH_WERROR") == "1":
    FLAGS.append("-Werror")


def install_advice(packages: list[tuple[str, str]]) -> str:
    debian, fedora = (" ".join(names) for names in zip(*packages, strict=True))
    return f"run `apt-get install {debian}` (or `dnf install {fedora}`)"


class BuildEngine(build_ext):
    """Checks for headers first, compiles in parallel, and optimises across files if it can."""

    def build_extension(self, ext: Extension) -> None:
        self.check_headers()
        # clang's LTO needs a linker plugin that is often not installed.
        if self.compiles("int probe;", "-flto=auto", "-shared"):
            ext.extra_compile_args = [*FLAGS, "-flto=auto"]
        ext.extra_link_args = ext.extra_compile_args  # with LTO, the link generates the code
        self.compile_in_parallel()
        super().build_extension(ext)

    def check_headers(self) -> None:
        if not self.compiles("#include <stdio.h>", "-E"):
            advice = install_advice([("gcc libc6-dev", "gcc")])
            raise CompileError(f"storbench needs a working C compiler: {advice}")
        includes = [f"-I{path}" for path in (*self.include_dirs, sysconfig.get_path("include"))]
        missing = [h for h in HEADERS if not self.compiles(f"#include <{h}>", "-E", *includes)]
        if missing:
            advice = install_advice([HEADERS[header] for header in missing])
            raise CompileError(f"storbench needs {', '.join(missing)}: {advice}")
        old = [name for name, text in OLDEST.items() if not self.compiles(text, "-c", *includes)]
        if old:
            raise CompileError(
                f"storbench needs at least {' and '.join(old)}, as in Ubuntu 22.04 or Debian 12: "
                "use such a system, or point CFLAGS and LDFLAGS at newer libraries"
            )

    def compiles(self, source: str, *flags: str) -> bool:
        with tempfile.TemporaryDirectory() as folder:
            command = [*self.compiler.compiler_so, *flags, "-xc", "-", "-o", f"{folder}/probe"]
            try:
                probe = subprocess.run(command, input=source.encode(), capture_output=True)
            except FileNotFoundError:
                return False
        return probe.returncode == 0

    def compile_in_parallel(self) -> None:
        """setuptools runs extensions in parallel, but never the files of one."""
        compile_serially = self.compiler.compile

        def compile_all(sources: list[str], **options: object) -> list[str]:
            with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
                objects = pool.map(lambda source: compile_serially([source], **options), sources)
                return [path for (path,) in objects]

        self.compiler.compile = compile_all


engine = Extension(
    "storbench._engine",
    sources=sorted(glob("csrc/**/*.c", recursive=True)),
    depends=sorted(glob("csrc/**/*.h", recursive=True)),
    include_dirs=["csrc"],
    define_macros=[("_GNU_SOURCE", None), ("Py_LIMITED_API", "0x030B0000")],
    extra_compile_args=FLAGS,
    libraries=["uring", "aio", "curl", "ssl", "crypto", "isal", "m"],
    py_limited_api=True,
)

setup(
    ext_modules=[engine],
    cmdclass={"build_ext": BuildEngine},
    options={"bdist_wheel": {"py_limited_api": "cp311"}},
)
