"""Compare draws with the standard distribution that they should follow."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
import xarray as xr
from pymc import Model
from pytensor.graph import Variable

from pymc_maxent.diagnostics.features import features_of
from pymc_maxent.graph.batching import BatchFunction
from pymc_maxent.model.flat_density import element_name
from pymc_maxent.results.precision import critical_z, mean_ess
from pymc_maxent.sampling.davis import SEED
from pymc_maxent.solvers.dual import Array

LEVELS = np.array([0.05, 0.25, 0.5, 0.75, 0.95])
REFERENCE_DRAWS, MAX_CELLS = 50_000, 2**23


def reference_draws(dist: Variable) -> tuple[Array, tuple[int, ...]]:
    """Exact draws with a row per element, and one draw's shape. Many families have no CDF."""
    sampler = BatchFunction([dist])
    shape = sampler.shapes[0]
    n = int(np.clip(MAX_CELLS // max(1, np.prod(shape)), 1000, REFERENCE_DRAWS))
    return sampler(n, rng=np.random.default_rng(SEED))[0].reshape(n, -1).T, shape


def closed_form_table(
    model: Model, dists: Mapping[str, Variable], group: xr.DataTree, false_alarm_rate: float
) -> pd.DataFrame:
    """For each element, the largest gap between the two CDFs at five quantiles, and its z."""
    labels, gaps, errors, sizes = [], [], [], []
    for name, dist in dists.items():
        draws = features_of(model, [model[name]], group)
        reference, shape = reference_draws(dist)
        cuts = np.quantile(reference, LEVELS, axis=1, method="inverted_cdf")
        expected = np.array([(reference <= cut[:, None]).mean(axis=1) for cut in cuts])
        below = draws <= cuts[..., None, None]
        seen = below.mean(axis=(2, 3))
        ess = mean_ess(below.reshape(-1, *draws.shape[1:]).astype(float)).reshape(seen.shape)
        # Counts in a tail are skewed, so the larger of the two variances is the safe one.
        variance = np.maximum(expected * (1 - expected), seen * (1 - seen))
        errors.append(np.sqrt(variance * (1 / ess + 1 / reference.shape[1])) + 0.5 / ess)
        gaps.append(seen - expected)
        sizes.append(ess)
        labels += [element_name(name, index) for index in np.ndindex(shape)]

    gap, ess = np.hstack(gaps), np.hstack(sizes)
    z = gap / np.hstack(errors)
    ok = np.abs(z) <= critical_z(ess.ravel(), false_alarm_rate).reshape(z.shape)
    worst = np.abs(z).argmax(axis=0), np.arange(len(labels))
    columns = {"cdf_gap": gap[worst], "z": z[worst], "ess": ess[worst], "ok": ok.all(axis=0)}
    return pd.DataFrame(columns, index=pd.Index(labels, name="variable"))
