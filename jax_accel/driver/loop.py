"""Runs a method until its iterates settle, audits the point, and goes on if the audit fails."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jax_accel.driver.audit import Verdict, audit
from jax_accel.driver.local import Balance
from jax_accel.driver.result import Status
from jax_accel.driver.watch import Watch, has_run_away, is_overflowing
from jax_accel.numerics import epsilon, largest, select, when
from jax_accel.protocols import Method, Problem, State, is_constrained
from jax_accel.types import Counts, Point

_RUNNING = -1
# After this many audits in a row without progress, the audit's own step is tried; after twice as
# many, the solve has stalled.
_STRIKES = 2
# A run shorter than this that meets its limit far from the start may just be on its way.
_LONG_RUN = 1000


class Outcome(NamedTuple):
    point: Point
    status: Array
    steps: Array
    counts: Counts
    trace: Array | None
    balance: Balance


class _Run(NamedTuple):
    state: State
    steps: Array
    watch: Watch
    best: Point | None  # kept only for a method that may raise the objective
    trace: Array | None


class _Audits(NamedTuple):
    status: Array
    earliest: Array  # the first step at which settling earns another audit
    strikes: Array
    value: Array  # the least value and decrement that any audit saw
    decrement: Array
    balance: Balance


def run(
    problem: Problem, method: Method, x0: Array, tol: Array | None, max_steps: int, trace: bool
) -> Outcome:
    objective, geometry = problem
    eps = epsilon(x0)
    # By default, aim for the rounding floor, but ask of the audit only what most solves can give.
    aim = jnp.asarray(16 * eps if tol is None else tol / 8, x0.dtype)
    required = jnp.asarray(eps ** (2 / 3), x0.dtype)
    required = required if tol is None else jnp.where(tol > 0, tol, required).astype(x0.dtype)
    start = objective.evaluate(x0 if geometry is None else geometry.repair(x0))
    usable = start.finite & jnp.all(jnp.isfinite(x0))

    # Watching takes several passes over the variables, so a large solve does it now and then.
    stride = 1 if x0.size <= 2000 else 6

    def begin(point: Point, counts: Counts) -> State:
        return method.init(point.x, geometry)._replace(iterate=point, counts=counts)

    def record(current: _Run, value: Array) -> Array | None:
        return None if current.trace is None else current.trace.at[current.steps + 1].set(value)

    def step(current: _Run) -> _Run:
        old, best = current.state, current.best
        here = old.iterate
        if old.query is not None:
            here = objective.evaluate(old.query)
            old = old._replace(counts=old.counts.plus(Counts(1)))
        state = method.step(problem, old, here)
        steps, value = current.steps + 1, state.iterate.value

        def observe(watch: Watch) -> Watch:
            return watch.after(old.iterate, state.iterate, start.x, aim, steps, stride)

        if stride == 1:
            watch = observe(current.watch)
        else:
            watch = when((steps % stride == 0) | (steps == 3), observe, current.watch)
        if best is not None:
            seen = state.iterate if method.evaluates else here
            best = select(seen.finite & (seen.value < best.value), seen, best)
            state = state._replace(halted=state.halted | ~seen.finite)
            if trace:
                value = value if method.evaluates else objective.fun(state.iterate.x)
                value = jnp.where(jnp.isfinite(value), value, best.value)
        return _Run(state, steps, watch, best, record(current, value))

    def attempt(carry: tuple[_Run, _Audits]) -> tuple[_Run, _Audits]:
        current, audits = carry

        def due(current: _Run) -> Array:
            return current.state.halted | (
                current.watch.settled & (current.steps >= audits.earliest)
            )

        def unfinished(current: _Run) -> Array:
            return ~due(current) & (current.steps < max_steps)

        def step_or_idle(current: _Run) -> _Run:
            # Under `vmap` a waiting lane steps too, and its result is discarded.
            return step(current._replace(state=current.state._replace(halted=~unfinished(current))))

        current = lax.while_loop(unfinished, step_or_idle, current)
        state, steps = current.state, current.steps
        point = state.iterate if method.evaluates else objective.evaluate(state.iterate.x)
        finite = usable & point.finite & (method.adaptive | ~state.halted)
        audited = finite & due(current) & (audits.status == _RUNNING)
        verdict = when(
            audited,
            lambda _: audit(problem, point, start, required, steps, audited),
            Verdict.skipped(point),
        )
        counts = state.counts.plus(verdict.counts, Counts(int(not method.evaluates)))

        progress = point.value < audits.value - verdict.noise
        progress |= verdict.decrement < audits.decrement / 2
        strikes = jnp.where(progress, 0, audits.strikes + 1)
        stuck = state.halted | (strikes >= _STRIKES)
        # A restart costs the method its memory. A Newton model that promises more than the whole
        # descent so far is wild, and not worth that.
        finishing = verdict.decrement <= start.value - point.value + verdict.noise
        finishing &= method.adaptive & (aim > 0)
        rescue = verdict.improved & (stuck | verdict.escaped | finishing)
        stalled = audited & ((state.halted & ~verdict.improved) | (strikes >= 2 * _STRIKES))
        ran_away = has_run_away(start, point)
        overflowing = ran_away & (is_overflowing(point.value) | is_overflowing(-largest(point.x)))
        # Where only the rounding test passed, Newton steps go on for as long as they clearly help.
        polish = verdict.converged & rescue & (verdict.decrement < audits.decrement / 4)
        polish &= (aim > 0) & (steps < max_steps - 1)
        converged = verdict.converged & ~polish & ~overflowing
        hopeless = verdict.asymptote & (stalled | ~verdict.improved) | (stalled & verdict.drifting)
        hopeless |= overflowing | (ran_away & (stalled | (steps >= max(max_steps, _LONG_RUN))))
        status = jnp.select(
            [~finite, converged, hopeless, stalled],
            [Status.NONFINITE, Status.CONVERGED, Status.NO_MINIMIZER, Status.STALLED],
            jnp.where(steps >= max_steps, Status.MAX_STEPS, _RUNNING),
        ).astype(jnp.int32)

        rescue &= status == _RUNNING
        going_on = current._replace(
            state=state._replace(iterate=point, counts=counts, halted=status != _RUNNING),
            watch=current.watch._replace(quiet=jnp.int32(0), settled=jnp.array(False)),
        )

        def restart(current: _Run) -> _Run:
            better = verdict.better
            if is_constrained(geometry):
                better = objective.evaluate(better.x)  # the audit's gradient is that on a face
            best = None if current.best is None else better
            trace = record(current, better.value)
            watch = Watch.start(better)._replace(settled=polish)
            return _Run(begin(better, counts), steps + 1, watch, best, trace)

        audits = _Audits(
            status,
            jnp.where(rescue, 0, steps + 1 + steps // 8),
            strikes,
            jnp.minimum(audits.value, point.value),
            jnp.minimum(audits.decrement, verdict.decrement),
            verdict.balance,
        )
        return when(rescue, restart, going_on), audits

    history = jnp.full(max_steps + 1, jnp.nan, x0.dtype).at[0].set(start.value) if trace else None
    state = begin(start, Counts(1).plus())._replace(halted=~usable)
    zero, infinity = jnp.int32(0), jnp.full((), jnp.inf, x0.dtype)
    first = _Run(state, zero, Watch.start(start), None if method.adaptive else start, history)
    audits = _Audits(jnp.int32(_RUNNING), zero, zero, infinity, infinity, Balance.empty(x0))
    last, audits = lax.while_loop(
        lambda carry: carry[1].status == _RUNNING, attempt, (first, audits)
    )

    point = last.state.iterate
    if last.best is not None:
        failed = (audits.status == Status.NONFINITE) | (
            (audits.status > Status.MAX_STEPS) & (last.best.value < point.value)
        )
        point = select(failed, last.best, point)
    return Outcome(point, audits.status, last.steps, last.state.counts, last.trace, audits.balance)
