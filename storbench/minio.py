"""A throwaway MinIO server, for the demo and for tests."""

from __future__ import annotations

import base64
import ipaddress
import os
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from typing import IO, TYPE_CHECKING, Self, cast

from storbench.base import signals
from storbench.base.errors import Refused
from storbench.base.forks import not_inherited
from storbench.base.outputs import temporary_directory

if TYPE_CHECKING:
    from mypy_boto3_s3 import S3Client

REGION = "us-east-1"
START_SECONDS = 60
STOP_SECONDS = 60
START_ATTEMPTS = 3  # another process may take the port between our choosing and MinIO's binding

# Runs MinIO until standard input gives a line or closes, as it does however the parent ends, then
# removes the directory. PR_SET_PDEATHSIG would follow the starting thread, and leave the data.
_SUPERVISOR = """
directory=$1; shift
exec 3<&0
"$@" 3<&- &
server=$!
{ read -r _ <&3; kill -KILL $server; } &
watcher=$!
wait $server
kill $watcher
rm -rf -- "$directory"
"""


class MinioServer:
    """A MinIO with random credentials and one bucket, which lives for a `with` block.

    Its data goes in a new directory under `parent` (by default the system's temporary directory).
    With `tls` it serves https, and `ca_bundle` is the private CA to trust. `host` is the IP
    address that it listens on. It can encrypt objects, and `kms_key` names its one KMS key.
    """

    endpoint_url: str

    def __init__(
        self,
        *,
        tls: bool = False,
        parent: str | os.PathLike[str] | None = None,
        host: str = "127.0.0.1",
    ) -> None:
        self.access_key = secrets.token_hex(10)
        self.secret_key = secrets.token_hex(20)
        self.region = REGION
        self.bucket = "storbench"
        self.kms_key = "storbench-key"
        self.url = f"s3://{self.bucket}"
        self.ca_bundle: str | None = None
        self._tls = tls
        self._parent = parent
        self._host = ipaddress.IPv4Address(host).compressed
        self._cleanup = ExitStack()
        self._process = 0  # the one that started it

    def __repr__(self) -> str:
        return f"<MinioServer {getattr(self, 'endpoint_url', 'not started')}>"

    def __enter__(self) -> Self:
        program = _find_minio()
        for _ in range(START_ATTEMPTS):
            with ExitStack() as cleanup:
                cleanup.enter_context(signals.holding(self.__exit__))
                complaint = self._start(program, cleanup)
                if complaint is None:
                    self._cleanup, self._process = cleanup.pop_all(), os.getpid()
                    return self
        raise Refused(f"MinIO did not start: {complaint}")

    def __exit__(self, *exc_info: object) -> None:
        if os.getpid() == self._process:
            with signals.uninterrupted(bounded=True):
                self._cleanup.close()

    @property
    def env(self) -> dict[str, str]:
        """The environment variables that point storbench, boto3 or the AWS CLI at this server."""
        return {
            "AWS_ENDPOINT_URL": self.endpoint_url,
            "AWS_ENDPOINT_URL_S3": self.endpoint_url,  # the user's own would win otherwise
            "AWS_IGNORE_CONFIGURED_ENDPOINT_URLS": "false",
            "AWS_ACCESS_KEY_ID": self.access_key,
            "AWS_SECRET_ACCESS_KEY": self.secret_key,
            "AWS_SESSION_TOKEN": "",
            "AWS_DEFAULT_REGION": self.region,
            "AWS_REGION": self.region,
            "AWS_EC2_METADATA_DISABLED": "true",
            **({"AWS_CA_BUNDLE": self.ca_bundle} if self.ca_bundle else {}),
        }

    def client(self) -> S3Client:
        """A boto3 client for this server that ignores the user's AWS settings and proxies."""
        import boto3
        import botocore.session
        from botocore.config import Config
        from botocore.configprovider import BOTOCORE_DEFAUT_SESSION_VARIABLES as settings

        # Each setting keeps its default, and loses its key in the files and its variable.
        defaults = {name: (None, None, *rest) for name, (_, _, *rest) in settings.items()}
        no_file = (None, None, os.devnull, None)
        core = botocore.session.Session(
            {**defaults, "config_file": no_file, "credentials_file": no_file}
        )
        return boto3.Session(botocore_session=core).client(
            "s3",
            endpoint_url=self.endpoint_url,
            aws_access_key_id=self.access_key,
            aws_secret_access_key=self.secret_key,
            region_name=self.region,
            verify=self.ca_bundle or True,
            config=Config(
                proxies={}, s3={"addressing_style": "path"}, retries={"total_max_attempts": 1}
            ),
        )

    def _start(self, program: str, cleanup: ExitStack) -> str | None:
        """Start the server and make the bucket, or return why that failed."""
        parent = self._parent or temporary_directory()
        try:
            directory = Path(tempfile.mkdtemp(prefix="storbench-minio-", dir=parent)).resolve()
        except OSError as error:
            raise Refused(
                f"can't keep MinIO's data in {os.path.abspath(parent)}: {error.strerror}; "
                "choose a writable directory"
            ) from None
        cleanup.callback(shutil.rmtree, directory, ignore_errors=True)
        if self._tls:
            self.ca_bundle = str(make_certificates(directory, self._host))
        address = f"{self._host}:{free_port(self._host)}"
        self.endpoint_url = f"{'https' if self._tls else 'http'}://{address}"
        command = [program, "server", "--quiet", "--json", "--address", address]
        command += ["--certs-dir", str(directory / "certs"), str(directory / "data")]
        log = cleanup.enter_context((directory / "log").open("w+", errors="replace"))
        supervisor = subprocess.Popen(
            ["/bin/sh", "-c", _SUPERVISOR, "storbench-minio", directory, *command],
            env=self._server_env(directory),
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            start_new_session=True,  # Ctrl-C must leave it up while a run removes its objects
        )
        cleanup.callback(_stop, supervisor)
        # A forked child's copy would keep the server up after its parent was killed.
        cleanup.enter_context(not_inherited(cast(IO[bytes], supervisor.stdin).fileno()))
        if self._make_bucket(supervisor):
            return None
        log.seek(0)
        return " ".join(log.read().split())[-500:] or f"no answer in {START_SECONDS} s"

    def _server_env(self, directory: Path) -> dict[str, str]:
        return {
            "PATH": os.defpath,
            "HOME": str(directory),
            "MINIO_ROOT_USER": self.access_key,
            "MINIO_ROOT_PASSWORD": self.secret_key,
            "MINIO_KMS_SECRET_KEY": f"{self.kms_key}:{base64.b64encode(os.urandom(32)).decode()}",
            "MINIO_UPDATE": "off",
            "MINIO_BROWSER": "off",
        }

    def _make_bucket(self, supervisor: subprocess.Popen[bytes]) -> bool:
        from botocore.exceptions import BotoCoreError, ClientError

        client = self.client()
        deadline = time.monotonic() + START_SECONDS
        while supervisor.poll() is None and time.monotonic() < deadline:
            try:
                client.create_bucket(Bucket=self.bucket)
            except (BotoCoreError, ClientError):
                time.sleep(0.05)
            else:
                client.close()
                return True
        return False


