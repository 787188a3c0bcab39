"""What a store's refusals and botocore's exceptions mean, and what to do about them."""

import re
import time
from collections.abc import Callable
from typing import Any, TypeVar

from botocore import exceptions
from botocore.exceptions import BotoCoreError, ClientError

from storbench.base.text import excerpt

T = TypeVar("T")


STORE_ERRORS = (BotoCoreError, ClientError)


_BACKOFF_SECONDS = (0.05, 0.1, 0.2, 0.4, 0.8, 1.6)


_CONNECT_TRIES = 3


_KINDS: list[tuple[type[Exception], str]] = [
    (exceptions.ReadTimeoutError, "timeout"),
    (exceptions.ConnectTimeoutError, "timeout"),
    (exceptions.SSLError, "tls"),
    (exceptions.IncompleteReadError, "short body"),
    (exceptions.ResponseStreamingError, "reset"),
    (exceptions.ConnectionClosedError, "reset"),
    (exceptions.ConnectionError, "connect"),
    (BotoCoreError, "bad reply"),
]
_REMEDIES = {
    "400": "check http or https, the port and the bucket's name",  # with no code of S3's
    "NoSuchBucket": "check its name, or create it first",
    "InvalidAccessKeyId": "check the access key",
    "SignatureDoesNotMatch": "check the secret key",
    "AccessDenied": "check the credentials and the bucket's policy",
    "BucketNotEmpty": "remove what else was put in it",
    "ExpiredToken": "renew the credentials",
    "RequestTimeTooSkewed": "set this machine's clock",
}
# By the name of an untimed request of the engine, or of boto3's operation.
_RIGHTS = {
    "OBJECTS": "s3:ListBucket",
    "VERSIONS": "s3:ListBucketVersions",
    "UPLOADS": "s3:ListBucketMultipartUploads",
    "AbortMultipartUpload": "s3:AbortMultipartUpload",
    "CreateBucket": "s3:CreateBucket",
    "DeleteBucket": "s3:DeleteBucket",
    "PutObject": "s3:PutObject",
    **dict.fromkeys(("HEAD", "GetObject", "HeadObject"), "s3:GetObject"),
    **dict.fromkeys(("DELETE", "DeleteObjects"), "s3:DeleteObject"),
}


class NotS3(BotoCoreError):
    fmt = "the answer is not S3's; check the endpoint's port"


class EndlessListing(BotoCoreError):
    fmt = "the listing never ends ({why}); check the store, or use a narrower prefix"


class NoReply(BotoCoreError):
    """An untimed request of the engine got no whole reply. `kind` is one of csrc/s3/fault.c."""

    fmt = "{kind} ({detail})"


def kind_of(error: Exception) -> str:
    """The engine's name for a failure that is not a refusal by the store."""
    if isinstance(error, NoReply):
        return str(error.kwargs["kind"])
    if "IncompleteRead" in str(getattr(error, "kwargs", {}).get("error", error)):
        return "short body"
    if type(error).__module__.startswith("urllib3"):  # botocore lets some through, from a body
        return "timeout" if "Timeout" in type(error).__name__ else "bad reply"
    for family, kind in _KINDS:
        if isinstance(error, family):
            return kind
    return "client"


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
        if code_of(error) in ("AccessDenied", "403") and error.operation_name in _RIGHTS:
            remedy = f"{_REMEDIES['AccessDenied']}: this needs {_RIGHTS[error.operation_name]}"
        return f"{kind}{f' ({said})' if said else ''}; {remedy}"
    if isinstance(cause := getattr(error, "kwargs", {}).get("error"), BotoCoreError):
        return explain(cause)  # botocore wraps what a connection raises
    kind = kind_of(error)
    if kind == "too large":
        return f"{excerpt(error)}; check the endpoint"
    if kind == "tls":
        reason = re.search(r"(?:\[\w+: \w+\] |^tls \()([^(]*[^()])", str(error))
        why = excerpt(reason[1].strip()) if reason else "no secure connection"
        return f"TLS failed ({why}); check http or https, or give ca_bundle for a private CA"
    if kind == "timeout":
        return "no answer in time; check the endpoint, or raise `timeout`"
    if kind in ("connect", "reset", "short body") or isinstance(error, exceptions.HTTPClientError):
        return (
            "the connection failed; check http or https, the port, and that the server is running"
        )
    return excerpt(error, 400)


def with_retries(call: Callable[[], T]) -> T:
    """Chores ride out a busy store, and give up soon on one that is silent or gone."""
    for tries, backoff in enumerate(_BACKOFF_SECONDS, 1):
        try:
            return call()
        except (ClientError, exceptions.ConnectionClosedError) as error:
            if status_of(error) not in (0, 408, 429, 500, 502, 503, 504):
                raise
        except exceptions.EndpointConnectionError:
            if tries == _CONNECT_TRIES:
                raise
        time.sleep(backoff)
    return call()
