"""Oblivious trees of Haar features, evaluated with one feature per level and a byte shuffle for the leaves.

All nodes on a level of an *oblivious* tree share one feature and threshold. A `Cascade` stores every node, as OpenCV's
XML does, so a tree of depth 5 has 31 nodes but only 5 distinct tests. Their results are the bits of the leaf's index.
"""

from typing import Any, NamedTuple

import numpy as np

from lcdetect.core.kernels import inline_kernel
from lcdetect.engine.haar.features import LANES
from lcdetect.engine.simd import cast, load, select, shuffle_bytes
from lcdetect.model.cascade import Cascade
from lcdetect.model.families import HAAR_LEAF_UNIT, MAX_LEAF_UNITS

MAX_DEPTH = 6
_SHUFFLE_SIZE = 16  # leaves that one byte shuffle selects among
_TABLE_SIZE = 1 << MAX_DEPTH


class ObliviousTrees(NamedTuple):
    """The distinct tests and the leaves of a cascade of oblivious trees.

    Attributes
    ----------
    nodes : (levels,) ndarray of int64
        The cascade's first node on each level of each tree.
    tree_starts : (trees + 1,) ndarray of int64
        Each tree's first entry in `nodes`.
    leaf_tables : (trees, 2**MAX_DEPTH) ndarray of int8
        In units of HAAR_LEAF_UNIT. A leaf's index has one bit per level, root first, which is set for the left branch.
    """

    nodes: np.ndarray
    tree_starts: np.ndarray
    leaf_tables: np.ndarray


NO_LEAF_TABLES = np.zeros((0, _TABLE_SIZE), np.int8)


def find_oblivious_trees(cascade: Cascade) -> ObliviousTrees | None:
    """Return the compact form of `cascade`, or None unless it has only oblivious Haar trees with quantized leaves.

    A cascade of stumps gives None, since the scan has a faster loop for it.
    """
    sizes = cascade.tree_sizes.astype(np.int64)
    depths = np.log2(sizes + 1).astype(np.int64)
    leaf_units = cascade.leaves / HAAR_LEAF_UNIT
    is_quantized = (leaf_units == leaf_units.round().clip(-MAX_LEAF_UNITS, MAX_LEAF_UNITS)).all()
    is_complete = (sizes + 1 == 1 << depths).all() and 1 < depths.max() <= MAX_DEPTH
    if cascade.family.is_categorical or not (is_quantized and is_complete):
        return None

    roots, node_counts = cascade.tree_starts[:-1].repeat(sizes), sizes.repeat(sizes)[:, None]
    heap_indices = np.arange(len(roots)) - roots
    heap_children = 2 * heap_indices[:, None] + (1, 2)
    expected_children = np.where(heap_children < node_counts, heap_children, node_counts - heap_children)
    level_starts = roots + (1 << np.log2(heap_indices + 1).astype(np.int64)) - 1
    tests = cascade.kinds, cascade.rects, cascade.weights, cascade.thresholds
    if (cascade.children != expected_children).any() or any((test != test[level_starts]).any() for test in tests):
        return None

    last_leaves = cascade.tree_starts[1:] + np.arange(len(sizes))
    leaf_indices = last_leaves[:, None] - np.minimum(np.arange(_TABLE_SIZE), sizes[:, None])
    return ObliviousTrees(
        np.unique(level_starts), np.append(0, depths.cumsum()), leaf_units[leaf_indices].astype(np.int8)
    )


@inline_kernel
def look_up_leaves(leaf_tables: np.ndarray, tree: int, depth: int, leaf_indices: Any) -> Any:
    """Return ``leaf_tables[tree, leaf_indices]`` as 16 int8 lanes, for 16 integer lanes below ``2**depth``."""
    indices = cast(leaf_indices, np.int8)
    low_bits = indices & _SHUFFLE_SIZE - 1
    leaves = shuffle_bytes(load(leaf_tables, _TABLE_SIZE * tree, LANES), low_bits)
    for start in range(_SHUFFLE_SIZE, 1 << depth, _SHUFFLE_SIZE):
        later_leaves = shuffle_bytes(load(leaf_tables, _TABLE_SIZE * tree + start, LANES), low_bits)
        leaves = select(indices >= start, later_leaves, leaves)
    return leaves
