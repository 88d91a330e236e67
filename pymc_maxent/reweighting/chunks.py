"""Dask arrays as rows for the solvers: each pass is one reduction over the chunks."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import batched
from typing import Any, Self

import dask
import dask.array as da
import numpy as np

from pymc_maxent.solvers.dual import Array
from pymc_maxent.solvers.rows import Block, PerRow, Summand, Table, summed

FAN_IN = 8


@dataclass(frozen=True)
class Chunks:
    """Matrices side by side, all cut at the same rows. Each cut is a `Table` on some worker."""

    parts: list[da.Array]
    log_weights: da.Array | None
    origin: Array | None = None

    @classmethod
    def of(cls, parts: list[Any], log_weights: Any) -> Self:
        lazy = [x for x in (*parts, log_weights) if isinstance(x, da.Array)]
        rows = max(lazy, key=lambda x: x.size).chunks[0]
        rows = tuple(length for length in rows if length)

        def cut(values: Any) -> da.Array:
            chunks = (rows, *((length,) for length in values.shape[1:]))
            is_lazy = isinstance(values, da.Array)
            return values.rechunk(chunks) if is_lazy else da.from_array(values, chunks, name=False)

        return cls([cut(x) for x in parts], None if log_weights is None else cut(log_weights))

    @property
    def shape(self) -> tuple[int, int]:
        return self.parts[0].shape[0], sum(part.shape[1] for part in self.parts)

    def reduce[T](self, summarise: Callable[[Block], T], merge: Callable[[T, T], T]) -> T:
        tasks = self._on_each(partial(Table.reduce, summarise=summarise, merge=merge))
        while len(tasks) > 1:
            tasks = [dask.delayed(partial(reduce, merge))(x) for x in batched(tasks, FAN_IN)]
        return tasks[0].compute()

    def evaluate(self, per_row: PerRow, *summands: Summand) -> tuple[da.Array, list[Any]]:
        def sums(block: Block) -> list[Any]:
            values = per_row(block)
            return [summand(block, values) for summand in summands]

        tasks = self._on_each(lambda table: table.evaluate(per_row)[0])
        pieces = zip(tasks, self.parts[0].chunks[0], strict=True)
        lazy = da.concatenate([da.from_delayed(task, (n,), np.float64) for task, n in pieces])
        return lazy, self.reduce(sums, summed) if summands else []

    def reweighted(self, log_weights: da.Array) -> Self:
        return replace(self, log_weights=log_weights)

    def _on_each(self, job: Callable[[Table], Any]) -> list[Any]:
        run = dask.delayed(partial(_run, job, self.origin))
        columns = [part.to_delayed().ravel() for part in self.parts]
        absent = [None] * len(columns[0])
        log_weights = absent if self.log_weights is None else self.log_weights.to_delayed()
        return [run(*chunks) for chunks in zip(log_weights, *columns, strict=True)]


def _run(job: Callable[[Table], Any], origin: Array | None, log_weights: Any, *parts: Any) -> Any:
    if not all(isinstance(part, np.ndarray) for part in parts):
        raise TypeError("The chunks of a Dask array must be NumPy arrays.")
    return job(Table(parts, log_weights, origin))
