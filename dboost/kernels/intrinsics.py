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
        read, all_levels, data = _INT32(0), _INT32(3), _INT32(1)
        builder.call(
            function, [builder.bitcast(address, cgutils.voidptr_t), read, all_levels, data]
        )

    return types.void(array, types.int64), generate


@intrinsic
def copy_32_bytes(typing: Any, source: Any, start: Any, target: Any, place: Any) -> Any:
    """Copy from `source.flat[start]` on to `target.flat[place]` on, whatever their types."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        origin, destination = (
            builder.bitcast(
                _address(context, builder, signature.args[position], *arguments[position:][:2]),
                ir.VectorType(_INT64, 4).as_pointer(),
            )
            for position in (0, 2)
        )
        builder.store(builder.load(origin, align=1), destination, align=1)

    return types.void(source, types.int64, target, types.int64), generate


def _tile_loop(module: Any, bin_type: Any, n_tables: int, stride: int) -> Any:
    """A function of its own, because inlined among its callers' variables it spills registers."""
    parameters = [_PAIR.as_pointer(), _INT64.as_pointer(), *[_INT64] * (2 + n_tables)]
    shape = ir.FunctionType(ir.VoidType(), parameters)
    function = ir.Function(module, shape, module.get_unique_name("add_to_tile"))
    function.linkage = "internal"
    function.attributes.add("noinline")
    builder = ir.IRBuilder(function.append_basic_block())
    tile, entries, n_entries, entry_size, *columns = function.args
    with cgutils.for_range(builder, n_entries) as loop:
        entry = builder.gep(entries, [builder.mul(loop.index, entry_size)])
        pair = builder.load(builder.bitcast(entry, _PAIR.as_pointer()), align=8)
        bins = builder.bitcast(builder.gep(entry, [_INT64(2)]), bin_type.as_pointer())
        values = [builder.load(builder.gep(bins, [column])) for column in columns]
        for table, value in enumerate(values):
            index = builder.add(builder.zext(value, _INT64), _INT64(table * stride))
            cell = builder.gep(tile, [index])
            builder.store(builder.add(builder.load(cell, align=8), pair), cell, align=8)
    # Unrolled, it runs out of registers too. A loop's metadata starts with a reference to itself.
    hints = module.add_metadata([module.add_metadata(["llvm.loop.unroll.disable"])])
    hints.operands = (hints, *hints.operands)
    function.blocks[-2].terminator.set_metadata("llvm.loop", hints)
    builder.ret_void()
    return function


def tile_adder(stride: int) -> Any:
    """`add(tile, entries, n_entries, entry_size, columns, like)`, for tables `stride` pairs apart.

    An entry is `entry_size` integers: a pair, and then bins of the type that `like` has. For each
    entry and each i, `tile[i, bins[columns[i]]] += pair` is done as one vector add.
    """

    def add(
        typing: Any, tile: Any, entries: Any, n: Any, size: Any, columns: Any, like: Any
    ) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
            pairs = _address(context, builder, tile, arguments[0], _INT64(0))
            first = _address(context, builder, entries, arguments[1], _INT64(0))
            builder.call(
                _tile_loop(builder.module, context.get_data_type(like.dtype), len(columns), stride),
                [
                    builder.bitcast(pairs, _PAIR.as_pointer()),
                    first,
                    *arguments[2:4],
                    *cgutils.unpack_tuple(builder, arguments[4]),
                ],
            )

        return types.void(tile, entries, types.int64, types.int64, columns, like), generate

    return intrinsic(add)
