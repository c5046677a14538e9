"""Boundaries, overflow and misuse."""

import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jax_accel as ja
from jax_accel import methods
from tests.transformations.loops import replay


def push(optimizer, params, grads, steps):
    """The parameters after each update with the same gradient."""
    return replay(optimizer, params, np.tile(grads, (steps, 1)))[0]


@pytest.mark.parametrize("dtype", [jnp.float32, jnp.bfloat16])
def test_a_vanishing_weight_stays_positive_and_the_sum_stays_one(dtype):
    optimizer = ja.accelerated_mirror_descent(1.0, ja.geometry.Simplex())

    weights = push(optimizer, jnp.full(2, 0.5, dtype), jnp.array([1e4, 0], dtype), 300)

    weights = np.asarray(weights, float)
    assert np.all(weights > 0)
    assert weights[-1, 0] < 1e-30
    np.testing.assert_allclose(weights.sum(axis=1), 1, atol=2 * float(jnp.finfo(dtype).eps))


@pytest.mark.parametrize("dtype", [jnp.float32, jnp.float16])
@pytest.mark.parametrize(
    "optimizer",
    [ja.accelerated_mirror_descent(10.0), ja.to_optax(methods.nesterov(10.0))],
    ids=["mirror", "fixed"],
)
def test_finite_gradients_cannot_overflow_the_parameters(optimizer, dtype):
    grads = jnp.array([jnp.finfo(dtype).max / 50, 1], dtype)

    assert np.all(np.isfinite(push(optimizer, jnp.zeros(2, dtype), grads, 30)))


def test_a_method_that_needs_only_gradients_uses_those_of_the_chain():
    optimizer = optax.chain(optax.clip(1), ja.to_optax(methods.nesterov(0.5)))
    x, grads = jnp.zeros(1), jnp.full(1, 100.0)

    updates, _ = optimizer.update(grads, optimizer.init(x), x, grad=grads)

    np.testing.assert_allclose(updates, -0.5)


def test_misuse_of_extras_and_of_eval_params_names_its_cause():
    params, cubic = {"a": jnp.ones(2), "b": jnp.ones(2)}, ja.to_optax(methods.descent(3))
    state, masked = cubic.init(params), optax.masked(cubic, {"a": True, "b": False})

    with pytest.raises(TypeError, match="Pass all the parameters as a further keyword"):
        masked.update(params, masked.init(params), params, value_fn=lambda p: p["a"] @ p["b"])
    with pytest.raises(ValueError, match="`value` must be the scalar loss"):
        cubic.update(params, state, params, value=jnp.ones(2), value_fn=optax.tree.sum)
    with pytest.raises(ValueError, match=r"trains params\['a'\]"):
        ja.eval_params(state, {"params": params})
    with pytest.raises(TypeError, match="must be floating-point"):
        cubic.init(np.arange(2))


@pytest.mark.parametrize(
    "optimizer",
    [
        ja.accelerated_mirror_descent(0.1, ja.geometry.Box(0)),
        ja.to_optax(ja.methods.nesterov(0.1), ja.geometry.Box(0)),
    ],
    ids=["mirror descent", "to_optax"],
)
def test_a_start_outside_a_bound_at_zero_is_inside_after_one_step(optimizer):
    params = jnp.array([-1.0, -1e-3])

    updates, _ = optimizer.update(jnp.ones(2), optimizer.init(params), params)

    np.testing.assert_array_equal(optax.apply_updates(params, updates), 0)
