"""Storage performance as a test.

Names load on first use: pytest imports this package in every run of an environment that has it.
PYTEST_DONT_REWRITE
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from storbench.base.errors import GateWarning as GateWarning
    from storbench.base.errors import Interrupted as Interrupted
    from storbench.base.errors import Refused as Refused
    from storbench.base.errors import RunFailed as RunFailed
    from storbench.base.findings import Finding as Finding
    from storbench.block.verify import verify as verify
    from storbench.dialects.diskspd import from_diskspd as from_diskspd
    from storbench.dialects.fio import from_fio as from_fio
    from storbench.dialects.warp import from_warp as from_warp
    from storbench.durability.check import Durability as Durability
    from storbench.durability.check import check_durability as check_durability
    from storbench.gates.compare import compare as compare
    from storbench.gates.comparison import Comparison as Comparison
    from storbench.qualification.inspection import inspect as inspect
    from storbench.qualification.recorder import record as record
    from storbench.qualifying import qualify as qualify
    from storbench.results.result import Result as Result
    from storbench.runner.run import Running as Running
    from storbench.runner.run import prepare as prepare
    from storbench.runner.run import run as run
    from storbench.runner.run import start as start
    from storbench.stored import load as load
    from storbench.sweeps.run import find_limit as find_limit
    from storbench.sweeps.run import sweep as sweep
    from storbench.sweeps.search import LimitSearch as LimitSearch
    from storbench.sweeps.sweep import Sweep as Sweep
    from storbench.validation.report import Validation as Validation
    from storbench.validation.run import validate as validate
    from storbench.views.gates import plot_history as plot_history
    from storbench.views.report import report as report
    from storbench.workloads.address import Credentials as Credentials
    from storbench.workloads.block import Block as Block
    from storbench.workloads.files import Files as Files
    from storbench.workloads.plan import Plan as Plan
    from storbench.workloads.s3 import S3 as S3
    from storbench.workloads.s3 import Download as Download
    from storbench.workloads.s3 import Upload as Upload
    from storbench.workloads.workload import Workload as Workload

__version__ = "0.3.0"

_HOMES = {
    "Block": "workloads.block",
    "Comparison": "gates.comparison",
    "Credentials": "workloads.address",
    "Download": "workloads.s3",
    "Durability": "durability.check",
    "Files": "workloads.files",
    "Finding": "base.findings",
    "GateWarning": "base.errors",
    "Interrupted": "base.errors",
    "LimitSearch": "sweeps.search",
    "Plan": "workloads.plan",
    "Refused": "base.errors",
    "Result": "results.result",
    "RunFailed": "base.errors",
    "Running": "runner.run",
    "Sweep": "sweeps.sweep",
    "S3": "workloads.s3",
    "Upload": "workloads.s3",
    "Validation": "validation.report",
    "Workload": "workloads.workload",
    "check_durability": "durability.check",
    "compare": "gates.compare",
    "from_diskspd": "dialects.diskspd",
    "from_fio": "dialects.fio",
    "from_warp": "dialects.warp",
    "find_limit": "sweeps.run",
    "inspect": "qualification.inspection",
    "load": "stored",
    "plot_history": "views.gates",
    "prepare": "runner.run",
    "qualify": "qualifying",
    "record": "qualification.recorder",
    "report": "views.report",
    "run": "runner.run",
    "start": "runner.run",
    "sweep": "sweeps.run",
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
