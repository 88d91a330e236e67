"""What the driver needs of a growing set of draws, and what it tells one."""

from typing import NamedTuple, Protocol

import numpy as np

from pymc_maxent.constraints.nuisance import Fitted
from pymc_maxent.results.monte_carlo import Estimates
from pymc_maxent.routes.draws.existence import Escape
from pymc_maxent.routes.draws.support import Support
from pymc_maxent.solvers.dual import Array, Nodes, Targets

# Errors this many times below `tol` leave the answer itself, not just its standard error, within.
AIM_IF_CHEAP, AIM = 5.0, 2.0


class Standing(NamedTuple):
    """What the draws so far say. Each pass of the driver makes one from the last."""

    targets: Targets
    step: Fitted
    """The fit to the targets, or as far towards them as the draws can see."""
    errors: Estimates | None = None
    """Only a fit that has arrived, and does not escape, has them."""
    more: float = np.inf
    """How many more draws its accuracy calls for."""
    escape: Escape | None = None
    unseen: tuple[int, ...] = ()
    """Events that no draw shows."""
    has_searched_range: bool = False
    has_searched_tails: bool = False
    passes: int = 0
    blocked: int = 0
    """How many steps have escaped."""
    stuck: int = 0
    """How many steps have gone nowhere."""
    is_stuck: bool = False
    """Whether a step with no errors and no escape is one of them."""


class DrawSource(Protocol):
    """Weighted draws of a statement's values: `ForwardDraws` or `Rounds`."""

    early_miss: float
    """Standard errors by which a held constraint may miss on the way, while errors are rough."""

    @property
    def values(self) -> Nodes: ...

    @property
    def method(self) -> str: ...

    @property
    def support(self) -> Support: ...

    def __len__(self) -> int: ...

    def start(self) -> bool:
        """Make the first draws, with no tilt. False if this source has none to give."""

    def fit(self, targets: Targets, last: Fitted | None) -> Fitted: ...

    def within_sight(self, fitted: Fitted) -> Fitted:
        """A fit, or a step towards its targets if the draws cannot vouch for the whole way."""

    def estimate(self, fitted: Fitted) -> tuple[Fitted, Estimates]:
        """A fit that has arrived, refined if possible, and its errors."""

    def still_needed(self, fitted: Fitted, errors: Estimates, tol: float) -> float:
        """How many more draws to make. 0 once a fit is accurate enough."""

    def may_skip_search(self, standing: Standing, tol: float) -> bool:
        """Whether the next draws cost less than a search for escapes, and are safe without one."""

    def is_slow(self, more: float) -> bool:
        """Whether so many more draws deserve a progress bar."""

    def extend(self, standing: Standing, tol: float) -> bool:
        """Make the draws that a standing calls for. False if the source gives up."""

    def confirm(self, standing: Standing, tol: float) -> bool:
        """Whether an accurate fit is the answer. If not, more draws have been made."""

    def variance_of(self, influence: Array) -> Array: ...
