"""Repeated steps without momentum."""

from jax import Array

from jax_accel.geometry import Geometry
from jax_accel.protocols import Method, Problem, State, Step
from jax_accel.types import Point


class Descent(Method):
    move: Step

    def __check_init__(self) -> None:
        if not self.move.evaluates:
            raise TypeError("Descent needs a step that evaluates the objective at its new point.")

    def for_geometry(self, geometry: Geometry | None) -> Method:
        return Descent(self.move.for_geometry(geometry))

    def init(self, x: Array, geometry: Geometry | None) -> State:
        return State.start(x, None, self.move.init(x))

    def step(self, problem: Problem, state: State, here: Point) -> State:
        trial, inner = self.move.take(problem, state.inner, here, ~state.halted)
        halted = state.halted | ~trial.moved
        return State(trial.point, None, halted, state.counts.plus(trial.counts), inner)
