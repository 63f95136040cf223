"""Measure the effect of adapting a model to the PETS 2009 camera, on held-out frames."""

import time
from contextlib import closing

import numpy as np
from common import get_data_path

import lcdetect
from lcdetect.io.video.reading import VideoReader

LABELS_PATH = get_data_path("data/pets2009/people.csv")
VIDEO_PATH = LABELS_PATH.with_name("vtest.avi")
FIRST_TEST_FRAME = 400
TEST_FRAME_STEP = 4


def estimate_backgrounds() -> list[np.ndarray]:
    """Return 20 BGR backgrounds, since no frame is free of people.

    Each is the temporal median of 11 random frames before FIRST_TEST_FRAME.
    """
    with closing(VideoReader(VIDEO_PATH)) as video:
        frames = np.array([frame for _, frame in video.iter_frames(0, FIRST_TEST_FRAME, 4)])
    rng = np.random.default_rng(0)
    return [np.median(rng.choice(frames, 11, replace=False), axis=0).astype(np.uint8) for _ in range(20)]


def main() -> None:
    """Print a Markdown table of each model's adaptation time, recall gain and change in false positive rate."""
    print("| model | seconds to adapt | recall at 1 / 5 | by default: false alarms | and recall |")
    print("|---|---|---|---|---|")
    backgrounds = estimate_backgrounds()
    for name in ("small-face", "local-context"):
        model = lcdetect.load_model(name)
        start_time = time.perf_counter()
        adapted_model = lcdetect.adapt(model, negatives=backgrounds, progress=False)
        seconds = time.perf_counter() - start_time
        models = {name: model, f"{name}, adapted": adapted_model}
        evaluation = lcdetect.evaluate(LABELS_PATH, models, match="body", start=FIRST_TEST_FRAME, every=TEST_FRAME_STEP)
        before, after = (
            np.array([curve.recall_at(1), curve.recall_at(5), *curve.at_threshold(model.calibration.threshold)])
            for curve in evaluation.curves.values()
        )
        gain_at_1, gain_at_5, _, gain_at_threshold = 100 * (after - before)
        gains = f"{gain_at_1:+.1f} / {gain_at_5:+.1f}"
        false_positive_rates = f"{before[2]:.2f} to {after[2]:.2f}"
        print(f"| {name} | {seconds:.0f} | {gains} | {false_positive_rates} | {gain_at_threshold:+.1f} |")


if __name__ == "__main__":
    main()
