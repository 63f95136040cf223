"""Explicit SIMD vectors for loops that LLVM cannot auto-vectorize. All processor-specific code is in this package.

Arithmetic keeps the lane type and wraps on overflow, and floating-point operations are never fused or reordered, so
results are bit-identical on every machine. Arrays are addressed as flat memory, without bounds checks.

Each intrinsic is defined by its code generator. Kernels call it without `context`, `builder` and `signature`.
"""

from lcdetect.engine.simd.instructions import average, multiply_high, multiply_pairs, shuffle_bytes
from lcdetect.engine.simd.lanes import (
    absolute,
    cast,
    count_bits,
    count_trailing_zeros,
    load,
    load_scalar,
    maximum,
    minimum,
    select,
    splat,
    sqrt,
    store,
    to_bitmask,
    view,
)
from lcdetect.engine.simd.shuffles import (
    broadcast_last,
    compute_prefix_sum,
    deinterleave,
    interleave,
    load_rows,
    load_runs,
    repeat_lanes,
    transpose,
)
from lcdetect.engine.simd.target import FLOAT32_LANES, INT8_LANES, INT16_LANES

__all__ = [
    "FLOAT32_LANES",
    "INT8_LANES",
    "INT16_LANES",
    "absolute",
    "average",
    "broadcast_last",
    "cast",
    "compute_prefix_sum",
    "count_bits",
    "count_trailing_zeros",
    "deinterleave",
    "interleave",
    "load",
    "load_rows",
    "load_runs",
    "load_scalar",
    "maximum",
    "minimum",
    "multiply_high",
    "multiply_pairs",
    "repeat_lanes",
    "select",
    "shuffle_bytes",
    "splat",
    "sqrt",
    "store",
    "to_bitmask",
    "transpose",
    "view",
]
