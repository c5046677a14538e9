"""What follows from an audit, given those before it: an end, a restart, or more steps."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jax_accel.driver.audit import Verdict
from jax_accel.driver.local import Balance
from jax_accel.driver.result import Status
from jax_accel.driver.watch import is_overflowing
from jax_accel.geometry import Geometry
from jax_accel.numerics import epsilon
from jax_accel.reductions import largest
from jax_accel.types import Point

RUNNING = -1
# After this many audits in a row without progress, the audit's own step is tried; after twice as
# many, the solve has stalled.
_STRIKES = 2
# A run shorter than this that meets its limit far from the start may just be on its way.
_LONG_RUN = 1000


class Tally(NamedTuple):
    status: Array
    earliest: Array  # the first step at which settling earns another audit
    strikes: Array
    sagged: Array  # whether any audit saw a valley lead on
    value: Array  # the value at the last audit that saw progress
    decrement: Array  # the least that any audit saw
    balance: Balance

    @classmethod
    def start(cls, usable: Array, x: Array, geometry: Geometry | None) -> "Tally":
        status = jnp.where(usable, RUNNING, Status.NONFINITE).astype(jnp.int32)
        zero, infinity = jnp.int32(0), jnp.full((), jnp.inf, x.dtype)
        balance = Balance.empty(x, geometry)
        return cls(status, zero, zero, jnp.array(False), infinity, infinity, balance)


class Ruling(NamedTuple):
    tally: Tally
    restart: Array  # at the audit's better point
    polish: Array  # audit that point at once, unless the solve ends there


def rule(
    tally: Tally,
    verdict: Verdict,
    start: Point,
    point: Point,
    *,
    steps: Array,
    max_steps: int,
    finite: Array,
    audited: Array,
    halted: Array,
    adaptive: bool,
    eager: Array,
) -> Ruling:
    """`eager` says that the caller wants an answer soon, rather than the method's own iterates."""
    lowered = point.value < tally.value - verdict.noise
    progress = lowered | (verdict.decrement < tally.decrement / 2)
    strikes = jnp.where(progress, 0, tally.strikes + 1)
    # An offset can hide progress from the values, so a solve that can still descend never stalls.
    descending = verdict.improved & verdict.sloping & ~verdict.asymptote
    strikes = jnp.where(descending, jnp.minimum(strikes, _STRIKES), strikes)
    stuck = halted | (strikes >= _STRIKES)
    # A restart costs the method its memory. A Newton model that promises more than the whole
    # descent so far is wild, and not worth that.
    finishing = verdict.decrement <= start.value - point.value + verdict.noise
    finishing &= adaptive & eager
    rescue = verdict.improved & (stuck | verdict.escaped | finishing)
    stalled = audited & ((halted & ~verdict.improved) | (strikes >= 2 * _STRIKES))
    # Descent may carry the variables or the value beyond all proportion to the start.
    far = epsilon(start.x) * largest(point.x) > jnp.maximum(largest(start.x), 1)
    deep = -epsilon(start.x) * point.value > jnp.maximum(jnp.abs(start.value), 1)
    ran_away = (far | deep) & (point.value < start.value)
    overflowing = ran_away & (is_overflowing(point.value) | is_overflowing(-largest(point.x)))
    # Where only the rounding test passed, Newton steps go on for as long as they clearly help.
    polish = verdict.converged & rescue & (verdict.decrement < tally.decrement / 4)
    polish &= eager & (steps < max_steps - 1)
    converged = verdict.converged & (verdict.final | ~polish) & ~overflowing
    ended = ~verdict.improved & (verdict.stationary | ~progress)
    hopeless = verdict.asymptote & (stalled | ended | (far & ~lowered))
    hopeless |= stalled & verdict.drifting
    hopeless |= overflowing | (ran_away & (stalled | (steps >= jnp.maximum(max_steps, _LONG_RUN))))
    # Each status overrules those before it. `jnp.select` would add a reduction to every call.
    status = jnp.int32(RUNNING)
    for holds, overruling in (
        (steps >= max_steps, Status.MAX_STEPS),
        (stalled, Status.STALLED),
        (hopeless, Status.NO_MINIMIZER),
        (converged, Status.CONVERGED),
        (~finite, Status.NONFINITE),
    ):
        status = jnp.where(holds, jnp.int32(overruling), status)
    rescue &= (status == RUNNING) | (converged & polish)
    # The first steps after a restart are short, and look settled. If the audit's own moves are
    # getting nowhere, the method needs the time to learn the curvature again, unless that would
    # only carry it on along a ravine, to where rounding hides the fall.
    soon = rescue & ((strikes == 0) | verdict.stationary | verdict.drifting)
    # After a final step, a method could only wander in the rounding errors.
    polish |= rescue & verdict.final & ~verdict.stationary & eager & (steps < max_steps - 1)
    tally = Tally(
        status,
        jnp.where(soon | polish, 0, steps + 1 + steps // 8),
        strikes,
        tally.sagged | verdict.sagging,
        jnp.where(progress, jnp.minimum(tally.value, point.value), tally.value),
        jnp.minimum(tally.decrement, verdict.decrement),
        verdict.balance,
    )
    return Ruling(tally, rescue, polish)
