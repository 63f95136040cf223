"""Measure the count errors of the built-in density estimator on three test sets, for its model card."""

import argparse
from pathlib import Path

import pandas as pd
from networks import get_data_path
from scipy.io import loadmat

import lcdetect
from lcdetect.detection.crowd.counter import BUILT_IN_FACES, BUILT_IN_HEADS


def read_shanghaitech_points(directory: Path) -> pd.DataFrame:
    """Read the head points of the ShanghaiTech split in `directory` from its .mat files, as columns image, x, y."""
    rows = []
    for path in sorted((directory / "ground-truth").glob("GT_*.mat")):
        image_name = f"{path.stem.removeprefix('GT_')}.jpg"
        rows += [(image_name, x, y) for x, y in loadmat(path)["image_info"][0, 0][0, 0][0].tolist()]
    return pd.DataFrame(rows, columns=["image", "x", "y"])


def main() -> None:
    """Print the count errors on ShanghaiTech B, Crowd Face and ShanghaiTech A."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="directory that contains shanghaitech/ and shanghaitech-a/")
    data_directory = parser.parse_args().data
    split_directory = data_directory / "shanghaitech-a/part_A/test_data"
    print("ShanghaiTech B:", lcdetect.evaluate_counts(data_directory / "shanghaitech/test/points.csv"), flush=True)
    for name in (BUILT_IN_HEADS, BUILT_IN_FACES):
        evaluation = lcdetect.evaluate_counts(get_data_path("data/crowd-face"), density=name)
        print(f"Crowd Face, {name}:", evaluation, flush=True)
    points = read_shanghaitech_points(split_directory)
    print("ShanghaiTech A:", lcdetect.evaluate_counts(points, frames=split_directory / "images"))


if __name__ == "__main__":
    main()
