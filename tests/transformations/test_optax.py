from functools import partial

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jax_accel as ja
from jax_accel import methods
from jax_accel.driver.audit import Verdict
from tests.problems import both_dtypes, worst_case


def train(optimizer, fun, params, steps, **extra):
    """The query points and iterates of an ordinary optax loop."""

    def step(carry, _):
        params, state = carry
        value, grads = jax.value_and_grad(fun)(params, **extra)
        updates, state = optimizer.update(grads, state, params, value=value, value_fn=fun, **extra)
        params = optax.apply_updates(params, updates)
        return (params, state), (params, ja.eval_params(state, params))

    return jax.lax.scan(step, (params, optimizer.init(params)), length=steps)[1]


def last(tree):
    return jax.tree.map(lambda x: x[-1], tree)


def tree_loss(p, shift=1.0):
    return jnp.sum(jnp.cosh(p["w"] - shift) * jnp.array([1, 2, 4], "f")) + (p["b"] - p["w"][0]) ** 2


@pytest.mark.parametrize(
    ("method", "dtype"),
    [
        (methods.default(), np.float32),
        (methods.rate_matching(3, 0.05), np.float32),
        (methods.nesterov(0.05), np.float64),
        (methods.nesterov(), np.float32),
        (methods.descent(3), np.float64),
        (methods.accelerated(4), np.float32),
        (methods.monteiro_svaiter(), np.float32),
        (methods.naive(2, 0.05), np.float32),
    ],
    ids=["default", "matching", "fixed", "nesterov", "descent", "accelerated", "ms", "naive"],
)
def test_every_method_has_the_same_iterates_in_optax_and_in_a_mapped_minimize(
    method, dtype, monkeypatch
):
    # Three steps never reach an audit, which would be most of the time to compile.
    monkeypatch.setattr(
        "jax_accel.driver.loop.audit", lambda problem, point, *_: Verdict.skipped(problem, point)
    )
    x0, shifts = {"w": np.zeros(3, dtype), "b": dtype(2)}, np.array([0.5, 2], dtype)

    def solve(shift):
        return ja.minimize(tree_loss, x0, shift, method=method, tol=0.0, max_steps=3, trace=True)

    def loop(shift):
        return train(ja.to_optax(method), tree_loss, x0, 3, shift=shift)[1]

    result, looped = jax.jit(lambda s: (jax.vmap(solve)(s), loop(s[1])))(shifts)

    tolerance = 300 * np.finfo(dtype).eps
    chex.assert_trees_all_equal_dtypes(result.x, x0, looped)
    chex.assert_trees_all_close(last(result.x), last(looped), rtol=tolerance, atol=tolerance)
    values = jax.vmap(tree_loss, (0, None))(looped, shifts[1])
    np.testing.assert_allclose(result.trace.fun[1, 1:], values, rtol=tolerance)
    assert np.all(result.fun < result.trace.fun[:, 0])


@pytest.mark.thorough
def test_default_with_secant_memory_has_the_same_iterates_in_optax():
    problem = worst_case(4, size=90)

    looped = train(ja.to_optax(), problem.fun, problem.x0 + 0.1, 25)[1]

    result = ja.minimize(problem.fun, problem.x0 + 0.1, tol=0.0, max_steps=25)
    np.testing.assert_allclose(looped[-1], result.x, atol=1e-7)


def test_mirror_descent_follows_similar_triangles_and_meets_its_bound():
    problem, k = worst_case(2, size=20), np.arange(1, 101)
    grad = jax.jit(jax.grad(problem.fun))
    y, z, expected = problem.x0, problem.x0, []
    for index in k:
        theta = 2 / (index + 1)
        z = z - index * problem.step_size / 2 * grad(y + theta * (z - y))
        y = y + theta * (z - y)
        expected.append(y)

    optimizer = ja.accelerated_mirror_descent(problem.step_size)
    _, actual = train(optimizer, problem.fun, problem.x0, k.size)

    np.testing.assert_allclose(actual, expected, atol=1e-11)
    assert np.all(problem.gaps(actual) <= 4 * problem.distance(2) / problem.step_size / k / (k + 1))


