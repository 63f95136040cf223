"""SIMD operations: results against NumPy references, generated assembly, and results on other processors."""

import os
import re
import subprocess
import sys

import numba
import numpy as np
import pytest
from hypothesis import given
from strategies import seeds

from lcdetect.engine import simd
from lcdetect.engine.simd import load, store, target, view

# Instructions that move one byte or word into or out of a vector, on x86 and on ARM.
SINGLE_LANE_INSTRUCTION = re.compile(r"\bv?p(?:extr|insr)[bw]\b|v\d+\.[bh]\[\d+\]|\{ v\d+\.[bh] \}\[")
STARTS = np.arange(16) * 37 % 100


def average(first, second, out):
    store(out, 0, simd.average(load(first, 0, 64), load(second, 0, 64)))


def shuffle_bytes(first, second, out):
    store(out, 0, simd.shuffle_bytes(load(first, 0, 64), load(second, 0, 64) & 15))


def multiply_high(first, second, out):
    store(out, 0, simd.multiply_high(load(first, 0, 32), load(second, 0, 32)))


def multiply_pairs(first, second, out):
    store(out, 0, view(simd.multiply_pairs(load(first, 0, 32), load(second, 0, 32)), np.int16))


def repeat_lanes(first, second, out):
    store(out, 0, simd.repeat_lanes(load(first, 0, 4), 64) + simd.repeat_lanes(load(second, 0, 16), 64))


def load_runs(first, second, out):
    store(out, 0, simd.load_runs(first, 3, STARTS, 2, 4, 8) + simd.load_runs(second, 0, STARTS, 0, 16, 2))


def load_rows(first, second, out):
    store(out, 0, simd.load_rows(first, 3, 32, len(first) // 2, 64))


def interleave(first, second, out):
    store(out, 0, simd.interleave(load(first, 0, 32), load(second, 0, 32)))


def deinterleave(first, second, out):
    store(out, 0, simd.deinterleave(load(first, 0, 16), 1))


def compute_prefix_sum(first, second, out):
    store(out, 0, simd.compute_prefix_sum(load(first, 0, 16)))


def transpose(first, second, out):
    simd.transpose(first, 5, STARTS, out, 0)


def to_bitmask(first, second, out):
    store(out, 0, simd.to_bitmask(simd.cast(load(first, 0, 64), np.int16) > 0))


def clip_and_narrow(first, second, out):
    clipped = simd.minimum(simd.maximum(load(first, 0, 32), 0), 127)
    store(out, 0, view(simd.cast(clipped, np.uint8), np.int16))


def transpose_reference(first, _):
    return first[5 + STARTS + np.arange(16)[:, None]].ravel()


def gather_runs(values, starts, length):
    return values[starts[:, None] + np.arange(length)].ravel()


REFERENCE_CASES = [
    (average, np.uint8, lambda a, b: (a[:64].astype(int) + b[:64] + 1) // 2),
    (shuffle_bytes, np.uint8, lambda a, b: a[np.arange(64) // 16 * 16 + b[:64] % 16]),
    (multiply_high, np.int16, lambda a, b: a[:32].astype(int) * b[:32] >> 16),
    (
        multiply_pairs,
        np.int16,
        lambda a, b: (a[:32].astype(int) * b[:32]).reshape(-1, 2).sum(1).astype("i4").view("i2"),
    ),
    (repeat_lanes, np.int8, lambda a, b: np.tile(a[:4], 16) + np.tile(b[:16], 4)),
    (load_runs, np.int16, lambda a, b: gather_runs(a, 3 + STARTS[2:6], 8) + gather_runs(b, STARTS, 2)),
    (load_rows, np.uint8, lambda a, _: gather_runs(a, np.array([3, 131]), 32)),
    (interleave, np.uint8, lambda a, b: np.column_stack([a[:32], b[:32]]).ravel()),
    (deinterleave, np.uint16, lambda a, _: a[1:16:2]),
    (compute_prefix_sum, np.int32, lambda a, _: a[:16].cumsum(dtype=np.int32)),
    (transpose, np.uint8, transpose_reference),
    (transpose, np.uint16, transpose_reference),
    (transpose, np.int32, transpose_reference),
    (to_bitmask, np.int64, lambda a, _: np.packbits(a[:64].astype(np.int16) > 0, bitorder="little").view(np.int64)),
    (clip_and_narrow, np.int16, lambda a, _: a[:32].clip(0, 127).astype(np.uint8).view(np.int16)),
]
COMPILED = {function: numba.njit(function) for function, _, _ in REFERENCE_CASES}


@pytest.mark.parametrize(("function", "dtype", "reference"), REFERENCE_CASES)
@given(seed=seeds)
def test_operation_matches_reference(function, dtype, reference, seed):
    limits = np.iinfo(dtype)
    first, second, out = np.random.default_rng(seed).integers(limits.min, limits.max, (3, 256), dtype, endpoint=True)
    COMPILED[function](first, second, out)
    expected = reference(first, second)
    assert np.array_equal(out[: len(expected)], expected)


@pytest.mark.skipif(target.TARGET not in (target.AVX512, target.AVX2, target.NEON), reason="only these must be fast")
@pytest.mark.parametrize(("function", "dtype"), [row[:2] for row in REFERENCE_CASES])
def test_operation_is_not_scalarized(function, dtype):
    arrays = np.zeros((3, 256), dtype)
    COMPILED[function](*arrays)
    assembly = COMPILED[function].inspect_asm(tuple(map(numba.typeof, arrays)))
    body = assembly[: assembly.index(".Lfunc_end0")]
    assert len(SINGLE_LANE_INSTRUCTION.findall(body)) <= 4, body


@pytest.mark.parametrize(
    ("triple", "machine", "expected"),
    [("x86_64-pc-windows-msvc", "ARM64", target.AVX2), ("arm64-apple-darwin23.0.0", "x86_64", target.NEON)],
)
def test_processor_family_is_that_of_the_llvm_target(monkeypatch, triple, machine, expected):
    monkeypatch.setattr("platform.machine", lambda: machine)
    monkeypatch.setattr("numba.config.CPU_FEATURES", "+avx2")
    monkeypatch.setattr(target, "get_process_triple", lambda: triple)
    assert target._detect_target() == expected


OTHER_PROCESSORS = {
    "portable": ("generic", ""),
    "AVX2": ("haswell", "+avx,+avx2,+bmi,+bmi2,+f16c,+fma,+lzcnt,+movbe,+popcnt,+sse4.1,+sse4.2,+ssse3"),
}


@pytest.mark.slow
@pytest.mark.skipif("NUMBA_CPU_NAME" in os.environ, reason="already running with an overridden CPU")
@pytest.mark.parametrize("name", OTHER_PROCESSORS)
def test_narrower_instruction_sets_give_identical_results(name, tmp_path):
    if name == "AVX2" and target.TARGET != target.AVX512:
        pytest.skip("the other tests ran on AVX2, or this processor lacks it")
    cpu, features = OTHER_PROCESSORS[name]
    settings = {"NUMBA_CPU_NAME": cpu, "NUMBA_CPU_FEATURES": features, "NUMBA_CACHE_DIR": str(tmp_path)}
    command = [sys.executable, "-m", "pytest", "-q", "-n0", "-p", "no:cacheprovider", os.path.dirname(__file__)]
    run = subprocess.run(
        [*command, "-k", "reference or resampling or octaves or scalarized"],
        env=os.environ | settings,
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stdout
