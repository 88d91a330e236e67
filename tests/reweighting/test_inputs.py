import numpy as np
import pandas as pd
import pytensor.tensor as pt
import pytest
import xarray as xr
from scipy import sparse

from pymc_maxent import Cov, E, P, reweight
from tests.reweighting.oracles import tilted

COUNTS = np.random.default_rng(0).integers(0, 120, (200, 3))
LAM = np.array([0.01, -0.02, 0.005])
EXPECTED = tilted(COUNTS, LAM)
TARGET = EXPECTED @ COUNTS
FRAME = pd.DataFrame(COUNTS, columns=list("abc"), index=np.arange(200)[::-1] + 1000)
POSTERIOR = xr.DataArray(
    COUNTS.reshape(4, 50, 3),
    dims=["chain", "draw", "school"],
    coords={"chain": range(4), "draw": range(100, 150), "school": list("abc")},
    name="theta",
)


def read_only(array):
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    "data",
    [
        *(read_only(COUNTS.astype(x)) for x in ("int8", "uint8", "f2", "f4", "f8", ">f8", object)),
        read_only(np.asfortranarray(COUNTS, dtype=float)),
        np.repeat(COUNTS.astype(float), 2, axis=1)[:, ::2],
        COUNTS[::-1].astype(float)[::-1],
        COUNTS.tolist(),
        np.ma.masked_array(COUNTS),
        FRAME,
        FRAME.astype({"a": "Int8", "b": "Float32", "c": "int64[pyarrow]"}),
        FRAME.astype({"a": "category", "b": object}),
        FRAME.astype(pd.SparseDtype(int, 0)),
        POSTERIOR,
        POSTERIOR.transpose("school", "draw", "chain"),
        POSTERIOR.stack(sample=["chain", "draw"]),
        xr.DataArray(COUNTS),
        *(kind(COUNTS) for kind in (sparse.csr_matrix, sparse.csc_array, sparse.coo_array)),
    ],
    ids=lambda data: type(data).__name__,
)
def test_data_as_people_hold_it(data):
    result = reweight(E(data) == TARGET)
    np.testing.assert_allclose(np.ravel(result.weights), EXPECTED, rtol=1e-8)
    np.testing.assert_allclose(result.solution.lam, LAM, rtol=1e-7)


def test_weights_are_labelled_like_the_draws():
    assert reweight(E(FRAME) == TARGET).weights.index.equals(FRAME.index)
    weights = reweight(E(POSTERIOR) == TARGET).weights
    xr.testing.assert_allclose((weights * POSTERIOR).sum(["chain", "draw"]).drop_vars("school"),
                               xr.DataArray(TARGET, dims="school"))  # fmt: skip
    assert weights.dims == ("chain", "draw")
    assert weights.indexes["draw"].equals(POSTERIOR.indexes["draw"])


@pytest.mark.parametrize("data", [FRAME, POSTERIOR], ids=["pandas", "xarray"])
def test_targets_are_matched_by_label(data):
    target = pd.Series(TARGET, list("abc"))[list("cab")]
    for given in (target, target.to_dict(), xr.DataArray(target.rename_axis("school"))):
        np.testing.assert_allclose(reweight(E(data) == given).solution.lam, LAM, rtol=1e-7)
    with pytest.raises(ValueError, match=r"lacks \['b'\] and adds \['z'\]"):
        reweight(E(data) == target.rename({"b": "z"}))


def test_rows_are_matched_by_label():
    base = pd.Series(np.arange(1.0, 201), FRAME.index)
    expected = tilted(COUNTS, LAM, base.to_numpy())
    a, b, c = expected @ COUNTS
    shuffled = FRAME.astype({"c": float}).sample(frac=1, random_state=0)
    constraints = [E(FRAME["a"]) == a, E(shuffled[["b", "c"]]) == [b, c]]
    np.testing.assert_allclose(reweight(constraints, weights=base[::-1]).weights, expected, 1e-8)

    cube = POSTERIOR[..., 0].copy(data=base.to_numpy().reshape(4, 50))
    stacked = cube.T.to_series()
    for weights in (cube.T[::-1, ::-1], cube.to_numpy(), base.to_numpy(), stacked):
        result = reweight(E(POSTERIOR) == [a, b, c], weights=weights)
        np.testing.assert_allclose(result.weights.to_numpy().ravel(), expected, rtol=1e-8)


def test_several_axes_keep_their_order():
    values = np.random.default_rng(1).normal(size=(300, 2, 3))
    lam = np.arange(6) / 10
    target = (tilted(values.reshape(300, 6), lam) @ values.reshape(300, 6)).reshape(2, 3)
    for data in (values, np.asfortranarray(values)):
        np.testing.assert_allclose(reweight(E(data) == target).solution.lam, lam, atol=1e-8)


