import math

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.extend.core import Var, jaxprs_in_params
from jax.sharding import AxisType, PartitionSpec

import jax_accel as ja
from jax_accel.models.cost import equations
from jax_accel.transformations import kronecker, layers
from tests.transformations.loops import quick_jit, replay

METRICS = pytest.mark.parametrize("metric", ["kronecker", "diagonal"])


def three_sequences(start, directions, rate, weight_decay=0.0, adapt=False):
    """The scheme as it is documented, with the default constants and an explicit weighted mean."""
    x, y, mirror, mirrors, history = start, start, start, [start], []
    for k, direction in enumerate(directions, 1):
        stride = rate * min(k / 20, 1)
        spread = np.mean(np.abs(mirror - y) ** 2) / (stride**2 * k / 9)
        momentum = np.clip(1 - spread, 0, 0.8) if adapt else 0.8
        mirror = mirror - stride * (direction + weight_decay * x)
        mirrors.append(mirror)
        y = np.average(mirrors, axis=0, weights=[math.comb(i + 3, 3) for i in range(k + 1)])
        x = mirror + momentum * (y - mirror)
        history.append((x, y))
    return np.swapaxes(history, 0, 1)


def test_diagonal_metric_follows_the_documented_scheme_and_decays_where_the_mask_says():
    rng = np.random.default_rng(0)
    start, grads, moment, directions = rng.normal(size=3), rng.normal(size=(40, 3)), 0, []
    for k, grad in enumerate(grads, 1):
        moment += max(0.05, 1 / k) * (grad**2 - moment)
        directions.append(grad / np.sqrt(moment))
    optimizer = ja.adaptive_mirror_descent(
        0.1, metric="diagonal", weight_decay=0.5, mask=lambda params: (True, False)
    )

    queries, iterates = replay(optimizer, (start, start), (grads, grads))

    for query, iterate, weight_decay in zip(queries, iterates, (0.5, 0), strict=True):
        expected = three_sequences(start, directions, 0.1, weight_decay)
        np.testing.assert_allclose((query, iterate), expected, atol=1e-6)


def test_kronecker_metric_matches_one_dense_rotation_of_a_complex_kernel_with_its_bias():
    rng = np.random.default_rng(0)
    # The gradient's mean carries the mirror point away, so the momentum takes many values.
    grads = rng.normal(size=(45, 4, 3)) + 1j * rng.normal(size=(45, 4, 3)) + 1
    rows, columns, mean, moment, basis, directions = 0, 0, 0, np.zeros(12), np.eye(12), []
    for k, grad in enumerate(grads, 1):
        unit = grad / np.linalg.norm(grad)
        rows, columns = rows + unit @ unit.conj().T, columns + unit.T @ unit.conj()
        if k <= 8 or k in (10, 12, 14, 16, 20, 24, 28, 32, 40):
            old, basis = basis, np.kron(np.linalg.eigh(rows)[1], np.linalg.eigh(columns)[1])
            moment = np.diag(basis.conj().T @ (old * moment) @ old.conj().T @ basis).real
        mean = 0.9 * mean + 0.1 * grad.ravel()
        moment = moment + max(0.05, 1 / k) * (np.abs(basis.conj().T @ grad.ravel()) ** 2 - moment)
        scale = np.sqrt(moment + 1e-8 * moment.mean()) * (moment / moment.mean() + 0.5) ** 0.25
        haste = np.clip(4 * np.abs(basis.conj().T @ mean) ** 2 / moment - 1, 0, 1.5)
        rotated = basis.conj().T @ (0.6 * mean + 0.4 * grad.ravel()) / scale
        direction = basis @ (rotated + haste * (basis.conj().T @ mean) / moment.mean() ** 0.5)
        directions.append(np.clip(direction.real, -2, 2) + 1j * np.clip(direction.imag, -2, 2))
    start = np.zeros((1, 3, 1, 3), complex), np.zeros(3, complex)

    actual = replay(ja.adaptive_mirror_descent(0.1), start, (grads[:, None, :3, None], grads[:, 3]))

    actual = [np.c_[kernel.reshape(45, 9), bias] for kernel, bias in actual]
    expected = three_sequences(np.zeros(12), directions, 0.1, adapt=True)
    np.testing.assert_allclose(actual, expected, atol=1e-6)


