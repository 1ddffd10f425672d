"""Machine operations that numba has no name for. All are portable LLVM.

Indices are not checked. After a change here, touch the kernels' files too: numba's cache
notices changes only in a kernel's own file.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic as _intrinsic

intrinsic: Callable[[Callable[..., Any]], Any] = _intrinsic

_INT32, _INT64 = ir.IntType(32), ir.IntType(64)
_PAIR = ir.VectorType(_INT64, 2)


def _address(context: Any, builder: Any, array_type: Any, array: Any, index: Any) -> Any:
    return builder.gep(context.make_array(array_type)(context, builder, array).data, [index])


@intrinsic
def prefetch(typing: Any, array: Any, index: Any) -> Any:
    """Start to bring `array.flat[index]` into the cache."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = _address(context, builder, signature.args[0], *arguments)
        shape = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, _INT32, _INT32, _INT32])
        function = cgutils.get_or_insert_function(builder.module, shape, "llvm.prefetch.p0")
        read, second_level, data = _INT32(0), _INT32(2), _INT32(1)
        builder.call(
            function, [builder.bitcast(address, cgutils.voidptr_t), read, second_level, data]
        )

    return types.void(array, types.int64), generate


def pair_adder(stride: int) -> Any:
    """`add(sums, bins, start, columns, pairs, row)`, for tables of sums `stride` pairs apart.

    For each i it does `sums[i, bins.flat[start + columns[i]]] += pairs[row]` as one vector add.
    """

    def add(
        typing: Any, sums: Any, bins: Any, start: Any, columns: Any, pairs: Any, row: Any
    ) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
            def pairs_in(position: int) -> Any:
                array = signature.args[position], arguments[position]
                first = _address(context, builder, *array, _INT64(0))
                return builder.bitcast(first, _PAIR.as_pointer())

            pair = builder.load(builder.gep(pairs_in(4), [arguments[5]]), align=8)
            values = _address(context, builder, signature.args[1], arguments[1], arguments[2])
            cells = []
            for table, column in enumerate(cgutils.unpack_tuple(builder, arguments[3])):
                index = builder.zext(builder.load(builder.gep(values, [column])), _INT64)
                first = builder.gep(pairs_in(0), [_INT64(table * stride)])
                cells.append(builder.gep(first, [index]))
            # The cells lie in different tables, so all loads can go before the first store.
            totals = [builder.add(builder.load(cell, align=8), pair) for cell in cells]
            for cell, total in zip(cells, totals, strict=True):
                builder.store(total, cell, align=8)

        return types.void(sums, bins, types.int64, columns, pairs, types.int64), generate

    return intrinsic(add)
