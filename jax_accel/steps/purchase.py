"""When to buy curvature: once steps have paid for it, while progress is slow, while it helps."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

# The progress, in nats of the predicted decrease, that a purchase is meant to serve, and the steps
# that this would take with good curvature.
_HORIZON_NATS, _HORIZON_STEPS = 10, 6
_MAX_WAIT, _REVIEWS_PER_PART = 8, 4
# Many solves end within a few dozen steps, so curvature that dear waits until it is paid in full.
_DEAR = 20


class Ledger(NamedTuple):
    """Progress is the rate, in nats per step, at which the predicted decrease shrinks."""

    checkpoint: Array  # the predicted decrease at the last review
    rate_before: Array  # the progress before a purchase that has yet to be judged, else NaN
    wait: Array  # the reviews between purchases
    waited: Array

    @classmethod
    def start(cls, zero: Array) -> "Ledger":
        return cls(zero, zero + jnp.nan, jnp.int32(1), jnp.int32(0))


def review_period(price: float) -> int:
    """Reviews fall on fixed steps, so that the lanes of a `vmap` buy together."""
    return max(round(price * (0.7 if price < _DEAR else 1)), 2)


def review(
    ledger: Ledger, decrease: Array, steps: Array, price: float, parts: int
) -> tuple[Ledger, Array]:
    """The ledger after a period that ended with the predicted `decrease`, and how much to buy.

    The data has `parts`, each at `price`. One can miss the few rows that hold the curvature, so
    more are bought, and less often, if purchases do not help or the solve takes many `steps`.
    """
    period = review_period(price)
    rate = jnp.log(ledger.checkpoint / decrease) / period
    rate = jnp.where(rate > 0, rate, 0)
    helped = rate > 1.5 * jnp.maximum(ledger.rate_before, 0.5 / period)
    wait = jnp.where(helped, 1, jnp.minimum(2 * ledger.wait, _MAX_WAIT))
    wait = jnp.where(jnp.isnan(ledger.rate_before), ledger.wait, wait)
    amount = jnp.minimum(jnp.maximum(wait, 1 + steps // (_REVIEWS_PER_PART * period)), parts)
    buy = rate < _HORIZON_NATS / (price + _HORIZON_STEPS)
    buy &= ledger.waited + 1 >= jnp.maximum(wait, amount)
    waited = jnp.where(buy, 0, ledger.waited + 1)
    return Ledger(decrease, jnp.where(buy, rate, jnp.nan), wait, waited), buy * amount
