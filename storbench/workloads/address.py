"""Where a store is and who we are to it, as users write them. Messages never quote a secret."""

import re
from collections import deque
from dataclasses import dataclass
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


class Location(NamedTuple):
    bucket: str
    key: str  # or a prefix, as it was written

    @property
    def directory(self) -> str:
        """The key as a prefix that ends at a slash."""
        return self.key + "/" if self.key and not self.key.endswith("/") else self.key


def locate(url: str) -> Location:
    """Nothing in the key is special: `?`, `#` and `%` stand for themselves."""
    bucket, _, key = url.removeprefix("s3:/").partition("/")[2].partition("/")
    return Location(bucket, key)


def alias_of(url: str) -> str | None:
    """The mc alias that a URL starts with, if it is written as ALIAS/BUCKET."""
    return match[1] if (match := re.match(f"({ALIAS_NAME})/", url, re.ASCII)) else None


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


def parse_endpoint(value: object) -> str:
    """As it is signed: in lower case, without a default port or a final slash."""
    if "@" in str(value):
        raise Refused("a key in the URL would appear in results; pass it as credentials instead")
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
    if any("@" in str(item) for item in listed):  # a comma in a secret would split it
        parse_endpoint("@")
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
