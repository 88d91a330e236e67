"""Features with a row per draw, read a cache-sized block at a time and never copied whole."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache, cached_property, reduce
from threading import Lock
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
from threadpoolctl import ThreadpoolController

from pymc_maxent.solvers.dual import Array

BLOCK_CELLS, MAX_BLOCK_ROWS = 2**17, 2**16
NARROW = 16  # NumPy's loops are slow along rows with fewer features than this
MIN_BLOCK_ROWS, MIN_GATHERED_ROWS = 512, 2048
CELLS_PER_THREAD, MAX_THREADS = 1_000_000, 8
# The limit is global, so calls that overlapped would restore each other's and leave it on.
_BLAS_LIMIT = Lock()


class Block(NamedTuple):
    """Consecutive rows: their features, dense or sparse, and their log base weights."""

    f: Any
    log_weights: Array | None
    rows: slice


type PerRow = Callable[[Block], Array]
type Summand = Callable[[Block, Array], Any]
"""A sum over a block's rows, given their weights."""


def summed(a: list[Any], b: list[Any]) -> list[Any]:
    return [x + y for x, y in zip(a, b, strict=True)]


class Rows(Protocol):
    """All that a solver needs of the draws, wherever they are kept."""

    @property
    def shape(self) -> tuple[int, int]: ...

    def reduce[T](self, summarise: Callable[[Block], T], merge: Callable[[T, T], T]) -> T:
        """Make one pass, merging the summaries of blocks in their order."""

    def evaluate(self, per_row: PerRow, *summands: Summand) -> tuple[Any, list[Any]]:
        """A number for every row, and each summand with those numbers as the weights."""

    def reweighted(self, log_weights: Any) -> Self:
        """The same features, with a result of `evaluate` as their log base weights."""


@dataclass(frozen=True)
class Table:
    """Matrices of any real dtype and layout, side by side; or one sparse matrix."""

    parts: Sequence[Any]
    log_weights: Array | None = None
    origin: Array | None = None
    """What is subtracted from each feature as it is read."""
    pool: ThreadPoolExecutor | None = None

    @cached_property
    def shape(self) -> tuple[int, int]:
        return self.parts[0].shape[0], sum(part.shape[1] for part in self.parts)

    @property
    def is_sparse(self) -> bool:
        return not isinstance(self.parts[0], np.ndarray)

    @property
    def is_ready(self) -> bool:
        """Whether BLAS can read the features where they lie."""
        first, *others = self.parts
        is_plain = first.dtype == np.float64 and (self.is_sparse or 8 in first.strides)
        return is_plain and not others and self.origin is None

    @property
    def _is_by_row(self) -> bool:
        return len(self.parts) == 1 and not self.is_sparse and self.parts[0].flags.c_contiguous

    @cached_property
    def _threads(self) -> int:
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        cells = self.shape[0] * (self.shape[1] + 2)
        return 1 if self.is_sparse else min(cores or 1, MAX_THREADS, cells // CELLS_PER_THREAD)

    @contextmanager
    def threaded(self) -> Iterator[Self]:
        """The same table, with passes shared among threads instead of BLAS's own."""
        if self._threads < 2 or not _BLAS_LIMIT.acquire(blocking=False):
            yield self
            return
        try:
            with _blas().limit(limits=1), ThreadPoolExecutor(self._threads - 1) as pool:
                yield replace(self, pool=pool)
        finally:
            _BLAS_LIMIT.release()

    def reduce[T](self, summarise: Callable[[Block], T], merge: Callable[[T, T], T]) -> T:
        def run(start: int, stop: int) -> T:
            with np.errstate(all="ignore"):  # trial steps may overflow; line searches reject them
                return reduce(merge, map(summarise, self._blocks(start, stop)))

        if self.pool is None:
            return run(0, self.shape[0])
        cuts = [self.shape[0] * i // self._threads for i in range(self._threads + 1)]
        others = self.pool.map(run, cuts[1:-1], cuts[2:])
        return reduce(merge, others, run(0, cuts[1]))

    def evaluate(self, per_row: PerRow, *summands: Summand) -> tuple[Array, list[Any]]:
        out = np.empty(self.shape[0])

        def summarise(block: Block) -> list[Any]:
            out[block.rows] = values = per_row(block)
            return [summand(block, values) for summand in summands]

        return out, self.reduce(summarise, summed)

    def reweighted(self, log_weights: Array) -> Self:
        return replace(self, log_weights=log_weights)

    def _blocks(self, start: int, stop: int) -> Iterator[Block]:
        n, m = self.shape
        least = MIN_BLOCK_ROWS if self._is_by_row else MIN_GATHERED_ROWS
        length = min(stop - start, max(least, BLOCK_CELLS // m), MAX_BLOCK_ROWS)
        length = n if self.is_sparse else length
        order: Any = "C" if m > NARROW and self._is_by_row else "F"
        buffer = None if self.is_ready else np.empty((length, m), order=order)
        for first in range(start, stop, length):
            rows = slice(first, min(first + length, stop))
            if buffer is None:
                f = self.parts[0] if length == n else self.parts[0][rows]
            else:
                f = self._gather(rows, buffer[: rows.stop - first])
            yield Block(f, None if self.log_weights is None else self.log_weights[rows], rows)

    def _gather(self, rows: slice, out: Array) -> Array:
        column = 0
        for part in self.parts:
            out[:, column : (column := column + part.shape[1])] = part[rows]
        if self.origin is not None:
            out -= self.origin
        return out

    def copied(self, stride: int = 1) -> "Table":
        """Every `stride`-th row, as one matrix that needs no more converting."""
        rows = slice(None, None, stride)
        log_weights = None if self.log_weights is None else self.log_weights[rows].copy()
        if self.is_sparse:
            return Table([self.parts[0][rows]], log_weights)
        n, m = self.shape
        is_by_row = m > NARROW and self._is_by_row
        out = np.empty((len(range(0, n, stride)), m), order="C" if is_by_row else "F")
        return Table([self._gather(rows, out)], log_weights)


@cache
def _blas() -> Any:
    return ThreadpoolController().select(user_api="blas")
