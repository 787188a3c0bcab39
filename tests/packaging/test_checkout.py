"""The checkout runs on the libraries that a wheel carries, so the tests try what users get."""

import os
import subprocess
import sys

from isolation import check_isolation


def test_the_checkout_runs_on_the_pinned_libraries_beside_the_systems(minio_tls, tmp_path):
    check_isolation(sys.executable, "theirs global", minio_tls, tmp_path)


def test_openssl_settings_that_it_rejects_are_not_blamed_on_the_server(minio_tls, tmp_path):
    """A distribution's own may use options that only its patched OpenSSL has."""
    settings = tmp_path / "openssl.cnf"
    settings.write_text("config_diagnostics=1\nopenssl_conf=a\n[a]\nalg_section=b\n[b]\nrh=yes\n")
    env = os.environ | minio_tls.env | {"OPENSSL_CONF": str(settings)}
    command = ["storbench", "s3", minio_tls.url, "--ops=1"]

    done = subprocess.run(command, env=env, capture_output=True, text=True)

    assert done.returncode == 2
    assert "TLS failed (SSL: could not create a context" in done.stderr
