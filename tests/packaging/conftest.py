import fcntl
import os

import pytest

from beds import ROOT
from beds.host import run


@pytest.fixture(scope="session")
def wheel(tmp_path_factory, user_env):
    """wheel("aarch64") is the path of that wheel. The sdist is beside it."""

    shared = tmp_path_factory.getbasetemp()
    if "PYTEST_XDIST_WORKER" in os.environ:
        shared = shared.parent

    def build(arch):
        directory = shared / f"dist-{arch}"
        # Once for all workers, and one at a time, since an sdist is put together in the checkout.
        with (shared / "dist.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not directory.exists():
                run(ROOT / "scripts/wheel", "--arch", arch, directory, env=user_env)
        (built,) = directory.glob("*.whl")
        return built

    return build
