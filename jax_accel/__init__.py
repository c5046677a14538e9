"""Accelerated optimization for JAX, from the Bregman Lagrangian.

Each name is imported on first use, so a program pays only for the parts that it calls.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jax_accel import flow as flow
    from jax_accel import geometry as geometry
    from jax_accel import methods as methods
    from jax_accel import penalties as penalties
    from jax_accel import plot as plot
    from jax_accel.driver.minimize import minimize as minimize
    from jax_accel.driver.result import Result as Result
    from jax_accel.driver.result import Status as Status
    from jax_accel.driver.stepper import Stepper as Stepper
    from jax_accel.models.taylor import taylor as taylor
    from jax_accel.transformations.adapter import to_optax as to_optax
    from jax_accel.transformations.adaptive import (
        adaptive_mirror_descent as adaptive_mirror_descent,
    )
    from jax_accel.transformations.evaluation import eval_params as eval_params
    from jax_accel.transformations.migration import restore_format_1 as restore_format_1
    from jax_accel.transformations.mirror_descent import (
        accelerated_mirror_descent as accelerated_mirror_descent,
    )

_HOMES = {
    "Result": "driver.result",
    "Status": "driver.result",
    "Stepper": "driver.stepper",
    "accelerated_mirror_descent": "transformations.mirror_descent",
    "adaptive_mirror_descent": "transformations.adaptive",
    "eval_params": "transformations.evaluation",
    "minimize": "driver.minimize",
    "restore_format_1": "transformations.migration",
    "taylor": "models.taylor",
    "to_optax": "transformations.adapter",
}
# A star import leaves out `flow` and `plot`, which load diffrax and matplotlib.
__all__ = [*_HOMES, "geometry", "methods", "penalties"]


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        globals()[name] = getattr(importlib.import_module(f"jax_accel.{_HOMES[name]}"), name)
        return globals()[name]
    if name in __dir__():
        return importlib.import_module(f"jax_accel.{name}")
    raise AttributeError(f"module 'jax_accel' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "flow", "plot"]
