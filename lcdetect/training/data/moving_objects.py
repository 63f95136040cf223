"""Exclude moving objects from negatives by background subtraction.

A video of an "empty" scene is seldom entirely empty, and people who walk through it must not be mined as negatives.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from lcdetect.core.threads import map_threaded
from lcdetect.detection.detector import Detector
from lcdetect.detection.image_context import ImageContext
from lcdetect.model.model import Model
from lcdetect.scene.model import PARTS, Sample, SceneModel
from lcdetect.training.data.training_image import TrainingImage

_MAX_SCENE_SAMPLES = 24
_MIN_FOREGROUND_FRACTION = 0.5  # of the box of a moving object


def ignore_moving_objects(images: Sequence[TrainingImage], model: Model, threads: int) -> list[TrainingImage]:
    """Add an ignored label for each detection of `model` that lies on a fixed camera's foreground.

    Parameters
    ----------
    images : sequence of TrainingImage
        Negatives, typically frames of one video.
    model : Model
    threads : int

    Returns
    -------
    list of TrainingImage
        In the order of `images`. Images that already have labels, or are not from a fixed camera, are unchanged.
    """
    pipeline = Detector(model, threads=1).build_pipeline()

    def create_scene_sample(image: TrainingImage) -> Sample:
        pixels = image.read_pixels(color=True)
        return Sample.of(pixels, pipeline.run(pixels), model.smallest_face)

    samples = map_threaded(create_scene_sample, images[:: 1 + len(images) // _MAX_SCENE_SAMPLES], threads)
    scene = SceneModel.learnt(samples, model.subject, is_brief=False)
    if scene is None or not scene.is_steady:
        return list(images)
    scene_pipeline = pipeline.bind_scene(scene)

    def label_moving_objects(image: TrainingImage) -> TrainingImage:
        pixels = image.read_pixels(color=True)
        scene_view = scene.create_view(pixels)
        if scene_view is None or len(image.boxes):
            return image
        detections = scene_pipeline.detect(ImageContext(pixels, scene_view))
        boxes = scene_pipeline.filter_by_threshold(detections).boxes
        boxes = boxes[scene_view.foreground.around(boxes, PARTS[:1])[:, 0] >= _MIN_FOREGROUND_FRACTION]
        return replace(image, boxes=boxes, ignore=np.ones(len(boxes), bool))

    return map_threaded(label_moving_objects, images, threads)
