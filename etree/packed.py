"""Arithmetic on small integers packed into lanes: each processor's own instructions, and a portable form."""

from collections.abc import Callable, Mapping
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from etree.simd import LANES, emit_address, emit_call, emit_pick, emit_spread, target_features

_I8, _I16, _I32 = (ir.IntType(bits) for bits in (8, 16, 32))
_LINE = ir.VectorType(_I8, 4 * LANES)

_Emitter = Callable[..., Any]


def _best_for(context: Any, emitters: Mapping[str, _Emitter], portable: _Emitter) -> _Emitter:
    features = target_features(context)
    return next((emit for feature, emit in emitters.items() if feature in features), portable)


def _split(builder: Any, vector: Any, n_parts: int) -> list[Any]:
    size = vector.type.count // n_parts
    return [emit_pick(builder, vector, range(part * size, (part + 1) * size)) for part in range(n_parts)]


def _join(builder: Any, parts: list[Any]) -> Any:
    while len(parts) > 1:
        lanes = range(2 * parts[0].type.count)
        parts = [emit_pick(builder, parts[at], lanes, parts[at + 1]) for at in range(0, len(parts), 2)]
    return parts[0]


def _dot_vnni(builder: Any, sums: Any, pairs: Any) -> Any:
    for codes, weights in pairs:
        sums = emit_call(builder, "llvm.x86.avx512.vpdpbusd.512", sums.type, sums, codes, weights)
    return sums


def _dot_avx2(builder: Any, sums: Any, pairs: Any) -> Any:
    octets, words, lanes = ir.VectorType(_I8, 32), ir.VectorType(_I16, 16), ir.VectorType(_I32, 8)
    halves = []
    for half in (range(8), range(8, 16)):
        low, high = (
            emit_call(
                builder,
                "llvm.x86.avx2.pmadd.ub.sw",
                words,
                *(builder.bitcast(emit_pick(builder, operand, half), octets) for operand in pair),
            )
            for pair in pairs
        )
        both = builder.add(low, high)  # At most 4 * 15 * 128, so 16 bits hold it.
        halves.append(emit_call(builder, "llvm.x86.avx2.pmadd.wd", lanes, both, words([1] * 16)))
    return builder.add(sums, emit_pick(builder, halves[0], range(LANES), halves[1]))


def _dot_neon(builder: Any, sums: Any, pairs: Any) -> Any:
    quarters = _split(builder, sums, 4)
    for pair in pairs:  # A nibble is the same number signed or unsigned.
        codes, weights = (_split(builder, builder.bitcast(operand, _LINE), 4) for operand in pair)
        quarters = [
            emit_call(builder, "llvm.aarch64.neon.sdot.v4i32.v16i8", operands[0].type, *operands)
            for operands in zip(quarters, codes, weights, strict=True)
        ]
    return _join(builder, quarters)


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


_DOTS = {"+avx512vnni": _dot_vnni, "+avx2": _dot_avx2, "+dotprod": _dot_neon}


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
            pairs.append((nibbles, emit_spread(context, builder, four, types.int32, sums)))
        return _best_for(context, _DOTS, _dot_portable)(builder, args[0], pairs)

    return sums(sums, codes, weights, position), generate


def _shuffler(instruction: str, n_parts: int) -> _Emitter:
    def emit(builder: Any, tables: Any, codes: Any) -> Any:
        parts = zip(_split(builder, tables, n_parts), _split(builder, codes, n_parts), strict=True)
        return _join(builder, [emit_call(builder, instruction, part[0].type, *part) for part in parts])

    return emit


def _shuffle_portable(builder: Any, tables: Any, codes: Any) -> Any:
    entries = _LINE(None)
    for at in range(_LINE.count):
        position = builder.or_(builder.extract_element(codes, _I32(at)), _I8(at & ~15))
        entries = builder.insert_element(entries, builder.extract_element(tables, position), _I32(at))
    return entries


_SHUFFLES = {
    "+avx512bw": _shuffler("llvm.x86.avx512.pshuf.b.512", 1),
    "+avx2": _shuffler("llvm.x86.avx2.pshuf.b", 2),
    "+ssse3": _shuffler("llvm.x86.ssse3.pshuf.b.128", 4),
    "+neon": _shuffler("llvm.aarch64.neon.tbl1.v16i8", 4),
}


@intrinsic
def look_up(_: Any, tables: Any, position: Any, codes: Any) -> Any:
    """Replace each of 64 bytes, from 0 to 15, by that entry of a table of 16 bytes.

    Four tables start at `position`, one for each quarter of the codes.
    """

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        line = builder.load(emit_address(context, builder, signature, args, _LINE), align=1)
        shuffle = _best_for(context, _SHUFFLES, _shuffle_portable)
        return builder.bitcast(shuffle(builder, line, builder.bitcast(args[2], _LINE)), args[2].type)

    return codes(tables, position, codes), generate


@intrinsic
def odd_bytes(_: Any, octets: Any) -> Any:
    """Return bytes 1, 3, 5 ... of a vector as uint16."""

    def generate(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        words = ir.VectorType(_I16, 2 * LANES)
        shifted = builder.lshr(builder.bitcast(args[0], words), words([8] * 2 * LANES))
        return builder.bitcast(shifted, args[0].type)

    return octets(octets), generate


@intrinsic
def add_quarters(_: Any, first: Any, second: Any) -> Any:
    """See two vectors as four quarters of eight uint16 each; return the first's sums, then the second's."""

    def generate(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        words = ir.VectorType(_I16, 2 * LANES)
        halves = [builder.add(*_split(builder, builder.bitcast(arg, words), 2)) for arg in args]
        low, high = (
            emit_pick(builder, halves[0], [*range(at, at + 8), *range(at + 16, at + 24)], halves[1])
            for at in (0, 8)
        )
        return builder.zext(builder.add(low, high), args[0].type)

    return first(first, first), generate


def _pair_multiplier(instruction: str, n_parts: int) -> _Emitter:
    def emit(builder: Any, first: Any, second: Any) -> Any:
        parts = zip(_split(builder, first, n_parts), _split(builder, second, n_parts), strict=True)
        result = ir.VectorType(_I32, LANES // n_parts)
        return _join(builder, [emit_call(builder, instruction, result, *part) for part in parts])

    return emit


def _multiply_pairs_portable(builder: Any, first: Any, second: Any) -> Any:
    wide = ir.VectorType(_I32, 2 * LANES)
    products = builder.mul(builder.sext(first, wide), builder.sext(second, wide))
    return builder.add(*(emit_pick(builder, products, range(start, 2 * LANES, 2)) for start in (0, 1)))


_PAIR_MULTIPLIERS = {
    "+avx512bw": _pair_multiplier("llvm.x86.avx512.pmaddw.d.512", 1),
    "+avx2": _pair_multiplier("llvm.x86.avx2.pmadd.wd", 2),
}


@intrinsic
def multiply_add(_: Any, sums: Any, vector: Any, scalar: Any) -> Any:
    """Add a vector times a scalar to the sums. An int32 is two int16, whose two products are both added."""

    def generate(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        factors = args[1], emit_spread(context, builder, args[2], scalar, sums)
        if sums.is_float:
            return builder.fadd(args[0], builder.fmul(*factors, flags=("contract",)), flags=("contract",))
        pairs = (builder.bitcast(factor, ir.VectorType(_I16, 2 * LANES)) for factor in factors)
        multiply = _best_for(context, _PAIR_MULTIPLIERS, _multiply_pairs_portable)
        return builder.add(args[0], multiply(builder, *pairs))

    return sums(sums, sums, scalar), generate
