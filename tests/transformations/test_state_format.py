"""Users keep these states in checkpoints. Changing one needs a migration and a new format."""

import json
from functools import partial
from pathlib import Path

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import orbax.checkpoint as ocp
import pytest
from flax import serialization

import jax_accel as ja
from jax_accel import methods
from jax_accel.loops.descent import Descent
from jax_accel.models.objective import Objective
from jax_accel.steps.plan import choose_plan, largest_plan
from jax_accel.steps.quasi_newton import QuasiNewtonStep
from tests.transformations.loops import quick_jit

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


def pinned(name):
    return json.loads(Path(__file__).with_name(f"{name}.json").read_text())


def describe(state):
    leaves = jax.tree.leaves_with_path(state)
    return {jax.tree_util.keystr(path): f"{x.dtype}{list(x.shape)}" for path, x in leaves}


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_state_has_format_1(name):
    state = jax.eval_shape(OPTIMIZERS[name].init, {"w": jnp.ones(3, jnp.float32)})

    assert describe(state) == pinned("state_format_1")[name]


def adaptive_state(name):
    options, dtype = ADAPTIVE[name]
    shapes = {"bias": (3,), "kernel": (3, 3, 4, 8), "scalar": (), "table": (2000, 4)}
    params = {key: jax.ShapeDtypeStruct(shape, dtype) for key, shape in shapes.items()}
    return jax.eval_shape(ja.adaptive_mirror_descent(0.1, **options).init, params)


@pytest.mark.parametrize("name", ADAPTIVE)
def test_adaptive_states_are_read_in_format_1(name):
    def restore(like):
        asked.append(describe(like))
        return like

    asked, fresh = [], adaptive_state(name)
    upgraded = jax.eval_shape(partial(ja.restore_format_1, restore), fresh)

    assert asked == [pinned("adaptive_format_1")[name]]
    assert upgraded == fresh


def test_the_diagonal_state_has_format_1():
    assert describe(adaptive_state("diagonal")) == pinned("adaptive_format_1")["diagonal"]


def test_the_kronecker_state_has_format_2():
    shapes = {"dense": {"bias": (3,), "kernel": (4, 3)}, "scale": (2,)}
    params = jax.tree.map(
        partial(jnp.ones, dtype=jnp.bfloat16), shapes, is_leaf=lambda x: isinstance(x, tuple)
    )

    assert describe(ja.adaptive_mirror_descent(0.1).init(params)) == pinned("kronecker_format_2")


def test_a_kronecker_checkpoint_of_0_2_0_keeps_its_iterate_and_metric_and_trains_on():
    saved = pinned("kronecker_checkpoint_0.2.0")
    saved = jax.tree.map(np.float32, saved, is_leaf=lambda x: isinstance(x, list))
    params, stored = saved["params"], saved["state"]["1"]
    optimizer = optax.chain(optax.clip(10), ja.adaptive_mirror_descent(0.1))

    def restore(like):
        state = serialization.from_state_dict(like, saved["state"])
        return jax.tree.map(lambda like, x: jnp.array(x, like.dtype), like, state)

    state = ja.restore_format_1(restore, optimizer.init(params))

    chex.assert_trees_all_close(ja.eval_params(state, params), saved["iterate"])
    squares, factors = state[1].moments.square["dense"], state[1].factors
    assert state[1].count == 25
    np.testing.assert_array_equal(squares["kernel"], stored["moments"]["dense"]["kernel"])
    assert squares["bias"].sum() == pytest.approx(stored["moments"]["dense"]["bias"].sum(), 1e-5)
    np.testing.assert_array_equal(factors[0].basis[:3, :3], stored["factors"]["1"]["basis"])
    chex.assert_trees_all_equal(*jax.device_get((factors[2]._asdict(), stored["factors"]["3"])))

    optimum = {"dense": {"bias": 1, "kernel": -1}, "scale": 2}
    update = quick_jit(optimizer.update)
    for _ in range(400):
        updates, state = update(optax.tree.sub(params, optimum), state, params)
        params = optax.apply_updates(params, updates)
    assert optax.tree.norm(optax.tree.sub(ja.eval_params(state, params), optimum)) < 0.05


