"""Convolutions of one channel, as in a blur or a filter, as sums of shifted copies.

XLA first gathers every patch for a matrix product, which pays only with many channels.
"""

import math

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import JaxprEqn

from jax_accel.models.cost import is_on_mesh, shape_of
from jax_accel.models.interpreter import is_real

_MIN_TAPS, _TAPS_PER_PASS = 16, 10


def is_filter(step: JaxprEqn) -> bool:
    if step.primitive.name != "conv_general_dilated":
        return False
    params, kernel = step.params, shape_of(step.invars[1])
    channels = [kernel[axis] for axis in params["dimension_numbers"].rhs_spec[:2]]
    spacings = *params["window_strides"], *params["lhs_dilation"], *params["rhs_dilation"]
    return (
        {*channels, *spacings} == {1}
        and is_real(step)
        # A shift along a sharded axis would gather it.
        and not is_on_mesh(step.invars[0])
        and _MIN_TAPS < math.prod(kernel) < math.prod(shape_of(step.outvars[0]))
    )


def by_shifts(step: JaxprEqn, signal: Array, kernel: Array) -> Array:
    signal_axes, kernel_axes, result_axes = step.params["dimension_numbers"]
    shape = [shape_of(step.outvars[0])[axis] for axis in result_axes]
    margins = [(low, high, 0) for low, high in ((0, 0), (0, 0), *step.params["padding"])]
    signal = lax.pad(signal.transpose(signal_axes), jnp.zeros((), signal.dtype), margins)
    kernel = kernel.transpose(kernel_axes)

    def add(total: Array, tap: tuple[Array, tuple[Array, ...]]) -> tuple[Array, None]:
        weight, shift = tap
        shifted = lax.dynamic_slice(signal, shift, shape, allow_negative_indices=False)
        return total + weight * shifted, None

    # Zeros fill up the last pass. A remainder outside the loop would pad the signal at every tap.
    passes = -(-kernel.size // _TAPS_PER_PASS)
    weights = jnp.pad(kernel.ravel(), (0, -kernel.size % passes))
    taps = weights, jnp.unravel_index(jnp.arange(weights.size), kernel.shape)
    total, _ = lax.scan(add, jnp.zeros(shape, signal.dtype), taps, unroll=weights.size // passes)
    return total.transpose(np.argsort(result_axes))
