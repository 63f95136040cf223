"""Pseudo-labels for the videos in rooms/, from two neural detectors. The dataset itself has only person counts."""

import sys
from contextlib import closing
from pathlib import Path

import cv2
import numpy as np
from heads import FACE_IN_DETECTED_HEAD

from lcdetect.core.boxes import compute_box_sizes, compute_centers, to_inner_boxes
from lcdetect.core.subjects import HEADS
from lcdetect.io.video.reading import VideoReader

sys.path.append(str(Path(__file__).resolve().parent.parent / "pets_eval"))
import networks

FRAME_STRIDE = 4  # frames
# The resize factor at which each video's heads suit the head detector.
SCALES_BY_ROOM = {
    "visitors": 0.5,
    "hall": 1.8,
    "shop-window": 2.6,
    "corridor": 1.6,
    "office": 1.2,
}
PERSON_COUNTS = {"visitors": 6, "hall": 2, "shop-window": 2}  # from the dataset; also model-labeled
_ROOM_WITH_MANNEQUINS = "shop-window"
_MIN_CONFIDENT_SCORE = 0.5
_MIN_SCORE = 0.2
_MAX_SAME_HEAD_DISTANCE = 1.5  # between centers, in box sizes


def _is_near_any(faces: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Return an (N,) mask of the `faces` that are close enough to one of `others` to be the same head."""
    distances = np.linalg.norm(compute_centers(faces)[:, None] - compute_centers(others), axis=2)
    return (
        distances < _MAX_SAME_HEAD_DISTANCE * np.maximum(compute_box_sizes(faces)[:, None], compute_box_sizes(others))
    ).any(axis=1)


def _detect_faces(image: np.ndarray, scale: float) -> np.ndarray:
    """Detect the faces in the BGR `image`, and return (N, 5) rows of x, y, w, h in its pixels and score.

    The head detector runs on `image` resized by `scale`. Faces that it misses are estimated from detected bodies, and
    those that a confident body confirms get score 1.
    """
    resized = cv2.resize(
        image, None, fx=scale, fy=scale, interpolation=cv2.INTER_CUBIC if scale > 1 else cv2.INTER_AREA
    )
    heads = networks.detect_yolox(resized, _MIN_SCORE)["head"]
    faces = np.column_stack([to_inner_boxes(heads[:, :4] / scale, FACE_IN_DETECTED_HEAD), heads[:, 4]])
    bodies = networks.detect_intel_bodies(image, 384, _MIN_SCORE)
    estimated_faces = networks.estimate_heads_from_bodies(bodies)
    estimated_faces[bodies[:, 1] < 2, 4] = _MIN_SCORE  # The head may be above the frame.
    faces[_is_near_any(faces[:, :4], estimated_faces[estimated_faces[:, 4] > _MIN_CONFIDENT_SCORE, :4]), 4] = 1
    return np.vstack([faces, estimated_faces[~_is_near_any(estimated_faces[:, :4], faces[:, :4])]])


def _label_video(video: Path, scale: float) -> np.ndarray:
    """Return (N, 7) people.csv rows for every `FRAME_STRIDE`-th frame of `video`, with `scale` for `_detect_faces`.

    Low-confidence faces and those beyond the top or left edge are marked as ignored, and mannequins are omitted.
    """
    with closing(VideoReader(video)) as reader:
        frames = dict(reader.iter_frames(every=FRAME_STRIDE))
    background = np.median(list(frames.values())[:: len(frames) // 30], axis=0).astype(np.uint8)
    mannequins = _detect_faces(background, scale)[:, :4] if video.stem == _ROOM_WITH_MANNEQUINS else np.empty((0, 4))
    rows = []
    for frame_index, image in frames.items():
        faces = _detect_faces(image, scale)
        faces = faces[~_is_near_any(faces[:, :4], mannequins)]
        ignore = (faces[:, 4] < _MIN_CONFIDENT_SCORE) | (faces[:, :2] < 0).any(axis=1)
        rows += [
            (frame_index, 0, *body, is_ignored)
            for body, is_ignored in zip(HEADS.estimate_body_boxes(faces[:, :4]), ignore, strict=True)
        ]
    return np.array(rows)


def load_room_labels(video: Path, data_directory: Path) -> np.ndarray:
    """Return (N, 7) rows as in people.csv, with id 0, for one in every `FRAME_STRIDE` frames of `video`.

    The first call runs the detectors and caches the rows in `data_directory`/model-labelled.
    """
    cache_path = data_directory / "model-labelled" / f"room-{video.stem}.npy"
    if not cache_path.exists():
        cache_path.parent.mkdir(exist_ok=True)
        np.save(cache_path.with_suffix(".partial.npy"), _label_video(video, SCALES_BY_ROOM[video.stem]))
        cache_path.with_suffix(".partial.npy").replace(cache_path)
    return np.load(cache_path)
