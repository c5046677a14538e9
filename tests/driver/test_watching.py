"""Seeing a solve: the bar, the summary, the trace, and steps by hand."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jax_accel as ja


def saddle(p, depth):
    return (p["a"] - 1) ** 4 + (p["a"] - 1) ** 2 + (p["b"] ** 2 - depth) ** 2


START = {"a": 3.0, "b": 0.0}


@pytest.fixture(scope="module")
def traced():
    return ja.minimize(saddle, START, 4.0, trace="iterates", max_steps=40)


def test_trace_keeps_the_iterates(traced):
    rows = int(traced.num_steps) + 1

    values = jax.vmap(saddle, (0, None))(traced.trace.x, 4.0)

    np.testing.assert_allclose(values[:rows], traced.trace.fun[:rows], atol=1e-13)
    assert np.all(np.isnan(traced.trace.x["a"][rows:]))
    assert traced.trace.x["b"][rows - 1] == traced.x["b"]


def test_steps_by_hand_are_those_of_minimize_however_they_are_divided(traced):
    stepper = ja.Stepper(saddle, 4.0)
    states = [stepper.init(START)]

    while not states[-1].done:
        states.append(stepper.step(states[-1]))
    resumed = stepper.step(jax.device_get(states[3]), 1000)

    for state in states:
        np.testing.assert_allclose(state.x["a"], traced.trace.x["a"][state.num_steps], rtol=1e-13)
    assert stepper.result(states[3]).status == ja.Status.MAX_STEPS
    for state in resumed, stepper.step(states[-1]):
        chex.assert_trees_all_close(stepper.result(state), traced._replace(trace=None), atol=1e-13)


def test_a_printed_result_is_a_summary(traced):
    batch = jax.tree.map(lambda x: jnp.stack([x, x + 1]), traced._replace(success=0))

    assert str(traced).splitlines()[0] == "Converged to a local minimiser."
    assert f"steps: {traced.num_steps}\n" in str(traced)
    assert "x['a']: 1." in str(traced)
    assert f"steps: {traced.num_steps} to {traced.num_steps + 1}\n" in str(batch)


@pytest.mark.thorough
def test_a_batch_shows_one_bar_that_closes_at_each_early_stop(capfd):
    def solve(depth):
        return ja.minimize(lambda x: jnp.cosh(x) + depth, 2.0, progress=True)

    batch = jax.jit(jax.vmap(solve))
    for _ in range(2):
        steps = int(batch(jnp.array([1.0, 3.0])).num_steps.max())
        jax.effects_barrier()

        shown = capfd.readouterr().err
        assert shown.count("\n") == 1
        assert f"{steps}/{steps} " in shown.split("\r")[-1]
        assert shown.endswith("fun=3]\n")


def test_without_progress_nothing_calls_the_host():
    program = jax.make_jaxpr(lambda: ja.minimize(jnp.cosh, 2.0).x)()

    assert not program.effects


def test_an_oversized_trace_is_refused():
    with pytest.raises(ValueError, match="Lower max_steps"):
        ja.minimize(jnp.sum, np.ones(100_000), trace="iterates")


@pytest.mark.thorough
def test_a_steppers_state_has_the_minimizers_derivative_or_none():
    @jax.jit
    @jax.jacrev
    def solve(center):
        stepper = ja.Stepper(lambda x: jnp.cosh(x - center) + center)
        first = stepper.step(stepper.init(0.0))
        last = stepper.step(first, 100)
        return first.x, first.fun, last.x, last.fun

    np.testing.assert_allclose(solve(2.0), [np.nan, np.nan, 1, 1])


@pytest.mark.thorough
def test_a_result_has_a_gradient_after_steps_in_a_while_loop():
    def solve(center):
        stepper = ja.Stepper(lambda x: jnp.cosh(x - center))
        end = jax.lax.while_loop(lambda state: ~state.done, stepper.step, stepper.init(0.0))
        return stepper.result(end).x

    assert jax.jit(jax.grad(solve))(2.0) == pytest.approx(1)
