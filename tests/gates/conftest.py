import pytest

import storbench as sb
import storbench.pytest_plugin.benchmark  # pytester unloads what a run imports; NumPy can't reload


@pytest.fixture
def suite(pytester, disk_dir):
    """suite(TEST, ...) writes a user's project, whose tests may use the workload `brief`."""
    sb.run(sb.Block(disk_dir, size="1M", ops=1))  # loads the rest of what a run needs

    def write(*tests, ini=""):
        pytester.makeini(f"[pytest]\naddopts = --strict-markers\nstorbench_dir = {disk_dir}\n{ini}")
        pytester.makepyfile(
            test_it="import pytest\nimport storbench as sb\n\n@pytest.fixture\n"
            "def brief(storage_dir): return sb.Block(storage_dir, size='1M', ops=40)\n\n"
            + "\n\n".join(tests)
        )
        return pytester.runpytest

    return write


@pytest.fixture
def main(pytester):
    return pytester.path / ".storbench" / "main.json"