def _stop(supervisor: subprocess.Popen[bytes]) -> None:
    try:
        supervisor.communicate(b"\n", timeout=STOP_SECONDS)
    except subprocess.TimeoutExpired:
        os.killpg(supervisor.pid, signal.SIGKILL)


def free_port(host: str = "127.0.0.1") -> int:
    """A TCP port that nothing on `host` uses now."""
    with socket.create_server((host, 0)) as listener:
        return int(listener.getsockname()[1])


def _find_minio() -> str:
    program = shutil.which("minio") or shutil.which("minio", path=Path(sys.executable).parent)
    if program is None:
        raise Refused(
            "the minio program is not on PATH: run scripts/setup in a storbench checkout, "
            "or `conda install -c conda-forge minio-server`"
        )
    return program


def make_certificates(directory: Path, host: str) -> Path:
    """Make a CA, and a server certificate in `directory`/certs signed by it. Return the CA's."""

    def issue(name: str, key: str, certificate: str, extensions: list[str], *signer: str) -> None:
        command = ["openssl", "req", "-x509", "-config", os.devnull, "-days", "30", "-nodes"]
        command += ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-subj", f"/CN={name}"]
        command += ["-keyout", key, "-out", certificate, *signer]
        for extension in extensions:
            command += ["-addext", extension]
        try:
            subprocess.run(command, cwd=directory, check=True, capture_output=True, timeout=60)
        except (OSError, subprocess.SubprocessError) as error:
            raise Refused("https needs a certificate: install OpenSSL 3's openssl") from error

    (directory / "certs").mkdir()
    authority = ["basicConstraints=critical,CA:TRUE", "keyUsage=critical,keyCertSign"]
    server = [f"subjectAltName=IP:{host},DNS:localhost", "extendedKeyUsage=serverAuth"]
    signer = ["-CA", "ca.crt", "-CAkey", "ca.key"]
    issue("storbench throwaway CA", "ca.key", "ca.crt", authority)
    issue(host, "certs/private.key", "certs/public.crt", server, *signer)
    (directory / "ca.key").unlink()
    return directory / "ca.crt"
