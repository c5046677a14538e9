"""Convex problems with known constants, and a way to run a method without a driver."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.optimize

from jax_accel.pairing import resolve
from jax_accel.protocols import Problem

both_dtypes = pytest.mark.parametrize("dtype", [np.float32, np.float64])
# For tests that compile a whole solve for each dtype.
float32_first = pytest.mark.parametrize(
    "dtype", [np.float32, pytest.param(np.float64, marks=pytest.mark.thorough)]
)


class Known(NamedTuple):
    fun: object
    x0: np.ndarray
    solution: np.ndarray
    step_size: float  # (p - 1)! over the Lipschitz constant of the derivative of order p - 1

    def gaps(self, points):
        return np.asarray(jax.vmap(self.fun)(points) - self.fun(self.solution))

    def distance(self, order):
        """The paper's d_p at the solution."""
        return 2 ** (order - 2) / order * np.linalg.norm(self.solution - self.x0) ** order


def worst_case(order, size=6):
    """Nesterov's (2019) hardest function for methods of this order."""

    def fun(x):
        u = jnp.append(x[:-1] - x[1:], x[-1])
        return jnp.sum(jnp.where(u < 0, (-u) ** order, u**order)) / order - x[0]

    return Known(fun, np.zeros(size), np.arange(size, 0.0, -1), 2 ** (-1 - order / 2))


def logistic(order, size=4):
    rows = np.random.default_rng(0).normal(size=(30, size)) + 0.4

    def fun(x):
        return jnp.sum(jnp.logaddexp(0, rows @ x))

    solution = scipy.optimize.root(lambda x: rows.T @ scipy.special.expit(rows @ x), np.zeros(size))
    peak = {2: 1 / 4, 3: 1 / (6 * 3**0.5), 4: 1 / 8, 5: 0.1277}[order]
    longest = np.linalg.norm(rows, axis=1).max()
    lipschitz = peak * np.linalg.norm(rows, 2) ** 2 * longest ** (order - 2)
    return Known(fun, np.ones(size), solution.x, math.factorial(order - 1) / lipschitz)


def states(method, fun, x0, steps, geometry=None, penalty=None):
    """The method's state after each of `steps` steps, stacked."""
    x0 = jnp.asarray(x0)
    method, geometry = resolve(method, geometry, penalty)
    problem = Problem.of(fun, x0, geometry)
    method = method.for_problem(problem)

    def step(state, _):
        here = problem.objective.evaluate(state.iterate.x if state.query is None else state.query)
        state = method.step(problem, state, here)
        return state, state

    return jax.lax.scan(step, method.init(x0, geometry), length=steps)[1]


def iterates(*args, **kwargs):
    return np.asarray(states(*args, **kwargs).iterate.x)
