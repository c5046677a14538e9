"""`minimize` under constraints and penalties, against planted solutions and other solvers."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import scipy.optimize
from sklearn.linear_model import ElasticNet

import jax_accel as ja
from jax_accel import Status
from jax_accel.geometry import Box, Burg, Projected, Simplex, Spectraplex, from_potential


def planted(x, solution, slope, root, units):
    """A convex function with the gradient `slope` at `solution`."""
    move = (x - solution) / units
    return jnp.sum((root @ move) ** 2 + 0.1 * (root @ move) ** 4) / 2 + slope @ (x - solution)


def random_root(rng, size, condition):
    turn = np.linalg.qr(rng.normal(size=(size, size)))[0]
    return np.geomspace(1, condition**-0.5, size)[:, None] * turn


def plant_in_box(rng, size, dtype):
    """Variables on either bound, at a kink, or free; some constraints are met with no force."""
    units = 10 ** (rng.choice([0, 3]) * rng.uniform(-1, 1, size))
    scale, kind = 10 ** rng.uniform(-3, 3), rng.integers(0, 4, size)
    lower, upper = -rng.uniform(1, 2, size) * units, rng.uniform(1, 2, size) * units
    solution = np.choose(kind, [lower, upper, 0, rng.uniform(-1, 1, size) * units])
    weight = rng.choice([0, 0.1]) * scale**2 / units
    force = rng.uniform(0, 1, size) * (rng.random(size) < rng.choice([0.5, 1]))
    pushes = [force * scale**2 / units, -force * scale**2 / units, (2 * force - 1) * weight, 0]
    slope = np.choose(kind, pushes) - weight * np.sign(solution)
    lower, upper = np.where(kind == 3, -np.inf, lower), np.where(kind == 0, np.inf, upper)
    root = scale * random_root(rng, size, 1e5 if dtype == np.float64 else 100)
    arrays = rng.normal(size=size) * 3 * units, solution, slope, root, units, lower, upper, weight
    x0, *args, lower, upper, weight = (array.astype(dtype) for array in arrays)
    options = {"geometry": Box(lower, upper), "penalty": ja.penalties.l1(weight)}
    return x0, tuple(args), options, (kind < 3) & (force > 1e-2) & ((kind < 2) | (weight > 0))


def plant_on_simplex(rng, size, dtype):
    scale = 10 ** rng.uniform(-3, 3)
    support = (rng.random(size) < rng.random()) | (np.arange(size) == 0)
    solution = support * rng.uniform(0.1, 1, size)
    force = ~support * rng.uniform(0, 1, size) * (rng.random(size) < rng.choice([0.5, 1]))
    slope = scale**2 * (force + rng.choice([0, 1])) / size
    root = scale * random_root(rng, size, 1e5 if dtype == np.float64 else 100)
    x0 = [np.ones(size), np.eye(size)[-1], rng.normal(size=size)][rng.integers(3)]
    arrays = x0, solution / solution.sum(), slope, root, np.ones(size)
    x0, *args = (array.astype(dtype) for array in arrays)
    return x0, tuple(args), {"geometry": Simplex()}, force > 1e-2


# Newton steps, and secant steps with a bought Hessian.
@pytest.mark.parametrize(
    ("plant", "size", "dtype"),
    [
        (plant_in_box, 4, np.float32),
        pytest.param(plant_in_box, 80, np.float64, marks=pytest.mark.thorough),
        pytest.param(plant_on_simplex, 4, np.float64, marks=pytest.mark.thorough),
        (plant_on_simplex, 80, np.float32),
    ],
)
@pytest.mark.parametrize("seed", range(20))
def test_finds_a_planted_solution_with_its_exact_zeros(plant, size, dtype, seed):
    x0, args, options, held = plant(np.random.default_rng(seed), size, dtype)
    solution, _, _, units = args

    result = ja.minimize(planted, x0, args, **options)

    assert result.success
    # The planted problem has been rounded, and its condition number magnifies that.
    tolerance = np.finfo(dtype).eps * (1e5 if dtype == np.float64 else 100) * 100
    np.testing.assert_allclose(result.x / units, solution / units, atol=tolerance, rtol=0)
    np.testing.assert_array_equal(result.x[held], solution[held])


# Each row: the objective of two variables, the bounds, the l1 weight, the start, the solution.
BOXED = {
    "root at the bound": (lambda x: jnp.sum(x**1.5 + x), (0, 2), 0, (1, 1), (0, 0)),
    "linear": (lambda x: -x[0], (-1, 1), 0, (1, 0), (1, 0)),
    "linear from afar": (lambda x: x[1] - x[0], (-1e6, 1e6), 0, (0, 0), (1e6, -1e6)),
    "corner": (lambda x: jnp.sum((x - 1) ** 2), (-1, 0.5), 0, (-9, 9), (0.5, 0.5)),
    "tiny corner": (lambda x: 1e-12 * jnp.sum((x - 1) ** 2), (-1, 0.5), 0, (-1, 0), (0.5, 0.5)),
    "threshold": (
        lambda x: jnp.sum((x - jnp.array([3, 0.5])) ** 2) / 2,
        (-9, 9),
        1,
        (0, 7),
        (2, 0),
    ),
    "maximum on the boundary": (lambda x: -jnp.sum(x**2), (0, 1), 0, (0, 0), (1, 1)),
    "infinite on the boundary": (lambda x: jnp.sum(x - jnp.log(x)), (0, 5), 0, (-1, 0), (1, 1)),
    "entropy": (lambda x: jnp.sum(x * jnp.log(x)), (0, 5), 0, (5, 0), (1 / np.e, 1 / np.e)),
    "fixed": (lambda x: jnp.sum(x**2), (2, 2), 0, (0, 0), (2, 2)),
    "rosenbrock": (
        lambda x: 100 * (x[1] - x[0] ** 2) ** 2 + (1 - x[0]) ** 2,
        (-2, 0.5),
        0,
        (-1.2, 1),
        (0.5, 0.25),
    ),
    "unbounded": (lambda x: x[0] ** 2 - x[1], (0, np.inf), 0, (1, 1), None),
    "outweighs its penalty": (lambda x: x[0] ** 2 - 2 * x[1], (-np.inf, np.inf), 1, (1, 1), None),
}
SEEN = []


def boxed(x, index):
    jax.debug.callback(lambda x: SEEN.append(np.asarray(x)), x)
    return jax.lax.switch(index, [row[0] for row in BOXED.values()], x)


@pytest.mark.parametrize("name", BOXED)
def test_hard_cases_in_a_box_never_evaluate_outside_it(name):
    fun, (low, high), weight, start, solution = BOXED[name]
    SEEN.clear()

    options = {"geometry": Box(low, high), "penalty": ja.penalties.l1(weight)}
    result = ja.minimize(boxed, list(start), np.int32(list(BOXED).index(name)), **options)

    jax.effects_barrier()
    assert SEEN
    assert not np.any((np.array(SEEN) < low) | (np.array(SEEN) > high))
    if solution is None:
        assert result.status == Status.NO_MINIMIZER
    else:
        assert result.success
        np.testing.assert_allclose(result.x, solution, rtol=1e-10)
        assert np.isclose(result.fun, fun(result.x) + weight * abs(result.x).sum(), 1e-14, 0)
        assert result.gap <= 1e-13


RNG = np.random.default_rng(0)
MATRIX, TARGET = RNG.normal(size=(30, 6)) + 0.5, RNG.normal(size=30)


def squares(x, target=TARGET):
    return jnp.mean((MATRIX @ x - target) ** 2) / 2


@pytest.mark.thorough
def test_elastic_net_path_and_its_derivatives_match_scikit_learn_and_the_closed_form():
    def fit(l1):
        result = ja.minimize(squares, np.zeros(6), penalty=ja.penalties.elastic_net(l1, 0.1))
        return (result.x, result.fun), (result.x, result.success)

    weights = np.array([0.01, 0.1, 10])
    (slopes, rises), (path, success) = jax.vmap(jax.jacrev(fit, has_aux=True))(weights)

    assert np.all(success)
    for l1, x, slope, rise in zip(weights, path, slopes, rises, strict=True):
        peer = ElasticNet(l1 + 0.1, l1_ratio=l1 / (l1 + 0.1), fit_intercept=False, tol=1e-14)
        expected = peer.fit(MATRIX, TARGET).coef_
        np.testing.assert_allclose(x, expected, rtol=1e-10)
        used = expected != 0
        gram = MATRIX[:, used].T @ MATRIX[:, used] / 30 + 0.1 * np.eye(used.sum())
        np.testing.assert_allclose(slope[used], -np.linalg.solve(gram, np.sign(expected[used])))
        assert np.all(slope[~used] == 0)
        assert rise == pytest.approx(np.abs(expected).sum())


def test_burg_ends_at_the_nonnegative_least_squares_solution_and_stays_positive():
    result = ja.minimize(squares, -np.ones(6), geometry=Burg(), method=ja.methods.accelerated())

    assert result.success
    assert np.all(result.x > 0)
    np.testing.assert_allclose(result.x, scipy.optimize.nnls(MATRIX, TARGET)[0], atol=1e-11)


def test_gap_bounds_the_error_and_derivatives_follow_the_face_of_the_simplex():
    def solve(center, tol):
        result = ja.minimize(
            lambda w: jnp.sum((w - center) ** 2 + (w - center) ** 4) / 2,
            [0, 0, 1],
            geometry=Simplex(),
            tol=tol,
        )
        return result.x, result

    run = jax.jit(jax.jacfwd(solve, has_aux=True))
    (jacobian, exact), (_, rough) = (run(np.array([0.8, 0.5, -1]), tol) for tol in (0.0, 0.3))

    np.testing.assert_allclose(exact.x, [0.65, 0.35, 0], rtol=1e-14)
    np.testing.assert_allclose(jacobian, [[0.5, -0.5, 0], [-0.5, 0.5, 0], [0, 0, 0]], atol=1e-13)
    assert exact.gap < 1e-15
    assert rough.fun - exact.fun <= rough.gap + 1e-15


@pytest.mark.thorough
def test_a_large_problem_is_solved_and_differentiated_without_a_matrix():
    signal = np.sin(np.linspace(0, 20, 1100))

    def rough(x, height):
        return jnp.sum((x - height * signal) ** 2 + jnp.diff(x, append=0) ** 2) / 2

    def solve(height):
        result = ja.minimize(rough, np.zeros(1100), height, geometry=Box(0))
        return result.x @ signal, result

    (overlap, result), slope = jax.value_and_grad(solve, has_aux=True)(2.0)

    grad = jax.grad(rough)(result.x, 2.0)
    assert result.success
    assert np.abs(np.minimum(result.x, grad)).max() < 1e-13
    np.testing.assert_allclose(slope, overlap / 2, rtol=1e-11)  # the solution scales with the data


def entropic(x, cost, coupling, solution):
    return jnp.sum(x * jnp.log(x) - x + cost * x) + jnp.sum((coupling @ (x - solution)) ** 2)


@pytest.mark.parametrize(("geometry", "size"), [(Burg(), 6), (Simplex(), 80)])
@pytest.mark.parametrize("seed", range(10))
@pytest.mark.thorough
def test_an_objective_that_is_steep_at_the_boundary_strands_no_variable(geometry, size, seed):
    rng = np.random.default_rng(seed)
    cost = 1 + np.abs(rng.normal(size=size)) * rng.choice([1, 10, 30])
    solution = np.exp(-cost) if isinstance(geometry, Burg) else scipy.special.softmax(-cost)
    args = cost, rng.normal(size=(size // 2, size)) * rng.integers(3), solution
    start = np.where(np.arange(size) == np.argmin(cost), rng.choice([1, 1e-100]), 1)

    result = ja.minimize(entropic, start / start.sum(), args, geometry=geometry)

    assert result.success or solution.min() < 1e-20  # a documented limit
    np.testing.assert_allclose(result.x, solution, rtol=1e-10, atol=1e-13)


def central(fun, x, v):
    return jax.tree.map(lambda a, b: (a - b) / 2e-5, fun(x + 1e-5 * v), fun(x - 1e-5 * v))


@pytest.mark.thorough
def test_curved_sets_and_penalties_side_by_side_match_closed_forms_and_differences():
    rng = np.random.default_rng(1)
    shapes = {"ball": (3,), "rows": (3, 2), "low": (3, 2), "rho": (3, 3), "saddle": (1,)}
    goal = {name: rng.normal(size=shape) for name, shape in shapes.items()}
    goal["rho"] = goal["rho"] + 1j * rng.normal(size=(3, 3))
    goal["rho"] = (goal["rho"] + goal["rho"].conj().T) / 8
    weights = {name: rng.uniform(0.2, 3, shape) for name, shape in shapes.items()}

    def solve(t, uneven):
        def loss(x):
            errors = jax.tree.map(lambda x, g, w: w**uneven * abs(x - t * g) ** 2, x, goal, weights)
            return optax.tree.sum(errors | {"saddle": (x["saddle"] ** 2 - 1) ** 2}) / 2

        geometry = dict.fromkeys(shapes) | {
            "ball": Projected(optax.projections.projection_l2_ball, t / 2),
            "rho": Spectraplex(),
            "saddle": Projected(optax.projections.projection_non_negative),
        }
        penalty = dict.fromkeys(shapes) | {
            "rows": ja.penalties.group_l1(0.6 * t**2),
            "low": ja.penalties.nuclear(0.9 * t**2),
        }
        result = ja.minimize(loss, optax.tree.zeros_like(goal), geometry=geometry, penalty=penalty)
        return (result.x, result.fun), result.success

    run = jax.jit(lambda t, uneven: jax.jvp(lambda t: solve(t, uneven), (t,), (1.0,), has_aux=True))
    (x, _), _, success = run(1.0, 0.0)
    _, slopes, _ = run(1.0, 1.0)

    assert success
    left, values, right = np.linalg.svd(goal["low"], full_matrices=False)
    lengths = np.linalg.norm(goal["rows"], axis=1, keepdims=True)
    spectrum, basis = np.linalg.eigh(goal["rho"])
    expected = {
        "ball": goal["ball"] / np.linalg.norm(goal["ball"]) / 2,
        "rows": goal["rows"] * np.maximum(1 - 0.6 / lengths, 0),
        "low": left * np.maximum(values - 0.9, 0) @ right,
        "rho": basis * optax.projections.projection_simplex(spectrum) @ basis.conj().T,
        "saddle": np.ones(1),
    }
    chex.assert_trees_all_close(x, expected, atol=1e-11)
    chex.assert_trees_all_close(slopes, central(lambda t: run(t, 1.0)[0], 1.0, 1), atol=1e-7)


@pytest.mark.thorough
def test_a_potentials_domain_is_never_left():
    def fun(x, center):
        jax.debug.callback(lambda x: SEEN.append(np.asarray(x)), x)
        return jnp.sum((x - center) ** 2)

    entropy = from_potential(lambda x: jnp.sum(x * jnp.log(x)))
    SEEN.clear()

    inside, outside = (
        ja.minimize(fun, [-1, 5], np.array([0.01, edge]), geometry=entropy, max_steps=200)
        for edge in (2.0, -1.0)
    )

    jax.effects_barrier()
    assert np.all(np.array(SEEN) > 0)
    assert inside.success
    np.testing.assert_allclose(inside.x, [0.01, 2], rtol=1e-10)
    assert not outside.success
    assert outside.fun < 1 + 1e-5


@pytest.mark.thorough
def test_the_audit_keeps_to_a_potentials_domain_beside_another_set():
    geometry = {"a": from_potential(lambda x: jnp.sum(x * jnp.log(x))), "b": Box(0, 1)}

    result = ja.minimize(
        lambda p: (p["a"] + 1) ** 2 + (p["b"] - 0.5) ** 2,
        {"a": 1.0, "b": 0.2},
        geometry=geometry,
        max_steps=600,
    )

    assert 0 <= result.x["a"] < 1e-3


def test_a_list_of_numbers_goes_by_branch_if_the_parameters_are_a_list_as_long():
    pair, penalty = [np.ones((3, 2)), np.ones(2)], ja.penalties.l1([0.1, 0.0])

    assert penalty.value(pair) == pytest.approx(0.6)
    assert penalty.value(pair[0]) == pytest.approx(0.3)
    chex.assert_trees_all_close(Box([2, 3]).project(pair), [2 * pair[0], 3 * pair[1]])


@pytest.mark.thorough
def test_either_tree_may_be_the_deeper_one():
    geometry = {"first": {"w": Box(2), "b": None}, "second": None}
    penalty = {"first": None, "second": {"w": ja.penalties.l1(1.0), "b": None}}
    start = {name: {"w": 3.0, "b": 3.0} for name in geometry}

    def fun(p):
        return sum((leaf - 1) ** 2 for leaf in jax.tree.leaves(p))

    result = ja.minimize(fun, start, geometry=geometry, penalty=penalty)

    expected = {"first": {"w": 2.0, "b": 1.0}, "second": {"w": 0.5, "b": 1.0}}
    chex.assert_trees_all_close(result.x, expected)


@pytest.mark.thorough
def test_a_pinned_variable_follows_the_bound_that_it_presses_on():
    def solve(bounds, center):
        return ja.minimize(lambda x: (x - center) ** 2, 0.0, geometry=Box(*bounds)).x

    slope = jax.jit(jax.grad(solve))

    np.testing.assert_array_equal(slope(jnp.zeros(2), 3.0), [0, 1])
    np.testing.assert_array_equal(slope(jnp.zeros(2), -3.0), [1, 0])
