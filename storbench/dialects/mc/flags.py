"""The flags of `mc cp` that storbench does not act on. The others are in cli/mc.py."""

import os
from collections.abc import Sequence

from storbench.errors import Refused

_USE_MC = "use mc itself for that"
_SET_ON_BUCKET = "set the bucket's default encryption instead"

# Each flag's names, and the remedy.
REFUSED = {
    "attr": _USE_MC,
    "autocompletion": _USE_MC,
    "checksum": _USE_MC,
    "continue c": "a copy always starts afresh",
    "custom-header H": _USE_MC,
    "debug": "leave it out; an error names its request",
    "enc-c encrypt-key": _USE_MC,
    "enc-kms": _SET_ON_BUCKET,
    "enc-s3 encrypt": _SET_ON_BUCKET,
    "insecure": "put the server's CA certificate in the config folder's certs/CAs",
    "json": "use --save - for JSON",
    "legal-hold": _USE_MC,
    "limit-download": _USE_MC,
    "limit-upload": _USE_MC,
    "md5": _USE_MC,
    "newer-than": _USE_MC,
    "older-than": _USE_MC,
    "preserve a": _USE_MC,
    "resolve": "put the address in the alias",
    "retention-duration": _USE_MC,
    "retention-mode": _USE_MC,
    "rewind": _USE_MC,
    "storage-class sc": _USE_MC,
    "tags": _USE_MC,
    "version v": "run `storbench --version`",
    "version-id vid": _USE_MC,
    "zip": _USE_MC,
}
_REMEDIES = {name: remedy for names, remedy in REFUSED.items() for name in names.split()}

# mc reads these from the environment too. Ignoring one would leave data plain, or a link flooded.
_VARIABLES = ("enc-kms", "enc-s3", "limit-upload", "limit-download", "resolve", "json")
_TAKE_A_VALUE = ("config-dir", "C", "max-workers", "accept", "require", "save", "repeat")


def screen(words: Sequence[str]) -> None:
    """Refuse other commands and flags by name. What follows them may be a secret."""
    command = ""
    rest = iter(words)
    for word in rest:
        if word == "--":
            break
        name = word.lstrip("-").partition("=")[0] if word.startswith("-") else None
        if name in _REMEDIES:
            raise Refused(f"mc's {word.partition('=')[0]} is not supported; {_REMEDIES[name]}")
        if name in _TAKE_A_VALUE and "=" not in word:
            next(rest, None)
        elif name is None and (command := command or word) != "cp":
            shown = command if command.isalpha() else "that"
            raise Refused(f"mc {shown} is not supported, only mc cp; {_USE_MC}")


def screen_environment() -> None:
    for name in _VARIABLES:
        variable = "MC_" + name.upper().replace("-", "_")
        if os.environ.get(variable, "").lower() not in ("", "0", "false"):
            raise Refused(f"{variable} is set, and is not supported; unset it")
