import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from jax_accel import flow
from tests.flow.truth import TARGET, Hyperbolic, coupled, coupled_gradient

UNRULY = flow.custom(jnp.sin, lambda t: t**2 / 4, lambda t: t + jnp.cos(t))
IDEAL = flow.polynomial(2.5, 0.7)
STATES = st.tuples(st.floats(0.5, 2), st.lists(st.floats(-1, 1), min_size=6, max_size=6)).map(
    lambda drawn: (drawn[0], *np.reshape(drawn[1], (2, 3)))
)


@jax.jit
def by_autodiff(system, t, x, v):
    """What the Lagrangian and the Hamiltonian imply, beside what the system says itself."""
    momentum, force = jax.grad(system.lagrangian, 2), jax.grad(system.lagrangian, 1)(t, x, v)
    acceleration = system.acceleration(t, x, v)
    p, change = jax.jvp(momentum, (t, x, v), (1.0, v, acceleration))
    hamiltonian, (by_x, by_p) = jax.value_and_grad(system.hamiltonian, (1, 2))(t, x, p)
    return acceleration, {
        "Euler-Lagrange equation": (change, force),
        "momentum": (system.momentum(t, x, v), p),
        "inverse Legendre transform": (system.velocity(t, x, p), v),
        "Hamiltonian": (hamiltonian, p @ v - system.lagrangian(t, x, v)),
        "Hamilton's equations": (jnp.stack([by_p, -by_x]), jnp.stack([v, change])),
    }


def system_of(scaling, gauge):
    return flow.System(jax.tree_util.Partial(coupled), scaling, Hyperbolic(), gauge=gauge)


@pytest.mark.parametrize(("scaling", "gauge"), [(UNRULY, False), (IDEAL, True)])
@given(state=STATES)
def test_equations_of_motion_follow_from_the_lagrangian(scaling, gauge, state):
    for fact, (left, right) in by_autodiff(system_of(scaling, gauge), *state)[1].items():
        assert_allclose(left, right, rtol=1e-9, atol=1e-9, err_msg=fact)


@given(state=STATES)
def test_gauge_keeps_the_papers_equation_and_adds_a_total_derivative(state):
    t, x, v = state
    plain, gauged = system_of(IDEAL, False), system_of(IDEAL, True)

    force = 0.7 * 2.5**2 * t**0.5 * coupled_gradient(x) / np.cosh(x + t / 2.5 * v)
    assert_allclose(by_autodiff(gauged, *state)[0], -3.5 / t * v - force, rtol=1e-9, atol=1e-9)
    total = 2.5 * t**1.5 * np.cosh(x).sum() + t**2.5 * np.sinh(x) @ v
    assert_allclose(gauged.lagrangian(*state) - plain.lagrangian(*state), total, atol=1e-9)


def test_energy_falls_at_the_rate_that_the_theorem_gives():
    t, x, v = 1.3, np.array([0.2, -0.4, 0.9]), np.array([0.3, 0.1, -0.5])
    system = system_of(IDEAL, True)
    motion = 1.0, v, by_autodiff(system, t, x, v)[0]

    rate = jax.jvp(lambda *state: system.energy(*state, TARGET), (t, x, v), motion)[1]

    divergence = 3 - coupled(x) - coupled_gradient(x) @ (TARGET - x)
    assert_allclose(rate, -0.7 * 2.5 * t**1.5 * divergence, rtol=1e-10)


def test_action_is_stationary_on_the_solution_only_and_is_no_minimum():
    system = flow.System(lambda x: x["a"] ** 2 / 2, flow.polynomial(2, 0.25))
    series = np.array([1 / math.factorial(k) / math.factorial(k + 1) for k in range(25)])[::-1]

    def action(size):
        def path(t):  # 2 J₁(t) / t, and a variation that vanishes at both ends
            return {"a": jnp.polyval(series, -(t**2) / 4) + size * jnp.sin(np.pi * (t - 1) / 7)}

        return system.action(path, 1, 8)

    values, slopes = jax.jit(jax.vmap(jax.value_and_grad(action)))(np.array([0, 0.1]))

    assert abs(slopes[0]) < 1e-10 * abs(slopes[1])
    assert values[1] < values[0]


def test_action_of_a_line_is_the_integral_by_hand():
    system = flow.System(lambda x: x**2 / 2, flow.polynomial(2, 0.25))

    # The Lagrangian is t³ (v² - x²) / 4.
    assert_allclose(system.action(lambda t: t, 0, 2), (2**4 / 4 - 2**6 / 6) / 4, rtol=1e-13)


def test_dilation_multiplies_the_lagrangian_by_the_speed_of_the_clock():
    t, x, v = 0.8, np.array([0.2, -0.4, 0.9]), np.array([0.3, 0.1, -0.5])

    dilated = system_of(UNRULY.dilate(jnp.sinh), False).lagrangian(t, x, np.cosh(t) * v)

    assert_allclose(dilated, np.cosh(t) * system_of(UNRULY, False).lagrangian(np.sinh(t), x, v))


def test_ideal_scaling_is_recognised():
    def steady(beta, gamma):
        return flow.custom(lambda t: 0, lambda t: beta * t, lambda t: gamma * t)

    ideal = [IDEAL, flow.exponential(3), IDEAL.dilate(lambda t: t**2), steady(0.5, 1)]
    others = [UNRULY, steady(1.001, 1), steady(1, 0.999), IDEAL.dilate(lambda t: 9 - t)]

    verdicts = jax.jit(lambda ts: [scaling.is_ideal(ts) for scaling in ideal + others])(
        np.arange(5)
    )

    assert verdicts == [True] * 4 + [False] * 4


@pytest.mark.parametrize(
    ("call", "error", "cause"),
    [
        (lambda: flow.polynomial(0), ValueError, "p must be finite and positive"),
        (lambda: flow.polynomial(2, -1), ValueError, "C must be"),
        (lambda: flow.exponential(np.ones(2)), TypeError, "c must be a real scalar"),
        (lambda: flow.custom(0, jnp.sin, jnp.sin), TypeError, "alpha must be a function"),
        (lambda: IDEAL.dilate(lambda t: TARGET).beta(1.0), ValueError, "tau.t. must be a scalar"),
        (lambda: flow.System(coupled, 2), TypeError, "scaling must come from"),
        (lambda: system_of(IDEAL, False).lagrangian(TARGET, 0, 0), TypeError, "t must be"),
        (lambda: system_of(IDEAL, False).action(TARGET, 0, 1), TypeError, "path must be"),
    ],
)
def test_bad_input_is_named(call, error, cause):
    with pytest.raises(error, match=cause):
        call()
