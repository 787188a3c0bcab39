"""A translation looks at its targets, which may hang before there is a workload to watch them."""

from collections.abc import Callable
from typing import TypeVar

from storbench.block.workload import Block
from storbench.errors import refusing_os_errors
from storbench.job import Control, Scope
from storbench.views.progress import Progress
from storbench.watch import watch

T = TypeVar("T")
TIMEOUT: float = Block.options()["timeout"].default


def looking(step: Callable[[], T]) -> T:
    """Take a step that changes nothing. Ctrl-C and the default timeout can end the wait."""
    scope = Scope(Progress(), Control())
    with refusing_os_errors():
        return watch(lambda _: step(), scope, TIMEOUT, "a target", only_looks=True)
