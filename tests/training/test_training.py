"""End-to-end training on synthetic shapes."""

import dataclasses
import signal
import subprocess
import sys
import time
from dataclasses import replace

import cv2
import numpy as np
import pytest
from synthetic_data import (
    create_cluttered_image,
    create_sign_image,
    create_texture,
    draw_sign,
    generate_street_frames,
    write_images,
)

import lcdetect
from lcdetect.core.boxes import compute_centers, compute_iou_matrix
from lcdetect.io.labels.reading import read_labels
from lcdetect.training.data.layout import SampleLayout, create_layout
from lcdetect.training.data.mining import CORNER_COLUMNS, HardNegativeMiner, MiningRequest
from lcdetect.training.data.moving_objects import ignore_moving_objects
from lcdetect.training.data.positives import extract_positives
from lcdetect.training.data.samples import evaluate_cascade
from lcdetect.training.data.training_image import TrainingImage
from lcdetect.training.features.integral_images import HaarFeatureSpace
from lcdetect.training.prototypes import compute_prototypes
from lcdetect.training.settings import create_settings
from lcdetect.training.stages.assembly import create_accept_all_cascade
from lcdetect.training.stages.checkpoint import read_checkpoint
from lcdetect.training.stages.loop import StageLoop

QUICK_OPTIONS = {
    "features": "haar",
    "window": "object",
    "size": (16, 16),
    "copies": 3,
    "stage_negatives": 600,
    "candidates": 300,
    "progress": False,
}
MODEL_TYPES = {
    "gentle": {"stages": 6},
    "discrete": {"stages": 6, "boosting": "discrete", "pool": "basic"},
    "real": {"stages": 6, "boosting": "real", "pool": "core", "weight_trim": 0.9},
    "logit": {"stages": 5, "boosting": "logit", "pool": "all", "depth": 2},
    "chained": {"stages": 5, "boosting": "logit", "depth": 2, "chain": True, "shrinkage": 0.4},
    "refiners": {"stages": 11, "look_samples": 4000, "features": "channels", "look_views": 2, "look_trees": 60},
    "cells": {
        "stages": 9,
        "features": "cells",
        "size": "21x21",
        "look_samples": 4000,
        "look_views": 2,
        "look_trees": 60,
    },
    "lbp": {"stages": 5, "features": "lbp"},
    "channels": {
        "stages": 17,
        "features": "channels",
        "second_look": False,
        "max_trees": 6,
        "depth": 3,
        "stage_negatives": 2000,
        "candidates": 64,
    },
}

pytestmark = pytest.mark.usefixtures("few_synthetic_negatives")


def compute_recall(model, labels):
    """Return the recall at one false positive per image, as a fraction."""
    return lcdetect.evaluate(labels, model).table[0]["recall@1"] / 100


def serialize_model(model, path):
    model.save(path)
    return path.read_bytes()


@pytest.mark.parametrize("model_type", MODEL_TYPES)
def test_every_model_type_detects_signs_and_meets_its_target_rates(sign_dataset, model_type):
    model = lcdetect.train(sign_dataset.train, sign_dataset.backgrounds, **QUICK_OPTIONS | MODEL_TYPES[model_type])
    assert compute_recall(model, sign_dataset.test) >= 0.85
    stages = model.history["stages"]
    # The hit rate is measured with the inference scan, independently of the trainer's records.
    images = [
        TrainingImage(image.path, image.boxes, image.ignore, is_labeled=True)
        for image in read_labels(sign_dataset.train)
    ]
    samples = extract_positives(
        images, SampleLayout.from_model(model), create_settings({"features": "haar"}), copy_count=1, threads=1
    )
    passed_stage_counts, _ = evaluate_cascade(model.cascade, samples, threads=1)
    assert (passed_stage_counts == model.cascade.stage_count).mean() >= 0.93
    if model.cascade.is_classic:
        assert all(stage["false_alarm_rate"] <= 0.5 for stage in stages)
    assert stages[-1]["held_out_hit_rate"] > 0.7


