import jax
import numpy as np
import pytest
from scipy import optimize
from scipy.optimize import rosen, rosen_der, rosen_hess, rosen_hess_prod

import jax_accel as ja
from jax_accel.interop.scipy import method

START = [-1.2, 1, 0.5]


def solve(fun=rosen, **keywords):
    return optimize.minimize(fun, START, method=method, **keywords)


@pytest.mark.parametrize(
    ("keywords", "error", "counted"),
    [
        ({}, 1e-6, []),
        ({"jac": rosen_der}, 1e-12, ["njev"]),
        ({"fun": lambda x: (rosen(x), rosen_der(x)), "jac": True}, 1e-12, ["njev"]),
        ({"jac": rosen_der, "hess": rosen_hess}, 1e-12, ["njev", "nhev"]),
        ({"jac": rosen_der, "hessp": rosen_hess_prod}, 1e-12, ["njev", "nhev"]),
    ],
    ids=["values", "jac", "joint", "hess", "hessp"],
)
def test_uses_whichever_derivatives_it_is_given_in_float64(keywords, error, counted):
    with jax.enable_x64(False):
        result = solve(**keywords)

    assert result.success
    np.testing.assert_allclose(result.x, 1, atol=error)
    assert [name for name in ("njev", "nhev") if result[name]] == counted


def test_passes_args_to_compiled_functions():
    fun = jax.jit(jax.value_and_grad(lambda x, c: jax.numpy.cosh(x - c).sum()))

    result = solve(fun, jac=True, args=(np.array([1.0, 2, 3]),))

    np.testing.assert_allclose(result.x, [1, 2, 3], rtol=1e-12)


@pytest.mark.parametrize("bounds", [[(None, 0.5), (0, None), (0.3, 0.3)], optimize.Bounds(0, 0.5)])
@pytest.mark.parametrize("jac", [None, rosen_der])
@pytest.mark.thorough
def test_never_evaluates_outside_the_bounds(bounds, jac):
    seen = []

    result = solve(lambda x: seen.append(x) or rosen(x), jac=jac, bounds=bounds)

    peer = optimize.minimize(rosen, result.x, jac=rosen_der, bounds=bounds, tol=1e-15)
    assert result.success
    np.testing.assert_allclose(result.x, peer.x, atol=1e-7)
    assert np.max(seen, axis=0)[0] <= 0.5
    assert np.min(seen, axis=0)[1] >= 0


def test_honours_tol_maxiter_and_both_kinds_of_callback():
    points, values = [], []

    def stop(intermediate_result):
        values.append(intermediate_result.fun)
        if len(values) == 3:
            raise StopIteration

    full = solve(jac=rosen_der, callback=points.append)
    short, stopped = (
        solve(jac=rosen_der, options={"maxiter": 3}),
        solve(jac=rosen_der, callback=stop),
    )
    loose = solve(jac=rosen_der, tol=1e-2)

    assert len(points) == full.nit > loose.nit
    assert (short.status, short.nit, short.success) == (ja.Status.MAX_STEPS, 3, False)
    assert (stopped.status, stopped.success) == (99, False)
    np.testing.assert_array_equal([short.x, stopped.x], [points[2]] * 2)
    assert values == [rosen(x) for x in points[:3]]


def test_the_users_own_error_comes_back():
    def fun(x):
        if x[0] > 0:
            raise KeyError("mine")
        return rosen(x)

    with pytest.raises(KeyError, match="mine"):
        solve(fun)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"constraints": {"type": "eq", "fun": sum}}, "not `constraints`"),
        ({"options": {"gtol": 1}}, "gtol"),
        ({"hess": optimize.BFGS()}, "hess must be a function"),
        ({"bounds": [(0, 1)] * 2}, "2 bounds for 3"),
        ({"fun": np.exp}, "must return a scalar"),
    ],
)
def test_refuses_what_it_cannot_honour(keywords, message):
    with pytest.raises(ValueError, match=message):
        solve(**keywords)
