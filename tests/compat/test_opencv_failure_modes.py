"""Commonly reported failures of OpenCV's cascade tools, and lcdetect's behavior in each case."""

import struct
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest
from synthetic_data import (
    create_cluttered_image,
    create_texture,
    draw_sign,
    load_astronaut,
    load_gray_astronaut,
    write_images,
)

import lcdetect
from lcdetect.io.vec import read_vec, write_vec

FACE_XML = cv2.data.haarcascades + "haarcascade_frontalface_default.xml"


def create_sign_crops(count, size=20):
    rng = np.random.default_rng(0)
    crops = [create_texture(rng, 40, 40) for _ in range(count)]
    for crop in crops:
        draw_sign(crop, (int(rng.integers(6)), int(rng.integers(6)), int(rng.integers(28, 38))), rng)
    return np.array([cv2.resize(crop, (size, size), interpolation=cv2.INTER_AREA) for crop in crops])


@pytest.fixture
def workspace(tmp_path, monkeypatch):
    """The working directory, with signs.vec (200 samples of 20x20), bg/ and bg.txt."""
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(1)
    write_vec("signs.vec", create_sign_crops(200))
    write_images(tmp_path / "bg", [create_cluttered_image(rng) for _ in range(6)])
    (tmp_path / "bg.txt").write_text("".join(f"bg/{index}.png\n" for index in range(6)))
    return tmp_path


@pytest.fixture
def run_traincascade(run_cli, workspace):
    args = ["-data", "out", "-vec", "signs.vec", "-bg", "bg.txt", "-w", 20, "-h", 20, "-numStages", 2, "-numNeg", 300]
    return lambda *flags: run_cli("traincascade", *args, *flags)


def read_stage_count():
    """Assert that cv2 loads out/cascade.xml, and return its stage count."""
    assert not cv2.CascadeClassifier("out/cascade.xml").empty()
    return lcdetect.load_model("out/cascade.xml").cascade.stage_count


def test_box_beyond_the_image_border_is_padded(run_cli, workspace):
    image = create_sign_crops(1, 25)[0]
    cv2.imwrite("p.png", image)
    (workspace / "info.dat").write_text("p.png 1 5 5 25 25\n")
    assert run_cli("createsamples", "-info", "info.dat", "-vec", "p.vec", "-w", 25, "-h", 25).exit_code == 0
    assert np.array_equal(read_vec("p.vec")[0], np.pad(image[5:, 5:], (0, 5), "edge"))
    args = ["--negatives", "bg.txt", "--window", "object", "--features", "haar", "--stages", 1, "--out", "m"]
    assert run_cli("train", "--positives", "info.dat", *args).exit_code == 0


def test_info_file_accepts_spaces_fractions_and_absolute_paths(run_cli, workspace):
    cv2.imwrite("my image 2.png", create_sign_crops(1, 25)[0])
    (workspace / "info.dat").write_text(
        f"my image 2.png 1 0.5 0 25 25\r\n{workspace / 'bg/0.png'} 2 0 0 30 30 9 9 20 20\r\n"
    )
    assert run_cli("createsamples", "-info", "info.dat", "-vec", "p.vec").exit_code == 0
    assert read_vec("p.vec").shape == (3, 24, 24)


def test_missing_image_is_reported_with_its_line_before_training(run_cli, workspace):
    (workspace / "info.dat").write_text("bg/0.png 1 0 0 30 30\ngone.png 1 0 0 30 30\n")
    result = run_cli("train", "--positives", "info.dat", "--negatives", "bg.txt", "--out", "m")
    assert result.exit_code == 1
    assert "info.dat:2: no image gone.png" in result.stderr
    assert "stage" not in result.stderr


def test_background_list_accepts_crlf_blank_lines_and_another_directory(run_traincascade, workspace):
    (workspace / "lists").mkdir()
    (workspace / "lists/bg.txt").write_bytes(b"\r\n../bg/0.png\r\n\r\n# mine\r\nbg/1.png\r\nbg\\2.png\r\n")
    assert "3 images to mine" in run_traincascade("-bg", "lists/bg.txt").stderr
    assert read_stage_count() == 2


def test_directory_of_twenty_crops_and_unrelated_files_trains(run_cli, workspace):
    write_images(workspace / "crops", create_sign_crops(20))
    (workspace / "crops/Thumbs.db").write_bytes(b"\0\1")
    (workspace / "crops/notes.txt").write_text("taken on 3 May\n1 2 3 4\n")
    (workspace / "crops/detections.csv").write_text("image,frame,x,y,w,h,score\n0.png,0,1,1,9,9,0.5\n")
    assert run_cli("train", "--positives", "crops", "--negatives", "bg", "--stages", 2, "--out", "m").exit_code == 0
    assert lcdetect.load_model("m").cascade.stage_count == 2