@pytest.mark.slow
def test_refiners_discriminate_by_color_and_improve_localization():
    def generate_scenes(seed, count):
        """Yield images with a labeled red sign on the left, and an unlabeled green sign of equal luma on the right."""
        rng = np.random.default_rng(seed)
        for _ in range(count):
            gray, boxes = create_sign_image(rng)
            image = cv2.cvtColor(gray, cv2.COLOR_GRAY2BGR).astype(int)
            for (x, y, w, h), tint in zip(boxes, [(0, -10, 20), (0, 10, -20)], strict=True):
                image[y : y + h, x : x + w] += tint
            yield image.clip(0, 255).astype(np.uint8), np.array(boxes[:1], float)

    images = [
        TrainingImage(image, boxes, np.zeros(1, bool), is_labeled=True) for image, boxes in generate_scenes(0, 80)
    ]
    coarse_scan = {"scale_step": 1.41, "look_views": 8, "look_trees": 1000}
    model = lcdetect.train(images, **QUICK_OPTIONS | MODEL_TYPES["refiners"] | coarse_scan)
    ious = []
    for detector in map(lcdetect.Detector, (model, dataclasses.replace(model, second_look=None))):
        ious.append(
            [
                compute_iou_matrix(detector.detect(image, 0).boxes[:1], boxes).max()
                for image, boxes in generate_scenes(1, 30)
            ]
        )
    refined_ious, cascade_ious = np.array(ious)
    assert (refined_ious > 0.5).mean() >= 0.95
    assert (cascade_ious > 0.5).mean() < 0.8
    assert np.mean(1 - refined_ious) < 0.75 * np.mean(1 - cascade_ious[cascade_ious > 0.5])


def test_version_2_checkpoint_of_crops_resumes_without_refiners(sign_dataset, tmp_path, monkeypatch):
    crops = [create_cluttered_image(np.random.default_rng(seed), 24, 24) for seed in range(8)]
    options = {"window": "object", "copies": 2, "stage_negatives": 300, "checkpoint": tmp_path / "a", "progress": False}
    with monkeypatch.context() as patch:
        patch.setattr("lcdetect.core.sections.FORMAT_VERSION", 2)
        lcdetect.train(crops, sign_dataset.backgrounds, second_look=False, stages=1, **options)
    for stages in (2, 3):
        assert lcdetect.train(crops, sign_dataset.backgrounds, stages=stages, **options).second_look is None


def test_every_prototype_averages_at_least_twenty_objects(sign_dataset):
    images = lcdetect.read_labels(sign_dataset.train)[:9]
    assert lcdetect.train(images, **QUICK_OPTIONS | {"stages": 1, "copies": 20}).prototypes is None
    # Each one-hot sample contributes one nonzero pixel to its cluster's average.
    samples = 255 * np.eye(100, dtype=np.uint8).reshape(100, 10, 10)
    assert ((compute_prototypes(samples, np.random.default_rng(0)) > 0).sum(axis=(1, 2)) >= 20).all()


def test_chained_stage_starts_with_the_trees_of_the_previous_stage(sign_dataset):
    cascade = lcdetect.train(
        sign_dataset.train, sign_dataset.backgrounds, **QUICK_OPTIONS | MODEL_TYPES["chained"]
    ).cascade
    assert cascade.is_classic
    assert cascade.stage_count >= 3
    for index in range(1, cascade.stage_count):
        previous = cascade.slice_stages(index - 1, index)
        stage = cascade.slice_stages(index, index + 1)
        assert len(stage.tree_sizes) > len(previous.tree_sizes)
        assert np.array_equal(stage.rects[: len(previous.rects)], previous.rects)
        assert np.array_equal(stage.leaves[: len(previous.leaves)], previous.leaves)


