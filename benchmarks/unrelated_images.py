"""Out-of-domain images, on which an object model should detect nothing. No image statistics were fitted on them."""

from pathlib import Path

from common import get_data_path

import lcdetect
from lcdetect.io.images import list_images

IMAGENET_CLASSES = """accordion apple artichoke bagel banana beaker bell_pepper binder bookshelf bowl burrito can_opener
coffee_maker computer_keyboard corkscrew cucumber cup_or_mug dishwasher electric_fan fig flower_pot guacamole hamburger
lamp lemon microwave mushroom nail orange pineapple pizza pretzel printer purse starfish strawberry toaster
traffic_light train washer"""


def list_unrelated_images(data_directory: Path) -> list[Path]:
    """List grayscale scenes, and color images of houses and of IMAGENET_CLASSES from `data_directory`."""
    scenes = [path for path in list_images(get_data_path("data/backgrounds"))[5::42] if path.name.startswith("scene")]
    path_by_class = {path.stem.split("_", 2)[2]: path for path in list_images(data_directory / "imagen/imagen")[1::2]}
    houses = list_images(data_directory / "houses")[3::20]
    return scenes + houses + [path_by_class[name] for name in IMAGENET_CLASSES.split()]


def count_images_with_detections(model: Path, image_paths: list[Path]) -> int:
    """Count the images in which `model` has at least one detection at its default threshold."""
    detector = lcdetect.Detector(model, threads=1)
    return sum(len(detector.detect(path)) > 0 for path in image_paths)
