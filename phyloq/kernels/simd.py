"""Explicit vectors for Numba, which LLVM lowers to AVX-512, AVX2 or NEON.

A `Vectors` value is `count` vectors of `width` floats, held in registers. It supports + - * / with its own
kind, with a single vector and with a scalar. Sizes travel in the types of `size` and `shape` values, so a
kernel that is passed one is compiled afresh for each size, with no closure around it.
"""

import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

Size: TypeAlias = tuple[tuple[()], ...]
Shape: TypeAlias = tuple[Size, Size]
INT32, INT64 = ir.IntType(32), ir.IntType(64)


def size(number: int) -> Size:
    """A number that kernels know at compile time, as `len` of this."""
    return ((),) * number


def shape(count: int, width: int) -> Shape:
    return size(count), size(width)


def aligned_zeros(length: int, dtype: Any = np.float64) -> Any:
    """A flat array that starts on a cache line."""
    buffer = np.zeros(length + 64, dtype)
    return buffer[-buffer.ctypes.data % 64 // buffer.itemsize :][:length]


class Vectors(types.Type):
    def __init__(self, dtype: Any, count: int, width: int) -> None:
        self.dtype, self.count, self.width = dtype, count, width
        super().__init__(f"Vectors_{dtype}_{count}_{width}")

    @property
    def vector(self) -> Any:
        if isinstance(self.dtype, types.Integer):
            return ir.VectorType(ir.IntType(self.dtype.bitwidth), self.width)
        return ir.VectorType(ir.DoubleType() if self.dtype.bitwidth == 64 else ir.FloatType(), self.width)

    @property
    def single(self) -> "Vectors":
        return Vectors(self.dtype, 1, self.width)


@register_model(Vectors)
class _VectorsModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Vectors) -> None:
        super().__init__(manager, kind, ir.ArrayType(kind.vector, kind.count))


def operation(define: Callable[..., Any]) -> Any:
    """Make an intrinsic. `define` takes the typing context and the arguments' types, and returns the
    signature and a function of (context, builder, signature, arguments) that emits the code."""
    return intrinsic(define)


def parts(builder: Any, value: Any) -> list[Any]:
    return [builder.extract_value(value, index) for index in range(value.type.count)]


def shuffle(builder: Any, vector: Any, lanes: Any) -> Any:
    lanes = list(lanes)
    return builder.shuffle_vector(vector, vector, ir.Constant(ir.VectorType(INT32, len(lanes)), lanes))


def spread(builder: Any, scalar: Any, width: int) -> Any:
    first = builder.insert_element(ir.Constant(ir.VectorType(scalar.type, 1), None), scalar, INT32(0))
    return shuffle(builder, first, [0] * width)


def address(context: Any, builder: Any, kind: Any, array: Any) -> Any:
    """The first element of an array or pointer."""
    return (
        array if isinstance(kind, types.CPointer) else context.make_array(kind)(context, builder, array).data
    )


def vector_at(builder: Any, pointer: Any, vector: Any, index: int = 0) -> Any:
    return builder.bitcast(builder.gep(pointer, [INT64(index * vector.count)]), vector.as_pointer())


@operation
def unchecked(_: Any, value: Any) -> Any:
    """An array as a bare pointer, or a named tuple with its arrays as such, at any depth.

    Pointers are cheap to pass and to index, but have no length and keep nothing alive: use this on a
    kernel's arguments only.
    """

    def stripped(kind: Any) -> Any:
        if isinstance(kind, types.BaseNamedTuple):
            return types.BaseTuple.from_types([stripped(member) for member in kind], kind.instance_class)
        return types.CPointer(kind.dtype) if isinstance(kind, types.Array) else kind

    def strip(context: Any, builder: Any, kind: Any, item: Any) -> Any:
        if isinstance(kind, types.BaseNamedTuple):
            members = map(partial(strip, context, builder), kind, cgutils.unpack_tuple(builder, item))
            return context.make_tuple(builder, stripped(kind), list(members))
        return address(context, builder, kind, item) if isinstance(kind, types.Array) else item

    return stripped(value)(value), lambda context, builder, _, args: strip(context, builder, value, args[0])


