"""The AWS settings and credentials for a workload, found as boto3 finds them, in limited time."""

import os
import shlex
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import wait
from functools import cache, partial
from pathlib import Path
from typing import Any

import botocore.credentials
import botocore.session
from botocore.configprovider import ConfiguredEndpointProvider
from botocore.credentials import ReadOnlyCredentials
from botocore.exceptions import BotoCoreError, ClientError
from botocore.loaders import Loader, create_loader
from botocore.parsers import ResponseParserError, ResponseParserFactory
from botocore.utils import get_environ_proxies

from storbench.base.errors import Refused, refusals_about
from storbench.base.threads import in_background
from storbench.s3.errors import excerpt
from storbench.s3.replies import Observer, Sender
from storbench.workloads.address import Credentials, parse_endpoint, parse_region, remember
from storbench.workloads.s3 import StoreWorkload

MAX_SETTINGS_BYTES = 16 * 2**20
_HOW = "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or give a profile or credentials"
_swapping = threading.Lock()
MIN_SECONDS = 10.0  # a short timeout is meant for the store, not for a program that must start
_LIMITER = Path(__file__).with_name("credential_process.py")
_RENEWAL_SECONDS = 1.0  # the wait for a renewal while the old credentials still work


class NoCredentials(BotoCoreError):
    fmt = "{why}"


def _limit_processes(profiles: dict[str, Any], seconds: float) -> None:
    """botocore has no setting for this, so each profile's program runs under one of ours."""
    limiter = shlex.join([sys.executable, "-I", "-S", str(_LIMITER), f"{seconds:g}"])
    for profile in profiles.values():
        if command := profile.get("credential_process"):
            profile["credential_process"] = f"{limiter} {command}"


class LimitedCredentials(botocore.credentials.Credentials):
    """The credentials that `find` returns, fetched and renewed within a time limit.

    If a renewal fails or hangs, the old credentials stay in use until the store rejects them.
    """

    def __init__(self, find: Callable[[], Any], seconds: float) -> None:
        self._find, self._seconds = find, seconds
        self._source: Any = None
        self._lock = threading.Lock()
        self._begin_fetch()
        self._frozen = self._first()
        super().__init__(self._frozen.access_key or "", self._frozen.secret_key or "")

    def get_frozen_credentials(self) -> ReadOnlyCredentials:
        needs_renewal = getattr(self._source, "refresh_needed", None)
        if needs_renewal is None:
            return self._frozen
        if not needs_renewal():  # then it answers at once; its other users may have renewed it
            current: ReadOnlyCredentials = self._source.get_frozen_credentials()
            self._frozen = current
            return current
        with self._lock:
            if self._fetching.done():
                self._begin_fetch()
            fetching, began = self._fetching, self._began
        if not fetching.done():
            seconds = self._seconds if needs_renewal(0) else _RENEWAL_SECONDS
            wait([fetching], max(0, began + seconds - time.monotonic()))
        if fetching.done() and not fetching.exception():
            self._frozen = fetching.result()
        return self._frozen

    def _begin_fetch(self) -> None:
        self._began = time.monotonic()
        self._fetching = in_background(self._fetch)

    def _fetch(self) -> ReadOnlyCredentials:
        self._source = self._source or self._find()
        frozen: ReadOnlyCredentials = self._source.get_frozen_credentials()
        Credentials(frozen.access_key or "", frozen.secret_key or "", frozen.token)  # checks them
        return frozen

    def _first(self) -> ReadOnlyCredentials:
        # Wait longer than a credential_process may run, since its own timeout has a better message.
        if not wait([self._fetching], self._seconds + 2).done:
            raise NoCredentials(why=f"no credentials arrived in {self._seconds:g} s")
        return self._fetching.result()


class _Unparsable(BotoCoreError):
    fmt = "the answer is not S3's"


@cache
def _loader() -> Loader:
    """Shared, because reading S3's description is most of the cost of a client."""
    return create_loader()


class _Resolver:
    """Stands in for botocore's search, which would end at instance metadata."""

    def __init__(self, load_credentials: Callable[[], Any]) -> None:
        self.load_credentials = load_credentials


class _Session(botocore.session.Session):
    def create_client(self, *args: Any, observer: Observer | None = None, **options: Any) -> Any:
        """botocore makes clients of its own too, to assume a role with other credentials."""
        client: Any = super().create_client(*args, **options)
        client.meta.events.register("before-send.sts", _remember_signer)
        if client.meta.config.proxies is None and get_environ_proxies(client.meta.endpoint_url):
            # botocore's own client must use the proxy. LimitedCredentials bounds the wait for it.
            return client
        if (verify := options.get("verify")) is None:
            verify = _ca_bundle(self) or True
        sender = Sender(client.meta.config, verify, observer)
        client.meta.events.register_last("before-send", sender.send)
        client.close = sender.pools.clear  # the client's own pool is never used
        return client


def _ca_bundle(session: botocore.session.Session) -> str | None:
    return session.get_config_variable("ca_bundle") or os.environ.get("REQUESTS_CA_BUNDLE")


def _remember_signer(request: Any, **_: object) -> None:
    key = request.headers.get("Authorization", b"").partition(b"=")[2].partition(b"/")[0]
    remember(key.decode(), request.headers.get("X-Amz-Security-Token", b"").decode())


