"""The largest admissible constant C of the rate-matching scheme. docs/theory.md has the proof."""

from jax_accel.types import Scalar


def paper_constant(order: int, N: Scalar) -> Scalar:
    """The constant of Wibisono, Wilson and Jordan (2016)."""
    return (N**2 - 1) ** ((order - 2) / 2) / ((2.0 * N) ** (order - 1) * float(order**order))


def sharp_constant(order: int, N: Scalar) -> Scalar:
    """The constant that the same proof gives with no factor dropped: 4 to 34 times the paper's.

    That range is for orders 2 to 5, and grows with the order.
    """
    if order == 2:
        return 1 / (2 * N)
    numerator = ((N**2 - 1) / (order - 2)) ** ((order - 2) / 2)
    return numerator / ((1.0 * N) ** (order - 1) * order ** (1 + order / 2))
