"""Accelerated optimization for JAX, from the Bregman Lagrangian."""

from jax_accel import geometry, methods
from jax_accel.driver.minimize import minimize
from jax_accel.driver.result import Result, Status
from jax_accel.models.taylor import taylor

__all__ = ["Result", "Status", "geometry", "methods", "minimize", "taylor"]
