"""Near-duplicate training images and the held-out split."""

from contextlib import closing

import cv2
import numpy as np
import pytest
from synthetic_data import create_cluttered_image, create_sign_image, draw_sign

import lcdetect
from lcdetect.training.data.dataset import TrainingSources
from lcdetect.training.data.duplicates import get_duplicate_groups
from lcdetect.training.data.inputs import DataOptions, SampleReader
from lcdetect.training.data.training_image import TrainingImage
from lcdetect.training.seeds import RandomStream, create_rng
from lcdetect.training.training_budget import create_dataset_and_settings

HAAR_SETTINGS = {"features": "haar", "window": "object", "copies": 1, "candidates": 32, "stage_negatives": 200}


def create_labeled_image(pixels, boxes, origin=""):
    return TrainingImage(pixels, np.array(boxes, float), np.zeros(len(boxes), bool), origin, is_labeled=True)


def create_relit_copies(original_count, copy_count):
    """Return labeled images whose `origin` identifies their original."""
    rng = np.random.default_rng(0)
    originals = [create_sign_image(rng) for _ in range(original_count)]
    return [
        create_labeled_image(cv2.convertScaleAbs(pixels, alpha=1 - 0.05 * copy), boxes, str(index))
        for copy in range(copy_count)
        for index, (pixels, boxes) in enumerate(originals)
    ]


def read_grouped_sources(positives, negatives=None):
    with closing(SampleReader(DataOptions(), None, [], 1)) as reader:
        samples = reader.read_samples(positives, False), reader.read_samples(negatives, True)
        return TrainingSources(*samples, reader.problems).group_duplicates()


def find_groups(images):
    return get_duplicate_groups([image for image, *_ in read_grouped_sources(images).positives])


def test_reencoded_resized_and_mirrored_copies_form_one_group():
    rng = np.random.default_rng(0)
    pixels, boxes = create_sign_image(rng)
    images = [
        create_labeled_image(pixels, boxes),
        create_labeled_image(cv2.imdecode(cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, 60])[1], 0), boxes),
        create_labeled_image(cv2.resize(pixels, None, fx=2, fy=2), np.multiply(boxes, 2)),
        create_labeled_image(pixels[:, ::-1].copy(), [[160 - x - w, y, w, h] for x, y, w, h in boxes]),
        create_labeled_image(*create_sign_image(rng)),
    ]
    assert find_groups(images) == [[0, 1, 2, 3], [4]]


def test_frames_of_a_fixed_camera_are_distinct_if_the_object_moves():
    background = create_cluttered_image(np.random.default_rng(0), 640, 480)
    frames = []
    for x in range(100, 160, 6):
        pixels = background.copy()
        draw_sign(pixels, (x, 100, 24), np.random.default_rng(0))
        frames.append(create_labeled_image(pixels, [[x, 100, 24, 24]]))
    assert len(find_groups(frames)) == len(frames)


def test_every_duplicate_pair_is_found_among_many_crops():
    rng = np.random.default_rng(0)
    crops = rng.integers(20, 236, (500, 16, 16))
    copies = crops + rng.integers(-15, 16, crops.shape)
    assert find_groups(np.vstack([crops, copies]).astype(np.uint8)) == [[index, index + 500] for index in range(500)]


@pytest.mark.parametrize("original_count", [6, 10, 25])
def test_labeled_duplicates_stay_on_one_side_of_the_split(original_count):
    dataset, _ = create_dataset_and_settings(
        read_grouped_sources(create_relit_copies(original_count, 4)), HAAR_SETTINGS, 1
    )
    held_out_origins = {image.origin for image in dataset.held_out_images}
    assert held_out_origins
    assert held_out_origins.isdisjoint(image.origin for image in dataset.training_images)


@pytest.mark.parametrize("copy_count", [2, 4])
def test_composited_duplicate_crops_stay_on_one_side_of_the_split(copy_count):
    rng = np.random.default_rng(0)
    crops = [create_cluttered_image(rng, 32, 32) for _ in range(30)] * copy_count
    sources = read_grouped_sources(crops, [create_cluttered_image(rng)])
    dataset, _ = create_dataset_and_settings(sources, {"fit_to_data": False, "copies": 1}, 1)
    held_out_crops, training_crops = (
        {patch.pixels.tobytes() for image in images for patch in image.render_composite.patches}
        for images in (dataset.held_out_images, dataset.labeled_images)
    )
    assert held_out_crops
    assert held_out_crops.isdisjoint(training_crops)


def test_split_without_duplicates_is_a_prefix_of_the_seeded_permutation():
    dataset, _ = create_dataset_and_settings(read_grouped_sources(create_relit_copies(40, 1)), HAAR_SETTINGS, 1)
    expected_indices = create_rng(0, RandomStream.HOLDOUT).permutation(40)[:4]
    assert {int(image.origin) for image in dataset.held_out_images} == set(expected_indices)


def test_checkpoint_with_a_split_by_image_resumes_to_the_same_model(tmp_path, monkeypatch, capsys):
    images = create_relit_copies(10, 4)
    options = HAAR_SETTINGS | {"threads": 1, "checkpoint": tmp_path / "checkpoint"}
    with monkeypatch.context() as patch:
        patch.setattr(TrainingSources, "group_duplicates", lambda sources: sources)
        expected = lcdetect.train(images, stages=1, **options)
    resumed = lcdetect.train(images, stages=1, **options)
    assert resumed.history == expected.history
    assert "which the checkpoint's held-out split separates" in capsys.readouterr().err
