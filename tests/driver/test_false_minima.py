"""Points that are stationary to within rounding, and yet no minimisers."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jax_accel as ja
from jax_accel import Status
from tests.problems import float32_first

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


@float32_first
@pytest.mark.parametrize("name", list(MARGIN_LOSSES)[:4])
def test_separable_data_has_no_minimizer_however_the_loss_is_written(name, dtype):
    statuses = [int(separate(name, seed, dtype)[0].status) for seed in range(60)]

    assert set(statuses) <= {Status.NO_MINIMIZER, Status.STALLED}
    assert statuses.count(Status.NO_MINIMIZER) >= 54


@pytest.mark.parametrize(("size", "dtype"), [(2, np.float32), (2, np.float64), (8, np.float32)])
@pytest.mark.thorough
def test_nor_does_it_where_cancellation_cuts_off_the_tails_of_one_class(size, dtype):
    def fun(w, features, labels):
        return jnp.mean(jax.nn.softplus(features @ w) - labels * (features @ w))

    statuses = []
    for seed in range(500):
        rng = np.random.default_rng(seed)
        features = rng.normal(size=(4 * size + 2, size))
        data = dtype(features), dtype(features @ rng.normal(size=size) > 0)
        statuses.append(int(ja.minimize(fun, np.zeros(size, dtype), data, max_steps=3000).status))

    assert Status.CONVERGED not in statuses
    assert statuses.count(Status.NO_MINIMIZER) >= 485


@float32_first
@pytest.mark.thorough
def test_a_naive_logistic_loss_has_no_minimizer_on_the_way_to_overflow(dtype):
    def fun(w, features, labels):
        return jnp.sum(jnp.log(1 + jnp.exp(features @ w)) - labels * (features @ w))

    for seed in range(300):
        rng = np.random.default_rng(seed)
        # Either a rare category has only one outcome, or the classes are separable.
        features = np.c_[np.ones(30), rng.normal(size=(30, 2)), np.arange(30) < 4]
        scores = features @ rng.normal(size=4) + seed % 2 * rng.logistic(size=30)
        data = dtype(features), dtype((scores > 0) | (features[:, 3] > 0))

        assert not ja.minimize(fun, np.zeros(4, dtype), data, max_steps=3000).success, seed


@pytest.mark.thorough
def test_an_offset_does_not_make_a_weak_variable_pass_for_unused():
    def fun(x):
        return 1e9 + (x[0] - 1e5) ** 2 + jnp.tanh(x[1])

    for start in np.random.default_rng(0).normal(size=(10, 2)):
        assert ja.minimize(fun, np.float32(start)).status == Status.NO_MINIMIZER, start


@pytest.mark.thorough
def test_a_hinge_on_separable_data_has_minimizers():
    for seed in range(60):
        result, margins = separate("squared hinge", seed, np.float64)

        assert result.success, seed
        assert margins.min() > 1 - 1e-9, seed


@float32_first
def test_an_inflection_away_from_the_origin_and_the_axes_is_passed(dtype):
    def fun(x, center):
        return (x[0] - center) ** 3 * (1 + x[0] - center) + (x[1] - x[0]) ** 2

    rng = np.random.default_rng(0)
    for center in rng.uniform(-10, 10, 50).astype(dtype):
        result = ja.minimize(fun, center + rng.uniform(0.1, 3, 2).astype(dtype), center)

        assert result.success
        np.testing.assert_allclose(result.x - center, -0.75, atol=1e-3)


@float32_first
def test_a_point_that_is_lowest_on_every_line_is_left_along_a_curve(dtype):
    def peano(x, scale):
        return scale * ((x[1] - x[0] ** 2) * (x[1] - 2 * x[0] ** 2) + x[1] ** 4)

    error = 1e-6 if dtype == np.float64 else 1e-5
    for height in np.linspace(-1, 1, 41):
        for scale in dtype([1, 3e-7]):
            result = ja.minimize(peano, np.array([0, height], dtype), scale)

            assert result.success
            assert result.fun / scale == pytest.approx(-1 / 256, rel=error)


@pytest.mark.thorough
def test_a_curved_valley_whose_slope_rounding_hides_is_no_success():
    def hyperbola(x):
        return (x[0] * x[1] - 1) ** 2 + x[1] ** 2

    for start in np.random.default_rng(0).uniform(-20, 20, (30, 2)):
        assert not ja.minimize(hyperbola, np.float32(start), max_steps=3000).success, start


TIMES = np.linspace(0.1, 2, 20)
# Each model comes ever closer to its target as some parameters grow.
RUNAWAY_FITS = {
    "exponential": (lambda p, t: p[0] * jnp.exp(p[1] * t) + p[2], TIMES),
    "power": (lambda p, t: p[0] * t ** p[1] + p[2], np.log(TIMES)),
    "logistic": (lambda p, t: p[0] / (1 + jnp.exp(p[1] - p[2] * t)), np.exp(TIMES)),
}


def runaway_fit(p, index, times, target):
    models = [model for model, _ in RUNAWAY_FITS.values()]
    return jnp.sum((jax.lax.switch(index, models, p, times) - target) ** 2)


@pytest.mark.parametrize("name", RUNAWAY_FITS)
@pytest.mark.thorough
def test_a_fit_that_improves_for_ever_is_no_success(name):
    args = np.int32(list(RUNAWAY_FITS).index(name)), *np.float32([TIMES, RUNAWAY_FITS[name][1]])
    for start in np.random.default_rng(0).uniform(0.5, 3, (60, 3)):
        assert not ja.minimize(runaway_fit, np.float32(start), args, max_steps=3000).success, start


@pytest.mark.thorough
def test_a_redundant_parameter_does_not_hide_a_valley():
    def fun(p, times, signal):
        return jnp.sum((p[0] * jnp.exp(p[1] * times + p[2]) + p[3] - signal) ** 2)

    rng, successes = np.random.default_rng(0), 0
    for _ in range(200):
        rate = rng.uniform(1, 3)
        signal = rng.uniform(1, 30) * np.exp(-rate * TIMES) + 10 * rng.normal()
        start = np.float32([1, -1, 0, 0] + rng.normal(size=4) / 5)

        result = ja.minimize(fun, start, tuple(np.float32([TIMES, signal])), max_steps=3000)

        assert result.success == np.isclose(result.x[1], -rate, rtol=1e-2), start
        successes += int(result.success)
    assert 150 < successes < 200


@pytest.mark.thorough
def test_a_long_creep_outwards_is_no_success_where_an_offset_hides_its_gain():
    def hyperbola(x):
        return 1 + (x[0] * (x[1] - 1) - 1) ** 2 + (x[1] - 1) ** 2

    for start in np.random.default_rng(0).uniform(-20, 20, (300, 2)):
        assert not ja.minimize(hyperbola, np.float32(start), max_steps=3000).success, start


@float32_first
@pytest.mark.thorough
def test_a_dispersion_that_grows_until_cancellation_drowns_it_is_no_success(dtype):
    def negative_binomial(p, counts):
        size, log_total = jnp.exp(p[0]), jnp.logaddexp(p[0], p[1])
        mass = jax.lax.lgamma(counts + size) - jax.lax.lgamma(size)
        return -jnp.mean(mass + size * (p[0] - log_total) + counts * (p[1] - log_total))

    rng = np.random.default_rng(0)
    for _ in range(30):
        start = rng.normal(size=2).astype(dtype)
        # A maximum of the likelihood exists just if the variance exceeds the mean.
        narrow, wide = rng.binomial(10, 0.4, 100), rng.negative_binomial(2, 1 / 3, 100)

        assert not ja.minimize(negative_binomial, start, narrow.astype(dtype)).success, start
        assert ja.minimize(negative_binomial, start, wide.astype(dtype)).success, start


@float32_first
@pytest.mark.thorough
def test_an_objective_of_the_direction_alone_has_minimizers(dtype):
    def fun(x, matrix, vector):
        unit = x / jnp.linalg.norm(x)
        return unit @ matrix @ unit - vector @ unit

    rng = np.random.default_rng(0)
    for _ in range(40):
        start, vector, *rows = rng.normal(size=(7, 5)).astype(dtype)
        matrix = np.array(rows) + np.array(rows).T

        quotient = ja.minimize(fun, start, (matrix, 0 * vector))
        cosine = ja.minimize(fun, start, (0 * matrix, vector))

        assert quotient.success, start
        assert cosine.success, start
        assert quotient.fun == pytest.approx(np.linalg.eigvalsh(matrix)[0], rel=1e-5)
        assert cosine.fun == pytest.approx(-np.linalg.norm(vector), rel=1e-5)


@pytest.mark.thorough
def test_a_long_slope_in_one_variable_does_not_carry_another_onto_a_plateau():
    def garch(p, returns):
        base, (shock, memory) = jnp.exp(p[0]), jax.nn.sigmoid(p[1:])

        def advance(variance, value):
            return base + shock * value**2 + memory * variance, variance

        variances = jax.lax.scan(advance, jnp.var(returns), returns)[1]
        return jnp.mean(jnp.log(variances) + returns**2 / variances)

    rng, variance, returns = np.random.default_rng(0), 1e-4, []
    for draw in rng.normal(size=500):
        returns.append(variance**0.5 * draw)
        variance = 1e-5 + 0.2 * returns[-1] ** 2 + 0.7 * variance

    for start in rng.normal(size=(30, 3)):
        result = ja.minimize(garch, np.float32(start), np.float32(returns))

        assert result.success, start
        np.testing.assert_allclose(jax.nn.sigmoid(result.x[1:]), [0.2, 0.7], atol=0.15)


@float32_first
@pytest.mark.thorough
def test_a_far_plateau_does_not_pass_for_invariance_under_scaling(dtype):
    def fun(x, shift):
        return (jax.nn.sigmoid(x[0] + shift) - 1.2) ** 2 + (x[1] - 1) ** 2

    for shift in dtype([0, 20, 40]):
        for start in 0, 0.5, 30:
            assert not ja.minimize(fun, dtype([start, 0]), shift).success, (shift, start)


@pytest.mark.thorough
def test_redundant_columns_in_large_units_are_no_runaway():
    def squares(w, features, targets):
        return jnp.sum((features @ w - targets) ** 2)

    rng = np.random.default_rng(0)
    for _ in range(200):
        features = rng.normal(size=(20, 4)) @ rng.normal(size=(4, 6))
        targets = rng.normal(size=20) * 10 ** rng.uniform(6, 9)
        shortest = np.linalg.lstsq(features, targets, rcond=1e-10)[0]
        fitted = features @ shortest

        data = np.float32(features), np.float32(targets)
        result = ja.minimize(squares, np.zeros(6, np.float32), data)

        assert result.success
        np.testing.assert_allclose(features @ result.x, fitted, atol=1e-4 * abs(targets).max())
        assert abs(result.x).max() < 20 * abs(shortest).max()


@pytest.mark.thorough
def test_a_strongly_convex_fit_that_ends_in_rounding_noise_is_not_said_to_lack_a_minimizer():
    def whitened(u, kernel, root, labels):
        scores = kernel @ jax.scipy.linalg.solve_triangular(root.T, u)
        return jnp.sum(jax.nn.softplus(scores) - labels * scores) + u @ u / 2

    knots = np.linspace(-3, 3, 30)
    root = np.linalg.cholesky(np.exp(-((knots[:, None] - knots) ** 2) / 2) + 1e-6 * np.eye(30))
    for seed in range(20):
        rng = np.random.default_rng(seed)
        points = rng.uniform(-3, 3, 5000)
        labels = rng.logistic(size=5000) < 2 * np.sin(2 * points)
        arrays = np.exp(-((points[:, None] - knots) ** 2) / 2), root, labels

        result = ja.minimize(whitened, np.zeros(30, "float32"), tuple(map(np.float32, arrays)))

        assert result.status in (Status.CONVERGED, Status.STALLED)


def faint_valley(x, weight, center):
    bowl = (x[0] - center[0]) ** 2 + 3 * (x[1] - x[0] - center[1]) ** 2
    return 1 + bowl + weight * (jnp.exp(-x[2] - x[3]) + (x[2] - x[3]) ** 2)


@pytest.mark.thorough
def test_a_faint_valley_beside_a_bowl_seldom_passes_in_float32():
    rng = np.random.default_rng(0)
    starts, centers = np.float32(rng.normal(size=(100, 4))), np.float32(rng.normal(0, 3, (100, 2)))
    weights = np.float32(np.geomspace(1e-5, 1e-4, 100))

    results = map(ja.minimize, 100 * [faint_valley], starts, zip(weights, centers, strict=True))

    assert sum(result.success for result in results) <= 3
