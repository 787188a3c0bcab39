import pytest

from beds.kernel_stacks import storage_guest


@pytest.fixture(scope="session")
def guest():
    """One boot serves all the tests of a worker."""
    with storage_guest() as booted:
        yield booted