@pytest.mark.parametrize("model_type", ["gentle", "channels", "refiners"])
@pytest.mark.slow
def test_training_is_deterministic_across_thread_counts_and_interruptions(
    sign_dataset, tmp_path, monkeypatch, model_type
):
    options = QUICK_OPTIONS | MODEL_TYPES[model_type]
    if model_type == "refiners":  # With the default, there are too few stages for two interruptions.
        options["min_acceptance"] = 2e-3
    expected = serialize_model(lcdetect.train(sign_dataset.train, threads=1, **options), tmp_path / "expected")
    add_stage = StageLoop.add_stage
    last_stage = lcdetect.load_model(tmp_path / "expected").cascade.stage_count - 1
    for stop_stage in (2, last_stage):

        def add_stage_or_interrupt(loop, stop_stage=stop_stage):
            if len(loop.state.stage_records) == stop_stage:
                raise KeyboardInterrupt
            add_stage(loop)

        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(StageLoop, "add_stage", add_stage_or_interrupt)
            lcdetect.train(sign_dataset.train, checkpoint=tmp_path / "state", threads=2, **options)
    resumed = lcdetect.train(sign_dataset.train, checkpoint=tmp_path / "state", threads=3, **options)
    assert serialize_model(resumed, tmp_path / "resumed") == expected
    assert serialize_model(lcdetect.train(sign_dataset.train, seed=1, **options), tmp_path / "other") != expected
    with pytest.raises(lcdetect.DataError, match="other positives or negatives"):
        lcdetect.train(sign_dataset.test, checkpoint=tmp_path / "state", **options)


@pytest.mark.slow
def test_killed_command_resumes_to_the_same_model(run_cli, sign_dataset, tmp_path):
    args = [
        "train",
        "--positives",
        str(sign_dataset.train),
        "--window",
        "object",
        "--features",
        "haar",
        "--stages",
        "8",
    ]
    assert run_cli(*args, "--out", tmp_path / "expected").exit_code == 0
    with subprocess.Popen(
        [sys.executable, "-m", "lcdetect", *args, "--out", tmp_path / "killed"], stderr=subprocess.DEVNULL
    ) as process:
        while not (tmp_path / "killed.checkpoint").exists() and process.poll() is None:
            time.sleep(0.005)
        process.kill()
    assert process.returncode == -signal.SIGKILL
    assert "resuming" in run_cli(*args, "--out", tmp_path / "killed").stderr
    assert (tmp_path / "killed").read_bytes() == (tmp_path / "expected").read_bytes()
    assert not list(tmp_path.glob("*.checkpoint"))


def test_context_window_is_twice_the_label_height_with_the_face_at_a_quarter_and_a_tenth():
    pixels = create_texture(np.random.default_rng(0), 100, 100)
    settings = create_settings({"features": "haar"})
    image = TrainingImage(pixels, np.array([[41.0, 32, 8, 10]]), np.array([False]), is_labeled=True)
    samples = extract_positives([image], create_layout(settings, 0.8, False, False), settings, copy_count=2, threads=1)
    assert np.array_equal(samples[0], pixels[30:50, 35:55])
    assert np.array_equal(samples[1], samples[0, :, ::-1])
    assert 0 < abs(samples[2].astype(int) - samples[0]).mean() < 30


def test_object_window_has_the_aspect_ratio_of_the_labels():
    settings = create_settings({"features": "haar", "window": "object"})
    assert create_layout(settings, 4.0, False, False).window_size == (48, 12)


def test_negatives_mined_from_labeled_images_do_not_overlap_the_labels(sign_dataset, monkeypatch):
    loops = []
    original_init = StageLoop.__init__

    def record_loop(loop, *args):
        original_init(loop, *args)
        loops.append(loop)

    monkeypatch.setattr(StageLoop, "__init__", record_loop)
    model = lcdetect.train(sign_dataset.train, **QUICK_OPTIONS | {"stages": 5, "false_alarm_rate": 0.2})
    miner = loops[0]._miner
    window_locations = loops[0].state.window_locations
    assert len(window_locations)
    for mining_pass, level, x, y in window_locations.tolist():
        image, levels, labels, _ = miner._prepare_image(model, mining_pass)
        window = np.array([[x, y, 16, 16]]) * image.width / levels[level].size[0]
        assert compute_iou_matrix(window, labels).max() < 0.25


