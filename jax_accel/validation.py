"""Checks of configuration, and the limits that they enforce."""

import math
import numbers

import jax
import numpy as np

# Nested directional derivatives double in cost with each order.
MAX_ORDER = 10
MAX_DENSE_SIZE = 16_384
MAX_TRACE_STEPS = 10_000_000
MAX_TRACE_ENTRIES = 2**28
MAX_STEPS = 2**31 - 2


def check_objective(fun: object) -> None:
    if not callable(fun):
        raise TypeError(f"fun must be a function of (x, *args), but got {type(fun).__name__}.")


def check_integer(name: str, value: object, low: int, high: int, cure: str = "") -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(
            f"{name} must be a Python integer (static under jit and vmap), but got {value!r}."
        )
    if not low <= int(value) <= high:
        raise ValueError(f"{name} must be from {low} to {high:,}, but got {value}. {cure}".strip())
    return int(value)


def check_order(order: object) -> int:
    cure = "Order 2 is a gradient method, 3 is cubic Newton, and each further one doubles the cost."
    return check_integer("order", order, 2, MAX_ORDER, cure)


def check_number(name: str, value: object, low: float = 0, *, inclusive: bool = False) -> None:
    """Require a finite real scalar above `low`. Of a traced value, only the shape is checked."""
    if (
        not isinstance(value, numbers.Real | np.ndarray | jax.Array)
        or getattr(value, "ndim", 0) != 0
    ):
        raise TypeError(f"{name} must be a real scalar, but got {value!r}.")
    if isinstance(value, jax.core.Tracer):
        return
    number = float(value)
    if not math.isfinite(number) or number < low or (number == low and not inclusive):
        bound = f"at least {low}" if inclusive else f"greater than {low}" if low else "positive"
        raise ValueError(f"{name} must be finite and {bound}, but got {number}.")


def check_trace_size(max_steps: int, entries_per_step: int) -> None:
    if max_steps > MAX_TRACE_STEPS:
        raise ValueError(
            f"A trace of {max_steps:,} steps is over the limit of {MAX_TRACE_STEPS:,}. "
            "Lower max_steps, or pass trace=False."
        )
    if max_steps * entries_per_step > MAX_TRACE_ENTRIES:
        raise ValueError(
            f"A trace of {max_steps:,} iterates of {entries_per_step:,} variables is over the "
            f"limit of {MAX_TRACE_ENTRIES:,} numbers. Lower max_steps, or pass trace=True."
        )


def default_max_steps(size: int) -> int:
    return min(20_000 + 10 * size, 200_000)
