"""A `vmap` that a CPU runs in chunks of lanes.

A chunk's data stays in the cache through all its steps, and a chunk waits only for its own slowest
lane. Other devices need the whole batch to fill them, and a sharded batch must not be sliced.
"""

from collections.abc import Callable
from itertools import compress
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_batching import custom_vmap

from jax_accel.hardware import on_cpu

T = TypeVar("T")

# In the units of `models.cost`: one gradient of a whole chunk, and the solver's share of a lane.
_CHUNK_COST, _LANE_COST = 1e6, 200
_CHUNK_BYTES = 2**22
_MIN_LANES = 8


def lanes_per_chunk(gradient_cost: float) -> int | None:
    """None where a batch should stay whole."""
    lanes = int(_CHUNK_COST / (gradient_cost + _LANE_COST))
    alone = on_cpu() and jax.device_count() == 1
    # Lanes too large for the cache gain nothing, and may share data that one product should serve.
    return lanes if alone and lanes >= _MIN_LANES else None


def in_chunks(fun: Callable[..., T], lanes: int) -> Callable[..., T]:
    """`fun` of arrays, which `vmap` will apply to at most `lanes` lanes at a time."""
    chunked = custom_vmap(fun)

    @chunked.def_vmap
    def _(size: int, batched: list[bool], *arrays: Array) -> tuple[T, T]:
        mapped = jax.vmap(fun, [0 if flag else None for flag in batched])
        own_bytes = sum(x.size * x.dtype.itemsize for x in compress(arrays, batched))
        cached = max(_CHUNK_BYTES * size // max(own_bytes, 1), _MIN_LANES)
        count = max(-(-size // min(lanes, cached)), 1)
        width = -(-size // count)

        def chunk(start: Array) -> T:
            pairs = zip(arrays, batched, strict=True)
            return mapped(
                *(lax.dynamic_slice_in_dim(x, start, width) if b else x for x, b in pairs)
            )

        def joined(parts: Array) -> Array:
            # The last chunk overlaps the one before it, so that all have one shape.
            head = parts[:-1].reshape(-1, *parts.shape[2:])
            return jnp.concatenate([head, parts[-1, count * width - size :]])

        if count == 1:
            outputs = mapped(*arrays)
        else:
            outputs = jax.tree.map(joined, lax.map(chunk, width * jnp.arange(count)))
        return outputs, jax.tree.map(lambda _: True, outputs)

    return chunked
