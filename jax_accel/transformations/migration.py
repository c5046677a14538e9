"""Opens optimizer states that were stored in an earlier format."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax.scipy.linalg import block_diag

from jax_accel.transformations.adaptive import AdaptiveState
from jax_accel.transformations.kronecker import Factor, Factors, carry_squares, fold, no_history
from jax_accel.transformations.layers import Layer, find_layers, split
from jax_accel.transformations.metric import Moments, share_out
from jax_accel.types import PyTree


def restore_format_1(restore: Callable[[PyTree], PyTree], fresh: PyTree) -> PyTree:
    """Open a checkpoint that holds a Kronecker state written by version 0.2.

    Args:
        restore: your checkpoint library's way to fill a template, such as
            `lambda like: checkpointer.restore(path, like)`.
        fresh: the template that you would give it today: any tree that holds the optimizer's state.

    The iterate, the count and the metric carry over. The mean gradient starts at zero.
    """

    def each(convert: Callable[..., AdaptiveState], *others: PyTree) -> PyTree:
        def node(state: PyTree, *rest: PyTree) -> PyTree:
            if _is_kronecker(state):
                return convert(state, *rest)
            return rest[0] if rest else state

        return jax.tree.map(node, fresh, *others, is_leaf=_is_kronecker)

    return each(_upgraded, restore(each(_template)))


def _is_kronecker(node: object) -> bool:
    return isinstance(node, AdaptiveState) and isinstance(node.moments, Moments)


def _max_size(state: AdaptiveState) -> int:
    """A `max_factor_size` that gives this state. Its largest factor may include a bias."""
    sizes = [basis.shape[0] for basis in jax.tree.leaves(state.factors)[1::2]]
    largest = max(sizes, default=1)
    layers = find_layers(state.average, largest)
    return largest - (sizes != [size for layer in layers for size in layer.folding.sizes])


def _template(fresh: AdaptiveState) -> AdaptiveState:
    """Format 1 had no mean gradient, and factors for each leaf alone."""
    size, leaves = _max_size(fresh), jax.tree.leaves(fresh.average)
    factors = tuple(factor for x in leaves for factor in no_history(fold(x.shape, size), x))
    return fresh._replace(moments=fresh.moments.square, factors=factors)


def _upgraded(fresh: AdaptiveState, old: AdaptiveState) -> AdaptiveState:
    size, squares = _max_size(fresh), jax.tree.leaves(old.moments)
    foldings = [fold(x.shape, size) for x in squares]
    owned = share_out(foldings, old.factors)

    def merged(layer: Layer) -> Factors:
        kernel, *biases = layer.leaves
        if not biases:
            return owned[kernel]
        (bias,), like = biases, jax.tree.leaves(fresh.average)[kernel]
        # A side of length 1 had no factor.
        had = list(layer.folding.shape)
        had[layer.axis] -= 1
        kept, unit = iter(owned[kernel]), Factor(*jnp.ones((2, 1, 1), like.dtype))
        factors = {axis: next(kept) if had[axis] > 1 else unit for axis in layer.folding.axes}
        inputs, outputs = factors[layer.axis], factors.get(1 - layer.axis)
        factors[layer.axis] = Factor(
            block_diag(inputs.covariance, 0 * unit.covariance), block_diag(inputs.basis, unit.basis)
        )
        # The bias's mean squares move from its own bases to that of the kernel's outputs.
        identities = no_history(foldings[bias], like)
        squares[bias] = carry_squares(foldings[bias], owned[bias], identities, squares[bias])
        if outputs is not None:
            squares[bias] = squares[bias].ravel() @ jnp.abs(outputs.basis) ** 2
        return tuple(factors.values())

    layers = find_layers(fresh.average, size)
    factors = tuple(factor for layer in layers for factor in merged(layer))
    square = split(layers, [layer.join(squares) for layer in layers], fresh.average)
    blank = jax.tree.map(jnp.zeros_like, fresh)
    moments = blank.moments._replace(square=square)
    return old._replace(moments=moments, factors=factors or blank.factors)
