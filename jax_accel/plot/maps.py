"""Paths over the contours of an objective, in the plane and on the simplex."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from matplotlib.axes import Axes
from matplotlib.tri import Triangulation

from jax_accel.inputs import as_arguments
from jax_accel.layout import Layout
from jax_accel.models.objective import check_scalar
from jax_accel.plot.runs import axes, draw, labelled, legend, points

_GRID = 120
_CORNERS = np.array([[0, 0], [1, 0], [0.5, 0.75**0.5]])
_CONTOURS: dict[str, Any] = {"colors": "0.8", "linewidths": 0.7, "linestyles": "-", "zorder": 0}


def paths(
    runs: Any,
    fun: Callable[..., Any] | None = None,
    *,
    args: Any = (),
    limits: tuple[tuple[float, float], tuple[float, float]] | None = None,
    ax: Axes | None = None,
    **style: Any,
) -> Axes:
    """Paths of two variables, each with a dot at its start, over the contours of `fun(x, *args)`.

    Arrays have one row per point. `limits` is ((left, right), (bottom, top)); the default holds
    every finite point, so set it for a path that diverges.
    """
    lanes, layout = _read(runs, 2)
    if limits is None:
        seen = np.concatenate([rows.reshape(-1, 2) for rows in lanes.values()])
        seen = seen[np.isfinite(seen).all(axis=1)]
        if seen.size == 0:
            raise ValueError("The paths hold no finite point. Check the runs' status.")
        extent = np.ptp(seen, axis=0)
        margin = np.where(extent > 0, extent, extent.max() or 1) / 8
        box = np.column_stack([seen.min(axis=0) - margin, seen.max(axis=0) + margin])
    else:
        box = np.asarray(limits, float)
        if box.shape != (2, 2):
            raise ValueError(f"limits must be ((left, right), (bottom, top)), but got {limits}.")
    ax = axes(ax)
    if fun is not None:
        grid = np.stack(np.meshgrid(*np.linspace(box[:, 0], box[:, 1], _GRID).T), axis=-1)
        values = _evaluate(fun, args, layout, grid.reshape(-1, 2)).reshape(_GRID, _GRID)
        if len(levels := _levels(values)):
            ax.contour(grid[..., 0], grid[..., 1], values, levels, **_CONTOURS)
    _draw_paths(ax, lanes, style)
    ax.set(xlim=box[0], ylim=box[1], xlabel="$x_0$", ylabel="$x_1$")
    legend(ax)
    return ax


def simplex(
    runs: Any,
    fun: Callable[..., Any] | None = None,
    *,
    args: Any = (),
    ax: Axes | None = None,
    **style: Any,
) -> Axes:
    """Paths of three probabilities in their triangle, over the contours of `fun(x, *args)`."""
    lanes, layout = _read(runs, 3)
    if any(np.any(np.abs(rows.sum(axis=-1) - 1) > 1e-2) for rows in lanes.values()):
        raise ValueError("The points do not sum to 1. Was the run made with geometry=Simplex()?")
    ax = axes(ax)
    if fun is not None:
        low, high = np.triu_indices(_GRID // 2)
        # Off the boundary, where an objective may be infinite.
        weights = np.column_stack([low, high - low, high.max() - high]) + 1e-3
        weights /= weights.sum(axis=1, keepdims=True)
        values = _evaluate(fun, args, layout, weights)
        if len(levels := _levels(values)):
            mesh = Triangulation(*(weights @ _CORNERS).T)
            mesh.set_mask(~np.isfinite(values)[mesh.triangles].all(axis=1))
            ax.tricontour(mesh, values, levels, **_CONTOURS)
    ax.fill(*_CORNERS.T, fill=False, edgecolor="0.3", linewidth=1)
    for index, (x, y) in enumerate(1.12 * _CORNERS - 0.12 * _CORNERS.mean(axis=0)):
        ax.text(x, y, f"$x_{index}$", ha="center", va="center")
    _draw_paths(ax, {label: rows @ _CORNERS for label, rows in lanes.items()}, style)
    ax.set(aspect="equal", xlim=(-0.1, 1.1), ylim=(-0.08, 0.98))
    ax.set_axis_off()
    legend(ax, loc="upper right", bbox_to_anchor=(0.33, 0.95), frameon=False)
    return ax


def _read(runs: Any, size: int) -> tuple[dict[Any, np.ndarray], Layout]:
    """The runs' points by label, and the first run's layout, which the objective is given."""
    found = {label: points(run, size) for label, run in labelled(runs).items()}
    return {label: rows for label, (rows, _) in found.items()}, next(iter(found.values()))[1]


def _evaluate(fun: Callable[..., Any], args: Any, layout: Layout, rows: np.ndarray) -> np.ndarray:
    args = as_arguments(args)
    evaluate = jax.jit(jax.vmap(lambda row: check_scalar(fun(layout.unpack(row), *args))))
    return np.asarray(evaluate(rows.astype(layout.dtype)), float)


def _levels(values: np.ndarray) -> np.ndarray:
    """Levels that are about evenly spaced on the page, whatever the objective's scale."""
    finite = values[np.isfinite(values)]
    if finite.size == 0 or np.ptp(finite) == 0:
        return np.empty(0)
    return np.unique(np.quantile(finite, np.linspace(0.06, 0.98, 14) ** 2))


def _draw_paths(ax: Axes, lanes: dict[Any, np.ndarray], style: dict[str, Any]) -> None:
    for label, rows in lanes.items():
        color = draw(ax, rows[..., 0], rows[..., 1], label, style)
        ax.scatter(rows[:, 0, 0], rows[:, 0, 1], s=16, color=color, zorder=3)
