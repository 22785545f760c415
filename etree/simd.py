"""Vectors of 16 lanes as numba values.

Kernels are written once against these primitives. LLVM lowers a vector to one AVX-512 register,
two of AVX2 or four of NEON. Only `dot_nibbles` names x86 instructions, and it has a portable form.

Vectors take `+ - * /` and `& | << >>`, with each other or with a scalar on the right, which is
converted to the lanes' type. Array positions count elements of the flattened, C-ordered array and
are not checked.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

LANES = 16

_I8, _I16, _I32, _I64 = (ir.IntType(bits) for bits in (8, 16, 32, 64))
_FAST = ("reassoc", "contract", "nsz")


class Vector(types.Type):
    """The numba type of 16 numbers in registers."""

    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        self.is_float = isinstance(dtype, types.Float)
        super().__init__(name=f"Vector({dtype})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        lane = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(lane, LANES))


def _call(builder: Any, name: str, result: Any, *args: Any, fastmath: Any = ()) -> Any:
    signature = ir.FunctionType(result, [arg.type for arg in args])
    function = cgutils.get_or_insert_function(builder.module, signature, name)
    return builder.call(function, args, fastmath=fastmath)


def _pick(builder: Any, first: Any, lanes: Any, second: Any = None) -> Any:
    order = list(lanes)
    mask = ir.Constant(ir.VectorType(_I32, len(order)), order)
    return builder.shuffle_vector(first, first if second is None else second, mask)


def _spread(context: Any, builder: Any, value: Any, given: Any, wanted: Vector) -> Any:
    """Return `value` as a vector, repeating it if it is a scalar."""
    if isinstance(given, Vector):
        return value
    scalar = context.cast(builder, value, given, wanted.dtype)
    empty = ir.Constant(ir.VectorType(scalar.type, LANES), ir.Undefined)
    return _pick(builder, builder.insert_element(empty, scalar, _I32(0)), [0] * LANES)


def _address(context: Any, builder: Any, signature: Any, args: Any, pointee: Any) -> Any:
    if signature.args[0].layout != "C":
        raise TypeError("vector loads and stores need a C-ordered array")
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    position = context.cast(builder, args[1], signature.args[1], types.intp)
    return builder.bitcast(builder.gep(data, [position]), pointee.as_pointer())


@intrinsic
def load(_: Any, array: Any, position: Any) -> Any:
    """Read 16 consecutive elements."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = context.get_value_type(signature.return_type)
        return builder.load(_address(context, builder, signature, args, vector), align=1)

    return Vector(array.dtype)(array, position), generate


@intrinsic
def store(_: Any, array: Any, position: Any, vector: Any) -> Any:
    """Write 16 consecutive elements of the array's own type."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _address(context, builder, signature, args, args[2].type), align=1)

    return types.void(array, position, Vector(array.dtype)), generate


@intrinsic
def prefetch(_: Any, array: Any, position: Any) -> Any:
    """Start fetching an element's cache line. Any position is safe."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = _address(context, builder, signature, args, _I8)
        _call(builder, "llvm.prefetch.p0", ir.VoidType(), address, _I32(0), _I32(3), _I32(1))

    return types.void(array, position), generate


@intrinsic
def full(_: Any, value: Any, dtype: Any) -> Any:
    """Repeat a scalar in every lane."""
    vector = Vector(dtype.instance_type)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _spread(context, builder, args[0], signature.args[0], vector)

    return vector(value, dtype), generate