@operation
def shifted(_: Any, array: Any, offset: Any) -> Any:
    """A pointer to element `offset` of an array or pointer."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return builder.gep(address(context, builder, array, args[0]), [args[1]])

    return types.CPointer(array.dtype)(array, types.intp), emit


@operation
def load(_: Any, array: Any, offset: Any, form: Any) -> Any:
    """The vectors of shape `form` that start at flat element `offset`."""
    kind = Vectors(array.dtype, len(form[0]), len(form[1]))

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        first = builder.gep(address(context, builder, array, args[0]), [args[1]])
        places = [vector_at(builder, first, kind.vector, index) for index in range(kind.count)]
        return cgutils.pack_array(builder, [builder.load(place, align=1) for place in places])

    return kind(array, types.intp, form), emit


@operation
def store(_: Any, array: Any, offset: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, args: Any) -> None:
        first = builder.gep(address(context, builder, array, args[0]), [args[1]])
        for index, part in enumerate(parts(builder, args[2])):
            builder.store(part, vector_at(builder, first, value.vector, index), align=1)

    return (types.void(array, types.intp, value), emit) if array.dtype == value.dtype else None


@operation
def full(_: Any, array: Any, scalar: Any, form: Any) -> Any:
    """Vectors of shape `form`, and of the array's element type, with `scalar` in every lane."""
    kind = Vectors(array.dtype, len(form[0]), len(form[1]))

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return cgutils.pack_array(builder, _operand(context, builder, scalar, args[1], kind))

    return kind(array, scalar, form), emit


