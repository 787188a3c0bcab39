"""A bucket that has been reached: its region, its endpoints, and boto3 for the untimed chores.

Of botocore only the exceptions load with this module, since `mc cp` can mostly do without the rest.
"""

import base64
import hashlib
import os
import re
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar
from urllib.parse import unquote, urlsplit

from botocore import exceptions
from botocore.exceptions import BotoCoreError, ClientError

from storbench.errors import Refused
from storbench.s3.address import Credentials, parse_endpoint
from storbench.s3.paging import PageLimit
from storbench.s3.redaction import excerpt
from storbench.s3.workload import MAX_OBJECT_SIZE, StoreWorkload

if TYPE_CHECKING:
    from mypy_boto3_s3 import S3Client

T = TypeVar("T")
STORE_ERRORS = (BotoCoreError, ClientError)
CONNECT_SECONDS = 10
MAX_BUNDLE_BYTES = 16 * 2**20
_RESTS = (0.05, 0.1, 0.2, 0.4, 0.8, 1.6)
_CONNECT_TRIES = 3
_REMEDIES = {
    "NoSuchBucket": "check its name, or create it first",
    "InvalidAccessKeyId": "check the access key",
    "SignatureDoesNotMatch": "check the secret key",
    "AccessDenied": "check the credentials and the bucket's policy",
    "BucketNotEmpty": "remove what else was put in it",
    "ExpiredToken": "renew the credentials",
    "RequestTimeTooSkewed": "set this machine's clock",
}

# Each listing's fields of entries, and its parameters that continue it.
_LISTINGS = {
    "list_objects_v2": (("Contents",), ("ContinuationToken",)),
    "list_object_versions": (("Versions", "DeleteMarkers"), ("KeyMarker", "VersionIdMarker")),
    "list_multipart_uploads": (("Uploads",), ("KeyMarker", "UploadIdMarker")),
}


class NotS3(BotoCoreError):
    fmt = "the answer is not S3's; check the endpoint's port"


class Route(NamedTuple):
    """How requests reach the bucket through one endpoint."""

    origin: str  # scheme://host
    host: str
    bucket_path: str  # not encoded; empty if the host names the bucket


class Stored(NamedTuple):
    key: str
    size: int
    etag: str


def as_stored(key: str | None, size: int | None, etag: str | None) -> Stored:
    """From what a store said, which may be anything."""
    if not key or size is None or not 0 <= size <= MAX_OBJECT_SIZE:
        raise NotS3
    return Stored(key, size, etag or "")


def code_of(error: Exception) -> str:
    return error.response.get("Error", {}).get("Code", "") if isinstance(error, ClientError) else ""


def status_of(error: Exception) -> int:
    response: Any = error.response if isinstance(error, ClientError) else {}
    return int(response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0))


def explain(error: Exception) -> str:
    """A failed chore in one line, with a remedy."""
    if isinstance(error, ClientError):
        kind = " ".join(dict.fromkeys([str(status_of(error)), excerpt(code_of(error), 64)]))
        said = excerpt(error.response.get("Error", {}).get("Message") or "")
        remedy = _REMEDIES.get(code_of(error), "check the endpoint and the bucket")
        return f"{kind}{f' ({said})' if said else ''}; {remedy}"
    if isinstance(cause := getattr(error, "kwargs", {}).get("error"), BotoCoreError):
        return explain(cause)  # botocore wraps what a connection raises
    if isinstance(error, exceptions.SSLError):
        reason = re.search(r"\[\w+: \w+\] ([^(]*)", str(error))
        why = reason[1].strip() if reason else "no secure connection"
        return f"TLS failed ({why}); check http or https, or give ca_bundle for a private CA"
    if isinstance(error, exceptions.ReadTimeoutError | exceptions.ConnectTimeoutError):
        return "no answer in time; check the endpoint, or raise timeout"
    if isinstance(error, exceptions.ConnectionError | exceptions.HTTPClientError):
        return (
            "the connection failed; check http or https, the port, and that the server is running"
        )
    return excerpt(error, 400)


def patiently(call: Callable[[], T]) -> T:
    """Chores ride out a busy store, and give up soon on one that is silent or gone."""
    for tries, rest in enumerate(_RESTS, 1):
        try:
            return call()
        except (ClientError, exceptions.ConnectionClosedError) as error:
            if status_of(error) not in (0, 408, 429, 500, 502, 503, 504):
                raise
        except exceptions.EndpointConnectionError:
            if tries == _CONNECT_TRIES:
                raise
        time.sleep(rest)
    return call()


