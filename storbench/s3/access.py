"""How a bucket is reached, and as whom: mc's aliases, certificates, endpoints and credentials.

botocore takes longer to load than many a copy, so it loads only when something needs it. No
message quotes a secret.
"""

import base64
import hashlib
import json
import os
import re
from collections.abc import Sequence
from contextlib import ExitStack, closing
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar
from urllib.parse import unquote, urlsplit

from storbench.base.errors import Refused, refusals_about
from storbench.base.inputs import read_limited
from storbench.base.outputs import temporary_directory
from storbench.s3.plain_settings import PlainSettings, plain_settings
from storbench.workloads.address import (
    ALIAS_NAME,
    Credentials,
    Header,
    Scope,
    alias_of,
    parse_endpoint,
    remember,
)
from storbench.workloads.s3 import StoreWorkload

if TYPE_CHECKING:
    from mypy_boto3_s3 import S3Client

    from storbench.s3.replies import Observer
    from storbench.s3.session import Settings

W = TypeVar("W", bound=StoreWorkload)

CONNECT_SECONDS = 10
MAX_BUNDLE_BYTES = 16 * 2**20
AWS_GLOBAL = "https://s3.amazonaws.com"
AWS_REGIONAL = "https://s3.{region}.amazonaws.com"
_SYSTEM_BUNDLES = (
    "/etc/ssl/certs/ca-certificates.crt",  # Debian, Ubuntu, Arch
    "/etc/pki/tls/certs/ca-bundle.crt",  # RHEL, Amazon Linux, Azure Linux
    "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",  # Fedora
    "/etc/ssl/ca-bundle.pem",  # SUSE
)
_SCOPES = {
    **dict.fromkeys(("PutObject", "CreateMultipartUpload"), Scope.NEW_OBJECT),
    **dict.fromkeys(
        ("GetObject", "HeadObject", "UploadPart", "CompleteMultipartUpload"), Scope.OBJECT_DATA
    ),
}

_ALIAS_VARIABLE = "MC_HOST_"
_MAX_SETTINGS_BYTES = 2**24
# As mc reads it: nothing is percent-decoded, and a second colon starts a session token.
_HOST = re.compile(r"(https?://)([^:]*):([^:]*)(?::(.*))?@(.*)", re.DOTALL)
_PUBLIC_HOST = re.compile(r"https?://[\w.-]+(:\d{1,5})?/?")
_ADDRESSING = {"on": "path", "path": "path", "off": "virtual", "dns": "virtual"}


class Remote(NamedTuple):
    alias: str
    place: str  # BUCKET/KEY, as it was written
    options: dict[str, Any]  # for a workload


def _system_certificates() -> str:
    """The system's CA file, or boto3's own where it has none.

    A wheel's libcurl and a conda Python each know only the path of the system that built them.
    """
    for path in (os.environ.get("SSL_CERT_FILE", ""), *_SYSTEM_BUNDLES):
        if os.path.isfile(path):
            return path

    from botocore.httpsession import get_cert_path

    return str(get_cert_path(True))


def _trusted_certificates(bundle: str | None) -> str:
    bundle = bundle or _system_certificates()
    path = os.path.abspath(os.path.expanduser(bundle))
    if not os.path.isfile(path):
        raise Refused(f"ca_bundle: {bundle} is not a file; give the CA's certificate, as PEM")
    if os.path.getsize(path) > MAX_BUNDLE_BYTES:
        raise Refused(f"ca_bundle: {bundle} is over 16 MiB; give the CA's certificate, as PEM")
    return path


def _read_settings(path: Path) -> bytes:
    return read_limited(path, _MAX_SETTINGS_BYTES, "an mc settings file")


