"""The AWS settings where they are plain: a custom endpoint, and keys that never expire.

botocore's session takes longer to load than all else that a command needs. Settings that say
anything more, or that are wrong, are left to it (session.py), and a test holds both to one answer.
"""

import os
from typing import Any, NamedTuple

from storbench.base.errors import Refused
from storbench.workloads.address import Credentials, parse_endpoint, parse_region
from storbench.workloads.s3 import StoreWorkload

_KEYS = ("aws_access_key_id", "aws_secret_access_key", "aws_session_token")
_IN_CONFIG = {"region", "endpoint_url", "ca_bundle", "output"}
_VARIABLES = {
    *map(str.upper, _KEYS),
    *("AWS_PROFILE", "AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"),
    *("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_DEFAULT_REGION", "AWS_REGION"),
    *("AWS_CA_BUNDLE", "AWS_EC2_METADATA_DISABLED"),
}
_AS_IF_UNSET = {("AWS_SESSION_TOKEN", ""), ("AWS_IGNORE_CONFIGURED_ENDPOINT_URLS", "false")}
_MOST_BYTES = 2**20


class PlainSettings(NamedTuple):
    endpoints: tuple[str, ...]
    region: str
    ca_bundle: str | None
    addressing: str
    credentials: Credentials | None


class _NotPlain(Exception):
    pass


def plain_settings(workload: StoreWorkload) -> PlainSettings | None:
    try:
        return _find(workload)
    except (_NotPlain, Refused):
        return None


def _find(workload: StoreWorkload) -> PlainSettings:
    variables = {
        name: value
        for name, value in os.environ.items()
        if name.startswith("AWS_") and (name, value) not in _AS_IF_UNSET
    }
    is_session = not isinstance(workload.credentials, Credentials | None)
    if is_session or not (variables.keys() <= _VARIABLES and all(variables.values())):
        raise _NotPlain
    config, keys = _profile(workload.profile or variables.get("AWS_PROFILE"))
    if "AWS_ACCESS_KEY_ID" in variables and not workload.profile:
        keys = {name.lower(): value for name, value in variables.items()}
    credentials = workload.credentials
    if not (credentials or workload.anonymous):
        key, secret, token = (keys.get(name, "") for name in _KEYS)
        credentials = Credentials(key, secret, token or None)
    url = variables.get("AWS_ENDPOINT_URL_S3") or variables.get("AWS_ENDPOINT_URL")
    region = workload.region or variables.get("AWS_DEFAULT_REGION") or config.get("region")
    bundle = workload.ca_bundle or variables.get("AWS_CA_BUNDLE") or config.get("ca_bundle")
    return PlainSettings(
        workload.endpoints or (parse_endpoint(url or config.get("endpoint_url", "")),),
        parse_region(region or variables.get("AWS_REGION", "us-east-1")),
        bundle or os.environ.get("REQUESTS_CA_BUNDLE"),
        workload.addressing,
        credentials,
    )


def _profile(name: str | None) -> tuple[dict[str, str], dict[str, str]]:
    """What the config file says of it, and what the credentials file does."""
    configs = _read("AWS_CONFIG_FILE", "~/.aws/config", is_config=True)
    logins = _read("AWS_SHARED_CREDENTIALS_FILE", "~/.aws/credentials", is_config=False)
    config, keys = configs.get(name or "default", {}), logins.get(name or "default", {})
    is_known = not name or name in configs or name in logins
    is_text = all(isinstance(value, str) for value in (*config.values(), *keys.values()))
    if not (is_known and is_text and config.keys() <= _IN_CONFIG and keys.keys() <= {*_KEYS}):
        raise _NotPlain
    return config, keys


def _read(variable: str, usual: str, is_config: bool) -> dict[str, Any]:
    """Its profiles, by name."""
    given = os.environ.get(variable, usual)
    path = os.path.expanduser(os.path.expandvars(given))
    if not os.path.isfile(path):
        return {}
    if os.path.getsize(path) > _MOST_BYTES:
        raise _NotPlain

    from botocore.configloader import load_config, raw_config_parse
    from botocore.exceptions import BotoCoreError

    try:
        profiles: dict[str, Any] = (
            load_config(given)["profiles"] if is_config else raw_config_parse(given)
        )
    except BotoCoreError:
        raise _NotPlain from None
    return profiles
