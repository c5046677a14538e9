"""Points that are stationary to within rounding, and yet no minimisers."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jax_accel as ja
from jax_accel import Status
from tests.driver.landscapes import solve

both_dtypes = pytest.mark.parametrize("dtype", [np.float32, np.float64])

# The first tail runs on into underflow. Cancellation cuts off the next three.
MARGIN_LOSSES = {
    "softplus": lambda z: jax.nn.softplus(-z),
    "logits": lambda z: jnp.logaddexp(0, z) - z,
    "log of a sigmoid": lambda z: -jnp.log(jax.nn.sigmoid(z)),
    "squared sigmoid": lambda z: (jax.nn.sigmoid(z) - 1) ** 2,
    "squared hinge": lambda z: jnp.maximum(1 - z, 0) ** 2,
}


def margin_loss(w, rows, index, scale):
    return scale * jnp.mean(jax.lax.switch(index, list(MARGIN_LOSSES.values()), rows @ w))


def separate(name, seed, dtype):
    """A fit to separable data, and its margins."""
    rng = np.random.default_rng(seed)
    rows = rng.normal(size=(20, 3))
    rows *= np.sign(rows @ rng.normal(size=3))[:, None]
    index, scale = np.int32(list(MARGIN_LOSSES).index(name)), dtype(10 ** rng.uniform(-8, 8))
    result = ja.minimize(margin_loss, np.zeros(3, dtype), (rows.astype(dtype), index, scale))
    return result, rows @ result.x


@both_dtypes
@pytest.mark.parametrize("name", list(MARGIN_LOSSES)[:4])
def test_separable_data_has_no_minimizer_however_the_loss_is_written(name, dtype):
    statuses = [int(separate(name, seed, dtype)[0].status) for seed in range(60)]

    assert set(statuses) <= {Status.NO_MINIMIZER, Status.STALLED}
    assert statuses.count(Status.NO_MINIMIZER) >= 54


def test_a_hinge_on_separable_data_has_minimizers():
    for seed in range(60):
        result, margins = separate("squared hinge", seed, np.float64)

        assert result.success, seed
        assert margins.min() > 1 - 1e-9, seed


@both_dtypes
def test_an_inflection_away_from_the_origin_and_the_axes_is_passed(dtype):
    def fun(x, center):
        return (x[0] - center) ** 3 * (1 + x[0] - center) + (x[1] - x[0]) ** 2

    rng = np.random.default_rng(0)
    for center in rng.uniform(-10, 10, 50).astype(dtype):
        result = ja.minimize(fun, center + rng.uniform(0.1, 3, 2).astype(dtype), center)

        assert result.success
        np.testing.assert_allclose(result.x - center, -0.75, atol=1e-3)


@pytest.mark.parametrize(("size", "dtype", "seed"), [(40, np.float32, 9), (600, np.float64, 13)])
def test_one_variable_among_many_is_not_left_at_an_inflection(size, dtype, seed):
    rng = np.random.default_rng(1000 + seed)
    disguise = {
        "scale": 10 ** rng.uniform(-8, 8),
        "offset": rng.choice([0, 0, 1, -1e4]),
        "units": 10 ** rng.uniform(-2, 2, (2, size // 2)),
    }

    result, x = solve("inflection", (0, 1) if size == 40 else (1, 0), size, dtype, **disguise)

    assert result.success == np.allclose(x[0], -1, atol=1e-3)


def test_a_point_that_is_lowest_on_every_line_is_left_along_a_curve():
    def peano(x):
        return (x[1] - x[0] ** 2) * (x[1] - 2 * x[0] ** 2) + x[1] ** 4

    for height in 0.0, 0.7, -0.3:
        result = ja.minimize(peano, np.array([0, height]))

        assert result.success
        assert result.fun == pytest.approx(-1 / 256)


def test_a_curved_valley_whose_slope_rounding_hides_is_no_success():
    def hyperbola(x):
        return (x[0] * x[1] - 1) ** 2 + x[1] ** 2

    for start in np.random.default_rng(0).uniform(-20, 20, (30, 2)):
        assert not ja.minimize(hyperbola, np.float32(start), max_steps=3000).success, start


@both_dtypes
def test_rounding_does_not_throw_a_solve_far_along_an_invariant_direction(dtype):
    rng = np.random.default_rng(0)
    for _ in range(400):
        disguise = {"scale": 10 ** rng.uniform(-8, 8), "units": 10 ** rng.uniform(-2, 2, (2, 1))}

        result, x = solve("shift invariant", (0, 0), 2, dtype, **disguise)

        assert result.success, disguise
        assert np.abs(x).max() < 100, disguise
