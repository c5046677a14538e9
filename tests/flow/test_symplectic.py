import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import jax_accel as ja
from jax_accel import flow, methods
from tests.flow.truth import CURVATURE, START, TARGET, Hyperbolic, bessel, bowl, coupled
from tests.problems import iterates

SIMPLEX = ja.geometry.Simplex()
CORNER = np.array([0.1, 0.1, 0.8])
STEPS = np.arange(1, 401)


def leap(p, step, curvature=CURVATURE):
    return flow.leapfrog(bowl, START, flow.polynomial(p), step * STEPS, args=curvature, substeps=2)


@pytest.mark.parametrize("p", [2, 3.5])
def test_leapfrog_is_of_second_order(p):
    errors = [
        np.abs(leap(p, step).x - bessel((step * STEPS) ** p)[0])[: round(2 / step)].max()
        for step in (0.02, 0.01, 0.005)
    ]

    assert_allclose(-np.diff(np.log2(errors)), 2, atol=0.02)


def test_leapfrog_is_stable_up_to_its_stated_limit_and_then_reports_overflow():
    limit = 2 * np.sqrt(1 / CURVATURE.max())  # two substeps, each with δ²Cp²L < 4

    stable, unstable = leap(2, 0.99 * limit), leap(2, 1.2 * limit)

    assert stable.success
    assert np.abs(stable.x[-1]).max() < 0.01
    assert unstable.status == flow.Status.BROKE_DOWN
    assert np.isnan(unstable.x[-1]).all()
    assert leap(2, 0.1, np.nan * CURVATURE).status == flow.Status.BAD_START


@jax.jit
def phase_jacobian(p, state):
    """Of two long steps, in the canonical coordinates X and t^p W."""
    geometry, (x, momentum) = Hyperbolic(), state.reshape(2, 3)

    def advance(x, momentum):
        options = {"geometry": geometry, "t0": 1, "velocity": p * (jnp.arcsinh(momentum) - x)}
        end = flow.leapfrog(coupled, x, flow.polynomial(p), [1.2, 1.5], **options)
        return jnp.append(end.x[-1], 1.5**p * geometry.to_dual(end.mirror[-1]))

    return jnp.hstack(jax.jacrev(advance, (0, 1))(x, momentum))


@given(p=st.floats(0.5, 3), state=st.lists(st.floats(0, 0.6), min_size=6, max_size=6))
def test_leapfrog_preserves_the_symplectic_form(p, state):
    form = np.kron([[0, 1], [-1, 0]], np.eye(3))

    jacobian = np.asarray(phase_jacobian(p, np.array(state)))

    assert_allclose(jacobian.T @ form @ jacobian, form, rtol=0, atol=1e-10)


def test_method_without_restart_is_leapfrog_and_stays_feasible():
    method = methods.symplectic(2.5, 0.02, 0.5, restart=False)
    scaling = flow.polynomial(2.5, 0.5)

    x = iterates(method, coupled, CORNER, 400, SIMPLEX)

    integrated = flow.leapfrog(coupled, CORNER, scaling, 0.02 * STEPS, geometry=SIMPLEX)
    assert_allclose(x, integrated.x, rtol=0, atol=1e-12)
    assert_allclose(x.sum(axis=1), 1, rtol=1e-13)
    assert x.min() > 0


def test_restart_converges_at_every_order_through_optax_in_float32():
    def train(order):
        optimizer = ja.to_optax(methods.symplectic(order, 0.1))

        def step(_, carry):
            params, state = carry
            updates, state = optimizer.update(jax.grad(bowl)(params), state, params)
            return optax.apply_updates(params, updates), state

        start = jnp.asarray(START, jnp.float32)
        params, state = jax.lax.fori_loop(0, 2000, step, (start, optimizer.init(start)))
        return ja.eval_params(state, params)

    x = jax.jit(jax.vmap(train))(np.array([2.0, 3.0, 4.5]))

    assert x.dtype == np.float32
    assert np.abs(x).max() < 1e-6


def test_minimize_confirms_the_minimiser_or_reports_too_long_a_step():
    good, bad = (ja.minimize(coupled, CORNER, method=methods.symplectic(2, d)) for d in (0.05, 5))

    assert good.success
    assert_allclose(good.x, TARGET, rtol=1e-9)
    assert bad.status == ja.Status.NONFINITE


@pytest.mark.parametrize("upper", [[0.4, 1, 1], [-0.5, -0.5, -0.5]])
def test_restart_reaches_a_face_or_a_corner_of_a_box(upper):
    box = ja.geometry.Box(-1.0, np.array(upper, float))

    x = iterates(methods.symplectic(2, 0.2), lambda x: bowl(x - TARGET), -np.ones(3), 1000, box)

    assert_allclose(x[-1], np.minimum(TARGET, upper), rtol=0, atol=1e-12)


def test_restart_reaches_a_face_of_the_simplex_and_stays_there():
    def fun(x):
        return jnp.sum((x - np.array([0.8, 0.5, -1])) ** 2)

    x = iterates(methods.symplectic(2, 0.3), fun, CORNER, 10_000, SIMPLEX)

    assert np.abs(x[1000:] - [0.65, 0.35, 0]).max() < 1e-10


def test_bad_input_is_named():
    with pytest.raises(ValueError, match="order must be"):
        methods.symplectic(0, 0.1)
    with pytest.raises(ValueError, match="substeps"):
        flow.leapfrog(bowl, START, flow.polynomial(2), [1], substeps=0)
    with pytest.raises(ValueError, match="polynomial or exponential"):
        flow.leapfrog(bowl, START, flow.custom(jnp.sin, jnp.sin, jnp.sin), [1])
