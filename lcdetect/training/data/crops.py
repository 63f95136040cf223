"""Convert the crops among a run's positives into labeled images by cut-and-paste compositing."""

import zlib
from dataclasses import replace

from lcdetect.core.errors import require
from lcdetect.model.model import RELATIVE_BOX_BY_WINDOW
from lcdetect.training.data.compositing import composite_crops, is_mostly_grayscale
from lcdetect.training.data.dataset import TrainingSources
from lcdetect.training.data.inputs import SizedImage
from lcdetect.training.data.object_removal import remove_objects
from lcdetect.training.data.training_image import TrainingImage
from lcdetect.training.seeds import RandomStream, create_rng
from lcdetect.training.settings import Settings

_MAX_BACKGROUNDS = 300
_MAX_SHORT_EDGE_PIXELS = 256  # of a negative image, so that its scale suits the pasted crops


def composite_crop_sources(sources: TrainingSources, settings: Settings) -> TrainingSources:
    """Replace the crops in `sources.positives` with labeled composites.

    Labeled positives are kept. Unlabeled negatives are downscaled, and are read as grayscale if most crops are.

    Parameters
    ----------
    sources : TrainingSources
    settings : Settings
        Provides `seed` and `window`.

    Raises
    ------
    DataError
        If `sources.problems` holds errors, or there is no image to take backgrounds from.
    """
    sources.problems.raise_if_errors()
    crops = [image for image, *_ in sources.positives if not image.is_labeled]
    labeled = [positive for positive in sources.positives if positive.image.is_labeled]
    require(labeled or sources.negatives, "there are no negatives: provide images without the object")
    is_grayscale = is_mostly_grayscale(crops)
    negatives = [
        negative if negative.image.is_labeled else _to_background(negative, is_grayscale)
        for negative in sources.negatives
    ]
    rng = create_rng(settings.seed, RandomStream.COMPOSITING)
    candidates = [image for image, *_ in negatives + labeled]
    candidates = [image for image in candidates if not len(image.boxes)] or candidates
    backgrounds = [
        TrainingImage(remove_objects(candidates[index], rng))
        for index in rng.permutation(len(candidates))[:_MAX_BACKGROUNDS]
    ]
    composites = composite_crops(crops, backgrounds, RELATIVE_BOX_BY_WINDOW[settings.window], rng)
    sized_composites = [
        SizedImage(image, image.read_pixels().shape[::-1], zlib.crc32(image.read_pixels().data)) for image in composites
    ]
    return TrainingSources(labeled + sized_composites, negatives, sources.problems)


def _to_background(negative: SizedImage, is_grayscale: bool) -> SizedImage:
    """Return `negative`, set to be read at the scale and in the color mode of the composites."""
    scale = min(1.0, _MAX_SHORT_EDGE_PIXELS / min(negative.size))
    width, height = (max(1, round(length * scale)) for length in negative.size)
    image = replace(negative.image, scale=scale, is_grayscale=is_grayscale)
    return SizedImage(image, (width, height), negative.checksum)
