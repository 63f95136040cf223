"""Run the local-context paper's PETS 2000 or PETS 2003 protocol on your copy of the data. See pets_eval/README.md."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from baselines import format_markdown_table

import lcdetect
from lcdetect import DataError, UsageError
from lcdetect.evaluation.scoring import DetectorResult
from lcdetect.io.labels.images import FrameRange
from lcdetect.io.video.reading import is_video

SCALES = (1.0, 0.5, 0.25)
SEQUENCES_2003 = [f"{scenario}{camera}" for scenario in "ABD" for camera in (1, 2)]


def format_speed_table(
    results: Sequence[DetectorResult], recalls: Sequence[float] = (0.6, 0.7, 0.8)
) -> list[list[str]]:
    """Return table rows, header first, with one row per detector and one column for each of `recalls` (0 to 1).

    A cell holds the milliseconds and the scale of the fastest run with that recall at 5 false positives per frame.
    """
    rows = [["ms a frame to reach", *(f"{recall:.0%}" for recall in recalls)]]
    for name in dict.fromkeys(result.name for result in results):
        rows.append([name])
        for recall in recalls:
            candidates = [
                (result.mean_milliseconds or 0, result.scale)
                for result in results
                if result.name == name and result.roc.recall_at(5) >= recall
            ]
            rows[-1].append("{:.1f} (scale {:g})".format(*min(candidates)) if candidates else "not reached")
    return rows


def main() -> None:
    """Run the experiment, write its report to --out, and print its tables and findings."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("protocol", choices=["pets2000", "pets2003"])
    parser.add_argument(
        "directory", type=Path, help="contains NAME.csv, and the frames in NAME/ or NAME.avi, for each sequence"
    )
    parser.add_argument("--out", type=Path, required=True)
    arguments = parser.parse_args()
    directory = arguments.directory
    sequence_names, frame_step, scales = (
        (["test"], 10, SCALES[:1]) if arguments.protocol == "pets2000" else (SEQUENCES_2003, 100, SCALES)
    )
    ground_truth = []
    for name in sequence_names:
        frames = next((path for path in sorted(directory.glob(name + ".*")) if is_video(path)), directory / name)
        ground_truth += FrameRange(every=frame_step).select_images(
            lcdetect.read_labels(directory / f"{name}.csv", frames)
        )
    if not ground_truth:
        raise DataError(f"{directory}: no labeled frame has an index that is a multiple of {frame_step}")
    evaluation = lcdetect.experiment(ground_truth, scales=scales, out=arguments.out)
    print(
        format_markdown_table(evaluation.format_cells()),
        format_markdown_table(format_speed_table(evaluation.results)),
        *evaluation.findings,
        sep="\n",
    )


if __name__ == "__main__":
    try:
        main()
    except (DataError, UsageError) as error:
        sys.exit(f"Error: {error}")
