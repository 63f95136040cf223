"""Detect the SIMD instruction set that Numba compiles for. Numba's disk cache is keyed on the same CPU features."""

from typing import NamedTuple

from llvmlite.binding import get_process_triple
from numba.core import config
from numba.core.codegen import get_host_cpu_features


class SimdTarget(NamedTuple):
    """An instruction set and the size of its vector registers."""

    name: str
    register_bytes: int


AVX512 = SimdTarget("AVX-512", 64)
AVX2 = SimdTarget("AVX2", 32)
SSSE3 = SimdTarget("SSSE3", 16)
NEON = SimdTarget("NEON", 16)
PORTABLE = SimdTarget("portable", 16)


def _detect_target() -> SimdTarget:
    """Return the widest supported instruction set of the host CPU, or of NUMBA_CPU_FEATURES if that is set."""
    # platform.machine() names the hardware, even where this process is emulated.
    if get_process_triple().startswith(("aarch64", "arm64")):
        return NEON
    configured_features = config.CPU_FEATURES  # type: ignore[attr-defined]
    features = (get_host_cpu_features() if configured_features is None else configured_features).split(",")
    targets_by_feature = {"+avx512bw": AVX512, "+avx2": AVX2, "+ssse3": SSSE3}
    return next((target for feature, target in targets_by_feature.items() if feature in features), PORTABLE)


TARGET = _detect_target()
# Lanes for arithmetic with many live values, which wider vectors would spill. NEON has enough registers for pairs.
INT8_LANES = max(TARGET.register_bytes, 32)
INT16_LANES = INT8_LANES // 2
FLOAT32_LANES = INT8_LANES // 4
