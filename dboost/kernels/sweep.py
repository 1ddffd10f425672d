"""Taking many rows through numeric splits at once, with vector instructions.

Each split compares its whole stretch of a column, and keeps the answer for the rows of its node.
Nodes are numbered in single bytes meanwhile, so that all the rows stay in registers.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from dboost.arrays import CACHE_LINE
from dboost.kernels.intrinsics import Lanes, intrinsic

# The columns of a table of rules. Nodes are given as states; see `dboost.kernels.routing`.
# Bins from `LOW` to `LOW + SPAN` go left.
FEATURE, PARENT, LEFT, RIGHT, LOW, SPAN = range(6)
RULE_SIZE = 6

ROWS = 256
# What a byte can number: the children with their idle flags, and the parents. One value is "none".
MOST_SPLITS, NODES_APART = 63, 254
_AHEAD = 1024  # rows between a prefetch and its use
_INDEX = ir.IntType(64)


@intrinsic
def sweep(typing: Any, states: Any, place: Any, bins: Any, row: Any, rules: Any) -> Any:
    """Move `ROWS` of `states` from `place` on, whose bins are `bins[:, row:]`.

    The rules' parents rise, and their children are consecutive.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        lanes = Lanes(ROWS, context, builder, signature, arguments)
        width = builder.extract_value(
            context.make_array(bins)(context, builder, arguments[2]).shape, 1
        )
        n_rules = builder.extract_value(
            context.make_array(rules)(context, builder, arguments[4]).shape, 0
        )

        def read(rule: Any, column: int) -> Any:
            index = builder.add(builder.mul(rule, _INDEX(RULE_SIZE)), _INDEX(column))
            return builder.zext(builder.load(lanes.address(4, index)), _INDEX)

        old, none = lanes.load(0, arguments[1]), ir.VectorType(ir.IntType(8), ROWS)(None)
        first_parent = builder.and_(read(_INDEX(0), PARENT), _INDEX(-4))
        before_children = builder.sub(builder.and_(read(_INDEX(0), LEFT), _INDEX(-4)), _INDEX(2))
        nodes = builder.sub(old, lanes.repeat(first_parent, old))
        nodes, far = (
            builder.lshr(nodes, lanes.repeat(_INDEX(2), old)),
            lanes.repeat(_INDEX(255), old),
        )
        nodes = builder.select(builder.icmp_unsigned("<", nodes, far), nodes, far)
        nodes = builder.trunc(nodes, none.type)

        def as_byte(state: Any, base: Any, shift: int) -> Any:
            return lanes.repeat(builder.lshr(builder.sub(state, base), _INDEX(shift)), none)

        moved = cgutils.alloca_once_value(builder, none)
        with cgutils.for_range(builder, n_rules) as loop:
            feature, parent, left, right, low, span = (
                read(loop.index, column) for column in range(RULE_SIZE)
            )
            start = builder.add(builder.mul(feature, width), arguments[3])
            for ahead in range(_AHEAD, _AHEAD + ROWS, CACHE_LINE * 8 // bins.dtype.bitwidth):
                lanes.prefetch(2, builder.add(start, _INDEX(ahead)))
            values = lanes.load(2, start)
            distance = builder.sub(values, lanes.repeat(low, values))
            child = builder.select(
                builder.icmp_unsigned("<=", distance, lanes.repeat(span, values)),
                as_byte(left, before_children, 1),
                as_byte(right, before_children, 1),
            )
            is_meant = builder.icmp_unsigned("==", nodes, as_byte(parent, first_parent, 2))
            builder.store(builder.select(is_meant, child, builder.load(moved)), moved)

        children = builder.zext(builder.load(moved), old.type)
        new = builder.add(builder.add(children, children), lanes.repeat(before_children, old))
        new = builder.or_(new, builder.and_(old, lanes.repeat(_INDEX(1), old)))
        is_moved = builder.icmp_unsigned("!=", builder.load(moved), none)
        lanes.store(0, arguments[1], builder.select(is_moved, new, old))

    return types.void(states, types.int64, bins, types.int64, rules), generate
