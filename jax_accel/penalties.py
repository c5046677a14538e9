"""Convex penalties with kinks, which a solve adds to the objective and meets exactly.

A weight is a nonnegative number, an array that broadcasts to every leaf, or a tree of those. It can
be traced and differentiated. To penalise only some leaves, pass a tree of penalties with None for
the others.
"""

import abc
from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from jax_accel.numerics import nonzero
from jax_accel.spectral import shrink_singular_values, singular_values
from jax_accel.trees import as_setting, averaged, known, pooled, spread
from jax_accel.types import PyTree

__all__ = ["Penalty", "custom", "elastic_net", "group_l1", "l1", "nuclear"]


class Penalty(eqx.Module):
    @abc.abstractmethod
    def value(self, x: PyTree) -> Array:
        """The penalty at `x`."""

    @abc.abstractmethod
    def prox(self, x: PyTree, sizes: PyTree) -> PyTree:
        r"""The $z$ that minimises $\sum_i (z_i - x_i)^2 / 2 t_i$ plus the penalty.

        The step `sizes` $t$ are one number, or a tree that comes from `pool`.
        """

    def stop_at_kinks(self, x: PyTree, origin: PyTree) -> PyTree:
        """`x`, cut short wherever the way from `origin` crosses a kink."""
        return x

    def pool(self, sizes: PyTree) -> PyTree:
        """`sizes`, averaged over each group of entries that `prox` must treat alike."""
        return pooled(sizes)


def _checked(weight: PyTree) -> PyTree:
    weight = as_setting("A penalty's weight", weight)
    if weight is None or not all(np.all((w >= 0) & (w < np.inf)) for w in known(weight)):
        raise ValueError(f"A penalty's weight must be finite and at least 0, but got {weight}.")
    return weight


def _weights(weight: PyTree, x: PyTree) -> PyTree:
    """One weight per entry. A negative one can only have been traced, and makes a solve fail."""
    weight = jax.tree.map(lambda w: w + jnp.where(w >= 0, 0, jnp.nan), weight)
    return spread("A penalty's weight", weight, x)


def _sizes(sizes: PyTree, x: PyTree) -> PyTree:
    return spread("The step size", sizes, x)


def _root(squares: Array) -> Array:
    """The square root, with the derivative 0 at 0."""
    return jnp.where(squares > 0, jnp.sqrt(nonzero(squares)), squares)


def _shrunk(x: Array, length: Array, threshold: Array) -> Array:
    """`x`, whose norm is `length`, shortened by `threshold`."""
    return jnp.where(length < threshold, 0, x - threshold * (x / nonzero(length)))


def _soft_threshold(x: Array, threshold: Array) -> Array:
    if jnp.iscomplexobj(x):
        return _shrunk(x, jnp.abs(x), threshold)
    return jnp.where(jnp.abs(x) < threshold, 0, x - threshold * jnp.sign(x))


class ElasticNet(Penalty):
    """The one penalty that acts on each entry alone, and so combines with a box."""

    l1: PyTree
    l2: PyTree

    def _map(self, function: Callable[..., Array], x: PyTree, *rest: PyTree) -> PyTree:
        return jax.tree.map(function, x, _weights(self.l1, x), _weights(self.l2, x), *rest)

    def value(self, x: PyTree) -> Array:
        return optax.tree.sum(self._map(lambda x, a, b: abs(x) * (a + b * abs(x) / 2), x))

    def prox(self, x: PyTree, sizes: PyTree) -> PyTree:
        def leaf(x: Array, l1: Array, l2: Array, size: Array) -> Array:
            return _soft_threshold(x, size * l1) / (1 + size * l2)

        return self._map(leaf, x, _sizes(sizes, x))

    def stop_at_kinks(self, x: PyTree, origin: PyTree) -> PyTree:
        def leaf(x: Array, l1: Array, _: Array, origin: Array) -> Array:
            return jnp.where((jnp.real(x * jnp.conj(origin)) < 0) & (l1 > 0), 0, x)

        return self._map(leaf, x, origin)

    def pool(self, sizes: PyTree) -> PyTree:
        return sizes

    def vertex(self, grad: PyTree) -> PyTree:
        r"""The $v$ that minimises $\langle g, v \rangle$ plus the penalty. It may be infinite."""
        return self._map(
            lambda g, l1, l2: jnp.where(abs(g) <= l1, 0, -_soft_threshold(g, l1) / l2), grad
        )


