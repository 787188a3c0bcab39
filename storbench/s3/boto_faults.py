"""boto3's exceptions as the kinds of error that csrc/s3/fault.c counts."""

from botocore import exceptions

from storbench.s3.redaction import excerpt
from storbench.s3.store import code_of, status_of

CHECK_STORE = "check the store"
RUN_AGAIN = "run again when nothing else is writing to it"
DISTRUST = "don't trust this store, unless something else wrote to it"
LOST_ANSWERS = ("timeout", "reset", "short body")  # the store may have acted all the same
_CHECK_ACCESS = "check the credentials and the bucket's policy"
_MAKE_ROOM = "free some space, or use fewer or smaller objects"

# What no wait will heal, by code or by status.
_FINAL: dict[str | int, str] = {
    "XMinioStorageFull": _MAKE_ROOM,
    "XMinioAdminBucketQuotaExceeded": _MAKE_ROOM,
    "QuotaExceeded": _MAKE_ROOM,
    "NoSuchBucket": "create the bucket again",
    "ExpiredToken": "use credentials that last, or that can be renewed",
    "InvalidToken": _CHECK_ACCESS,
    "RequestTimeTooSkewed": "set this machine's clock",
    "AuthorizationHeaderMalformed": "check the region",
    301: "check the region and the endpoint",
    401: _CHECK_ACCESS,
    403: _CHECK_ACCESS,
    507: _MAKE_ROOM,
}
_TRANSPORT: list[tuple[type[Exception], str]] = [
    (exceptions.ReadTimeoutError, "timeout"),
    (exceptions.ConnectTimeoutError, "timeout"),
    (exceptions.SSLError, "tls"),
    (exceptions.EndpointConnectionError, "connect"),
    (exceptions.IncompleteReadError, "short body"),
    (exceptions.ResponseStreamingError, "reset"),
    (exceptions.ConnectionClosedError, "reset"),
]


class Fault(Exception):
    """`passing` if a retry may help, and `final` if the run can't go on."""

    def __init__(
        self,
        kind: str,
        detail: str,
        remedy: str = CHECK_STORE,
        *,
        passing: bool = False,
        final: bool = False,
    ) -> None:
        super().__init__(f"{kind} ({detail})" if detail else kind)
        self.kind, self.remedy, self.passing, self.final = kind, remedy, passing, final


def as_fault(error: Exception) -> Fault:
    # botocore wraps whatever a body raises while it is being sent.
    cause = getattr(error, "kwargs", {}).get("error", error)
    if isinstance(cause, Fault):
        return cause
    if isinstance(error, exceptions.ClientError):
        return _refusal(error)
    said = excerpt(error)
    if "IncompleteRead" in str(cause):
        return Fault("short body", said, passing=True)
    for family, kind in _TRANSPORT:
        if isinstance(error, family):
            return Fault(kind, said, passing=kind != "tls")
    if isinstance(error, exceptions.BotoCoreError):
        return Fault("bad reply", said, passing=True)
    return Fault(
        "client", f"{type(error).__name__}: {said}", "check with client native", final=True
    )


def _refusal(error: exceptions.ClientError) -> Fault:
    status, code = status_of(error), code_of(error)
    kind = str(status) if code.isdigit() or not code else f"{status} {excerpt(code, 64)}"
    message = excerpt(error.response.get("Error", {}).get("Message") or "")
    if remedy := _FINAL.get(code) or _FINAL.get(status):
        return Fault(kind, message, remedy, final=True)
    passing = status in (408, 429) or (status >= 500 and status != 501) or code == "RequestTimeout"
    return Fault(kind, message, passing=passing)
