"""Success means a minimiser, and a minimiser means success.

Every test that calls `landscapes.solve` belongs here, so that one process compiles its programs.
"""

import numpy as np
import pytest

from jax_accel import Status
from tests.driver.landscapes import LANDSCAPES, SOLVABLE, UNBOUNDED, solve
from tests.problems import both_dtypes

# Newton steps and a dense audit; secant steps and a dense audit; no matrix at all.
SETTINGS = [(2, np.float32), (2, np.float64), (40, np.float32), (600, np.float64)]
every_setting = pytest.mark.parametrize(
    ("size", "dtype"),
    [pytest.param(*pair, marks=pytest.mark.thorough if pair[0] == 40 else ()) for pair in SETTINGS],
    ids=[f"{size}-{dtype.__name__}" for size, dtype in SETTINGS],
)
DISGUISES = [{}, {"scale": 1e-8}, {"scale": 1e8}, {"offset": 1e6}, {"offset": 1e8}]


def at_minimizer(case, x, dtype):
    """Whether both variables are within the documented tolerance, or rounding at condition 2500."""
    eps = np.finfo(dtype).eps
    return case.error is not None and case.error(*x).max() < 2**0.5 * eps ** (2 / 3) + 2500 * eps


@every_setting
@pytest.mark.parametrize("name", SOLVABLE)
def test_solves_at_any_scale_and_offset(name, size, dtype):
    for start in SOLVABLE[name].starts:
        for disguise in DISGUISES:
            result, x = solve(name, start, size, dtype, **disguise)

            assert result.success, (start, disguise)
            assert at_minimizer(SOLVABLE[name], x, dtype), (start, disguise)


@every_setting
@pytest.mark.parametrize(
    "name", ["quadratic", "rosenbrock", "saddle", "duplicate columns", "barrier"]
)
def test_solves_in_units_from_1e_minus_4_to_1e4(name, size, dtype):
    units = np.random.default_rng(0).permutation(np.geomspace(1e-4, 1e4, size)).reshape(2, -1)

    result, x = solve(name, SOLVABLE[name].starts[0], size, dtype, units=units)

    assert result.success
    assert at_minimizer(SOLVABLE[name], x, dtype)


@every_setting
@pytest.mark.parametrize("name", UNBOUNDED)
def test_reports_that_there_is_no_minimizer(name, size, dtype):
    for start in UNBOUNDED[name].starts:
        for disguise in DISGUISES[:4]:
            result, x = solve(name, start, size, dtype, **disguise)

            assert result.status == Status.NO_MINIMIZER, (start, disguise)
            assert np.all(np.isfinite(x))
            assert np.isfinite(result.fun)


@every_setting
@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(seed, marks=pytest.mark.thorough) for seed in (1, 2, 14285))]
)
@pytest.mark.parametrize("name", [name for name in LANDSCAPES if name != "plateau"])
def test_success_always_means_a_minimizer(size, dtype, name, seed):
    rng = np.random.default_rng(seed)
    disguise = {
        "scale": 10 ** rng.uniform(-8, 8),
        "offset": rng.choice([0, 1, -1e4]),
        "units": 10 ** rng.uniform(-2, 2, (2, size // 2)),
    }

    result, x = solve(
        name, rng.uniform(0.1, 3, 2) + (name == "start against a barrier"), size, dtype, **disguise
    )

    assert result.success or name not in SOLVABLE
    assert at_minimizer(LANDSCAPES[name], x, dtype) or not result.success


def test_a_kink_returns_the_best_point_and_a_plateau_is_no_success():
    kink, x = solve("kink", (1.1, 1.1), 2, np.float64)
    plateau, _ = solve("plateau", (1e3, -1e3), 2, np.float64)

    assert np.abs(x).max() < 1e-9
    assert kink.fun == np.abs(x).sum()
    assert not plateau.success or plateau.fun == -1


@both_dtypes
def test_no_steps_are_wasted_at_the_floor(dtype):
    assert solve("quadratic", (1, 1), 2, dtype)[0].num_steps == 0
    assert solve("quadratic", (0, 0), 2, dtype)[0].num_steps <= 3
    assert solve("rosenbrock", (-1.2, 1), 2, dtype)[0].num_steps <= 25


@pytest.mark.parametrize("trouble", [{"scale": np.nan}, {"offset": np.inf}, {"units": np.inf}])
def test_nonfinite_input_fails_at_once(trouble):
    with np.errstate(invalid="ignore"):
        result, _ = solve("quadratic", (2, 2), 2, np.float64, **trouble)

    assert (result.status, result.num_steps) == (Status.NONFINITE, 0)
    assert "NaN or infinite" in result.message


@pytest.mark.thorough
def test_sharp_bends_are_found_when_an_offset_hides_every_change_in_value():
    for seed in range(40):
        rng = np.random.default_rng(seed)
        disguise = {"scale": 1e-6, "offset": -1e4, "units": 10 ** rng.uniform(-2, 2, (2, 20))}

        result, x = solve("shift invariant", rng.uniform(0.1, 3, 2), 40, np.float32, **disguise)

        assert result.success, seed
        assert at_minimizer(SOLVABLE["shift invariant"], x, np.float32), seed


@pytest.mark.parametrize(("size", "dtype", "seed"), [(40, np.float32, 9), (600, np.float64, 13)])
@pytest.mark.thorough
def test_one_variable_among_many_is_not_left_at_an_inflection(size, dtype, seed):
    rng = np.random.default_rng(1000 + seed)
    disguise = {
        "scale": 10 ** rng.uniform(-8, 8),
        "offset": rng.choice([0, 0, 1, -1e4]),
        "units": 10 ** rng.uniform(-2, 2, (2, size // 2)),
    }

    result, x = solve("inflection", (0, 1) if size == 40 else (1, 0), size, dtype, **disguise)

    assert result.success == np.allclose(x[0], -1, atol=1e-3)


@both_dtypes
def test_rounding_does_not_throw_a_solve_far_along_an_invariant_direction(dtype):
    rng = np.random.default_rng(0)
    for _ in range(400):
        disguise = {"scale": 10 ** rng.uniform(-8, 8), "units": 10 ** rng.uniform(-2, 2, (2, 1))}

        result, x = solve("shift invariant", (0, 0), 2, dtype, **disguise)

        assert result.success, disguise
        assert np.abs(x).max() < 1, disguise
