"""Slow, straightforward NumPy reference implementations of the scan and refiner kernels."""

import numpy as np
from scipy.ndimage import correlate
from scipy.special import expit
from scipy.stats import norm

from lcdetect.model.families import FeatureType


def compute_rect_mask(shape, rect, is_tilted):
    """Return a boolean array of `shape` that is True inside `rect` (x, y, w, h), upright or tilted by 45 degrees."""
    x, y, w, h = rect
    ys, xs = np.indices(shape)
    if not is_tilted:
        return (xs >= x) & (xs < x + w) & (ys >= y) & (ys < y + h)
    u, v = (ys - y) + (xs - x + 1), (ys - y) - (xs - x + 1)  # rotated coordinates
    return (u >= 0) & (u < 2 * w) & (v >= 0) & (v < 2 * h)


def compute_pixel_channels(gray):
    """Return the (18, height, width) channels of `gray`, valid at least 8 pixels from the border."""
    gray = gray.astype(np.int64)
    dx, dy = np.roll(gray, -1, 1) - np.roll(gray, 1, 1), np.roll(gray, -1, 0) - np.roll(gray, 1, 0)
    magnitude = np.maximum(abs(dx), abs(dy)) + 3 * np.minimum(abs(dx), abs(dy)) // 8
    gain = np.float32(36 * 81) / (correlate(magnitude, np.ones((9, 9))) + 5 * 81).astype(np.float32)

    def apply_gain(values, gain):
        return np.clip(values.astype(np.float32) * gain, -127, 127).astype(np.int64)

    def smooth_plane(plane, step):
        for axis in (1, 0):
            plane = ((np.roll(plane, step, axis) + np.roll(plane, -step, axis) + 1) // 2 + plane + 1) // 2
        return plane

    high_pass = apply_gain(81 * gray - correlate(gray, np.ones((9, 9))), gain * np.float32(0.75 / 81)) + 64
    dx, dy = apply_gain(dx, gain), apply_gain(dy, gain)
    projections = [
        abs(dx * round(128 * np.cos(angle)) + dy * round(128 * np.sin(angle)))
        for angle in np.radians(range(0, 180, 30))
    ]
    peak = np.max(projections, axis=0)
    unsmoothed = [
        gray // 2,
        dx // 2 + 64,
        dy // 2 + 64,
        peak // 128,
        *((projection - peak + peak // 4) // 32 for projection in projections),
    ]
    fine = [smooth_plane(np.clip(plane, 0, 127), 1) for plane in unsmoothed]
    return np.array([np.clip(high_pass, 0, 127), *fine, *(smooth_plane(plane, 2) for plane in fine[3:])])


def compute_cell_channels(gray):
    """Return the (18, height / 2, width / 2) channels of `gray`, valid at least 4 cells from the border."""
    gray = gray.astype(np.int64)
    dx, dy = np.roll(gray, -1, 1) - np.roll(gray, 1, 1), np.roll(gray, -1, 0) - np.roll(gray, 1, 0)
    projections = [
        abs(dx * round(64 * np.cos(angle)) + dy * round(64 * np.sin(angle))) for angle in np.radians(range(0, 180, 30))
    ]
    peak = np.max(projections, axis=0)
    intensity, magnitude = sum_cells(gray).astype(int), sum_cells(peak // 4).astype(int)
    contrast = correlate(magnitude // 32, np.ones((5, 5))) + 250
    gain = (np.float32(36 * 50 * 1024) / contrast.astype(np.float32)).astype(int)

    def apply_gain(values):
        return values.astype(int) * gain // 65536

    def smooth_plane(plane):
        for axis in (1, 0):
            plane = ((np.roll(plane, 1, axis) + np.roll(plane, -1, axis) + 1) // 2 + plane + 1) // 2
        return plane

    high_pass = apply_gain(25 * intensity - correlate(intensity, np.ones((5, 5)))) // 2 + 64
    gradients = [apply_gain(8 * sum_cells(gradient)) + 64 for gradient in (dx, dy)]
    bins = [
        apply_gain(magnitude),
        *(apply_gain(sum_cells(np.maximum(projection - peak + peak // 4, 0))) for projection in projections),
    ]
    fine = np.clip([high_pass, intensity // 8, *gradients, *bins], 0, 127)
    return np.array([*fine, *map(smooth_plane, fine[4:])])


def sum_cells(plane):
    """Sum a 2-D `plane` over cells of 2x2 pixels, as float64."""
    return plane.reshape(len(plane) // 2, 2, -1, 2).sum(axis=(1, 3)).astype(float)


def is_left_branch(cascade, node, patches):
    """Return (N,) bool: whether each of `patches` (N, channels, height, width) takes the left branch of `node`."""
    feature_type, rects, shape = cascade.kinds[node], cascade.rects[node], patches.shape[2:]

    def sum_rect(rect, channel=0):
        mask = compute_rect_mask(shape, rect, feature_type == FeatureType.TILTED)
        return patches[:, channel, mask].sum(axis=1, dtype=np.int64)

    if feature_type == FeatureType.LBP:
        x, y, w, h = rects[0]
        neighbors = [(0, 0), (1, 0), (2, 0), (2, 1), (2, 2), (1, 2), (0, 2), (0, 1)]
        center_sum = sum_rect((x + w, y + h, w, h))
        code = sum(
            (sum_rect((x + column * w, y + row * h, w, h)) >= center_sum) * (128 >> bit)
            for bit, (column, row) in enumerate(neighbors)
        )
        return (cascade.subsets[node, code // 32] >> code % 32) % 2 == 1
    value = np.float32(0)
    for rect, weight, channel in zip(rects, cascade.weights[node], cascade.channels[node], strict=True):
        value = value + weight * sum_rect(rect, channel).astype(np.float32)
    if feature_type == FeatureType.CELL_PAIR:  # The patch holds each cell four times.
        value = value / 4
    elif feature_type != FeatureType.PAIR:
        interior = patches[:, 0, 1:-1, 1:-1].reshape(len(patches), -1).astype(np.int64)
        gain = 1 / np.sqrt(interior.shape[1] * (interior**2).sum(axis=1) - interior.sum(axis=1) ** 2)
        value = value * gain.astype(np.float32)
    return value < cascade.thresholds[node]


def compute_stage_sums(cascade, patches):
    """Return the (stages, N) sums of `patches` (N, channels, height, width), without early rejection."""
    sums, total = [], np.zeros(len(patches))
    for stage in range(cascade.stage_count):
        total = total * cascade.stage_carries[stage]
        for tree in range(*cascade.stage_starts[stage : stage + 2]):
            root = cascade.tree_starts[tree]

            def evaluate_subtree(node, root=root, tree=tree):
                child_values = [
                    evaluate_subtree(child) if child > 0 else cascade.leaves[root + tree - child]
                    for child in cascade.children[root + node]
                ]
                return np.where(is_left_branch(cascade, root + node, patches), *child_values)

            total = total + evaluate_subtree(0)
        sums.append(total)
    return np.array(sums)


def compute_scan_results(cascade, sums):
    """Return each window's number of passed stages and its last evaluated sum, from `sums` (stages, N)."""
    is_rejected = sums < (cascade.stage_thresholds - np.float32(1e-5))[:, None]
    passed_stages = np.where(is_rejected.any(axis=0), is_rejected.argmax(axis=0), len(sums))
    return passed_stages, sums[np.minimum(passed_stages, len(sums) - 1), np.arange(sums.shape[1])]


def extract_crop_features(gray, colors):
    """Return one crop's unrounded features from `gray` (2 * rows + 2, 2 * columns + 2) and its two color planes."""
    gray = gray.astype(np.int64)
    dx, dy = gray[1:-1, 2:] - gray[1:-1, :-2], gray[2:, 1:-1] - gray[:-2, 1:-1]
    projections = [
        abs(dx * round(64 * np.cos(angle)) + dy * round(64 * np.sin(angle))) for angle in np.radians(range(0, 180, 30))
    ]
    peak = np.max(projections, axis=0)

    def blur_plane(plane, iterations=1):
        for _ in range(iterations):
            plane = correlate(plane, np.outer([1, 2, 1], [1, 2, 1]) / 16, mode="nearest")
        return plane

    intensity, magnitude = sum_cells(gray[1:-1, 1:-1]), sum_cells(peak // 4)
    intensity = 64 + 24 * (intensity - intensity.mean()) / (intensity.std() + 12)
    gain = 2500 / (blur_plane(magnitude, 3) + magnitude.mean() / 4 + 128)
    bins = [
        magnitude * gain,
        *(sum_cells(np.maximum(projection - peak + peak // 4, 0)) * gain for projection in projections),
    ]
    fine = [intensity, *(np.sqrt(2 * blur_plane(plane)) for plane in bins)]
    coarse = [sum_cells(blur_plane(intensity)) / 4, *(np.sqrt(sum_cells(blur_plane(plane, 2)) / 2) for plane in bins)]
    coarse += [
        sum_cells(blur_plane(colors[0].astype(float))) / 4 + 56,
        sum_cells(blur_plane(colors[1].astype(float))) / 8 + 60,
    ]
    coarse.append(np.sqrt(sum_cells(blur_plane(magnitude * 1600 / (magnitude.mean() + 128))) / 2))
    return np.concatenate([plane.ravel() for plane in fine + coarse]).clip(0, 127)


def evaluate_forest(forest, features):
    """Return the sum of the leaves of `forest`, in leaf units, for one vector of `features`."""
    total = 0
    for pairs, thresholds, leaves in zip(forest.feature_indices, forest.thresholds, forest.leaves, strict=True):
        node = 0
        for level in range(len(leaves).bit_length() - 1):
            row = node if len(thresholds) == len(leaves) - 1 else level
            first, second = features[pairs[row]].astype(int)
            node = 2 * node + (2 if first - second > thresholds[row] else 1)
        total += int(leaves[node + 1 - len(leaves)])
    return total


def extract_context_features(boxes, raw_scores):
    """Return the (N, 12) neighbor features of `boxes` (N, 4). Valid if there are too few for any to be omitted."""
    box_sizes, centers = np.sqrt(boxes[:, 2:].prod(axis=1)), boxes[:, :2] + boxes[:, 2:] / 2
    rows = []
    for index in range(len(boxes)):
        neighbors = np.flatnonzero((raw_scores >= 0) & (np.arange(len(boxes)) != index))
        dx, dy = ((centers[index] - centers[neighbors]) / box_sizes[neighbors, None]).T
        log_ratios, score_gaps = (
            np.log(box_sizes[index] / box_sizes[neighbors]),
            raw_scores[neighbors] - raw_scores[index],
        )
        probabilities = expit(raw_scores[neighbors] - 1.5)
        weights = probabilities / (1 + (dy / 12) ** 2)
        likelihoods = 3 * norm.pdf(log_ratios, scale=np.hypot(0.25, 0.02 * dy))
        row = [np.log((0.3 + weights @ likelihoods) / (0.3 + weights.sum()))]
        row += [
            probabilities @ log_ratios / (0.3 + probabilities.sum()),
            probabilities @ dy / (0.3 + probabilities.sum()),
            np.log1p(probabilities.sum()),
        ]
        is_on_body = (score_gaps > 0) & (abs(dx) < 1.8) & (dy > 0.5) & (dy < 8)
        row += max(
            [(0, 0, 0), *np.column_stack([probabilities, dy, log_ratios])[is_on_body].tolist()],
            key=lambda features: features[0],
        )
        stronger_neighbors = np.column_stack([np.hypot(dx, dy), dy, log_ratios, score_gaps])[score_gaps > 0]
        row += min([(6, 0, 0, 0), *stronger_neighbors.tolist()], key=lambda features: features[0])
        rows.append([*row, np.log(box_sizes[index])])
    return np.array(rows)
