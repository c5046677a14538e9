"""True minimisers at which the Hessian misleads: it is NaN, singular, or far too stiff."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.optimize

import jax_accel as ja

DOSES = np.repeat([0, 0.1, 0.3, 1, 3, 10, 30], 3)


@pytest.mark.thorough
def test_a_dose_of_zero_spoils_neither_a_fit_nor_its_derivative():
    def errors(p, responses):
        return p[0] / (1 + (DOSES / p[1]) ** p[2]) - responses

    def reference(responses):
        return scipy.optimize.least_squares(
            errors, np.ones(3), "3-point", args=(responses,), xtol=1e-15, ftol=None, gtol=None
        ).x

    def solve(responses):
        result = ja.minimize(lambda p: jnp.sum(errors(p, responses) ** 2), np.ones(3))
        return result.x[1], result

    run, nudge = jax.jit(jax.grad(solve, has_aux=True)), 1e-4 * np.eye(21)[10]
    # Below an exponent of 1, JAX's gradient is NaN too.
    for seed, exponent in enumerate([0.6, 1, 1.3, 1.7, 2.5]):
        noise = np.random.default_rng(seed).normal(size=21)
        responses = errors([1, 2, exponent], noise / 50)

        slopes, result = run(responses)

        assert result.success
        np.testing.assert_allclose(result.x, reference(responses), 1e-7)
        change = reference(responses + nudge) - reference(responses - nudge)
        np.testing.assert_allclose(slopes[10], change[1] / 2e-4, 1e-3)


@pytest.mark.thorough
def test_a_start_on_a_cusp_that_points_up_is_left():
    result = ja.minimize(lambda x: jnp.sum(x**2 - 2 * abs(x) ** 1.5), np.zeros(2))

    assert result.success
    np.testing.assert_allclose(abs(result.x), 1.5**2, 1e-10)


@pytest.mark.thorough
def test_a_stiff_smoother_does_not_stop_where_last_digits_hide_the_gradient():
    def fun(x, series, weight):
        return jnp.sum((x - series) ** 2) + weight * jnp.sum(jnp.diff(x, 2) ** 2)

    size = 300  # too many for the audit to form the Hessian
    bends = np.diff(np.eye(size), 2, axis=0)
    for seed, weight in enumerate(np.float32([1600, 14400, 14400])):
        series = np.float32(5000 + np.random.default_rng(seed).normal(size=size).cumsum())

        result = ja.minimize(fun, series, (series, weight))

        assert result.success
        trend = np.linalg.solve(np.eye(size) + weight * bends.T @ bends, series)
        np.testing.assert_allclose(result.x, trend, 3e-5)


@pytest.mark.thorough
def test_units_that_weight_decay_switches_off_do_not_fail_a_network():
    def fun(p, inputs, targets):
        first, biases, second, offset = p
        errors = jnp.tanh(inputs @ first + biases) @ second + offset - targets
        return jnp.mean(errors**2) + 1e-3 * (jnp.sum(first**2) + jnp.sum(second**2))

    successes, switched_off, gradient = 0, 0, jax.jit(jax.grad(fun))
    for seed in range(30):
        rng = np.random.default_rng(seed)
        inputs = rng.normal(size=(200, 3))
        start = rng.normal(size=(3, 16)) / 2, np.zeros(16), rng.normal(size=16) / 4, 0.0
        targets = np.sin(inputs[:, 0]) + 0.3 * inputs[:, 1:].prod(1) + rng.normal(size=200) / 10
        start, data = jax.tree.map(np.float32, (start, (inputs, targets)))

        result = ja.minimize(fun, start, data)

        if result.success:
            successes += 1
            switched_off += np.any(np.abs(result.x[2]) < 1e-4)
            assert max(np.abs(part).max() for part in gradient(result.x, *data)) < 1e-5
    assert successes >= 22
    assert switched_off >= 10


@pytest.mark.thorough
def test_a_flat_direction_beside_a_curved_face_leaves_derivatives_finite():
    def loss(p, features, labels):
        return -jnp.mean(labels * jax.nn.log_softmax(features @ p[0] + p[1]))

    def held_out(weight, features, labels):
        start, penalty = (np.zeros((4, 3)), np.zeros(3)), (ja.penalties.group_l1(weight), None)
        result = ja.minimize(loss, start, (features[:60], labels[:60]), penalty=penalty)
        return loss(result.x, features[60:], labels[60:])

    run = jax.jit(jax.value_and_grad(held_out))
    for seed in range(5):
        rng = np.random.default_rng(seed)
        features = rng.normal(size=(100, 4))
        scores = features @ rng.normal(size=(4, 3)) + rng.gumbel(size=(100, 3))
        data = features, np.eye(3)[scores.argmax(1)]

        change = run(0.01 + 1e-6, *data)[0] - run(0.01 - 1e-6, *data)[0]

        np.testing.assert_allclose(run(0.01, *data)[1], change / 2e-6, 1e-5)


@pytest.mark.thorough
def test_a_repeated_eigenvalue_gives_no_wrong_derivative():
    def loss(matrix, covariance):
        spectrum = jnp.linalg.eigvalsh((matrix + matrix.T) / 2)
        return jnp.sum(covariance * matrix + matrix**2 / 2) - jnp.sum(jnp.log(spectrum))

    def exact(covariance):
        values, basis = np.linalg.eigh(covariance)
        return basis * (np.hypot(values, 2) - values) / 2 @ basis.T

    @jax.jit
    def slope(covariance, change):
        def solve(covariance):
            return ja.minimize(loss, np.diag([0.5, 0.8, 1.1, 1.4]), covariance).x

        return jax.jvp(solve, (covariance,), (change,))[1]

    errors = []
    for seed in range(20):
        rng = np.random.default_rng(seed)
        sample, change = rng.normal(size=4), rng.normal(size=(4, 4))
        covariance, change = np.outer(sample, sample), change + change.T
        expected = (exact(covariance + 1e-6 * change) - exact(covariance - 1e-6 * change)) / 2e-6
        errors.append(np.abs(slope(covariance, change) - expected).max())

    assert np.nanmax(errors) < 1e-5
    assert np.isnan(errors).sum() <= 12


@pytest.mark.thorough
def test_a_prediction_from_redundant_unscaled_features_has_its_derivative_in_float32():
    def loss(x, weights, features, targets):
        return weights @ (features @ x - targets) ** 2

    @jax.jit
    @jax.grad
    def slope(weights, features, targets):
        fit = ja.minimize(loss, np.zeros(7, np.float32), (weights, features[:60], targets[:60])).x
        return jnp.mean((features[60:] @ fit - targets[60:]) ** 2)

    errors = []
    for seed in range(40):
        rng = np.random.default_rng(seed)
        groups, noise = rng.integers(0, 4, 80), rng.normal(size=(80, 2))
        distinct = np.c_[np.eye(4)[groups], noise * [10, 1000] + [40, 5000]]
        targets = groups + noise.sum(1) + rng.normal(size=80)
        test, inverse = distinct[60:], np.linalg.pinv(distinct[:60])
        misses = distinct @ inverse @ targets[:60] - targets
        expected = -(misses[60:] @ test @ inverse) / 10 * misses[:60]

        actual = slope(*map(np.float32, (np.ones(60), np.c_[np.ones(80), distinct], targets)))
        errors.append(np.linalg.norm(actual - expected) / np.linalg.norm(expected))

    assert np.nanmax(errors) < 1e-3
    assert np.isnan(errors).sum() <= 4


@pytest.mark.thorough
def test_a_wide_ridge_regression_in_float32_is_solved_along_its_flat_directions():
    def loss(x, features, targets):
        return jnp.mean((features @ x - targets) ** 2) + 0.05 * x @ x

    errors = []
    for seed in range(8):
        rng = np.random.default_rng(seed)
        features = rng.normal(size=(150, 300)) + rng.normal(size=(150, 1))
        targets = np.float32(features @ rng.normal(size=300))
        features = np.float32(features * 10 ** rng.uniform(0, 1, 300))

        result = ja.minimize(loss, np.zeros(300, np.float32), (features, targets))

        wide = np.float64(features)
        exact = np.linalg.solve(wide.T @ wide + 7.5 * np.eye(300), wide.T @ targets)
        errors.append(np.linalg.norm(result.x - exact) / np.linalg.norm(exact))
        assert result.success
    assert np.median(errors) < np.finfo(np.float32).eps ** (2 / 3)
