"""What every benchmark reports, and how it is timed."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from time import perf_counter
from typing import NamedTuple


class Row(NamedTuple):
    """One job, done by this package and by the best alternative, in the same run."""

    job: str
    size: str
    ours: float
    theirs: float | None
    alternative: str
    note: str = ""
    unit: str = "s"


def best_time(function: Callable[[], object], repeats: int = 3) -> float:
    times = []
    for _ in range(repeats):
        start = perf_counter()
        function()
        times.append(perf_counter() - start)
    return min(times)


def in_new_process(code: str, cold: bool = False) -> list[float]:
    """Run code that prints numbers on its last line, with an empty compile cache if `cold`."""
    with tempfile.TemporaryDirectory() as cache:
        flags = {"PYTENSOR_FLAGS": f"base_compiledir={cache}", "NUMBA_CACHE_DIR": cache}
        environment = os.environ | flags if cold else None
        output = subprocess.check_output([sys.executable, "-c", code], env=environment, text=True)
    return [float(word) for word in output.splitlines()[-1].split()]
