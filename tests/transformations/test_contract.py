"""What optax's wrappers and the frameworks ask of a transformation, for each of ours.

Every setting must reproduce the bare loop, which is itself checked against least squares.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

import chex
import equinox as eqx
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import orbax.checkpoint as ocp
import pytest
from flax.training.train_state import TrainState

import jax_accel as ja
from jax_accel import methods
from tests.transformations.loops import quick_jit


class Case(NamedTuple):
    name: str
    make: Callable  # learning rate -> transformation
    state: str


def fixed_step(learning_rate):
    return ja.to_optax(methods.nesterov(learning_rate))


def cubic(learning_rate):
    return ja.to_optax(methods.descent(3))


MIRROR = Case("mirror", ja.accelerated_mirror_descent, "MirrorDescentState")
KRONECKER = Case("kronecker", ja.adaptive_mirror_descent, "AdaptiveState")
DIAGONAL = Case("diagonal", partial(ja.adaptive_mirror_descent, metric="diagonal"), "AdaptiveState")
FIXED = Case("fixed", fixed_step, "MethodState")
CUBIC = Case("cubic", cubic, "MethodState")
# To a wrapper, the two others are simpler forms of these.
MAIN = [MIRROR, KRONECKER, CUBIC]
CASES = [*MAIN, DIAGONAL, FIXED]
RATE, STEPS = 0.25, 4

_rng = np.random.default_rng(0)
INPUTS, TARGETS = _rng.normal(size=(2, 12, 2))
BATCH = {"inputs": INPUTS, "targets": TARGETS}
START = {"bias": _rng.normal(size=2), "kernel": _rng.normal(size=(2, 2))}


def over(cases):
    return pytest.mark.parametrize("case", cases, ids=lambda case: case.name)


def loss(params, inputs, targets):
    return jnp.mean((inputs @ params["kernel"] + params["bias"] - targets) ** 2)


def stepper(optimizer, fun=loss):
    """A compiled step that passes all of optax's extras, and one that nobody knows."""

    @quick_jit
    def step(params, state, batch):
        value, grads = jax.value_and_grad(fun)(params, **batch)
        extra = {"value": value, "grad": grads, "value_fn": fun, "unknown": 1}
        updates, state = optimizer.update(grads, state, params=params, **extra, **batch)
        return optax.apply_updates(params, updates), state

    return step


def run(step, params, state, batches=(BATCH,) * STEPS):
    for batch in batches:
        params, state = step(params, state, batch)
    return params, state


@cache
def bare(case):
    optimizer = case.make(RATE)
    return stepper(optimizer), optimizer.init(START)


def assert_matches_bare(case, params, averaged):
    step, state = bare(case)
    expected, state = run(step, START, state)
    expected = jax.tree.leaves((expected, ja.eval_params(state, expected)))
    chex.assert_trees_all_close(jax.tree.leaves((params, averaged)), expected, atol=1e-9)


@over(CASES)
def test_bare_loop_solves_least_squares(case):
    step, state = bare(case)
    solution = np.linalg.lstsq(np.c_[INPUTS, np.ones(12)], TARGETS)[0]

    params, state = run(step, START, state, [BATCH] * 2000)

    expected = {"kernel": solution[:2], "bias": solution[2]}
    chex.assert_trees_all_close(ja.eval_params(state, params), expected, atol=1e-3)


@over(MAIN)
def test_nested_wrappers_change_nothing_and_skip_a_nan_batch(case):
    inner = optax.inject_hyperparams(case.make)(learning_rate=RATE)
    optimizer = optax.apply_if_finite(optax.chain(optax.clip_by_global_norm(1e3), inner), 2)
    batches = [BATCH, {**BATCH, "targets": TARGETS * np.nan}, *[BATCH] * (STEPS - 1)]

    params, state = run(stepper(optimizer), START, optimizer.init(START), batches)

    assert_matches_bare(case, params, ja.eval_params(state, params))
    assert type(optax.tree.get(state, case.state)).__name__ == case.state


