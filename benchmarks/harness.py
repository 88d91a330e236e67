"""What every benchmark reports, and how it is timed."""

import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from time import perf_counter
from typing import NamedTuple

FIRST_CALL = """
from time import perf_counter
from benchmarks.harness import peak_memory
{setup}
before, start = peak_memory(), perf_counter()
{job}
print(perf_counter() - start, peak_memory() - before)
"""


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


def in_turns(*measures: Callable[[], float], turns: int = 7) -> list[float]:
    """The least of each measure, taken in turns so that a busy spell hits all alike."""
    taken = [[measure() for measure in measures] for _ in range(turns)]
    return list(map(min, zip(*taken, strict=True)))


def peak_memory() -> float:
    """In MB, on Linux. `getrusage` would count the parent process's peak too."""
    return int(re.findall(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def in_new_process(code: str, **variables: str) -> list[float]:
    """Run code that prints numbers on its last line."""
    command = [sys.executable, "-W", "ignore", "-c", code]
    output = subprocess.check_output(command, env=os.environ | variables, text=True)
    return [float(word) for word in output.splitlines()[-1].split()]


def first_call(setup: str, job: str) -> list[list[float]]:
    """The seconds and the extra MB of a job, on an empty compile cache and then on its own."""
    with tempfile.TemporaryDirectory() as cache:
        flags = {"PYTENSOR_FLAGS": f"base_compiledir={cache}", "NUMBA_CACHE_DIR": cache}
        return [in_new_process(FIRST_CALL.format(setup=setup, job=job), **flags) for _ in range(2)]
