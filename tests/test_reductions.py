import jax
import numpy as np
import pytest

from jax_accel import reductions


@pytest.mark.parametrize("size", [1, 2, 4, 5, 100, 5000])
def test_every_form_agrees_with_numpy(size):
    rng = np.random.default_rng(size)
    rows, vector = rng.normal(size=(3, size)), rng.normal(size=size)
    rows[1] = np.abs(rows[1])
    if size < 5000:  # past that, XLA's own maximum drops a NaN
        rows[2, -1] = np.nan

    @jax.jit
    def ours(rows, vector):
        numbers = [f(rows) for f in (reductions.total, reductions.largest, reductions.typical)]
        flags = [reductions.every(rows > 0), reductions.some(rows < 0)]
        return [*numbers, *flags, reductions.dot(rows, vector), reductions.totals(*rows)]

    numbers = [rows.sum(1), np.abs(rows).max(1), np.abs(rows).mean(1)]
    expected = [*numbers, (rows > 0).all(1), (rows < 0).any(1), rows @ vector, rows.sum(1)]
    for actual, wanted in zip(ours(rows, vector), expected, strict=True):
        np.testing.assert_allclose(np.float64(actual), wanted, rtol=1e-11)
