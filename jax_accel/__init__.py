"""Accelerated optimization for JAX, from the Bregman Lagrangian."""

from jax_accel import geometry, methods
from jax_accel.driver.minimize import minimize
from jax_accel.driver.result import Result, Status
from jax_accel.models.taylor import taylor
from jax_accel.transformations.adapter import to_optax
from jax_accel.transformations.adaptive import adaptive_mirror_descent
from jax_accel.transformations.evaluation import eval_params
from jax_accel.transformations.mirror_descent import accelerated_mirror_descent

__all__ = [
    "Result",
    "Status",
    "accelerated_mirror_descent",
    "adaptive_mirror_descent",
    "eval_params",
    "geometry",
    "methods",
    "minimize",
    "taylor",
    "to_optax",
]