def test_restart_converges_linearly():
    problem = worst_case(2, size=8)

    def error(restart):
        optimizer = ja.accelerated_mirror_descent(problem.step_size, restart=restart)
        return np.abs(
            train(optimizer, problem.fun, problem.x0, 500)[1][-1] - problem.solution
        ).max()

    assert error(True) < 1e-11 < 1e-7 < error(False)


@both_dtypes
def test_mirror_descent_stays_on_the_simplex_and_meets_the_entropy_bound(dtype):
    target, k = np.array([0.8, 0.5, -1], dtype), np.arange(1, 201)

    def fun(w):
        return jnp.sum((w - target) ** 2) / 2

    optimizer = ja.accelerated_mirror_descent(1.0, ja.geometry.Simplex())
    queries, averaged = train(optimizer, fun, np.full(3, 1 / 3, dtype), k.size)

    assert np.all(queries > 0)
    np.testing.assert_allclose(queries.sum(axis=1), 1, atol=1e-5)
    assert np.all(
        jax.vmap(fun)(averaged) - fun(np.array([0.65, 0.35, 0])) <= 4 * np.log(3) / k / (k + 1)
    )


def test_adaptive_method_on_the_simplex_repairs_its_start():
    optimizer = ja.to_optax(geometry=ja.geometry.Simplex())

    def fun(w):
        return jnp.sum((w - jnp.array([0.8, 0.5, -1])) ** 2)

    _, averaged = train(optimizer, fun, jnp.array([0.0, 0, 7]), 40)

    np.testing.assert_allclose(averaged[-1], [0.65, 0.35, 0], atol=1e-7)


def test_eval_params_merges_the_parts_of_a_partition():
    def fun(p):
        return jnp.sum((p["mix"] - jnp.array([0.7, 0.3])) ** 2) + (p["a"] - 2) ** 2 + p["b"] ** 2

    optimizer = optax.partition(
        {
            "mix": ja.accelerated_mirror_descent(0.5, ja.geometry.Simplex(), restart=True),
            "a": optax.chain(optax.clip(10), ja.to_optax(methods.nesterov(0.2))),
            "b": optax.sgd(0.25),
        },
        {name: name for name in ("mix", "a", "b")},
    )
    start = {"mix": jnp.array([0.5, 0.5]), "a": jnp.zeros(()), "b": jnp.ones(())}

    _, averaged = train(optimizer, fun, start, 150)

    chex.assert_trees_all_close(
        last(averaged), {"mix": np.array([0.7, 0.3]), "a": 2, "b": 0}, atol=1e-7
    )


@pytest.mark.parametrize("dtype", [jnp.bfloat16, jnp.float32])
@pytest.mark.parametrize(
    "optimizer",
    [
        ja.accelerated_mirror_descent(optax.constant_schedule(0.1)),
        ja.to_optax(methods.nesterov(0.1)),
    ],
    ids=["mirror_descent", "to_optax"],
)
def test_a_donated_loop_traces_once_and_keeps_dtypes(optimizer, dtype):
    traces = []

    @partial(jax.jit, donate_argnums=(0, 1))
    def step(params, state):
        traces.append(None)
        updates, state = optimizer.update(params - 3, state, params, unknown=1)
        return optax.apply_updates(params, updates), state

    params = jnp.zeros(2, dtype)
    state = optimizer.init(params)
    for _ in range(200):
        params, state = step(params, state)

    assert len(traces) == 1
    assert ja.eval_params(state, params).dtype == params.dtype == dtype
    np.testing.assert_allclose(ja.eval_params(state, params).astype(float), 3, atol=0.02)


def test_misuse_names_its_cause():
    x, cubic, plain = jnp.ones(2), ja.to_optax(methods.descent(3)), ja.accelerated_mirror_descent(1)

    with pytest.raises(ValueError, match="value_fn"):
        cubic.update(x, cubic.init(x), x)
    with pytest.raises(ValueError, match="needs `params`"):
        plain.update(x, plain.init(x))
    with pytest.raises(ValueError, match=r"shape \(3,\)"):
        plain.update(jnp.ones(3), plain.init(x), x)
    with pytest.raises(ValueError, match="learning_rate"):
        ja.accelerated_mirror_descent(-0.1)
    with pytest.raises(ValueError, match="no jax_accel transformation"):
        ja.eval_params(optax.sgd(0.1).init(x), x)