def read_body(reply: Any) -> bytes:
    """A whole object, from a client that limits its size."""
    chunks = iter(partial(reply["Body"].read, 2**20), b"")
    return b"".join(chunks)


def use_md5(request: Any, **_: object) -> None:
    """Stores from before 2025 refuse a batch delete that has boto3's CRC32, or no MD5."""
    for name in ("x-amz-checksum-crc32", "x-amz-sdk-checksum-algorithm"):
        del request.headers[name]
    if "Content-MD5" not in request.headers:
        digest = hashlib.md5(request.body, usedforsecurity=False).digest()
        request.headers["Content-MD5"] = base64.b64encode(digest).decode()


def trusted_certificates(bundle: str | None) -> str:
    if not bundle:
        from storbench.s3.session import system_certificates

        bundle = system_certificates()
    path = os.path.abspath(os.path.expanduser(bundle))
    if not os.path.isfile(path):
        raise Refused(f"ca_bundle: {bundle} is not a file; give the CA's certificate, as PEM")
    if os.path.getsize(path) > MAX_BUNDLE_BYTES:
        raise Refused(f"ca_bundle: {bundle} is over 16 MiB; give the CA's certificate, as PEM")
    return path


class Store:
    """Making one touches nothing; `reach` asks the store."""

    def __init__(self, workload: StoreWorkload, is_aws: bool = False) -> None:
        from storbench.s3.session import Settings

        self.bucket = workload.location.bucket
        self.settings = Settings(workload, is_aws)
        self.region = self.settings.region
        self.profile = workload.profile
        self.timeout = workload.timeout
        self.ca_bundle = trusted_certificates(self.settings.ca_bundle)
        self.addressing = self._choose_addressing()
        self.client = self.new_client(next(iter(self.settings.endpoints), None), timed=False)

    def _choose_addressing(self) -> str:
        fits_host = re.fullmatch(r"[a-z0-9][a-z0-9-]{1,61}[a-z0-9]", self.bucket)
        if self.settings.addressing not in ("path", "virtual"):
            return "virtual" if fits_host and not self.settings.endpoints else "path"
        for url in self.settings.endpoints:
            is_address = re.fullmatch(r"[\d.]+|.*:.*", urlsplit(url).hostname or "")
            if self.settings.addressing == "virtual" and is_address:
                raise Refused(f"a bucket can't be part of the address {url}; use addressing path")
        return self.settings.addressing

    def new_client(self, endpoint_url: str | None, timed: bool = True, **config: Any) -> "S3Client":
        """A client that reaches the store as the engine does, and never retries by itself.

        Every reply is limited in size and time, except an object's body if the client is `timed`.
        """
        from botocore.config import Config

        from storbench.s3.replies import limit_replies

        options: dict[str, Any] = {
            "signature_version": "s3v4",
            "connect_timeout": min(self.timeout, CONNECT_SECONDS),
            "read_timeout": self.timeout,
            "retries": {"total_max_attempts": 1, "mode": "standard"},
            "proxies": {},
            "ignore_configured_endpoint_urls": True,
            "request_checksum_calculation": "when_required",
            "response_checksum_validation": "when_required",
            **config,
            "s3": {"addressing_style": self.addressing, **config.get("s3", {})},
        }
        client: Any = self.settings.session.create_client(
            "s3",
            self.region,
            endpoint_url=endpoint_url,
            verify=self.ca_bundle,
            config=Config(**options),
        )
        limit_replies(client, streams_objects=timed)
        client.meta.events.register("before-sign.s3.DeleteObjects", use_md5)
        typed: S3Client = client
        return typed

    def close(self) -> None:
        self.client.close()

    @property
    def endpoints(self) -> tuple[str, ...]:
        return self.settings.endpoints or (parse_endpoint(self.client.meta.endpoint_url),)

    @property
    def routes(self) -> list[Route]:
        routes = []
        for url in map(urlsplit, self.endpoints):
            virtual = self.addressing == "virtual"
            host = f"{self.bucket}.{url.netloc}" if virtual else url.netloc
            path = unquote(url.path) + ("" if virtual else f"/{self.bucket}")
            routes.append(Route(f"{url.scheme}://{host}", host, path))
        return routes

    def frozen_credentials(self) -> Credentials:
        """Renews them if they are about to expire."""
        key, secret, token = self.settings.credentials.get_frozen_credentials()[:3]
        return Credentials(key or "", secret or "", token)

    def reach(self, prefix: str, must_list: bool) -> None:
        """Settle the region, and refuse an endpoint, bucket or key that does not work."""
        with self.refusing():
            region = self._probe(self.client, prefix, must_list)
        if region != self.region:
            if excerpt(region) != region:  # it came from the server, and would reach the result
                raise Refused(f"bucket {self.bucket} names no usable region; check the endpoint")
            self.region = region
            self.client.close()
            self.client = self.new_client(next(iter(self.settings.endpoints), None), timed=False)
        for url in self.endpoints[1:]:
            with self.refusing(url), closing(self.new_client(url, timed=False)) as client:
                self._probe(client, prefix, must_list)

    def _probe(self, client: "S3Client", prefix: str, must_list: bool) -> str:
        """Returns the region that boto3 ended up signing for, after any redirect."""
        signed = []

        def note_region(request: Any, **_: object) -> None:
            signed.append(request.headers["Authorization"].decode().split("/")[-3])

        client.meta.events.register("before-send.s3", note_region)
        try:
            ask = partial(client.list_objects_v2, Bucket=self.bucket, Prefix=prefix, MaxKeys=1)
            # A web server that says 200 to anything would seem to take puts very fast.
            if not patiently(ask).keys() & {"Name", "IsTruncated", "Contents"}:
                raise NotS3
        except ClientError as error:
            if must_list or code_of(error) != "AccessDenied":
                raise
        finally:
            client.meta.events.unregister("before-send.s3", note_region)
        return str(signed[-1])

    @contextmanager
    def refusing(self, endpoint: str | None = None) -> Iterator[None]:
        """For steps that only read."""
        try:
            yield
        except STORE_ERRORS as error:
            where = endpoint or self.endpoints[0]
            raise Refused(f"bucket {self.bucket} at {where}: {explain(error)}") from None

    def entries(self, operation: str, prefix: str) -> Iterator[dict[str, Any]]:
        """One of `_LISTINGS`: what the prefix holds, and nothing else, whatever the store sends."""
        fields, markers = _LISTINGS[operation]
        call = partial(getattr(self.client, operation), Bucket=self.bucket, Prefix=prefix)
        limit = PageLimit(self.timeout)
        position: dict[str, str] = {}
        while True:
            page = patiently(partial(call, **position))
            listed = [entry for field in fields for entry in page.get(field, ())]
            if not all(entry.get("Key") for entry in listed):
                raise NotS3
            inside = [entry for entry in listed if entry["Key"].startswith(prefix)]
            yield from inside
            if not page.get("IsTruncated"):
                return
            position = {name: page[f"Next{name}"] for name in markers if page.get(f"Next{name}")}
            names = [(e["Key"], e.get("VersionId"), e.get("UploadId")) for e in inside]
            limit.check(names, tuple(position.items()))

    def listing(self, prefix: str) -> Iterator[Stored]:
        for entry in self.entries("list_objects_v2", prefix):
            yield as_stored(entry["Key"], entry.get("Size"), entry.get("ETag"))

    def is_folder(self, key: str) -> bool:
        """Whether objects lie under it, as far as this user may know."""
        try:
            return any(self.listing(f"{key}/"))
        except ClientError as error:
            if code_of(error) != "AccessDenied":
                raise
            return False

    def find(self, key: str) -> Stored | None:
        """The object with exactly this key, if there is one."""
        if not key or key.endswith("/"):
            return None
        try:
            head = patiently(lambda: self.client.head_object(Bucket=self.bucket, Key=key))
        except ClientError as error:
            if status_of(error) != 404:
                raise
            return None
        return as_stored(key, head.get("ContentLength"), head.get("ETag"))


def open_store(workload: StoreWorkload, is_aws: bool = False) -> Store:
    """Raises Refused for settings or credentials that can't be used. The caller closes it."""
    try:
        return Store(workload, is_aws)
    except STORE_ERRORS as error:
        raise Refused(f"{explain(error).rstrip('.')}; check the AWS settings") from None
    except Refused:
        raise
    except Exception as error:  # botocore uses its settings unchecked, so anything can be raised
        raise Refused(
            f"the AWS settings or credentials are malformed ({excerpt(error)}); check the AWS_ "
            "variables, the profile and what its credential_process prints"
        ) from None


@contextmanager
def connect(workload: StoreWorkload, must_list: bool = True) -> Iterator[Store]:
    """The workload's bucket, reached. Raises Refused, with nothing touched."""
    with closing(open_store(workload)) as store:
        # A policy that allows `team/*` denies a listing of `team`.
        store.reach(workload.location.folder if must_list else workload.location.key, must_list)
        yield store
