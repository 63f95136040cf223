import numpy as np
from hypothesis import given
from strategies import seeds

from lcdetect.core.boxes import compute_intersection_matrix
from lcdetect.detection.intersections import find_intersecting_pairs


@given(seeds)
def test_intersecting_pairs_match_dense_matrix(seed):
    rng = np.random.default_rng(seed)
    box_count = rng.integers(30)
    boxes = np.hstack([rng.uniform(-50, 200, (box_count, 2)), np.exp(rng.uniform(0, 5, (box_count, 2)))])
    first_indices, second_indices, areas = find_intersecting_pairs(boxes)
    matrix = np.zeros((box_count, box_count))
    np.add.at(matrix, (first_indices, second_indices), areas)
    assert np.allclose(matrix, np.triu(compute_intersection_matrix(boxes, boxes), 1))
    assert (np.diff(first_indices) >= 0).all()
