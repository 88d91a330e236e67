"""Targets follow their labels. With independent unit normals, λ is minus each element's target."""

from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pymc as pm
import pymc.dims as pmd
import pytensor.tensor as pt
import pytest
import xarray as xr
from scipy import sparse

from pymc_maxent import (
    Cov,
    E,
    InfeasibleError,
    MaxEnt,
    P,
    Quantile,
    Tilted,
    Var,
    predictive,
    reweight,
)
from tests.cases.updating import prior_of, update_of

SITES, YEARS = ["north", "south", "west", "east"], [2020, 2021]
with pm.Model(coords={"site": SITES, "year": YEARS, "row": list("pqrst")}) as model:
    x, grid = pm.Normal("x", dims="site"), pm.Normal("grid", dims=("year", "site"))
    named = pmd.Normal("named", dims=("year", "site"))
    chosen, site_of = pm.Data("chosen", [3, 0]), pm.Data("site_of", [0, 0, 1, 2, 3], dims="row")
    y = pm.Normal("y", x, observed=np.zeros(4), dims="site")
TARGET = {"east": 0.3, "north": -0.2}


def targets_by_label(*constraints):
    solution = update_of(model, *constraints, on="prior", tol=0.05).solution
    return {
        label[label.rindex("[") + 1 : -1]: x
        for label, x in zip(solution.labels, solution.after, strict=True)
    }, solution


@pytest.mark.parametrize(
    "expression",
    [
        lambda: x,
        lambda: x[[0, 3]],
        lambda: x[[3, 0]],
        lambda: x[::-1],
        lambda: x[::3],
        lambda: x[np.array([True, False, False, True])],
        lambda: x[chosen],
        lambda: (x + 0 * x[1])[::-1][[0, 3]],
        lambda: pt.concatenate([x[3:], x[:1]]),
        lambda: pt.roll(x, 1),
        lambda: grid[1, [3, 0]],
        lambda: grid.T[::-1, 0],
        lambda: named.isel(year=0),
        lambda: named.isel(year=1, site=[3, 0]),
        lambda: (2 * named).isel(site=slice(None, None, -1)).isel(year=0) / 2,
        lambda: predictive(y),
        lambda: predictive(y)[[3, 1, 0]],
    ],
)
def test_labels_are_carried_through_indexing(expression):
    g = expression()
    found, solution = targets_by_label(E(g) == TARGET)
    assert found == pytest.approx(TARGET, abs=1e-6)
    assert solution.lam == pytest.approx([-TARGET[label] for label in found], abs=0.03)


def test_the_named_elements_are_the_ones_that_move():
    with pm.Model(coords={"site": ["north", "south", "west"]}) as own:
        rate = pm.Gamma("rate", 2, 1, dims="site")
    for part in (rate[[0, 2]], rate, rate[::-1]):
        update = update_of(own, E(part) == {"west": 1.0, "north": 3.0})
        assert prior_of(update)["rate"].mean(("chain", "draw")).values == pytest.approx(
            [3, 2, 1], abs=0.1
        )


@pytest.mark.parametrize(
    "expression",
    [
        lambda: np.eye(4)[[0, 3]] @ x,
        lambda: pt.stack([x[0], x[3]]),
        lambda: pt.sort(x)[:2],
        lambda: x[:2] - x[2:],
        lambda: x[[0, 0]],
        lambda: grid.reshape((8,))[:2],
        lambda: named.isel(year=0, site=[0, 3]) - named.isel(year=0, site=[1, 2]),
    ],
)
def test_a_models_labels_are_never_paired_by_position(expression):
    with pytest.raises(ValueError, match="cannot be traced"):
        update_of(model, E(expression()) == TARGET, on="prior")


def test_the_remedies_for_untraced_labels_work():
    assert list(
        targets_by_label(E(np.eye(4)[[3, 0]] @ x) == [0.3, -0.2])[0].values()
    ) == pytest.approx([0.3, -0.2])
    with pm.Model(coords={"site": SITES, "pair": ["north", "east"]}) as own:
        pair = pm.Deterministic(
            "pair_x", np.eye(4)[[0, 3]] @ pm.Normal("x", dims="site"), dims="pair"
        )
    assert update_of(own, E(pair) == TARGET).solution.lam == pytest.approx([0.2, -0.3], abs=0.01)


def test_parts_of_tables_bounds_and_other_statistics():
    table = xr.DataArray([[0.1], [0.2]], coords={"site": ["west", "north"], "year": [2021]})
    assert targets_by_label(E(grid) == table)[0] == pytest.approx(
        {"2021, north": 0.2, "2021, west": 0.1}
    )
    bounds = E(x).between({"west": 0.2}, {"south": -0.1})
    assert targets_by_label(bounds)[0] == pytest.approx({"south": -0.1, "west": 0.2})
    assert targets_by_label(E(x[site_of]) == {"t": 0.2})[0] == pytest.approx({"t": 0.2})
    assert targets_by_label(Var(x) == {"west": 0.8})[1].lam == pytest.approx([0.125], abs=0.02)
    assert targets_by_label(Quantile(x, 0.5) == {"west": 0.1})[1].before == pytest.approx(
        [0.46], abs=0.01
    )
    assert targets_by_label(E(pt.sort(x)) == {3: 1.1})[0] == pytest.approx({"3": 1.1})
    with pytest.raises(ValueError, match=r"adds \['South'\]"):
        targets_by_label(E(x) == {"South": 1})


