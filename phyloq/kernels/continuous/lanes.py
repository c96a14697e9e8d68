"""Eight small matrices at once, one in each lane of a vector, and their linear algebra.

A `Matrix` is a pointer and two strides, so views cost nothing and hold no reference: the array beneath must
outlive them. `m[i, j]` is the vector of all eight entries, and `m[i, j, lane]` is one of them. Scratch
matrices are cut from a workspace with `take`.
"""

import operator
from typing import Any, TypeAlias

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

from phyloq.core.arrays import Floats
from phyloq.kernels.jit import inline, subroutine
from phyloq.kernels.simd import INT64, Vectors, address, operation, parts, spread, total

LANES = 8
Matrix: TypeAlias = Any
Vector: TypeAlias = Any

_vector = Vectors(types.float64, 1, LANES)
_VECTOR = _vector.vector


class _MatrixType(types.Type):
    pass


_matrix = _MatrixType("LaneMatrix")


@register_model(_MatrixType)
class _MatrixModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, ir.LiteralStructType([ir.DoubleType().as_pointer(), INT64, INT64]))


def _bare(builder: Any, value: Any) -> Any:
    """The LLVM vector of a `Vector`, or of a number in every lane."""
    return spread(builder, value, LANES) if value.type == ir.DoubleType() else parts(builder, value)[0]


def _lanewise(name: str) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = ir.FunctionType(_VECTOR, [_VECTOR] * len(args))
        function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v{LANES}f64")
        return cgutils.pack_array(builder, [builder.call(function, [_bare(builder, arg) for arg in args])])

    return emit


