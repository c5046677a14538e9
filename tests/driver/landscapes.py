"""Objectives that break solvers, as functions of pairs (a, b), so that each exists at any size.

They share one compiled solve per size and dtype, selected by an index: compiling takes seconds.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.numpy import exp, log

import jax_accel as ja


class Landscape(NamedTuple):
    terms: object
    starts: list
    error: object = None  # the distance to the set of minimisers; None if there are none


def near(a0, b0):
    return lambda a, b: np.hypot(a / a0 - 1 if a0 else a, b / b0 - 1 if b0 else b)


def huber(r):
    return jnp.where(jnp.abs(r) < 1, r**2 / 2, jnp.abs(r) - 0.5)


def softplus(r):
    return jnp.logaddexp(r, 0)


SOLVABLE = {
    "quadratic": Landscape(lambda a, b: (a - 1) ** 2 + (b - 1) ** 2, [(0, 0), (1, 1)], near(1, 1)),
    "rosenbrock": Landscape(
        lambda a, b: 100 * (b - a**2) ** 2 + (1 - a) ** 2, [(-1.2, 1), (0, 0)], near(1, 1)
    ),
    "zero value at the start": Landscape(
        lambda a, b: a**2 + b**2 - 2, [(1, 1), (0, 0)], near(0, 0)
    ),
    "one zero variable": Landscape(
        lambda a, b: jnp.cosh(a - 2) + 3 * b**2 + b**4, [(0, 1), (0, 0)], near(2, 0)
    ),
    "zero up to rounding": Landscape(
        lambda a, b: (a + b - 0.1) ** 2 + (a + b - 0.2) ** 2 + (a + b + 0.3) ** 2 + (a - b) ** 2,
        [(1, 2), (0, 0)],
        near(0, 0),
    ),
    "saddle": Landscape(
        lambda a, b: a**2 + (b**2 - 1) ** 2, [(0, 0), (1, 0)], lambda a, b: np.hypot(a, abs(b) - 1)
    ),
    "maximum": Landscape(
        lambda a, b: (a**2 - 1) ** 2 + (b**2 - 1) ** 2,
        [(0, 0)],
        lambda a, b: np.hypot(abs(a) - 1, abs(b) - 1),
    ),
    "bilinear saddle": Landscape(
        lambda a, b: (a * b - 1) ** 2, [(0, 0), (1, -1), (3, 2)], lambda a, b: abs(a * b - 1)
    ),
    "inflection": Landscape(
        lambda a, b: a**3 / 3 + a**4 / 4 + (b - 1) ** 2, [(0, 1), (1, 0)], near(-1, 1)
    ),
    "huge first gradient": Landscape(
        lambda a, b: exp(a + b) - 3 * (a + b) + exp(a) - 2 * a,
        [(30, 30)],
        near(np.log(2), np.log(1.5)),
    ),
    "barrier": Landscape(
        lambda a, b: 100 * a - log(a) + b - log(b), [(0.5, 10), (1e-6, 1e4)], near(0.01, 1)
    ),
    "start against a barrier": Landscape(
        lambda a, b: a - log(a - 1) + (b - 1) ** 2, [(1 + 2**-22, 1)], near(2, 1)
    ),
    "flat then steep": Landscape(
        lambda a, b: exp(a) - 50 * a + (b - 1) ** 2, [(-20, 0)], near(np.log(50), 1)
    ),
    "quartic": Landscape(lambda a, b: (a - 1) ** 4 + (b - 1) ** 4, [(0, 3), (1, 1)], near(1, 1)),
    "quartic at zero": Landscape(lambda a, b: a**4 + (b - 1) ** 2, [(1, 0)], near(0, 1)),
    "duplicate columns": Landscape(
        lambda a, b: (a + b - 1) ** 2 + (2 * (a + b) - 3) ** 2,
        [(0, 0), (5, -1)],
        lambda a, b: abs(a + b - 1.4),
    ),
    "shift invariant": Landscape(
        lambda a, b: 0.01 * jnp.logaddexp(a / 0.01, b / 0.01) - 0.3 * a - 0.7 * b,
        [(0, 0)],
        lambda a, b: abs(a - b - 0.01 * np.log(3 / 7)),
    ),
    "unused variable": Landscape(lambda a, b: (a - 1) ** 2, [(0, 4)], lambda a, b: abs(a - 1)),
    "huber from afar": Landscape(
        lambda a, b: huber(a - 1) + huber(b - 2), [(1e4, -300)], near(1, 2)
    ),
    "squared hinge": Landscape(
        lambda a, b: jnp.maximum(1 - a, 0) ** 2 + (b - 1) ** 2,
        [(0, 0), (3, 0)],
        lambda a, b: np.hypot(np.maximum(1 - a, 0), b - 1),
    ),
}

UNBOUNDED = {
    "logarithm": Landscape(lambda a, b: -log(a) - log(b), [(1, 2)]),
    "linear direction": Landscape(lambda a, b: a**2 + b, [(1, 0), (0, 0)]),
    "concave": Landscape(lambda a, b: a**2 - b**2, [(1, 0), (1, 1)]),
    "separable logistic": Landscape(
        lambda a, b: softplus(-a - b) + softplus(b - 2 * a) + softplus(-a), [(0, 0)]
    ),
    "one separable feature": Landscape(
        lambda a, b: softplus(a) + softplus(-2 * a) + softplus(-b), [(0, 0)]
    ),
    "reciprocal": Landscape(lambda a, b: 1 / (1 + a**2) + (b - 1) ** 2, [(1, 0)]),
}

ROUGH = {
    "kink": Landscape(lambda a, b: abs(a) + abs(b), [(1.1, 1.1)], near(0, 0)),
    "ridge": Landscape(
        lambda a, b: 10 * abs(a - b) + (a + b - 2) ** 2 / 10, [(-3, -2)], near(1, 1)
    ),
    "plateau": Landscape(lambda a, b: -exp(-((a - 1) ** 2) - b**2), [(40, 40)], near(1, 0)),
}

LANDSCAPES = SOLVABLE | UNBOUNDED | ROUGH
# Without the checkpoints, each branch would return zeros for what all the others store.
_BRANCHES = [
    jax.checkpoint(lambda x, terms=case.terms: jnp.sum(terms(x[0], x[1])))
    for case in LANDSCAPES.values()
]


def objective(x, index, scale, offset, units):
    return scale * jax.lax.switch(index, _BRANCHES, x / units) + offset


def solve(name, start, size, dtype, scale=1.0, offset=0.0, units=1.0, **options):
    """The result, and its variables as a float64 pair of arrays in the landscape's own units."""
    units = np.broadcast_to(units, (2, size // 2)).astype(dtype)
    x0 = (np.reshape(start, (2, -1)) * units).astype(dtype)
    args = np.int32(list(LANDSCAPES).index(name)), dtype(scale), dtype(offset), units
    result = ja.minimize(objective, x0, args, **options)
    return result, np.asarray(result.x, float) / units
