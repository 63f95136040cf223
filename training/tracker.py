"""Fit the tracker's logistic regressions (association, linking, track scoring) and write models/tracker.json.

Run it after scene.py, since it trains on scores that the scene has rescored.
"""

import argparse
from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from augmented_videos import create_augmented_videos
from cameras import ID_COLUMN, Camera, load_cameras
from logistic import LogisticExamples, fit_logistic_regression, pad_stored_weights, to_weight_dict, write_weights
from synthetic_rooms import POSTER_ID

from lcdetect.detection.options import DetectOptions
from lcdetect.evaluation.matching import FALSE_POSITIVE, IGNORED
from lcdetect.io.labels.images import FrameRange
from lcdetect.jobs.frames import Frame
from lcdetect.jobs.options import SceneOptions, scan_plan
from lcdetect.jobs.scanning import SourceScan
from lcdetect.jobs.sources import find_sources
from lcdetect.tracking.appearance import LEAST_SCORE, trackable
from lcdetect.tracking.association import PAIR_MEASURES, Association
from lcdetect.tracking.hindsight import Hindsight
from lcdetect.tracking.linking import LINK_MEASURES, LONGEST_GAP, can_bridge
from lcdetect.tracking.matching import OUT_OF_REACH
from lcdetect.tracking.tracklets import SCORE, TIME, Tracklet
from lcdetect.tracking.verdict import TRACK_MEASURES, track_measures

FEATURE_NAMES = {"pair": PAIR_MEASURES, "link": LINK_MEASURES, "track": TRACK_MEASURES}
_POSITIVE_FEATURES = ("score", "strangers", "seconds", "proof", "mean score", "travel")
_UNCONSTRAINED_FEATURES = ("bias", "glimpse", "overlap")
_L2_PENALTIES = {"pair": 1e-4, "link": 2e-5, "track": 2e-4}
# The first round tracks with these initial weights, and each later round with those of the previous round.
_INITIAL_WEIGHTS = {
    "pair": {"far distance": -1.5, "chest": -2.0, "bias": 4.0},
    "link": {"far miss": -2.0, "long gap": -0.5, "chest": -3.0, "bias": 3.0},
    "track": {"bias": 1.0},
}
_ROUND_COUNT = 2
_END_OBSERVATION_COUNT = 10  # Observations that vote on the person id at each end of a tracklet.
_MAX_SHORT_TRACK_SECONDS = 2.0
_REDUCED_RATES_FPS = (7, 4)  # Each full-weight camera is also tracked at about these frame rates.

# Maps an observation's (time, center x, score) to its result from `Camera.match_person_ids`.
PersonIdLookup = dict[tuple[float, float, float], int]


def scan_video(camera: Camera) -> list[Frame]:
    """Run the detector on the video of `camera`, and return its frames without their pixels or scene."""
    options = (
        DetectOptions(threads=1, threshold=LEAST_SCORE),
        FrameRange(),
        SceneOptions(fixed_camera=True, rate=camera.fps),
    )
    (source,), _ = find_sources(camera.video_path, as_frames=True)
    with closing(SourceScan(replace(scan_plan(*options), for_tracking=True), source, in_colour=False)) as scan:
        return [replace(frame, picture=None, scene=None) for frame in scan.results(0, camera.stop_frame)]


