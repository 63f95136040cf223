"""SIMD permutations and gathers whose lane patterns are known at compile time."""

from typing import Any

from llvmlite import ir
from numba import types

from lcdetect.engine.simd.lanes import (
    I32,
    SimdVector,
    define_intrinsic,
    emit_element_pointer,
    emit_shuffle,
    get_lane_count,
)


def emit_concatenation(builder: Any, vectors: list[Any]) -> Any:
    """Emit the concatenation of `vectors`, which have equal types and whose count is a power of two."""
    while len(vectors) > 1:
        pairs = zip(vectors[::2], vectors[1::2], strict=True)
        vectors = [emit_shuffle(builder, low, high, range(2 * low.type.count)) for low, high in pairs]
    return vectors[0]


def _pack_into_one_lane(builder: Any, value: Any) -> Any:
    """Bitcast a vector of up to 64 bits to one integer lane, the only form that LLVM loads and repeats well."""
    bits = value.type.count * (32 if value.type.element == ir.FloatType() else value.type.element.width)
    return builder.bitcast(value, ir.VectorType(ir.IntType(bits), 1)) if bits <= 64 else value


@define_intrinsic(lambda vector_type, count: SimdVector(vector_type.dtype, get_lane_count(count)))
def repeat_lanes(context: Any, builder: Any, signature: Any, value: Any, count: Any) -> Any:
    """Tile the vector `value` to `count` lanes."""
    repeat_count = signature.return_type.count // value.type.count
    value = _pack_into_one_lane(builder, value)
    repeated = emit_shuffle(builder, value, value, list(range(value.type.count)) * repeat_count)
    return builder.bitcast(repeated, context.get_value_type(signature.return_type))


