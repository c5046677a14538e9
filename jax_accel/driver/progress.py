"""A progress bar that a compiled solve updates from the host."""

from functools import partial

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_batching import custom_vmap
from tqdm.auto import tqdm


@custom_vmap
def _over_lanes(steps: Array, value: Array) -> tuple[Array, Array]:
    return steps, value


@_over_lanes.def_vmap
def _(size: int, batched: list[bool], steps: Array, value: Array) -> tuple[tuple, tuple]:
    # One report for the whole batch: its longest run, and its mean objective.
    finite_mean = jnp.mean(value, where=jnp.isfinite(value))
    return _over_lanes(jnp.max(steps), finite_mean), (False, False)


class Progress:
    """Belongs to one compiled program, and opens a new bar on each of its runs."""

    def __init__(self, max_steps: int) -> None:
        self._max_steps = max_steps
        self._bar: tqdm | None = None

    def _show(self, last: bool, steps: Array, value: Array) -> None:
        if self._bar is None:
            self._bar = tqdm(total=self._max_steps, desc="minimize", unit="step")
        self._bar.set_postfix_str(f"fun={float(value):.8g}", refresh=False)
        self._bar.update(max(int(steps) - self._bar.n, 0))
        if last:
            self._bar.total = self._bar.n
            self._bar.close()
            self._bar = None

    def report(self, steps: Array, value: Array, last: bool = False) -> None:
        jax.debug.callback(partial(self._show, last), *_over_lanes(steps, value))
