from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.optimize
from hypothesis import given, settings
from hypothesis import strategies as st

from jax_accel.subproblems.cholesky import cholesky_solve, damped_cholesky
from jax_accel.subproblems.quadratic import dense_solver, krylov_solver, no_step

seeds = st.integers(0, 2**32 - 1)


@partial(jax.jit, static_argnums=(3, 4))
def solve(hessian, grad, weight, power, dense=True):
    solver = dense_solver(hessian) if dense else krylov_solver(hessian.__matmul__)
    return solver(grad, weight, power, no_step(grad), 0.0).step


def with_spectrum(rng, eigenvalues):
    basis = np.linalg.qr(rng.normal(size=(len(eigenvalues),) * 2))[0]
    return basis * eigenvalues @ basis.T


def model(step, hessian, grad, weight, power):
    return step @ (grad + hessian @ step / 2) + weight * np.linalg.norm(step) ** power / power


@given(seeds, st.sampled_from([3, 4, 5]))
def test_dense_solution_is_no_worse_than_brute_force_on_indefinite_models(seed, power):
    rng = np.random.default_rng(seed)
    problem = with_spectrum(rng, rng.normal(size=3)), rng.normal(size=3) / 5, rng.uniform(0.2, 2)

    step = np.asarray(solve(*problem, power))

    starts = 2 * rng.normal(size=(6, 3))
    best = min(scipy.optimize.minimize(model, start, (*problem, power)).fun for start in starts)
    assert model(step, *problem, power) <= best + 1e-12 * abs(best)


@settings(max_examples=200)
@given(seeds, st.sampled_from([3, 5]), st.sampled_from([np.float32, np.float64]))
def test_dense_solution_is_optimal_however_the_model_is_scaled(seed, power, dtype):
    rng = np.random.default_rng(seed)
    eigenvalues = 10 ** rng.uniform(-3, 3, 5) * rng.choice([-1, 0, 1, 1, 1], 5)
    grad, weight = rng.normal(size=5) * 10 ** rng.uniform(-6, 6), 10 ** rng.uniform(-6, 6)

    step = np.array(solve(*map(dtype, (np.diag(eigenvalues), grad, weight)), power), float)

    multiplier = weight * np.linalg.norm(step) ** (power - 2)
    rounding = 100 * np.finfo(dtype).eps * (np.abs(eigenvalues).max() + multiplier)
    residual = np.linalg.norm(grad + (eigenvalues + multiplier) * step)
    assert residual <= rounding * np.linalg.norm(step)
    assert eigenvalues.min() + multiplier >= -rounding


def test_hard_case():
    step = solve(np.diag([-1.0, 2]), np.array([0, 1.0]), 1.0, 3)

    np.testing.assert_allclose([abs(step[0]), step[1]], [8**0.5 / 3, -1 / 3], rtol=1e-13)


@pytest.mark.parametrize(("lowest", "length"), [(-3.0, 1.5), (0.0, 0), (1.0, 0)])
def test_zero_gradient_moves_only_along_negative_curvature(lowest, length):
    step = solve(np.diag([lowest, 2]), np.zeros(2), 2.0, 3)

    np.testing.assert_allclose(np.abs(step), [length, 0], atol=1e-14)


@given(seeds, st.sampled_from([2, 3, 4]), st.sampled_from([0, -0.5]))
def test_krylov_agrees_with_dense(seed, power, shift):
    rng = np.random.default_rng(seed)
    hessian = with_spectrum(rng, 10 ** rng.uniform(-2, 2, 40) + shift)
    problem = hessian, rng.normal(size=40), rng.uniform(0.6, 5), power

    np.testing.assert_allclose(solve(*problem, False), solve(*problem), atol=1e-11, rtol=0)


@pytest.mark.parametrize("size", [1, 3, 9])
@pytest.mark.parametrize("lowest", [0.1, -0.3])
def test_damping_makes_a_matrix_definite_with_room_to_spare(size, lowest):
    matrix = with_spectrum(np.random.default_rng(0), np.linspace(lowest, 1, size))

    factor, damping = damped_cholesky(matrix, jnp.array(1e-12))

    assert damping == 1e-12 if lowest > 0 else -2 * lowest <= damping <= -8 * lowest
    expected = np.linalg.solve(matrix + damping * np.eye(size), np.ones(size))
    np.testing.assert_allclose(cholesky_solve(factor, jnp.ones(size)), expected, rtol=1e-10)
