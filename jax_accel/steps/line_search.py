"""A Wolfe line search that accepts its first trial whenever it can."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jax_accel.models.face import Face, ProxFace
from jax_accel.models.objective import Objective
from jax_accel.numerics import reconcile, select, value_noise
from jax_accel.types import Point

_MAX_TRIALS = 30
_SUFFICIENT = 1e-4


class _Sample(NamedTuple):
    """The objective on the line, measured from the start in units of the starting slope."""

    t: Array
    rise: Array
    slope: Array


class _Carry(NamedTuple):
    point: Point
    last: _Sample
    low: _Sample
    high: _Sample
    t: Array
    final: Array
    done: Array
    trials: Array
    wary: Array


class Searched(NamedTuple):
    """The point reached at `t`, which is 0 on failure, and its slope over the starting slope."""

    point: Point
    t: Array
    slope_left: Array
    trials: Array
    wary: Array  # whether it had to stop short of a boundary


def _between(low: _Sample, high: _Sample, count: Array) -> Array:
    """The next trial inside a bracket, by cubic interpolation with safeguards."""
    width = high.t - low.t
    mean = (high.rise - low.rise) / width
    bend = low.slope + high.slope - 3 * mean
    root = jnp.sqrt(jnp.maximum(bend**2 - low.slope * high.slope, 0))
    cubic = (root + bend - low.slope) / (high.slope - low.slope + 2 * root)
    # Against exponential growth a cubic barely retreats, while a parabola retreats too far.
    parabola = low.slope / (2 * (low.slope - mean))
    fraction = jnp.minimum(cubic, jnp.maximum(4 * parabola, 0.1))
    fraction = jnp.where(jnp.isfinite(fraction), fraction, 0.2 ** jnp.minimum(count, 8))
    from_start = high.t * jnp.clip(fraction, 1e-6, 0.9)
    inside = low.t + width * jnp.clip(jnp.where(jnp.isfinite(cubic), fraction, 0.5), 0.1, 0.9)
    inside = jnp.where(high.t > 20 * low.t, jnp.sqrt(low.t) * jnp.sqrt(high.t), inside)
    return jnp.where(low.t == 0, from_start, inside)


def _beyond(low: _Sample, new: _Sample, count: Array) -> Array:
    """The next trial past `new`, towards where the slope is heading for zero."""
    zero = new.t - new.slope * (new.t - low.t) / (new.slope - low.slope)
    return jnp.clip(jnp.where(new.slope > low.slope, zero, jnp.inf), 2 * new.t, 8 * count * new.t)


def line_search(
    objective: Objective,
    face: Face,
    direction: Array,
    slope: Array,
    flatten: float,
    active: Array,
    negligible: Array | bool = False,
) -> Searched:
    """Find a sufficient decrease along `direction` that leaves at most `flatten` of the `slope`.

    A trial with a non-finite value or gradient is rejected. Only the latest trial is stored, so a
    search that runs out of trials evaluates its best one again. A `negligible` step is judged
    by its value alone, since its slopes are rounding errors.
    """
    here = face.here

    def iterate(carry: _Carry) -> _Carry:
        t, count = carry.t, carry.trials + 1
        point, estimate, ahead = face.probe(objective, direction, slope, t, carry.wary)
        rise = reconcile(here.value, point.value, estimate, face.noise)
        new = _Sample(t, rise / -slope, ahead / -slope)
        lower = (new.rise <= -_SUFFICIENT * t) & (new.rise <= carry.low.rise)
        done = carry.final | (lower & (new.slope >= -flatten))
        done |= negligible & (rise <= value_noise(here.value) + face.noise)
        low, high = select(lower, (new, carry.high), (carry.low, new))
        tries = count.astype(t.dtype)
        t = jnp.where(high.t < jnp.inf, _between(low, high, tries), _beyond(carry.low, new, tries))
        vanished = ~lower & (point.value == here.value) & (ahead == slope)
        final = vanished | (count >= _MAX_TRIALS) | (high.t - low.t < 0.01 * low.t)
        t = jnp.where(final, low.t, t)
        after = _Carry(point, new, low, high, t, final, done, count, carry.wary)
        if isinstance(face, ProxFace):
            # The objective may be infinite on the boundary alone, so try the same step short of it.
            again = carry._replace(point=point, trials=count, wary=jnp.array(True))
            return select(~point.finite & ~carry.wary & ~carry.final, again, after)
        return after

    zero = jnp.zeros_like(slope)
    origin = _Sample(zero, zero, zero - 1)
    idle = ~(active & (slope < 0) & jnp.isfinite(slope))
    unbounded = origin._replace(t=zero + jnp.inf)
    no = jnp.array(False)
    start = _Carry(here, origin, origin, unbounded, zero + 1, no, idle, jnp.int32(0), no)
    end = lax.while_loop(lambda carry: ~carry.done, iterate, start)
    return Searched(end.point, end.last.t, -end.last.slope, end.trials, end.wary)
