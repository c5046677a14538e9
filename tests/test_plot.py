import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

import jax_accel as ja
from jax_accel import flow, methods, plot
from jax_accel.driver.result import Trace
from jax_accel.types import Counts

TIMES = np.array([0.0, 1.0, 2.0])
VALUES = np.array([9.0, 5.0, 2.0, np.nan])
ROWS = np.array([[1.0, 2.0], [0.5, -1.0], [0.0, 0.25], [np.nan, np.nan]])


def result(trace):
    return ja.Result(None, 2.0, True, 0, 2, Counts(6, 2, 0), None, trace, None)


def solution(x, mirror=None):
    return flow.Solution(TIMES, x, VALUES[:3], None, mirror, True, 0, 2)


@pytest.fixture
def ax():
    return Figure().add_subplot()


def test_every_kind_of_run_gives_the_same_gaps(ax):
    runs = {"result": result(Trace(VALUES)), "flow": solution(None), "list": [9, 5, 2]}

    plot.convergence(runs | {"pair": (TIMES, VALUES[:3])}, minimum=1, ax=ax)

    assert [text.get_text() for text in ax.get_legend().get_texts()] == [*runs, "pair"]
    for line in ax.lines:
        assert_allclose(line.get_xydata()[1:3], [[1, 4], [2, 1]])
    ax.figure.draw_without_rendering()


@pytest.mark.parametrize(("against", "price"), [("steps", 1), ("hessians", 1), ("calls", 4)])
def test_bound_follows_the_run_onto_the_axis_of_calls(ax, against, price):
    plot.convergence(result(Trace(VALUES)), bound=lambda k: 8 / k, against=against, ax=ax)

    assert_allclose(ax.lines[0].get_xydata()[1], [price, 3])
    assert_allclose(ax.lines[1].get_xydata(), [[price, 8], [2 * price, 4]])


def test_a_batch_is_one_colour_and_one_label(ax):
    plot.convergence({"batch": np.stack([VALUES, 100 * VALUES])}, minimum=0, ax=ax)

    assert len({line.get_color() for line in ax.lines}) == len(ax.get_legend().get_texts()) == 1
    assert ax.get_ylim()[1] > 500


def test_guarantees_are_the_theorems():
    k, golden = np.array([1, 2, 5]), (1 + 5**0.5) / 2
    cubic, projected = methods.rate_matching(3, 0.5, C=0.01), methods.rate_matching(2, 1.0, C=0.5)

    assert_allclose(plot.guarantee(cubic, 3)(k), 3 / (0.005 * k * (k + 1) * (k + 2)))
    assert_allclose(plot.guarantee(projected, 3, ja.geometry.Simplex())(k), 12 / (k * (k + 1)))
    assert_allclose(plot.guarantee(methods.nesterov(0.5), 3)(k)[:2], [6, 6 / golden**2])
    assert_allclose(plot.guarantee(flow.polynomial(3, 2), 3)(k), 1.5 / k**3)


def test_energy_of_a_solution(ax):
    system = flow.System(lambda x: x**2, flow.polynomial(2))

    plot.energy(solution(np.array([3.0, 2, 1]), np.array([3.0, 1, -1])), system, 0.0, ax=ax)

    assert_allclose(ax.lines[0].get_xydata(), [[0, 4.5], [1, 4.5], [2, 4.5]])


def test_contours_are_level_sets_of_an_objective_on_trees(ax):
    tree = {"a": ROWS[:, 0], "b": ROWS[:, 1:]}
    runs = {"trace": result(Trace(VALUES, tree)), "array": ROWS}

    plot.paths(runs, lambda x, c: x["a"] + c * x["b"][0], args=3.0, ax=ax)

    for line in ax.lines:
        assert_allclose(line.get_xydata(), ROWS)
    contours = ax.collections[0]
    for level, path in zip(contours.levels, contours.get_paths(), strict=True):
        assert_allclose(path.vertices @ [1, 3], level, atol=1e-9)


def test_simplex_puts_vertices_at_corners_and_contours_at_their_heights(ax):
    plot.simplex(solution(np.eye(3)), lambda x: x[2], ax=ax)

    assert_allclose(ax.lines[0].get_xydata(), [[0, 0], [1, 0], [0.5, 0.75**0.5]])
    contours = ax.collections[0]
    for level, path in zip(contours.levels, contours.get_paths(), strict=True):
        assert_allclose(path.vertices[:, 1], level * 0.75**0.5)


@pytest.mark.parametrize(
    ("call", "error", "cause"),
    [
        (lambda: plot.convergence(result(None)), ValueError, "trace=True"),
        (lambda: plot.convergence("run"), TypeError, "A run must be"),
        (lambda: plot.convergence((TIMES, VALUES)), ValueError, "3 times for 4 values"),
        (lambda: plot.convergence(VALUES, against="calls"), TypeError, "Only a Result"),
        (lambda: plot.convergence(VALUES, against="hours"), ValueError, "against must be"),
        (lambda: plot.convergence({"a": VALUES}, bound={"b": abs}), ValueError, "bounds for"),
        (lambda: plot.guarantee(methods.accelerated(), 1), ValueError, "known in advance"),
        (lambda: plot.energy(solution(TIMES)), TypeError, "needs its flow.System"),
        (lambda: plot.paths(result(Trace(VALUES))), ValueError, "no iterates"),
        (lambda: plot.paths(np.eye(3)), ValueError, "needs 2 variables"),
        (lambda: plot.simplex(2 * np.eye(3)), ValueError, "sum to 1"),
    ],
)
def test_bad_input_is_named(call, error, cause):
    with pytest.raises(error, match=cause):
        call()
