"""The theorems' bounds on the gap to the minimum."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jax_accel.flow import Scaling
from jax_accel.loops.acceleration import Acceleration
from jax_accel.pairing import resolve
from jax_accel.protocols import Method
from jax_accel.types import PyTree, Scalar
from jax_accel.validation import check_number

Bound = Callable[[np.ndarray], Any]


def guarantee(
    source: Method | Scaling, energy: Scalar, geometry: PyTree = None, penalty: PyTree = None
) -> Bound:
    r"""The proven bound on $f - f^*$, as a function of an array of steps or times.

    Args:
        source: `rate_matching`, `nesterov` with a step size, or an ideal scaling.
        energy: the initial energy. That is $D_h(x^*, x_0)$ for a method and for a polynomial flow
            from rest at time 0, and `System.energy` at the start for any flow.
        geometry: the one that the method ran in, since a constraint can change its weights.
        penalty: likewise.

    >>> import jax_accel as ja
    >>> print(ja.plot.guarantee(ja.flow.polynomial(2, 1), 8.0)([1, 2]).round(3))
    [8. 2.]
    """
    check_number("energy", energy, inclusive=True)
    if isinstance(source, Scaling):
        return lambda ts: energy * _flow_rate(source, jnp.asarray(ts) * 1.0)
    method = resolve(source, geometry, penalty)[0]
    if not isinstance(method, Acceleration) or method.adaptive:
        raise ValueError(
            "Only rate_matching, and nesterov with a step size, have a bound known in advance. "
            "For any other, pass convergence a function of the step as its bound."
        )
    return lambda steps: energy * _method_rate(method, np.asarray(steps).astype(int))


def _flow_rate(scaling: Scaling, ts: Array) -> Array:
    if not scaling.tight and not scaling.is_ideal(ts):
        raise ValueError("The scaling is not ideal at these times, so the bound does not hold.")
    return jnp.exp(-jax.vmap(scaling.beta)(ts.ravel())).reshape(ts.shape)


def _method_rate(method: Acceleration, steps: np.ndarray) -> Array:
    def add(total: Array, index: Array) -> tuple[Array, Array]:
        return total + method.policy.weight(index, total, total, method.degree), total

    indices = jnp.arange(1.0, steps.max() + 2)
    return 1 / lax.scan(add, jnp.zeros((), indices.dtype), indices)[1][steps]
