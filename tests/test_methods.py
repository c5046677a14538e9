"""The named methods against their theorems, and against plain NumPy loops."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.optimize
import scipy.special

import jax_accel as ja
from jax_accel import methods
from tests.problems import iterates, logistic, states, worst_case

ORDERS = [2, 3, 4, 5]


def rising(k, order):
    return math.prod(k + i for i in range(order))


@pytest.mark.parametrize("make", [worst_case, logistic])
@pytest.mark.parametrize("order", ORDERS)
def test_rate_matching_meets_its_bound_and_the_progress_inequality_at_every_step(order, make):
    problem, k = make(order), np.arange(1.0, 61)
    constant = methods.sharp_constant(order, order - 1)

    run = states(methods.rate_matching(order, problem.step_size), problem.fun, problem.x0, k.size)

    bound = problem.distance(order) / (problem.step_size * constant * rising(k, order))
    assert np.all(problem.gaps(run.iterate.x) <= bound)
    queries, grads = np.vstack([problem.x0, run.query[:-1]]), run.iterate.grad
    progress = np.sum(grads * (queries - run.iterate.x), axis=1)
    factor = order * (order - 1) ** (order - 1) * constant * problem.step_size
    owed = factor ** (1 / (order - 1)) * np.linalg.norm(grads, axis=1) ** (order / (order - 1))
    assert np.all(progress >= owed)


def test_sharp_constant_cannot_be_raised_at_order_two():
    def worst_ratio(constant, start):
        method = methods.rate_matching(2, 1.0, C=constant)
        x = states(method, lambda x: jnp.sum(huber(x)), start[None], 40).iterate.x[:, 0]
        return jnp.max(huber(x) * constant * rising(np.arange(1, 41), 2) / (start**2 / 2))

    def huber(x):
        return jnp.where(jnp.abs(x) < 1, x**2 / 2, jnp.abs(x) - 0.5)

    sweep = jax.vmap(jax.vmap(worst_ratio, (None, 0)), (0, None))
    sharp, beyond = sweep(jnp.array([0.5, 0.55]), jnp.geomspace(1, 2000, 300)).max(axis=1)

    assert methods.sharp_constant(2, 1) == 0.5
    assert 0.99 < sharp <= 1 < beyond


@pytest.mark.parametrize(("order", "N"), [(3, 2), (3, 1.2), (4, 3), (4, 6), (5, 4), (7, 6)])
def test_sharp_constant_is_the_minimum_that_the_proof_leaves(order, N):
    def progress(log_r):
        r = np.exp(log_r)
        return 1 / (2 * N * r ** (order - 2)) + (N**2 - 1) * r**order / (2 * N)

    least = scipy.optimize.minimize_scalar(progress).fun

    expected = least ** (order - 1) / (order * (order - 1) ** (order - 1))
    assert methods.sharp_constant(order, N) == pytest.approx(expected, rel=1e-10)
    assert methods.paper_constant(order, N) < expected


def test_paper_constant_is_one_argument_away():
    assert methods.paper_constant(2, 1) == 1 / 8
    assert methods.paper_constant(3, 2) == pytest.approx(3**0.5 / 432)
    assert methods.rate_matching(2, 1.0, C="paper").policy.scale == 1 / 8


@pytest.mark.parametrize(
    ("order", "solver"), [*((p, "dense") for p in ORDERS), (3, "krylov"), (4, "krylov")]
)
def test_rate_matching_follows_a_plain_loop(order, solver):
    rows = np.random.default_rng(1).normal(size=(7, 3))
    eps, N, C, x0 = (
        0.02,
        order - 0.5,
        methods.paper_constant(order, order),
        np.array([0.5, -1, 0.3]),
    )

    def model_gradient(s, x):
        series = sum((rows @ s) ** j / math.factorial(j) for j in range(order - 1))
        return rows.T @ (np.exp(rows @ x) * series) + N / eps * np.linalg.norm(s) ** (order - 2) * s

    y, z, w, expected = x0, x0, 0, []
    for k in range(1, 13):
        x = y + order / (k + order - 1) * (z - y)
        guess = -0.01 * model_gradient(np.zeros(3), x)
        y = x + scipy.optimize.root(model_gradient, guess, (x,), method="lm", tol=1e-15).x
        w = w - eps * C * order * rising(k, order - 1) * rows.T @ np.exp(rows @ y)
        size = np.linalg.norm(w)
        z = x0 + w / size * (size / 2 ** (order - 2)) ** (1 / (order - 1))
        expected.append(y)

    method = methods.rate_matching(order, eps, N, C, solver=solver)
    actual = iterates(method, lambda x: jnp.sum(jnp.exp(rows @ x)), x0, 12)
    np.testing.assert_allclose(actual, expected, atol=1e-12, rtol=0)


def test_rate_matching_meets_the_bound_of_a_given_potential():
    problem, geometry, k = logistic(3), ja.geometry.Power(3), np.arange(1.0, 41)

    method = methods.rate_matching(3, problem.step_size)
    points = iterates(method, problem.fun, problem.x0, k.size, geometry)

    distance = geometry.divergence(problem.solution, problem.x0)
    assert np.all(problem.gaps(points) <= 36 * distance / (problem.step_size * rising(k, 3)))


def test_nesterov_follows_the_1983_recursion_and_meets_its_bound():
    problem = worst_case(2, size=20)
    grad = jax.jit(jax.grad(problem.fun))
    x, y, lam, expected = problem.x0, problem.x0, 1.0, []
    for _ in range(80):
        following = (1 + np.sqrt(1 + 4 * lam**2)) / 2
        new = x - problem.step_size * grad(x)
        x, y, lam = new + (lam - 1) / following * (new - y), new, following
        expected.append(y)

    actual = iterates(methods.nesterov(problem.step_size), problem.fun, problem.x0, 80)

    np.testing.assert_allclose(actual, expected, atol=1e-12, rtol=0)
    bound = 4 * problem.distance(2) / problem.step_size / np.arange(2, 82) ** 2
    assert np.all(problem.gaps(actual) <= bound)


def test_naive_scheme_diverges_where_rate_matching_converges():
    def run(method):
        return iterates(method, lambda x: x @ x / 2, np.ones(1), 64)[:, 0]

    naive, matched = run(methods.naive(3, 0.01)), run(methods.rate_matching(3, 0.01))

    expected = [0.73, 0.4672, -0.00294704, 436.418, -2.52966e6]
    np.testing.assert_allclose(naive[[0, 1, 36, 56, 63]], expected, rtol=2e-6)
    assert abs(matched[-1]) < 1e-2


@pytest.mark.parametrize("order", ORDERS)
def test_descent_is_monotone_and_beats_the_fixed_step_bound(order):
    problem, k = worst_case(order), np.arange(1.0, 41)

    gaps = problem.gaps(iterates(methods.descent(order), problem.fun, problem.x0, k.size))

    radius = np.linalg.norm(problem.solution)
    assert np.all(gaps <= order**order * radius**order / (problem.step_size * k ** (order - 1)))
    assert np.all(np.diff(gaps) <= 1e-13)
    assert order == 2 or gaps[-1] < 1e-12


@pytest.mark.parametrize(
    ("method", "order"),
    [(methods.nesterov(), 2), (methods.monteiro_svaiter(), 3)]
    + [(methods.accelerated(p), p) for p in ORDERS],
    ids=["nesterov", "monteiro_svaiter", *(f"accelerated{p}" for p in ORDERS)],
)
def test_adaptive_momentum_never_raises_its_energy(method, order):
    problem = worst_case(order, size=24)

    run = states(method, problem.fun, problem.x0, 150)

    gaps, momentum = problem.gaps(run.iterate.x), run.inner
    centers = np.zeros_like(run.query) if momentum.anchor is None else momentum.anchor

    def distance(center, dual):
        potential = ja.geometry.Power(method.degree, center)
        return potential.divergence(problem.solution, potential.to_primal(dual))

    energy = momentum.total * gaps + jax.vmap(distance)(centers, momentum.dual)
    same_round = (momentum.age[1:] > 1) & (gaps[1:] > 1e-9)
    assert np.sum(same_round) > 10
    assert np.all(np.diff(energy)[same_round] <= 1e-9 * energy[0])
    assert np.all(np.diff(gaps) <= 1e-12)
    assert gaps[-1] < (1e-3 if order == 2 else 1e-10)


@pytest.mark.parametrize(
    ("method", "factor"), [(methods.nesterov(1 / 3), 4), (methods.rate_matching(2, 1 / 3), 4)]
)
def test_simplex_methods_stay_feasible_and_meet_the_entropy_bound(method, factor):
    weights, target, k = np.array([1, 1, 3.0]), np.array([0.8, 0.5, -1]), np.arange(1.0, 41)

    def fun(x):
        return weights @ (x - target) ** 2 / 2

    run = states(method, fun, np.ones(3) / 3, k.size, ja.geometry.Simplex())

    for points in run.query, run.iterate.x:
        assert np.all(points >= 0)
        np.testing.assert_allclose(points.sum(axis=1), 1, atol=1e-14)
    gaps = jax.vmap(fun)(run.iterate.x) - fun(np.array([0.65, 0.35, 0]))
    assert np.all(gaps <= factor * 3 * np.log(3) / (k * (k + 1)))


def test_step_size_can_be_mapped_over():
    problem, sizes = logistic(3), np.array([0.001, 0.003])

    def run(size):
        return states(methods.rate_matching(3, size), problem.fun, problem.x0, 5).iterate.x

    np.testing.assert_allclose(jax.vmap(run)(sizes)[1], run(sizes[1]), rtol=1e-12)


@pytest.mark.parametrize("order", [3, 4])
def test_high_orders_solve_a_hundred_thousand_variables_in_linear_memory(order):
    target = jnp.sin(jnp.arange(100_000) / 100)

    def fun(x):
        return jnp.sum(jnp.cosh(x - target)) + jnp.sum(jnp.diff(x - target) ** 2)

    run = jax.jit(lambda x: states(methods.descent(order), fun, x, 7).iterate.x[-1])
    compiled = run.lower(0 * target).compile()

    np.testing.assert_allclose(compiled(0 * target), target, atol=1e-8)
    assert compiled.memory_analysis().temp_size_in_bytes < 60 * target.nbytes


@pytest.mark.parametrize(
    ("build", "error", "cause"),
    [
        (lambda: methods.rate_matching(1, 0.1), ValueError, "order must be from 2"),
        (lambda: methods.accelerated(1000), ValueError, "order must be from 2 to 10"),
        (lambda: methods.descent(2.5), TypeError, "order must be a Python integer"),
        (lambda: methods.rate_matching(3, -1.0), ValueError, "step_size must be finite and pos"),
        (lambda: methods.nesterov(float("nan")), ValueError, "step_size"),
        (lambda: methods.nesterov(jnp.ones(2)), TypeError, "step_size must be a real scalar"),
        (lambda: methods.naive(3, 0.0), ValueError, "step_size"),
        (lambda: methods.rate_matching(3, 0.1, N=1), ValueError, "N must be .* greater than 1"),
        (lambda: methods.rate_matching(3, 0.1, C=0), ValueError, "C must"),
        (lambda: methods.rate_matching(3, 0.1, C="best"), ValueError, "'sharp' or 'paper'"),
        (lambda: methods.descent(3, solver="lu"), ValueError, "solver must"),
    ],
)
def test_bad_configuration_names_its_cause(build, error, cause):
    with pytest.raises(error, match=cause):
        build()


def test_momentum_that_undoes_most_of_each_step_is_dropped():
    center = np.random.default_rng(0).normal(size=6)

    def fun(x):
        return jnp.sum((x - center) ** 4)

    # Without such restarts, the error is still 8e-3 here.
    assert np.abs(iterates(methods.accelerated(4), fun, np.zeros(6), 60)[-1] - center).max() < 1e-6
