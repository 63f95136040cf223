"""Ids, trails and counts on a recording's frames."""

from dataclasses import dataclass, field

import cv2
import numpy as np

from lcdetect.core.files import PathLike
from lcdetect.counting import Line, Zone
from lcdetect.io.drawing import WINDOW_COLOR, draw_box, draw_caption, to_bgr
from lcdetect.jobs.frames import Frame
from lcdetect.jobs.places import whole_pixels
from lcdetect.jobs.sinks.videos import AnnotatedVideo, VideoState
from lcdetect.jobs.stages.counting import Count
from lcdetect.tracking.clock import Clock

_TRAIL_SECONDS = 3.0
_HUE_STEP = 69  # of 180: near the golden section, so that neighbouring ids differ


@dataclass
class _State(VideoState):
    clock: Clock = field(default_factory=Clock)
    trails: dict[int, list[tuple[float, float, float]]] = field(default_factory=dict)  # by id: time, x and y


class TrackVideo(AnnotatedVideo):
    state: _State

    def __init__(
        self, path: PathLike, every: int, is_live: bool, can_resume: bool, overwrite: bool, count: Count
    ) -> None:
        super().__init__(path, every, is_live, can_resume, overwrite)
        self.state = _State()
        self._count = count

    def drawn(self, frame: Frame) -> np.ndarray | None:
        if frame.people is None or frame.picture is None:
            return None
        canvas = to_bgr(frame.picture)
        thickness = 1 + min(canvas.shape[:2]) // 1000
        counts = self._count.state
        words = f"{counts.people} {'person' if counts.people == 1 else 'people'} so far"
        for place in counts.places.all:
            _draw_place(canvas, place, thickness)
        now = self.state.clock.tick(frame.time, frame.rate / self._every)
        earlier, self.state.trails = self.state.trails, {}
        for number, (x, y, w, h) in zip(frame.people.to_dict()["id"], frame.people.boxes.tolist(), strict=True):
            trail = [point for point in earlier.get(number, ()) if point[0] >= now - _TRAIL_SECONDS]
            self.state.trails[number] = trail = [*trail, (now, x + w / 2, y + h / 2)]
            colour = _colour_of(number)
            cv2.polylines(canvas, [np.array(trail)[:, 1:].astype(np.int32)], False, colour, thickness, cv2.LINE_AA)
            draw_box(canvas, (x, y, w, h), colour, thickness)
            draw_caption(canvas, str(number), x, y - h / 3, 0.38 * thickness)
        draw_caption(canvas, words, 0, canvas.shape[0], 0.45 * thickness)
        return canvas


def _draw_place(canvas: np.ndarray, place: Line | Zone, thickness: int) -> None:
    points = whole_pixels(place)
    cv2.polylines(canvas, [points], isinstance(place, Zone), WINDOW_COLOR, thickness, cv2.LINE_AA)
    if isinstance(place, Line):
        counts = f"{place.forward} {place.directions[0]}, {place.backward} {place.directions[1]}"
    else:
        counts = f"{place.occupancy} inside"
    x, y = np.clip(points[points[:, 1].argmin()], 0, canvas.shape[1::-1]).tolist()
    draw_caption(canvas, f"{place.name}: {counts}", x, y, 0.45 * thickness)


def _colour_of(number: int) -> list[int]:
    return cv2.cvtColor(np.array([[[number * _HUE_STEP % 180, 255, 255]]], np.uint8), cv2.COLOR_HSV2BGR)[0, 0].tolist()
