"""The AWS settings and credentials that apply to a workload, found as boto3 finds them."""

import os
import threading
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import botocore.credentials
import botocore.session
from botocore.configprovider import ConfiguredEndpointProvider
from botocore.exceptions import BotoCoreError, ClientError
from botocore.loaders import Loader, create_loader
from botocore.parsers import ResponseParserError, ResponseParserFactory
from botocore.utils import get_environ_proxies

from storbench.base.errors import Refused
from storbench.s3.credentials import MIN_SECONDS, LimitedCredentials, limit_processes
from storbench.s3.errors import excerpt
from storbench.s3.replies import Observer, Sender
from storbench.workloads.address import Credentials, parse_endpoint, parse_region, remember
from storbench.workloads.s3 import StoreWorkload

MAX_SETTINGS_BYTES = 16 * 2**20
_HOW = "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or give a profile or credentials"
_swapping = threading.Lock()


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
            return client  # one of those, through a proxy; the wait for credentials is limited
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
        self.endpoints = () if is_aws else workload.endpoints or self._configured_endpoints()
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
        try:
            return parse_region(region or "us-east-1")
        except Refused as error:
            raise Refused(f"the region in the AWS settings: {error}") from None

    def _configured_endpoints(self) -> tuple[str, ...]:
        source = self._source
        if source.get_config_variable("ignore_configured_endpoint_urls"):
            return ()
        finder: Any = ConfiguredEndpointProvider(
            source.full_config, source.get_scoped_config(), "s3"
        )
        url = finder.provide()
        try:
            return (parse_endpoint(url),) if url else ()
        except Refused as error:
            raise Refused(f"the endpoint in the AWS settings: {error}") from None

    def _find_credentials(self, given: object, seconds: float) -> Any:
        if isinstance(given, Credentials):
            return botocore.credentials.Credentials(given.key, given.secret, given.token or None)
        if self._source is self.session:  # the caller's own session is not ours to change
            limit_processes(self.session.full_config["profiles"], seconds)
        found = self._find_without_metadata() if self.endpoints else self._source.get_credentials()
        if found is None:
            where = next(iter(self.endpoints), "AWS")
            raise Refused(f"no credentials for {where}; {_HOW}, or `anonymous` for a public bucket")
        return found

    def _find_without_metadata(self) -> Any:
        """A session shows the credentials that were set on it only by asking no resolver."""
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
        from_environment = "AWS_ACCESS_KEY_ID" in os.environ and not (
            self._source.instance_variables().get("profile")
        )
        name = None if from_environment else self._source.profile or "default"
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
