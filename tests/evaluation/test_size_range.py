"""With `scales`, every detector is restricted to the same range of sizes in the original image."""

import cv2
import numpy as np
import pandas as pd
import pytest
from synthetic_data import load_astronaut

import lcdetect
from lcdetect.core.boxes import compute_box_sizes
from lcdetect.detection.pyramid import BoxSizeRange
from lcdetect.evaluation.sizes import SizeRange


@pytest.fixture
def labels_path(tmp_path):
    cv2.imwrite(str(tmp_path / "a.png"), load_astronaut())
    (tmp_path / "truth.csv").write_text("image,x,y,w,h,ignore\na.png,87,35,50,50,0\na.png,0,250,4,4,1\n")
    return tmp_path / "truth.csv"


def test_scan_is_restricted_to_counted_label_sizes_at_every_scale(labels_path):
    def compute_sizes_and_notes(**options):
        evaluation = lcdetect.evaluate(labels_path, "local-context", **options)
        return [compute_box_sizes(result.frames[0].boxes) for result in evaluation.results], " ".join(evaluation.notes)

    sizes_by_scale, notes = compute_sizes_and_notes(scales=[1, 0.5, 0.25])
    for sizes in sizes_by_scale:
        assert sizes.min() > 48
        assert sizes.max() < 101
    assert "sizes of 50 to 100 px" in notes
    for options in ({}, {"scales": [1], "sizes": "all"}):
        (sizes,), notes = compute_sizes_and_notes(**options)
        assert sizes.min() < 20
        assert "sizes of" not in notes
    with pytest.raises(lcdetect.UsageError, match="sizes must be labels or all"):
        compute_sizes_and_notes(sizes="some")


def test_size_range_filters_boxes_of_functions_and_predictions(labels_path):
    boxes = np.array([[200.0, 200, 30, 30], [0, 100, 120, 120], [87, 35, 50, 50]])
    table = pd.DataFrame(boxes, columns=list("xywh")).assign(image="a.png", score=[3, 2, 1])

    def compute_recalls(**options):
        evaluation = lcdetect.evaluate(
            labels_path, lambda image: (boxes * len(image) / 256, table["score"]), table, at=[0], **options
        )
        return [row["recall@0"] for row in evaluation.table]

    assert compute_recalls(scales=[1, 0.5]) == [100] * 3
    assert compute_recalls(sizes="labels") == [100] * 2
    assert compute_recalls() == [0] * 2


def test_restrict_pipeline_never_widens_size_range():
    detector, image_size = lcdetect.Detector("object-centered"), (640, 480)

    def restrict_range(sizes, pipeline):
        return sizes.restrict_pipeline(pipeline, image_size).proposer.size_range

    assert restrict_range(SizeRange(5, 90), detector.build_pipeline()) == BoxSizeRange(None, 90)
    assert restrict_range(SizeRange(5, 90), detector.build_pipeline(None, 8, 50)) == BoxSizeRange(8, 50)
    assert restrict_range(SizeRange(12, 40), detector.build_pipeline(None, 8, 50)) == BoxSizeRange(12, 40)
    assert restrict_range(SizeRange(20, 40), lcdetect.Detector().build_pipeline()) == BoxSizeRange(16, 40)
    assert not len(SizeRange(2, 5).restrict_pipeline(detector.build_pipeline(), image_size).run(load_astronaut()))
