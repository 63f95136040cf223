"""Invalid arrays raise DataError before they reach a kernel."""

import numpy as np
import pytest

import lcdetect
from lcdetect import DataError, Detections, crowd

IMAGE = np.zeros((240, 320, 3), np.uint8)
DENSITY = np.ones((60, 80))
CONSUMERS = {
    "Tracker": lambda detections: lcdetect.Tracker().update(detections, IMAGE, 0.0),
    "hide": lambda detections: lcdetect.hide(IMAGE, detections),
    "Line": lambda detections: lcdetect.Line(0, 0, 0, 99).update(detections),
    "Zone": lambda detections: lcdetect.Zone([(0, 0), (99, 0), (0, 99)]).update(detections),
    "nms": lambda detections: crowd.nms(detections.boxes, detections.scores),
    "refine": lambda detections: crowd.refine(detections.boxes, detections.scores, DENSITY),
    "density_from_boxes": lambda detections: crowd.density_from_boxes(detections.boxes, (320, 240)),
}


@pytest.mark.parametrize("consumer", CONSUMERS)
@pytest.mark.parametrize("width", [np.nan, np.inf, -30, 1e300])
def test_box_mutated_after_construction_is_rejected(consumer, width):
    detections = Detections([[50, 50, 30, 30]], [1], ids=[1])
    detections.boxes[0, 2] = width
    with pytest.raises(DataError, match="box 0"):
        CONSUMERS[consumer](detections)


def test_draw_density_rejects_nan():
    with pytest.raises(DataError, match="NaN"):
        crowd.draw_density(IMAGE, DENSITY * np.nan)
