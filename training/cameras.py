"""The labeled videos on which the scene and tracker weights are fitted. No other test video may influence them."""

from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import numpy as np
import room_labels
import synthetic_rooms
from room_labels import networks

from lcdetect.evaluation.matching import match_detections
from lcdetect.evaluation.rules import BODY_RULE
from lcdetect.io.labels.images import FrameRange
from lcdetect.jobs.frames import FrameReader
from lcdetect.jobs.sources import Source

FRAME_COLUMN, ID_COLUMN, IGNORE_COLUMN = 0, 1, 6  # columns of people.csv
BOX_COLUMNS = slice(2, 6)
_SYNTHETIC_ROOM_INDICES = range(16)
_MAX_LABEL_GAP_FRAMES = 12


class Camera(NamedTuple):
    """One fixed-camera video with its ground truth.

    Attributes
    ----------
    name : str
        Name for reports and for the files of augmented copies.
    video_path : Path
        Video file, or directory of frames.
    ground_truth : (N, 7) ndarray
        Rows as in people.csv: frame index, person id, body box x, y, w, h, and ignore flag.
    fps : float or None
        Frame rate, for a directory of frames.
    stop_frame : int or None
        Index of the first frame that may not be used.
    has_ids : bool
        Whether the ground truth has person ids and labels every frame.
    weight : float
        Sample weight of this video's examples.
    person_count : int or None
        Total number of people, for a video without ids.
    """

    name: str
    video_path: Path
    ground_truth: np.ndarray
    fps: float | None = None
    stop_frame: int | None = None
    has_ids: bool = True
    weight: float = 1.0
    person_count: int | None = None

    def match_person_ids(self, frame_index: int, boxes: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """Match one frame's detections to the ground truth.

        Parameters
        ----------
        frame_index : int
            Index of the frame in the video.
        boxes : (N, 4) ndarray
            Detected head boxes as x, y, w, h.
        scores : (N,) ndarray
            Detection scores.

        Returns
        -------
        (N,) int ndarray
            Each box's person id (0 if the video has no ids), or `FALSE_POSITIVE` or `IGNORED`.
        """
        rows = self.ground_truth[self.ground_truth[:, FRAME_COLUMN] == frame_index]
        if not self.has_ids:  # Pseudo-labels have gaps, so nearby frames' labels become ignore regions.
            nearby_rows = self.ground_truth[
                abs(self.ground_truth[:, FRAME_COLUMN] - frame_index) <= _MAX_LABEL_GAP_FRAMES
            ].copy()
            nearby_rows[:, IGNORE_COLUMN] = 1
            rows = np.vstack([rows, nearby_rows])
        matches = match_detections(
            boxes, scores, rows[:, BOX_COLUMNS], rows[:, IGNORE_COLUMN] > 0, BODY_RULE
        ).label_indices
        matches[matches >= 0] = rows[matches[matches >= 0], ID_COLUMN]
        person_ids = np.empty_like(matches)
        person_ids[np.argsort(-scores, kind="stable")] = matches
        return person_ids


def read_frames(source: Source, frame_indices: range) -> Iterator[tuple[int, np.ndarray, None]]:
    """Yield (frame index, BGR image, None) for `frame_indices`, in the form in which scene learning reads samples."""
    with closing(
        FrameReader(source, FrameRange(frame_indices.start, frame_indices.stop, frame_indices.step), in_colour=True)
    ) as reader:
        yield from (
            (frame.number, frame.picture, None) for frame in reader.frames(0, None) if frame.picture is not None
        )


def load_cameras(data_directory: Path) -> Iterator[Camera]:
    """Yield the real cameras, then the synthetic rooms. `data_directory` holds the training datasets."""
    test_directory = networks.get_data_path("data")
    for name, relative_path, fps, stop_frame in (
        ("PETS", "pets2009/vtest.avi", None, 400),
        ("street", "street/frames", 25, None),
        ("station", "station/station.mp4", None, None),
    ):
        rows = np.loadtxt((test_directory / relative_path).with_name("people.csv"), delimiter=",", skiprows=1)
        yield Camera(name, test_directory / relative_path, rows, fps, stop_frame)
    for video_path in sorted((test_directory / "rooms").glob("*.mp4")):
        rows = (
            room_labels.load_room_labels(video_path, data_directory)
            if video_path.stem in room_labels.SCALES_BY_ROOM
            else np.empty((0, 7))
        )
        yield Camera(
            video_path.stem,
            video_path,
            rows,
            has_ids=not len(rows),
            person_count=room_labels.PERSON_COUNTS.get(video_path.stem),
        )
    for video_path, rows in synthetic_rooms.generate_synthetic_rooms(data_directory, _SYNTHETIC_ROOM_INDICES):
        yield Camera(video_path.stem, video_path, rows, weight=0.25)