@operation
def splat(_: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return cgutils.pack_array(builder, [_bare(builder, args[0])])

    return _vector(types.float64), emit


@operation
def _sqrt(_: Any, value: Any) -> Any:
    return _vector(_vector), _lanewise("sqrt")


@operation
def _copysign(_: Any, size: Any, sign: Any) -> Any:
    return _vector(size, _vector), _lanewise("copysign")


def _offset(builder: Any, matrix: Any, indices: Any) -> Any:
    data, *strides = (builder.extract_value(matrix, field) for field in range(3))
    for index, stride in zip(indices, [*strides, INT64(1)], strict=False):
        data = builder.gep(data, [builder.mul(index, stride)], inbounds=True)
    return data


@type_callable(operator.getitem)
def _type_read(context: Any) -> Any:
    return lambda matrix, index: {2: _vector, 3: types.float64}[len(index)] if matrix == _matrix else None


@type_callable(operator.setitem)
def _type_write(context: Any) -> Any:
    return lambda matrix, index, value: types.none if matrix == _matrix else None


@lower_builtin(operator.getitem, _MatrixType, types.BaseTuple)
def _read(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    entry = _offset(builder, args[0], cgutils.unpack_tuple(builder, args[1]))
    if len(signature.args[1]) == 3:
        return builder.load(entry)
    return cgutils.pack_array(builder, [builder.load(builder.bitcast(entry, _VECTOR.as_pointer()), align=8)])


@lower_builtin(operator.setitem, _MatrixType, types.BaseTuple, types.Any)
def _write(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    entry = _offset(builder, args[0], cgutils.unpack_tuple(builder, args[1]))
    if len(signature.args[1]) == 3:
        builder.store(args[2], entry)
    else:
        builder.store(_bare(builder, args[2]), builder.bitcast(entry, _VECTOR.as_pointer()), align=8)
    return context.get_dummy_value()


def _pack(builder: Any, *fields: Any) -> Any:
    return cgutils.make_anonymous_struct(builder, fields)


@operation
def view(_: Any, array: Any, start: Any, row_stride: Any, column_stride: Any) -> Any:
    """A matrix over a contiguous array. The start and the strides count numbers."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data = address(context, builder, array, args[0])
        return _pack(builder, builder.gep(data, [args[1]]), *args[2:])

    return _matrix(array, types.intp, types.intp, types.intp), emit


@operation
def corner(_: Any, matrix: Any, row: Any, column: Any) -> Any:
    """matrix[row:, column:]."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.insert_value(args[0], _offset(builder, args[0], args[1:]), 0)

    return _matrix(_matrix, types.intp, types.intp), emit


@operation
def transposed(_: Any, matrix: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _pack(builder, *(builder.extract_value(args[0], field) for field in (0, 2, 1)))

    return _matrix(_matrix), emit


@operation
def take(_: Any, free: Any, rows: Any, columns: Any) -> Any:
    """Cut a matrix from the front of a workspace. Gives the matrix and the rest, a single long row."""
    pair = types.UniTuple(_matrix, 2)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        row_stride = builder.mul(args[2], INT64(LANES))
        matrix = _pack(builder, builder.extract_value(args[0], 0), row_stride, INT64(LANES))
        rest = builder.insert_value(matrix, _offset(builder, matrix, args[1:2]), 0)
        return context.make_tuple(builder, pair, [matrix, rest])

    return pair(_matrix, types.intp, types.intp), emit


@inline
def fill(out: Matrix, value: float, rows: int, columns: int) -> None:
    for i in range(rows):
        for j in range(columns):
            out[i, j] = value


@inline
def copy(out: Matrix, source: Matrix, rows: int, columns: int) -> None:
    for i in range(rows):
        for j in range(columns):
            out[i, j] = source[i, j]


@subroutine
def broadcast(out: Matrix, source: Floats) -> None:
    """Put one ordinary matrix in every lane."""
    for i in range(source.shape[0]):
        for j in range(source.shape[1]):
            out[i, j] = source[i, j]


@subroutine
def add_lanes(out: Floats, source: Matrix) -> None:
    """Add every lane to one ordinary matrix."""
    for i in range(out.shape[0]):
        for j in range(out.shape[1]):
            out[i, j] += total(source[i, j])


@inline
def _tile(
    out: Matrix,
    keep: float,
    scale: float,
    a: Matrix,
    b: Matrix,
    i: int,
    j: int,
    last: tuple[int, int],
    depth: int,
) -> None:
    """Two rows by two columns of a product. At an odd edge, one row or column is done twice."""
    below, right = min(i + 1, last[0]), min(j + 1, last[1])
    p = q = r = s = splat(0.0)
    for k in range(depth):
        upper, lower, first, second = a[i, k], a[below, k], b[k, j], b[k, right]
        p += upper * first
        q += upper * second
        r += lower * first
        s += lower * second
    p, q, r, s = scale * p, scale * q, scale * r, scale * s
    if keep:
        p, q, r, s = p + out[i, j], q + out[i, right], r + out[below, j], s + out[below, right]
    out[i, j], out[i, right], out[below, j], out[below, right] = p, q, r, s


@subroutine
def multiply(
    out: Matrix, keep: float, scale: float, a: Matrix, b: Matrix, rows: int, columns: int, depth: int
) -> None:
    """out = keep out + scale a b, where `keep` is 0 or 1."""
    for i in range(0, rows, 2):
        for j in range(0, columns, 2):
            _tile(out, keep, scale, a, b, i, j, (rows - 1, columns - 1), depth)


@subroutine
def multiply_symmetric(
    out: Matrix, keep: float, scale: float, a: Matrix, b: Matrix, size: int, depth: int
) -> None:
    """As `multiply`, for a result that is known to be symmetric."""
    for i in range(0, size, 2):
        for j in range(0, i + 1, 2):
            _tile(out, keep, scale, a, b, i, j, (size - 1, size - 1), depth)
    for i in range(size):
        for j in range(i):
            out[j, i] = out[i, j]


@subroutine
def apply(out: Matrix, keep: float, scale: float, a: Matrix, x: Matrix, rows: int, depth: int) -> None:
    """As `multiply`, for single columns `out` and `x`."""
    for i in range(rows):
        value = splat(0.0)
        for k in range(depth):
            value += a[i, k] * x[k, 0]
        out[i, 0] = scale * value + out[i, 0] if keep else scale * value


@subroutine
def add_times_blocks(out: Matrix, a: Matrix, blocks: Matrix, size: int, width: int) -> None:
    """out += a blocks, where only the diagonal blocks of this width are read. Width 0 means none."""
    if width > 2:
        multiply(out, 1.0, 1.0, a, blocks, size, size, size)
    elif width:
        for j in range(0, size - 1, 2):
            p, q, r, s = blocks[j, j], blocks[j, j + 1], blocks[j + 1, j], blocks[j + 1, j + 1]
            for i in range(size):
                first, second = a[i, j], a[i, j + 1]
                out[i, j] = out[i, j] + first * p + second * r
                out[i, j + 1] = out[i, j + 1] + first * q + second * s
        for i in range(size if size % 2 else 0):
            out[i, size - 1] += a[i, size - 1] * blocks[size - 1, size - 1]


@subroutine
def add_block_products(out: Matrix, scale: float, a: Matrix, b: Matrix, size: int, width: int) -> None:
    """out += scale a b, on the diagonal blocks of this width alone."""
    for j in range(0, size if width else 0, max(width, 1)):
        side = min(width, size - j)
        multiply(corner(out, j, j), 1.0, scale, corner(a, j, 0), corner(b, 0, j), side, side, size)


@subroutine
def add_spread(out: Matrix, change: Matrix, x: Matrix, moved: Matrix, size: int, width: int) -> None:
    """out += E x E' - x and moved = E x, for symmetric x and E = I + change. Exact for E near I."""
    fill(moved, 0.0, size, size)
    add_times_blocks(transposed(moved), x, transposed(change), size, width)
    for i in range(size):
        for j in range(size):
            out[i, j] += moved[i, j]
            moved[i, j] += x[i, j]
    add_times_blocks(out, moved, transposed(change), size, width)


@subroutine
def cholesky(a: Matrix, reciprocals: Matrix, size: int) -> None:
    """Replace the lower triangle by its Cholesky factor, and give its diagonal's reciprocals as a row."""
    for j in range(size):
        for i in range(j, size):
            value = a[i, j]
            for k in range(j):
                value -= a[i, k] * a[j, k]
            a[i, j] = value
        reciprocal = 1.0 / _sqrt(a[j, j])
        reciprocals[0, j] = reciprocal
        for i in range(j, size):
            a[i, j] *= reciprocal


@subroutine
def solve(factor: Matrix, reciprocals: Matrix, b: Matrix, size: int, columns: int) -> None:
    """b = factor^-1 b, for a factor from `cholesky`."""
    for i in range(size):
        for j in range(0, columns, 2):
            right = min(j + 1, columns - 1)
            p, q = b[i, j], b[i, right]
            for k in range(i):
                p -= factor[i, k] * b[k, j]
                q -= factor[i, k] * b[k, right]
            b[i, j], b[i, right] = p * reciprocals[0, i], q * reciprocals[0, i]


@subroutine
def _reflect(normal: Matrix, weight: Vector, b: Matrix, rows: int, columns: int) -> None:
    """b -= weight normal normal' b, four columns at a time."""
    for j in range(0, columns, 4):
        k, m, n = min(j + 1, columns - 1), min(j + 2, columns - 1), min(j + 3, columns - 1)
        p = q = r = s = splat(0.0)
        for i in range(rows):
            x = normal[i, 0]
            p, q, r, s = p + x * b[i, j], q + x * b[i, k], r + x * b[i, m], s + x * b[i, n]
        p, q, r, s = p * weight, q * weight, r * weight, s * weight
        for i in range(rows):
            x = normal[i, 0]
            row = b[i, j] - p * x, b[i, k] - q * x, b[i, m] - r * x, b[i, n] - s * x
            b[i, j], b[i, k], b[i, m], b[i, n] = row


@subroutine
def triangularise(a: Matrix, q: Matrix, r: Matrix, rows: int, columns: int, free: Matrix) -> None:
    """Householder's a = q [r; 0], with q square. Destroys `a`, which may have any rank."""
    weights, free = take(free, 1, columns)
    for j in range(columns):
        first = a[j, j] + _copysign(1e-100, a[j, j])  # So that a zero column has a reflection too.
        square = first * first
        for i in range(j + 1, rows):
            square += a[i, j] * a[i, j]
        norm = _copysign(_sqrt(square), first)
        a[j, j] = first + norm
        weights[0, j] = 1.0 / (norm * a[j, j])
        _reflect(corner(a, j, j), weights[0, j], corner(a, j, j + 1), rows - j, columns - j - 1)
        for k in range(columns):
            r[j, k] = a[j, k] if k > j else splat(0.0)
        r[j, j] = 0.0 - norm
    fill(q, 0.0, rows, rows)
    for i in range(rows):
        q[i, i] = 1.0
    for j in range(columns - 1, -1, -1):
        _reflect(corner(a, j, j), weights[0, j], corner(q, j, j), rows - j, rows - j)
