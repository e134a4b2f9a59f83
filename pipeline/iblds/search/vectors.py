"""Steps of the neighbour search as vector code, which LLVM does not find from plain loops."""

from typing import Any

from llvmlite import ir
from numba.core import types
from numba.extending import intrinsic

NEAREST, BLOCK = 16, 64


@intrinsic
def insert_sorted(_: Any, keys: Any, key: Any) -> Any:
    """Puts `key` among the `NEAREST` ascending 64-bit `keys`, whose largest falls out."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        place = _as_vector(context, builder, keys, arguments[0], NEAREST)
        old, new = builder.load(place, align=8), _repeated(builder, arguments[1], NEAREST)
        before = builder.shuffle_vector(old, new, _lanes([NEAREST, *range(NEAREST - 1)]))
        pushed = builder.select(builder.icmp_signed(">", before, new), before, new)
        kept = builder.select(builder.icmp_signed("<", old, pushed), old, pushed)
        builder.store(kept, place, align=8)

    return types.void(keys, types.int64), generate


@intrinsic
def bits_below(_: Any, values: Any, bound: Any) -> Any:
    """A bit for each of the first `BLOCK` integers in `values`, set where it is below `bound`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        block = builder.load(_as_vector(context, builder, values, arguments[0], BLOCK), align=4)
        are_below = builder.icmp_signed("<", block, _repeated(builder, arguments[1], BLOCK))
        return builder.bitcast(are_below, ir.IntType(BLOCK))

    return types.int64(values, values.dtype), generate


@intrinsic
def ones_in(_: Any, bits: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.ctpop(arguments[0])

    return types.int64(types.int64), generate


def _as_vector(context: Any, builder: Any, kind: Any, array: Any, length: int) -> Any:
    vector = ir.VectorType(context.get_data_type(kind.dtype), length)
    return builder.bitcast(
        context.make_array(kind)(context, builder, array).data, vector.as_pointer()
    )


def _repeated(builder: Any, value: Any, length: int) -> Any:
    blank = ir.Constant(ir.VectorType(value.type, length), None)
    first = builder.insert_element(blank, value, ir.IntType(32)(0))
    return builder.shuffle_vector(first, blank, _lanes([0] * length))


def _lanes(indices: list[int]) -> Any:
    return ir.Constant(ir.VectorType(ir.IntType(32), len(indices)), indices)
