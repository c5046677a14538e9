"""The regularised quadratic subproblem in the eigenbasis of its Hessian."""

import jax.numpy as jnp
from jax import Array, lax

from jax_accel.numerics import epsilon, nonzero, norm, tiny
from jax_accel.reductions import largest

_MAX_ITERATIONS = 100


def solve_secular(eigenvalues: Array, linear: Array, weight: Array, power: int) -> Array:
    r"""The global minimiser of $c \cdot s + \sum_i \mu_i s_i^2 / 2 + \sigma \|s\|^p / p$.

    `eigenvalues` ascend and may be negative. The minimiser is $s = -c / (\mu + \lambda)$ with
    $\lambda = \sigma \|s\|^{p-2} \ge -\mu_0$. For `power=2` it may not exist, which gives NaN.
    """
    eps = epsilon(linear)
    # A singular convex Hessian has eigenvalues that are negative by rounding alone.
    rounding = eigenvalues > -4 * eps * largest(eigenvalues)
    eigenvalues = jnp.where(rounding, jnp.maximum(eigenvalues, 0), eigenvalues)
    if power == 2:
        return jnp.where(eigenvalues[0] + weight > 0, -linear / (eigenvalues + weight), jnp.nan)

    shift = jnp.maximum(-eigenvalues[0], 0)
    gaps = eigenvalues + shift
    # In the hard case c has no part along the lowest eigenvector. Lending it one of rounding size
    # makes the case ordinary, as the unknown below is the distance from the pole.
    least = eps * shift * (shift / weight) ** (1 / (power - 2))
    linear = linear.at[0].set(jnp.where(jnp.abs(linear[0]) < least, -least, linear[0]))

    # In these units the weight and the norm of c are 1, and the root is at most 1.
    size = nonzero(norm(linear))
    length = size ** (1 / (power - 1)) / weight ** (1 / (power - 1))
    linear, gaps, shift = linear / size, gaps * (length / size), shift * (length / size)

    def unfinished(carry: tuple[Array, ...]) -> Array:
        *_, moved, count = carry
        return (moved > 4 * eps) & (count < _MAX_ITERATIONS)

    def newton(carry: tuple[Array, ...]) -> tuple[Array, ...]:
        """One safeguarded Newton step on log λ - (p-2) log‖s‖, in the logarithm of the distance."""
        distance, low, high, _, count = carry
        step = linear / (gaps + distance)
        radius = nonzero(norm(step))
        excess = (power - 2) * jnp.log((shift + distance) ** (1 / (power - 2)) / radius)
        slope = distance / (shift + distance)
        slope += (power - 2) * jnp.sum((step / radius) ** 2 * (distance / (gaps + distance)))
        low, high = jnp.where(excess < 0, distance, low), jnp.where(excess > 0, distance, high)
        proposal = distance * jnp.exp(-excess / slope)
        inside = (proposal > low) & (proposal < high)
        proposal = jnp.where(inside, proposal, jnp.sqrt(low) * jnp.sqrt(high))
        proposal = jnp.where(jnp.abs(excess) <= 2 * power * eps, distance, proposal)
        return proposal, low, high, jnp.abs(proposal / distance - 1), count + 1

    one = jnp.ones_like(size)
    start: tuple[Array, ...] = (one, tiny(one) * one, one, one, jnp.int32(0))
    distance, *_ = lax.while_loop(unfinished, newton, start)
    return -length * linear / (gaps + distance)
