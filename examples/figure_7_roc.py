"""The paper's figure 7: ROC curves of both shipped Haar models at full, half and quarter resolution.

Usage: python figure_7_roc.py [LABELS]. Writes figure_7.png.

Without LABELS, the data is synthetic: one portrait from scikit-image, scaled and rotated, on three of its other
images. That demonstrates the method, and is no evidence for the paper's claims; pets_eval tests those on real video.
"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np
from skimage import data

import lcdetect

FRAME_SIZE = (384, 288)
FRAME_COUNT = 18
FACE_CENTER = np.array([224.0, 120.0])  # in pixels of the portrait
FACE_SIZE = 96


def write_synthetic_frames(directory: Path) -> Path:
    """Write frames with one face each into `directory`, and return the path of their labels."""
    rng = np.random.default_rng(0)
    portrait = data.astronaut()
    backgrounds = [data.coffee(), data.rocket(), data.chelsea()]
    rows = ["image,x,y,w,h"]
    for index in range(FRAME_COUNT):
        frame = cv2.resize(backgrounds[index % len(backgrounds)], FRAME_SIZE, interpolation=cv2.INTER_AREA)
        size, center = rng.uniform(28, 48), rng.uniform((100, 60), (280, 140))
        transform = cv2.getRotationMatrix2D(FACE_CENTER.tolist(), rng.uniform(-15, 15), size / FACE_SIZE)
        transform[:, 2] += center - FACE_CENTER
        cv2.warpAffine(portrait, transform, FRAME_SIZE, frame, borderMode=cv2.BORDER_TRANSPARENT)
        cv2.imwrite(str(directory / f"{index}.png"), cv2.cvtColor(frame, cv2.COLOR_RGB2BGR))
        x, y = center - size / 2
        rows.append(f"{index}.png,{x:.1f},{y:.1f},{size:.1f},{size:.1f}")
    labels_path = directory / "labels.csv"
    labels_path.write_text("\n".join(rows) + "\n")
    return labels_path


with TemporaryDirectory() as temporary_directory:
    if len(sys.argv) > 1:
        labels, description = Path(sys.argv[1]), sys.argv[1]
    else:
        labels = write_synthetic_frames(Path(temporary_directory))
        description = f"{FRAME_COUNT} synthetic frames of one portrait (a demonstration, not a test set)"
    evaluation = lcdetect.evaluate(labels, ["local-context", "object-centered"], scales=[1, 0.5, 0.25])

print(f"Data: {description}\n{evaluation}")
figure = evaluation.roc_figure()
figure.text(0.5, 1.02, f"Data: {description}", horizontalalignment="center", parse_math=False)
figure.savefig("figure_7.png", bbox_inches="tight")
