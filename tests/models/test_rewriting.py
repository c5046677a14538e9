from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from jax import lax
from scipy import special

from jax_accel.models.interpreter import operations
from jax_accel.models.rewriting import rewritten
from tests.problems import both_dtypes

pytestmark = [
    pytest.mark.parametrize("backend", ["cpu"], indirect=True),
    pytest.mark.usefixtures("backend"),
]


def primitives(fun, x):
    return {step.primitive.name for step in operations(jax.make_jaxpr(fun)(x).jaxpr)}


def test_reductions_agree_with_numpy():
    @given(st.data(), st.lists(st.integers(1, 12), min_size=1, max_size=3))
    def check(data, shape):
        axes = tuple(data.draw(st.sets(st.integers(0, len(shape) - 1), min_size=1)))
        name = data.draw(st.sampled_from(["sum", "max", "min"]))
        x = np.random.default_rng(0).normal(size=shape)
        x.flat[0] = data.draw(st.sampled_from([0, np.nan, np.inf]))

        actual = jax.jit(rewritten(lambda x: getattr(jnp, name)(x, axes)))(x)

        np.testing.assert_allclose(actual, getattr(np, name)(x, axes), atol=1e-13, strict=True)

    check()


def test_a_gradient_keeps_its_custom_rule_and_loses_its_short_reductions():
    doubled = jax.custom_jvp(lambda x: x)
    doubled.defjvps(lambda tangent, *_: 2 * tangent)
    points = np.random.default_rng(0).normal(size=(50, 3))

    def fun(x):
        return jnp.sum(jax.nn.logsumexp(doubled(x) - points, axis=1))

    gradient, x = rewritten(jax.grad(fun)), jnp.arange(3.0)

    np.testing.assert_allclose(jax.jit(gradient)(x), 2 * jax.nn.softmax(x - points).sum(0))
    steps = operations(jax.make_jaxpr(gradient)(x).jaxpr)
    reduced = {step.invars[0].aval.shape for step in steps if "reduce" in step.primitive.name}
    assert (50,) in reduced
    assert (50, 3) not in reduced


def test_loops_branches_and_solves_keep_their_results():
    points = np.random.default_rng(0).normal(size=(20, 3))

    def fun(x):
        kernel = jnp.exp(-jnp.sum(((points[:, None] - points) * x) ** 2, axis=-1))
        weights = jnp.linalg.solve(kernel + jnp.eye(20), points[:, 0])
        total = jax.lax.scan(lambda s, w: (s / 2 + w, None), 0.0, weights)[0]
        return jax.lax.cond(x[0] > 0, jnp.sin, jnp.cos, total)

    gradient, x = rewritten(jax.grad(fun)), jnp.ones(3)

    np.testing.assert_allclose(jax.jit(gradient)(x), jax.jit(jax.grad(fun))(x), rtol=1e-10)
    steps = operations(jax.make_jaxpr(gradient)(x).jaxpr)
    summed = {step.invars[0].aval.shape for step in steps if step.primitive.name == "reduce_sum"}
    assert (20, 20, 3) not in summed


def test_a_checkpoint_is_kept():
    gradient, x = jax.grad(jax.checkpoint(lambda x: jnp.sin(x).sum(1).prod())), jnp.ones((20, 3))

    assert str(jax.make_jaxpr(rewritten(gradient))(x)) == str(jax.make_jaxpr(gradient)(x))


@pytest.mark.parametrize(("name", "lowest"), [("log", 0), ("log1p", -1)])
def test_logarithms_are_right_to_the_last_digits_and_at_the_edges(name, lowest):
    rng, fun = np.random.default_rng(0), rewritten(getattr(jnp, name))
    small = rng.normal(size=10_000) * 10 ** rng.uniform(-18, -1, 10_000)
    edges = [lowest, lowest - 1, -np.inf, np.inf, np.nan, 1.79e308, 2.3e-308, 2**0.5, 2**0.5 - 1]
    wide = np.exp(rng.uniform(-700, 709, 10_000))
    x = np.concatenate([edges, wide, lowest + 1 + small, rng.uniform(lowest, 4, 10_000)])

    with np.errstate(all="ignore"):
        expected = getattr(np, name)(x)

    np.testing.assert_allclose(jax.jit(fun)(x), expected, rtol=3 * np.finfo(float).eps)
    assert name not in primitives(fun, x)
    x = x[-100:]
    np.testing.assert_allclose(jax.jit(jax.jacfwd(fun))(x), np.diag(1 / (x - lowest)), rtol=1e-14)


