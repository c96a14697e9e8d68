"""The arithmetic of pruning: a matrix times a vector of states, in as many lanes as there are.

A vector of K states comes in one of two arrangements.

- A *row* is one site, as [state][rate class] packed into vectors. Its matrix is K such rows, one for each
  column, so every class has a matrix of its own.
- A *bundle* is many sites of one class, with one vector for each state. Its matrix is K columns of scalars.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from llvmlite import ir
from numba import types
from numba.core import cgutils

from phyloq.kernels.simd import (
    INT32,
    INT64,
    Shape,
    Size,
    Vectors,
    add,
    address,
    folded,
    larger,
    operation,
    parts,
    shape,
    shuffle,
    size,
    spread,
    vector_at,
)

SCALE_BITS = 256
MOST_REGISTERS = 8
_MOST_UNROLLED = 8


class Layout(NamedTuple):
    """The sizes of a row."""

    states: Size
    lanes: Size
    """Rate classes side by side: 1 or 4."""
    row: Shape
    """Its vectors. Any lanes past the last state hold zeros."""
    vector: Shape
    classes: Shape
    length: Size


def row_layout(num_states: int, num_classes: int) -> Layout:
    lanes = 1 if num_classes == 1 else 4
    width = 4 if num_states * lanes <= 4 else 8
    count = -(-num_states * lanes // width)
    row, length = shape(count, width), size(count * width)
    return Layout(size(num_states), size(lanes), row, shape(1, width), shape(1, lanes), length)


def _multiply_add(builder: Any, a: Any, b: Any, addend: Any) -> Any:
    product = builder.fmul(a, b, flags=("contract",))
    return product if addend is None else add(builder, product, addend)


def _state_vectors(builder: Any, x: Any, num_states: int, lanes: int) -> list[Any]:
    """Each state's lanes, repeated to fill a vector."""
    vectors = parts(builder, x)
    width = vectors[0].type.count
    places = (divmod(state * lanes, width) for state in range(num_states))
    return [shuffle(builder, vectors[i], (first + k % lanes for k in range(width))) for i, first in places]


def _loop_over_states(builder: Any, x: Any, num_states: int, lanes: int, body: Callable[..., None]) -> None:
    """Emit a loop that calls body(j, state j's lanes repeated to fill a vector)."""
    copy = cgutils.alloca_once_value(builder, x)
    vector = x.type.element
    with cgutils.for_range(builder, INT64(num_states)) as loop:
        first = builder.bitcast(copy, vector.element.as_pointer())
        first = builder.gep(first, [builder.mul(loop.index, INT64(lanes))])
        state = builder.load(vector_at(builder, first, ir.VectorType(vector.element, lanes)), align=1)
        body(loop.index, shuffle(builder, state, (lane % lanes for lane in range(vector.count))))


def _sum_over_states(
    builder: Any, x: Any, num_states: int, lanes: int, entry: Callable[[Any, int], Any], group: int
) -> Any:
    """Vector i of the result is the sum over j of entry(j, i) x[j], found `group` vectors at a time."""
    count = x.type.count
    if num_states <= _MOST_UNROLLED:
        sums: list[Any] = [None] * count
        for j, state in enumerate(_state_vectors(builder, x, num_states, lanes)):
            sums = [_multiply_add(builder, entry(INT64(j), i), state, sums[i]) for i in range(count)]
        return cgutils.pack_array(builder, sums)
    cells = [cgutils.alloca_once_value(builder, ir.Constant(x.type.element, None)) for _ in range(count)]
    for first in range(0, count, group):

        def body(j: Any, state: Any, first: int = first) -> None:
            for i in range(first, min(first + group, count)):
                builder.store(_multiply_add(builder, entry(j, i), state, builder.load(cells[i])), cells[i])

        _loop_over_states(builder, x, num_states, lanes, body)
    return cgutils.pack_array(builder, [builder.load(cell) for cell in cells])


def _group(context: Any) -> int:
    """How many 512-bit sums fit in the processor's registers, with room to spare."""
    return 20 if "+avx512f" in context.codegen().magic_tuple()[2] else 5


def _row_entry(builder: Any, matrix: Any, row: Vectors, j: Any, i: int) -> Any:
    column = builder.gep(matrix, [builder.mul(j, INT64(row.count * row.width))])
    return vector_at(builder, column, row.vector, i)


@operation
def hold(_: Any, array: Any, offset: Any, layout: Any) -> Any:
    """A row matrix for repeated use: in registers where it fits, and otherwise a pointer to it."""
    row = Vectors(array.dtype, len(layout[2][0]), len(layout[2][1]))
    count = len(layout[0]) * row.count
    kind = Vectors(array.dtype, count, row.width) if count <= MOST_REGISTERS else types.CPointer(array.dtype)

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        first = builder.gep(address(context, builder, array, args[0]), [args[1]])
        if count > MOST_REGISTERS:
            return first
        places = [vector_at(builder, first, row.vector, index) for index in range(count)]
        return cgutils.pack_array(builder, [builder.load(place, align=1) for place in places])

    return kind(array, types.intp, layout), emit


