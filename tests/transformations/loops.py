"""Loops that several test files share."""

from functools import partial

import jax
import optax

import jax_accel as ja

# These programs are tiny, so compiling them is all of their cost.
quick_jit = partial(jax.jit, compiler_options={"xla_backend_optimization_level": 0})


def replay(optimizer, params, grads):
    """The parameters and the iterate after each of the given gradients, stacked along axis 0."""

    def step(carry, grad):
        params, state = carry
        updates, state = optimizer.update(grad, state, params)
        params = optax.apply_updates(params, updates)
        return (params, state), (params, ja.eval_params(state, params))

    return quick_jit(lambda p, g: jax.lax.scan(step, (p, optimizer.init(p)), g)[1])(params, grads)