def test_named_dimensions_are_paired_by_name():
    with pm.Model(coords={"i": [0, 1], "j": [0, 1]}) as own:
        z = pmd.Normal("z", dims=("i", "j"))
    solution = update_of(own, Cov(z, z.transpose("j", "i")) <= 9, tol=0.05).solution
    assert solution.before == pytest.approx(np.ones(4), abs=0.05)


def test_distributions_take_targets_by_label():
    means = pd.Series({"b": 1.0, "a": 3.0})
    with pm.Model(coords={"site": ["a", "b"]}):
        first = MaxEnt("first", pm.Normal.dist(), lambda x: [E(x) == means], dims="site")
        second = Tilted("second", pm.Normal.dist(), lambda x: [x], [-means], dims="site")
        with pytest.raises(ValueError, match="their dims"):
            MaxEnt("third", pm.Normal.dist(), lambda x: [E(x) == means])
    for rv in (first, second):
        assert pm.icdf(rv, 0.5).eval(mode="FAST_COMPILE") == pytest.approx([3, 1])


REGIONS = pd.get_dummies(pd.Series(list("nnnnssswww")))
SHARES = {"w": 0.2, "n": 0.5, "s": 0.3}


@pytest.mark.parametrize(
    "table",
    [
        REGIONS,
        REGIONS.astype({"n": float}),
        pl.from_pandas(REGIONS),
        pa.Table.from_pandas(REGIONS),
        xr.DataArray(REGIONS, dims=("row", "region")),
        REGIONS.astype(pd.SparseDtype(int, 0)),
    ],
    ids=["pandas", "mixed", "polars", "arrow", "xarray", "sparse"],
)
def test_columns_are_labels_in_any_table(table):
    assert np.asarray(reweight(P(table) == SHARES).weights) @ REGIONS.values == pytest.approx(
        [0.5, 0.3, 0.2]
    )
    some = reweight(P(table) == {"w": 0.65})
    assert np.asarray(some.weights) @ REGIONS.values == pytest.approx([0.2, 0.15, 0.65])
    assert len(some.solution.lam) == 1


def test_selected_draws_and_polars_targets():
    draws = xr.DataArray(REGIONS, dims=("row", "region")).sel(region=["w", "n"])
    weights = reweight(P(draws) == {"n": 0.5, "w": 0.2}).weights.values
    assert weights @ REGIONS.values == pytest.approx([0.5, 0.3, 0.2])
    assert reweight(P(REGIONS) == pl.DataFrame([SHARES])).weights.values == pytest.approx(weights)


@pytest.mark.parametrize("levels", [3, 40])
@pytest.mark.parametrize("total", [0.9, 1.25])
def test_shares_that_do_not_add_up_say_their_sum(levels, total):
    groups = np.eye(levels)[np.arange(200) % levels]
    for table in (groups, sparse.csr_array(groups)):
        with pytest.raises(InfeasibleError, match=rf"add up to {total}\b"):
            reweight(P(table) == total / levels)


def test_a_models_shares_say_their_sum_too():
    with pm.Model() as own:
        k = pm.Categorical("k", [0.2, 0.3, 0.5])
    with pytest.raises(InfeasibleError, match=r"add up to 0\.9\b"):
        update_of(own, P(pt.eq(k, np.arange(3))) == 0.3)


def test_decimals_and_a_column_of_weights_are_taken():
    values = pd.Series([Decimal(k) / 2 for k in range(1, 7)])
    for weights in (
        np.ones((6, 1)),
        pd.DataFrame({"w": np.ones(6)}),
        pl.DataFrame({"w": np.ones(6)}),
    ):
        assert reweight(
            E(values) == Decimal("2.25"), weights=weights
        ).solution.lam == pytest.approx([-0.742098], abs=1e-6)
    assert reweight(E(pl.Series(values.tolist())) == 2.25).solution.lam == pytest.approx(
        [-0.742098], abs=1e-6
    )


@pytest.mark.parametrize(
    "dates",
    [
        pd.Series(pd.date_range("2020", periods=6)),
        np.arange("2020-01-01", "2020-01-07", dtype="datetime64[D]"),
    ],
)
def test_the_advice_for_dates_works(dates):
    with pytest.raises(TypeError, match=r"\(dates - dates.min\(\)\) / np.timedelta64"):
        reweight(E(dates) == 1)
    with pytest.raises(TypeError, match="Divide by a unit"):
        reweight(E(dates - dates.min()) == 1)
    assert reweight(
        E((dates - dates.min()) / np.timedelta64(1, "D")) == 3.5
    ).solution.lam == pytest.approx([-0.371049], abs=1e-6)
