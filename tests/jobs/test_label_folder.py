"""`detect --format yolo|voc|labelme`: what it writes reads back, and nobody's corrections are lost."""

import cv2
import pytest
from synthetic_data import load_astronaut, write_images, write_video

import lcdetect

SUFFIXES = {"yolo": ".txt", "voc": ".xml", "labelme": ".json"}


@pytest.fixture
def photos(tmp_path):
    return write_images(tmp_path / "images", [load_astronaut(128), load_astronaut(160)[:100], load_astronaut(64) * 0])


@pytest.mark.parametrize("kind", SUFFIXES)
@pytest.mark.parametrize("out", ["images", "labels", "elsewhere"])
def test_labels_read_back_as_the_boxes_that_were_found(run_cli, photos, kind, out):
    folder = photos.with_name(out)
    assert run_cli("detect", photos, "--format", kind, "--out", folder).exit_code == 0
    assert len(list(folder.glob("*.png"))) == (0 if out == "labels" else 3)
    images = lcdetect.read_labels(photos if out == "labels" else folder)
    assert [len(image.boxes) > 0 for image in images] == [True, True, False] and images[0].classes[0] == "face"
    for image in images:
        assert image.boxes == pytest.approx(lcdetect.Detector().detect(image.path).boxes, abs=1)


def test_corrected_labels_are_kept_and_classes_keep_their_numbers(run_cli, photos, caplog):
    (photos / "classes.txt").write_text("dog\nFace\n")
    (photos / "0.txt").write_text("0 0.5 0.5 0.2 0.2\n")
    words = ["detect", photos, "--out", photos, "--format"]
    assert "kept the 1 label file" in run_cli(*words, "yolo").stderr + caplog.text
    assert [(photos / name).read_text()[:2] for name in ("0.txt", "1.txt", "classes.txt")] == ["0 ", "1 ", "do"]
    assert "use --format yolo" in run_cli(*words, "voc").stderr
    assert run_cli(*words, "yolo", "--overwrite").exit_code == 0 and (photos / "0.txt").read_text()[0] == "1"
    (photos / "classes.txt").write_text("dog\n")
    assert "lacks face" in run_cli(*words, "yolo", "--overwrite").stderr


def test_labels_never_land_beside_another_picture(run_cli, photos, tmp_path):
    other = write_images(tmp_path / "other", [load_astronaut(96)])
    assert "is another picture" in run_cli("detect", photos, "--format", "voc", "--out", other).stderr
    assert run_cli("detect", photos, other, "--format", "voc", "--out", tmp_path / "both").exit_code == 0
    assert len(lcdetect.read_labels(tmp_path / "both")) == 4
    cv2.imwrite(str(photos / "0.jpg"), load_astronaut(96))
    assert "would share the label file" in run_cli("detect", photos, "--format", "voc", "--out", photos).stderr
    assert "name their folder" in run_cli("detect", photos, "--format", "voc").stderr


def test_a_video_s_frames_are_written_beside_their_labels(run_cli, tmp_path):
    video = write_video(tmp_path / "day.avi", [load_astronaut(128)] * 5)
    assert run_cli("detect", video, "--every", 3, "--format", "labelme", "--out", tmp_path / "set").exit_code == 0
    images = lcdetect.read_labels(tmp_path / "set")
    assert [image.path.name for image in images] == ["day-000000.jpg", "day-000003.jpg"] and len(images[1].boxes)
