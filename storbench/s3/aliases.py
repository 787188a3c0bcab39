"""mc's aliases, from its environment variables and its config file. No message quotes a secret."""

import json
import os
import re
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from storbench.base.errors import Refused
from storbench.base.inputs import read_limited
from storbench.workloads.address import ALIAS_NAME, Credentials, alias_of, parse_endpoint
from storbench.workloads.s3 import StoreWorkload

W = TypeVar("W", bound=StoreWorkload)

_PREFIX = "MC_HOST_"
_MOST_BYTES = 2**24
# As mc reads it: nothing is percent-decoded, and a second colon starts a session token.
_HOST = re.compile(r"(https?://)([^:]*):([^:]*)(?::(.*))?@(.*)", re.DOTALL)
_PUBLIC_HOST = re.compile(r"https?://[\w.-]+(:\d{1,5})?/?")
_ADDRESSING = {"on": "path", "path": "path", "off": "virtual", "dns": "virtual"}


class Remote(NamedTuple):
    alias: str
    place: str  # BUCKET/KEY, as it was written
    options: dict[str, Any]  # for a workload


def _read(path: Path) -> bytes:
    return read_limited(path, _MOST_BYTES, "an mc settings file")


class Aliases(ExitStack):
    """What it gives is good until it closes."""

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
            source, entry = _PREFIX + name, _from_variable(name, self._variables[name])
        elif re.fullmatch(ALIAS_NAME, name) and name in self._configured:
            source, entry = f"alias {name} in {self._file}", self._configured[name]
        else:
            return None
        try:
            return Remote(name, place, self._options(entry))
        except Refused as error:
            raise Refused(f"{source}: {error}") from None

    def resolve(self, workload: W) -> W:
        """With an s3:// URL, and what its alias says of all that it leaves open."""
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
        return f"{self._file} has no alias, so run `mc alias set`, or set {_PREFIX}NAME"

    @cached_property
    def _variables(self) -> dict[str, str]:
        pairs = []
        if path := os.environ.get("MC_CONFIG_ENV_FILE"):
            lines = _read(Path(path)).decode("utf-8-sig", "replace").splitlines()
            pairs = [line.strip().partition("=")[::2] for line in lines]
        return {
            name.removeprefix(_PREFIX): value
            for name, value in [*pairs, *os.environ.items()]
            if name.startswith(_PREFIX) and name != _PREFIX
        }

    @cached_property
    def _configured(self) -> dict[str, object]:
        if not self._file.exists():
            return {}
        try:
            config = json.loads(_read(self._file))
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

        from storbench.s3.access import trusted_certificates

        private = [file for file in self._directory.glob("certs/CAs/*") if file.is_file()]
        if not private:
            return None
        usual = Path(trusted_certificates(os.environ.get("SSL_CERT_FILE")))
        bundle = Path(self.enter_context(tempfile.TemporaryDirectory()), "bundle.pem")
        bundle.write_bytes(b"\n".join(map(_read, [usual, *private])))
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
        raise Refused(f"{_PREFIX}{name} is not http[s]://KEY:SECRET@HOST[:PORT]; set it so")
    scheme, key, secret, token, host = parts.groups()
    return {"url": scheme + host, "accessKey": key, "secretKey": secret, "sessionToken": token}
