"""Settings that are read without botocore's session are the ones that it would find."""

import random

import pytest

import storbench as sb
from storbench.s3.plain_settings import plain_settings
from storbench.s3.session import load_settings

URL = "http://127.0.0.1:1/"
KEYS = ("aws_access_key_id", "aws_secret_access_key")


def some(chance, share, choices):
    return {name: value for name, value in choices.items() if chance.random() < share}


def keys_of(chance, source):
    both = {name: f"{source}-{name}" for name in KEYS} if chance.random() < 0.7 else {}
    return both | some(chance, 0.2, {"aws_session_token": f"{source}-token"})


def write_profiles(path, profiles):
    sections = (
        f"[{name}]\n" + "".join(f"{key} = {value}\n" for key, value in settings.items())
        for name, settings in profiles.items()
    )
    path.write_text("".join(sections))


def arrange(chance, patch, directory):
    """Each source has values of its own. Few of the rare settings are plain."""
    configs, logins = {}, {}
    for name in ("default", "one", "two"):
        usual = {"region": name, "endpoint_url": URL + name, "ca_bundle": f"/{name}.pem"}
        rare = {"s3": "\n  addressing_style = virtual", "aws_access_key_id": "k", "region": ""}
        title = name if name == "default" else f"profile {name}"
        configs[title] = some(chance, 0.6, usual) | some(chance, 0.03, rare)
        logins[name] = keys_of(chance, name) | some(chance, 0.03, {"region": "among-keys"})
    for variable, profiles in {"CONFIG": configs, "SHARED_CREDENTIALS": logins}.items():
        write_profiles(directory / variable, some(chance, 0.8, profiles))
        patch.setenv(f"AWS_{variable}_FILE", str(directory / variable))
    usual = {
        "AWS_PROFILE": "one",
        "AWS_ENDPOINT_URL": URL + "any",
        "AWS_ENDPOINT_URL_S3": URL + "s3",
        "AWS_REGION": "region",
        "AWS_DEFAULT_REGION": "default-region",
        "AWS_CA_BUNDLE": "/aws.pem",
        "REQUESTS_CA_BUNDLE": "/requests.pem",
        "AWS_SESSION_TOKEN": "",
        "AWS_IGNORE_CONFIGURED_ENDPOINT_URLS": "false",
    }
    rare = {
        "AWS_DEFAULT_PROFILE": "two",
        "AWS_SECURITY_TOKEN": "older-token",
        "AWS_IGNORE_CONFIGURED_ENDPOINT_URLS": "true",
        "AWS_DEFAULT_REGION": "",
    }
    variables = keys_of(chance, "variable") | some(chance, 0.4, usual) | some(chance, 0.03, rare)
    for name, value in variables.items():
        patch.setenv(name.upper(), value)
    who = [{"profile": "two"}, {"anonymous": True}, {"credentials": sb.Credentials("k", "s")}]
    options = {"endpoint_url": URL + "given", "region": "given", "ca_bundle": "/given.pem"}
    return sb.S3("s3://bucket", **some(chance, 0.2, options), **chance.choice([*who, {}, {}, {}]))


def test_plain_settings_are_what_botocore_finds(tmp_path):
    compared = 0
    for seed in range(300):
        with pytest.MonkeyPatch.context() as patch:
            workload = arrange(random.Random(seed), patch, tmp_path)
            if not (plain := plain_settings(workload)):
                continue
            full = load_settings(workload, is_aws=False)
        keys = full.credentials and sb.Credentials(*full.credentials.get_frozen_credentials()[:3])
        assert plain == (full.endpoints, full.region, full.ca_bundle, full.addressing, keys), seed
        compared += 1
    assert 100 < compared < 280
