"""Users keep these states in checkpoints. Changing one needs a migration and a new format."""

import json
from pathlib import Path

import jax
import jax.numpy as jnp
import pytest

import jax_accel as ja
from jax_accel import methods

OPTIMIZERS = {
    "mirror descent": ja.accelerated_mirror_descent(0.1),
    "mirror descent on the simplex": ja.accelerated_mirror_descent(0.1, ja.geometry.Simplex()),
    "default": ja.to_optax(),
    "rate_matching": ja.to_optax(methods.rate_matching(3, 0.1)),
    "accelerated": ja.to_optax(methods.accelerated()),
    "descent": ja.to_optax(methods.descent(3)),
    "naive": ja.to_optax(methods.naive(3, 0.1)),
}


def describe(optimizer):
    state = jax.eval_shape(optimizer.init, {"w": jnp.ones(3, jnp.float32)})
    leaves = jax.tree.leaves_with_path(state)
    return {jax.tree_util.keystr(path): f"{x.dtype}{list(x.shape)}" for path, x in leaves}


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_state_has_format_1(name):
    pinned = json.loads(Path(__file__).with_name("state_format_1.json").read_text())

    assert describe(OPTIMIZERS[name]) == pinned[name]
