"""An objective written for NumPy, as a JAX function with first and second derivatives."""

import contextlib
import dataclasses
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from itertools import count
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

_STEP = np.finfo(float).eps ** (1 / 3)
# Compiled code finds its objective by number, so a new one of the same size compiles nothing.
_OPEN: dict[int, "HostObjective"] = {}
_NUMBERS = count()


@dataclasses.dataclass
class HostObjective:
    """A missing derivative comes from differences that stay between `lower` and `upper`."""

    functions: dict[str, Callable[..., Any] | None]  # "fun", "jac", "hess" and "hessp"
    args: tuple
    lower: np.ndarray
    upper: np.ndarray
    calls: Counter = dataclasses.field(default_factory=Counter)
    error: BaseException | None = None
    _hessian: tuple[bytes, Any] = b"", None

    def _call(self, name: str, *arrays: np.ndarray) -> Any:
        self.calls[name] += 1
        return self.functions[name](*(x.copy() for x in arrays), *self.args)  # type: ignore[misc]

    def _value(self, x: np.ndarray) -> float:
        value = np.asarray(self._call("fun", x), float)
        if value.size != 1:
            raise ValueError(f"fun must return a scalar, but returned shape {value.shape}.")
        return value.item()

    def _along(self, function: Callable[[np.ndarray], Any], x: np.ndarray, v: np.ndarray) -> Any:
        """The derivative of `function` along `v`, to second order in the step."""
        room = np.maximum(self.upper - x, x - self.lower) / 2
        v = np.where(room > 0, v, 0)
        if not v.any():
            return 0.0
        limit = np.minimum(_STEP * np.maximum(np.abs(x), 1), room)
        step = np.min(limit[v != 0] / np.abs(v[v != 0]))

        def at(move: np.ndarray) -> Any:
            return function(np.clip(x + step * move, self.lower, self.upper))

        def one_sided(part: np.ndarray) -> Any:
            return (4 * at(part) - at(2 * part) - 3 * at(0 * part)) / 2 if part.any() else 0.0

        if np.all(step * np.abs(v) <= np.minimum(self.upper - x, x - self.lower)):
            return (at(v) - at(-v)) / (2 * step)
        inwards = (v > 0) == (self.upper - x > x - self.lower)
        return (one_sided(v * inwards) - one_sided(-v * ~inwards)) / step

    def gradient(self, x: np.ndarray) -> np.ndarray:
        if self.functions["jac"] is None:
            axes = (1.0 * (np.arange(x.size) == i) for i in range(x.size))
            return np.array([self._along(self._value, x, axis) for axis in axes])
        grad = np.asarray(self._call("jac", x), float)
        if grad.size != x.size:
            raise ValueError(f"jac must return {x.size} numbers, but returned shape {grad.shape}.")
        return grad.ravel()

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        return np.append(self._value(x), self.gradient(x))

    def product(self, x: np.ndarray, v: np.ndarray) -> np.ndarray:
        if self.functions["hess"] is not None:
            if self._hessian[0] != x.tobytes():
                self._hessian = x.tobytes(), self._call("hess", x)
            return self._hessian[1] @ v if np.ndim(self._hessian[1]) else self._hessian[1] * v
        if self.functions["hessp"] is not None:
            return self._call("hessp", x, v)
        return self._along(self.gradient, x, v) + np.zeros_like(x)

    @contextlib.contextmanager
    def opened(self) -> Iterator[np.ndarray]:
        """The argument for `host_function`. What the user's functions raise is raised on exit."""
        number = next(_NUMBERS)
        _OPEN[number] = self
        try:
            yield np.asarray(number, np.int32)
        finally:
            del _OPEN[number]
        if self.error is not None:
            raise self.error


def _serve(name: str, size: int, number: Array, *words: Array) -> np.ndarray:
    host, result = _OPEN[int(number)], np.full(size, np.nan)
    arrays = [np.array(pairs).view(float).ravel() for pairs in words]
    if host.error is None and np.all(np.isfinite(arrays)):
        try:
            result[:] = np.ravel(getattr(host, name)(*arrays))
        except BaseException as error:  # NaN ends the solve, and `opened` then raises this
            host.error = error
    return result.view(np.uint32).reshape(size, 2)


def _on_host(name: str, size: int, number: Array, *arrays: Array) -> Array:
    # Numbers cross as pairs of words: on the callback's thread, JAX may round float64 to float32.
    words = jax.pure_callback(
        partial(_serve, name, size),
        jax.ShapeDtypeStruct((size, 2), jnp.uint32),
        number,
        *(lax.bitcast_convert_type(x, jnp.uint32) for x in arrays),
        vmap_method="sequential",
    )
    return lax.bitcast_convert_type(words, jnp.float64)


@jax.custom_jvp
def _value_and_grad(x: Array, number: Array) -> Array:
    return _on_host("evaluate", x.size + 1, number, x)


@_value_and_grad.defjvp
def _(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    (x, number), (v, _) = primals, tangents
    both = _value_and_grad(x, number)
    return both, jnp.append(both[1:] @ v, _on_host("product", x.size, number, x, v))


@jax.custom_jvp
def host_function(x: Array, number: Array) -> Array:
    """The open objective with this `number`, at the float64 vector `x`."""
    return _value_and_grad(x, number)[0]


@host_function.defjvp
def _(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    both = _value_and_grad(*primals)
    return both[0], both[1:] @ tangents[0]
