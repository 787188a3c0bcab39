"""The first call to a worker. Every version has it under this name, so that any can be asked."""

import os
from typing import Any


def hello(dask_worker: Any) -> dict[str, str]:
    import storbench.cluster.session  # a broken install shows now, and not under load

    name = str(dask_worker.name)
    if name.isdigit():  # a bare number would read as a figure
        name = f"worker-{name}"
    return {"version": storbench.__version__, "name": name, "machine": os.uname().nodename}
