"""Sixteen floats as one Numba value, which the compiler keeps in vector registers.

Numba vectorises plain loops, but will not hold a tile of sums in registers across a loop that also
prefetches. Lanes take + - * /, with each other or with a number. Nothing here checks bounds.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from lowdim.core.types import Array
from lowdim.solvers.products import has_instructions

WIDTH = 16


def aligned(n_rows: int, n_columns: int, dtype: Any) -> Array:
    """Zeros that start on a cache line, since a load that straddles two costs double."""
    memory = np.zeros(n_rows * n_columns + WIDTH, dtype)
    start = -memory.ctypes.data % 64 // memory.itemsize
    return memory[start : start + n_rows * n_columns].reshape(n_rows, n_columns)


class _Lanes(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"Lanes({dtype})")


@register_model(_Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: _Lanes) -> None:
        super().__init__(manager, lanes, ir.VectorType(manager.lookup(lanes.dtype).get_value_type(), WIDTH))


def _address(context: Any, builder: Any, signature: Any, arguments: Any, pointee: Any) -> Any:
    """A pointer to `matrix[row, column]`, for those first three arguments."""
    matrix = context.make_array(signature.args[0])(context, builder, arguments[0])
    row_bytes = builder.mul(arguments[1], builder.extract_value(matrix.strides, 0))
    row = cgutils.pointer_add(builder, matrix.data, row_bytes)
    return builder.bitcast(builder.gep(row, [arguments[2]]), pointee.as_pointer())


def _shuffled(builder: Any, vector: Any, order: list[int]) -> Any:
    return builder.shuffle_vector(vector, vector, ir.VectorType(ir.IntType(32), WIDTH)(order))


def _spread(builder: Any, number: Any) -> Any:
    first = builder.insert_element(ir.VectorType(number.type, WIDTH)(None), number, ir.IntType(32)(0))
    return _shuffled(builder, first, [0] * WIDTH)


@intrinsic
def load(_: Any, matrix: Any, row: Any, column: Any) -> Any:
    """`matrix[row, column : column + 16]`."""
    lanes = _Lanes(matrix.dtype)

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(
            _address(context, builder, signature, arguments, context.get_value_type(lanes)), align=1
        )

    return lanes(matrix, types.intp, types.intp), build


@intrinsic
def store(_: Any, matrix: Any, row: Any, column: Any, lanes: Any) -> Any:
    """`matrix[row, column : column + 16] = lanes`."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(
            arguments[3], _address(context, builder, signature, arguments, arguments[3].type), align=1
        )

    return types.void(matrix, types.intp, types.intp, lanes), build


@intrinsic
def add_scaled(_: Any, matrix: Any, row: Any, column: Any, lanes: Any, total: Any) -> Any:
    """`matrix[row, column] * lanes + total`."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        cell = builder.load(_address(context, builder, signature, arguments, arguments[3].type.element))
        product = builder.fmul(_spread(builder, cell), arguments[3], flags=["contract"])
        return builder.fadd(product, arguments[4], flags=["contract"])

    return total(matrix, types.intp, types.intp, lanes, total), build


@intrinsic
def prefetch(_: Any, matrix: Any, row: Any, column: Any) -> Any:
    """Start bringing `matrix[row, column]` into the cache. Any address is safe."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address, flag = _address(context, builder, signature, arguments, ir.IntType(8)), ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [address.type, flag, flag, flag])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, flag(0), flag(2), flag(1)])  # for reading, into L2, as data

    return types.void(matrix, types.intp, types.intp), build


def _lanes_among(*kinds: Any) -> Any:
    return next((kind for kind in kinds if isinstance(kind, _Lanes)), None)


def _lane_by_lane(operation: Callable[..., Any]) -> Callable[..., Any]:
    """Builds `operation(builder, *vectors)`, where a number stands for sixteen of itself."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vectors = [
            value
            if isinstance(kind, _Lanes)
            else _spread(builder, context.cast(builder, value, kind, signature.return_type.dtype))
            for value, kind in zip(arguments, signature.args, strict=True)
        ]
        return operation(builder, *vectors)

    return build


def _define(symbol: Any, instruction: str) -> None:
    build = _lane_by_lane(lambda builder, a, b: getattr(builder, instruction)(a, b, flags=["contract"]))
    type_callable(symbol)(lambda _: lambda a, b: _lanes_among(a, b))
    for kinds in ((_Lanes, _Lanes), (_Lanes, types.Number), (types.Number, _Lanes)):
        lower_builtin(symbol, *kinds)(build)


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
_define(operator.truediv, "fdiv")


def _if_above(builder: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), then, otherwise)


@intrinsic
def if_above(_: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    """`np.where(a > b, then, otherwise)`."""
    return _lanes_among(a, b)(a, b, then, otherwise), _lane_by_lane(_if_above)


@intrinsic
def maximum(_: Any, a: Any, b: Any) -> Any:
    """The larger in each lane, and `b` where either is NaN."""
    return _lanes_among(a, b)(a, b), _lane_by_lane(lambda builder, a, b: _if_above(builder, a, b, a, b))


@intrinsic
def filled(_: Any, matrix: Any, number: Any) -> Any:
    """Sixteen of a number, in the precision of the matrix."""
    return _Lanes(matrix.dtype)(matrix, number), lambda context, builder, signature, arguments: _spread(
        builder, context.cast(builder, arguments[1], number, matrix.dtype)
    )


@intrinsic
def square_root(_: Any, lanes: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind = ir.FunctionType(arguments[0].type, [arguments[0].type])
        name = f"llvm.sqrt.v{WIDTH}f{lanes.dtype.bitwidth}"
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)

    return lanes(lanes), build


@intrinsic
def largest(_: Any, lanes: Any) -> Any:
    """The largest of the sixteen."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        best = arguments[0]
        for distance in (8, 4, 2, 1):
            others = _shuffled(builder, best, [lane ^ distance for lane in range(WIDTH)])
            best = _if_above(builder, best, others, best, others)
        return builder.extract_element(best, ir.IntType(32)(0))

    return lanes.dtype(lanes), build


@intrinsic
def held_at_once(_: Any, matrix: Any) -> Any:
    """How many such lanes a loop can keep in registers beside its operands: 3, 4 or 8, as a constant."""
    count = 8 if has_instructions("avx512f") else 4 if matrix.dtype.bitwidth == 32 else 3
    return types.intp(matrix), lambda context, *_: context.get_constant(types.intp, count)


@intrinsic
def counting(_: Any, matrix: Any) -> Any:
    """0, 1, ..., 15, in the precision of the matrix."""
    lanes = _Lanes(matrix.dtype)
    return lanes(matrix), lambda context, *_: context.get_value_type(lanes)([float(i) for i in range(WIDTH)])
