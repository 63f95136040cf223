"""SIMD operations that LLVM would scalarize or expand, mapped to native instructions with portable fallbacks."""

from collections.abc import Mapping
from typing import Any

from llvmlite import ir
from numba import types

from lcdetect.engine.simd import target
from lcdetect.engine.simd.lanes import I32, SimdVector, define_intrinsic, emit_intrinsic_call, emit_shuffle
from lcdetect.engine.simd.shuffles import emit_concatenation

_SHUFFLE_GROUP_BYTES = 16  # Every processor can shuffle within a group of this size.


def _format_x86_names(sse: str, avx2: str, avx512: str) -> dict[int, str]:
    """Return the LLVM intrinsic names of an x86 instruction, keyed by register size in bytes."""
    return {16: f"llvm.x86.{sse}", 32: f"llvm.x86.avx2.{avx2}", 64: f"llvm.x86.avx512.{avx512}.512"}


def _emit_native_instruction(
    builder: Any, x86_names: Mapping[int, str], neon_name: str | None, *values: Any, result_element: Any = None
) -> Any:
    """Emit a native instruction on each register-sized chunk of the vectors `values`, and concatenate the results.

    `x86_names` (from `_format_x86_names`) and `neon_name` name the LLVM intrinsic. `result_element` is the result's
    lane type, by default that of `values`. Returns None, emitting nothing, if the target lacks the instruction.
    """
    vector_type = values[0].type
    lane_bytes = vector_type.element.width // 8
    chunk_bytes = min(target.TARGET.register_bytes, vector_type.count * lane_bytes)
    name = {target.NEON: neon_name, target.PORTABLE: None}.get(target.TARGET, x86_names[chunk_bytes])
    if name is None:
        return None
    chunk_lanes = chunk_bytes // lane_bytes
    return_type = result_element and ir.VectorType(result_element, 8 * chunk_bytes // result_element.width)
    results = []
    for first_lane in range(0, vector_type.count, chunk_lanes):
        operands = [
            emit_shuffle(builder, value, value, range(first_lane, first_lane + chunk_lanes)) for value in values
        ]
        results.append(emit_intrinsic_call(builder, name, *operands, return_type=return_type))
    return emit_concatenation(builder, results)


def _create_constant_vector(vector_type: Any, value: int) -> Any:
    return ir.Constant(vector_type, [value] * vector_type.count)


def _emit_widening_multiply(builder: Any, first: Any, second: Any) -> Any:
    """Emit the lane-wise products of `first` and `second`, sign-extended to int32."""
    wide_type = ir.VectorType(I32, first.type.count)
    return builder.mul(builder.sext(first, wide_type), builder.sext(second, wide_type))


@define_intrinsic(lambda first, second: first)
def average(context: Any, builder: Any, signature: Any, first: Any, second: Any) -> Any:
    """Return (first + second + 1) >> 1 for uint8 vectors, without overflow."""
    x86_names = _format_x86_names("sse2.pavg.b", "pavg.b", "pavg.b")
    if native := _emit_native_instruction(builder, x86_names, "llvm.aarch64.neon.urhadd.v16i8", first, second):
        return native
    return builder.sub(
        builder.or_(first, second), builder.lshr(builder.xor(first, second), _create_constant_vector(first.type, 1))
    )


@define_intrinsic(lambda first, second: first)
def multiply_high(context: Any, builder: Any, signature: Any, first: Any, second: Any) -> Any:
    """Return (first * second) >> 16 for int16 vectors, without overflow."""
    if native := _emit_native_instruction(
        builder, _format_x86_names("sse2.pmulh.w", "pmulh.w", "pmulh.w"), None, first, second
    ):
        return native
    products = _emit_widening_multiply(builder, first, second)
    return builder.trunc(builder.ashr(products, _create_constant_vector(products.type, 16)), first.type)


@define_intrinsic(lambda first, second: SimdVector(types.int32, first.count // 2))
def multiply_pairs(context: Any, builder: Any, signature: Any, first: Any, second: Any) -> Any:
    """Multiply the int16 vectors `first` and `second`, and add adjacent products into half as many int32 lanes."""
    x86_names = _format_x86_names("sse2.pmadd.wd", "pmadd.wd", "pmaddw.d")
    if native := _emit_native_instruction(builder, x86_names, None, first, second, result_element=I32):
        return native
    products = _emit_widening_multiply(builder, first, second)
    return builder.add(
        *(emit_shuffle(builder, products, products, range(parity, first.type.count, 2)) for parity in (0, 1))
    )


@define_intrinsic(lambda table, indices: table)
def shuffle_bytes(context: Any, builder: Any, signature: Any, table: Any, indices: Any) -> Any:
    """Return table[indices] within each group of 16 bytes. `indices` must be from 0 to 15."""
    x86_names = _format_x86_names("ssse3.pshuf.b.128", "pshuf.b", "pshuf.b")
    if native := _emit_native_instruction(builder, x86_names, "llvm.aarch64.neon.tbl1.v16i8", table, indices):
        return native
    result = ir.Constant(table.type, ir.Undefined)
    for lane in range(table.type.count):
        table_index = builder.add(
            builder.extract_element(indices, I32(lane)), indices.type.element(lane - lane % _SHUFFLE_GROUP_BYTES)
        )
        result = builder.insert_element(result, builder.extract_element(table, table_index), I32(lane))
    return result
