"""The interfaces between drivers, methods and steps. All positions here are packed vectors."""

import abc
from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from jax_accel.geometry import Geometry
from jax_accel.models.objective import Objective
from jax_accel.types import Counts, Point, PyTree, Scalar, VectorMap


class Pending(NamedTuple):
    """The mirror step that an acceleration loop is about to take."""

    iterate: Array  # y
    dual: Array  # w
    weight: Array  # a
    share: Array  # a / (A + a)
    forecast: Array  # the credit that a was chosen for


class Problem(NamedTuple):
    """What a step works on. A point's value includes the geometry's penalty; its gradient not."""

    objective: Objective
    geometry: Geometry | None = None
    pending: Pending | None = None

    @classmethod
    def of(cls, fun: VectorMap, like: Array, geometry: Geometry | None) -> "Problem":
        penalty = geometry.penalty if geometry is not None and geometry.penalized else None
        return cls(Objective(fun, like, penalty), geometry)  # type: ignore[arg-type]


class State(NamedTuple):
    """A method's state.

    Attributes:
        iterate: the point that the method's guarantee is about. Its value and gradient are kept
            only by a method that `evaluates`.
        query: where the next step needs the gradient; None if that is at the iterate.
        halted: the method can go no further. A step from a halted state skips its inner loops, so
            that a finished `vmap` lane holds up no other.
        counts: the evaluations made inside steps.
        inner: whatever else the method remembers.
    """

    iterate: Point
    query: Array | None
    halted: Array
    counts: Counts
    inner: PyTree

    @classmethod
    def start(cls, x: Array, query: Array | None, inner: PyTree) -> "State":
        unevaluated = Point(x, jnp.full((), jnp.inf, x.dtype), jnp.zeros_like(x))
        return cls(unevaluated, query, jnp.array(False), Counts().plus(), inner)


class Stages(NamedTuple):
    """A method's step, as an `upkeep` that is only sometimes `due`, and then a step of `rest`."""

    due: Callable[[State], Array]
    upkeep: Callable[[Problem, State], State]
    rest: "Method"


class Method(eqx.Module):
    """All that a driver sees. A method knows nothing of stopping, traces or pytrees."""

    @property
    def evaluates(self) -> bool:
        """Whether a step calls the objective, beyond using the gradient that it is given."""
        return True

    @property
    def adaptive(self) -> bool:
        """Whether the method finds its own constants, and so never raises the objective."""
        return True

    def for_geometry(self, geometry: Geometry | None) -> "Method":
        """The method to run in `geometry`. Raises if the pairing cannot work."""
        return self

    def for_problem(self, problem: Problem) -> "Method":
        """The method fitted to the objective's cost. Its state may shrink, and never grows."""
        return self

    def stages(self) -> Stages | None:
        """The same steps, if a driver gains by keeping their upkeep out of its tightest loop."""
        return None

    @abc.abstractmethod
    def init(self, x: Array, geometry: Geometry | None) -> State:
        """The state at `x`, without evaluating anything."""

    @abc.abstractmethod
    def step(self, problem: Problem, state: State, here: Point) -> State:
        """Advance, given the evaluation `here` at the state's query point."""


class Trial(NamedTuple):
    r"""The outcome of a step from a point $x$.

    Attributes:
        point: the new point $y$.
        slope: the gradient for the mirror step.
        counts: the evaluations spent.
        moved: whether the step succeeded. If not, `point` is $x$.
        credit: how much momentum the step's progress pays for: under a potential of degree $p$,
            any weight with $a^p \le \text{credit} \cdot (A + a)^{p-1}$.
        forecast: the credit expected of the next step.
        normal: a subgradient at $y$ of the penalty and the constraint, if the step found one.
    """

    point: Point
    slope: Array
    counts: Counts
    moved: Array | bool = True
    credit: Scalar = 0.0
    forecast: Scalar = 0.0
    normal: Array | None = None


class Step(eqx.Module):
    """A way to improve on a point."""

    @property
    def evaluates(self) -> bool:
        return True

    def for_geometry(self, geometry: Geometry | None) -> "Step":
        """The step to take in `geometry`. Raises if the pairing cannot work."""
        return self

    def init(self, x: Array) -> PyTree:
        return None

    @abc.abstractmethod
    def take(self, problem: Problem, state: Any, here: Point, active: Array) -> tuple[Trial, Any]:
        """Step from `here`. If not `active`, return quickly: the result will be discarded."""
