"""Register an Op with Numba or JAX only once a graph needs it, as both import slowly."""

import sys
from importlib import import_module
from typing import Any, ClassVar

from pytensor.compile import optdb
from pytensor.graph import FunctionGraph, Op
from pytensor.graph.rewriting.basic import GraphRewriter

BACKENDS = ("numba", "jax")


class LazyBackends(Op):
    """An Op whose implementations are in the modules `backends` + "_numba" and + "_jax"."""

    backends: ClassVar[str]

    # A function that is sent to a spawned process is linked there without being rewritten.
    def __getstate__(self) -> tuple[dict[str, Any], list[str]]:
        modules = (f"{self.backends}_{backend}" for backend in BACKENDS)
        return self.__dict__, [module for module in modules if module in sys.modules]

    def __setstate__(self, state: tuple[dict[str, Any], list[str]]) -> None:
        self.__dict__.update(state[0])
        for module in state[1]:
            import_module(module)


class ImportBackend(GraphRewriter):
    def __init__(self, backend: str) -> None:
        self.backend = backend

    def apply(self, fgraph: FunctionGraph) -> None:
        for node in fgraph.apply_nodes:
            op = getattr(node.op, "core_op", node.op)
            if isinstance(op, LazyBackends):
                import_module(f"{op.backends}_{self.backend}")
            elif inner := getattr(op, "fgraph", None):
                self.apply(inner)


for _backend in BACKENDS:
    optdb.register(f"import_maxent_{_backend}", ImportBackend(_backend), _backend, position=0.1)