class _GroupL1(Penalty):
    weight: PyTree
    groups: Array | None
    count: int = eqx.field(static=True)
    axis: int | tuple[int, ...] | None = eqx.field(static=True)

    def _mean(self, x: Array) -> Array:
        """Each entry's mean over its group."""
        if self.groups is None:
            return averaged(x, self.axis if x.ndim else None)
        if self.groups.shape != x.shape:
            raise ValueError(
                f"groups has shape {self.groups.shape}, but a parameter has shape {x.shape}."
            )
        labels, terms = self.groups.ravel(), jnp.stack([x, jnp.ones_like(x)], -1).reshape(-1, 2)
        sums, counts = jax.ops.segment_sum(terms, labels, self.count).T
        return (sums / nonzero(counts))[self.groups]

    def _counts(self, x: Array) -> Array | int:
        if self.groups is not None:
            return jnp.bincount(self.groups.ravel(), length=self.count)[self.groups]
        return x.size // jnp.sum(x, self.axis if x.ndim else None).size

    def _length(self, x: Array) -> Array:
        squares = self._mean(jnp.real(x * jnp.conj(x)))
        return _root(squares * jnp.asarray(self._counts(x), squares.dtype))

    def value(self, x: PyTree) -> Array:
        def leaf(x: Array, weight: Array) -> Array:
            return weight * self._length(x) / jnp.asarray(self._counts(x), weight.dtype)

        return optax.tree.sum(jax.tree.map(leaf, x, _weights(self.weight, x)))

    def prox(self, x: PyTree, sizes: PyTree) -> PyTree:
        def leaf(x: Array, weight: Array, size: Array) -> Array:
            return _shrunk(x, self._length(x), size * self._mean(weight))

        return jax.tree.map(leaf, x, _weights(self.weight, x), _sizes(sizes, x))

    def stop_at_kinks(self, x: PyTree, origin: PyTree) -> PyTree:
        def leaf(x: Array, weight: Array, origin: Array) -> Array:
            turned = self._mean(jnp.real(x * jnp.conj(origin))) < 0
            return jnp.where(turned & (self._mean(weight) > 0), 0, x)

        return jax.tree.map(leaf, x, _weights(self.weight, x), origin)

    def pool(self, sizes: PyTree) -> PyTree:
        return jax.tree.map(self._mean, sizes)


class _Nuclear(Penalty):
    weight: PyTree

    def _per_matrix(self, values: Array) -> Array:
        if values.ndim < 2:
            raise ValueError(
                f"The nuclear norm needs matrices, but a leaf has shape {values.shape}. "
                "Pass a tree of penalties, with None for that leaf."
            )
        return jnp.mean(values, (-2, -1))[..., None]

    def value(self, x: PyTree) -> Array:
        def leaf(x: Array, weight: Array) -> Array:
            return self._per_matrix(weight) * singular_values(x)

        return optax.tree.sum(jax.tree.map(leaf, x, _weights(self.weight, x)))

    def prox(self, x: PyTree, sizes: PyTree) -> PyTree:
        def leaf(x: Array, weight: Array, size: Array) -> Array:
            return shrink_singular_values(x, self._per_matrix(size * weight))

        return jax.tree.map(leaf, x, _weights(self.weight, x), _sizes(sizes, x))

    def pool(self, sizes: PyTree) -> PyTree:
        return jax.tree.map(lambda t: averaged(t, (-2, -1)), sizes)


class _Custom(Penalty):
    given_value: Callable[..., Array]
    given_prox: Callable[..., PyTree]
    args: tuple

    def value(self, x: PyTree) -> Array:
        return self.given_value(x, *self.args)

    def prox(self, x: PyTree, sizes: PyTree) -> PyTree:
        size = next(t.ravel()[0] for t in jax.tree.leaves(_sizes(sizes, x)) if t.size)
        return jax.tree.map(lambda x, p: p.astype(x.dtype), x, self.given_prox(x, size, *self.args))


def l1(weight: PyTree) -> Penalty:
    r"""$w \sum_i |x_i|$, which makes entries exactly zero.

    >>> import jax_accel as ja
    >>> print(ja.minimize(lambda x: (x - 3) ** 2 / 2, 0.0, penalty=ja.penalties.l1(1.0)).x.round(4))
    2.0
    """
    return elastic_net(weight, 0.0)


def elastic_net(l1: PyTree, l2: PyTree) -> Penalty:
    r"""$\ell_1 \sum_i |x_i| + \ell_2 \sum_i x_i^2 / 2$."""
    return ElasticNet(_checked(l1), _checked(l2))


def group_l1(
    weight: PyTree, groups: np.ndarray | None = None, *, axis: int | tuple[int, ...] | None = -1
) -> Penalty:
    """`weight` times the sum of the groups' Euclidean norms, which makes whole groups zero.

    Args:
        weight: where it varies inside a group, the group gets the mean.
        groups: an integer label for each entry of a leaf. It cannot be traced.
        axis: without `groups`, each norm runs along this axis. By default a group is a row of a
            matrix, or a whole vector. None makes each leaf one group.
    """
    if groups is None:
        return _GroupL1(_checked(weight), None, 0, axis)
    groups = np.asarray(groups)
    if not np.issubdtype(groups.dtype, np.integer):
        raise TypeError(f"groups must be an array of integer labels, but has dtype {groups.dtype}.")
    names, labels = np.unique(groups, return_inverse=True)
    return _GroupL1(_checked(weight), jnp.asarray(labels.reshape(groups.shape)), names.size, None)


def nuclear(weight: PyTree) -> Penalty:
    """`weight` times the sum of the singular values of each matrix, which lowers its rank."""
    return _Nuclear(_checked(weight))


def custom(value: Callable[..., Array], prox: Callable[..., PyTree], *args: PyTree) -> Penalty:
    r"""Your own convex penalty `value(x, *args)`, on the whole tree.

    `prox(x, step, *args)` must return the $z$ that minimises $\|z - x\|^2 / 2$ plus the scalar
    `step` times the penalty, and have a forward-mode derivative.
    """
    if not (callable(value) and callable(prox)):
        raise TypeError("custom needs two functions: value(x) and prox(x, step).")
    return _Custom(value, prox, args)
