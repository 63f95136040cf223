"""Fixtures and Hypothesis settings shared by all tests."""

import os
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from click.testing import CliRunner
from hypothesis import settings
from synthetic_data import (
    create_cluttered_image,
    generate_walking_frames,
    write_images,
    write_sign_dataset,
    write_video,
)

from lcdetect.cli.main import main
from lcdetect.training.defaults import ByObjectCount

# The same examples in every run, and no deadline, since the first call of a kernel compiles it.
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def data_root():
    """The directory that contains data/, opencv/ and yunet/."""
    directory = os.environ.get("LCDETECT_DATA")
    if not directory or not (Path(directory) / "data").is_dir():
        pytest.skip("LCDETECT_DATA does not name the external data directory")
    return Path(directory).resolve()


@pytest.fixture(scope="session")
def run_cli():
    """Run `lcdetect` in this process. An exception that would have been a traceback fails the test."""
    return lambda *arguments: CliRunner().invoke(
        main, [str(argument) for argument in arguments], catch_exceptions=False
    )


@pytest.fixture
def few_synthetic_negatives(monkeypatch):
    """Reduce the synthetic negatives and augmentations, for tests that do not measure the false positive rate.

    A weak cascade proposes thousands of candidates in each synthetic negative.
    """
    monkeypatch.setattr("lcdetect.training.training_budget._SYNTHETIC_NEGATIVE_COUNT", ByObjectCount(10, 10, 10))
    monkeypatch.setattr("lcdetect.training.finalization._VALIDATION_SYNTHETIC_NEGATIVE_COUNT", 10)
    monkeypatch.setattr("lcdetect.training.training_budget._BUDGET_SCALE_RANGE", (0.7, 0.7))


@pytest.fixture(scope="session")
def sign_dataset(tmp_path_factory):
    """Synthetic road signs: training labels, test labels and a directory of backgrounds."""
    directory, rng = tmp_path_factory.mktemp("signs"), np.random.default_rng(2)
    backgrounds = write_images(directory / "backgrounds", [create_cluttered_image(rng) for _ in range(20)])
    return SimpleNamespace(
        train=write_sign_dataset(directory / "train", 60, 0),
        test=write_sign_dataset(directory / "test", 20, 1),
        backgrounds=backgrounds,
    )


@pytest.fixture(scope="session")
def walking_video(tmp_path_factory):
    """A video of 300 frames with one face in each."""
    return write_video(tmp_path_factory.mktemp("walk") / "walk.avi", generate_walking_frames(300))