@over(MAIN)
def test_multisteps_on_half_batches_equals_whole_batches(case):
    optimizer = optax.MultiSteps(case.make(RATE), 2, accumulator_dtype=np.float64)

    @quick_jit
    def step(params, state, rows):
        grads = jax.grad(loss)(params, jnp.asarray(INPUTS)[rows], jnp.asarray(TARGETS)[rows])
        updates, state = optimizer.update(grads, state, params, value_fn=loss, **BATCH)
        return optax.apply_updates(params, updates), state

    # One half batch more is only accumulated.
    halves = np.resize(np.arange(12), (2 * STEPS + 1, 6))
    params, state = run(step, START, optimizer.init(START), halves)

    assert_matches_bare(case, params, ja.eval_params(state, params))


@over(MAIN)
def test_masked_inside_a_partition_trains_only_its_own_leaves(case):
    ours = optax.masked(case.make(RATE), lambda p: {name: name == "ours" for name in p})
    labels = {"ours": "ours", "idle": "ours", "other": "other"}
    optimizer = optax.partition({"ours": ours, "other": optax.sgd(0.5)}, labels)
    start = {"ours": START, "idle": np.ones(2), "other": {"w": np.ones(3)}}

    def fun(params, inputs, targets, others):
        other = jax.tree.leaves(params["other"]) or [others]
        return loss(params["ours"], inputs, targets) + jnp.sum(other[0] ** 2) / 2

    step, params, state = stepper(optimizer, fun), start, optimizer.init(start)
    for _ in range(STEPS):
        params, state = step(params, state, {**BATCH, "others": params["other"]["w"]})

    averaged = ja.eval_params(state, params)
    assert_matches_bare(case, params["ours"], averaged["ours"])
    np.testing.assert_array_equal(averaged["idle"], 1)
    np.testing.assert_array_equal(averaged["other"]["w"], 0.5**STEPS)


@over([MIRROR, DIAGONAL])
def test_a_schedule_counts_from_zero_as_under_inject_hyperparams(case):
    schedule = optax.linear_schedule(0.0, RATE, 2)
    ends = []
    for optimizer in case.make(schedule), optax.inject_hyperparams(case.make)(schedule):
        step = stepper(optimizer)
        params, state = step(START, optimizer.init(START), BATCH)
        chex.assert_trees_all_close(params, START, atol=1e-15)
        ends.append(run(step, params, state)[0])

    chex.assert_trees_all_close(*ends, atol=1e-9)
    assert loss(ends[0], **BATCH) < loss(START, **BATCH)


@over([MIRROR, KRONECKER, FIXED])
def test_linen_train_state(case):
    model = nn.Dense(2)

    @quick_jit
    def step(train):
        def fun(params):
            return jnp.mean((train.apply_fn({"params": params}, INPUTS) - TARGETS) ** 2)

        return train.apply_gradients(grads=jax.grad(fun)(train.params))

    train = TrainState.create(apply_fn=model.apply, params=START, tx=case.make(RATE))
    for _ in range(STEPS):
        train = step(train)

    assert_matches_bare(case, train.params, ja.eval_params(train.opt_state, train.params))


@over(MAIN)
def test_nnx_optimizer(case):
    # The NNX of flax 0.12.12 cannot be imported with jax 0.12.2.
    nnx = pytest.importorskip("flax.nnx", exc_type=ImportError)
    inits = {f"{name}_init": lambda *_, x=x: jnp.asarray(x) for name, x in START.items()}
    model = nnx.Linear(2, 2, rngs=nnx.Rngs(0), **inits)
    optimizer, graph = nnx.Optimizer(model, case.make(RATE), wrt=nnx.Param), nnx.graphdef(model)

    def fun(model):
        return jnp.mean((model(INPUTS) - TARGETS) ** 2)

    @nnx.jit
    def step(model, optimizer):
        value, grads = nnx.value_and_grad(fun)(model)
        optimizer.update(model, grads, value=value, value_fn=lambda p: fun(nnx.merge(graph, p)))

    for _ in range(STEPS):
        step(model, optimizer)

    averaged = nnx.merge(graph, ja.eval_params(optimizer.opt_state, nnx.state(model)))
    assert_matches_bare(case, nnx.state(model), nnx.state(averaged))


class Affine(eqx.Module):
    bias: jax.Array
    kernel: jax.Array
    activation: Callable

    def __call__(self, inputs):
        return self.activation(inputs @ self.kernel + self.bias)


