"""When a solve stops, how accurate it is then, and what it returns."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jax_accel as ja
from jax_accel import Status
from tests.driver.landscapes import LANDSCAPES
from tests.problems import both_dtypes, worst_case


@jax.jit
def fit(features, labels, tol=None):
    def loss(w):
        return jnp.mean(jax.nn.softplus(-labels * (features @ w))) + 1e-3 * w @ w

    return ja.minimize(
        loss, jnp.zeros(features.shape[1], features.dtype), tol=tol, trace=True, max_steps=300
    )


def classification(seed, rows=400, columns=30):
    rng = np.random.default_rng(seed)
    features = rng.normal(size=(rows, columns)) * rng.lognormal(size=columns)
    return features, np.sign(features[:, 0] + rng.normal(size=rows))


def newton(features, labels):
    w = np.zeros(features.shape[1])
    for _ in range(30):
        p = 1 / (1 + np.exp(labels * (features @ w)))
        hessian = features.T * p * (1 - p) @ features / len(p) + 2e-3 * np.eye(len(w))
        w -= np.linalg.solve(hessian, 2e-3 * w - features.T @ (labels * p) / len(p))
    return w


@given(st.integers(0, 2**32 - 1))
def test_default_reaches_the_accuracy_of_the_dtype_in_any_order_of_the_variables(seed):
    features, labels = classification(seed)
    order = np.random.default_rng(seed).permutation(30)
    expected = newton(features, labels)[order]

    for dtype in np.float32, np.float64:
        result = fit(features[:, order].astype(dtype), labels.astype(dtype))

        assert result.success
        assert (
            np.abs(result.x - expected).max() < 500 * np.finfo(dtype).eps * np.abs(expected).max()
        )


@settings(max_examples=10)
@given(st.integers(0, 2**32 - 1))
def test_tol_bounds_the_relative_error_of_each_variable_and_saves_steps(seed):
    data = classification(seed)

    loose, tight = fit(*data, 1e-3), fit(*data, 1e-10)

    assert loose.success
    assert tight.success
    assert loose.num_steps < tight.num_steps
    np.testing.assert_allclose(loose.x, newton(*data), rtol=1.1e-3, atol=1e-3**1.5)
    np.testing.assert_allclose(tight.x, newton(*data), rtol=1.1e-10, atol=1e-14)


def test_trace_holds_each_steps_value_and_then_nan():
    result = fit(*classification(0))

    values, steps = np.asarray(result.trace.fun), int(result.num_steps)
    assert values[0] == pytest.approx(np.log(2))
    assert values[steps] == result.fun
    assert np.all(np.diff(values[: steps + 1]) < 1e-13)
    assert np.all(np.isnan(values[steps + 1 :]))


def test_lanes_are_independent_and_a_bad_one_costs_nothing():
    features, labels = map(np.stack, zip(*map(classification, range(3)), strict=True))
    features[1, 0, 0] = np.nan

    batch = jax.vmap(fit)(features, labels)

    assert batch.status.tolist() == [Status.CONVERGED, Status.NONFINITE, Status.CONVERGED]
    assert (batch.num_steps[1], batch.counts.gradients[1]) == (0, 1)
    assert "1 of 3: The objective" in batch.message
    for lane in 0, 2:
        np.testing.assert_allclose(batch.x[lane], newton(features[lane], labels[lane]), atol=1e-12)


@pytest.mark.thorough
def test_shifting_the_variables_shifts_the_answer():
    def rosenbrock(x, shift):
        return 100 * (x[1] - shift - (x[0] - shift) ** 2) ** 2 + (1 - x[0] + shift) ** 2

    for shift in 0.0, -1.0, 1e3, -1e6:
        result = ja.minimize(rosenbrock, np.array([-1.2, 1]) + shift, shift)

        assert result.success
        np.testing.assert_allclose(result.x - shift, 1, atol=1e-14 * max(abs(shift), 1), rtol=0)


def test_divergence_returns_the_best_point_and_a_limit_the_last():
    @jax.jit
    def run(step_size):
        method = ja.methods.naive(3, step_size)
        return ja.minimize(lambda x: x**2 / 2, 1.0, method=method, max_steps=400, trace=True)

    diverged, slow = run(0.01), run(1e-8)

    assert diverged.status == Status.NONFINITE
    assert diverged.fun == np.nanmin(diverged.trace.fun) == diverged.x**2 / 2
    assert (slow.status, slow.num_steps) == (Status.MAX_STEPS, 400)
    assert slow.fun == slow.trace.fun[-1]


@pytest.mark.parametrize(
    "method", [ja.methods.accelerated(), ja.methods.accelerated(3)], ids=["2", "3"]
)
@pytest.mark.thorough
def test_momentum_survives_overflow_and_leaving_the_domain(method):
    def fun(x):
        return jnp.exp(x[0]) - 50 * x[0] + 100 * x[1] - jnp.log(x[1])

    result = ja.minimize(fun, [-20, 0.5], method=method)

    assert result.success
    np.testing.assert_allclose(result.x, [np.log(50), 0.01], rtol=1e-10)


@pytest.mark.thorough
def test_rounding_does_not_lure_the_solve_along_an_invariant_direction():
    rng = np.random.default_rng(0)
    costs = np.sum((rng.random((400, 1, 2)) - rng.beta(2, 3, (300, 2))) ** 2, axis=-1)

    def transport(v):
        return 0.01 * jnp.mean(jax.nn.logsumexp((v - costs) / 0.01, axis=1)) - jnp.mean(v)

    result = ja.minimize(transport, np.zeros(300))

    assert result.success
    assert np.abs(result.x).max() < 10
    assert np.abs(jax.grad(transport)(result.x)).max() < 1e-14


@both_dtypes
@pytest.mark.thorough
def test_a_ravine_that_narrows_for_ever_is_no_success(dtype):
    def beale(x):
        return jnp.sum(
            (np.float32([1.5, 2.25, 2.625]) - x[0] * (1 - x[1] ** jnp.arange(1, 4))) ** 2
        )

    rng = np.random.default_rng(0)
    starts = rng.choice([-1, 1], (200, 2)) * 10 ** rng.uniform(-1, 4, (200, 2))

    for start in starts:
        result = ja.minimize(beale, start.astype(dtype), max_steps=2000)

        assert result.success == np.allclose(result.x, [3, 0.5], atol=1e-4), start


@pytest.mark.thorough
def test_dependent_columns_with_large_coefficients_are_no_asymptote():
    def squares(w, features, targets):
        return jnp.mean((features @ w - targets) ** 2)

    for seed in range(300):
        rng = np.random.default_rng(seed)
        features = rng.normal(size=(100, 6)) + rng.choice([0, 3, 30])
        features[:, 0], features[:, 5] = 1, features[:, 3] + features[:, 4]
        targets = features @ (rng.normal(size=6) * 10 ** rng.uniform(0, 5, 6))
        data = np.float32(features), np.float32(targets + 1000 * rng.normal(size=100))

        assert ja.minimize(squares, np.zeros(6, np.float32), data).success, seed


@pytest.mark.thorough
def test_a_start_without_slope_or_curvature_is_left_down_a_narrow_cone():
    def deep(x, target):
        return (jnp.prod(x) - target) ** 2

    for target in 1.0, -1.0:
        assert ja.minimize(deep, np.zeros(4), target).fun < 1e-20
    lopsided = ja.minimize(lambda x: 100 * x[0] ** 4 - x[1] ** 4 + x[1] ** 6, np.zeros(2))
    assert lopsided.fun == pytest.approx(-4 / 27)


@pytest.mark.thorough
def test_curvature_that_has_faded_does_not_derail_the_secant_steps():
    case = worst_case(4, 100)

    result = ja.minimize(case.fun, np.zeros(100))

    np.testing.assert_allclose(result.x, np.arange(100, 0, -1), rtol=1e-10)
    assert result.success
    assert result.num_steps < 400  # each step can reveal only one variable


@pytest.mark.parametrize(("size", "geometry"), [(300, None), (30, ja.geometry.Box(0, 2))])
@pytest.mark.thorough
def test_a_loose_tolerance_holds_along_flat_directions(size, geometry):
    def fun(x, root, best, pull):
        return jnp.sum(jnp.sqrt(1 + (root @ (x - best)) ** 2)) + pull @ x

    for seed in range(8):
        rng = np.random.default_rng(seed)
        left, right = np.linalg.qr(rng.normal(size=(2, size, size)))[0]
        root = left * np.geomspace(3, 0.003, size) @ right
        held = (rng.random(size) < 0.3) & (geometry is not None)
        best, pull = ~held * rng.uniform(0.5, 1.5, size), held * 10 ** rng.uniform(-4, 0, size)
        result = ja.minimize(fun, np.ones(size), (root, best, pull), geometry=geometry, tol=0.01)

        assert result.success
        np.testing.assert_allclose(result.x, best, rtol=0.01, atol=1e-4)


@pytest.mark.thorough
def test_a_loose_tolerance_does_not_take_a_tail_for_a_minimum():
    def fun(x, scale, units):
        return scale * LANDSCAPES["one separable feature"].terms(*x / units)

    for seed in range(40):
        rng = np.random.default_rng(seed)
        scale, units = 10 ** rng.uniform(-8, 8), 10 ** rng.uniform(-2, 2, 2)
        for tol in 0.3, 0.01:
            result = ja.minimize(fun, rng.uniform(0, 3, 2) * units, (scale, units), tol=tol)

            assert result.status == Status.NO_MINIMIZER, (seed, tol)


@pytest.mark.thorough
def test_a_loose_tolerance_takes_less_work_than_a_tight_one():
    def fun(x, signal):
        return jnp.sum((x - signal) ** 2) + jnp.sum(jnp.sqrt(jnp.diff(x) ** 2 + 1e-3))

    signal = np.random.default_rng(0).normal(size=1000)
    results = [ja.minimize(fun, signal, signal, tol=tol) for tol in (0.1, 1e-4, 1e-10)]

    work = [result.counts.gradients + result.counts.products for result in results]
    assert all(result.success for result in results)
    assert max(work[:2]) < work[2]


def test_where_the_value_underflows_at_the_origin_a_minimum_passes_and_an_inflection_does_not():
    def fun(x, odd):
        return jnp.sum(x[1:] ** 4) + jnp.where(odd, x[0] ** 5, x[0] ** 4)

    for start in np.random.default_rng(0).uniform(0.1, 1, (20, 4)).astype(np.float32):
        even, odd = (ja.minimize(fun, start, np.array(odd)) for odd in (False, True))

        assert even.success
        assert np.abs(even.x).max() < 1e-6
        assert not odd.success