@dataclass
class _ExampleRecorder:
    """Examples recorded during one tracker run.

    Attributes
    ----------
    ground_truth : PersonIdLookup
        Person id of every observation.
    examples : dict
        Batches of (features, labels), by model key.
    tracks : dict
        Each candidate track's features, and its observation count per person id.
    """

    ground_truth: PersonIdLookup = field(default_factory=dict)
    examples: dict[str, list[tuple[np.ndarray, np.ndarray]]] = field(
        default_factory=lambda: {model_key: [] for model_key in FEATURE_NAMES}
    )
    tracks: dict[Tracklet, tuple[np.ndarray, Counter[int]]] = field(default_factory=dict)

    def get_person_ids(self, observations: np.ndarray) -> list[int]:
        """Return the person id, `FALSE_POSITIVE` or `IGNORED` for each row of a tracklet's `observations`."""
        return [self.ground_truth[time, x, score] for time, x, score in observations[:, [TIME, 1, SCORE]].tolist()]

    def find_majority_id(self, observations: np.ndarray) -> int:
        """Return the most frequent person id among `observations`, or `IGNORED` if all are ignored."""
        id_counts = Counter(person_id for person_id in self.get_person_ids(observations) if person_id != IGNORED)
        return id_counts.most_common(1)[0][0] if id_counts else IGNORED

    def add_pairs(
        self, model_key: str, features: np.ndarray, row_ids: list[int], column_ids: list[int], is_feasible: np.ndarray
    ) -> None:
        """Record the feasible pairs in which at least one member is a person and neither is ignored.

        `features` has shape (R, C, F) and `is_feasible` (R, C), for the R person ids `row_ids` and the C `column_ids`.
        A pair is positive if its ids are equal. The batch is appended to ``examples[model_key]``.
        """
        rows, columns = np.array(row_ids)[:, None], np.array(column_ids)
        is_known = is_feasible & (rows != IGNORED) & (columns != IGNORED) & (np.maximum(rows, columns) > 0)
        self.examples[model_key].append((features[is_known], (rows == columns)[is_known]))


@dataclass(eq=False)
class _RecordingAssociation(Association):
    """Association that records its (tracklet, detection) pairs as examples."""

    recorder: _ExampleRecorder = field(default_factory=_ExampleRecorder)

    def measures(self, tracklets: Sequence[Tracklet], observations: np.ndarray) -> np.ndarray:
        """Return the (tracklets, observations, F) association features, and record the feasible pairs."""
        features = super().measures(tracklets, observations)
        tracklet_ids = [self.recorder.get_person_ids(tracklet.observations[-1:])[0] for tracklet in tracklets]
        is_feasible = features.max(axis=2) < OUT_OF_REACH
        self.recorder.add_pairs("pair", features, tracklet_ids, self.recorder.get_person_ids(observations), is_feasible)
        return features


@dataclass(eq=False)
class _RecordingLinker(Hindsight):
    """Offline linker that records its (tracklet, tracklet) pairs and candidate tracks as examples."""

    recorder: _ExampleRecorder = field(default_factory=_ExampleRecorder)

    def measures(self, earlier: list[Tracklet], later: list[Tracklet]) -> np.ndarray:
        """Return the (earlier, later, F) linking features, and record the pairs that can be linked."""
        features = super().measures(earlier, later)
        end_ids = [
            self.recorder.find_majority_id(tracklet.observations[-_END_OBSERVATION_COUNT:]) for tracklet in earlier
        ]
        start_ids = [
            self.recorder.find_majority_id(tracklet.observations[:_END_OBSERVATION_COUNT]) for tracklet in later
        ]
        self.recorder.add_pairs("link", features, end_ids, start_ids, can_bridge(earlier, later, LONGEST_GAP))
        return features

    def is_real(self, track: Tracklet) -> bool:
        """Return whether `track` is accepted as a person, and record it if it is a candidate for track scoring."""
        if track.proof and track.count >= self.least_observations:
            self.recorder.tracks[track] = (
                track_measures(track),
                Counter(self.recorder.get_person_ids(track.observations)),
            )
        return super().is_real(track)


def _record_tracker_run(camera: Camera, frames: Sequence[Frame]) -> _ExampleRecorder:
    """Run the tracker on `frames`, and record its examples with labels from the ground truth of `camera`."""
    recorder = _ExampleRecorder()
    association = _RecordingAssociation(recorder=recorder)
    linker = _RecordingLinker(association, recorder=recorder)
    for frame in frames:
        assert frame.detections is not None
        assert frame.appearances is not None
        detections = trackable(frame.detections)
        time = association.clock.tick(frame.seconds)
        person_ids = camera.match_person_ids(frame.number, detections.boxes, detections.scores).tolist()
        for (x, _, w, _), score, person_id in zip(
            detections.boxes.tolist(), detections.scores.tolist(), person_ids, strict=True
        ):
            recorder.ground_truth[time, x + w / 2, score] = (
                person_id if camera.has_ids else 0 if person_id != FALSE_POSITIVE else person_id
            )
        association.step(detections.boxes, detections.scores, frame.appearances[: len(detections)])
        linker.settle(frame.size, frame.blobs)
    linker.finish()
    _label_tracks(recorder, camera)
    return recorder


