"""Starts, arguments and objectives as people write them."""

import gc
import types
import weakref

import chex
import equinox as eqx
import flax.linen
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import sparse

import jax_accel as ja

rng = np.random.default_rng(0)
FEATURES, TARGETS = rng.normal(size=(20, 3)), rng.normal(size=20)


def bowl(x):
    return jnp.sum((x - 1) ** 2)


@pytest.mark.parametrize(
    "x0", [0, 0.0, np.int32(0), np.array(0), [0, 0], [0.5, 2], np.zeros(2, int)]
)
def test_numbers_of_any_kind_start_a_floating_point_solve(x0):
    result = ja.minimize(bowl, x0)

    assert result.success
    assert (result.x.dtype, result.x.shape) == (np.float64, np.shape(x0))
    np.testing.assert_allclose(result.x, 1, rtol=1e-14)


def test_a_mixed_tree_keeps_its_structure_and_dtypes_and_reports_its_own_aux():
    x0 = {
        "narrow": jnp.zeros(2, jnp.bfloat16),
        "single": (np.float32(0), None, jnp.zeros((0, 3), jnp.float32)),
        "complex": jnp.zeros((), jnp.complex64),
        "label": "kept",
    }

    def fun(p, wide, power, name):
        value = (
            bowl(3 * p["narrow"]) + (p[name][0] - wide) ** power + abs(p["complex"] - 1 - 2j) ** 2
        )
        return value, {"seen": p["narrow"], "count": 7}

    result = ja.minimize(fun, x0, (np.float64(0.1), 2, "single"), has_aux=True)

    assert result.success
    assert result.x.pop("label") == x0.pop("label")
    chex.assert_trees_all_equal_shapes_and_dtypes(result.x, x0)
    np.testing.assert_array_equal(result.x["narrow"], jnp.bfloat16(1 / 3))
    np.testing.assert_allclose(
        [result.x["single"][0], result.x["complex"]], [0.1, 1 + 2j], rtol=1e-6
    )
    np.testing.assert_array_equal(result.aux["seen"], result.x["narrow"].astype(np.float32))
    assert result.fun == pytest.approx(2 * (3 * float(jnp.bfloat16(1 / 3)) - 1) ** 2, rel=1e-3)


def test_equinox_and_flax_parameters_are_fitted_and_their_settings_kept():
    layers = [eqx.nn.Linear(3, 1, key=jax.random.key(0)), eqx.nn.Dropout(0.5, inference=True)]
    module = eqx.nn.Sequential([*layers, eqx.nn.Lambda(jnp.ravel)])
    dense = flax.linen.Dense(1, param_dtype=jnp.float64)

    def fun(both):
        outputs = jax.vmap(both[0])(FEATURES), dense.apply(both[1], FEATURES)
        return sum(jnp.sum((output[:, 0] - TARGETS) ** 2) for output in outputs)

    result = ja.minimize(fun, (module, dense.init(jax.random.key(0), FEATURES)))

    expected = np.linalg.lstsq(np.c_[FEATURES, np.ones(20)], TARGETS)[0][:3]
    assert result.success
    assert result.x[0].layers[1].p == 0.5
    np.testing.assert_allclose(result.x[0].layers[0].weight[0], expected, rtol=1e-10)
    np.testing.assert_allclose(result.x[1]["params"]["kernel"][:, 0], expected, rtol=1e-10)


@pytest.mark.thorough
def test_sparse_data_in_args():
    dense = rng.normal(size=(3000, 40)) * (rng.random((3000, 40)) < 0.1) * np.geomspace(1, 30, 40)
    targets = rng.normal(size=3000)

    result = ja.minimize(
        lambda w, a, b: jnp.sum((a @ w - b) ** 2),
        np.zeros(40),
        (sparse.BCOO.fromdense(dense), targets),
    )

    assert result.success
    np.testing.assert_allclose(result.x, np.linalg.lstsq(dense, targets)[0], atol=1e-12)


@jax.custom_vjp
def reverse_only_exp(x):
    return jnp.exp(x)


reverse_only_exp.defvjp(lambda x: (reverse_only_exp(x),) * 2, lambda y, g: (y * g,))


def on_host(x):
    return jax.pure_callback(
        np.exp, jax.ShapeDtypeStruct(x.shape, x.dtype), x, vmap_method="expand_dims"
    )


host_exp = jax.custom_vjp(on_host)
host_exp.defvjp(lambda x: (on_host(x),) * 2, lambda y, g: (y * g,))


def looped_exp(x):
    def add_term(carry):
        total, term, k = carry
        return total + term, term * x / k, k + 1

    start = 0 * x, 0 * x + 1, 1.0
    return jax.lax.while_loop(lambda carry: jnp.max(abs(carry[1])) > 1e-20, add_term, start)[0]


