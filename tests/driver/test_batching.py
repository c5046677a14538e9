import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jax_accel as ja
from jax_accel.branching import when
from jax_accel.driver import setup
from jax_accel.driver.batching import in_chunks


@pytest.mark.parametrize("size", [1, 4, 7, 12])
def test_chunks_give_what_the_whole_batch_would(size):
    def fun(x, shared):
        return x @ shared, shared.sum()

    x, shared = np.random.default_rng(0).normal(size=(2, size, 3)), np.arange(3.0)

    products, sums = jax.vmap(jax.vmap(in_chunks(fun, 4), (0, None)), (0, None))(x, shared)

    np.testing.assert_allclose(products, x @ shared, rtol=1e-14)
    np.testing.assert_array_equal(sums, np.full((2, size), 3))


def test_lanes_with_much_data_of_their_own_get_narrower_chunks():
    def width(lanes, entries, axis):
        batch = jax.vmap(in_chunks(lambda x, data: x * data.sum(), 64), (0, axis))
        data = jax.ShapeDtypeStruct((entries,) if axis is None else (lanes, entries), float)
        *_, loop = (
            e for e in jax.make_jaxpr(batch)(np.ones(lanes), data).eqns if "length" in e.params
        )
        return lanes // loop.params["length"]

    assert width(128, 2**15, None) == 64
    assert 8 <= width(128, 2**15, 0) <= 16


@pytest.mark.thorough
def test_a_solve_in_chunks_has_each_lanes_answer_and_derivative(monkeypatch):
    # The suite has two devices, which turns chunks off.
    monkeypatch.setattr(setup, "lanes_per_chunk", lambda *_: 2)

    def shrunk(t):
        return ja.minimize(lambda x: (x - 1) ** 2 + t * x**2, 0.0).x

    ts = jnp.arange(5.0)
    xs, slopes = jax.vmap(jax.value_and_grad(shrunk))(ts)

    np.testing.assert_allclose([xs, slopes], [1 / (1 + ts), -1 / (1 + ts) ** 2], rtol=1e-12)


@pytest.mark.parametrize("inner", [0, None])
def test_when_updates_just_the_lanes_that_ask(inner):
    def doubled(condition, x):
        return when(condition, lambda pair: (2 * pair[0], pair[1] + 1), (x, jnp.int32(0)))

    asks = np.array([[True, False, False], [False, False, False]])
    x = np.arange(1.0, 7).reshape(2, 3)

    values, counts = jax.vmap(jax.vmap(doubled, (inner, 0)))(asks if inner == 0 else asks[:, 0], x)

    expected = asks if inner == 0 else asks[:, :1] | np.zeros(3, bool)
    np.testing.assert_array_equal(values, x * (1 + expected))
    np.testing.assert_array_equal(counts, expected)
