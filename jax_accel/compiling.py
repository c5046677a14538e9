"""A `jit` that forgets old programs, so that a long process does not run out of memory mappings."""

from collections.abc import Callable, Hashable
from functools import lru_cache, partial
from typing import Any, TypeVar

import jax

T = TypeVar("T")

# A compiled solve holds about 1,400 memory mappings. Linux allows 65,530, and then XLA crashes.
_KEPT_PROGRAMS = 32


def run_compiled(fun: Callable[..., T], *traced: Any, **fixed: Hashable) -> T:
    """`fun(*traced, **fixed)`, compiled unless it is among the programs that were used last."""
    leaves, structure = jax.tree.flatten(traced)
    shapes = tuple(getattr(leaf, "shape", ()) for leaf in leaves)
    return _program(fun, structure, shapes, **fixed)(*traced)


@lru_cache(_KEPT_PROGRAMS)
def _program(fun: Callable[..., T], *signature: Hashable, **fixed: Hashable) -> Callable[..., T]:
    """One `jit` for each `signature`, so that forgetting it frees one program."""
    return jax.jit(partial(fun, **fixed))
