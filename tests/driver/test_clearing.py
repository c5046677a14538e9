"""Variables that belong at exactly 0, and huge ones that only cancel each other."""

import jax.numpy as jnp
import numpy as np
import pytest

import jax_accel as ja


def quotient(v, matrix):
    return v @ matrix @ v / (v @ v)


@pytest.mark.parametrize(
    ("size", "dtype"), [(3, np.float32), pytest.param(300, np.float64, marks=pytest.mark.thorough)]
)
def test_a_rayleigh_quotient_is_minimised_on_an_axis(size, dtype):
    for start in np.random.default_rng(0).normal(size=(30, size)).astype(dtype):
        result = ja.minimize(quotient, start, np.diag(np.arange(1, size + 1, dtype=dtype)))

        assert result.success
        assert np.abs(result.x[1:] / result.x[0]).max() < np.finfo(dtype).eps ** 0.5


def test_a_rayleigh_quotient_is_minimised_near_an_axis():
    rng, successes = np.random.default_rng(0), 0
    for coupling in np.geomspace(1e-6, 1e-3, 60):
        noise = coupling * rng.normal(size=(3, 3))
        matrix = np.float32(np.diag([1, 2, 3]) + noise + noise.T)

        result = ja.minimize(quotient, np.float32(rng.normal(size=3)), matrix)

        assert result.fun == pytest.approx(np.linalg.eigvalsh(matrix)[0], rel=1e-6)
        successes += result.success
    assert successes >= 48


@pytest.mark.thorough
def test_a_ratio_that_runs_to_infinity_seldom_passes_for_a_direction():
    def bradley_terry(strengths, wins):
        return -jnp.sum(wins * jnp.log(strengths[:, None] / (strengths[:, None] + strengths)))

    wins = np.random.default_rng(0).integers(1, 6, (50, 6, 6)) * (1 - np.eye(6))
    wins[:, :, 0] = 0  # the first player is unbeaten

    assert sum(ja.minimize(bradley_terry, np.ones(6), table).success for table in wins) <= 6


@pytest.mark.thorough
def test_a_robust_smoother_far_from_the_origin_succeeds():
    def loss(x, series):
        return jnp.sum(jnp.hypot(x - series, 1) - 1) + 1600 * jnp.sum(jnp.diff(x, 2) ** 2)

    for series in np.float32(1000 + np.random.default_rng(0).normal(size=(10, 40)).cumsum(1)):
        assert ja.minimize(loss, series, series).success


def test_a_polynomial_fit_in_float32_succeeds_only_near_its_minimum():
    def loss(coefficients, times, signal):
        return jnp.mean((jnp.polyval(coefficients, times) - signal) ** 2)

    rng, times, successes = np.random.default_rng(0), np.linspace(0, 10, 50), 0
    for _ in range(20):
        signal = np.sin(times) + 0.1 * rng.normal(size=50)
        least = np.mean((np.polyval(np.polyfit(times, signal, 9), times) - signal) ** 2)

        result = ja.minimize(loss, np.float32(rng.normal(size=10)), (*np.float32([times, signal]),))

        # The condition number is far beyond float32, so the floor is wide.
        assert not result.success or result.fun < 2 * least
        successes += result.success
    assert successes >= 15


@pytest.mark.thorough
def test_a_local_minimum_is_not_left_for_a_lower_origin():
    def wells(x, center):
        return jnp.sum((x / center - 1) ** 2 * ((x / center) ** 2 - 0.25))

    for center in np.float32(np.geomspace(1e-3, 1e6, 20)):
        result = ja.minimize(wells, np.float32([1.1, 0.95]) * center, center)

        assert result.success
        np.testing.assert_allclose(result.x, center, 1e-4)


@pytest.mark.thorough
def test_a_sum_of_high_powers_succeeds_though_they_underflow_far_from_0():
    def powers(x):
        return jnp.sum(jnp.abs(x) ** jnp.arange(2, 22, dtype=x.dtype))

    for start in np.random.default_rng(0).uniform(-1, 1, (20, 20)).astype(np.float32):
        result = ja.minimize(powers, start)

        assert result.success
        assert result.fun < 1e-30
