"""The parts of the default method's curvature model."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import scipy.linalg
from jax.experimental.sparse import BCOO

from jax_accel import methods, minimize
from jax_accel.loops.descent import Descent
from jax_accel.models.balance import probed_balance
from jax_accel.models.cost import cost
from jax_accel.models.curvature import sketched
from jax_accel.models.objective import Objective, apply_to_rows
from jax_accel.models.secant import apply_metric, no_pairs, remember
from jax_accel.models.thinning import ThinnedHessian
from jax_accel.pairing import Staged
from jax_accel.steps.plan import Plan, choose_plan, largest_plan
from jax_accel.steps.quasi_newton import QuasiNewtonStep
from jax_accel.subproblems.cholesky import inverse_factor
from tests.problems import states


def logistic(rows, columns, mix=lambda margins: margins):
    features = np.random.default_rng(0).normal(size=(rows, columns)) + 0.3
    return lambda w: jnp.mean(jax.nn.softplus(mix(features @ w))) + 1e-3 * w @ w


LABELS = np.random.default_rng(0).integers(5, size=40_000)


def own_entries(margins):
    logits = margins[:, None] * np.arange(5)
    return optax.softmax_cross_entropy_with_integer_labels(logits, LABELS)


def test_pairs_give_the_bfgs_matrix_of_the_newest_pairs():
    rng = np.random.default_rng(0)
    base, pairs, stored = rng.uniform(1, 2, 6), no_pairs(jnp.zeros(6), 4), []
    hessian = np.diag(np.arange(1.0, 7))
    for index in range(9):
        step = rng.normal(size=6)
        change = hessian @ step + (index % 3 == 0) * rng.normal(size=6)
        pairs = remember(pairs, step, change, jnp.asarray(step @ change))
        stored.append((pairs.steps[index % 4], pairs.changes[index % 4]))

    expected = np.diag(base)
    for s, y in stored[-4:]:
        left = np.eye(6) - np.outer(s, y) / (s @ y)
        expected = left @ expected @ left.T + np.outer(s, s) / (s @ y)
    actual = jax.vmap(lambda v: apply_metric(pairs, lambda u: base * u, v))(jnp.eye(6))
    np.testing.assert_allclose(actual, expected, atol=1e-12)
    assert abs(stored[-1][0] @ stored[-2][1]) < 1e-12, "steps on a quadratic are made conjugate"


@pytest.mark.parametrize(
    ("fun", "sampled", "tolerance"),
    [
        (logistic(40_000, 5), True, 0.15),
        (logistic(40_000, 5, lambda m: jax.nn.log_softmax(m[:, None] * np.arange(3))), True, 0.15),
        (logistic(40_000, 5, own_entries), True, 0.15),
        (lambda w: jnp.mean(jnp.cosh(w[LABELS] - w[LABELS[::-1] % 2])), False, 1e-4),
        (logistic(40_000, 5, lambda m: m[LABELS]), False, 1e-4),
        (logistic(500, 5), False, 1e-5),
        (logistic(40_000, 5, lambda m: jnp.cumsum(m) / 1e4), False, 1e-4),
        (logistic(40_000, 5, lambda m: jax.nn.logsumexp(9 * m)), False, 1e-4),
        (
            lambda w: jax.lax.fori_loop(0, 3, lambda _, s: jnp.cosh(s / 9 + w @ w), 0.0),
            False,
            1e-14,
        ),
    ],
    ids=[
        "tall",
        "softmax in each row",
        "labels",
        "table",
        "other rows",
        "short",
        "rows interact",
        "softmax over rows",
        "inner loop",
    ],
)
def test_thinned_hessian_approximates_the_true_one(fun, sampled, tolerance):
    x = jnp.linspace(-0.3, 0.4, 5)
    thinned = ThinnedHessian(Objective(fun, x))

    actual = jax.jit(jax.vmap(thinned.product, (None, 0)))(x, jnp.eye(5, dtype=thinned.dtype))

    expected = jax.jit(jax.hessian(fun))(x)
    assert (thinned.rows is not None) == sampled
    assert np.linalg.norm(actual - expected, 2) <= tolerance * np.linalg.norm(expected, 2)


def test_the_parts_of_the_data_make_up_the_whole_hessian():
    fun, x = logistic(4096, 5), jnp.linspace(-0.3, 0.4, 5)
    thinned = ThinnedHessian(Objective(fun, x))

    one, whole = jax.jit(jax.vmap(thinned.matrix, (None, 0)))(x, np.int32([1, thinned.parts]))

    np.testing.assert_allclose(whole, jax.hessian(fun)(x), rtol=1e-4)
    np.testing.assert_allclose(one, jax.jit(thinned.matrix)(x, np.int32(1)), rtol=1e-5)
    assert not np.allclose(one, whole, rtol=1e-2)


@pytest.mark.thorough
def test_default_finds_curvature_that_a_sample_of_the_rows_misses():
    rng = np.random.default_rng(0)
    features = rng.normal(size=(3000, 60)) @ rng.normal(size=(60, 60))
    labels = np.sign(features[:, 0] + 0.3 * rng.normal(size=3000))

    def squared_hinge(w, rows):
        return jnp.mean(jnp.maximum(1 - rows @ w, 0) ** 2) + 1e-5 * w @ w

    result = minimize(squared_hinge, np.zeros(60), labels[:, None] * features, max_steps=300)

    assert result.success


@pytest.mark.thorough
def test_a_diagonal_is_measured_for_bad_units_and_not_for_a_small_ridge():
    rng = np.random.default_rng(0)
    points = rng.random((900, 1))
    labels = np.sign(np.sin(8 * points) + rng.normal(size=points.shape) / 5)
    kernels = labels * np.exp(-200 * (points - np.linspace(0, 1, 300)) ** 2)
    unscaled = rng.normal(size=kernels.shape) * np.geomspace(1e-3, 1e3, 300)

    def fun(w, rows):
        return jnp.mean(jax.nn.softplus(-rows @ w)) + 1e-7 * w @ w

    secant = Descent(QuasiNewtonStep(Plan(30, 0)))
    for rows in kernels, unscaled:
        assert minimize(fun, np.zeros(300), rows, method=secant, max_steps=600).success


@pytest.mark.thorough
def test_lanes_take_the_same_steps_if_purchases_stand_outside_their_loop():
    def fun(x):
        return jnp.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)

    step, starts = QuasiNewtonStep(Plan(6, 8, price=5)), jnp.array([[-1.2] * 8, [0.0] * 8])

    def solve(x0):
        return minimize(fun, x0, method=Staged(step), max_steps=25)

    staged = jax.jit(jax.vmap(solve))(starts)
    plain = jax.vmap(lambda x0: states(Descent(step), fun, x0, 25))(starts)

    np.testing.assert_allclose(staged.x, plain.iterate.x[:, -1], 1e-9)
    np.testing.assert_array_equal(staged.counts.hessians, plain.counts.hessians[:, -1])
    assert (staged.counts.hessians > 1).all()


def test_sketch_flattens_a_decaying_spectrum():
    spectrum = np.arange(1.0, 601) ** -2 + 1e-6

    curvature = jax.jit(sketched, static_argnums=(0, 3))(
        lambda v: spectrum * v, jnp.ones(600), 0, jnp.float64
    )

    preconditioned = np.linalg.eigvals(jax.vmap(curvature.solve)(np.diag(spectrum))).real
    assert 0 < preconditioned.max() / preconditioned.min() < 100 < spectrum[0] / spectrum[-1] / 1000


@pytest.mark.parametrize(("decades", "spread"), [(0, 4), (8, 10)])
def test_probes_find_the_units_of_every_variable(decades, spread):
    units = 10 ** np.random.default_rng(0).uniform(-decades, decades, 10_000)

    def product(v):
        v = units * v
        return units * (2 * v - jnp.roll(v, 1) - jnp.roll(v, -1))

    ratios = jax.jit(probed_balance, static_argnums=0)(product, jnp.ones(10_000)) / units

    assert ratios.max() < spread * ratios.min()


def test_blocks_of_products_are_cut_to_bound_memory():
    weights = jnp.ones(400_000)

    def product(v):
        return v * jnp.mean(jnp.sin(weights * v[0]))

    rows = np.random.default_rng(0).normal(size=(23, 3))
    np.testing.assert_allclose(apply_to_rows(product, rows), rows * np.sin(rows[:, :1]), rtol=1e-9)


def recurrence(p):
    def advance(level, shock):
        return p[0] + p[1] * level + (shock - p[2]) ** 2, jnp.log(level) + p[3] / level

    return jnp.sum(jax.lax.scan(advance, 1.0, jnp.ones(200))[1])


def sparse_fit(x):
    places = np.random.default_rng(0).integers(3000, size=(100_000, 2)) % [3000, x.size]
    return jnp.sum(jnp.cosh(BCOO((np.ones(100_000), places), shape=(3000, x.size)) @ x))


@pytest.mark.parametrize(
    ("backend", "fun", "size", "secant", "rank"),
    [
        ("cpu", logistic(50, 3), 3, False, 3),
        ("cpu", recurrence, 4, True, 4),
        ("cpu", logistic(5000, 60), 60, True, 60),
        ("gpu", logistic(5000, 60), 60, False, 60),
        ("gpu", logistic(5000, 900), 900, True, 900),
        ("cpu", sparse_fit, 1500, True, 0),
        ("cpu", logistic(3000, 1500), 1500, True, 128),
        ("gpu", logistic(3000, 1500), 1500, True, 128),
        ("cpu", lambda x: jnp.sum(jnp.cosh(jnp.diff(x))), 1500, True, 0),
        ("gpu", lambda x: jnp.sum(jnp.cosh(jnp.diff(x))), 1500, True, 0),
    ],
    indirect=["backend"],
)
@pytest.mark.usefixtures("backend")
def test_plan_buys_the_curvature_that_is_cheap(fun, size, secant, rank):
    plan = choose_plan(Objective(fun, jnp.zeros(size)))

    assert (plan.memory > 0, plan.rank) == (secant, rank)
    assert plan.memory <= largest_plan(size).memory


def test_default_buys_a_sketch_when_progress_is_slow_and_gains_by_it():
    rng = np.random.default_rng(0)
    features = (
        rng.normal(size=(3000, 100)) / np.arange(1, 101) ** 1.5 @ rng.normal(size=(100, 1100))
    )

    def run(features, method):
        def fun(w):
            return jnp.mean((features @ (w - 1)) ** 2) + 1e-3 * (w - 1) @ (w - 1)

        return states(method, fun, jnp.zeros(1100), 40)

    bought = jax.jit(run)(features, methods.default())
    secant_only = jax.jit(run)(features, Descent(QuasiNewtonStep(Plan(memory=64, rank=0))))

    assert bought.counts.products[-1] >= 128
    assert bought.iterate.value[-1] < 0.01 * secant_only.iterate.value[-1]


@pytest.mark.parametrize("size", [31, 32, 100, 129])
def test_the_inverse_factor_is_scipys_in_one_block_or_several(size):
    root = np.random.default_rng(0).normal(size=(2 * size, size))
    factor = np.linalg.cholesky(root.T @ root)

    inverse = jax.jit(inverse_factor)(factor)

    np.testing.assert_allclose(inverse, scipy.linalg.inv(factor), rtol=0, atol=1e-14)


@pytest.mark.parametrize("backend", ["cpu"], indirect=True)
@pytest.mark.usefixtures("backend")
def test_a_sparse_hessian_is_formed_without_storing_every_entry_for_every_column():
    hessian = jax.jit(Objective(sparse_fit, jnp.zeros(200)).hessian)

    scratch = hessian.lower(jnp.zeros(200)).compile().memory_analysis().temp_size_in_bytes

    assert scratch < 8 * 100_000 * 200 / 2


@pytest.mark.parametrize("backend", ["cpu"], indirect=True)
@pytest.mark.usefixtures("backend")
def test_cost_follows_the_entries_that_are_used():
    def priced(fun, *shapes):
        return cost(jax.make_jaxpr(fun)(*map(np.ones, shapes)).jaxpr)

    solve = jax.scipy.linalg.solve_triangular

    assert priced(solve, (900, 900), (900, 128)) > 20 * priced(solve, (900, 900), 900)
    assert priced(lambda x: x[jnp.int32(5)], 10) == priced(lambda x: x[jnp.int32(5)], 10_000)