@pytest.mark.parametrize("is_sparse", [False, True])
def test_sparse_mining_uses_stride_two_and_samples_can_be_extracted_again(is_sparse):
    rng = np.random.default_rng(0)
    layout = create_layout(create_settings({"features": "haar", "window": "object", "size": (16, 16)}), 1, False, False)
    miner = HardNegativeMiner([TrainingImage(create_cluttered_image(rng)) for _ in range(3)], layout, seed=0, threads=1)
    cascade = create_accept_all_cascade(HaarFeatureSpace("basic", (16, 16)))
    request = MiningRequest(200, 0, 1.0, is_sparse=is_sparse)
    negatives = miner.mine_negatives(cascade, request, lambda *_: False).negatives
    assert len(negatives) == 200
    assert (negatives.window_locations[:, CORNER_COLUMNS] % 2 == 0).all() == is_sparse
    assert np.array_equal(miner.extract_samples(cascade, negatives.window_locations), negatives.samples)


def test_all_data_errors_are_reported_before_training(run_cli, tmp_path):
    write_images(tmp_path, [create_cluttered_image(np.random.default_rng(0))] * 2)
    (tmp_path / "broken.png").write_bytes(b"not an image")
    rows = ["0.png,1,1,30,30", "0.png,1,oops,30,30", "gone.png,1,1,30,30", "1.png,500,1,30,30", "broken.png,1,1,30,30"]
    (tmp_path / "labels.csv").write_text("\n".join(["image,x,y,w,h", *rows]))
    result = run_cli(
        "train", "--positives", tmp_path / "labels.csv", "--negatives", tmp_path / "none", "--out", tmp_path / "m"
    )
    assert result.exit_code == 1
    assert "5 problems" in result.stderr
    assert "stage" not in result.stderr
    for line, cause in [(3, "y is 'oops'"), (4, "no image gone.png"), (5, "the box"), (6, str(tmp_path))]:
        assert f"labels.csv:{line}: {cause}" in result.stderr


def test_check_writes_a_contact_sheet_and_validates_the_recipe(run_cli, sign_dataset, tmp_path):
    args = [
        "train",
        "--positives",
        sign_dataset.train,
        "--out",
        tmp_path / "m",
        "--recipe",
        tmp_path / "r.toml",
        "--check",
    ]
    (tmp_path / "r.toml").write_text('window = "object"\nsize = "30x20"\n')
    assert "30x20" in run_cli(*args, "--sheet", tmp_path / "sheet.png").stderr
    assert cv2.imread(str(tmp_path / "sheet.png")).std() > 20
    assert not (tmp_path / "m").exists()
    (tmp_path / "r.toml").write_text("stagse = 3\n")
    assert "did you mean stages" in run_cli(*args).stderr
    assert (
        run_cli(
            "train", "--positives", sign_dataset.train, "--out", sign_dataset.train.parent / "images/0.png"
        ).exit_code
        == 2
    )


@pytest.mark.parametrize("model_type", ["gentle", "channels"])
@pytest.mark.slow
def test_adaptation_removes_scene_false_positives_and_preserves_recall(sign_dataset, model_type):
    base_model = lcdetect.train(sign_dataset.train, **QUICK_OPTIONS | MODEL_TYPES[model_type])
    rng = np.random.default_rng(5)
    scene = create_cluttered_image(rng)
    draw_sign(scene, (20, 20, 40), rng)  # A static distractor, which counts as a false positive in this scene.
    frames = [np.clip(scene + rng.normal(0, 2, scene.shape), 0, 255).astype(np.uint8) for _ in range(11)]
    adapted_model = lcdetect.adapt(base_model, negatives=frames[:10], progress=False)
    distractor_box = np.array([[20, 20, 40, 40]])
    before, after = (lcdetect.Detector(model).detect(frames[10]) for model in (base_model, adapted_model))
    assert compute_iou_matrix(before.boxes, distractor_box).max() > 0.5
    assert compute_iou_matrix(after.boxes, distractor_box).max(initial=0) < 0.5
    assert compute_recall(adapted_model, sign_dataset.test) >= compute_recall(base_model, sign_dataset.test) - 0.1
    assert "false alarms" in adapted_model.history["adapted"]


@pytest.mark.parametrize("model_type", ["gentle", "channels"])
def test_model_trained_on_crops_localizes_objects_in_scenes(sign_dataset, model_type):
    rng = np.random.default_rng(7)
    scenes = [create_sign_image(rng) for _ in range(60)]
    crops = [image[y : y + h, x : x + w] for image, boxes in scenes for x, y, w, h in boxes]
    model = lcdetect.train(crops, sign_dataset.backgrounds, **QUICK_OPTIONS | MODEL_TYPES[model_type])
    assert compute_recall(model, sign_dataset.test) >= 0.85
    image, boxes = create_sign_image(rng)
    assert compute_iou_matrix(lcdetect.Detector(model).detect(image).boxes, np.array(boxes)).max(axis=0).min() > 0.6