@define_intrinsic(lambda array, index, length, stride, count: SimdVector(array.dtype, get_lane_count(count)))
def load_rows(context: Any, builder: Any, signature: Any, *values: Any) -> Any:
    """Load equally spaced rows into one vector: `load_rows(array, index, length, stride, count)`.

    Parameters
    ----------
    array : ndarray
        The source.
    index : int
        Flat index of the first row.
    length : int
        Elements per row, a compile-time constant.
    stride : int
        Distance between row starts, in elements.
    count : int
        Total lane count, a compile-time constant.
    """
    array, index, _, stride, _ = values
    length = get_lane_count(signature.args[2])
    address = emit_element_pointer(context, builder, signature, array, index)
    pointer = context.get_value_type(SimdVector(signature.args[0].dtype, length)).as_pointer()
    rows = []
    for _ in range(signature.return_type.count // length):
        rows.append(builder.load(builder.bitcast(address, pointer), align=1))
        address = builder.gep(address, [stride])
    return emit_concatenation(builder, rows)


@define_intrinsic(
    lambda array, offset, starts, first, run_count, length: SimdVector(
        array.dtype, get_lane_count(run_count) * get_lane_count(length)
    )
)
def load_runs(context: Any, builder: Any, signature: Any, *values: Any) -> Any:
    """Gather contiguous runs into one vector: `load_runs(array, offset, starts, first, run_count, length)`.

    Parameters
    ----------
    array : ndarray of int
        The source.
    offset : int
        Flat index that is added to every start.
    starts : ndarray of int
        Run i begins at array.flat[offset + starts[first + i]].
    first : int
        Index of the first entry of `starts` to use.
    run_count, length : int
        Number of runs and elements per run, both compile-time constants.
    """
    array, offset, starts, first, _, _ = values
    run_count, length = map(get_lane_count, signature.args[4:])
    origin = emit_element_pointer(context, builder, signature, array, offset)
    starts = emit_element_pointer(context, builder, types.none(*signature.args[2:4]), starts, first)
    pointer = context.get_value_type(SimdVector(signature.args[0].dtype, length)).as_pointer()
    vectors = []
    for run in range(run_count):
        address = builder.gep(origin, [builder.load(builder.gep(starts, [I32(run)]))])
        vectors.append(_pack_into_one_lane(builder, builder.load(builder.bitcast(address, pointer), align=1)))
    return builder.bitcast(emit_concatenation(builder, vectors), context.get_value_type(signature.return_type))


@define_intrinsic(lambda vector_type: vector_type)
def compute_prefix_sum(context: Any, builder: Any, signature: Any, value: Any) -> Any:
    """Return the inclusive prefix sum of the integer vector `value`."""
    count = value.type.count
    half = 1
    while half < count:  # Sklansky scan: add the last lane of each block's lower half to its upper half.
        totals = (lane // half * half - 1 if lane & half else count for lane in range(count))
        value = builder.add(value, emit_shuffle(builder, value, ir.Constant(value.type, None), totals))
        half *= 2
    return value


@define_intrinsic(lambda vector_type: vector_type)
def broadcast_last(context: Any, builder: Any, signature: Any, value: Any) -> Any:
    """Return a vector with the last lane of `value` in every lane."""
    return emit_shuffle(builder, value, value, [value.type.count - 1] * value.type.count)


@define_intrinsic(lambda vector_type, first: SimdVector(vector_type.dtype, vector_type.count // 2))
def deinterleave(context: Any, builder: Any, signature: Any, value: Any, first: Any) -> Any:
    """Return value[first::2], where `first` is the constant 0 or 1."""
    return emit_shuffle(builder, value, value, range(get_lane_count(signature.args[1]), value.type.count, 2))


@define_intrinsic(lambda source, offset, starts, target, index: types.none)
def transpose(context: Any, builder: Any, signature: Any, *values: Any) -> None:
    """Transpose a 16x16 block: `transpose(source, offset, starts, target, index)`.

    Sets target.flat[index + 16 * j + i] = source.flat[offset + starts[i] + j], for i and j below 16.
    """
    source, offset, starts, target, index = values
    dtype = signature.args[0].dtype
    group_lanes = 128 // dtype.bitwidth  # Interleave only within 16-byte groups, which is fast everywhere.
    chunk_pointer_type = context.get_value_type(SimdVector(dtype, group_lanes)).as_pointer()
    origin = emit_element_pointer(context, builder, signature, source, offset)
    starts = context.make_array(signature.args[2])(context, builder, starts).data
    addresses = [builder.gep(origin, [builder.load(builder.gep(starts, [I32(row)]))]) for row in range(16)]
    start = emit_element_pointer(context, builder, types.none(*signature.args[3:]), target, index)
    for first in range(0, 16, group_lanes):
        chunks = [
            builder.load(builder.bitcast(builder.gep(row, [I32(first)]), chunk_pointer_type), align=1)
            for row in addresses
        ]
        rows = [emit_concatenation(builder, chunks[row::group_lanes]) for row in range(group_lanes)]
        for _ in range(group_lanes.bit_length() - 1):  # Each perfect shuffle rotates an element's index by one bit.
            rows = [
                _emit_grouped_interleave(builder, rows[row], rows[row + group_lanes // 2], group_lanes, half)
                for row in range(group_lanes // 2)
                for half in (0, group_lanes // 2)
            ]
        for row_index, row in enumerate(rows):
            address = builder.gep(start, [I32(16 * (first + row_index))])
            builder.store(row, builder.bitcast(address, row.type.as_pointer()), align=1)


def _emit_grouped_interleave(builder: Any, first: Any, second: Any, group_lanes: int, start: int) -> Any:
    """Interleave two vectors within each group of `group_lanes` lanes, from the group's lane `start`."""
    count = first.type.count
    order = (
        lane // group_lanes * group_lanes + start + lane % group_lanes // 2 + lane % 2 * count for lane in range(count)
    )
    return emit_shuffle(builder, first, second, order)


@define_intrinsic(lambda first, second: SimdVector(first.dtype, 2 * first.count))
def interleave(context: Any, builder: Any, signature: Any, first: Any, second: Any) -> Any:
    """Return the vector first[0], second[0], first[1], second[1], and so on."""
    return emit_shuffle(
        builder, first, second, (lane // 2 + lane % 2 * first.type.count for lane in range(2 * first.type.count))
    )
