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


def _tile_loop(module: Any, bin_pointer: Any, n_tables: int, stride: int) -> Any:
    """A function of its own, because inlined among its callers' variables it spills registers."""
    parameters = [_PAIR.as_pointer(), _INT64.as_pointer(), _INT64, *[bin_pointer] * n_tables]
    shape = ir.FunctionType(ir.VoidType(), parameters)
    function = ir.Function(module, shape, module.get_unique_name("add_to_tile"))
    function.linkage = "internal"
    function.attributes.add("noinline")
    builder = ir.IRBuilder(function.append_basic_block())
    tile, entries, n_entries, *columns = function.args
    with cgutils.for_range(builder, n_entries) as loop:
        entry = builder.gep(entries, [builder.mul(loop.index, _INT64(3))])
        pair = builder.load(builder.bitcast(entry, _PAIR.as_pointer()), align=8)
        row = builder.load(builder.gep(entry, [_INT64(2)]))
        values = [builder.load(builder.gep(column, [row])) for column in columns]
        for table, value in enumerate(values):
            index = builder.add(builder.zext(value, _INT64), _INT64(table * stride))
            cell = builder.gep(tile, [index])
            builder.store(builder.add(builder.load(cell, align=8), pair), cell, align=8)
    builder.ret_void()
    return function


def tile_adder(stride: int) -> Any:
    """`add(tile, bins, columns, entries)`, for tables of integer pairs that lie `stride` apart.

    `entries` is int64[n, 3]: a pair, and where its row starts in `bins`. For each entry and each
    i, `tile[i, bins.flat[start + columns[i]]] += pair` is done as one vector add.
    """

    def add(typing: Any, tile: Any, bins: Any, columns: Any, entries: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
            def address(position: int, index: Any) -> Any:
                return _address(context, builder, signature.args[position], arguments[position], index)

            starts = [address(1, column) for column in cgutils.unpack_tuple(builder, arguments[2])]
            shape = context.make_array(entries)(context, builder, arguments[3]).shape
            pairs = builder.bitcast(address(0, _INT64(0)), _PAIR.as_pointer())
            builder.call(
                _tile_loop(builder.module, starts[0].type, len(starts), stride),
                [pairs, address(3, _INT64(0)), builder.extract_value(shape, 0), *starts],
            )

        return types.void(tile, bins, columns, entries), generate

    return intrinsic(add)