def test_a_bias_that_shares_its_kernels_factors_undoes_an_offset_in_the_inputs():
    rng = np.random.default_rng(0)
    inputs, solution = 30 + rng.normal(size=(300, 8, 3)), rng.normal(size=(3, 2))
    optimizer = ja.adaptive_mirror_descent(0.3)

    def fitted_bias(start):
        def loss(params, x):
            kernel, bias = jax.tree.leaves(params)
            return jnp.mean((x @ kernel + bias - (x @ solution + 5)) ** 2)

        def step(carry, x):
            updates, state = optimizer.update(jax.grad(loss)(carry[0], x), carry[1], carry[0])
            return (optax.apply_updates(carry[0], updates), state), None

        end = quick_jit(lambda p: jax.lax.scan(step, (p, optimizer.init(p)), inputs)[0])(start)
        return jax.tree.leaves(ja.eval_params(end[1], end[0]))[1]

    kernel, bias = np.zeros((3, 2)), np.zeros(2)
    np.testing.assert_allclose(fitted_bias([kernel, bias]), 5, atol=1)
    assert np.all(fitted_bias([[kernel], [bias]]) < 2)


def test_kronecker_metric_undoes_correlations_that_stall_the_diagonal_one():
    rng = np.random.default_rng(0)
    left, right = (
        np.geomspace(1, 0.03, n)[:, None] * np.linalg.qr(rng.normal(size=(n, n)))[0] for n in (6, 4)
    )
    solution, noise = rng.normal(size=(6, 4)), 1e-4 * rng.normal(size=(300, 6, 4))

    def error(metric):
        optimizer = ja.adaptive_mirror_descent(0.1, metric=metric)

        def step(carry, noise):
            w, state = carry
            grad = left.T @ (left @ (w - solution) @ right.T + noise) @ right
            updates, state = optimizer.update(grad, state, w)
            return (w + updates, state), None

        w, state = quick_jit(lambda w: jax.lax.scan(step, (w, optimizer.init(w)), noise)[0])(
            0 * solution
        )
        return np.linalg.norm(ja.eval_params(state, w) - solution)

    assert error("kronecker") < error("diagonal") / 10


@METRICS
def test_scale_outliers_and_zeros_in_float32(metric):
    rng = np.random.default_rng(0)
    plain = (1 + 0.3 * rng.normal(size=(300, 4, 3))).astype(np.float32)
    plain[:, 0] = 0  # a row of an embedding that no batch uses
    spiked, broken = plain.copy(), plain.copy()
    spiked[30] *= np.float32(1e38)
    broken[0, 1], broken[30, 2] = np.inf, np.nan
    lanes = np.stack([plain, 1e-12 * plain, 1e12 * plain, 1e30 * plain, spiked, broken, 0 * plain])
    optimizer = ja.adaptive_mirror_descent(0.01, metric=metric)
    mapped = optax.GradientTransformation(*map(jax.vmap, optimizer))

    def run(grads):
        def step(carry, grad):
            updates, state = mapped.update(grad, carry[1], carry[0])
            return (carry[0] + updates, state), updates

        start = jnp.zeros_like(grads[0])
        return jax.lax.scan(step, (start, mapped.init(start)), grads)[1]

    updates = np.asarray(quick_jit(run)(lanes.swapaxes(0, 1)))

    assert np.abs(updates).max() < 0.01 / math.sqrt(0.05)
    # At the end, every lane with a gradient moves downhill at the pace of the plain one.
    pace = updates[-50:, :, 1:].mean(axis=(0, 2, 3))
    assert np.all(pace[:-1] < -0.001)
    np.testing.assert_allclose(pace[[1, 2, 4, 5]], pace[0], rtol=0.05)
    np.testing.assert_array_equal(updates[:, -1], 0)
    assert np.abs(updates[:, 0, 0].sum(axis=0)).max() < 1e-4