def test_vec_size_mismatch_reports_both_sizes(run_traincascade):
    result = run_traincascade("-w", 24, "-h", 24)
    assert result.exit_code == 1
    assert "400 pixels" in result.stderr
    assert "576" in result.stderr


def test_vec_with_an_overstated_count_yields_its_actual_samples(run_traincascade, workspace):
    (workspace / "signs.vec").write_bytes(struct.pack("<i", 1000) + (workspace / "signs.vec").read_bytes()[4:])
    assert "200 positives" in run_traincascade("-numPos", 1000).stderr
    assert read_stage_count() == 2


def test_numpos_may_equal_the_sample_count_and_acceptance_is_reported(run_traincascade):
    result = run_traincascade("-numPos", 200, "-minHitRate", 0.95, "-numStages", 6)
    assert result.exit_code == 0
    assert read_stage_count() >= 3
    assert result.stderr.count("300 negatives") >= 3
    assert "cumulative background acceptance" in result.stderr


def test_exhausted_backgrounds_stop_training_with_a_usable_model(run_traincascade):
    cv2.imwrite("bg/0.png", create_cluttered_image(np.random.default_rng(0), 66, 28))
    result = run_traincascade("-bg", "bg/0.png", "-numStages", 40)
    assert result.exit_code == 0
    assert "backgrounds ran out" in result.stderr
    assert 1 <= read_stage_count() < 40


def test_background_smaller_than_the_window_is_an_error(run_traincascade, workspace):
    cv2.imwrite("tiny.png", create_texture(np.random.default_rng(0), 10, 10))
    (workspace / "bg.txt").write_text("tiny.png\n")
    result = run_traincascade()
    assert result.exit_code == 1
    assert "smaller than the 20x20 window" in result.stderr


def test_window_with_millions_of_features_trains(run_traincascade):
    write_vec("signs.vec", np.array([cv2.resize(crop, (80, 40)) for crop in create_sign_crops(60)]))
    assert run_traincascade("-w", 80, "-h", 40, "-mode", "ALL", "-numStages", 1).exit_code == 0
    assert read_stage_count() == 1


def test_output_directory_is_created_and_remaining_time_is_reported(run_traincascade, workspace):
    result = run_traincascade("-data", "a/b", "-precalcValBufSize", 512, "-precalcIdxBufSize", 512, "-baseFormatSave")
    assert "opencv-haar-classifier" in (workspace / "a/b/cascade.xml").read_text()
    assert " left" in result.stderr


def test_resuming_rejects_changed_flags_but_allows_more_stages(run_traincascade):
    assert run_traincascade().exit_code == 0
    result = run_traincascade("-minHitRate", 0.9)
    assert result.exit_code == 1
    assert "-minHitRate (hit_rate) = 0.995, not 0.9" in result.stderr
    assert lcdetect.load_model("out/cascade.xml", window="context").face == (0.25, 0.1, 0.5, 0.5)
    assert "resuming" in run_traincascade("-numStages", 3).stderr
    assert read_stage_count() == 3


@pytest.mark.parametrize(
    "flags", [["-numStage", 3], ["-wdith", 3], ["-bt", "GABB"], ["-minHitRate", 2], ["-numPos", "x"]]
)
def test_invalid_flag_or_value_is_a_usage_error(run_traincascade, flags):
    result = run_traincascade(*flags)
    assert result.exit_code == 2
    assert flags[0] in result.stderr


def test_arbitrary_boxes_get_ordered_scores():
    detector = lcdetect.Detector(FACE_XML)
    face = detector.detect(load_astronaut()).boxes[0]
    boxes = [face, face + np.array([60, 100, 0, 0]), [900, 900, 30, 30]]
    face_score, background_score, outside_score = detector.score(load_astronaut(), boxes)
    assert 0.5 < face_score <= 1
    assert 0 < background_score < 0.5
    assert outside_score == 0


def test_eval_writes_a_roc_curve(run_cli, workspace):
    cv2.imwrite("a.png", load_astronaut())
    (workspace / "truth.csv").write_text("image,x,y,w,h\na.png,90,35,45,50\n")
    assert run_cli("eval", "--truth", "truth.csv", "--model", FACE_XML, "--out", "roc").exit_code == 0
    assert (workspace / "roc/roc.csv").read_text().splitlines()[1].split(",")[3:5] == ["0", "1"]


