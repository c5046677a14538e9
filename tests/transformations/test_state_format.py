"""Users keep these states in checkpoints. Changing one needs a migration and a new format."""

import json
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import serialization

import jax_accel as ja
from jax_accel import methods

OPTIMIZERS = {
    "mirror descent": ja.accelerated_mirror_descent(0.1),
    "mirror descent on the simplex": ja.accelerated_mirror_descent(0.1, ja.geometry.Simplex()),
    "default": ja.to_optax(),
    "rate_matching": ja.to_optax(methods.rate_matching(3, 0.1)),
    "accelerated": ja.to_optax(methods.accelerated()),
    "descent": ja.to_optax(methods.descent(3)),
    "symplectic": ja.to_optax(methods.symplectic(2, 0.1)),
    "default with a penalty": ja.to_optax(penalty=ja.penalties.l1(1)),
    "accelerated in a box": ja.to_optax(methods.accelerated(3), ja.geometry.Box(0)),
    "mirror descent with a penalty": ja.accelerated_mirror_descent(0.1, None, ja.penalties.l1(1)),
    "naive": ja.to_optax(methods.naive(3, 0.1)),
}
ADAPTIVE = {
    "kronecker": ({}, jnp.float32),
    "diagonal": ({"metric": "diagonal"}, jnp.float32),
    "kronecker in bfloat16": ({}, jnp.bfloat16),
}


def describe(optimizer, params):
    state = jax.eval_shape(optimizer.init, params)
    leaves = jax.tree.leaves_with_path(state)
    return {jax.tree_util.keystr(path): f"{x.dtype}{list(x.shape)}" for path, x in leaves}


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_state_has_format_1(name):
    pinned = json.loads(Path(__file__).with_name("state_format_1.json").read_text())

    assert describe(OPTIMIZERS[name], {"w": jnp.ones(3, jnp.float32)}) == pinned[name]


def describe_adaptive(name):
    options, dtype = ADAPTIVE[name]
    shapes = {"bias": (3,), "kernel": (3, 3, 4, 8), "scalar": (), "table": (2000, 4)}
    params = {key: jax.ShapeDtypeStruct(shape, dtype) for key, shape in shapes.items()}
    return describe(ja.adaptive_mirror_descent(0.1, **options), params)


@pytest.mark.parametrize("name", ADAPTIVE)
def test_adaptive_state_has_format_1(name):
    pinned = json.loads(Path(__file__).with_name("adaptive_format_1.json").read_text())

    assert describe_adaptive(name) == pinned[name]


def test_a_checkpoint_of_0_1_0s_default_on_the_simplex_resumes_under_accelerated():
    saved = json.loads(Path(__file__).with_name("simplex_checkpoint_0.1.0.json").read_text())
    optimizer = ja.to_optax(methods.accelerated(), ja.geometry.Simplex())
    params = jnp.array(saved["params"], jnp.float32)

    def loss(w):
        return jnp.sum(jnp.array([1, 3, 9]) * (w - np.float32([0.6, 0.3, 0.2])) ** 2)

    blank = optimizer.init(params)
    state = serialization.from_state_dict(blank, saved["state"])
    state = jax.tree.map(lambda like, x: jnp.array(x, like.dtype), blank, state)
    updates, _ = optimizer.update(jax.grad(loss)(params), state, params, value_fn=loss)

    np.testing.assert_allclose(params + updates, saved["next"], rtol=1e-5)
