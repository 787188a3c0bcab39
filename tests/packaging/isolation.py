"""Whether an installed storbench keeps its libraries apart from the rest of its process."""

import os
import re
import ssl

from beds import ROOT
from beds.host import run

# What a process does before it imports the engine.
ORDERS = {
    "ssl first": "import ssl, hashlib",
    "engine first": "",
    "theirs global": """
for name in ("libssl.so.3", "libcurl.so.4", "libz.so.1"):
    ctypes.CDLL(name, os.RTLD_GLOBAL)
""",
    "ours global": "sys.setdlopenflags(os.RTLD_GLOBAL | os.RTLD_NOW)",
}
PROGRAM = """
import ctypes, os, sys
{first}
from storbench import _engine
import boto3, ssl, storbench as sb
assert sb.run(sb.S3(sys.argv[1], objects=2, object_size="4k", ops=4)).ops == 4
assert boto3.client("s3").list_buckets()["Buckets"]
print(*_engine.s3_versions().values(), ssl.OPENSSL_VERSION, sep="\\n")
"""
OURS = re.compile(r"storbench\.libs/|storbench/_engine")
SHARED = re.compile(r"/(ld-linux|lib(c|m|dl|pthread|resolv|rt)\.so|libpython)|/python[\d.]*$")


def pinned(name):
    return re.search(rf'"{name}=([\d.]+)"', (ROOT / "scripts/lib/libraries.py").read_text())[1]


def check_isolation(python, order, server, directory):
    """Both OpenSSLs reach the server, and by the loader's own log no symbol crosses over."""
    logging = {"LD_BIND_NOW": "1", "LD_DEBUG": "bindings", "LD_DEBUG_OUTPUT": f"{directory}/log"}
    program = PROGRAM.format(first=ORDERS[order])
    output = run(python, "-Pc", program, server.url, env=os.environ | server.env | logging)
    curl, tls, crypto, theirs = output.splitlines()
    assert (curl, tls, crypto) == (pinned("libcurl"), f"OpenSSL/{crypto}", pinned("openssl"))
    assert theirs == ssl.OPENSSL_VERSION

    log = "".join(path.read_text() for path in directory.glob("log.*"))
    bindings = re.findall(r"binding file (\S+) \S+ to (\S+) \S+ \w+ symbol `(\w+)'", log)
    assert any("libcurl-" in user and "libssl-" in owner for user, owner, _ in bindings)
    crossing = [
        (user, owner, symbol)
        for user, owner, symbol in bindings
        if bool(OURS.search(user)) != bool(OURS.search(owner))
        and not SHARED.search(owner)
        and symbol != "PyInit__engine"
    ]
    assert not crossing