@pytest.mark.parametrize(
    ("shape", "sizes"),
    [
        ((), []),
        ((1, 1), []),
        ((0, 3), []),
        ((100,), [100]),
        ((768,), []),
        ((1000, 2), [2]),
        ((50_000, 768), [768]),
        ((4096, 4096), []),
        ((512, 8, 64), [512, 512]),
        ((8, 64, 512), [512, 512]),
        ((3, 3, 64, 128), [576, 128]),
        ((3, 3, 512, 512), [9, 512, 512]),
    ],
)
def test_factors_follow_the_axes_of_usual_layers_and_stay_bounded(shape, sizes):
    optimizer, params = ja.adaptive_mirror_descent(0.1), jax.ShapeDtypeStruct(shape, np.float32)

    state = jax.eval_shape(optimizer.init, params)

    assert [len(factor.basis) for factor in state.factors] == sizes


@pytest.mark.parametrize(
    ("shapes", "sizes"),
    [
        ({"bias": (16,), "kernel": (3, 3, 4, 16)}, [37, 16]),
        ({"bias": (2, 3), "kernel": (5, 2, 3)}, [6, 6]),
        ({"bias": (16, 1, 1), "weight": (16, 4, 3, 3)}, [16, 37]),
        ({"bias": (4,), "kernel": (4, 4)}, [5, 4]),
        ({"bias": (4,), "weight": (4, 4)}, [4, 5]),
        ({"bias": (1,), "kernel": (4, 1)}, [5]),
        ({"bias": (4,), "kernel": (1, 4)}, [2, 4]),
        ({"bias": (4096,), "kernel": (1024, 4096)}, [1025]),
        ({"bias": (100,), "kernel": (4096, 100)}, [100, 100]),
        ({"b1": (3,), "b2": (2,), "w1": (5, 3), "w2": (3, 2)}, [6, 3, 4, 2]),
        ({"bias": (4,), "scale": (4,)}, [4, 4]),
        ({"other": (7,), "table": (3, 4)}, [7, 3, 4]),
    ],
)
def test_a_bias_is_one_more_input_of_its_kernel_and_gets_its_own_step_back(shapes, sizes):
    params = {name: jax.ShapeDtypeStruct(shape, np.float32) for name, shape in shapes.items()}
    leaves = [np.full(shape, i) + np.arange(shape[-1]) for i, shape in enumerate(shapes.values())]

    state = jax.eval_shape(ja.adaptive_mirror_descent(0.1).init, params)
    found = layers.find_layers(params, 1024)

    assert [len(factor.basis) for factor in state.factors] == sizes
    back = layers.split(found, [layer.join(leaves) for layer in found], leaves)
    chex.assert_trees_all_equal(jax.device_get(back), leaves)


def test_rotation_of_three_axes_with_one_too_long_for_a_factor():
    rng = np.random.default_rng(0)
    x, bases = rng.normal(size=(3, 5, 4)), [rng.normal(size=(n, n)) for n in (3, 4)]
    factors = tuple(kronecker.Factor(None, basis) for basis in bases)

    rotated = kronecker.to_eigenbasis(kronecker.fold(x.shape, 4), factors, x)

    np.testing.assert_allclose(rotated, np.einsum("ijk,ia,kb->ajb", x, *bases))


def test_parameters_on_an_explicit_mesh_take_the_same_step_and_stay_sharded():
    optimizer, grads = ja.adaptive_mirror_descent(0.1), np.array([[1.0, 2], [-3, 5]])
    left, s, right = np.linalg.svd(grads)

    mesh = jax.make_mesh((2,), ("d",), (AxisType.Explicit,), devices=jax.devices("cpu"))
    with jax.set_mesh(mesh):
        sharded = jax.device_put(grads, PartitionSpec("d"))
        updates = quick_jit(lambda g: optimizer.update(g, optimizer.init(g), g)[0])(sharded)

    # The first direction has the gradient's singular vectors.
    query, _ = three_sequences(
        grads, [left * 0.46 * (4 * s**2 / (s @ s) + 0.5) ** -0.25 @ right], 0.1
    )
    assert updates.sharding.is_equivalent_to(sharded.sharding, 2)
    np.testing.assert_allclose(updates, query[0] - grads, atol=1e-8)


