"""What a benchmark problem is, and the data that several are made from."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np


class Case(NamedTuple):
    fun: Callable[..., jax.Array]
    x0: np.ndarray
    args: tuple[Any, ...] = ()


def correlated(rng, rows, columns, correlation):
    lags = np.abs(np.subtract.outer(np.arange(columns), np.arange(columns)))
    return rng.normal(size=(rows, columns)) @ np.linalg.cholesky(correlation**lags).T


def picture(rng, side, noise):
    u, v = np.meshgrid(*2 * [np.linspace(-1, 1, side)])
    clean = (u**2 + v**2 < 0.4) + 0.5 * (np.abs(u - 0.3) + np.abs(v) < 0.5) + 0.2 * u
    return clean + noise * rng.normal(size=clean.shape)


def slopes_squared(u):
    return (u[1:, :-1] - u[:-1, :-1]) ** 2 + (u[:-1, 1:] - u[:-1, :-1]) ** 2
