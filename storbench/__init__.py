"""Storage performance as a test.

Names load on first use: pytest imports this package in every run of an environment that has it.
PYTEST_DONT_REWRITE
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from storbench.background import Running as Running
    from storbench.background import start as start
    from storbench.block.verify import verify as verify
    from storbench.block.workload import Block as Block
    from storbench.dialects.diskspd import from_diskspd as from_diskspd
    from storbench.dialects.fio import from_fio as from_fio
    from storbench.errors import GateWarning as GateWarning
    from storbench.errors import Interrupted as Interrupted
    from storbench.errors import Refused as Refused
    from storbench.errors import RunFailed as RunFailed
    from storbench.explore.file import load as load
    from storbench.explore.limit import find_limit as find_limit
    from storbench.explore.search import LimitSearch as LimitSearch
    from storbench.explore.series import Sweep as Sweep
    from storbench.explore.sweep import sweep as sweep
    from storbench.gates.compare import compare as compare
    from storbench.gates.comparison import Comparison as Comparison
    from storbench.plan import Plan as Plan
    from storbench.results.findings import Finding as Finding
    from storbench.results.result import Result as Result
    from storbench.runner import prepare as prepare
    from storbench.runner import run as run
    from storbench.s3.address import Credentials as Credentials
    from storbench.s3.transfer import Download as Download
    from storbench.s3.transfer import Upload as Upload
    from storbench.s3.workload import S3 as S3
    from storbench.validation.report import Validation as Validation
    from storbench.validation.run import validate as validate
    from storbench.views.history import plot_history as plot_history
    from storbench.views.report import report as report
    from storbench.workload import Workload as Workload

__version__ = "0.1.0.dev0"

_HOMES = {
    "Block": "block.workload",
    "Comparison": "gates.comparison",
    "Credentials": "s3.address",
    "Download": "s3.transfer",
    "Finding": "results.findings",
    "GateWarning": "errors",
    "Interrupted": "errors",
    "LimitSearch": "explore.search",
    "Plan": "plan",
    "Refused": "errors",
    "Result": "results.result",
    "RunFailed": "errors",
    "Running": "background",
    "Sweep": "explore.series",
    "S3": "s3.workload",
    "Upload": "s3.transfer",
    "Validation": "validation.report",
    "Workload": "workload",
    "compare": "gates.compare",
    "from_diskspd": "dialects.diskspd",
    "from_fio": "dialects.fio",
    "find_limit": "explore.limit",
    "load": "explore.file",
    "plot_history": "views.history",
    "prepare": "runner",
    "report": "views.report",
    "run": "runner",
    "start": "background",
    "sweep": "explore.sweep",
    "validate": "validation.run",
    "verify": "block.verify",
}

if not TYPE_CHECKING:
    __all__ = sorted(_HOMES)

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'storbench' has no attribute {name!r}")
        return getattr(import_module(f"storbench.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
