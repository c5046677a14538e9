"""Choices inside compiled code that stay cheap under `vmap`."""

from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_batching import custom_vmap
from jax.typing import ArrayLike

from jax_accel.hardware import on_cpu

T = TypeVar("T")


def select(condition: ArrayLike, if_true: T, if_false: T) -> T:
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), if_true, if_false)


@custom_vmap
def _in_any_lane(condition: Array) -> Array:
    return condition


@_in_any_lane.def_vmap
def _(size: int, batched: list[bool], condition: Array) -> tuple[Array, bool]:
    return _in_any_lane(jnp.any(condition)), False


@custom_vmap
def _unless_idle(condition: Array, new: T, old: T) -> T:
    return new


@_unless_idle.def_vmap
def _(size: int, batched: list, condition: Array, new: T, old: T) -> tuple[T, T]:
    axes = jax.tree.map(lambda flag: 0 if flag else None, tuple(batched))
    return jax.vmap(select, axes)(condition, new, old), jax.tree.map(lambda _: True, new)


def repeat(count: Array, update: Callable[[Array, T], T], value: T) -> T:
    """`lax.fori_loop` from 0, with one index for all the lanes of a `vmap`."""

    def body(carry: tuple[Array, T]) -> tuple[Array, T]:
        index, value = carry
        return index + 1, _unless_idle(index < count, update(index, value), value)

    return lax.while_loop(lambda c: _in_any_lane(c[0] < count), body, (jnp.int32(0), value))[1]


def when(condition: Array, update: Callable[[T], T], value: T) -> T:
    """`update(value)` if `condition` holds, else `value`.

    Under `vmap`, a plain `lax.cond` runs both branches. This runs only if some lane needs it.
    """

    def updated(value: T) -> T:
        return _unless_idle(condition, update(value), value)

    needed = _in_any_lane(condition)
    if not on_cpu():
        # A GPU can take a branch by itself, where every test of a loop goes to the host.
        return lax.cond(needed, updated, lambda value: value, value)
    # A loop copies less than a branch. Its test is the same for all lanes, so that XLA sees one
    # trip at most: otherwise it moves the work out of the loop, where it always runs.
    return lax.while_loop(
        lambda carry: carry[0], lambda carry: (jnp.array(False), updated(carry[1])), (needed, value)
    )[1]
