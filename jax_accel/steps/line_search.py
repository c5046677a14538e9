"""A Wolfe line search that accepts its first trial whenever it can."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jax_accel.branching import select, when
from jax_accel.models.face import Face, ProxFace
from jax_accel.models.objective import Objective
from jax_accel.numerics import epsilon, reconcile, value_noise
from jax_accel.reductions import largest, totals
from jax_accel.types import Point, Scalar

_MAX_TRIALS, _PATIENT_TRIALS = 30, 5
_SUFFICIENT = 1e-4
_OVERSHOOT = 0.01


class _Sample(NamedTuple):
    """The objective on the line, measured from the start in units of the starting slope."""

    t: Array
    rise: Array
    slope: Array


class Searched(NamedTuple):
    """The point reached at `t`, which is 0 on failure, and its slope over the starting slope."""

    point: Point
    t: Array
    slope_left: Array
    trials: Array
    wary: Array  # whether it had to stop short of a boundary


class _Trial(NamedTuple):
    point: Point
    sample: _Sample
    final: Array  # whether the search ends here, whatever it found
    number: Array
    wary: Array


class _Carry(NamedTuple):
    trial: _Trial
    low: _Sample
    high: _Sample
    lower: Array
    done: Array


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
    # A retreat that has gone on for long speeds up, since its first trial may be off by any factor.
    hasty = jnp.minimum(fraction, 0.1 ** (count - _PATIENT_TRIALS))
    from_start = high.t * jnp.clip(hasty, 1e-6, 0.9)
    inside = low.t + width * jnp.clip(jnp.where(jnp.isfinite(cubic), fraction, 0.5), 0.1, 0.9)
    inside = jnp.where(high.t > 20 * low.t, jnp.sqrt(low.t) * jnp.sqrt(high.t), inside)
    return jnp.where(low.t == 0, from_start, inside)


def _beyond(low: _Sample, new: _Sample, count: Array) -> Array:
    """The next trial past `new`, towards where the slope is heading for zero."""
    zero = new.t - new.slope * (new.t - low.t) / (new.slope - low.slope)
    return jnp.clip(jnp.where(new.slope > low.slope, zero, jnp.inf), 2 * new.t, 8 * count * new.t)


def longest_step(x: Array, direction: Array, sizes: float) -> Array:
    """The step that moves some variable by this many of its `sizes`, each of which is at least 1.

    A long slope in one variable must not carry the others out to where they have no effect.
    """
    return sizes / largest(direction / jnp.maximum(jnp.abs(x), 1))


def line_search(
    objective: Objective,
    face: Face,
    direction: Array,
    slope: Array,
    flatten: float,
    active: Array,
    negligible: Array | bool = False,
    longest: Scalar = jnp.inf,
) -> Searched:
    """Find a sufficient decrease along `direction` that leaves at most `flatten` of the `slope`.

    A trial with a non-finite value or gradient is rejected. Only the latest trial is stored, so a
    search that runs out of trials evaluates its best one again. A `negligible` step is judged
    by its value alone, since its slopes are rounding errors. At the `longest` step, any slope
    will do.
    """
    here, zero = face.here, jnp.zeros_like(slope)

    def attempt(t: Array, final: Array, count: Array, wary: Array) -> _Trial:
        point, estimate, ahead = face.probe(objective, direction, slope, t, wary)
        rise = reconcile(here.value, point.value, estimate, face.noise)
        final |= negligible & (rise <= value_noise(here.value) + face.noise)
        return _Trial(point, _Sample(t, rise / -slope, ahead / -slope), final, count + 1, wary)

    def judge(trial: _Trial, best: Array, short: Array, long: Scalar) -> tuple[Array, Array]:
        """Whether a trial improves on the `best` rise so far, and whether it ends the search."""
        # Where the values are too coarse to tell, the sign of the slope decides. The ends of a long
        # step that overshot can hide a rise between them.
        new, blind = trial.sample, abs(trial.point.value - here.value) <= value_noise(here.value)
        lower = (new.rise <= best) | (blind & (new.slope < 0))
        lower &= ~(blind & (new.t > short) & (new.slope > _OVERSHOOT))
        lower &= new.rise <= -_SUFFICIENT * new.t
        # A slope that no value confirms may be rounding, which leads on for ever.
        enough = (new.slope >= -flatten) | (blind & (new.t > long)) | (new.t >= longest)
        return lower, trial.final | (lower & enough)

    def go_on(first: _Trial) -> _Trial:
        weights = jnp.abs(here.grad)
        size, length = totals(weights * jnp.abs(here.x), weights * jnp.abs(direction))
        limits = epsilon(slope) ** (1 / 3) * size / -slope, size / length

        def retry(carry: _Carry) -> _Carry:
            (point, new, _, count, wary), old = carry.trial, (carry.low, carry.high)
            low, high = select(carry.lower, (new, carry.high), (carry.low, new))
            tries = count.astype(slope.dtype)
            inside, outside = _between(low, high, tries), _beyond(carry.low, new, tries)
            vanished = ~carry.lower & (point.value == here.value) & (new.slope == -1)
            final = vanished | (count >= _MAX_TRIALS) | (high.t - low.t < 0.01 * low.t)
            t = jnp.where(high.t < jnp.inf, inside, jnp.minimum(outside, longest))
            t = jnp.where(final, low.t, t)
            if isinstance(face, ProxFace):
                # The objective may be infinite on the boundary alone, so stop just short of it.
                again = ~point.finite & ~wary
                t, low, high = select(again, (new.t, *old), (t, low, high))
                final, wary = final & ~again, wary | again
            trial = attempt(t, final, count, wary)
            return _Carry(trial, low, high, *judge(trial, low.rise, *limits))

        origin = _Sample(zero, zero, zero - 1)
        beyond = origin._replace(t=zero + jnp.inf)
        start = _Carry(first, origin, beyond, *judge(first, zero, *limits))
        return lax.while_loop(lambda carry: ~carry.done, retry, start).trial

    # The first trial stands outside the loop, so that a step that accepts it pays for no bracket.
    downhill = active & (slope < 0) & jnp.isfinite(slope)
    t = jnp.where(downhill, jnp.minimum(zero + 1, longest), 0)
    first = attempt(t, ~downhill, jnp.int32(0), jnp.array(False))
    end = when(~judge(first, zero, zero, jnp.inf)[1], go_on, first)
    return Searched(end.point, end.sample.t, -end.sample.slope, end.number, end.wary)