def test_classifier_and_detector_are_thread_safe():
    images = [load_gray_astronaut(size) for size in range(150, 310, 10)]
    classifier = lcdetect.CascadeClassifier(FACE_XML)
    detector = lcdetect.Detector()

    def detect_boxes(image):
        return classifier.detectMultiScale(image, 1.1, 0).tolist(), detector.detect(image, 0).boxes.tolist()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(detect_boxes, images * 2)) == list(map(detect_boxes, images)) * 2


def test_missing_file_or_html_page_fails_on_loading(workspace):
    (workspace / "saved.xml").write_text("\n\n<!DOCTYPE html>\n<html><body>cascade</body></html>")
    for name, cause in [("misspelled.xml", "no such file"), ("saved.xml", "this is a web page")]:
        with pytest.raises(lcdetect.DataError, match=f"{name}: {cause}"):
            lcdetect.Detector(name)
        assert lcdetect.CascadeClassifier(name).empty()


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("mcs_upperbody_wh_swapped", "width and height look exchanged"),
        ("hog_pedestrians", "HOG cascades are not supported"),
    ],
)
def test_cascade_rejected_by_cv2_reports_the_cause(run_cli, data_root, name, cause):
    result = run_cli("inspect", data_root / "opencv/cascades" / f"{name}.xml")
    assert result.exit_code == 1
    assert cause in result.stderr
    assert name in result.stderr


def test_export_to_old_and_new_format_preserves_detections(run_cli, workspace):
    assert run_cli("export", FACE_XML, "old.xml", "--old-format").exit_code == 0
    assert run_cli("export", "old.xml", "new.xml").exit_code == 0
    expected, old_format_boxes, new_format_boxes = (
        cv2.CascadeClassifier(name).detectMultiScale(load_astronaut()).tolist()
        for name in (FACE_XML, "old.xml", "new.xml")
    )
    assert old_format_boxes == expected
    assert new_format_boxes == expected
    assert "<left_val>" in (workspace / "old.xml").read_text()


def test_black_image_returns_an_empty_array():
    image = np.zeros((100, 100), np.uint8)
    assert lcdetect.CascadeClassifier(FACE_XML).detectMultiScale(image).shape == (0, 4)
    assert lcdetect.Detector().detect(image).boxes.shape == (0, 4)


def test_min_face_above_max_face_is_rejected(run_cli, workspace):
    with pytest.raises(lcdetect.UsageError, match="below the smallest"):
        lcdetect.Detector(FACE_XML).detect(load_astronaut(), min_face=95, max_face=30)
    assert run_cli("detect", "bg", "--min-face", 95, "--max-face", 30).exit_code == 2


def test_low_contrast_face_is_detected_and_flat_positives_are_rejected(workspace):
    low_contrast_image = (load_gray_astronaut(512) * 0.15 + 100).astype(np.uint8)
    assert not len(cv2.CascadeClassifier(FACE_XML).detectMultiScale(low_contrast_image))
    assert abs(lcdetect.Detector(FACE_XML).detect(low_contrast_image).boxes[0, :2] - (177, 66)).max() < 10
    with pytest.raises(lcdetect.DataError, match="every positive is flat"):
        lcdetect.train(list(create_sign_crops(5) // 128), "bg", features="haar", progress=False)


def test_createsamples_writes_warped_samples_scenes_and_a_contact_sheet(run_cli, workspace):
    logo = np.zeros((60, 60), np.uint8)
    cv2.circle(logo, (30, 30), 28, 250, -1)
    cv2.imwrite("logo.png", logo)
    args = ["createsamples", "-img", "logo.png", "-bg", "bg.txt"]
    assert run_cli(*args, "-vec", "l.vec", "-num", 30, "-show").exit_code == 0
    samples = read_vec("l.vec")
    assert samples.shape == (30, 24, 24)
    assert samples[:, 12, 12].min() >= 205
    assert 40 < samples[:, 0, 0].mean() < 200
    assert run_cli(*args, "-info", "test/info.dat", "-num", 3).exit_code == 0
    for name, _, x, y, w, h in map(str.split, (workspace / "test/info.dat").read_text().splitlines()):
        assert cv2.imread(f"test/{name}", 0)[int(y) + int(h) // 2, int(x) + int(w) // 2] > 195
    assert run_cli("createsamples", "-vec", "signs.vec").exit_code == 0
    assert cv2.imread("signs.vec.png").shape[1] > 500