def _operand(context: Any, builder: Any, given: Any, value: Any, kind: Vectors) -> list[Any]:
    if isinstance(given, Vectors):
        return parts(builder, value) * (kind.count // given.count)
    return [spread(builder, context.cast(builder, value, given, kind.dtype), kind.width)] * kind.count


def _widest(*kinds: Any) -> Any:
    """The type that the operands broadcast to, or None if they do not."""
    vectors = [kind for kind in kinds if isinstance(kind, Vectors)]
    widest = max(vectors, key=lambda kind: kind.count, default=None)
    return widest if widest and all(kind in (widest, widest.single) for kind in vectors) else None


def _lanewise(emit_one: Callable[..., Any]) -> Callable[..., Any]:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = _widest(*signature.args)
        operands = [
            _operand(context, builder, *pair, kind) for pair in zip(signature.args, args, strict=True)
        ]
        return cgutils.pack_array(builder, list(map(partial(emit_one, builder), *operands)))

    return emit


def _define_operator(name: str, instruction: str, **flags: Any) -> None:
    emit = _lanewise(lambda builder, a, b: getattr(builder, instruction)(a, b, **flags))
    for function in (getattr(operator, f"__{name}__"), getattr(operator, f"__i{name}__")):
        type_callable(function)(lambda _: lambda a, b: _widest(a, b))
        for pair in ((Vectors, Vectors), (Vectors, types.Number), (types.Number, Vectors)):
            lower_builtin(function, *pair)(emit)


for _name, _instruction in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    _define_operator(_name, _instruction, flags=("contract",))
for _name in ("and", "or"):  # For vectors of integers.
    _define_operator(_name, f"{_name}_")


def add(builder: Any, a: Any, b: Any) -> Any:
    return builder.fadd(a, b, flags=("contract",))


def larger(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


@operation
def maximum(_: Any, a: Any, b: Any) -> Any:
    return _widest(a, b)(a, b), _lanewise(larger)


@operation
def where_nonzero(_: Any, test: Any, a: Any, b: Any) -> Any:
    def choose(builder: Any, lanes: Any, first: Any, second: Any) -> Any:
        compare = builder.icmp_unsigned if isinstance(test.dtype, types.Integer) else builder.fcmp_ordered
        return builder.select(compare("!=", lanes, ir.Constant(lanes.type, None)), first, second)

    return _widest(test, a, b)(test, a, b), _lanewise(choose)


@operation
def invert(_: Any, value: Any) -> Any:
    return value(value), _lanewise(lambda builder, lanes: builder.not_(lanes))


@operation
def as_double(_: Any, value: Any) -> Any:
    kind = Vectors(types.float64, value.count, value.width)
    return kind(value), _lanewise(lambda builder, lanes: builder.fpext(lanes, kind.vector))


def folded(builder: Any, value: Any, combine: Callable[..., Any], width: int) -> Any:
    """Combine a value's vectors, and then halves of the result, until `width` lanes remain."""
    vector = reduce(partial(combine, builder), parts(builder, value))
    while vector.type.count > width:
        half = vector.type.count // 2
        vector = combine(builder, *(shuffle(builder, vector, range(k, k + half)) for k in (0, half)))
    return vector


def _define_folds(combine: Callable[..., Any]) -> tuple[Any, Any]:
    def to_lanes(_: Any, value: Any, lanes: Any) -> Any:
        def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
            return cgutils.pack_array(builder, [folded(builder, args[0], combine, len(lanes))])

        return Vectors(value.dtype, 1, len(lanes))(value, lanes), emit

    def to_scalar(_: Any, value: Any) -> Any:
        def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
            return builder.extract_element(folded(builder, args[0], combine, 1), INT32(0))

        return value.dtype(value), emit

    return operation(to_lanes), operation(to_scalar)


# The first of each pair keeps `lanes` lanes apart, combining those whose positions agree modulo that.
fold_sum, total = _define_folds(add)
fold_max, largest = _define_folds(larger)
fold_or, _ = _define_folds(lambda builder, a, b: builder.or_(a, b))


@operation
def tile(_: Any, value: Any, width: Any) -> Any:
    """Repeat a narrow vector's lanes to fill `width`."""
    lanes = [lane % value.width for lane in range(len(width))]

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return cgutils.pack_array(
            builder, [shuffle(builder, part, lanes) for part in parts(builder, args[0])]
        )

    return Vectors(value.dtype, value.count, len(width))(value, width), emit


def _float_format(kind: Vectors) -> tuple[Any, int, int]:
    """The integer vector of the same size, the number of fraction bits, and the exponent's bias."""
    bits = kind.dtype.bitwidth
    return ir.VectorType(ir.IntType(bits), kind.width), *((52, 1023) if bits == 64 else (23, 127))


@operation
def exponent(_: Any, value: Any) -> Any:
    """floor(log2(x)) for positive normal x."""
    integers, fraction, bias = _float_format(value)

    def emit_one(builder: Any, lanes: Any) -> Any:
        biased = builder.lshr(builder.bitcast(lanes, integers), integers(fraction))
        narrow = builder.trunc(builder.sub(biased, integers(bias)), ir.VectorType(INT32, value.width))
        return builder.sitofp(narrow, value.vector)

    return value(value), _lanewise(emit_one)


@operation
def power_of_two(_: Any, value: Any) -> Any:
    """2 ** n for whole n, and 0 where that is too small to be a normal number."""
    integers, fraction, bias = _float_format(value)

    def emit_one(builder: Any, lanes: Any) -> Any:
        # Adding 2 ** fraction leaves the whole number in the low bits.
        biased = builder.fadd(larger(builder, lanes, value.vector(-bias)), value.vector(2.0**fraction + bias))
        return builder.bitcast(
            builder.shl(builder.bitcast(biased, integers), integers(fraction)), value.vector
        )

    return value(value), _lanewise(emit_one)


@operation
def nearest_whole(_: Any, value: Any) -> Any:
    magic = value.vector(1.5 * 2.0 ** _float_format(value)[1])
    return value(value), _lanewise(lambda builder, lanes: builder.fsub(builder.fadd(lanes, magic), magic))


@operation
def polynomial(_: Any, value: Any, coefficients: Any) -> Any:
    """A power series, lowest term first. Single precision takes only the first half of the terms."""
    terms = len(coefficients) if value.dtype.bitwidth == 64 else len(coefficients) // 2

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        scalars = cgutils.unpack_tuple(builder, args[1])[:terms]
        *lower, result = (_operand(context, builder, types.float64, scalar, value) for scalar in scalars)
        for term in reversed(lower):
            products = map(partial(builder.fmul, flags=("contract",)), result, parts(builder, args[0]))
            result = list(map(partial(add, builder), products, term))
        return cgutils.pack_array(builder, result)

    return value(value, coefficients), emit


@operation
def count_bits(_: Any, value: Any) -> Any:
    """The number of set bits in one vector of integers."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        name = f"llvm.ctpop.v{value.width}i{value.dtype.bitwidth}"
        count = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(value.vector, [value.vector]), name
        )
        counts = cgutils.pack_array(builder, [builder.call(count, parts(builder, args[0]))])
        return builder.extract_element(folded(builder, counts, lambda b, x, y: b.add(x, y), 1), INT32(0))

    return value.dtype(value), emit
