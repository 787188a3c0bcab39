import functools

import pytest

from beds import ROOT
from beds.host import run


@pytest.fixture(scope="session")
def wheel(tmp_path_factory, user_env):
    """wheel("aarch64") is the path of that wheel. The sdist is beside it."""

    @functools.cache
    def build(arch):
        directory = tmp_path_factory.mktemp("dist")
        run(ROOT / "scripts/wheel", "--arch", arch, directory, env=user_env)
        (built,) = directory.glob("*.whl")
        return built

    return build
