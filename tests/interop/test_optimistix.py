import jax
import jax.numpy as jnp
import numpy as np
import optimistix
import pytest
from optimistix import RESULTS

import jax_accel as ja
from jax_accel.interop.optimistix import Minimiser


@pytest.mark.thorough
def test_each_lane_reports_its_own_result_and_aux():
    def fun(y, t):
        return (y["a"] - 1) ** 2 / 2 + t * y["a"] ** 2 / 2 + jnp.cosh(y["b"] - 2), 2 * y["a"]

    def solve(t):
        y0 = {"a": jnp.zeros(()), "b": jnp.zeros(())}
        solution = optimistix.minimise(fun, Minimiser(), y0, t, has_aux=True, throw=False)
        return solution.value, solution.aux, solution.result

    y, aux, result = jax.vmap(solve)(jnp.array([1.0, -3, jnp.nan]))

    np.testing.assert_allclose([y["a"][0], y["b"][0], aux[0]], [0.5, 2, 1], rtol=1e-12)
    expected = [RESULTS.successful, RESULTS.nonlinear_divergence, RESULTS.nonfinite]
    assert all((result == outcome)[lane] for lane, outcome in enumerate(expected))


def test_a_least_squares_fit_by_a_named_method_has_its_derivative():
    def fit(t):
        solver = Minimiser(ja.methods.accelerated(), rtol=1e-10)
        return optimistix.least_squares(lambda y, t: (y - 1, t * y), solver, jnp.zeros(()), t).value

    np.testing.assert_allclose(jax.value_and_grad(fit)(2.0), [1 / 5, -4 / 25], rtol=1e-9)
