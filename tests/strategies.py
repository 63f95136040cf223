"""Hypothesis strategies for the property tests. Large arrays are generated from a drawn seed, which is faster."""

import numpy as np
from hypothesis import strategies as st

seeds = st.integers(0, 2**32)


def sizes(min_size, max_size):
    """Return a strategy for pairs of integers from `min_size` to `max_size`, inclusive."""
    return st.tuples(st.integers(min_size, max_size), st.integers(min_size, max_size))


@st.composite
def scored_boxes(draw, max_count=300):
    """Draw 1 to `max_count` sparse or overlapping boxes (N, 4) of varied shape, and distinct scores (N,) in 0..1."""
    rng = np.random.default_rng(draw(seeds))
    box_count = draw(st.integers(1, max_count))
    positions = rng.uniform(-50, draw(st.integers(0, 400)), (box_count, 2))
    return np.hstack([positions, np.exp(rng.uniform(0, 5, (box_count, 2)))]), rng.random(box_count)
