"""What `reweight` returns."""

from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np
import xarray as xr

from pymc_maxent.errors import ConvergenceError
from pymc_maxent.results.monte_carlo import systematic
from pymc_maxent.results.solution import Solution
from pymc_maxent.reweighting.layout import CHAINS, Layout, layout_of
from pymc_maxent.reweighting.pareto import pareto_k
from pymc_maxent.reweighting.resampling import as_groups, take, weighted_groups

# MCMC draws have collapsed below the first size, or below the second with a heavy tail.
FEW_DRAWS, FEW_DRAWS_IF_HEAVY, HEAVY_TAIL = 50, 400, 0.7


class Reweighting:
    """Weights that make some draws meet the constraints.

    Attributes
    ----------
    weights
        They sum to 1, and are shaped and labelled like the draws: a DataArray, a Series, a NumPy
        array, or a Dask array that has not been computed.
    solution : Solution
        λ, the KL divergence, and each statistic before and after. It is exact for these draws.
    ess : float
        Kish's effective size, 1 / Σw².
    pareto_k : float
        How heavy the weights' tail is. Above 0.7, estimates from MCMC draws are unreliable.
        It is 0 where the largest weights take too few values to have a tail.

    Examples
    --------
    >>> from pymc_maxent import reweight
    >>> table = pd.DataFrame({"smokes": [True, False, False, False]})
    >>> result = reweight(P(table["smokes"]) == 0.5)
    >>> round(result.ess, 6)
    3.0
    >>> draws = result.resample(table, draws=1000, random_seed=1)
    >>> float(draws.posterior["smokes"].mean())
    0.5
    """

    def __init__(self, weights: Any, layout: Layout, solution: Solution, ess: float) -> None:
        self._flat, self._layout = weights, layout
        self.solution, self.ess = solution, ess

    @cached_property
    def weights(self) -> Any:
        return self._layout.label(self._flat)

    @cached_property
    def pareto_k(self) -> float:
        return pareto_k(self._flat)

    def resample(
        self,
        data: Any,
        *,
        draws: int | None = None,
        group: str | None = None,
        random_seed: int | np.random.Generator | None = None,
    ) -> xr.DataTree:
        """Equally weighted draws, for tools that take no weights.

        Parameters
        ----------
        data : DataTree, Dataset, DataArray, DataFrame, Series, array or dict of arrays
            Anything with the same draws as the constraints. All groups of a DataTree that share
            those draws are resampled together, and the others are kept as they are.
        draws : int, optional
            How many to return in each chain. By default, as many as there were.
        group : str, optional
            The group that the weighted draws came from. By default it is "posterior", or "prior"
            if only that has the right number of draws, or if the weights depend on its draws.
        random_seed : int or Generator, optional

        Returns
        -------
        xarray.DataTree
            A table becomes a `posterior` group with one chain. MCMC draws keep their order, so
            ArviZ's effective sizes allow for the repeats.

        Raises
        ------
        ConvergenceError
            If the weight of MCMC draws has collapsed onto a few of them.
        """
        if draws is not None and not (isinstance(draws, Integral) and draws > 0):
            raise ValueError(f"draws must be a positive integer, not {draws!r}.")
        groups = as_groups(data, self._layout)
        names = weighted_groups(groups, self._layout, weights := np.asarray(self._flat), group)
        source = layout_of(groups[names[0]])
        self._layout.order_of(source, f"The data's {names[0]}", "the reweighted input")
        is_mcmc = source.holds_chains or self._layout.holds_chains
        if is_mcmc:
            self._require_enough_draws()

        chains = next((x.shape[0] for x in (source, self._layout) if x.dims == CHAINS), 1)
        count, rng = chains * draws if draws else source.size, np.random.default_rng(random_seed)
        rows = systematic(weights, count, rng)
        rows = (rows if is_mcmc else rng.permutation(rows)).reshape(chains, -1)
        taken = {name: take(groups[name], name, self._layout, rows) for name in names}
        return xr.DataTree.from_dict(groups | taken)

    def _require_enough_draws(self) -> None:
        n = self._layout.size
        if self.ess >= min(FEW_DRAWS_IF_HEAVY, n / 10):
            return
        if self.ess < FEW_DRAWS or self.pareto_k > HEAVY_TAIL:
            raise ConvergenceError(
                f"Reweighted, these {n:,} draws are worth {self.ess:.1f} (Pareto k = "
                f"{self.pareto_k:.2f}), too few to stand for the updated posterior. Sample that "
                "itself: ConstraintUpdate(model, constraints, on='posterior').sample()."
            )

    def _headline(self) -> str:
        return f"Effective size {self.ess:,.1f} of {self._layout.size:,}"

    def __repr__(self) -> str:
        return f"{self._headline()}\n{self.solution!r}"

    def _repr_html_(self) -> str:
        return f"<p>{self._headline()}</p>{self.solution._repr_html_()}"