class Aliases(ExitStack):
    """mc's aliases. The CA bundle in an alias's options exists only until this is closed."""

    def __init__(self, config_dir: str | None = None) -> None:
        super().__init__()
        directory = config_dir or os.environ.get("MC_CONFIG_DIR") or "~/.mc"
        self._directory = Path(os.path.expanduser(directory))
        self._file = self._directory / "config.json"

    def find(self, word: str) -> Remote | None:
        """None for a local path. As in mc, an alias wins over a directory of its name."""
        name, _, place = word.partition("/")
        entry: object
        if name in self._variables:
            source = _ALIAS_VARIABLE + name
            entry = _from_variable(name, self._variables[name])
        elif re.fullmatch(ALIAS_NAME, name) and name in self._configured:
            source = f"alias {name} in {self._file}"
            entry = self._configured[name]
        else:
            return None
        with refusals_about(source):
            return Remote(name, place, self._options(entry))

    def resolve(self, workload: W) -> W:
        """The workload with an s3:// URL, and its alias's settings for the options left unset."""
        if not workload.alias:
            return workload
        if not (remote := self.find(vars(workload)["url"])):
            raise Refused(
                f"{workload.alias} is not an mc alias, and a bucket is written s3://BUCKET; "
                f"{self.hint()}"
            )
        options = {
            name: value
            for name, value in remote.options.items()
            if getattr(workload, name) == getattr(StoreWorkload, name)
        }
        if workload.anonymous:
            options["credentials"] = None
        return workload.replace(url=f"s3://{remote.place}", **options)

    @property
    def names(self) -> list[str]:
        return sorted({*self._variables, *self._configured})

    def hint(self) -> str:
        if self.names:
            return f"the aliases are {', '.join(self.names)}"
        return f"{self._file} has no alias, so run `mc alias set`, or set {_ALIAS_VARIABLE}NAME"

    @cached_property
    def _variables(self) -> dict[str, str]:
        pairs = []
        if path := os.environ.get("MC_CONFIG_ENV_FILE"):
            lines = _read_settings(Path(path)).decode("utf-8-sig", "replace").splitlines()
            pairs = [line.strip().partition("=")[::2] for line in lines]
        return {
            name.removeprefix(_ALIAS_VARIABLE): value
            for name, value in [*pairs, *os.environ.items()]
            if name.startswith(_ALIAS_VARIABLE) and name != _ALIAS_VARIABLE
        }

    @cached_property
    def _configured(self) -> dict[str, object]:
        if not os.path.exists(self._file):  # or the home is another user's
            return {}
        try:
            config = json.loads(_read_settings(self._file))
        except json.JSONDecodeError as error:
            raise Refused(f"{self._file} is not JSON at line {error.lineno}; fix it") from None
        except (UnicodeError, RecursionError):
            raise Refused(f"{self._file} is not JSON in UTF-8; fix it") from None
        # Before version 10 they were called hosts.
        found = config.get("aliases", config.get("hosts")) if isinstance(config, dict) else None
        if not isinstance(found, dict):
            raise Refused(f"{self._file} has no aliases; run `mc alias set`")
        return found

    def _options(self, entry: object) -> dict[str, Any]:
        if not isinstance(entry, dict):
            raise Refused("it is not a JSON object; run `mc alias set`")
        fields = {name.lower(): value for name, value in entry.items()}
        key, secret = fields.get("accesskey"), fields.get("secretkey")
        if bool(key) != bool(secret):
            raise Refused("it has no access key or no secret; give both with `mc alias set`")
        if str(fields.get("api")).lower() == "s3v2":
            raise Refused("storbench signs only with S3v4; run `mc alias set --api S3v4`")
        endpoint = parse_endpoint(fields.get("url", ""))
        style = str(fields.get("path", fields.get("lookup"))).lower()
        token = fields.get("sessiontoken") or None
        return {
            "endpoint_url": endpoint,
            "credentials": Credentials(key, secret, token) if key and secret else None,
            "anonymous": not key,
            "uses_aws_settings": False,
            "addressing": _ADDRESSING.get(style, "auto"),
            "region": os.environ.get("MC_REGION") or None,
            "ca_bundle": self._ca_bundle if endpoint.startswith("https") else None,
        }

    @cached_property
    def _ca_bundle(self) -> str | None:
        """mc trusts the certificates in its certs/CAs directory, besides the usual ones."""
        import tempfile

        authorities = self._directory / "certs/CAs"
        files = authorities.glob("*") if os.path.isdir(authorities) else ()
        private = [file for file in files if file.is_file()]
        if not private:
            return None
        usual = Path(_trusted_certificates(os.environ.get("SSL_CERT_FILE")))
        directory = tempfile.TemporaryDirectory(dir=temporary_directory())
        bundle = Path(self.enter_context(directory), "bundle.pem")
        bundle.write_bytes(b"\n".join(map(_read_settings, [usual, *private])))
        return str(bundle)


