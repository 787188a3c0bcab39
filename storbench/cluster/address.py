"""A scheduler's address, which a user may have typed with a password in it."""

import re

from storbench.base.errors import Refused


def redacted(address: str) -> str:
    """A password may hold any character, so everything up to the last @ goes."""
    return re.sub(r"(?s)^(\s*\w+://)?.*@", r"\1***@", address)


def check_address(address: str) -> None:
    """Only a WebSocket can carry a password. HeldRemotely Dask would look it up as a host name."""
    if "@" in address and not address.strip().startswith(("ws://", "wss://")):
        raise Refused(
            f"cluster: {redacted(address)} has a user name or password, which Dask does not use; "
            "leave it out, and secure the cluster with Dask's TLS settings"
        )
