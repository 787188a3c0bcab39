"""How a bucket is reached, and as whom.

botocore takes longer to load than many a copy, so it loads only when something needs it.
"""

import base64
import hashlib
import os
import re
from collections.abc import Sequence
from contextlib import closing
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import unquote, urlsplit

from storbench.base.errors import Refused
from storbench.s3.aliases import Aliases
from storbench.workloads.address import Credentials, parse_endpoint, remember
from storbench.workloads.headers import Header, Scope
from storbench.workloads.s3 import StoreWorkload

if TYPE_CHECKING:
    from mypy_boto3_s3 import S3Client

    from storbench.s3.replies import Observer
    from storbench.s3.session import Settings


CONNECT_SECONDS = 10
MAX_BUNDLE_BYTES = 16 * 2**20
AWS_GLOBAL = "https://s3.amazonaws.com"
AWS_REGIONAL = "https://s3.{region}.amazonaws.com"
_SCOPES = {
    **dict.fromkeys(("PutObject", "CreateMultipartUpload"), Scope.NEW_OBJECT),
    **dict.fromkeys(
        ("GetObject", "HeadObject", "UploadPart", "CompleteMultipartUpload"), Scope.OBJECT_DATA
    ),
}


class Route(NamedTuple):
    """How requests reach the bucket through one endpoint."""

    origin: str  # scheme://host
    host: str
    bucket_path: str  # not encoded; empty if the host names the bucket


def use_md5(request: Any, **_: object) -> None:
    """Stores from before 2025 refuse a batch delete that has boto3's CRC32, or no MD5."""
    for name in ("x-amz-checksum-crc32", "x-amz-sdk-checksum-algorithm"):
        del request.headers[name]
    if "Content-MD5" not in request.headers:
        digest = hashlib.md5(request.body, usedforsecurity=False).digest()
        request.headers["Content-MD5"] = base64.b64encode(digest).decode()


def _add_headers(headers: Sequence[Header], model: Any, params: Any, **_: object) -> None:
    scope = _SCOPES.get(model.name, Scope.ANY_REQUEST)
    params["headers"].update({h.name: h.value for h in headers if h.scope <= scope})


def in_region(endpoint: str, region: str) -> str:
    """AWS's global endpoint serves only the buckets of us-east-1."""
    moves = endpoint == AWS_GLOBAL and region != "us-east-1"
    return AWS_REGIONAL.format(region=region) if moves else endpoint


def _system_certificates() -> str:
    """The system's CA file, or boto3's own where it has none.

    A wheel's libcurl and a conda Python each know only the path of the system that built them.
    """
    for path in (os.environ.get("SSL_CERT_FILE", ""), *_SYSTEM_BUNDLES):
        if os.path.isfile(path):
            return path

    from botocore.httpsession import get_cert_path

    return str(get_cert_path(True))


def trusted_certificates(bundle: str | None) -> str:
    bundle = bundle or _system_certificates()
    path = os.path.abspath(os.path.expanduser(bundle))
    if not os.path.isfile(path):
        raise Refused(f"ca_bundle: {bundle} is not a file; give the CA's certificate, as PEM")
    if os.path.getsize(path) > MAX_BUNDLE_BYTES:
        raise Refused(f"ca_bundle: {bundle} is over 16 MiB; give the CA's certificate, as PEM")
    return path


_SYSTEM_BUNDLES = (
    "/etc/ssl/certs/ca-certificates.crt",  # Debian, Ubuntu, Arch
    "/etc/pki/tls/certs/ca-bundle.crt",  # RHEL, Amazon Linux, Azure Linux
    "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",  # Fedora
    "/etc/ssl/ca-bundle.pem",  # SUSE
)