def is_store(target: str) -> bool:
    """For a word that may also be a local path. A path that exists hides an alias."""
    if target.lower().startswith("s3://"):
        return True
    alias = alias_of(target)
    return bool(alias) and not os.path.exists(target) and alias in Aliases().names


def _from_variable(name: str, value: str) -> dict[str, str]:
    if _PUBLIC_HOST.fullmatch(value.strip()):
        return {"url": value}
    parts = _HOST.fullmatch(value.strip())
    if not parts:
        raise Refused(f"{_ALIAS_VARIABLE}{name} is not http[s]://KEY:SECRET@HOST[:PORT]; set it so")
    scheme, key, secret, token, host = parts.groups()
    return {"url": scheme + host, "accessKey": key, "secretKey": secret, "sessionToken": token}


class BucketRoute(NamedTuple):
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


class Access:
    """Creating one sends the store no request. `custom_endpoints` is empty for AWS itself."""

    def __init__(self, workload: StoreWorkload, is_aws: bool = False) -> None:
        self._aliases = Aliases()
        self._is_aws = is_aws
        self.workload = workload = self._aliases.resolve(workload)
        remember(*(header.value for header in workload.headers))
        self.bucket = workload.location.bucket
        self._source = source = self._find_source()
        self._given_endpoints = source.endpoints
        self._aws_endpoints: dict[str, str] = {}  # by region, as botocore names them
        self.custom_bundle = source.ca_bundle
        self.region = source.region or "us-east-1"
        self.ca_bundle = _trusted_certificates(source.ca_bundle)
        self.addressing = self._choose_addressing(source.addressing)

    @property
    def custom_endpoints(self) -> tuple[str, ...]:
        return tuple(in_region(url, self.region) for url in self._given_endpoints)

    def _find_source(self) -> "StoreWorkload | PlainSettings | Settings":
        if not self.workload.uses_aws_settings:
            return self.workload
        return (None if self._is_aws else plain_settings(self.workload)) or self._settings

    @cached_property
    def _settings(self) -> "Settings":
        from storbench.s3.session import load_settings

        return load_settings(self.workload, self._is_aws)

    def _choose_addressing(self, wanted: str) -> str:
        """As in boto3, a bucket whose name can't be part of a host name always goes in the path."""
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

        Every reply is limited in size and time, except the objects that an `observer` reads.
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
            verify=False if self.workload.insecure else self.ca_bundle,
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
    def routes(self) -> list[BucketRoute]:
        routes = []
        for url in map(urlsplit, self.endpoints):
            virtual = self.addressing == "virtual"
            host = f"{self.bucket}.{url.netloc}" if virtual else url.netloc
            path = unquote(url.path) + ("" if virtual else f"/{self.bucket}")
            routes.append(BucketRoute(f"{url.scheme}://{host}", host, path))
        return routes

    def frozen_credentials(self) -> Credentials | None:
        """None for anonymous access. Renews them if they are about to expire."""
        if self.workload.anonymous:
            return None
        if isinstance(self._source.credentials, Credentials):
            return self._source.credentials
        key, secret, token = self._settings.credentials.get_frozen_credentials()[:3]
        return Credentials(key or "", secret or "", token)
