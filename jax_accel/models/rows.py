"""Finds the rows of an objective's data: a long axis whose entries meet only in sums."""

from jax.extend.core import JaxprEqn

from jax_accel.models.cost import TRANSCENDENTAL, shape_of

# These are linear in each operand, and treat the rows alike, unless they sum over them.
UNIFORM = frozenset(
    "add add_any sub mul div neg select_n broadcast_in_dim transpose squeeze reduce_sum "
    "dot_general".split()
)
# These move entries, and keep to a row if they leave the number of rows as it is.
REARRANGING = frozenset("slice pad concatenate split stack unstack".split())
_ENTRYWISE = TRANSCENDENTAL | frozenset(
    "abs sign max min sqrt rsqrt square integer_pow eq ne lt le gt ge and or not is_finite "
    "convert_element_type stop_gradient copy".split()
)


def data_rows(steps: list[JaxprEqn]) -> int | None:
    """The length of the longest axis, if no step mixes the entries along it except by summing."""
    rows = _longest_axis(steps)
    for step in steps:
        shapes = _shapes(step)
        uses = max((shape.count(rows) for shape in shapes), default=0)
        if uses > 1 or (uses == 1 and not _is_rowwise(step, shapes, rows)):
            return None
    return rows


def _shapes(step: JaxprEqn) -> list[tuple[int, ...]]:
    return [shape_of(variable) for variable in (*step.invars, *step.outvars)]


def _longest_axis(steps: list[JaxprEqn]) -> int:
    return max((length for step in steps for shape in _shapes(step) for length in shape), default=1)


def _is_rowwise(step: JaxprEqn, shapes: list[tuple[int, ...]], rows: int) -> bool:
    """`shapes` are those of the operands, and then of the results."""
    name = step.primitive.name
    if name in ("gather", "scatter-add"):
        # Each row may pick among its own entries, as a label does.
        axes = step.params["dimension_numbers"]
        indexed = axes.start_index_map if name == "gather" else axes.scatter_dims_to_operand_dims
        return rows in shapes[0] and rows in shapes[2] and shapes[0].index(rows) not in indexed
    if name == "reshape":
        return shapes[0][:1] == shapes[-1][:1] == (rows,)
    if name == "pad":
        return rows in shapes[0] and not any(step.params["padding_config"][shapes[0].index(rows)])
    if name in REARRANGING:
        return all(rows in shape for shape in shapes)
    if name in ("reduce_max", "reduce_min"):
        # A softmax over the rows rests on the few largest, which no sample can stand for.
        return rows in shapes[-1]
    return name in UNIFORM or name in _ENTRYWISE
