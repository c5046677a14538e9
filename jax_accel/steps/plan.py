"""How much to remember, and what curvature to buy, from the price of each in gradients."""

from typing import NamedTuple

import jax

from jax_accel.hardware import fuses_loops, hardware, on_cpu
from jax_accel.models.balance import BALANCING_PRODUCTS
from jax_accel.models.cost import (
    arithmetic_cost,
    block_cost,
    cost,
    element_cost,
    largest_matrix,
    traffic_cost,
)
from jax_accel.models.curvature import MAX_FACTOR_SIZE, SKETCH_RANK
from jax_accel.models.objective import Objective
from jax_accel.models.secant import pair_dtype
from jax_accel.models.thinning import ThinnedHessian
from jax_accel.steps.proximal_newton import TYPICAL_FACTORISATIONS

_MIN_MEMORY, _MAX_MEMORY = 4, 64
_MEMORY_BESIDE_HESSIAN = 16
_MEMORY_ENTRIES = 2**21
_SKETCH_SIZE = 50_000
# Curvature that costs more steps than this is not worth the room that it takes.
_MAX_FACTOR_PRICE, _MAX_SKETCH_PRICE = 150, 40
_FACE_STEPS = 16
_STAGED_STEP = 10  # the dearest step that is staged, in delays of its small operations
_COUPLING = 16  # a matrix's entries per variable


class Plan(NamedTuple):
    """Static choices for the default method.

    Attributes:
        memory: the number of secant pairs; 0 means an exact Hessian at every step.
        rank: the rows of bought curvature: the size for a Hessian, fewer for a sketch, and 0
            if only a diagonal is bought.
        price: what one purchase costs, in steps.
        parts: how many purchases, each of a sample, would cover the data.
        stride: the steps between updates of the diagonal metric.
        staged: whether purchases stand outside the loop of steps, so that it can be one kernel.
            Where it cannot, the second loop makes cheap steps up to a tenth slower.
    """

    memory: int
    rank: int
    price: float = 2 * BALANCING_PRODUCTS
    parts: int = 1
    stride: int = 1
    staged: bool = False


def largest_plan(size: int) -> Plan:
    """A plan whose state has room for that of any objective with `size` variables."""
    memory = min(max(_MEMORY_ENTRIES // size, 8), _MAX_MEMORY, 2 * size + 2)
    rank = size if size <= MAX_FACTOR_SIZE else SKETCH_RANK if size <= _SKETCH_SIZE else 0
    return Plan(memory, rank)


def choose_plan(objective: Objective, composite: bool = False) -> Plan:
    x, device = objective.like, hardware()
    size, itemsize = x.size, x.dtype.itemsize
    memory, rank, *_ = largest_plan(size)
    gradient = cost(objective.jaxpr)
    overhead = device.step + traffic_cost(40 * size * itemsize)

    # Pairs save steps, so they may cost a good share of one. A pair is read five times a step.
    per_pair = traffic_cost(5 * size * pair_dtype(x).itemsize)
    memory = min(memory, max(int(0.25 * (gradient + device.step) / per_pair), _MIN_MEMORY))
    step = gradient + overhead + memory * per_pair
    stride = 1 if gradient + device.step > 2 * overhead or rank == size else 4
    staged = fuses_loops() and not composite and step < _STAGED_STEP * device.step
    secant = Plan(memory, 0, stride=stride, staged=staged)
    # A GPU can afford any sketch, but one seldom helps unless a dense matrix couples the variables.
    futile = not on_cpu() and rank < size and largest_matrix(objective.jaxpr) < _COUPLING * size
    if rank == 0 or futile:
        return secant

    if rank == size:
        algebra = arithmetic_cost(size**3, itemsize) + element_cost(15 * size**2)
        algebra += size * device.pivot
        if (
            size <= device.newton_size
            and block_cost(jax.make_jaxpr(objective.hessian)(x).jaxpr) + algebra <= 4 * step
        ):
            return Plan(0, rank, 1)
        algebra *= TYPICAL_FACTORISATIONS / 3 if composite else 1
    else:
        algebra = arithmetic_cost(10 * rank**2 * size, itemsize) + element_cost(40 * rank * size)
        algebra += 3 * rank * device.pivot

    thinned = ThinnedHessian(objective)
    if rank == size:
        products = jax.make_jaxpr(thinned.sample)(x)
    else:
        block = jax.ShapeDtypeStruct((rank, size), thinned.dtype)
        products = jax.make_jaxpr(jax.vmap(thinned.product, (None, 0)))(x, block)
    price = (block_cost(products.jaxpr) + algebra) / step
    limit = _MAX_FACTOR_PRICE if rank == size else _MAX_SKETCH_PRICE
    if composite:
        # Secant steps find a face cheaply, and curvature bought before then is wasted.
        price, limit = max(2 * price, _FACE_STEPS), (10 if rank == size else 2) * limit
    if price > limit:
        return secant
    if rank == size:
        # Long before older pairs could help, slow progress would have bought a new Hessian.
        memory = min(memory, max(round(2 * price), _MEMORY_BESIDE_HESSIAN))
    return Plan(memory, rank, price, thinned.parts if rank == size else 1, stride, staged)
