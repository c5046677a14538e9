from collections import Counter

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from scipy import special

from jax_accel.models.interpreter import operations
from jax_accel.models.substitution import substituted
from tests.problems import both_dtypes

pytestmark = [
    pytest.mark.parametrize("backend", ["cpu"], indirect=True),
    pytest.mark.usefixtures("backend"),
]


def counts(fun, x):
    return Counter(step.primitive.name for step in operations(jax.make_jaxpr(fun)(x).jaxpr))


@both_dtypes
def test_softplus_and_two_of_its_derivatives_are_right_far_out_and_at_zero(dtype):
    x = dtype([0, np.inf, -np.inf, np.nan, *np.linspace(-80, 80, 999)])
    fun = substituted(jax.nn.softplus)
    slope, wide = jax.grad(fun), np.float64(x)

    found = jax.jit(jax.vmap(lambda x: (fun(x), slope(x), jax.grad(slope)(x))))(x)

    with np.errstate(invalid="ignore"):
        truth = np.logaddexp(wide, 0), special.expit(wide), 1 / (2 + 2 * np.cosh(wide))
    truth[2][wide > -np.log(np.finfo(dtype).eps / 2)] = 0  # where the slope has rounded to 1
    # XLA's own log1p is off by this much.
    np.testing.assert_allclose(found[0], truth[0], 128 * np.finfo(dtype).eps)
    np.testing.assert_allclose(found[1:], truth[1:], 4 * np.finfo(dtype).eps)
    assert counts(jax.value_and_grad(fun), x[0])["exp"] == 1


@pytest.mark.parametrize("log1p", [jnp.log1p, lambda x: jnp.log(1 + x)])
def test_a_naive_softplus_has_no_curvature_where_a_square_would_overflow(log1p):
    x, fun = np.float32(np.linspace(-80, 80, 33)), substituted(lambda x: log1p(jnp.exp(x)))

    found = jax.jit(jax.vmap(jax.hessian(fun)))(x)

    np.testing.assert_allclose(found, 1 / (2 + 2 * np.cosh(np.float64(x))), atol=4e-7)


def test_log_add_exp_agrees_with_numpy_for_every_pair_of_edge_cases():
    x = np.array([0, 1e-9, -3, 800, np.inf, -np.inf, np.nan])
    fun = substituted(lambda x: jnp.logaddexp(x[:, None], x))

    with np.errstate(invalid="ignore"):
        np.testing.assert_allclose(jax.jit(fun)(x), np.logaddexp.outer(x, x), 1e-15)
    assert "max" not in counts(fun, x)


def test_custom_derivatives_are_kept():
    wrapped = jax.custom_jvp(lambda a, b: jnp.logaddexp(a, b))
    wrapped.defjvps(lambda tangent, *_: 7 * tangent, None)
    unrelated = jax.custom_jvp(lambda a, b: a.max() + b.max())
    unrelated.defjvps(lambda tangent, *_: 100 * tangent.sum(), None)

    def fun(x):
        return jnp.sum(wrapped(x, 0.0) + jax.nn.softplus(x)) + unrelated(x, jnp.ones(5))

    np.testing.assert_allclose(jax.grad(substituted(fun))(jnp.zeros(3)), 107.5)


@both_dtypes
@pytest.mark.parametrize(("axis", "reverse"), [(0, False), (1, True)])
def test_running_log_sums_are_right_over_any_range(axis, reverse, dtype):
    x = np.random.default_rng(0).normal(size=(1003, 5)) * [1, 1, 1, 1e4, 1]
    x[:, 1] += np.linspace(-3000, 3000, len(x))
    x[:40, 2] = x[500, 2] = -np.inf
    x[700, 4] = np.nan
    x = dtype(x)
    with np.errstate(invalid="ignore"):
        truth = np.logaddexp.accumulate(np.float64(x))
    if reverse:
        x, truth = x[::-1].T, truth[::-1].T
    fun = substituted(lambda x: lax.cumlogsumexp(x, axis, reverse))

    np.testing.assert_allclose(jax.jit(fun)(x), truth, *[8 * np.finfo(dtype).eps] * 2)
    assert "cumlogsumexp" not in counts(fun, x)


def test_derivatives_of_a_running_log_sum_are_those_of_its_softmaxes():
    x, weights = np.random.default_rng(0).normal(size=(2, 23))
    x[:2] = -np.inf
    fun = substituted(jax.jit(lambda x: lax.cumlogsumexp(x)[2:] @ weights[2:]))
    shares = special.softmax(np.where(np.tri(23), x, -np.inf)[2:], axis=1)
    gradient = weights[2:] @ shares

    found = jax.jit(lambda x: (jax.grad(fun)(x), jax.hessian(fun)(x)))(x)

    np.testing.assert_allclose(found[0], gradient, atol=1e-14)
    hessian = np.diag(gradient) - shares.T @ (weights[2:, None] * shares)
    np.testing.assert_allclose(found[1], hessian, atol=1e-14)


@pytest.mark.parametrize(
    ("fun", "passes"),
    [
        (lambda x, k: jnp.sum(jnp.sin(k @ x)) + 0.3 * x @ k @ x, 2),
        (lambda x, k: jnp.sin(x) @ k @ x + jnp.sum(jnp.sin(k @ x)), 2),
        (lambda x, k: jnp.sum(k.T[:, 1:] @ x[1:] * jnp.sin(k.T[:, 1:] @ x[1:])), 2),
        (lambda x, k: jnp.sum(k[:, 1:] @ x[1:] * jnp.sin(k[:, 1:] @ x[:-1])), 4),
        (lambda x, k: x @ k @ jnp.sin(x) + jnp.sum(jnp.sin(k @ x)), 4),
        (lambda x, k: jnp.dot(k @ x, jnp.sin(x @ k)), 4),
    ],
)
def test_equal_products_are_shared_and_others_are_not(fun, passes):
    x, *matrix = np.random.default_rng(0).normal(size=(8, 7))
    matrix = jnp.array(matrix)
    gradient = jax.value_and_grad(substituted(lambda x: fun(x, matrix)))

    for found, truth in zip(gradient(x), jax.value_and_grad(fun)(x, matrix), strict=True):
        np.testing.assert_allclose(found, truth, 1e-13)
    program = jax.jit(gradient).lower(x).as_text()
    products = [line for line in program.splitlines() if "dot_general" in line]
    assert sum("tensor<7x7x" in line or "tensor<7x6x" in line for line in products) == passes


def test_a_product_may_be_shared_with_one_whose_result_is_unused():
    matrix = np.random.default_rng(0).normal(size=(7, 7))

    def fun(x):
        return [jnp.dot(matrix, x), jnp.sum(jnp.dot(matrix, x) ** 2)][1]

    shared, x = substituted(jax.jit(fun)), matrix[0]
    np.testing.assert_allclose(jax.jit(shared)(x), np.sum((matrix @ x) ** 2))
    np.testing.assert_allclose(jax.jit(jax.grad(shared))(x), 2 * matrix.T @ matrix @ x)
