"""Garage and SeaweedFS: S3 servers that share no code with MinIO, each on loopback only."""

import secrets
import subprocess
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from socket import create_server

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

import storbench as sb
from beds.host import daemon, disk_directory, find_program, run, wait_until

GARAGE_CONFIG = """
metadata_dir = "{directory}/meta"
data_dir = "{directory}/data"
db_engine = "lmdb"
replication_factor = 1
rpc_bind_addr = "127.0.0.1:{rpc}"
rpc_public_addr = "127.0.0.1:{rpc}"
rpc_secret = "{secret}"

[s3_api]
s3_region = "garage"
api_bind_addr = "127.0.0.1:{api}"
"""
SEAWEED_USERS = """{{"identities": [{{
  "name": "tests",
  "credentials": [{{"accessKey": "{key}", "secretKey": "{secret}"}}],
  "actions": ["Admin", "Read", "Write", "List", "Tagging"]
}}]}}"""


@dataclass(frozen=True)
class Server:
    endpoint_url: str
    access_key: str
    secret_key: str
    region: str
    pid: int
    bucket = "storbench"
    url = f"s3://{bucket}"

    @property
    def access(self):
        """Options for a workload, which is left to find the region."""
        credentials = sb.Credentials(self.access_key, self.secret_key)
        return {"endpoint_url": self.endpoint_url, "credentials": credentials}

    def client(self):
        return boto3.Session(self.access_key, self.secret_key, region_name=self.region).client(
            "s3",
            endpoint_url=self.endpoint_url,
            config=Config(proxies={}, retries={"total_max_attempts": 1}),
        )

    def accepts_objects(self):
        client = self.client()
        try:
            if not client.list_buckets()["Buckets"]:
                client.create_bucket(Bucket=self.bucket)
            client.put_object(Bucket=self.bucket, Key="ready", Body=b"1" * 5000)
            client.delete_object(Bucket=self.bucket, Key="ready")
        except (BotoCoreError, ClientError):
            return False
        return True

    def listeners(self):
        """The addresses that the server has bound."""
        lines = run("ss", "-Hltunp").splitlines()
        return [line.split()[4] for line in lines if f"pid={self.pid}," in line]


def free_ports(count):
    with ExitStack() as held:
        sockets = [held.enter_context(create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [socket.getsockname()[1] for socket in sockets]


@contextmanager
def garage():
    """One node, in the region `garage`. It sends traces only where it is told to."""
    rpc, api = free_ports(2)
    key, secret = f"GK{secrets.token_hex(12)}", secrets.token_hex(32)
    with disk_directory() as directory:
        config = directory / "garage.toml"
        fields = {"directory": directory, "rpc": rpc, "api": api, "secret": secrets.token_hex(32)}
        config.write_text(GARAGE_CONFIG.format(**fields))

        def answers():
            status = [find_program("garage"), "-c", config, "status"]
            return subprocess.run(status, capture_output=True).returncode == 0

        def command(*args):
            return run("garage", "-c", config, *args)

        with daemon("garage", "-c", config, "server", ready=answers) as process:
            node = command("node", "id", "--quiet").partition("@")[0]
            command("layout", "assign", "--zone=here", "--capacity=100G", node)
            command("layout", "apply", "--version=1")
            command("key", "import", "--yes", "-n", "tests", key, secret)
            command("key", "allow", "--create-bucket", key)
            server = Server(f"http://127.0.0.1:{api}", key, secret, "garage", process.pid)
            wait_until(server.accepts_objects, "Garage to take objects")
            yield server


@contextmanager
def seaweedfs():
    """Master, volume server, filer and S3 gateway in one process."""
    names = [
        f"{part}.port{kind}"
        for part in ("s3", "master", "volume", "filer")
        for kind in ("", ".grpc")
    ]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    key, secret = secrets.token_hex(10), secrets.token_hex(20)
    with disk_directory() as directory:
        (directory / "users.json").write_text(SEAWEED_USERS.format(key=key, secret=secret))
        flags = [f"-{name}={port}" for name, port in ports.items()]
        flags += ["-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3.ip.bind=127.0.0.1"]
        flags += ["-master.telemetry=false", "-s3.port.iceberg=0", "-volume.preStopSeconds=0"]
        flags += [f"-dir={directory}", "-master.volumeSizeLimitMB=1024", "-volume.max=100"]
        flags += ["-s3", f"-s3.config={directory}/users.json"]
        with daemon("weed", "server", *flags, ready=lambda: True) as process:
            url = f"http://127.0.0.1:{ports['s3.port']}"
            server = Server(url, key, secret, "us-east-1", process.pid)
            wait_until(server.accepts_objects, "SeaweedFS to take objects", seconds=90)
            yield server
