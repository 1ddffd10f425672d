"""Machine operations that numba has no name for. All are portable LLVM.

LLVM cuts the vectors to the processor's width. Indices count elements of a contiguous array and
are not checked. After a change here, touch the kernels' files too: numba's cache notices changes
only in a kernel's own file.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic as _intrinsic

intrinsic: Callable[[Callable[..., Any]], Any] = _intrinsic

SIFTED = ACCUMULATED = 8  # elements that each of these takes at once

_INT32, _INT64 = ir.IntType(32), ir.IntType(64)


class Lanes:
    """Vectors of `n` elements in the arrays that an intrinsic is given."""

    def __init__(self, n: int, context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        self._n, self._context, self._builder = n, context, builder
        self._arguments = list(zip(signature.args, arguments, strict=True))

    def address(self, argument: int, index: Any) -> Any:
        array_type, array = self._arguments[argument]
        data = self._context.make_array(array_type)(self._context, self._builder, array).data
        return self._builder.gep(data, [index])

    def prefetch(self, argument: int, index: Any) -> None:
        shape = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, _INT32, _INT32, _INT32])
        function = cgutils.get_or_insert_function(self._builder.module, shape, "llvm.prefetch.p0")
        address = self._builder.bitcast(self.address(argument, index), cgutils.voidptr_t)
        read, all_levels, data = _INT32(0), _INT32(3), _INT32(1)
        self._builder.call(function, [address, read, all_levels, data])

    def _pointer(self, argument: int, index: Any) -> Any:
        element = self._context.get_data_type(self._arguments[argument][0].dtype)
        vector = ir.VectorType(element, self._n)
        return self._builder.bitcast(self.address(argument, index), vector.as_pointer())

    def load(self, argument: int, index: Any) -> Any:
        return self._builder.load(self._pointer(argument, index), align=1)

    def store(self, argument: int, index: Any, vector: Any) -> None:
        self._builder.store(vector, self._pointer(argument, index), align=1)

    def shuffle(self, first: Any, second: Any, places: list[int]) -> Any:
        mask = ir.Constant(ir.VectorType(_INT32, self._n), places)
        return self._builder.shuffle_vector(first, second, mask)

    def repeat(self, value: Any, like: Any) -> Any:
        value = self._builder.trunc(value, like.type.element)
        first = self._builder.insert_element(like.type(None), value, _INT32(0))
        return self.shuffle(first, first, [0] * self._n)


@intrinsic
def prefetch(typing: Any, array: Any, index: Any) -> Any:
    """Start to bring `array[index]` into the cache."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        Lanes(1, context, builder, signature, arguments).prefetch(0, arguments[1])

    return types.void(array, types.int64), generate


@intrinsic
def add_words(typing: Any, cells: Any, index: Any, words: Any, blank: Any) -> Any:
    """Add the first `len(blank)` of the tuple `words` to `cells[index:]`, in a single store."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        lanes = Lanes(len(blank), context, builder, signature, arguments)
        addend = ir.VectorType(_INT64, len(blank))(None)
        for lane in range(len(blank)):
            word = builder.extract_value(arguments[2], lane)
            addend = builder.insert_element(addend, word, _INT32(lane))
        lanes.store(0, arguments[1], builder.add(lanes.load(0, arguments[1]), addend))

    return types.void(cells, types.int64, words, blank), generate


def _kept_first() -> Any:
    """For each mask, the lanes whose bits are set, and then any to fill the vector."""
    lanes, masks = range(SIFTED), range(1 << SIFTED)
    order = ir.VectorType(ir.IntType(8), SIFTED)
    kept = [[lane for lane in lanes if mask >> lane & 1] for mask in masks]
    return ir.ArrayType(order, len(masks))([order([*own, *lanes[len(own) :]]) for own in kept])


@intrinsic
def sift(typing: Any, source: Any, index: Any, target: Any, end: Any) -> Any:
    """Append those of `SIFTED` uint32 that are not all ones to `target[:end]`; return its new end.

    It writes `SIFTED` elements in any case.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        lanes = Lanes(SIFTED, context, builder, signature, arguments)
        values = lanes.load(0, arguments[1])
        is_kept = builder.icmp_unsigned("!=", values, lanes.repeat(_INT64(-1), values))
        mask = builder.zext(builder.bitcast(is_kept, ir.IntType(SIFTED)), _INT64)
        table = cgutils.global_constant(
            builder.module, builder.module.get_unique_name("kept_first"), _kept_first()
        )
        places = builder.zext(builder.load(builder.gep(table, [_INT64(0), mask])), values.type)
        kept = values.type(None)
        for lane in map(_INT32, range(SIFTED)):  # LLVM makes this one permutation
            value = builder.extract_element(values, builder.extract_element(places, lane))
            kept = builder.insert_element(kept, value, lane)
        lanes.store(2, arguments[3], kept)
        return builder.add(arguments[3], builder.ctpop(mask))

    return types.int64(source, types.int64, target, types.int64), generate


@intrinsic
def accumulate(typing: Any, source: Any, target: Any, index: Any, total: Any) -> Any:
    """Write `ACCUMULATED` running sums of int64 that go on from `total`; return the last."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        n = ACCUMULATED
        lanes = Lanes(n, context, builder, signature, arguments)
        sums = lanes.load(0, arguments[2])
        for step in range(n.bit_length() - 1):
            places = [n + lane - (1 << step) for lane in range(n)]
            sums = builder.add(sums, lanes.shuffle(sums.type(None), sums, places))
        lanes.store(1, arguments[2], builder.add(sums, lanes.repeat(arguments[3], sums)))
        return builder.add(arguments[3], builder.extract_element(sums, _INT32(n - 1)))

    return types.int64(source, target, types.int64, types.int64), generate
