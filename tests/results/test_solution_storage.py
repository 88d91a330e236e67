"""A `Solution` as a DataTree and as a netCDF file."""

from dataclasses import fields

import arviz as az
import numpy as np
import pymc as pm
import pytest

from pymc_maxent import E, Solution, Var, solve


def awkward():
    return Solution(
        labels=["E[a / b]", "E[a / b]", "P(θ > 1)"],
        lower=np.array([1, -np.inf, 0.1]),
        upper=np.array([1, 2, 0.2]),
        sigma=np.array([0.5, 0, 0]),
        method="forward draws",
        lam=np.array([0.1, 0, -1 / 3]),
        log_z=-0.25,
        before=np.array([np.nan, np.inf, 0.05]),
        after=np.array([1.025, 1.025, 0.1]),
        sd=np.array([1.0, 1, 0.3]),
        kl=0.125,
        lam_se=np.array([0.01, 0, 0.02]),
        log_z_se=1e-3,
        n_draws=2**33,
        nuisance=(1.5, -2.0),
        fingerprint="scheme=1",
    )


def exact():
    return solve(pm.Normal.dist(), lambda x: [E(x) == 1, Var(x) == 2])


def linear():
    return solve(pm.Normal.dist(), lambda x: [E(x) == 1])


@pytest.mark.parametrize("make", [awkward, exact, linear])
def test_every_field_survives_netcdf(make, tmp_path):
    solution = make()
    solution.to_datatree().to_netcdf(tmp_path / "fit.nc")
    stored = az.from_netcdf(tmp_path / "fit.nc")
    for source in (stored, stored["maxent"], solution.to_datatree()):
        loaded = Solution.from_datatree(source)
        for item in fields(Solution):
            np.testing.assert_equal(getattr(loaded, item.name), getattr(solution, item.name))
        assert repr(loaded) == repr(solution)


def test_a_loaded_solution_does_not_share_memory_with_the_tree():
    tree = awkward().to_datatree()
    loaded = Solution.from_datatree(tree)
    tree["maxent"]["lam"].values[0] = 9
    assert loaded.lam[0] == 0.1


def test_unreadable_trees_say_why():
    with pytest.raises(TypeError, match="from_netcdf"):
        Solution.from_datatree("fit.nc")
    with pytest.raises(ValueError, match="no 'maxent' group"):
        Solution.from_datatree(az.from_dict({"posterior": {"x": np.zeros((1, 4))}}))
    tree = awkward().to_datatree()
    del tree["maxent"]["sd"]
    with pytest.raises(ValueError, match=r"lacks \['sd'\]"):
        Solution.from_datatree(tree)
    tree["maxent"].attrs["format_version"] = 2
    with pytest.raises(ValueError, match="format version 2"):
        Solution.from_datatree(tree)