def test_every_decomposition_depends_on_the_one_before():
    """Independent LAPACK calls can deadlock under `vmap` on a machine with few cores."""
    optimizer, params = ja.adaptive_mirror_descent(0.1), [np.ones((2, 3)), 1.0, np.ones(4)]
    jaxpr = jax.make_jaxpr(lambda p: optimizer.update(p, optimizer.init(p), p))(params).jaxpr
    (choice,) = (step for step in jaxpr.eqns if step.primitive.name in ("while", "cond"))
    refresh = max(jaxprs_in_params(choice.params), key=lambda inner: len(inner.eqns))

    waits, depths = {}, []
    for equation in refresh.eqns:
        depth = max((waits.get(v, 0) for v in equation.invars if isinstance(v, Var)), default=0)
        inner = equations(equation.params["jaxpr"].jaxpr) if "jaxpr" in equation.params else []
        if any(each.primitive.name == "eigh" for each, _ in inner):
            depths.append(depth := depth + 1)
        waits.update(dict.fromkeys(equation.outvars, depth))

    assert depths == [1, 2, 3]


def test_diagonal_update_needs_no_scratch_copy_of_the_parameters():
    optimizer = ja.adaptive_mirror_descent(0.1, metric="diagonal", weight_decay=0.1)
    params = jax.ShapeDtypeStruct((100_000,), np.float32)

    def step(params, state, grads):
        updates, state = optimizer.update(grads, state, params)
        return optax.apply_updates(params, updates), state

    lowered = quick_jit(step, donate_argnums=(0, 1)).lower(
        params, jax.eval_shape(optimizer.init, params), params
    )

    assert lowered.compile().memory_analysis().temp_size_in_bytes < params.size


def test_inject_hyperparams_with_structural_arguments_and_bfloat16():
    inject = optax.inject_hyperparams(ja.adaptive_mirror_descent, ("mask", "max_factor_size"))
    # In bfloat16, 0.999 is 1.
    optimizer = inject(0.1, decay=0.999, weight_decay=0.1, mask=lambda _: True, max_factor_size=1)

    queries, _ = replay(optimizer, jnp.ones(2, jnp.bfloat16), jnp.ones((30, 2), jnp.bfloat16))

    assert np.all(queries[-1] < 0.5)
    with pytest.raises(TypeError, match="static_args='max_factor_size'"):
        optax.inject_hyperparams(ja.adaptive_mirror_descent)(0.1, max_factor_size=8).init(1.0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"learning_rate": -1}, "learning_rate"),
        ({"metric": "full"}, "'kronecker' or 'diagonal'"),
        ({"weight_decay": -0.1}, "weight_decay"),
        ({"momentum": 1}, "momentum must be below 1"),
        ({"decay": 1.5}, "decay must be at most 1"),
        ({"warmup_steps": np.nan}, "warmup_steps"),
        ({"max_factor_size": 0}, "max_factor_size"),
        ({"metric": "diagonal", "max_factor_size": 8}, "has no factors"),
    ],
)
def test_bad_configuration_names_its_cause(options, message):
    with pytest.raises(ValueError, match=message):
        ja.adaptive_mirror_descent(**{"learning_rate": 0.1, **options})


def test_a_state_from_another_metric_is_refused():
    x = np.ones(2)
    state = ja.adaptive_mirror_descent(0.1, metric="diagonal").init(x)

    with pytest.raises(ValueError, match="another `metric`"):
        ja.adaptive_mirror_descent(0.1).update(x, state, x)
