import diffrax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.integrate
import scipy.special
from hypothesis import given
from hypothesis import strategies as st
from jax.tree_util import Partial
from numpy.testing import assert_allclose

import jax_accel as ja
from jax_accel import flow
from tests.flow.truth import (
    CURVATURE,
    START,
    TARGET,
    TIMES,
    Hyperbolic,
    bessel,
    bowl,
    coupled,
    coupled_gradient,
)

TRACES = []


def counted_bowl(x, curvature):
    TRACES.append(None)
    return bowl(x, curvature)


def from_rest(p, C=1.0, ts=TIMES, start=START, curvature=CURVATURE):
    return flow.solve(counted_bowl, start, flow.polynomial(p, C), ts, args=curvature)


@given(p=st.floats(0.1, 5), C=st.floats(0.01, 3))
def test_polynomial_flow_is_the_bessel_solution(p, C):
    solution = from_rest(p, C)

    x, mirror = bessel(C * TIMES**p)
    assert solution.success
    assert_allclose(solution.x, x, rtol=0, atol=1e-6)
    assert_allclose(solution.mirror, mirror, rtol=0, atol=1e-6)
    assert_allclose(solution.fun, x**2 @ CURVATURE / 2, rtol=0, atol=1e-6)
    assert_allclose(solution.velocity[1:], p / TIMES[1:, None] * (mirror - x)[1:], atol=1e-5)


@pytest.mark.parametrize(("size", "pace"), [(1e-8, 1.0), (1e8, 1.0), (1.0, 1e6), (1.0, 1e-6)])
def test_accuracy_does_not_depend_on_units(size, pace):
    solution = from_rest(2, 1, TIMES / pace, size * START, pace**2 * CURVATURE)

    assert_allclose(solution.x / size, bessel(TIMES**2)[0], rtol=0, atol=1e-6)


@pytest.mark.thorough
def test_derivatives_are_right_in_a_direction_where_the_flow_is_at_rest():
    curvature = np.array([1.0, 400.0, 0.1])
    slope = jax.jit(jax.grad(lambda x: from_rest(2, start=x, curvature=curvature).x[-1].sum()))

    for start in [1.0, 0, 0], [0.0, 0, 0]:
        expected = bessel(TIMES[-1:] ** 2, curvature, np.ones(3))[0][0]
        assert_allclose(slope(np.array(start)), expected, rtol=0, atol=1e-7)


def test_repeated_eager_calls_do_not_trace_again():
    from_rest(2.0)
    before = len(TRACES)

    from_rest(3, 2, TIMES / 2, 2 * START)

    assert len(TRACES) == before


def test_times_may_repeat_or_all_be_zero():
    assert_allclose(from_rest(2, ts=0 * TIMES).x, np.tile(START, (41, 1)))
    assert_allclose(from_rest(2, ts=TIMES.round()).x, bessel(TIMES.round() ** 2)[0], atol=1e-6)


def test_a_flow_that_blows_up_says_so_and_ends_in_nan():
    solution = from_rest(7, curvature=-CURVATURE)

    assert not solution.success
    assert "blows up" in solution.message
    assert np.isfinite(solution.x[:10]).all()
    assert all(np.isnan(rows[-1]).all() for rows in solution[1:5])


def test_nan_in_the_data_fails_at_once():
    solution = from_rest(2, curvature=np.nan * CURVATURE)

    assert (solution.status, solution.num_steps) == (flow.Status.BAD_START, 0)
    assert np.isnan(solution.x).all()


