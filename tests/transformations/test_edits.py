"""Parameters that the training loop projects, prunes or freezes, and rates meant for Adam."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy.optimize import nnls

import jax_accel as ja
from tests.transformations.loops import quick_jit, replay


def train(optimizer, grad, params, steps, edit=lambda params: params):
    def step(_, carry):
        params, state = carry
        updates, state = optimizer.update(grad(params), state, params)
        return edit(optax.apply_updates(params, updates)), state

    params, state = jax.lax.fori_loop(0, steps, step, (params, optimizer.init(params)))
    return ja.eval_params(state, params)


def test_projected_pruned_and_frozen_weights_reach_their_least_squares_solutions():
    rng = np.random.default_rng(0)
    inputs, kept = rng.normal(size=(60, 6)), rng.random((6, 4)) < 0.6
    outputs, start = inputs @ rng.normal(size=(6, 4)), rng.normal(size=(6, 4))

    @quick_jit
    def fit(lower, weights_kept, grads_kept):
        return train(
            ja.adaptive_mirror_descent(0.02),
            lambda w: grads_kept * (inputs.T @ (inputs @ w - outputs)),
            start,
            1500,
            lambda w: weights_kept * jnp.maximum(w, lower),
        )

    def solution(rest):
        free = [np.linalg.pinv(inputs * k) @ y for k, y in zip(kept.T, rest.T, strict=True)]
        return np.transpose(free)

    everything, frozen = np.ones_like(kept), ~kept * start
    positive = np.transpose([nnls(inputs, y)[0] for y in outputs.T])
    np.testing.assert_allclose(fit(0.0, everything, everything), positive, atol=0.01)
    np.testing.assert_allclose(fit(-np.inf, kept, everything), solution(outputs), atol=0.01)
    masked = fit(-np.inf, everything, kept)
    np.testing.assert_allclose(masked, frozen + solution(outputs - inputs @ frozen), atol=0.01)
    np.testing.assert_array_equal(masked[~kept], start[~kept])


def test_the_wide_copy_of_narrow_parameters_follows_a_clip():
    optimizer = ja.adaptive_mirror_descent(0.02, metric="diagonal")
    target, start = jnp.array([2, -2, 0.25], jnp.bfloat16), jnp.zeros(3, jnp.bfloat16)

    fitted = train(optimizer, lambda x: x - target, start, 500, lambda x: jnp.clip(x, -0.5, 0.5))

    np.testing.assert_allclose(np.float32(fitted), [0.5, -0.5, 0.25], atol=0.02)


def test_a_steady_gradient_moves_each_entry_by_about_the_rate():
    rng = np.random.default_rng(0)
    dense, sparse = np.outer(*rng.normal(size=(2, 12))), np.outer(np.arange(300) == 7, np.ones(2))
    grads = [np.broadcast_to(grad, (200, *grad.shape)) for grad in (dense, sparse)]

    paths, _ = replay(ja.adaptive_mirror_descent(1.0), [1 + 0 * dense, 1 + 0 * sparse], grads)

    dense_step, sparse_step = (path[-1] - path[-2] for path in paths)
    assert 1 < np.sqrt(np.mean(dense_step**2)) < 2
    np.testing.assert_allclose(sparse_step[7], -2, rtol=1e-3)


def test_a_derivative_through_the_kronecker_metric_is_refused():
    optimizer = ja.adaptive_mirror_descent(0.1)

    with pytest.raises(TypeError, match="metric='diagonal'"):
        jax.grad(lambda x: optimizer.update(x, optimizer.init(x), x)[0].sum())(jnp.ones(2))


def test_a_simplex_weight_that_underflowed_long_ago_comes_back_at_once():
    grads = np.repeat([[0.0, 1], [1, 0]], [400, 20], axis=0).astype(np.float32)
    optimizer = ja.accelerated_mirror_descent(1.0, ja.geometry.Simplex())

    _, iterates = replay(optimizer, np.float32([0.5, 0.5]), grads)

    # The iterate weights step k in proportion to k.
    np.testing.assert_allclose(iterates[-1, 1], 1 - 400 * 401 / (420 * 421), rtol=0.06)
