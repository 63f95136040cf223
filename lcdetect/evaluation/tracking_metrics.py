"""Multi-object tracking metrics: IDF1 (Ristani and others, 2016) and the identity switches of CLEAR MOT.

Both follow the definitions of motmetrics. Neither uses the greedy matching by score that the curves use.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.sparse import coo_array, hstack, identity
from scipy.sparse.csgraph import min_weight_full_bipartite_matching

from lcdetect.evaluation.matching import IGNORED, MatchedFrame, match_detections
from lcdetect.evaluation.rules import NO_MATCH, MatchRule
from lcdetect.io.labels.images import LabelledImage


class TrackingMetrics(NamedTuple):
    """How consistently each labeled person keeps one track id.

    Attributes
    ----------
    idf1 : float
        2 * IDTP / (counted labels + detections that are not ignored). IDTP is the number of frames in which the
        rule accepts a person and a track, summed over the best one-to-one assignment of people to tracks.
    id_switch_count : int
        Number of times that a person is matched to a different track than at the previous match.
    track_count, person_count : int
        Number of distinct ids in the predictions and in the labels.
    """

    idf1: float
    id_switch_count: int
    track_count: int
    person_count: int


def has_track_ids(ids: Sequence[np.ndarray | None]) -> bool:
    """Return whether the per-frame `ids` identify tracks: none is negative, and at least one repeats.

    MOT files use -1 for no id, and the id column of a table may be only a row number.
    """
    all_ids = np.concatenate([np.empty(0), *(frame_ids for frame_ids in ids if frame_ids is not None)])
    return bool(len(all_ids) and all_ids.min() >= 0 and len(np.unique(all_ids)) < len(all_ids))


def compute_tracking_metrics(
    ground_truth: Sequence[LabelledImage], frames: Sequence[MatchedFrame], ids: Sequence[np.ndarray], rule: MatchRule
) -> TrackingMetrics:
    """Compute IDF1 and the identity switches. Person and track ids are local to each recording.

    Parameters
    ----------
    ground_truth : sequence of LabelledImage
        In temporal order, with person ids in `attributes["id"]`.
    frames : sequence of MatchedFrame
        The matched detections of each image.
    ids : sequence of (n_detections,) ndarray
        The track ids of each frame's detections, in the order of its `boxes`.
    rule : MatchRule

    Returns
    -------
    TrackingMetrics
    """
    match_counts = Counter[tuple[object, object]]()
    last_track_by_person: dict[object, object] = {}
    people: set[object] = set()
    tracks: set[object] = set()
    switch_count = box_count = 0
    for image, frame, frame_ids in zip(ground_truth, frames, ids, strict=True):
        recording = image.path.parent if image.frame is None else image.path
        person_keys = [(recording, person_id) for person_id in image.attributes.get("id", ())]
        track_keys = [(recording, track_id) for track_id in frame_ids]
        people.update(person_keys)
        tracks.update(track_keys)
        similarities = _compute_pair_similarities(frame, rule)
        previous_tracks = [last_track_by_person.get(person) for person in person_keys]
        matches = _match_with_continuity(similarities, previous_tracks, track_keys)
        for label_index, box_index in matches.items():
            switch_count += previous_tracks[label_index] not in (None, track_keys[box_index])
            last_track_by_person[person_keys[label_index]] = track_keys[box_index]
        is_ignored = _find_ignored_detections(frame, rule)
        is_ignored[list(matches.values())] = False
        box_count += int((~is_ignored).sum() + (~frame.ignore).sum())
        # dict.fromkeys counts a pair once per frame, even if the frame repeats an id.
        pairs = [(person_keys[label], track_keys[box]) for label, box in similarities if not is_ignored[box]]
        match_counts.update(dict.fromkeys(pairs, 1))
    idf1 = 2 * _count_id_true_positives(match_counts) / box_count
    return TrackingMetrics(idf1, switch_count, len(tracks), len(people))


def _compute_pair_similarities(frame: MatchedFrame, rule: MatchRule) -> dict[tuple[int, int], float]:
    """Return the similarity of each accepted pair (counted label index, box index), in ascending order of pairs."""
    if not len(frame.boxes) or not len(frame.label_boxes):
        return {}
    box_indices, label_indices = rule.find_candidate_pairs(frame.boxes, frame.label_boxes)
    similarities = rule.compute_similarity(frame.boxes[box_indices], frame.label_boxes[label_indices])
    accepted = np.flatnonzero((similarities > NO_MATCH) & ~frame.ignore[label_indices])
    return dict(sorted(((int(label_indices[i]), int(box_indices[i])), float(similarities[i])) for i in accepted))


def _find_ignored_detections(frame: MatchedFrame, rule: MatchRule) -> np.ndarray:
    """Return a (n_detections,) bool mask of the detections on an ignored label or in a crowd region."""
    ignored_boxes, ignore = frame.label_boxes[frame.ignore], frame.ignore[frame.ignore]
    rematched_frame = match_detections(frame.boxes, frame.scores, ignored_boxes, ignore, rule, frame.crowd_boxes)
    return rematched_frame.label_indices == IGNORED


def _match_with_continuity(
    similarities: Mapping[tuple[int, int], float], previous_tracks: Sequence[object], tracks: Sequence[object]
) -> dict[int, int]:
    """Match one frame as in CLEAR MOT (Bernardin and Stiefelhagen, 2008), and return the box index by label index.

    A label keeps its track in `previous_tracks` while that pair is in `similarities`. The remaining labels get the
    assignment with the most pairs and, among those, the highest total similarity. `tracks` has each box's track.
    """
    matches: dict[int, int] = {}
    matched_boxes: set[int] = set()
    for label, box in similarities:
        if previous_tracks[label] == tracks[box] and label not in matches and box not in matched_boxes:
            matches[label] = box
            matched_boxes.add(box)
    pairs = [(label, box) for label, box in similarities if label not in matches and box not in matched_boxes]
    if not pairs:
        return matches
    (labels, rows), (boxes, columns) = (np.unique(indices, return_inverse=True) for indices in np.transpose(pairs))
    values = np.array([similarities[pair] for pair in pairs])
    weights = np.zeros((len(labels), len(boxes)))
    # The offset makes one more pair outweigh any change in total similarity.
    weights[rows, columns] = values - values.min() + len(labels) * np.ptp(values) + 1
    assignment = zip(*linear_sum_assignment(weights, maximize=True), strict=True)
    return matches | {int(labels[row]): int(boxes[column]) for row, column in assignment if weights[row, column]}


def _count_id_true_positives(match_counts: Counter[tuple[object, object]]) -> int:
    """Return IDTP: the total of `match_counts` in a maximum-weight bipartite matching of people to tracks."""
    if not match_counts:
        return 0
    rows: dict[object, int] = {}
    columns: dict[object, int] = {}
    coordinates = [
        (rows.setdefault(person, len(rows)), columns.setdefault(track, len(columns))) for person, track in match_counts
    ]
    # The identity block lets each person stay unassigned. Every weight is offset by 1, since 0 means no edge.
    weights = hstack(
        [coo_array((np.add(list(match_counts.values()), 1), np.transpose(coordinates))), identity(len(rows))]
    ).tocsr()
    return round(weights[min_weight_full_bipartite_matching(weights, maximize=True)].sum()) - len(rows)
