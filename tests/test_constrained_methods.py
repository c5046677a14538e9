"""The named methods under constraints and penalties, without a driver."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import scipy.optimize
from sklearn.linear_model import Lasso

import jax_accel as ja
from jax_accel import methods
from jax_accel.geometry import Box, Burg, Projected, Quadratic, Simplex, Spectraplex, from_potential
from tests.problems import iterates, states

RNG = np.random.default_rng(0)
MATRIX, TARGET = RNG.normal(size=(20, 9)) + 0.3, RNG.normal(size=20)
GRAM = MATRIX.T @ MATRIX
L = np.linalg.norm(GRAM, 2)
START = np.full(9, 1 / 9)


def squares(x):
    return jnp.sum((MATRIX @ x.ravel() - TARGET) ** 2) / 2


def on_simplex():
    # Scaling a nonnegative solution of the homogeneous problem solves the one on the simplex.
    rows = np.vstack([MATRIX - TARGET[:, None], np.ones(9)])
    weights = scipy.optimize.nnls(rows, np.eye(21)[-1])[0]
    return weights / weights.sum()


def in_ball():
    def ridge(shift):
        return np.linalg.solve(GRAM + shift * np.eye(9), TARGET @ MATRIX)

    return ridge(
        scipy.optimize.brentq(lambda s: np.linalg.norm(ridge(s)) - 0.4, 0, 1e3, xtol=1e-14)
    )


# The keywords, the solution, and the penalty's weight.
SETS = {
    "box": ({"geometry": Box(0)}, scipy.optimize.nnls(MATRIX, TARGET)[0], 0),
    "simplex": ({"geometry": Simplex()}, on_simplex(), 0),
    "ball": ({"geometry": Projected(optax.projections.projection_l2_ball, 0.4)}, in_ball(), 0),
    "l1": (
        {"penalty": ja.penalties.l1(2.0)},
        Lasso(0.1, fit_intercept=False, tol=1e-15, max_iter=10**5).fit(MATRIX, TARGET).coef_,
        2.0,
    ),
}


def gaps(name, points):
    _, solution, weight = SETS[name]
    values = jax.vmap(lambda x: squares(x) + weight * jnp.abs(x).sum())(
        np.vstack([solution, points])
    )
    return np.asarray(values[1:] - values[0])


def distance(name):
    options, solution, _ = SETS[name]
    return options.get("geometry", ja.geometry.Euclidean()).divergence(solution, START)


def looped(optimizer, fun, params, steps):
    def step(carry, _):
        params, state = carry
        updates, state = optimizer.update(jax.grad(fun)(params), state, params, value_fn=fun)
        params = optax.apply_updates(params, updates)
        return (params, state), (params, ja.eval_params(state, params))

    return jax.lax.scan(step, (params, optimizer.init(params)), length=steps)[1]


@pytest.mark.parametrize("name", SETS)
def test_fixed_schemes_meet_their_bounds(name):
    options, k = SETS[name][0], np.arange(1, 101)

    nesterov = iterates(methods.nesterov(1 / L), squares, START, k.size, **options)
    _, mirror = looped(ja.accelerated_mirror_descent(1 / L, **options), squares, START, k.size)

    assert np.all(gaps(name, nesterov) <= 4 * L * distance(name) / (k + 1) ** 2)
    assert np.all(gaps(name, mirror) <= 4 * L * distance(name) / k / (k + 1))
    if name in ("box", "l1"):
        np.testing.assert_array_equal(mirror[-1] == 0, SETS[name][1] == 0)


@pytest.mark.parametrize(
    ("name", "method"),
    [
        *((name, methods.accelerated()) for name in SETS),
        ("box", methods.accelerated(3)),
        ("simplex", methods.accelerated(3)),
        ("l1", methods.accelerated(3, solver="krylov")),
        ("l1", methods.descent(3)),
    ],
)
def test_adaptive_schemes_reach_the_solution_from_inside(name, method):
    options, solution, _ = SETS[name]

    run = states(method, squares, START, 150, **options)

    np.testing.assert_allclose(run.iterate.x[-1], solution, atol=1e-11)
    np.testing.assert_array_equal(run.iterate.x[-1] == 0, solution == 0)
    assert np.all(np.diff(run.iterate.value) < 1e-12)
    if name in ("box", "simplex"):
        assert np.all(run.query >= 0)


def test_order_3_meets_its_bound_in_a_box():
    def cubes(x):
        return jnp.sum(jnp.abs(x - np.linspace(-1, 2, 9)) ** 3) / 3

    solution, k = np.clip(np.linspace(-1, 2, 9), 0, 1), np.arange(1, 41)

    points = iterates(methods.rate_matching(3, 1.0), cubes, START, k.size, Box(0, 1))

    bound = 2 / 3 * np.linalg.norm(solution - START) ** 3 * 36 / (k * (k + 1) * (k + 2))
    assert np.all((points >= 0) & (points <= 1))
    assert np.all(jax.vmap(cubes)(points) - cubes(solution) <= bound)


COUNTS = np.abs(MATRIX) @ np.geomspace(0.05, 5, 9)


def poisson(x):
    rates = np.abs(MATRIX) @ x
    return jnp.sum(rates - COUNTS + COUNTS * jnp.log(COUNTS / rates))


@pytest.mark.parametrize(
    "geometry", [Burg(), from_potential(lambda x: -jnp.sum(jnp.log(x)))], ids=["burg", "potential"]
)
@pytest.mark.thorough
def test_gain_adaptation_keeps_its_energy_bound_and_beats_mirror_descent(geometry):
    run = states(methods.nesterov(), poisson, START, 300, geometry)

    x = START
    for _ in range(300):
        x = 1 / (1 / x + jax.grad(poisson)(x) / COUNTS.sum())
    budget = Burg().divergence(np.geomspace(0.05, 5, 9), START)
    assert np.all(run.iterate.value * run.inner.total <= budget)
    assert run.iterate.value[-1] < poisson(x) / 1000
    assert np.all(run.query > 0)


def test_a_step_size_too_long_for_burg_stays_in_the_set():
    queries, _ = looped(ja.accelerated_mirror_descent(100.0, Burg()), poisson, START, 30)

    assert np.all((queries > 0) & np.isfinite(queries))


def test_the_hessian_as_metric_solves_in_one_step():
    points = iterates(methods.nesterov(1.0), squares, START, 1, Quadratic(GRAM))

    np.testing.assert_allclose(points[0], np.linalg.lstsq(MATRIX, TARGET)[0], atol=1e-13)


def test_mixture_weights_and_a_density_matrix_train_beside_free_parameters():
    goal = {"mix": np.array([0.8, 0.5, -1]), "free": np.array([3.0]), "rho": np.diag([0.9, 0.3])}
    start = {"mix": np.ones(3) / 3, "free": np.zeros(1), "rho": np.array([[0.5, 0.2], [0.2, 0.5]])}
    geometry = {"mix": Simplex(), "free": None, "rho": Spectraplex()}
    penalty = {"mix": None, "free": ja.penalties.l1(1.0), "rho": None}

    def loss(params):
        return optax.tree.norm(optax.tree.sub(params, goal), squared=True) / 2

    optimizer = ja.accelerated_mirror_descent(1.0, geometry, penalty, restart=True)
    queries, averaged = looped(optimizer, loss, start, 400)

    np.testing.assert_allclose(queries["mix"].sum(1), 1, atol=1e-14)
    assert np.linalg.eigvalsh(queries["rho"]).min() > 0
    np.testing.assert_allclose(averaged["mix"][-1], [0.65, 0.35, 0], atol=1e-3)
    np.testing.assert_allclose(averaged["rho"][-1], np.diag([0.8, 0.2]), atol=1e-3)
    np.testing.assert_allclose(averaged["free"][-1], 2, atol=1e-3)


def test_the_default_has_the_same_iterates_in_optax_with_a_penalty():
    options = SETS["l1"][0]

    _, points = looped(ja.to_optax(**options), squares, START, 4)

    np.testing.assert_allclose(points, iterates(None, squares, START, 4, **options), atol=1e-12)


@pytest.mark.parametrize(
    ("method", "options"),
    [
        (methods.accelerated(4), {"geometry": Box(0)}),
        (methods.monteiro_svaiter(), {"penalty": ja.penalties.l1(1)}),
        (methods.descent(3), {"geometry": from_potential(jnp.cosh)}),
    ],
)
def test_a_pairing_that_cannot_work_is_refused(method, options):
    with pytest.raises(ValueError, match="would leave the feasible set"):
        ja.minimize(squares, START, method=method, **options)
