import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jax_accel.models.interpreter import operations
from jax_accel.models.rewriting import rewritten

pytestmark = [
    pytest.mark.parametrize("backend", ["cpu"], indirect=True),
    pytest.mark.usefixtures("backend"),
]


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


def test_loops_branches_and_solves_are_left_whole():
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
    assert name not in {step.primitive.name for step in operations(jax.make_jaxpr(fun)(x).jaxpr)}
    x = x[-100:]
    np.testing.assert_allclose(jax.jit(jax.jacfwd(fun))(x), np.diag(1 / (x - lowest)), rtol=1e-14)
