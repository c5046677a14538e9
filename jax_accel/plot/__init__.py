"""Pictures of solves and flows, drawn with matplotlib.

Every function takes one run, or a dict from labels to runs. A run is a `Result` with a trace, a
flow's `Solution`, or plain arrays, and a batch from `vmap` gives one line per lane. The function
draws on `ax`, or on a new figure, and returns the axes. Further keywords style the lines.
"""

import importlib.util

if importlib.util.find_spec("matplotlib") is None:
    raise ImportError("jax_accel.plot needs matplotlib: pip install 'jax-accel[plots]'.")

from jax_accel.plot.bounds import guarantee
from jax_accel.plot.curves import convergence, energy
from jax_accel.plot.maps import paths, simplex

__all__ = ["convergence", "energy", "guarantee", "paths", "simplex"]
