"""Vectors of 16 lanes as numba values.

Kernels are written once against these primitives. LLVM lowers a vector to one AVX-512 register,
two of AVX2 or four of NEON. What needs a processor's own instructions is in `etree.packed`.

Vectors take `+ - * /` and `& | << >>`, with each other or with a scalar on the right, which is
converted to the lanes' type. Array positions count elements of the flattened, C-ordered array and
are not checked.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

LANES = 16
ROUNDER = np.float32(1.5 * 2**23)  # Adding it leaves the nearest integer in the low bits.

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


def target_features(context: Any) -> set[str]:
    """Return what the processor that is compiled for can do, such as "+avx2"."""
    return set(context.codegen().magic_tuple()[2].split(","))


def emit_call(builder: Any, name: str, result: Any, *args: Any, fastmath: Any = ()) -> Any:
    """Call one of LLVM's intrinsics."""
    signature = ir.FunctionType(result, [arg.type for arg in args])
    function = cgutils.get_or_insert_function(builder.module, signature, name)
    return builder.call(function, args, fastmath=fastmath)


def emit_pick(builder: Any, first: Any, lanes: Any, second: Any = None) -> Any:
    """Make a vector of the given lanes, counted through one vector or two."""
    order = list(lanes)
    mask = ir.Constant(ir.VectorType(_I32, len(order)), order)
    return builder.shuffle_vector(first, first if second is None else second, mask)


def emit_spread(context: Any, builder: Any, value: Any, given: Any, wanted: Vector) -> Any:
    """Return `value` as a vector, repeating it if it is a scalar."""
    if isinstance(given, Vector):
        return value
    scalar = context.cast(builder, value, given, wanted.dtype)
    empty = ir.Constant(ir.VectorType(scalar.type, LANES), ir.Undefined)
    return emit_pick(builder, builder.insert_element(empty, scalar, _I32(0)), [0] * LANES)


def emit_address(context: Any, builder: Any, signature: Any, args: Any, pointee: Any) -> Any:
    """Point at a position, the second argument, of an array, the first."""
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
        return builder.load(emit_address(context, builder, signature, args, vector), align=1)

    return Vector(array.dtype)(array, position), generate


def _as_floats(context: Any, builder: Any, values: Any, dtype: Any) -> Any:
    """Widen a vector of any length. numba has no 16-bit floats: int16 is float16, and uint16 bfloat16."""
    count = values.type.count
    floats, words = ir.VectorType(ir.FloatType(), count), ir.VectorType(_I32, count)
    if dtype == types.float32:
        return values
    if dtype == types.uint16:
        return builder.bitcast(builder.shl(builder.zext(values, words), words([16] * count)), floats)
    if dtype != types.int16:
        return (builder.sitofp if dtype.signed else builder.uitofp)(values, floats)
    if target_features(context) & {"+f16c", "+neon"}:
        return builder.fpext(builder.bitcast(values, ir.VectorType(ir.HalfType(), count)), floats)
    # Elsewhere LLVM would call a library function that numba does not provide.
    shifted = builder.shl(builder.sext(values, words), words([13] * count))
    sign_and_rest = builder.and_(shifted, words([-0x70002000] * count))
    return builder.fmul(builder.bitcast(sign_and_rest, floats), floats([2.0**112] * count))


def _load_as_floats(context: Any, builder: Any, signature: Any, args: Any, count: int) -> Any:
    dtype = signature.args[0].dtype
    stored = ir.VectorType(context.get_value_type(dtype), count)
    values = builder.load(emit_address(context, builder, signature, args, stored), align=1)
    return _as_floats(context, builder, values, dtype)


@intrinsic
def load_floats(_: Any, array: Any, position: Any) -> Any:
    """Read 16 consecutive numbers as float32; see `etree.storage` for the 16-bit types."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _load_as_floats(context, builder, signature, args, LANES)

    return Vector(types.float32)(array, position), generate


@intrinsic
def load_float(_: Any, array: Any, position: Any) -> Any:
    """Read one number as `load_floats` does."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.extract_element(_load_as_floats(context, builder, signature, args, 1), _I32(0))

    return types.float32(array, position), generate


@intrinsic
def load_float32(_: Any, octets: Any, position: Any) -> Any:
    """Read four bytes as a float32."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(emit_address(context, builder, signature, args, ir.FloatType()), align=1)

    return types.float32(octets, position), generate


@intrinsic
def store(_: Any, array: Any, position: Any, vector: Any) -> Any:
    """Write 16 consecutive elements of the array's own type."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], emit_address(context, builder, signature, args, args[2].type), align=1)

    return types.void(array, position, Vector(array.dtype)), generate


def _prefetcher(is_used_once: bool) -> Any:
    @intrinsic
    def fetch(_: Any, array: Any, position: Any) -> Any:
        """Start fetching an element's cache line. Any position is safe."""

        def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
            # AMD keeps such a line in its second cache and spares the third. Intel would drop it too soon.
            locality = 0 if is_used_once and "+sse4a" in target_features(context) else 3
            address = emit_address(context, builder, signature, args, _I8)
            emit_call(builder, "llvm.prefetch.p0", ir.VoidType(), address, _I32(0), _I32(locality), _I32(1))

        return types.void(array, position), generate

    return fetch


prefetch, prefetch_once = _prefetcher(False), _prefetcher(True)


@intrinsic
def full(_: Any, value: Any, dtype: Any) -> Any:
    """Repeat a scalar in every lane. The type is a NumPy type, or an array's `dtype`."""
    vector = Vector(dtype.dtype)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return emit_spread(context, builder, args[0], signature.args[0], vector)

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
            other = emit_spread(context, builder, args[1], signature.args[1], left)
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
                return emit_call(builder, f"llvm.vector.reduce.{for_integers}.v16i32", lane, args[0])
            operands = [lane(-0.0), args[0]] if for_floats == "fadd" else args
            name = f"llvm.vector.reduce.{for_floats}.v16f32"
            return emit_call(builder, name, lane, *operands, fastmath=(*_FAST, "nnan"))

        return vector.dtype(vector), generate

    return fold


total = _reduction("fadd", "add")
smallest = _reduction("fmin", "smin")
largest = _reduction("fmax", "smax")


@intrinsic
def at_most(_: Any, vector: Any, limit: Any) -> Any:
    """Return a mask whose bit i says that lane i is no greater than the limit."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        bound = emit_spread(context, builder, args[1], signature.args[1], vector)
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