@pytest.mark.parametrize("limit", [3, 4, 1024])
def test_layers_of_every_kind_open_from_orbax_in_format_1(limit, tmp_path):
    shapes = [(4, 3), (1, 4), (4, 1), (2, 2, 3), (3, 5)], [(3,), (4,), (1,), (2, 3), (3,)]
    params = [[np.ones(kernel), np.ones(bias)] for kernel, bias in zip(*shapes, strict=True)]
    optimizer = ja.adaptive_mirror_descent(0.1, max_factor_size=limit)
    # Leaves that are no siblings have the factors of format 1.
    apart = optimizer.init([[[kernel], [bias]] for kernel, bias in params])
    fresh = optimizer.init(params)
    old = fresh._replace(count=jnp.int32(7), moments=params, factors=apart.factors)

    with ocp.StandardCheckpointer() as checkpointer:
        checkpointer.save(tmp_path / "old", {"state": old, "epoch": 3})
        restore = partial(checkpointer.restore, tmp_path / "old")
        opened = ja.restore_format_1(restore, {"state": fresh, "epoch": 0})

    assert (opened["epoch"], opened["state"].count) == (3, 7)
    assert describe(opened["state"]) == describe(fresh)
    chex.assert_trees_all_close(opened["state"].moments.square, params)
    with pytest.raises(ValueError, match="restore_format_1"):
        optimizer.update(params, old, params)


def test_a_checkpoint_of_0_1_0s_default_on_the_simplex_resumes_under_accelerated():
    saved = pinned("simplex_checkpoint_0.1.0")
    optimizer = ja.to_optax(methods.accelerated(), ja.geometry.Simplex())
    params = jnp.array(saved["params"], jnp.float32)

    def loss(w):
        return jnp.sum(jnp.array([1, 3, 9]) * (w - np.float32([0.6, 0.3, 0.2])) ** 2)

    blank = optimizer.init(params)
    state = serialization.from_state_dict(blank, saved["state"])
    state = jax.tree.map(lambda like, x: jnp.array(x, like.dtype), blank, state)
    updates, _ = optimizer.update(jax.grad(loss)(params), state, params, value_fn=loss)

    np.testing.assert_allclose(params + updates, saved["next"], rtol=1e-5)


def test_a_state_with_more_pairs_than_the_default_keeps_resumes():
    """Before 0.7.0 the default filled its whole memory."""
    spectrum, plan = np.geomspace(1, 1e3, 80), largest_plan(80)._replace(price=1000)
    turn = np.linalg.qr(np.random.default_rng(0).normal(size=(80, 80)))[0]

    def loss(x):
        return spectrum @ (turn @ (x - 1)) ** 2

    def train(optimizer, params, state):
        for _ in range(30):
            updates, state = optimizer.update(jax.grad(loss)(params), state, params, value_fn=loss)
            params = optax.apply_updates(params, updates)
        return params, state

    old, start = ja.to_optax(Descent(QuasiNewtonStep(plan))), jnp.zeros(80)
    params, state = train(old, start, ja.to_optax().init(start))

    assert state.method.inner.pairs.live.sum() > choose_plan(Objective(loss, start)).memory
    assert np.abs(params - 1).max() > 0.01
    np.testing.assert_allclose(train(ja.to_optax(), params, state)[0], 1, 1e-10)


def test_a_partition_without_parameters_opens_from_an_abstract_template():
    ours = ja.adaptive_mirror_descent(0.1)
    optimizer, params = optax.partition({"all": ours, "none": ours}, "all"), [jnp.ones(2)]
    fresh = optimizer.init(params)

    opened = ja.restore_format_1(optax.tree.zeros_like, jax.eval_shape(lambda: fresh))

    chex.assert_trees_all_equal_shapes_and_dtypes(opened, fresh)
