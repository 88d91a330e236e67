"""Print a Markdown table of every benchmark: python -m benchmarks [name ...]."""

import logging
import sys
import warnings
from concurrent.futures import ProcessPoolExecutor
from importlib import import_module
from multiprocessing import get_context

from benchmarks.harness import Row, peak_memory

SUITES = [
    "updates",
    "distributions",
    "rounds",
    "jumps",
    "reweighting",
    "diagnostics",
    "first_calls",
]


def shown(value: float | None, unit: str) -> str:
    if value is None:
        return ""
    if unit != "s":
        return f"{value:,.0f} {unit}" if value >= 100 else f"{value:.3g} {unit}"
    scale, name = next(pair for pair in ((1, "s"), (1e-3, "ms"), (0, "µs")) if value >= pair[0])
    return f"{value / (scale or 1e-6):.3g} {name}"


def line(row: Row) -> str:
    ratio = (
        "" if row.theirs is None or not row.ours else f"{float(f'{row.theirs / row.ours:.3g}'):g}"
    )
    times = shown(row.ours, row.unit), shown(row.theirs, row.unit)
    return "| " + " | ".join([row.job, row.size, *times, ratio, row.alternative, row.note]) + " |"


def run(suite: str) -> None:
    module = import_module(f"benchmarks.{suite}")
    warnings.simplefilter("ignore")
    logging.getLogger("pymc").setLevel(logging.ERROR)
    print(f"\n## {suite.capitalize().replace('_', ' ')}\n")
    print("| Job | Input | Ours | Theirs | Ratio | Alternative | Note |\n" + "| --- " * 7 + "|")
    for row in module.rows():
        print(line(row), flush=True)
    peak = peak_memory()
    print(
        f"\nPeak memory of this suite's process, alternatives included: {peak:,.0f} MB.", flush=True
    )


if __name__ == "__main__":
    for name in sys.argv[1:] or SUITES:
        with ProcessPoolExecutor(1, get_context("fork")) as pool:
            pool.submit(run, name).result()
