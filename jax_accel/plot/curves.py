"""Quantities against steps, oracle calls or time."""

from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, NullFormatter

from jax_accel.driver.result import Result
from jax_accel.flow import Solution, System
from jax_accel.plot.bounds import Bound
from jax_accel.plot.runs import Series, axes, draw, labelled, legend, series
from jax_accel.types import Counts, PyTree, Scalar

Against = Literal["steps", "calls", "gradients", "hessians", "products"]


def convergence(
    runs: Any,
    *,
    minimum: Scalar | None = None,
    bound: Bound | Mapping[Any, Bound] | None = None,
    against: Against = "steps",
    ax: Axes | None = None,
    **style: Any,
) -> Axes:
    """The gap to the minimum on logarithmic axes, where a rate 1/k^p is a line of slope -p.

    Args:
        runs: see the module's description. Arrays are values, or a pair (steps or times, values).
        minimum: the objective's least value. The default is the least in the runs, which makes the
            end of the best curve plunge.
        bound: a function of steps or times to draw dashed, such as a `guarantee`, or a dict of them
            by the runs' labels.
        against: "steps" (times, for a flow), a field of `Result.counts`, or "calls" for their sum.
            A result records only totals, so they are spread evenly over its steps.
        ax: the axes to draw on. For a linear rate, follow with `ax.set_xscale("linear")`.
    """
    if against not in ("steps", "calls", *Counts._fields):
        raise ValueError(f"against must be 'steps', 'calls' or in {Counts._fields}: {against!r}.")
    runs = labelled(runs)
    curves = {label: series(run) for label, run in runs.items()}
    prices = {label: _calls_per_step(run, against) for label, run in runs.items()}
    bounds = dict(bound) if isinstance(bound, Mapping) else {next(iter(runs)): bound}
    if unknown := [label for label in bounds if label not in runs]:
        raise ValueError(f"There are bounds for {unknown}, but the runs are {list(runs)}.")
    values = np.concatenate([curve.values.ravel() for curve in curves.values()])
    least = np.min(values, where=np.isfinite(values), initial=np.inf)

    ax = axes(ax)
    for label, curve in curves.items():
        gaps = curve.values - (least if minimum is None else float(minimum))
        at = _positive(curve.at * prices[label])
        color = draw(ax, at, _positive(gaps), label, style)
        if (limit := bounds.get(label)) is not None:
            shown = np.isfinite(at[0]) & ~np.isnan(gaps[0])
            if shown.any():
                own = isinstance(bound, Mapping) or len(runs) == 1
                ceiling = np.broadcast_to(limit(curve.at[0, shown]), shown.sum())
                ax.plot(at[0, shown], ceiling, "--", color=color if own else "k", linewidth=1)
    if any(limit is not None for limit in bounds.values()):
        ax.plot([], [], "k--", linewidth=1, label="bound")
    ax.set(
        xscale="log",
        yscale="log",
        xlabel=_unit(curves) if against == "steps" else against,
        ylabel="$f$ − least value seen" if minimum is None else "$f - f^*$",
    )
    if np.ptp(np.log10(ax.get_xlim())) < 2.5:
        # Matplotlib's labels for a short logarithmic axis run into each other.
        ax.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        ax.xaxis.set_major_formatter("{x:g}")
        ax.xaxis.set_minor_formatter(NullFormatter())
    legend(ax)
    return ax


def energy(
    runs: Any,
    system: System | Mapping[Any, System] | None = None,
    minimizer: PyTree = None,
    *,
    ax: Axes | None = None,
    **style: Any,
) -> Axes:
    """The energy over time, on a logarithmic scale.

    A solution needs its `system`, or a dict of them by label, and the `minimizer`. Arrays are
    energies, or a pair (times, energies).
    """
    curves = {}
    for label, run in labelled(runs).items():
        if isinstance(run, Result):
            raise TypeError("A Result has no energy. Pass a flow's Solution, or arrays.")
        if isinstance(run, Solution):
            own = system.get(label) if isinstance(system, Mapping) else system
            if not isinstance(own, System) or minimizer is None:
                raise TypeError("The energy of a solution needs its flow.System and a minimizer.")
            run = run._replace(fun=own.energy_along(run, minimizer))
        curves[label] = series(run)
    ax = axes(ax)
    for label, curve in curves.items():
        draw(ax, curve.at, _positive(curve.values), label, style)
    ax.set(yscale="log", xlabel=_unit(curves), ylabel="energy")
    legend(ax)
    return ax


def _positive(values: np.ndarray) -> np.ndarray:
    return np.where((values > 0) & (values < np.inf), values, np.nan)


def _unit(curves: dict[Any, Series]) -> str:
    return " or ".join(sorted({curve.unit for curve in curves.values()} - {""})) or "step or time"


def _calls_per_step(run: Any, against: Against) -> np.ndarray | float:
    if against == "steps":
        return 1.0
    if not isinstance(run, Result):
        raise TypeError(
            f"Only a Result counts its {against}. For any other run, pass a pair (calls, values)."
        )
    calls = sum(run.counts) if against == "calls" else getattr(run.counts, against)
    return np.reshape(np.asarray(calls) / np.maximum(run.num_steps, 1), (-1, 1))
