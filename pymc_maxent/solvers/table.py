"""Features with a row per draw, read a cache-sized block at a time and never copied whole."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache, cached_property, reduce
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
from threadpoolctl import ThreadpoolController

from pymc_maxent.solvers.dual import Array

BLOCK_CELLS = 2**16
MIN_BLOCK_ROWS, MIN_GATHERED_ROWS = 512, 2048
CELLS_PER_THREAD, MAX_THREADS = 2**19, 8


class Block(NamedTuple):
    """Consecutive rows: their features, dense or sparse, and their log base weights."""

    f: Any
    log_weights: Array | None
    rows: slice


class Rows(Protocol):
    """All that a solver needs of the draws, wherever they are kept."""

    @property
    def shape(self) -> tuple[int, int]: ...

    def reduce[T](self, summarise: Callable[[Block], T], merge: Callable[[T, T], T]) -> T:
        """Make one pass, merging the summaries of blocks in their order."""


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
    def _is_ready(self) -> bool:
        """Whether BLAS can read the features where they lie."""
        first, *others = self.parts
        is_plain = first.dtype == np.float64 and (self.is_sparse or 8 in first.strides)
        return is_plain and not others and self.origin is None

    @property
    def _threads(self) -> int:
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        cells = self.shape[0] * (self.shape[1] + 2)
        return 1 if self.is_sparse else min(cores or 1, MAX_THREADS, cells // CELLS_PER_THREAD)

    @contextmanager
    def threaded(self) -> Iterator[Self]:
        """The same table, with passes shared among threads instead of BLAS's own."""
        if self._threads < 2:
            yield self
            return
        with _blas().limit(limits=1), ThreadPoolExecutor(self._threads - 1) as pool:
            yield replace(self, pool=pool)

    def reduce[T](self, summarise: Callable[[Block], T], merge: Callable[[T, T], T]) -> T:
        def run(start: int, stop: int) -> T:
            with np.errstate(all="ignore"):  # trial steps may overflow; line searches reject them
                return reduce(merge, map(summarise, self._blocks(start, stop)))

        if self.pool is None:
            return run(0, self.shape[0])
        cuts = [self.shape[0] * i // self._threads for i in range(self._threads + 1)]
        others = self.pool.map(run, cuts[1:-1], cuts[2:])
        return reduce(merge, others, run(0, cuts[1]))

    def _blocks(self, start: int, stop: int) -> Iterator[Block]:
        n, m = self.shape
        is_by_row = len(self.parts) == 1 and not self.is_sparse and self.parts[0].flags.c_contiguous
        least = MIN_BLOCK_ROWS if is_by_row else MIN_GATHERED_ROWS
        length = n if self.is_sparse else min(stop - start, max(least, BLOCK_CELLS // m))
        order: Any = "C" if is_by_row and m > 16 else "F"
        buffer = None if self._is_ready else np.empty((length, m), order=order)
        for first in range(start, stop, length):
            rows = slice(first, min(first + length, stop))
            if buffer is None:
                f = self.parts[0] if length == n else self.parts[0][rows]
            else:
                f = self._gather(rows, buffer[: rows.stop - first])
            yield Block(f, None if self.log_weights is None else self.log_weights[rows], rows)

    def _gather(self, rows: slice | np.ndarray, out: Array) -> Array:
        column = 0
        for part in self.parts:
            out[:, column : (column := column + part.shape[1])] = part[rows]
        if self.origin is not None:
            out -= self.origin
        return out

    def sample(self, rows: np.ndarray) -> "Table":
        """A copy of some rows, as one matrix."""
        log_weights = None if self.log_weights is None else self.log_weights[rows]
        if self.is_sparse:
            return Table([self.parts[0][rows]], log_weights)
        out = np.empty((len(rows), self.shape[1]), order="F" if self.shape[1] <= 16 else "C")
        return Table([self._gather(rows, out)], log_weights)


@cache
def _blas() -> Any:
    return ThreadpoolController().select(user_api="blas")
