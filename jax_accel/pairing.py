"""Which loop and step a method becomes, once it meets a geometry and an objective."""

from jax_accel.geometry import Euclidean, Geometry
from jax_accel.geometry.base import is_composite
from jax_accel.geometry.composite import combine
from jax_accel.loops.acceleration import Acceleration
from jax_accel.loops.descent import Descent
from jax_accel.policies import Adaptive, Polynomial
from jax_accel.protocols import Method, Problem, Stages, State
from jax_accel.steps.gradient import AdaptiveGradientStep, GradientStep
from jax_accel.steps.maintenance import maintain, needs_maintenance
from jax_accel.steps.plan import choose_plan
from jax_accel.steps.quasi_newton import QuasiNewtonStep
from jax_accel.steps.taylor import TaylorStep
from jax_accel.types import PyTree


class Default(Descent):
    def for_geometry(self, geometry: Geometry | None) -> Method:
        # Only the mirror map keeps clear of the edge of a set that has no projection.
        if geometry is None or not geometry.open:
            return self
        accelerated = Acceleration(AdaptiveGradientStep(), Adaptive(restart=True), 2)
        return accelerated.for_geometry(geometry)

    def for_problem(self, problem: Problem) -> Method:
        plan = choose_plan(problem.objective, is_composite(problem.geometry))
        return (Staged if plan.staged else Descent)(QuasiNewtonStep(plan))


class Staged(Descent):
    """Secant steps whose maintenance a driver may do apart."""

    move: QuasiNewtonStep

    def stages(self) -> Stages:
        plan = self.move.plan
        assert plan is not None

        def upkeep(problem: Problem, state: State) -> State:
            inner, here, counts = maintain(problem, plan, state.inner, state.iterate, ~state.halted)
            return State(here, None, state.halted, state.counts.plus(counts), inner)

        rest = Descent(QuasiNewtonStep(plan, maintained=True))
        return Stages(lambda state: needs_maintenance(plan, state.inner), upkeep, rest)


class RateMatching(Acceleration):
    def for_geometry(self, geometry: Geometry | None) -> Method:
        if self.degree > 2 or geometry is None or not (is_composite(geometry) or geometry.relative):
            return super().for_geometry(geometry)
        assert isinstance(self.move, TaylorStep)
        assert isinstance(self.policy, Polynomial)
        step = GradientStep(1 / self.move.weight)
        return Acceleration(step, Polynomial(self.policy.scale / 2), 2).for_geometry(geometry)


def resolve(
    method: Method | None, geometry: PyTree, penalty: PyTree = None
) -> tuple[Method, Geometry | None]:
    """What a driver should run, given a user's `method`, `geometry` and `penalty`."""
    if method is not None and not isinstance(method, Method):
        raise TypeError(
            f"method must come from a call like jax_accel.methods.accelerated(), not {method!r}."
        )
    geometry = combine(geometry, penalty)
    method = method or Default(QuasiNewtonStep())
    if method.adaptive and isinstance(geometry, Euclidean):
        geometry = None  # it says only that there is no constraint, so any order may pick its own
    return method.for_geometry(geometry), geometry
