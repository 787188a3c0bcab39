"""The checkout runs on the libraries that a wheel carries, so the tests try what users get."""

import sys

from isolation import check_isolation


def test_the_checkout_runs_on_the_pinned_libraries_beside_the_systems(minio_tls, tmp_path):
    check_isolation(sys.executable, "theirs global", minio_tls, tmp_path)
