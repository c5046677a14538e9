"""Constrained problems whose active face has directions with little or no curvature."""

import jax.numpy as jnp
import numpy as np
import optax
import pytest
from sklearn.linear_model import lars_path

import jax_accel as ja

ROWS, COLUMNS = 12, 30


def squares(x, inputs, outputs):
    return jnp.mean((inputs @ x - outputs) ** 2) / 2


def excess(inputs, outputs, weight):
    """A lasso's result, and how far it lies above the minimum that the exact path finds."""
    start, penalty = np.zeros(COLUMNS, inputs.dtype), ja.penalties.l1(weight)
    result = ja.minimize(squares, start, (inputs, outputs), penalty=penalty, max_steps=3000)
    inputs, outputs, weight = map(np.float64, (inputs, outputs, weight))
    distinct = np.unique(inputs, axis=1)
    exact = lars_path(distinct, outputs, alpha_min=weight, method="lasso")[2][:, -1]
    ours, least = (
        np.mean((data @ x - outputs) ** 2) / 2 + weight * np.abs(x).sum()
        for data, x in ((inputs, np.float64(result.x)), (distinct, exact))
    )
    return result, ours / least - 1


@pytest.mark.thorough
def test_a_float32_lasso_succeeds_only_at_its_minimum_whatever_the_units():
    successes = 0
    for seed in range(30, 160):
        rng = np.random.default_rng(seed)
        inputs = rng.normal(size=(ROWS, COLUMNS)) + 3 * rng.normal(size=(ROWS, 1))
        inputs = (inputs + rng.uniform(0, 5, COLUMNS)) * 10 ** rng.uniform(-2, 3, COLUMNS)
        outputs = inputs[:, :5] @ (rng.normal(size=5) / inputs[:, :5].std(0))
        outputs += 0.3 * rng.normal(size=ROWS) + 10
        weight = np.abs(inputs.T @ outputs).max() / ROWS * 10 ** rng.uniform(-7, -4)

        result, above = excess(*map(np.float32, (inputs, outputs, weight)))

        assert not result.success or abs(above) < 2e-3, seed
        successes += result.success
    assert successes >= 120


@pytest.mark.thorough
def test_a_lasso_with_repeated_columns_and_a_close_fit_succeeds():
    for seed in range(30):
        rng = np.random.default_rng(seed)
        inputs = np.tile(rng.normal(size=(ROWS, 6)), 5)
        outputs = inputs[:, :6] @ rng.normal(size=6) + 1e-3 * rng.normal(size=ROWS)

        result, above = excess(inputs, outputs, np.float64(10 ** rng.uniform(-6, -3)))

        assert result.success, seed
        assert abs(above) < 1e-9


def variance(weights, covariance):
    return weights @ covariance @ weights


@pytest.mark.thorough
def test_a_portfolio_with_more_assets_than_observations_finds_a_variance_of_zero():
    successes = 0
    for seed in range(30):
        returns = np.random.default_rng(seed).normal(size=(ROWS, 50)) * np.linspace(0.3, 3, 50)

        result = ja.minimize(
            variance, np.full(50, 0.02), np.cov(returns.T), geometry=ja.geometry.Simplex()
        )

        assert np.std(returns @ result.x) < 1e-7
        successes += result.success
    assert successes >= 22


def fit_in_ball(seed, *decades):
    """A float32 result, the exact solution, and the data."""
    rng = np.random.default_rng(seed)
    inputs = rng.normal(size=(40, 15)) + 3 * rng.normal(size=(40, 1))
    inputs = np.float32(inputs * 10 ** rng.uniform(*decades, 15))
    outputs = np.float32(rng.normal(size=40))
    # A ridge solution is also the minimiser in the ball that just holds it.
    wide = np.float64(inputs)
    exact = np.linalg.solve(wide.T @ wide + rng.uniform(0.01, 1) * np.eye(15), wide.T @ outputs)
    radius = np.float32(np.linalg.norm(exact))
    ball = ja.geometry.Projected(optax.projections.projection_l2_ball, radius)
    result = ja.minimize(squares, np.zeros(15, np.float32), (inputs, outputs), geometry=ball)
    return result, exact, inputs, outputs


def test_a_ball_in_float32_is_felt_by_variables_of_very_different_units():
    for seed in range(60):
        result, exact, *_ = fit_in_ball(seed, -1, 2)

        assert result.success, seed
        np.testing.assert_allclose(result.x, exact, atol=1e-3 * np.linalg.norm(exact))


def test_units_too_uneven_for_a_ball_in_float32_give_no_false_success():
    for seed in range(100):
        result, exact, inputs, outputs = fit_in_ball(seed, -2, 4)

        ours, least = (np.mean((inputs @ np.float64(x) - outputs) ** 2) for x in (result.x, exact))
        assert not result.success or ours < 1.0003 * least, seed
