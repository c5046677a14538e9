"""What the library assumes of the device that it compiles for.

A CPU pays for every operation and every byte. A GPU pays mostly for launching a kernel and for
telling the host whether a loop goes on, so it favours fewer and larger steps.
"""

from typing import NamedTuple

import jax


class Hardware(NamedTuple):
    """Rates per nanosecond and delays in nanoseconds. Only their ratios are used.

    Attributes:
        operations: those of a matrix product, times the bytes of one number.
        cached_bytes, uncached_bytes: memory traffic, for small arrays and for large.
        elements: the speed of elementwise work, against that of a CPU.
        launch: the delay of any operation, given that neighbours fuse.
        looped_launch: its further delay inside a loop, in a block of products.
        step: the delay of a secant step's small operations.
        pivot: the delay of each row of a factorisation.
        newton_size: the most variables for which every step may factor a Hessian.
        block_entries: the most entries of an intermediate array in a block of products.
    """

    operations: float
    cached_bytes: float
    uncached_bytes: float
    elements: float
    launch: float
    looped_launch: float
    step: float
    pivot: float
    newton_size: int
    block_entries: int


# Two cores of a server, and an H200.
CPU = Hardware(300, 55, 28, 1, 0, 8, 8000, 0, 64, 2**21)
GPU = Hardware(100_000, 2500, 2500, 200, 500, 0, 160_000, 1000, 1024, 2**24)


def on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def hardware() -> Hardware:
    return CPU if on_cpu() else GPU


def fuses_loops() -> bool:
    """Whether XLA makes one kernel of a loop of cheap steps, if none of them calls a library."""
    return on_cpu() and jax.__version_info__ >= (0, 12)
