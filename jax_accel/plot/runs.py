"""Results, solutions and arrays, read as lines to draw."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import equinox as eqx
import jax
import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.typing import ColorType

from jax_accel.driver.result import Result, Trace
from jax_accel.flow import Solution
from jax_accel.layout import Layout
from jax_accel.types import PyTree


class Series(NamedTuple):
    """Values against steps or times, with one row per lane."""

    at: np.ndarray
    values: np.ndarray
    unit: str


def labelled(runs: Any) -> dict[Any, Any]:
    """`runs` by label, which is None for a single run."""
    if not isinstance(runs, Mapping):
        return {None: runs}
    if not runs:
        raise ValueError("There are no runs to plot.")
    return dict(runs)


def _trace(result: Result) -> Trace:
    if result.trace is None:
        raise ValueError("This result has no trace. Call minimize with trace=True.")
    return result.trace


def series(run: Any) -> Series:
    at: Any = None
    values, unit = run, "step"
    if isinstance(run, Solution):
        at, values, unit = run.ts, run.fun, "time"
    elif isinstance(run, Result | Trace):
        values = (_trace(run) if isinstance(run, Result) else run).fun
    elif isinstance(run, tuple) and len(run) == 2 and np.ndim(run[0]) > 0:
        (at, values), unit = run, ""
    values = np.asarray(values)
    if values.ndim == 0 or values.size == 0 or values.dtype.kind in "OUSc":
        raise TypeError(
            "A run must be a Result, a flow's Solution, an array of values or a pair (times, "
            f"values), but got {type(run).__name__}."
        )
    count = values.shape[-1]
    at = np.arange(count) if at is None else np.asarray(at)
    if at.shape[-1] != count:
        raise ValueError(f"A run has {at.shape[-1]} times for {count} values.")
    at = np.broadcast_to(at, values.shape).reshape(-1, count)
    return Series(at.astype(float), values.reshape(-1, count).astype(float), unit)


def points(run: Any, size: int) -> tuple[np.ndarray, Layout]:
    """A run's positions as lanes of rows of `size` numbers, and the layout of one row."""
    tree: PyTree
    if isinstance(run, Solution):
        tree, depth = run.x, run.fun.ndim
    elif isinstance(run, Result | Trace):
        trace = _trace(run) if isinstance(run, Result) else run
        tree, depth = trace.x, trace.fun.ndim
        if tree is None:
            raise ValueError("This trace holds no iterates. Call minimize with trace='iterates'.")
    else:
        tree = np.asarray(run)
        if tree.ndim < 2 or tree.dtype.kind not in "iuf":
            raise TypeError(
                f"A path must be a Result, a flow's Solution or an array of shape (steps, {size})."
            )
        tree, depth = tree * 1.0, tree.ndim - 1
    tree = jax.tree.map(np.asarray, eqx.filter(tree, eqx.is_inexact_array))
    layout = Layout(jax.tree.map(lambda leaf: leaf[(0,) * depth], tree))
    if layout.size != size:
        raise ValueError(
            f"This plot needs {size} variables, but the run has {layout.size}. Pass an array "
            "of the columns to show."
        )
    steps = jax.tree.leaves(tree)[0].shape[depth - 1]
    rows = jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[depth:]), tree)
    return np.asarray(jax.vmap(layout.pack)(rows), float).reshape(-1, steps, size), layout


def axes(ax: Axes | None) -> Axes:
    return plt.subplots(layout="constrained")[1] if ax is None else ax


def draw(ax: Axes, xs: np.ndarray, ys: np.ndarray, label: Any, style: dict[str, Any]) -> ColorType:
    """One line per row, in one colour and under one label. Returns the colour."""
    (first,) = ax.plot(xs[0], ys[0], **{"label": None if label is None else str(label), **style})
    for x, y in zip(xs[1:], ys[1:], strict=True):
        line = Line2D(x, y)
        line.update_from(first)
        line.set_label("_lane")
        ax.add_line(line)
    ax.autoscale_view()
    return first.get_color()


def legend(ax: Axes, **placement: Any) -> None:
    if ax.get_legend_handles_labels()[0]:
        ax.legend(fontsize="small", **placement)
