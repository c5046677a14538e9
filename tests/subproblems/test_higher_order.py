import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.optimize

from jax_accel.models.objective import Objective
from jax_accel.protocols import Problem
from jax_accel.steps.taylor import TaylorModel


@pytest.mark.parametrize(("order", "solver"), [(4, "dense"), (5, "krylov"), (6, "dense")])
def test_step_matches_brute_force_on_the_explicit_polynomial(order, solver):
    rows = np.random.default_rng(0).normal(size=(6, 3))

    def model(s, weight):
        series = sum((rows @ s) ** j / math.factorial(j) for j in range(1, order))
        return np.sum(series) + weight * np.linalg.norm(s) ** order / order

    @jax.jit
    def minimize(weight):
        objective = Objective(lambda x: jnp.sum(jnp.exp(rows @ x)), jnp.zeros(3))
        return TaylorModel(
            Problem(objective), objective.evaluate(jnp.zeros(3)), order, solver
        ).minimize(weight)

    for weight in 10.0, 300.0, 1e6:
        step, value, *_ = minimize(weight)

        expected = scipy.optimize.minimize(
            model, np.zeros(3), (weight,), method="Nelder-Mead", tol=1e-12
        )
        np.testing.assert_allclose(step, expected.x, atol=1e-6)
        assert value == pytest.approx(expected.fun, rel=1e-12)
