"""The four modes of opencv_createsamples: warp an image, crop labels, generate test scenes, and show a .vec file."""

import math
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np

from lcdetect.compat.synthesis import (
    DistortionConfig,
    SampleGenerator,
    extract_labeled_crops,
    list_background_files,
    write_scenes,
)
from lcdetect.core.errors import UsageError, require
from lcdetect.core.outputs import Output, reject_overwriting_inputs
from lcdetect.io.drawing import create_contact_sheet, upscale_image
from lcdetect.io.images import write_image
from lcdetect.io.labels.reading import read_labels
from lcdetect.io.output_types import SCENE_LIST
from lcdetect.io.vec import read_vec, write_vec

_DEFAULT_SAMPLE_SIZE_PIXELS = 24
_DEFAULT_ZOOM = 2


@dataclass(frozen=True)
class CreateSamplesFlags:
    """Command-line flags, named as in opencv_createsamples.

    Attributes
    ----------
    info, img, vec, bg : Path or None
        Label file, object image, .vec file, and list or directory of backgrounds.
    num : int
        Number of samples or scenes.
    w, h : int or None
        Sample size in pixels.
    bgcolor, bgthresh : int
        Gray levels of `img` within `bgthresh` of `bgcolor` are transparent.
    inv, randinv : bool
        Invert every sample, or each with probability 0.5.
    maxidev : int
        Maximum brightness shift in gray levels.
    maxxangle, maxyangle, maxzangle : float
        Maximum rotation about each axis in radians.
    maxscale : float
        Maximum object size in a scene, as a multiple of the sample size. Unlimited if not positive.
    rngseed : int
        Random seed.
    show : float or None
        If set, write a contact sheet at this zoom.
    overwrite : bool
        Allow outputs to replace existing files.
    """

    info: Path | None
    img: Path | None
    vec: Path | None
    bg: Path | None
    num: int
    w: int | None
    h: int | None
    bgcolor: int
    bgthresh: int
    inv: bool
    randinv: bool
    maxidev: int
    maxxangle: float
    maxyangle: float
    maxzangle: float
    maxscale: float
    rngseed: int
    show: float | None
    overwrite: bool

    @property
    def size(self) -> tuple[int, int]:
        """Sample (width, height) in pixels."""
        return self.w or _DEFAULT_SAMPLE_SIZE_PIXELS, self.h or _DEFAULT_SAMPLE_SIZE_PIXELS


def create_samples(flags: CreateSamplesFlags) -> list[str]:
    """Run the mode that `flags` selects, and return one message per output.

    - `img`, `bg` and `info` without `vec`: paste the warped image into scenes, and list them in `info`.
    - `vec` and `img`: write warped samples of the image.
    - `vec` and `info`: write crops of the labels.
    - `vec` alone: write a contact sheet of its samples.
    """
    if not flags.vec:
        if not (flags.img and flags.bg and flags.info):
            raise UsageError("specify -vec, or -img with -bg and -info")
        generator, input_paths = _create_generator(flags, flags.img, flags.info)
        max_scale = flags.maxscale if flags.maxscale > 0 else math.inf
        info_output = Output(flags.info, SCENE_LIST, flags.overwrite)
        write_scenes(generator, info_output, flags.num, flags.size, max_scale, input_paths)
        return [f"wrote {flags.num} scenes and {flags.info}"]
    if flags.img:
        generator, _ = _create_generator(flags, flags.img, flags.vec)
        samples = np.array([generator.generate_sample(flags.size) for _ in range(flags.num)])
    elif flags.info:
        images = read_labels(flags.info)
        reject_overwriting_inputs([flags.vec], [flags.info, *(image.path for image in images)])
        samples = np.array(list(islice(extract_labeled_crops(images, flags.size), flags.num)))
        require(len(samples), f"{flags.info}: contains no boxes")
    else:
        return [_write_contact_sheet(read_vec(flags.vec, flags.size if flags.w or flags.h else None), flags)]
    write_vec(flags.vec, samples, flags.overwrite)
    message = f"wrote {len(samples)} samples to {flags.vec}"
    return [message, _write_contact_sheet(samples, flags)] if flags.show else [message]


def _create_generator(
    flags: CreateSamplesFlags, image_path: Path, output_path: Path
) -> tuple[SampleGenerator, list[Path]]:
    """Return the sample generator and its input paths, after checking that `output_path` is not one of them."""
    background_paths = list_background_files(flags.bg) if flags.bg else []
    input_paths = [image_path, *filter(None, [flags.bg]), *background_paths]
    reject_overwriting_inputs([output_path], input_paths)
    distortion = DistortionConfig(
        background_level=flags.bgcolor,
        background_tolerance=flags.bgthresh,
        inversion_probability=0.5 if flags.randinv else float(flags.inv),
        max_brightness_shift=flags.maxidev,
        max_angles=(flags.maxxangle, flags.maxyangle, flags.maxzangle),
    )
    return SampleGenerator(image_path, background_paths, distortion, flags.rngseed), input_paths


def _write_contact_sheet(samples: np.ndarray, flags: CreateSamplesFlags) -> str:
    """Write the first ``flags.num`` of the (N, h, w) uint8 `samples` to ``<vec>.png``; return a status message."""
    selected = samples[: flags.num]
    zoom = math.ceil(flags.show or _DEFAULT_ZOOM)
    write_image(
        f"{flags.vec}.png", create_contact_sheet([upscale_image(sample, zoom) for sample in selected]), flags.overwrite
    )
    return f"drew {len(selected)} of {len(samples)} samples in {flags.vec}.png"