@pytest.mark.parametrize(
    ("name", "truth", "ulps"),
    [
        ("exp", np.exp, 3),
        ("expm1", np.expm1, 4),
        ("logistic", special.expit, 3),
        ("cosh", np.cosh, 5),
        ("sinh", np.sinh, 6),
    ],
)
def test_exponentials_are_right_to_the_last_digits_and_at_the_edges(name, truth, ulps):
    rng, fun = np.random.default_rng(0), rewritten(getattr(lax, name))
    edges = np.array([0, 708, 709.5, 709.79, 710.4, 711, 2000, 1e300, np.inf, np.nan])
    wide = rng.normal(size=9000) * 10 ** rng.uniform(-20, 2, 9000)
    x = np.concatenate([edges, -edges, wide, rng.uniform(-3, 3, 9000)]).reshape(-1, 4)

    with np.errstate(over="ignore"):
        expected = truth(x)

    limits = np.finfo(float)
    np.testing.assert_allclose(jax.jit(fun)(x), expected, ulps * limits.eps, limits.tiny)
    assert name not in primitives(fun, x)


@both_dtypes
@pytest.mark.parametrize(
    ("name", "truth"),
    [
        ("lgamma", special.gammaln),
        ("digamma", special.digamma),
        ("polygamma", partial(special.polygamma, 1)),
    ],
)
def test_gamma_functions_agree_with_scipy(name, truth, dtype):
    rng = np.random.default_rng(0)
    fun = rewritten(jax.vmap(jax.grad(lax.digamma)) if name == "polygamma" else getattr(lax, name))
    # Near a pole, SciPy's own digamma loses digits.
    negative = rng.uniform(0.1, 0.9, 3000) - rng.integers(1, 30, 3000)
    x = dtype([*rng.uniform(0, 12, 3000), *10 ** rng.uniform(-15, 30, 3000), *negative])

    tolerance = 32 * np.finfo(dtype).eps
    np.testing.assert_allclose(jax.jit(fun)(x), truth(np.float64(x)), tolerance, tolerance)
    assert not np.isfinite(jax.jit(fun)(np.resize(dtype([0, -1, -7, np.nan]), x.size))).any()
    assert name not in primitives(fun, x)


@both_dtypes
@pytest.mark.parametrize("exponent", [-2.5, -1.0, 0.5, 1.0, 1.5, 4.0, 1.2])
def test_whole_and_half_powers_and_their_slopes_need_no_general_power(exponent, dtype):
    x = dtype([-2, 0, np.inf, np.nan, *np.geomspace(1e-6, 1e6, 30)])
    fun = rewritten(lambda x: jax.jvp(lambda x: x**exponent, (x,), (jnp.ones_like(x),)))

    with np.errstate(all="ignore"):
        expected = x**exponent, exponent * x ** (dtype(exponent) - 1)

    np.testing.assert_allclose(jax.jit(fun)(x), expected, 4 * np.finfo(dtype).eps)
    assert ("pow" in primitives(fun, x)) == (exponent == 1.2)


@both_dtypes
def test_general_powers_are_right_to_the_last_digits(dtype):
    rng, limits = np.random.default_rng(0), np.finfo(dtype)
    y = dtype(rng.uniform(-4, 4, 20_000))
    x = dtype(2 ** (rng.uniform(-1, 1, y.size) * (limits.maxexp - 9) / np.maximum(abs(y), 1)))
    x[0], y[0] = 0, 0.3
    fun = jax.jit(lambda x, y: rewritten(lambda x: lax.pow(x, y))(x))

    np.testing.assert_allclose(fun(x, y), np.longdouble(x) ** y, 6 * limits.eps)
    assert (fun(x, y) != lax.pow(x, y)).any()
    odd = (
        (-2, 3),
        (-2, 0.3),
        (0, 0),
        (0, -1),
        (np.inf, 0.3),
        (1, np.nan),
        (limits.max, 1.1),
        (1.3, 99),
    )
    for x[0], y[0] in odd:
        np.testing.assert_array_equal(fun(x, y), lax.pow(x, y))