class Access:
    """Making one touches no store. There are no `custom_endpoints` for AWS itself."""

    def __init__(self, workload: StoreWorkload, is_aws: bool = False) -> None:
        self._aliases, self._is_aws = Aliases(), is_aws
        self.workload = workload = self._aliases.resolve(workload)
        remember(*(header.value for header in workload.headers))
        self.bucket = workload.location.bucket
        source = self._settings if workload.uses_aws_settings else workload
        self._given_endpoints = source.endpoints
        self._aws_endpoints: dict[str, str] = {}  # by region, as botocore names them
        self.custom_bundle = source.ca_bundle
        self.region = source.region or "us-east-1"
        self.ca_bundle = trusted_certificates(source.ca_bundle)
        self.addressing = self._choose_addressing(source.addressing)

    @property
    def custom_endpoints(self) -> tuple[str, ...]:
        return tuple(in_region(url, self.region) for url in self._given_endpoints)

    @cached_property
    def _settings(self) -> "Settings":
        from storbench.s3.session import load_settings

        return load_settings(self.workload, self._is_aws)

    def _choose_addressing(self, wanted: str) -> str:
        """As boto3 does: a name that can't be part of a host's goes in the path regardless."""
        if wanted == "path" or (wanted != "virtual" and self.custom_endpoints):
            return "path"
        urls = [urlsplit(url) for url in self.custom_endpoints]
        for url in urls:
            if re.fullmatch(r"[\d.]+|.*:.*", url.hostname or ""):
                raise Refused(
                    f"a bucket can't be part of the address {url.geturl()}; use `addressing=path`"
                )
        # A certificate's wildcard covers one label.
        is_plain = urls and all(url.scheme == "http" for url in urls)
        inner = "[a-z0-9.-]" if is_plain else "[a-z0-9-]"
        fits_host = re.fullmatch(f"[a-z0-9]{inner}{{1,61}}[a-z0-9]", self.bucket)
        return "virtual" if fits_host and ".." not in self.bucket else "path"

    def new_client(
        self, endpoint: int = 0, observer: "Observer | None" = None, **config: Any
    ) -> "S3Client":
        """A client that reaches the store as the engine does, and retries only if `config` says.

        Every reply is limited in size and time, but for the objects that an `observer` reads.
        """
        from botocore import UNSIGNED
        from botocore.config import Config

        options: dict[str, Any] = {
            "signature_version": UNSIGNED if self.workload.anonymous else "s3v4",
            "connect_timeout": min(self.workload.timeout, CONNECT_SECONDS),
            "read_timeout": self.workload.timeout,
            "retries": {"total_max_attempts": 1, "mode": "standard"},
            "proxies": {},
            "ignore_configured_endpoint_urls": True,
            "request_checksum_calculation": "when_required",
            "response_checksum_validation": "when_required",
            **config,
            "s3": {"addressing_style": self.addressing, **config.get("s3", {})},
        }
        client: Any = self._settings.session.create_client(
            "s3",
            self.region,
            endpoint_url=self.custom_endpoints[endpoint] if self.custom_endpoints else None,
            verify=not self.workload.insecure and self.ca_bundle,
            config=Config(**options),
            observer=observer,
        )
        client.meta.events.register("before-sign.s3.DeleteObjects", use_md5)
        if headers := self.workload.all_headers:
            client.meta.events.register("before-call.s3", partial(_add_headers, headers))
        typed: S3Client = client
        return typed

    def close(self) -> None:
        self._aliases.close()

    @property
    def endpoints(self) -> tuple[str, ...]:
        if self.custom_endpoints:
            return self.custom_endpoints
        if self.region not in self._aws_endpoints:
            with closing(self.new_client()) as client:
                self._aws_endpoints[self.region] = parse_endpoint(client.meta.endpoint_url)
        return (self._aws_endpoints[self.region],)

    @property
    def routes(self) -> list[Route]:
        routes = []
        for url in map(urlsplit, self.endpoints):
            virtual = self.addressing == "virtual"
            host = f"{self.bucket}.{url.netloc}" if virtual else url.netloc
            path = unquote(url.path) + ("" if virtual else f"/{self.bucket}")
            routes.append(Route(f"{url.scheme}://{host}", host, path))
        return routes

    def frozen_credentials(self) -> Credentials | None:
        """None for anonymous access. Renews them if they are about to expire."""
        if self.workload.anonymous:
            return None
        if not self.workload.uses_aws_settings:
            given: Credentials = self.workload.credentials
            return given
        key, secret, token = self._settings.credentials.get_frozen_credentials()[:3]
        return Credentials(key or "", secret or "", token)