@pytest.mark.thorough
def test_batched_gradients_match_the_closed_form_despite_bad_steps_and_a_bad_lane():
    def total(p, C, start, curvature):
        def walled(x):  # the first step tried is too long, and lands where this is NaN
            return bowl(x, curvature) + 0 * jnp.sum(jnp.sqrt(25 - x**2))

        solution = flow.solve(walled, start, flow.polynomial(p, C), TIMES / 4)
        return jnp.sum(solution.x), solution.status

    def exact(theta):
        return bessel(theta[1] * (TIMES / 4) ** theta[0], theta[5:], theta[2:5])[0].sum()

    lanes = np.array([[p, C, *s * START, *300 * CURVATURE] for p, C, s in [(2, 1, 1), (3, 2, -1)]])
    lanes = np.vstack([lanes, [-1, *lanes[0, 1:]]])
    differentiate = jax.value_and_grad(lambda a: total(a[0], a[1], a[2:5], a[5:]), has_aux=True)
    (values, statuses), gradients = jax.jit(jax.vmap(differentiate))(lanes)

    assert statuses.tolist() == [flow.Status.FINISHED] * 2 + [flow.Status.BAD_TIMES]
    assert np.isnan(values[2])
    assert np.isnan(gradients[2, 2:]).all()
    for theta, gradient in zip(lanes[:2], gradients[:2], strict=True):
        differences = [(exact(theta + d) - exact(theta - d)) / 2e-6 for d in 1e-6 * np.eye(8)]
        assert_allclose(gradient, differences, rtol=1e-5, atol=1e-6)


def log_linear(slope, offset, t):
    return slope * jnp.log(t) + offset


def with_own_scaling(slopes, offsets, k, t0, velocity):
    functions = [Partial(log_linear, *pair) for pair in zip(slopes, offsets, strict=True)]
    options = {"geometry": Hyperbolic(k), "t0": t0, "velocity": velocity}
    return flow.solve(bowl, START, flow.custom(*functions), t0 + TIMES, **options)


def test_flow_without_ideal_scaling_solves_the_second_order_equation():
    velocity = np.array([0.5, 0.0, -1.0])

    def second_order(t, y):  # exp(α) = √t, exp(β) = t², exp(γ) = t³
        x, v = y.reshape(2, 3)
        z = x + v / t**0.5
        force = t**3 * CURVATURE * x + t**0.5 * (3 / t - t**0.5) * (np.sinh(z) - np.sinh(x))
        return np.append(v, -(t**0.5 - 0.5 / t) * v - force / np.cosh(z))

    solution = with_own_scaling([0.5, 2.0, 3.0], [0.0] * 3, 1.0, 1.0, velocity)

    y0 = np.append(START, velocity)
    truth = scipy.integrate.solve_ivp(
        second_order, (1, 5), y0, "DOP853", 1 + TIMES, rtol=1e-11, atol=1e-11
    ).y.T
    assert_allclose(solution.x, truth[:, :3], rtol=0, atol=1e-6)
    assert_allclose(solution.velocity, truth[:, 3:], rtol=0, atol=1e-5)


@pytest.mark.parametrize("p", [0.5, 1.0, 3.0])
def test_own_scaling_may_be_singular_at_a_start_from_rest(p):
    def launched(velocity):
        return with_own_scaling([-1.0, p, p], [float(np.log(p)), 0.0, 0.0], 1e-6, 0.0, velocity)

    assert_allclose(launched(np.zeros(3)).x, bessel(TIMES**p)[0], rtol=0, atol=1e-6)
    assert launched(np.ones(3)).status == flow.Status.BAD_START


def on_simplex(scaling, ts, velocity):
    options = {"geometry": ja.geometry.Simplex(), "t0": float(ts[0]), "velocity": velocity}
    return flow.solve(coupled, [0.1, 0.1, 0.8], scaling, ts, **options)


def test_every_p_traces_the_curve_of_the_replicator_equation():
    def replicator(s, y):
        x, z = y.reshape(2, 3)
        slope = coupled_gradient(x)
        return np.append((z - x) / s, -z * (slope - z @ slope))

    clock = np.linspace(1, 30, 41)
    truth = scipy.integrate.solve_ivp(
        replicator, (1, 30), [0.1, 0.1, 0.8] * 2, "DOP853", clock, rtol=1e-11, atol=1e-13
    ).y.T

    for p, C in (0.5, 1), (2, 0.25), (7.5, 3):
        solution = on_simplex(flow.polynomial(p, C), (clock / C) ** (1 / p), np.zeros(3))
        assert_allclose(solution.x, truth[:, :3], rtol=0, atol=1e-6)


