"""A `vmap` that a CPU runs in chunks of lanes.

A chunk's data stays in the cache through all its steps, and a chunk waits only for its own slowest
lane. Other devices need the whole batch to fill them, and a sharded batch must not be sliced.
"""

from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_batching import custom_vmap

T = TypeVar("T")


def lanes_per_chunk(gradient_cost: float) -> int | None:
    """None where a batch should stay whole."""
    if jax.default_backend() != "cpu" or jax.device_count() > 1:
        return None
    import os

    return int(os.environ.get("CH", 0)) or None


def in_chunks(fun: Callable[..., T], lanes: int) -> Callable[..., T]:
    """`fun` of arrays, which `vmap` will apply to at most `lanes` lanes at a time."""
    chunked = custom_vmap(fun)

    @chunked.def_vmap
    def _(size: int, batched: list[bool], *arrays: Array) -> tuple[T, T]:
        mapped = jax.vmap(fun, [0 if flag else None for flag in batched])
        count = -(-size // lanes)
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