@intrinsic
def convert(_: Any, vector: Any, dtype: Any) -> Any:
    """Convert integers to float32, or wrap integers into a narrower type."""
    wanted = Vector(dtype.instance_type)

    def generate(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        result = context.get_value_type(wanted)
        if vector == wanted:
            return args[0]
        if not wanted.is_float:
            return builder.trunc(args[0], result)
        return (builder.sitofp if vector.dtype.signed else builder.uitofp)(args[0], result)

    return wanted(vector, dtype), generate


@intrinsic
def reinterpret(_: Any, vector: Any, dtype: Any) -> Any:
    """See the same bits as another type of the same width."""
    wanted = Vector(dtype.instance_type)

    def generate(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return builder.bitcast(args[0], context.get_value_type(wanted))

    return wanted(vector, dtype), generate


def _lanewise(emit: Callable[[Any, bool, Any, Any], Any]) -> Any:
    """Make a primitive of a vector and a vector or scalar."""

    @intrinsic
    def apply(_: Any, left: Any, right: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            other = _spread(context, builder, args[1], signature.args[1], left)
            return emit(builder, left.is_float, args[0], other)

        return left(left, left if isinstance(right, Vector) else right), generate

    return apply


def _define_operator(symbol: Any, for_floats: str, for_integers: str) -> None:
    def emit(builder: Any, is_float: bool, left: Any, right: Any) -> Any:
        if is_float:
            return getattr(builder, for_floats)(left, right, flags=("contract",))
        return getattr(builder, for_integers)(left, right)

    apply = _lanewise(emit)

    def resolve(left, right):  # type: ignore[no-untyped-def]  # numba compares annotations
        return (lambda left, right: apply(left, right)) if isinstance(left, Vector) else None

    overload(symbol, jit_options={"forceinline": True})(resolve)


_define_operator(operator.add, "fadd", "add")
_define_operator(operator.sub, "fsub", "sub")
_define_operator(operator.mul, "fmul", "mul")
_define_operator(operator.truediv, "fdiv", "")
_define_operator(operator.and_, "", "and_")
_define_operator(operator.or_, "", "or_")
_define_operator(operator.lshift, "", "shl")
_define_operator(operator.rshift, "", "lshr")


def _compare(builder: Any, is_float: bool, relation: str, left: Any, right: Any) -> Any:
    return (builder.fcmp_ordered if is_float else builder.icmp_signed)(relation, left, right)


minimum = _lanewise(lambda b, is_float, x, y: b.select(_compare(b, is_float, "<", x, y), x, y))
maximum = _lanewise(lambda b, is_float, x, y: b.select(_compare(b, is_float, ">", x, y), x, y))


def _reduction(for_floats: str, for_integers: str) -> Any:
    """Make a primitive that folds the lanes of a float32 or int32 vector into a scalar."""

    @intrinsic
    def fold(_: Any, vector: Any) -> Any:
        def generate(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
            lane = args[0].type.element
            if not vector.is_float:
                return _call(builder, f"llvm.vector.reduce.{for_integers}.v16i32", lane, args[0])
            operands = [lane(-0.0), args[0]] if for_floats == "fadd" else args
            name = f"llvm.vector.reduce.{for_floats}.v16f32"
            return _call(builder, name, lane, *operands, fastmath=(*_FAST, "nnan"))

        return vector.dtype(vector), generate

    return fold


total = _reduction("fadd", "add")
smallest = _reduction("fmin", "smin")
largest = _reduction("fmax", "smax")


@intrinsic
def at_most(_: Any, vector: Any, limit: Any) -> Any:
    """Return a mask whose bit i says that lane i is no greater than the limit."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        bound = _spread(context, builder, args[1], signature.args[1], vector)
        lanes = _compare(builder, vector.is_float, "<=", args[0], bound)
        return builder.zext(builder.bitcast(lanes, _I16), _I64)

    return types.int64(vector, limit), generate


@intrinsic
def count_bits(_: Any, mask: Any) -> Any:
    """Count the set bits of a 64-bit integer."""

    def generate(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return builder.ctpop(args[0])

    return types.int64(types.int64), generate


@intrinsic
def lowest_bit(_: Any, mask: Any) -> Any:
    """Return the position of the lowest set bit, or 64 if there is none."""

    def generate(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return builder.cttz(args[0], ir.IntType(1)(0))

    return types.int64(types.int64), generate


def _dot_vnni(builder: Any, sums: Any, pairs: Any) -> Any:
    for codes, weights in pairs:
        sums = _call(builder, "llvm.x86.avx512.vpdpbusd.512", sums.type, sums, codes, weights)
    return sums


def _dot_avx2(builder: Any, sums: Any, pairs: Any) -> Any:
    octets, words, lanes = ir.VectorType(_I8, 32), ir.VectorType(_I16, 16), ir.VectorType(_I32, 8)
    halves = []
    for half in (range(8), range(8, 16)):
        low, high = (
            _call(
                builder,
                "llvm.x86.avx2.pmadd.ub.sw",
                words,
                *(builder.bitcast(_pick(builder, operand, half), octets) for operand in pair),
            )
            for pair in pairs
        )
        both = builder.add(low, high)  # At most 4 * 15 * 128, so 16 bits hold it.
        halves.append(_call(builder, "llvm.x86.avx2.pmadd.wd", lanes, both, words([1] * 16)))
    return builder.add(sums, _pick(builder, halves[0], range(LANES), halves[1]))


def _dot_portable(builder: Any, sums: Any, pairs: Any) -> Any:
    words = ir.VectorType(_I16, 2 * LANES)
    eight, sixteen = words([8] * 2 * LANES), sums.type([16] * LANES)
    partial = words(None)
    for pair in pairs:
        codes, weights = (builder.bitcast(operand, words) for operand in pair)
        for code, weight in ((builder.shl(codes, eight), builder.shl(weights, eight)), (codes, weights)):
            product = builder.mul(builder.lshr(code, eight), builder.ashr(weight, eight))
            partial = builder.add(partial, product)
    both = builder.bitcast(partial, sums.type)
    low, high = builder.ashr(builder.shl(both, sixteen), sixteen), builder.ashr(both, sixteen)
    return builder.add(sums, builder.add(low, high))


@intrinsic
def dot_nibbles(_: Any, sums: Any, codes: Any, weights: Any, position: Any) -> Any:
    """Add to each int32 lane the dot product of its eight 4-bit codes with eight int8 weights.

    The low nibbles of a lane's four bytes meet the four weights at `position`, and the high
    nibbles the next four.
    """

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        lanes = args[0].type
        data = context.make_array(weights)(context, builder, args[2]).data
        start = context.cast(builder, args[3], signature.args[3], types.intp)
        pairs = []
        for shift in (0, 4):
            address = builder.gep(data, [builder.add(start, start.type(shift))])
            four = builder.load(builder.bitcast(address, _I32.as_pointer()), align=1)
            shifted = builder.lshr(args[1], lanes([shift] * LANES))
            nibbles = builder.and_(shifted, lanes([0x0F0F0F0F] * LANES))
            pairs.append((nibbles, _spread(context, builder, four, types.int32, sums)))
        features = context.codegen().magic_tuple()[2].split(",")
        if "+avx512vnni" in features:
            return _dot_vnni(builder, args[0], pairs)
        return (_dot_avx2 if "+avx2" in features else _dot_portable)(builder, args[0], pairs)

    return sums(sums, codes, weights, position), generate