@pytest.mark.parametrize("exp", [reverse_only_exp, host_exp, looped_exp])
def test_objectives_that_lack_a_mode_of_differentiation(exp):
    def solve(rate):
        return ja.minimize(lambda x: jnp.sum(exp(x) - rate * x), jnp.zeros(2)).x

    x, pullback = jax.vjp(solve, jnp.array([2.0, 5]))

    np.testing.assert_allclose(x, np.log([2, 5]), rtol=1e-12)
    np.testing.assert_allclose(pullback(jnp.ones(2))[0], [1 / 2, 1 / 5], rtol=1e-8)


def test_new_data_does_not_trace_or_compile_again():
    traces = []

    def fun(x, center, ridge):
        traces.append(None)
        return jnp.sum((x - center) ** 2) + ridge * x @ x

    for center, ridge, rate in (1.0, 1.0, 0.1), (3.0, 0.5, 0.2):
        method = ja.methods.nesterov(rate)
        result = ja.minimize(
            fun, np.zeros(2), (np.full(2, center), ridge), method=method, tol=rate / 1e9
        )

        np.testing.assert_allclose(result.x, center / (1 + ridge), rtol=2e-10)
    assert len(traces) == 1


def _ask_for_programs(sizes):
    def misshapen(x):
        return x

    for size in sizes:
        with pytest.raises(ValueError, match="scalar"):
            ja.minimize(misshapen, np.zeros(size))


@pytest.mark.parametrize("use", [ja.minimize, lambda fun, x0: ja.Stepper(fun).init(x0)])
@pytest.mark.thorough
def test_an_old_solve_is_freed_once_32_others_have_been_asked_for(use):
    def fun(x):
        return x**2

    use(fun, 1.0)
    reference = weakref.ref(fun)
    del fun

    _ask_for_programs(range(1, 32))
    gc.collect()
    assert reference() is not None
    _ask_for_programs([32])
    gc.collect()
    assert reference() is None


def test_an_optax_step_is_forgotten_likewise(caplog):
    optimizer, x = ja.to_optax(ja.methods.nesterov(0.1)), jnp.ones(())
    state = optimizer.init(x)

    def compiles():
        caplog.clear()
        with jax.log_compiles():
            optimizer.update(x, state, x)
        return "Compiling" in caplog.text

    compiles()
    assert not compiles()
    _ask_for_programs(range(1, 33))
    assert compiles()


@pytest.mark.parametrize(
    ("options", "error", "cause"),
    [
        ({"fun": lambda x: x}, ValueError, r"must return a scalar, but returned shape \(2,\)"),
        ({"fun": lambda x: (x[0], x)}, TypeError, "has_aux=True"),
        ({"fun": lambda x: x[0] * 1j}, TypeError, "real floating-point"),
        ({"fun": lambda x: jnp.argmax(x)}, TypeError, "real floating-point"),
        ({"fun": 3}, TypeError, "fun must be a function"),
        ({"has_aux": True}, TypeError, "must return a pair"),
        ({"x0": {"a": None}}, ValueError, "no numbers"),
        ({"tol": -1.0}, ValueError, "tol must be"),
        ({"max_steps": -1}, ValueError, "max_steps must be"),
        ({"max_steps": 1.5}, TypeError, "max_steps must be a Python integer"),
        ({"max_steps": 10**9, "trace": True}, ValueError, "trace=False"),
        ({"method": "BFGS"}, TypeError, "jax_accel.methods"),
        ({"geometry": ja.geometry.Simplex}, TypeError, "must be an instance"),
        (
            {"method": ja.methods.descent(4), "geometry": ja.geometry.Simplex()},
            ValueError,
            "order 2",
        ),
        (
            {"method": ja.methods.rate_matching(3, 0.1), "geometry": ja.geometry.Euclidean()},
            ValueError,
            r"Power\(3\)",
        ),
        (
            {"method": ja.methods.descent(3, solver="dense"), "x0": np.zeros(10**6)},
            ValueError,
            "solver='krylov'",
        ),
    ],
)
def test_bad_input_names_its_cause(options, error, cause):
    with pytest.raises(error, match=cause):
        ja.minimize(**{"fun": bowl, "x0": np.zeros(2), **options})


@pytest.mark.thorough
def test_an_object_that_was_changed_in_place_is_read_again():
    def fun(x, data):
        return (x - data.center) ** 2

    data = types.SimpleNamespace(center=1.0)
    assert ja.minimize(fun, 0.0, data).x == 1
    data.center = 2.0
    assert ja.minimize(fun, 0.0, data).x == 2
