"""Flows without a Lagrangian, and discrete methods as their steps vanish."""

from functools import partial

import diffrax
import jax
import numpy as np
import optax
import pytest
import scipy.linalg
from numpy.testing import assert_allclose

import jax_accel as ja
from jax_accel import flow, methods
from tests.flow.truth import MIXING, START, TARGET, TIMES, bessel, bowl, coupled
from tests.problems import states

STEPS = np.array([1e-3, 5e-4])


def assert_first_order(runs, truth):
    """`runs` have one row per step of `STEPS`, and `truth` one per time of `TIMES` up to 2."""
    errors = [
        np.abs(np.asarray(x)[round(0.1 / step) - 1 :: round(0.1 / step)][:20] - truth[1:21]).max()
        for x, step in zip(runs, STEPS, strict=True)
    ]
    assert errors[1] < 0.02
    assert_allclose(errors[0] / errors[1], 2, rtol=0.05)


def optax_runs(make):
    def run(step):
        optimizer = make(step)

        def update(carry, _):
            updates, state = optimizer.update(jax.grad(coupled)(carry[0]), carry[1])
            return (carry[0] + updates, state), carry[0] + updates

        return jax.lax.scan(update, (START / 3, optimizer.init(START)), length=4000)[1]

    return jax.jit(jax.vmap(run))(STEPS)


@pytest.mark.parametrize("p", [1.5, 2, 3, 6])
def test_rescaled_gradient_flow_follows_the_radial_closed_form_and_stays_on_arrival(p):
    solution = flow.rescaled_gradient(bowl, START, p, 5 * TIMES, args=np.ones(3))

    radius, q = np.linalg.norm(START), (p - 2) / (p - 1)
    radii = (
        np.exp(-5 * TIMES) if p == 2 else np.maximum(1 - 5 * q * TIMES / radius**q, 0) ** (1 / q)
    )
    assert solution.success
    assert_allclose(solution.x, radii[:, None] * START, rtol=0, atol=1e-8)


def test_rescaled_gradient_flow_does_not_stop_short_in_a_narrow_valley():
    solution = flow.rescaled_gradient(bowl, START, 3, 5 * TIMES, args=np.array([1, 100, 0.5]))

    assert solution.success
    assert np.abs(solution.x[-1]).max() < 1e-7


@pytest.mark.thorough
def test_after_arrival_the_rescaled_flow_has_the_derivatives_of_the_minimizer():
    @jax.jit
    @partial(jax.jacrev, argnums=(0, 1))
    def end(start, center, p):
        def fun(x):
            return bowl(MIXING @ (x - center))

        return flow.rescaled_gradient(fun, start, p, [200.0]).x[0]

    for p in 3.0, 6.0:
        by_start, by_center = end(START, TARGET, p)

        assert_allclose(by_start, 0, atol=1e-7)
        assert_allclose(by_center, np.eye(3), atol=1e-7)


@pytest.mark.thorough
def test_natural_gradient_flow_and_its_derivative_long_after_convergence():
    def solve(target):
        def divergence(x):
            return x @ (jax.numpy.log(x / target))

        options = {"geometry": ja.geometry.Simplex(), "adjoint": diffrax.ForwardMode()}
        return flow.natural_gradient(divergence, [0.1, 0.1, 0.8], TIMES**4, **options).x

    def exact(target):
        decay = np.exp(-(TIMES[:, None] ** 4))
        weights = target ** (1 - decay) * np.array([0.1, 0.1, 0.8]) ** decay
        return weights / weights.sum(axis=1, keepdims=True)

    x, tangent = jax.jit(partial(jax.jvp, solve))((TARGET,), (START,))

    assert_allclose(x, exact(TARGET), rtol=0, atol=1e-6)
    assert_allclose(tangent, exact(TARGET + 1e-20j * START).imag * 1e20, rtol=0, atol=1e-4)


def test_optax_adam_tends_to_its_flow():
    runs = optax_runs(lambda step: optax.adam(step, 1 - 10 * step, 1 - 2 * step))

    assert_first_order(runs, flow.adam(coupled, START / 3, TIMES, a=10, b=2).x)


def test_optax_adagrad_tends_to_its_flow():
    runs = optax_runs(lambda step: optax.adagrad(step**0.5, 0.5 / step, eps=0))

    assert_first_order(runs, flow.adagrad(coupled, START / 3, TIMES, initial=0.5).x)


def test_adagrad_flow_from_an_empty_accumulator_is_the_limit_of_small_ones():
    empty, small = (flow.adagrad(coupled, START / 3, TIMES, initial=v) for v in (0, 1e-14))

    assert_allclose(empty.x, small.x, rtol=0, atol=1e-6)


def test_overwhelming_noise_turns_adam_and_adagrad_into_gradient_flow():
    offset = 1e-3 * START
    adagrad = flow.adagrad(coupled, TARGET + offset, 1e4 * TIMES**2, variance=4e4)
    adam = flow.adam(coupled, TARGET + offset, 200 * TIMES, a=100, b=2, variance=4e4)

    linear = [TARGET + scipy.linalg.expm(-t * MIXING @ MIXING) @ offset for t in TIMES]
    assert_allclose(adagrad.x, linear, rtol=0, atol=1e-7)
    assert_allclose(adam.x, linear, rtol=0, atol=1e-6)


def test_the_papers_schemes_tend_to_the_polynomial_flow():
    def run(step):
        schemes = methods.naive(2, step**2, 0.25), methods.rate_matching(2, step**2, C=0.25)
        return [states(method, bowl, START, 4000).iterate.x for method in schemes]

    for runs in jax.jit(jax.vmap(run))(STEPS):
        assert_first_order(runs, bessel(TIMES**2 / 4)[0])


@pytest.mark.parametrize(
    ("call", "error", "cause"),
    [
        (lambda: flow.rescaled_gradient(bowl, START, 1, [1]), ValueError, "greater than 1"),
        (lambda: flow.adam(bowl, START, [1], a=0, b=1), ValueError, "a must be"),
        (lambda: flow.adagrad(bowl, START, [1], variance=-1), ValueError, "variance must be"),
        (lambda: flow.natural_gradient(bowl, START, [1], tol=1), TypeError, "tol"),
    ],
)
def test_bad_input_is_named(call, error, cause):
    with pytest.raises(error, match=cause):
        call()
