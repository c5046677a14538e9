"""Accelerated optimization for JAX, from the Bregman Lagrangian."""

import importlib
from types import ModuleType
from typing import TYPE_CHECKING

from jax_accel import geometry, methods, penalties
from jax_accel.driver.minimize import minimize
from jax_accel.driver.result import Result, Status
from jax_accel.driver.stepper import Stepper
from jax_accel.models.taylor import taylor
from jax_accel.transformations.adapter import to_optax
from jax_accel.transformations.adaptive import adaptive_mirror_descent
from jax_accel.transformations.evaluation import eval_params
from jax_accel.transformations.mirror_descent import accelerated_mirror_descent

if TYPE_CHECKING:
    from jax_accel import flow as flow
    from jax_accel import plot as plot

__all__ = [
    "Result",
    "Status",
    "Stepper",
    "accelerated_mirror_descent",
    "adaptive_mirror_descent",
    "eval_params",
    "geometry",
    "methods",
    "minimize",
    "penalties",
    "taylor",
    "to_optax",
]


def __getattr__(name: str) -> ModuleType:
    # These import diffrax and matplotlib, which most programs never need.
    if name in ("flow", "plot"):
        return importlib.import_module(f"jax_accel.{name}")
    raise AttributeError(f"module 'jax_accel' has no attribute {name!r}")
