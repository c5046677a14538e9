"""`minimize`, a few steps at a time."""

from collections.abc import Callable
from typing import Any, TypeVar

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from jax_accel.compiling import run_compiled
from jax_accel.driver.loop import Carry, Loop, Recording
from jax_accel.driver.result import Result
from jax_accel.driver.setup import Request, Setup, with_setup
from jax_accel.inputs import Skeleton, split_start
from jax_accel.protocols import Method
from jax_accel.types import PyTree, Scalar
from jax_accel.validation import MAX_STEPS

T = TypeVar("T")


class StepperState(eqx.Module):
    """A solve in progress. It is a pytree of arrays, so it can pass through `jit` and `scan`.

    Attributes:
        x: the current iterate.
        fun: the objective there.
        num_steps: the steps so far.
        done: whether the solve has ended, for any reason. Further steps change nothing.
        status: a `Status` code, which is `MAX_STEPS` until the end.
    """

    _arrays: list[Array]
    _carry: Carry
    _skeleton: Skeleton = eqx.field(static=True)

    @property
    def x(self) -> PyTree:
        return self._skeleton.fill(self._arrays)

    @property
    def fun(self) -> Array:
        return self._carry.run.state.iterate.value

    @property
    def num_steps(self) -> Array:
        return self._carry.run.steps

    @property
    def status(self) -> Array:
        return self._carry.outcome().status

    @property
    def done(self) -> Array:
        return self._carry.done


class Stepper:
    """The solve of `minimize` with the same arguments, advanced by hand.

    However the steps are divided between calls, the iterates and the verdict are the same. There is
    no step limit.

    >>> import jax.numpy as jnp, jax_accel as ja
    >>> stepper = ja.Stepper(lambda x: jnp.cosh(x - 2))
    >>> state = stepper.init(0.0)
    >>> while not state.done:
    ...     state = stepper.step(state)
    >>> print(state.x.round(3), stepper.result(state).success)
    2.0 True
    """

    def __init__(
        self,
        fun: Callable[..., Any],
        args: Any = (),
        *,
        method: Method | None = None,
        geometry: PyTree = None,
        penalty: PyTree = None,
        tol: Scalar | None = None,
        has_aux: bool = False,
    ) -> None:
        request = Request(fun, args, method, geometry, penalty, tol, has_aux)
        self._data, self._skeleton = request.split()

    def init(self, x0: PyTree) -> StepperState:
        """The state before the first step."""
        start, start_skeleton = split_start(x0)
        arrays, carry = self._run(_advance, start, start_skeleton, None, 0)
        return StepperState(arrays, carry, start_skeleton)

    def step(self, state: StepperState, steps: Array | int = 1) -> StepperState:
        """The state after `steps` more steps, or at the end. A new count costs no compilation."""
        if not jnp.issubdtype(jnp.result_type(steps), jnp.integer):
            raise TypeError(f"steps must be an integer, but got {steps!r}.")
        arrays, carry = self._run(_advance, state._arrays, state._skeleton, state._carry, steps)
        return StepperState(arrays, carry, state._skeleton)

    def result(self, state: StepperState) -> Result:
        """What `minimize` would return here. Before the end, its status is `MAX_STEPS`."""
        x, result = self._run(_result, state._arrays, state._skeleton, state._carry)
        return result._replace(x=state._skeleton.fill(x))

    def _run(self, fun: Callable[..., T], x: list[Array], skeleton: Skeleton, *rest: Any) -> T:
        return run_compiled(fun, x, self._data, *rest, skeletons=(skeleton, self._skeleton))


def _advance(
    start: list[Array],
    data: list[Array],
    carry: Carry | None,
    steps: Array,
    skeletons: tuple[Skeleton, Skeleton],
) -> tuple[list[Array], Carry]:
    def advance(setup: Setup, carry: Carry | None, steps: Array) -> tuple[list[Array], Carry]:
        def action(loop: Loop) -> Carry:
            if carry is None:
                return loop.begin(setup.x0)
            taken = carry.run.steps
            return loop.advance(carry, taken + jnp.clip(steps, 0, MAX_STEPS - taken))

        new = setup.run(action, MAX_STEPS, Recording())
        # As in a result, derivatives are those of the minimiser, and NaN until it is found.
        state = new.run.state
        x, value = setup.differentiable(new.outcome()._replace(point=state.iterate))
        state = state._replace(iterate=state.iterate._replace(value=value))
        return setup.arrays(x), new._replace(run=new.run._replace(state=state))

    return with_setup(advance, start, data, *skeletons, carry, steps)


def _result(
    start: list[Array], data: list[Array], carry: Carry, skeletons: tuple[Skeleton, Skeleton]
) -> tuple[list[Array], Result]:
    return with_setup(Setup.result, start, data, *skeletons, carry.outcome())
