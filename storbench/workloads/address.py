"""Where a store is, who we are to it and which headers it is sent, as users write them.

No message or repr quotes a secret, or the value of a header.
"""

import re
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from enum import IntEnum
from typing import TYPE_CHECKING, NamedTuple
from urllib.parse import urlsplit

from storbench.base.errors import Refused
from storbench.base.options import items

if TYPE_CHECKING:
    import boto3

MAX_ENDPOINTS = 64
MAX_KEY_BYTES = 1024
ALIAS_NAME = r"[A-Za-z][\w-]*"
_DEFAULT_PORTS = {"http": 80, "https": 443}

# For the whole process, since a reply can echo credentials that have since been renewed.
SECRETS: deque[str] = deque(maxlen=256)


def remember(*secrets: str | None) -> None:
    """Have these redacted from whatever a server says."""
    for secret in secrets:
        if secret and secret not in tuple(SECRETS):
            SECRETS.append(secret)


@dataclass(frozen=True, repr=False)
class Credentials:
    """An access key, its secret, and the session token of temporary ones."""

    key: str
    secret: str
    token: str | None = None

    def __post_init__(self) -> None:
        parts = (self.key, self.secret, *([self.token] if self.token else []))
        if not all(isinstance(part, str) and part and part.isprintable() for part in parts):
            raise Refused("a key, secret or token is empty or not one line of text; check them")
        remember(*parts)

    def __repr__(self) -> str:
        return "Credentials(...)"

    @property
    def fingerprint(self) -> str:
        """Tells one access key from another, and gives neither away."""
        import hashlib

        return hashlib.sha256(self.key.encode()).hexdigest()[:16]


class ObjectPath(NamedTuple):
    bucket: str
    key: str  # or a prefix, as it was written

    @property
    def directory(self) -> str:
        """The key as a prefix that ends at a slash."""
        return self.key + "/" if self.key and not self.key.endswith("/") else self.key


def locate(url: str) -> ObjectPath:
    """Nothing in the key is special: `?`, `#` and `%` stand for themselves."""
    bucket, _, key = url.removeprefix("s3:/").partition("/")[2].partition("/")
    return ObjectPath(bucket, key)


def alias_of(url: str) -> str | None:
    """The mc alias that a URL starts with, if it is written as ALIAS/BUCKET."""
    match = re.match(f"({ALIAS_NAME})/", url, re.ASCII)
    return match[1] if match else None


def _quoted(value: object) -> str:
    """A URL can carry a key before its host, and a token or a signature in its query."""
    return "this" if re.search("[@?]", str(value)) else repr(value)


# AWS reserves these endings of a bucket's name.
_OTHER_DIALECTS = {
    "--x-s3": "an AWS directory bucket (S3 Express One Zone)",
    "--xa-s3": "an access point of an AWS directory bucket",
    "--op-s3": "an access point of S3 on Outposts",
}


def parse_url(value: object) -> str:
    url = re.sub("(?i)^s3://", "s3://", value) if isinstance(value, str) else ""
    if not (url.startswith("s3://") or alias_of(url)):
        raise Refused(
            f"{_quoted(value)} is not s3://BUCKET or s3://BUCKET/PREFIX, or ALIAS/BUCKET with an "
            "mc alias; a server's address goes in endpoint_url"
        )
    bucket, key = locate(url)
    if not re.fullmatch(r"[A-Za-z0-9][\w.-]{0,254}", bucket, re.ASCII):
        raise Refused(f"{_quoted(value)} names no bucket; use letters, digits, dots and hyphens")
    for suffix, kind in _OTHER_DIALECTS.items():
        if bucket.endswith(suffix):
            raise Refused(
                f"{bucket} is {kind}, which has its own endpoints and way of signing; storbench "
                "supports only general purpose buckets"
            )
    check_key(key)
    return url


def check_key(key: str) -> None:
    if re.search("[\0\ud800-\udfff]", key):
        raise Refused("the name is not UTF-8, so it can't be a key; rename it")
    if len(key.encode()) > MAX_KEY_BYTES:
        raise Refused(f"{key[:40]!r}... is over a key's {MAX_KEY_BYTES:,} bytes; shorten it")


def _refuse_credentials_in(url: object) -> None:
    if "@" in str(url):
        raise Refused("a key in the URL would appear in results; pass it as credentials instead")


def parse_endpoint(value: object) -> str:
    """As it is signed: in lower case, without a default port or a final slash."""
    _refuse_credentials_in(value)
    try:
        parts = urlsplit(str(value).strip())
        host, port = parts.hostname or "", parts.port
        is_plain = re.fullmatch(r"[\w.:-]+", host, re.ASCII) and not (parts.query or parts.fragment)
        if parts.scheme in _DEFAULT_PORTS and is_plain and port != 0:
            host = f"[{host}]" if ":" in host else host
            shown = "" if port in (None, _DEFAULT_PORTS[parts.scheme]) else f":{port}"
            return f"{parts.scheme}://{host}{shown}{parts.path.rstrip('/')}"
    except ValueError:
        pass
    raise Refused(f"{_quoted(value)} is not a server's URL, such as http://localhost:9000")


def parse_endpoints(value: object) -> str | tuple[str, ...]:
    listed = items(value)
    for item in listed:  # all first, or a secret with a comma would be quoted in part
        _refuse_credentials_in(item)
    urls = tuple(dict.fromkeys(map(parse_endpoint, listed)))
    if not 1 <= len(urls) <= MAX_ENDPOINTS:
        raise Refused(f"{len(urls):,} URLs were given; give 1 to {MAX_ENDPOINTS}")
    return urls if len(urls) > 1 else urls[0]


