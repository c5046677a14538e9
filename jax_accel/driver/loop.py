"""Runs a method until its iterates settle, audits the point, and goes on if the audit fails."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jax_accel.branching import select, when
from jax_accel.driver.audit import Verdict, audit
from jax_accel.driver.local import Balance
from jax_accel.driver.progress import Progress
from jax_accel.driver.result import Status, Trace
from jax_accel.driver.rounding import default_tolerance
from jax_accel.driver.ruling import RUNNING, Tally, rule
from jax_accel.driver.trail import History, Trail
from jax_accel.driver.watch import Watch
from jax_accel.geometry.base import is_composite
from jax_accel.numerics import epsilon
from jax_accel.protocols import Method, Problem, State
from jax_accel.reductions import every
from jax_accel.types import Counts, Point, Scalar
from jax_accel.validation import check_trace_size

_CREEP = 200
# A quadratic model vouches for little beyond this, and audits of so rough a point mostly fail.
_LOOSEST_TOL = 0.01


class Recording(NamedTuple):
    values: bool = False
    iterates: bool = False
    progress: bool = False


class Outcome(NamedTuple):
    point: Point
    status: Array
    steps: Array
    counts: Counts
    trace: Trace | None
    balance: Balance


class _Run(NamedTuple):
    state: State
    steps: Array
    watch: Watch
    trail: Trail
    best: Point | None  # kept only for a method that may raise the objective
    trace: Trace | None


class Carry(NamedTuple):
    """All that a solve remembers."""

    start: Point
    run: _Run
    tally: Tally

    @property
    def done(self) -> Array:
        return self.tally.status != RUNNING

    def outcome(self) -> Outcome:
        run, status = self.run, jnp.where(self.done, self.tally.status, jnp.int32(Status.MAX_STEPS))
        point = run.state.iterate
        if run.best is not None:
            failed = (status == Status.NONFINITE) | (
                (status > Status.MAX_STEPS) & (run.best.value < point.value)
            )
            point = select(failed, run.best, point)
        return Outcome(point, status, run.steps, run.state.counts, run.trace, self.tally.balance)


class Loop:
    def __init__(
        self,
        problem: Problem,
        method: Method,
        tol: Scalar | None,
        max_steps: int,
        recording: Recording,
    ) -> None:
        like = problem.objective.like
        self._problem, self._method, self._max_steps = problem, method, max_steps
        self._recording = recording
        self._progress = Progress(max_steps) if recording.progress else None
        if recording.values:
            check_trace_size(max_steps, recording.iterates * like.size)
        # By default, aim for the rounding floor, but ask of the audit only what most solves give.
        eps, usual = epsilon(like), default_tolerance(like)  # type: ignore[arg-type]
        tol = None if tol is None else jnp.minimum(tol, _LOOSEST_TOL)
        self._aim = jnp.asarray(16 * eps if tol is None else tol / 8, like.dtype)
        required = usual if tol is None else jnp.where(tol > 0, tol, usual)
        self._required = jnp.asarray(required, like.dtype)
        # Watching takes several passes over the variables, so a large solve does it now and then.
        self._stride = 1 if like.size <= 2000 else 6

    def solve(self, x0: Array) -> Outcome:
        outcome = self.advance(self.begin(x0), None).outcome()
        if self._progress is not None:
            self._progress.report(outcome.steps, outcome.point.value, last=True)
        return outcome

    def begin(self, x0: Array) -> Carry:
        objective, geometry, _ = self._problem
        start = objective.evaluate(x0 if geometry is None else geometry.repair(x0))
        if geometry is not None and geometry.constrained:
            start = when(~start.finite, lambda p: objective.evaluate(geometry.inset(p.x)), start)
        usable = start.finite & every(jnp.isfinite(x0))

        trace = None
        if self._recording.values:
            rows = jnp.full(self._max_steps + 1, jnp.nan, x0.dtype)
            trace = Trace(rows, rows[:, None] * x0 if self._recording.iterates else None)
        state = self._state_at(start, Counts(1).plus())
        best = None if self._method.adaptive else start
        run = _Run(state, jnp.int32(0), Watch.start(start), Trail.start(start), best, trace)
        return Carry(start, self._recorded(run, start), Tally.start(usable, x0, geometry))

    def advance(self, carry: Carry, pause: Array | None) -> Carry:
        """Go on to the end, or until the step count reaches `pause`."""
        start = carry.start

        def going(current: tuple[_Run, Tally]) -> Array:
            running = current[1].status == RUNNING
            return running if pause is None else running & (current[0].steps < pause)

        rest = lax.while_loop(going, lambda c: self._attempt(start, *c, pause), carry[1:])
        return Carry(start, *rest)

    def _state_at(self, point: Point, counts: Counts) -> State:
        state = self._method.init(point.x, self._problem.geometry)
        return state._replace(iterate=point, counts=counts)

    def _recorded(self, run: _Run, point: Point) -> _Run:
        if self._progress is not None:
            self._progress.report(run.steps, point.value)
        if run.trace is None:
            return run
        values, iterates = run.trace
        iterates = None if iterates is None else iterates.at[run.steps].set(point.x)
        return run._replace(trace=Trace(values.at[run.steps].set(point.value), iterates))

    def _steps(self, start: Point, current: _Run, unfinished: Callable[[_Run], Array]) -> _Run:
        def idling(current: _Run) -> _Run:
            # Under `vmap` a waiting lane steps too, and its result is discarded.
            return current._replace(state=current.state._replace(halted=~unfinished(current)))

        def repeated(method: Method, going: Callable[[_Run], Array], current: _Run) -> _Run:
            return lax.while_loop(going, lambda c: self._step(method, start, idling(c)), current)

        stages = self._method.stages()
        if stages is None:
            return repeated(self._method, unfinished, current)

        def stage(first: _Run) -> _Run:
            def going(current: _Run) -> Array:
                ready = (current.steps == first.steps) | ~stages.due(current.state)
                return unfinished(current) & ready

            state = stages.upkeep(self._problem, idling(first).state)
            return repeated(stages.rest, going, first._replace(state=state))

        return lax.while_loop(unfinished, stage, current)

    def _step(self, method: Method, start: Point, current: _Run) -> _Run:
        objective, stride = self._problem.objective, self._stride
        old, best = current.state, current.best
        here = old.iterate
        if old.query is not None:
            here = objective.evaluate(old.query)
            old = old._replace(counts=old.counts.plus(Counts(1)))
        state = method.step(self._problem, old, here)
        steps, shown = current.steps + 1, state.iterate

        def observe(watch: Watch) -> Watch:
            before, after = old.iterate, state.iterate
            if is_composite(self._problem.geometry):
                # A variable that a constraint holds keeps a large gradient, which tells nothing.
                before = before._replace(grad=jnp.where(before.x == after.x, 0, before.grad))
            return watch.after(before, after, start.x, self._aim, steps, stride)

        if stride == 1:
            watch = observe(current.watch)
        else:
            watch = when((steps % stride == 0) | (steps == 3), observe, current.watch)
        geometry = self._problem.geometry
        if method.adaptive and geometry is not None and geometry.relative:
            # Mirror steps only creep towards a boundary. An audit's Newton step can land on it.
            watch = watch._replace(
                settled=watch.settled | ((steps % _CREEP == 0) & (self._aim > 0))
            )
        seen = state.iterate if method.evaluates else here
        if best is not None:
            best = select(seen.finite & (seen.value < best.value), seen, best)
            state = state._replace(halted=state.halted | ~seen.finite)
            if any(self._recording):
                if not method.evaluates:
                    shown = shown._replace(value=objective.value(shown.x))
                shown = select(jnp.isfinite(shown.value), shown, best)
        trail = current.trail.after(seen, start.x, steps)
        return self._recorded(_Run(state, steps, watch, trail, best, current.trace), shown)

    def _attempt(
        self, start: Point, current: _Run, tally: Tally, pause: Array | None
    ) -> tuple[_Run, Tally]:
        """Step until an audit is due, and act on it."""
        problem, method, running = self._problem, self._method, tally.status == RUNNING
        limit = self._max_steps if pause is None else pause

        def due(current: _Run) -> Array:
            return current.state.halted | (
                current.watch.settled & (current.steps >= tally.earliest)
            )

        def unfinished(current: _Run) -> Array:
            return running & ~due(current) & (current.steps < limit)

        current = self._steps(start, current, unfinished)
        state, steps = current.state, current.steps
        point = state.iterate if method.evaluates else problem.objective.evaluate(state.iterate.x)
        finite = point.finite & (method.adaptive | ~state.halted)
        audited = finite & due(current) & running
        if pause is not None:
            audited &= steps < pause  # an audit may take a step, so it opens the next call
        history = History(start, current.trail, steps, tally.strikes, tally.sagged)
        verdict = when(
            audited,
            lambda _: audit(problem, point, history, self._required, audited),
            Verdict.skipped(problem, point),
        )
        counts = state.counts.plus(verdict.counts, Counts(int(not method.evaluates)))
        ruling = rule(
            tally,
            verdict,
            start,
            point,
            steps=steps,
            max_steps=self._max_steps,
            finite=finite,
            audited=audited,
            halted=state.halted,
            adaptive=method.adaptive,
            eager=self._aim > 0,
        )
        watch = current.watch._replace(quiet=jnp.int32(0), settled=jnp.array(False))
        reviewed = ruling.tally
        if pause is not None:
            paused = current.watch, tally._replace(status=reviewed.status)
            watch, reviewed = select(audited, (watch, reviewed), paused)
        going_on = current._replace(state=state._replace(iterate=point, counts=counts), watch=watch)

        def restart(current: _Run) -> _Run:
            better = verdict.better
            best = None if current.best is None else better
            watch = Watch.start(better)._replace(settled=ruling.polish)
            state = self._state_at(better, counts)
            run = current._replace(state=state, steps=steps + 1, watch=watch, best=best)
            return self._recorded(run, better)

        return when(ruling.restart, restart, going_on), reviewed
