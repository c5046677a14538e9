"""`to_optax` when the objective changes at every step."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jax_accel as ja
from jax_accel import methods
from tests.transformations.loops import quick_jit


def loss(x, center, scale, offset):
    return scale * jnp.sum(jnp.cosh(x - center) * jnp.array([1, 3])) + offset


@pytest.mark.parametrize(
    "method",
    [None, methods.nesterov(), methods.accelerated(3), methods.monteiro_svaiter()],
    ids=["default", "nesterov", "accelerated", "ms"],
)
def test_no_batch_stops_a_method_from_following_the_later_ones(method):
    optimizer = ja.to_optax(method)

    @quick_jit
    def step(params, state, **batch):
        value, grads = jax.value_and_grad(loss)(params, **batch)
        updates, state = optimizer.update(grads, state, params, value=value, value_fn=loss, **batch)
        return optax.apply_updates(params, updates), state

    # A lucky batch, a steep one, a shallow one, an empty one, and a broken one.
    for scale, offset in (1.0, -1e3), (1e30, 0.0), (1e-30, 0.0), (0.0, 0.0), (np.nan, 0.0):
        params = np.array([3.0, -2.0])
        state = optimizer.init(params)
        for _ in range(3):
            params, state = step(params, state, center=0.0, scale=scale, offset=offset)
        for index in range(150):
            params, state = step(params, state, center=1.0, scale=1.0, offset=float(index))

        np.testing.assert_allclose(ja.eval_params(state, params), 1, atol=1e-4, err_msg=str(scale))


def test_an_eager_loop_sees_the_batch_that_its_function_reads_now(caplog):
    optimizer, params, center = ja.to_optax(methods.descent(2)), jnp.zeros(2), None

    def fun(x):
        return loss(x, center, 1.0, 0.0)

    def follow(params, state):
        for _ in range(25):
            updates, state = optimizer.update(jax.grad(fun)(params), state, params, value_fn=fun)
            params = optax.apply_updates(params, updates)
        return params, state

    center = np.ones(2)
    params, state = follow(params, optimizer.init(params))
    center = -np.ones(2)
    with jax.log_compiles():
        params, state = follow(params, state)

    np.testing.assert_allclose(params, -1, atol=1e-3)
    assert "Compiling" not in caplog.text


def test_a_step_evaluates_only_at_new_points():
    optimizer, params, seen = ja.to_optax(methods.descent(2)), jnp.ones(2), []

    def fun(x):
        jax.debug.callback(lambda x: seen.append(np.array(x)), x)
        return x @ x

    optimizer.update(2 * params, optimizer.init(params), params, value=2.0, value_fn=fun)
    jax.effects_barrier()

    assert seen
    assert not any(np.array_equal(x, params) for x in seen)