@pytest.mark.parametrize("solver", ["newton", "cg", "iis"])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_shares_that_sum_to_one(solver, dtype):
    region = pd.Series(np.random.default_rng(2).choice(list("nesw"), 500))
    shares = pd.Series({"w": 0.1, "n": 0.2, "e": 0.3, "s": 0.4}, dtype=dtype)
    dummies = pd.get_dummies(region).astype({"n": "boolean"})
    weights = reweight(P(dummies) == shares, solver=solver).weights
    expected = region.map(shares / region.value_counts())
    np.testing.assert_allclose(weights, expected, rtol=1e-8 if dtype == np.float64 else 1e-6)


def test_inputs_are_not_modified():
    frame, base = FRAME.astype(float), np.arange(200.0)
    repeated = sparse.csr_array((np.ones(400), np.zeros(400, int), np.arange(201) * 2))
    reweight([E(frame) == TARGET, E(repeated) == 2], weights=base)
    pd.testing.assert_frame_equal(frame, FRAME.astype(float))
    np.testing.assert_array_equal(base, np.arange(200.0))
    assert repeated.nnz == 400


def spoiled(data, value):
    data = data.astype(float)
    (data.iloc if isinstance(data, pd.DataFrame) else data)[(3, 1, 1)[-data.ndim :]] = value
    return data


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (spoiled(COUNTS, np.nan), r"E\[f\]\[1\] is NaN or missing at row 1"),
        (spoiled(COUNTS, -np.inf), r"E\[f\]\[1\] is infinite at row 1"),
        (np.ma.masked_invalid(spoiled(COUNTS, np.nan)), "NaN or missing at row 1"),
        (sparse.csr_array(spoiled(COUNTS, np.nan)), r"\[1\] is NaN or missing at row 1"),
        (spoiled(FRAME, np.nan).astype("Int64"), r"\[b\] is NaN or missing at row 1198"),
        (spoiled(POSTERIOR, np.nan), r"theta\]\[b\] is NaN or missing at chain 3, draw 101"),
        (FRAME.iloc[:0], "is empty"),
        (FRAME[[]], "is empty"),
        (np.array(2.0), "single number"),
        (COUNTS * 1e-200, "Change its units"),
    ],
    ids=lambda x: x if isinstance(x, str) else "",
)
def test_bad_values_are_named(data, message):
    with pytest.raises(ValueError, match=message):
        reweight(E(data) <= 1)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (FRAME.assign(b="x"), "Column 'b'.*get_dummies"),
        (pd.Series(list("abc"), dtype="category"), "get_dummies"),
        (COUNTS * 1j, "complex"),
        (POSTERIOR.to_dataset(), "several variables"),
        (pt.vector("x"), "ConstraintUpdate"),
    ],
    ids=lambda x: x if isinstance(x, str) else "",
)
def test_what_is_not_numbers_is_refused(data, message):
    with pytest.raises(TypeError, match=message):
        reweight(E(data) <= 1)


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        (np.where(np.arange(200) == 2, -1, 1), "at row 1197 is -1"),
        (np.where(np.arange(200) == 2, np.nan, 1), "at row 1197 is NaN"),
        (np.zeros(200), "Every base weight is 0"),
        (np.ones(199), r"weights has 199 rows, but E\[a\] has 200"),
        (np.ones((200, 2)), "one number for each draw"),
        (pd.Series(np.ones(200)), "only one has row 1199"),
    ],
    ids=lambda x: x if isinstance(x, str) else "",
)
def test_bad_weights_are_named(weights, message):
    with pytest.raises(ValueError, match=message):
        reweight(E(FRAME["a"]) == 50, weights=weights)


def test_other_mistakes():
    with pytest.raises(ValueError, match=r"E\[b\] has 10 rows, but E\[a\] has 200"):
        reweight([E(FRAME["a"]) == 50, E(FRAME["b"][:10]) == 50])
    with pytest.raises(ValueError, match="needs an event"):
        reweight(P(FRAME["a"]) == 0.5)
    with pytest.raises(ValueError, match="same labels in different orders"):
        reweight(Cov(FRAME, FRAME[list("cab")]) == 0)
    with pytest.raises(ValueError, match="'newton', 'cg' or 'iis'"):
        reweight(E(FRAME["a"]) == 50, solver="bfgs")


@pytest.mark.parametrize(
    ("shape", "message"),
    [((10**9, 1), "Dask"), ((10**8, 500), "Dask"), ((10, 5001), "solver='cg'")],
)
def test_input_past_the_limits_is_refused_before_it_is_read(shape, message):
    with pytest.raises(ValueError, match=message):
        reweight(E(np.broadcast_to(1.0, shape)) == 1)
