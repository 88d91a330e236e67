"""Taking turns with PyTensor, which changes its global settings while it builds a graph.

Two threads that do so at once restore each other's changes, and leave the settings changed.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from threading import RLock

import pytensor

# A sampler's threads take this one, while the call that started them holds the other.
EVALUATING = RLock()
_BUILDING = RLock()


@contextmanager
def without_compiler() -> Iterator[None]:
    """Keep PyTensor from calling a C compiler for an inner graph that runs a few times."""
    with EVALUATING, pytensor.config.change_flags(cxx=""):
        yield


def one_at_a_time[**P, T](function: Callable[P, T]) -> Callable[P, T]:
    """For the public calls that build graphs."""

    @wraps(function)
    def in_turn(*args: P.args, **kwargs: P.kwargs) -> T:
        with _BUILDING:
            return function(*args, **kwargs)

    return in_turn