@given(p=st.floats(0.5, 4), push=st.floats(-0.04, 0.04))
def test_energy_never_rises_and_bounds_the_gap(p, push):
    scaling, ts = flow.polynomial(p), 1 + TIMES
    solution = on_simplex(scaling, ts, np.array([push, -push, 0]))

    system = flow.System(coupled, scaling, ja.geometry.Simplex())
    energy = np.asarray(system.energy_along(solution, TARGET))

    gap = np.asarray(solution.fun) - 3
    assert_allclose(energy, np.log(TARGET / np.asarray(solution.mirror)) @ TARGET + ts**p * gap)
    assert np.all(np.diff(energy) < 0)
    assert np.all(gap <= energy[0] / ts**p)


@pytest.mark.parametrize("velocity", [[-1.0, 0.0, 1.0], [0.1, 0.0, 0.0]])
def test_a_velocity_that_aims_off_the_simplex_is_refused(velocity):
    solution = on_simplex(flow.polynomial(2), 1 + TIMES, np.array(velocity))

    assert solution.status == flow.Status.BAD_START


def test_dilated_exponential_flow_of_a_float32_tree_with_another_solver_and_a_step_limit():
    start = {"a": np.float32(1), "b": [np.array([-2, 3], np.float32)]}
    scaling = flow.exponential(2).dilate(lambda t: t**2)

    solution = flow.solve(
        lambda x: bowl(jnp.append(x["a"], x["b"][0])),
        start,
        scaling,
        [0, 0.5, 1, 5],
        solver=diffrax.Tsit5(),
        max_steps=200,
    )

    # X = (c₁J₁(u) + c₂Y₁(u)) / u, at rest where u = u₀.
    u0 = 2 * np.sqrt(CURVATURE)
    u, jv, yv = u0 * np.exp(np.array([[0], [0.25], [1]])), scipy.special.jv, scipy.special.yv
    shape = (yv(2, u0) * jv(1, u) - jv(2, u0) * yv(1, u)) / u
    x = np.column_stack([solution.x["a"], solution.x["b"][0]])
    assert x.dtype == solution.fun.dtype == np.float32
    assert_allclose(x[:3], START * shape / shape[0], rtol=0, atol=3e-5)
    assert solution.status == flow.Status.MAX_STEPS
    assert np.isnan(x[3]).all()


@pytest.mark.parametrize(
    ("change", "error", "cause"),
    [
        ({"fun": 1.0}, TypeError, "fun must be a function"),
        ({"fun": lambda x: x}, ValueError, "must return a scalar"),
        ({"scaling": 2}, TypeError, "scaling must come from"),
        ({"ts": 3.0}, ValueError, "vector of real times"),
        ({"ts": []}, ValueError, "non-empty"),
        ({"ts": [2, 1]}, ValueError, "increasing"),
        ({"ts": [1, np.inf]}, ValueError, "finite"),
        ({"t0": 2.0}, ValueError, "before the start"),
        ({"geometry": ja.geometry.Simplex}, TypeError, "geometry must be an instance"),
        ({"velocity": np.ones(2)}, ValueError, "leaf of shape"),
        ({"solver": diffrax.Euler()}, TypeError, "estimates its error"),
        ({"adjoint": "forward"}, TypeError, "adjoint must be"),
        ({"rtol": 0.0}, ValueError, "rtol"),
        ({"max_steps": 0}, ValueError, "max_steps"),
    ],
)
def test_bad_input_is_named(change, error, cause):
    good = {"fun": bowl, "x0": START, "scaling": flow.polynomial(2), "ts": [0, 1]}

    with pytest.raises(error, match=cause):
        flow.solve(**good | change)
