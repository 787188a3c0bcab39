"""Host names, in namespaces whose only name server is on their own loopback and never answers."""

import os
import sys

from beds import ROOT
from beds.host import need_root, run

PROGRAM = """
import select, socket, sys
import storbench as sb
from beds import nginx_bucket

dns = socket.socket(type=socket.SOCK_DGRAM)
dns.bind(("127.0.0.1", 53))
with nginx_bucket(sys.argv[1]) as server:
    endpoint = server.endpoint_url.replace("127.0.0.1", "store.test")
    access = {"endpoint_url": endpoint, "credentials": sb.Credentials("any", "one")}
    result = sb.run(sb.S3(server.url, existing=True, concurrency=32, ops=200, **access))
print(result.ops, "asked DNS" if select.select([dns], [], [], 0)[0] else "left DNS alone")
"""
ENTER = """
ip link set lo up
for file in hosts resolv.conf; do mount --bind "$0/$file" /etc/$file; done
exec "$@"
"""


def test_a_name_in_the_hosts_file_goes_there_and_nowhere_else(tmp_path):
    need_root("a network namespace")
    (tmp_path / "hosts").write_text("127.0.0.1 localhost store.test\n")
    (tmp_path / "resolv.conf").write_text("nameserver 127.0.0.1\noptions timeout:1 attempts:1\n")
    inside = ["unshare", "--mount", "--net", "sh", "-ec", ENTER, tmp_path]
    env = os.environ | {"PYTHONPATH": str(ROOT / "tests")}
    output = run(*inside, sys.executable, "-Pc", PROGRAM, tmp_path, env=env)
    assert output == "200 left DNS alone"