def test_version_1_checkpoint_resumes_with_labels_whose_parsing_changed(sign_dataset, tmp_path):
    for image in read_labels(sign_dataset.train):
        image_size = np.tile(cv2.imread(str(image.path)).shape[1::-1], 2)
        rows = np.hstack([image.boxes[:, :2] + image.boxes[:, 2:] / 2, image.boxes[:, 2:]]) / image_size
        np.savetxt(tmp_path / f"{image.path.stem}.txt", np.insert(rows, 0, 0, axis=1), "%.5f")
    checkpoint_path = tmp_path / "state"
    options = QUICK_OPTIONS | {"frames": image.path.parent, "checkpoint": checkpoint_path}
    initial = lcdetect.train(tmp_path, **options | {"stages": 2}).cascade
    state = read_checkpoint(checkpoint_path)
    replace(state, data_digest="another digest").save(checkpoint_path)
    with pytest.raises(lcdetect.DataError, match="other positives"):
        lcdetect.train(tmp_path, **options | {"stages": 3})
    replace(state, data_digest="another digest", checksum=None).save(checkpoint_path)
    resumed = lcdetect.train(tmp_path, **options | {"stages": 3}).cascade
    assert resumed.stage_count == 3
    assert np.array_equal(resumed.slice_stages(0, 2).leaves, initial.leaves)


def test_version_2_checkpoint_resumes_when_duplicate_label_rows_are_dropped(sign_dataset, tmp_path, monkeypatch):
    rows = sign_dataset.train.read_text().splitlines()
    labels = tmp_path / "l.csv"
    options = QUICK_OPTIONS | {"frames": sign_dataset.train.parent, "checkpoint": tmp_path / "state"}
    labels.write_text("\n".join(rows[:-9]))
    with monkeypatch.context() as patch:
        patch.setattr("lcdetect.core.sections.FORMAT_VERSION", 2)
        initial = lcdetect.train(labels, **options | {"stages": 1}).cascade
    labels.write_text("\n".join(rows))
    with pytest.raises(lcdetect.DataError, match="other positives"):
        lcdetect.train(labels, **options | {"stages": 2})
    labels.write_text("\n".join([*rows, rows[-1]]))
    for stages in (2, 3):
        resumed = lcdetect.train(labels, **options | {"stages": stages}).cascade
    assert resumed.stage_count == 3
    assert np.array_equal(resumed.slice_stages(0, 1).leaves, initial.leaves)


def test_checkpoint_rejects_changed_backgrounds_of_the_same_size(sign_dataset, tmp_path):
    backgrounds = list(np.random.default_rng(0).integers(0, 256, (3, 90, 120), np.uint8))
    options = QUICK_OPTIONS | {"checkpoint": tmp_path / "state", "stages": 1}
    lcdetect.train(sign_dataset.train, backgrounds, **options)
    with pytest.raises(lcdetect.DataError, match="other positives or negatives"):
        lcdetect.train(sign_dataset.train, backgrounds[::-1], **options)


def test_model_history_contains_no_input_paths(sign_dataset):
    model = lcdetect.train(sign_dataset.train, stages=1, **QUICK_OPTIONS)
    assert "objects, as" in model.history["data"]
    assert sign_dataset.train.name not in str(model.history)


def test_moving_people_are_excluded_from_mining_but_static_distractors_are_not():
    people = [lambda index: (100 + 9 * index, 60, 12, (20, 20, 160)), lambda index: (40, 100, 12, (160, 40, 20))]
    images = ignore_moving_objects(
        list(map(TrainingImage, generate_street_frames(20, people))), lcdetect.load_model(), threads=2
    )
    for frame_index, image in enumerate(images):
        assert len(image.boxes)
        assert image.ignore.all()
        assert compute_centers(image.boxes)[:, 0] == pytest.approx(100 + 9 * frame_index, abs=12)
