"""nginx posing as a read-only bucket: fast enough to show what a client costs, as MinIO is not."""

import os
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

from beds.access import unchecked_env
from beds.host import daemon
from storbench.minio import free_port, make_certificates

BUCKET = "static"
CONFIG = """
daemon off;
{user}
pid nginx.pid;
worker_processes {workers};
worker_rlimit_nofile 4096;
events {{ worker_connections 4096; }}
http {{
    access_log off;
    sendfile on;
    tcp_nopush on;
    keepalive_requests 1000000000;
    open_file_cache max=1024;
    default_type application/octet-stream;
    client_body_temp_path temp; proxy_temp_path temp; fastcgi_temp_path temp;
    scgi_temp_path temp; uwsgi_temp_path temp;
    server {{
        listen 127.0.0.1:{port} backlog=4096{tls};
        root .;
        location = /{bucket} {{ try_files /listing.xml =404; }}
        location = /{bucket}/ {{ try_files /listing.xml =404; }}
        location /{bucket}/ {{ }}
        location / {{ return 404; }}
    }}
}}
"""
# AES-128-GCM is what AWS and MinIO choose.
TLS = """ ssl;
        ssl_certificate certs/public.crt;
        ssl_certificate_key certs/private.key;
        ssl_protocols TLSv1.3;
        ssl_conf_command Ciphersuites TLS_AES_128_GCM_SHA256"""


@dataclass(frozen=True)
class StaticBucket:
    """Answers GET, ranged GET and HEAD, whatever the signature. A listing ignores its prefix."""

    endpoint_url: str
    directory: Path
    ca_bundle: str | None
    bucket = BUCKET
    url = f"s3://{BUCKET}"

    @property
    def env(self):
        trusted = {"AWS_CA_BUNDLE": self.ca_bundle} if self.ca_bundle else {}
        return unchecked_env(self.endpoint_url) | trusted


@contextmanager
def nginx_bucket(directory, *, workers=1, tls=False):
    """Serve the files that `directory` holds now as the objects of a StaticBucket."""
    directory = Path(directory).resolve()
    port = free_port()
    user = "user root;" if os.geteuid() == 0 else ""  # `nobody` can't read a private directory
    with tempfile.TemporaryDirectory(prefix="storbench-nginx-") as name:
        prefix = Path(name)
        (prefix / BUCKET).symlink_to(directory)
        (prefix / "listing.xml").write_text(listing(directory))
        config = prefix / "nginx.conf"
        ca_bundle = str(make_certificates(prefix, "127.0.0.1")) if tls else None
        settings = {"user": user, "workers": workers, "port": port, "tls": TLS if tls else ""}
        config.write_text(CONFIG.format(bucket=BUCKET, **settings))
        listening = (prefix / "nginx.pid").exists
        with daemon(
            "nginx", "-p", prefix, "-c", config, "-g", "error_log stderr;", ready=listening
        ):
            yield StaticBucket(f"http{'s' if tls else ''}://127.0.0.1:{port}", directory, ca_bundle)


def listing(directory):
    keys = sorted(
        str(path.relative_to(directory)) for path in directory.rglob("*") if path.is_file()
    )
    return (
        f"<ListBucketResult><Name>{BUCKET}</Name><KeyCount>{len(keys)}</KeyCount>"
        "<EncodingType>url</EncodingType><IsTruncated>false</IsTruncated>"
        f"{''.join(entry(key, (directory / key).stat()) for key in keys)}</ListBucketResult>"
    )


def entry(key, stat):
    etag = f'"{int(stat.st_mtime):x}-{stat.st_size:x}"'  # as nginx makes it
    fields = f"<Key>{quote(key)}</Key><Size>{stat.st_size}</Size><ETag>{etag}</ETag>"
    return f"<Contents>{fields}</Contents>"
