"""The HTTP headers that a user adds to requests. No message or repr quotes a value."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from enum import IntEnum

from storbench.base.errors import Refused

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
    """Which requests carry a header, as enum sb_scope in csrc/s3/job.h. Each has the earlier."""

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
    kind = "AES256" if sse == "aes256" else sse and "aws:kms"
    values = {
        _SSE: kind,
        f"{_SSE}-aws-kms-key-id": (sse or "").partition("aws:kms:")[2],
        "x-amz-storage-class": storage_class,
    }
    return [Header(name, value) for name, value in values.items() if value]