def _check_file_sizes(session: botocore.session.Session) -> None:
    for name in ("config_file", "credentials_file"):
        path = os.path.expanduser(os.path.expandvars(session.get_config_variable(name)))
        if os.path.isfile(path) and os.path.getsize(path) > MAX_SETTINGS_BYTES:
            raise Refused(f"{path} is over 16 MiB, so it is not an AWS settings file; check it")


class _Parser:
    """botocore's own errors for bad XML or a bad number in an answer are no BotoCoreError."""

    def __init__(self, parser: Any) -> None:
        self._parser = parser

    def parse(self, response: object, shape: object) -> Any:
        try:
            return self._parser.parse(response, shape)
        except (ResponseParserError, ValueError, TypeError, RuntimeError, AttributeError):
            raise _Unparsable from None


class _Parsers(ResponseParserFactory):
    def create_parser(self, protocol_name: str) -> Any:
        return _Parser(super().create_parser(protocol_name))


class Settings:
    """`session` makes clients that sign with `credentials`, which may renew themselves.

    There are no `endpoints` for AWS itself; `is_aws` insists on that, whatever is configured.
    """

    def __init__(self, workload: StoreWorkload, is_aws: bool) -> None:
        given = workload.credentials
        self.session = _Session(profile=workload.profile)
        _check_file_sizes(self.session)
        self.session.register_component("data_loader", _loader())
        self.session.register_component("response_parser_factory", _Parsers())
        self.session.set_config_variable("defaults_mode", "legacy")  # auto asks instance metadata
        # boto3 has no public way to a session's settings.
        self._source: Any = getattr(given, "_session", self.session)
        self.endpoints = () if is_aws else (workload.endpoints or self._configured_endpoints())
        self.region: str = workload.region or self._configured_region()
        self.ca_bundle: str | None = workload.ca_bundle or _ca_bundle(self._source)
        if not isinstance(self._source.get_scoped_config().get("s3", {}), dict):
            raise Refused("s3 in the AWS profile holds no settings; indent them on the lines below")
        configured = (self._source.get_config_variable("s3") or {}).get("addressing_style", "auto")
        self.addressing: str = configured if workload.addressing == "auto" else workload.addressing
        seconds = max(workload.timeout, MIN_SECONDS)
        find = partial(self._find_credentials, given, seconds)
        self.credentials: Any = None if workload.anonymous else LimitedCredentials(find, seconds)
        self.session.register_component("credential_provider", _Resolver(lambda: self.credentials))

    def _configured_region(self) -> str:
        region = self._source.get_config_variable("region") or os.environ.get("AWS_REGION")
        with refusals_about("the region in the AWS settings"):
            return parse_region(region or "us-east-1")

    def _configured_endpoints(self) -> tuple[str, ...]:
        source = self._source
        if source.get_config_variable("ignore_configured_endpoint_urls"):
            return ()
        finder: Any = ConfiguredEndpointProvider(
            source.full_config, source.get_scoped_config(), "s3"
        )
        url = finder.provide()
        with refusals_about("the endpoint in the AWS settings"):
            return (parse_endpoint(url),) if url else ()

    def _find_credentials(self, given: object, seconds: float) -> Any:
        if isinstance(given, Credentials):
            return botocore.credentials.Credentials(given.key, given.secret, given.token or None)
        if self._source is self.session:  # the caller's own session is not ours to change
            _limit_processes(self.session.full_config["profiles"], seconds)
        found = self._find_without_metadata() if self.endpoints else self._source.get_credentials()
        if found is None:
            where = next(iter(self.endpoints), "AWS")
            raise Refused(f"no credentials for {where}; {_HOW}, or `anonymous` for a public bucket")
        return found

    def _find_without_metadata(self) -> Any:
        """Credentials set on the session itself show only if its resolver is swapped for a stub."""
        with _swapping:
            resolver = self._source.get_component("credential_provider")
            self._source.register_component("credential_provider", _Resolver(lambda: None))
            try:
                if known := self._source.get_credentials():
                    return known
            finally:
                self._source.register_component("credential_provider", resolver)
        self._refuse_metadata_profile()
        local = [provider for provider in resolver.providers if provider.METHOD != "iam-role"]
        return botocore.credentials.CredentialResolver(local).load_credentials()

    def _refuse_metadata_profile(self) -> None:
        """A store that is not AWS is never sent what this machine's AWS role grants."""
        profiles = dict(self._source.full_config["profiles"])
        is_profile_given = self._source.instance_variables().get("profile")
        if "AWS_ACCESS_KEY_ID" in os.environ and not is_profile_given:
            return  # the variables win, so no profile is used
        name = self._source.profile or "default"
        while profile := profiles.pop(name, None):
            if profile.get("credential_source", "").lower() == "ec2instancemetadata":
                raise Refused(
                    f"profile {name} takes credentials from instance metadata, which is never "
                    f"asked for a custom endpoint; {_HOW}"
                )
            name = profile.get("source_profile")


def load_settings(workload: StoreWorkload, is_aws: bool) -> Settings:
    try:
        return Settings(workload, is_aws)
    except (BotoCoreError, ClientError) as error:
        why = getattr(error, "kwargs", {}).get("error_msg", error)  # without botocore's preamble
        raise Refused(f"{excerpt(why, 400).rstrip('.')}; check the AWS settings") from None