def parse_region(value: object) -> str:
    if not isinstance(value, str) or not re.fullmatch(r"[\w-]{1,63}", value, re.ASCII):
        raise Refused(f"{value!r} is not a region, such as us-east-1")
    return value


def parse_credentials(value: object) -> "Credentials | boto3.Session":
    if isinstance(value, Credentials):
        return value
    import boto3

    if not isinstance(value, boto3.Session):
        raise Refused(
            f"a {type(value).__name__} is not valid here; give Credentials(key, secret) or a "
            "boto3.Session"
        )
    return value


MAX_HEADERS = 16
MAX_VALUE_BYTES = 4096
_NAME = re.compile(r"[a-z0-9][a-z0-9_.-]{0,127}")
_SSE = "x-amz-server-side-encryption"
_CUSTOMER_KEY = f"{_SSE}-customer-"

# Names that are not the user's to give, and why.
_RESERVED = {
    rf"{_SSE}(-aws-kms-key-id)?": "use `sse`",
    "x-amz-storage-class": "use storage_class",
    "content-md5|x-amz-(sdk-)?checksum-.*": "use `checksum`",
    "x-amz-copy-source.*|x-amz-rename-source|x-minio-force-delete|x-amz-meta-snowball-.*": (
        "it would make a request act on other objects"
    ),
    "accept(-encoding)?|authorization|connection|content-length|date|expect|host|if-match"
    "|keep-alive|proxy-.*|range|te|trailer|transfer-encoding|upgrade|user-agent"
    "|x-amz-(content-sha256|date|decoded-content-length|security-token|trailer)": (
        "storbench sets it, or must leave it out"
    ),
}
_OF_NEW_OBJECT = re.compile(
    "cache-control|content-.*|expires|x-amz-(acl|grant-.*|meta-.*|object-lock-.*|storage-class"
    "|tagging|website-redirect-location|server-side-encryption.*)"
)


class Scope(IntEnum):
    """Which requests carry a header, as enum sb_scope in csrc/s3/job.h.

    A request carries the headers of its own scope and of those before it.
    """

    ANY_REQUEST = 0
    OBJECT_DATA = 1
    NEW_OBJECT = 2


@dataclass(frozen=True, repr=False)
class Header:
    name: str  # in lower case
    value: str

    def __repr__(self) -> str:
        return f"<{self.name}>"

    @property
    def scope(self) -> Scope:
        """S3 refuses a get or a part that has a header which describes a new object."""
        if self.name.startswith(_CUSTOMER_KEY):
            return Scope.OBJECT_DATA
        return Scope.NEW_OBJECT if _OF_NEW_OBJECT.fullmatch(self.name) else Scope.ANY_REQUEST

    @property
    def hampers_lease(self) -> bool:
        """Whether an object put with it might be unreadable to others, or can't be rewritten."""
        return self.name.startswith((_CUSTOMER_KEY, "x-amz-storage-class", "if-"))


def _pairs(value: object) -> Iterator[tuple[object, object]]:
    if isinstance(value, Header):
        yield value.name, value.value
    elif isinstance(value, Mapping):
        yield from value.items()
    elif isinstance(value, str) and (parts := re.fullmatch(r"(?s)([^:=]*)[:=](.*)", value)):
        yield parts[1], parts[2]
    elif isinstance(value, Iterable) and not isinstance(value, str | bytes):
        for item in value:
            yield from _pairs(item)
    elif value is not None:
        raise Refused("give each as NAME:VALUE, or a dict of names to values")


def _header(name: object, value: object) -> Header:
    if not isinstance(name, str) or not _NAME.fullmatch(name := name.strip(" ").lower()):
        raise Refused("a header's name may hold only letters, digits, hyphens, dots and _")
    for pattern, why in _RESERVED.items():
        if re.fullmatch(pattern, name):
            raise Refused(f"{name} can't be given; {why}")
    if not isinstance(value, str) or not re.fullmatch(r" *[!-~][ -~]*", value):
        raise Refused(f"the value of {name} must be one line of printable ASCII, and not empty")
    if len(value) > MAX_VALUE_BYTES:
        raise Refused(f"the value of {name} is over {MAX_VALUE_BYTES:,} bytes; shorten it")
    return Header(name, value.strip())


def parse_headers(value: object) -> tuple[Header, ...]:
    headers: dict[str, Header] = {}
    for header in (_header(*pair) for pair in _pairs(value)):
        if headers.setdefault(header.name, header) is not header:
            raise Refused(f"{header.name} is given twice; join its values with a comma")
    if len(headers) > MAX_HEADERS:
        raise Refused(f"{len(headers):,} were given; give at most {MAX_HEADERS}")
    return tuple(headers[name] for name in sorted(headers))


def parse_sse(value: object) -> str:
    parts = isinstance(value, str) and re.fullmatch(
        r"(?i)(aes256)|(aws:kms)(:[!-~]{1,2048})?", value, re.ASCII
    )
    if not parts:
        raise Refused(f"{value!r} is not known; use aes256, aws:kms or aws:kms:KEY")
    return (parts[1] or parts[2]).lower() + (parts[3] or "")


def parse_storage_class(value: object) -> str:
    if not isinstance(value, str) or not re.fullmatch(r"[\w.-]{1,64}", value, re.ASCII):
        raise Refused(f"{value!r} is not a storage class, such as STANDARD_IA")
    return value


def option_headers(sse: str | None, storage_class: str | None) -> list[Header]:
    headers = []
    if sse:
        headers.append(Header(_SSE, "AES256" if sse == "aes256" else "aws:kms"))
        if key := sse.partition("aws:kms:")[2]:
            headers.append(Header(f"{_SSE}-aws-kms-key-id", key))
    if storage_class:
        headers.append(Header("x-amz-storage-class", storage_class))
    return headers