@both_dtypes
@pytest.mark.parametrize("name", ["sin", "cos"])
def test_waves_are_right_to_the_last_digits_near_their_zeros_and_far_out(name, dtype):
    rng, limits, exact = np.random.default_rng(0), np.finfo(dtype), getattr(lax, name)
    reach = 2.0 ** (limits.nmant // 2)
    wide = rng.choice([-1, 1], 9000) * np.geomspace(1e-20, reach, 9000)
    x = dtype([0, np.nan, *wide, *rng.uniform(-9, 9, 9000), *np.arange(-999, 999) * np.pi / 2])
    fun = jax.jit(rewritten(exact))

    np.testing.assert_allclose(fun(x), getattr(np, name)(np.longdouble(x)), 3 * limits.eps)
    assert (fun(x) != exact(x))[2:].any()
    for x[0] in (1e30, -4 * reach, np.inf):
        np.testing.assert_array_equal(fun(x), exact(x))


@both_dtypes
def test_waves_peak_at_exactly_one(dtype):
    tiny = dtype([0, *np.geomspace(1e-20, np.finfo(dtype).eps ** 0.5 / 2, 99)])

    np.testing.assert_array_equal(jax.jit(rewritten(lax.cos))(tiny), 1)
    np.testing.assert_array_equal(jax.jit(rewritten(lax.sin))(tiny - dtype(np.pi / 2)), -1)


def test_an_empty_array_reduces_to_its_initial_value():
    assert rewritten(partial(jnp.max, initial=2.0))(jnp.zeros((0, 3))) == 2


@pytest.mark.parametrize("subscripts", ["i,ij->j", "j,ij->i"])
def test_a_large_matrix_comes_first_in_its_product_with_a_vector(subscripts):
    matrix = np.random.default_rng(0).normal(size=(400, 400))
    axes = ((0,), (int(subscripts[0] == "j"),)), ((), ())
    fun = rewritten(lambda x: lax.dot_general(x, matrix, axes))

    np.testing.assert_allclose(fun(matrix[0]), np.einsum(subscripts, matrix[0], matrix), atol=1e-12)
    [product] = operations(jax.make_jaxpr(fun)(matrix[0]).jaxpr)
    assert product.invars[0].aval.ndim == 2


def test_an_exponent_may_be_a_closed_over_array_or_traced():
    x, exponent = np.arange(1.0, 21), jnp.asarray(2.5)

    def slopes(exponent):
        return rewritten(jax.grad(lambda x: jnp.sum(x**exponent)))(x)

    np.testing.assert_allclose(jax.jit(lambda: slopes(exponent))(), 2.5 * x**1.5, rtol=1e-14)
    np.testing.assert_allclose(jax.jit(slopes)(exponent), 2.5 * x**1.5, rtol=1e-14)


@pytest.mark.parametrize(
    ("layout", "signal", "kernel", "strides", "padding", "shifted"),
    [
        (("NCH", "OIH", "NCH"), (3, 1, 90), (1, 1, 23), (1,), [(22, -4)], True),
        (("WHNC", "HWIO", "NHWC"), (20, 15, 2, 1), (4, 7, 1, 1), (1, 1), "SAME", True),
        (("NCH", "OIH", "NCH"), (1, 1, 90), (1, 1, 23), (2,), "VALID", False),
        (("NCH", "OIH", "NCH"), (1, 2, 90), (2, 2, 23), (1,), "VALID", False),
    ],
)
def test_a_filter_and_its_transpose_agree_with_xla(
    layout, signal, kernel, strides, padding, shifted
):
    x, weights = (np.random.default_rng(0).normal(size=shape) for shape in (signal, kernel))

    @jax.value_and_grad
    def exact(x):
        blurred = lax.conv_general_dilated(x, weights, strides, padding, dimension_numbers=layout)
        return jnp.sum(jnp.sin(blurred) * np.linspace(0, 1, blurred.size).reshape(blurred.shape))

    for actual, expected in zip(jax.jit(rewritten(exact))(x), jax.jit(exact)(x), strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-12, atol=1e-12)
    assert ("conv_general_dilated" not in primitives(rewritten(exact), x)) == shifted


def test_a_filter_along_a_sharded_axis_is_left_to_xla():
    mesh = jax.make_mesh((2,), ("i",), (jax.sharding.AxisType.Auto,), devices=jax.devices("cpu"))
    x = jax.device_put(np.ones(200), jax.NamedSharding(mesh, jax.P("i")))
    fun = jax.jit(rewritten(lambda x: jnp.convolve(x, np.ones(21), "same")))

    assert "all-gather" not in fun.lower(x).compile().as_text()


def test_a_grid_that_is_built_in_a_scan_keeps_its_gradient_under_vmap():
    @jax.grad
    def exact(x):
        def advance(grid, rate):
            return jnp.exp(-rate * grid) + jnp.roll(grid, 1, 0) / 2, None

        return jnp.sum(lax.scan(advance, x.reshape(40, 30), np.arange(3.0))[0] ** 2)

    x = np.random.default_rng(0).random((2, 1200))

    actual = jax.jit(jax.vmap(rewritten(exact)))(x)

    np.testing.assert_allclose(actual, jax.jit(jax.vmap(exact))(x), atol=1e-13)
    assert "exp" not in primitives(rewritten(exact), x[0])