@operation
def put_back(_: Any, array: Any, offset: Any, matrix: Any) -> Any:
    """Make sure that a held matrix's changes are in the array that it came from."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> None:
        if isinstance(matrix, Vectors):
            first = builder.gep(address(context, builder, array, args[0]), [args[1]])
            for index, part in enumerate(parts(builder, args[2])):
                builder.store(part, vector_at(builder, first, matrix.vector, index), align=1)

    return types.void(array, types.intp, matrix), emit


@operation
def prefetch(_: Any, array: Any, offset: Any, count: Any) -> Any:
    """Start to bring `count` elements into the second-level cache. They may lie outside the array."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> None:
        first = builder.gep(address(context, builder, array, args[0]), [args[1]])
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, INT32, INT32, INT32])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        for line in range(0, len(count), 512 // array.dtype.bitwidth):
            place = builder.bitcast(builder.gep(first, [INT64(line)]), cgutils.voidptr_t)
            builder.call(function, [place, INT32(0), INT32(2), INT32(1)])

    return types.void(array, types.intp, count), emit


@operation
def transform_row(_: Any, matrix: Any, x: Any, layout: Any) -> Any:
    """A held matrix times a row."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        def entry(j: Any, i: int) -> Any:
            if isinstance(matrix, Vectors):
                return builder.extract_value(args[0], j.constant * x.count + i)
            return builder.load(_row_entry(builder, args[0], x, j, i), align=1)

        return _sum_over_states(builder, args[1], len(layout[0]), len(layout[1]), entry, _group(context))

    return x(matrix, x, layout), emit


@operation
def transform_bundle(_: Any, array: Any, offset: Any, x: Any) -> Any:
    """The matrix at `offset` times a bundle."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        first = builder.gep(address(context, builder, array, args[0]), [args[1]])

        def entry(j: Any, i: int) -> Any:
            index = builder.add(builder.mul(j, INT64(x.count)), INT64(i))
            return spread(builder, builder.load(builder.gep(first, [index])), x.width)

        return _sum_over_states(builder, args[2], x.count, x.width, entry, _group(context))

    return x(array, types.intp, x), emit


@operation
def add_outer(_: Any, matrix: Any, a: Any, x: Any, layout: Any) -> Any:
    """A held matrix plus a x', for rows a and x. The argument must not be used again."""
    num_states, lanes = len(layout[0]), len(layout[1])

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        left = parts(builder, args[1])
        if isinstance(matrix, Vectors):
            pairs = [
                (part, state)
                for state in _state_vectors(builder, args[2], num_states, lanes)
                for part in left
            ]
            sums = zip(pairs, parts(builder, args[0]), strict=True)
            return cgutils.pack_array(builder, [_multiply_add(builder, *pair, old) for pair, old in sums])

        def body(j: Any, state: Any) -> None:
            for i, part in enumerate(left):
                place = _row_entry(builder, args[0], x, j, i)
                builder.store(
                    _multiply_add(builder, part, state, builder.load(place, align=1)), place, align=1
                )

        _loop_over_states(builder, args[2], num_states, lanes, body)
        return args[0]

    return matrix(matrix, a, x, layout), emit


# A row's scalings are one integer. It holds, in 16 bits for each class, how many times that class has been
# multiplied by 2 ** SCALE_BITS. Classes are scaled apart because each may lead in a different clade.


def _fields(lanes: int) -> Any:
    return ir.VectorType(ir.IntType(16), lanes)


@operation
def small_classes(_: Any, x: Any, lanes: Any) -> Any:
    """Scalings that count 1 for each class of a row that is in danger of underflow."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        peak = folded(builder, args[0], larger, len(lanes))
        small = builder.fcmp_ordered("<", peak, peak.type(2.0**-SCALE_BITS))
        result = cgutils.alloca_once_value(builder, INT64(0))
        bits = builder.bitcast(small, ir.IntType(len(lanes)))
        with cgutils.if_unlikely(builder, builder.icmp_unsigned("!=", bits, bits.type(0))):
            small = builder.and_(small, builder.fcmp_ordered(">", peak, peak.type(0.0)))
            packed = builder.bitcast(builder.zext(small, _fields(len(lanes))), ir.IntType(16 * len(lanes)))
            builder.store(builder.zext(packed, INT64), result)
        return builder.load(result)

    return types.int64(x, lanes), emit


@operation
def scaled_bits(_: Any, scalings: Any, lanes: Any) -> Any:
    """For each class, the power of two that its scalings come to."""
    kind = Vectors(types.float64, 1, len(lanes))

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        counts = builder.bitcast(builder.trunc(args[0], ir.IntType(16 * len(lanes))), _fields(len(lanes)))
        bits = builder.fmul(builder.uitofp(counts, kind.vector), kind.vector(float(SCALE_BITS)))
        return cgutils.pack_array(builder, [bits])

    return kind(types.int64, lanes), emit