def _label_tracks(recorder: _ExampleRecorder, camera: Camera) -> None:
    """Append each recorded track to ``recorder.examples["track"]``, with its label.

    A track is positive if it has the most observations of its person, since any other would count that person twice.
    Without ids, the `camera.person_count` longest tracks are positive. If that count is unknown too, all tracks of
    people that last over `_MAX_SHORT_TRACK_SECONDS` are positive, and shorter ones are omitted.
    """
    max_counts: Counter[int] = Counter()
    for _, id_counts in recorder.tracks.values():
        max_counts |= id_counts
    if camera.person_count and recorder.tracks:
        max_counts[0] = sorted(id_counts[0] for _, id_counts in recorder.tracks.values())[-camera.person_count :][0]
    has_known_count = camera.has_ids or camera.person_count
    for track, (features, id_counts) in recorder.tracks.items():
        ((person_id, count),) = id_counts.most_common(1)
        if person_id != IGNORED and (
            has_known_count or person_id == FALSE_POSITIVE or track.seconds > _MAX_SHORT_TRACK_SECONDS
        ):
            is_positive = person_id != FALSE_POSITIVE and (not has_known_count or count >= max_counts[person_id])
            recorder.examples["track"].append((features[None], np.array([is_positive])))


def collect_examples(camera: Camera, frames: Sequence[Frame]) -> dict[str, LogisticExamples]:
    """Track the `frames` of `camera` at each frame rate, and return the weighted examples by model key."""
    frames = frames[: camera.stop_frame]
    # A poster shows a head but must not be tracked as a person.
    camera = camera._replace(ground_truth=camera.ground_truth[camera.ground_truth[:, ID_COLUMN] != POSTER_ID])
    frame_strides = (
        {1, *(max(1, round(frames[0].rate / rate)) for rate in _REDUCED_RATES_FPS)} if camera.weight == 1 else {1}
    )
    runs = [_record_tracker_run(camera, frames[stride // 2 :: stride]) for stride in frame_strides]
    examples = {}
    for model_key in FEATURE_NAMES:
        if batches := [batch for recorder in runs for batch in recorder.examples[model_key]]:
            features, is_positive = map(np.concatenate, zip(*batches, strict=True))
            # Total weight grows as the square root of the example count, so that crowds do not dominate.
            weights = np.full(len(is_positive), camera.weight / np.sqrt(len(is_positive) + 10))
            examples[model_key] = LogisticExamples(features, is_positive, np.zeros(len(is_positive)), weights)
    return examples


def fit_weights(examples_by_camera: Sequence[dict[str, LogisticExamples]]) -> dict[str, dict[str, float]]:
    """Fit each model to the examples of all cameras, and return the weights by model key and feature name."""
    weights = {}
    for model_key, names in FEATURE_NAMES.items():
        signs = [0 if name in _UNCONSTRAINED_FEATURES else 1 if name in _POSITIVE_FEATURES else -1 for name in names]
        examples = LogisticExamples.concatenate(
            [by_key[model_key] for by_key in examples_by_camera if model_key in by_key]
        )
        weights[model_key] = to_weight_dict(names, fit_logistic_regression(examples, signs, _L2_PENALTIES[model_key]))
    return weights


def train_tracker(videos: Sequence[tuple[Camera, list[Frame]]]) -> None:
    """Alternate between tracking the scanned `videos` and refitting the weights, then write models/tracker.json."""
    with pad_stored_weights("tracker"):
        weights = _INITIAL_WEIGHTS
        for _ in range(_ROUND_COUNT):
            write_weights("tracker", weights)
            weights = fit_weights([collect_examples(*video) for video in videos])
    write_weights("tracker", weights)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("data", type=Path, help="directory of the training datasets")
    data_directory = parser.parse_args().data
    train_tracker(
        [
            (variant, scan_video(variant))
            for camera in load_cameras(data_directory)
            for variant in (camera, *create_augmented_videos(camera, data_directory))
        ]
    )