@over(MAIN)
def test_equinox_module(case):
    model, optimizer = Affine(**START, activation=jnp.positive), case.make(RATE)

    def fun(params, static):
        return jnp.mean((eqx.combine(params, static)(INPUTS) - TARGETS) ** 2)

    @eqx.filter_jit
    def step(model, state):
        params, static = eqx.partition(model, eqx.is_array)
        grads = jax.grad(fun)(params, static)
        updates, state = optimizer.update(grads, state, params, value_fn=fun, static=static)
        return eqx.apply_updates(model, updates), state

    state = optimizer.init(eqx.filter(model, eqx.is_array))
    for _ in range(STEPS):
        model, state = step(model, state)

    averaged = ja.eval_params(state, model)
    assert averaged.activation is jnp.positive
    assert_matches_bare(case, *eqx.filter((model, averaged), eqx.is_array))


@over(CASES)
def test_orbax_checkpoint_resumes_bit_for_bit(case, tmp_path):
    step, fresh = bare(case)
    saved = run(step, START, fresh, [BATCH] * 2)

    with ocp.StandardCheckpointer() as checkpointer:
        checkpointer.save(tmp_path / "step", saved)
        restored = checkpointer.restore(tmp_path / "step", optax.tree.zeros_like(saved))

    chex.assert_trees_all_equal(run(step, *restored), run(step, *saved))


@over(CASES)
def test_a_donated_bfloat16_loop_traces_once_and_adds_up_steps_below_its_precision(case):
    optimizer, traces = case.make(0.002), []

    def fun(params):
        return sum(jnp.sum((x - 8.5) ** 2) for x in jax.tree.leaves(params)) / 2

    @partial(quick_jit, donate_argnums=(0, 1))
    def step(params, state):
        traces.append(None)
        value, grads = jax.value_and_grad(fun)(params)
        updates, state = optimizer.update(grads, state, params, value=value, value_fn=fun)
        chex.assert_trees_all_equal_dtypes(updates, grads)
        return optax.apply_updates(params, updates), state

    # Near 8, bfloat16 has a spacing of 1/16.
    params = {"narrow": jnp.full((2, 2), 8, jnp.bfloat16), "wide": jnp.full((), 8, jnp.float32)}
    state = optimizer.init(params)
    for _ in range(1500):
        params, state = step(params, state)

    averaged = ja.eval_params(state, params)
    assert len(traces) == 1
    assert jnp.bfloat16 not in {x.dtype.type for x in jax.tree.leaves(state)}
    chex.assert_trees_all_equal_dtypes(averaged, params)
    np.testing.assert_allclose(averaged["narrow"].astype(float), 8.5, atol=1 / 16)


@over(CASES)
@pytest.mark.parametrize(
    "params",
    [(1.0, np.ones(2, np.float32)), (np.ones((2, 2), np.complex64), np.ones(0, np.float16))],
    ids=["weak", "complex"],
)
def test_state_keeps_its_types_from_init_on(case, params):
    optimizer = case.make(np.float64(RATE))

    def fun(params):
        return optax.tree.norm(params, squared=True)

    def states(params):
        state = optimizer.init(params)
        return state, optimizer.update(params, state, params, value_fn=fun)[1]

    before, after = jax.tree.map(
        lambda x: (x.shape, x.dtype, x.weak_type), jax.eval_shape(states, params)
    )

    assert before == after


@over(CASES)
@pytest.mark.parametrize("scale", [0, 1e150, 1e307, np.nan])
def test_no_gradient_makes_the_parameters_non_finite(case, scale):
    step, state = bare(case)
    strange = {"inputs": INPUTS * min(scale, 1), "targets": TARGETS * scale}

    params, state = run(step, START, state, [BATCH, *[strange] * 40, BATCH])

    chex.assert_tree_all_finite((params, ja.eval_params(state, params)))


@over([MIRROR, DIAGONAL, KRONECKER])
def test_tree_map_params_finds_the_parts_to_shard_like_the_parameters(case):
    optimizer = case.make(RATE)
    shapes = jax.eval_shape(optimizer.init, START)

    marked = optax.tree_map_params(optimizer, lambda _: "parameter", shapes)

    assert "parameter" in jax.tree.leaves(marked)
