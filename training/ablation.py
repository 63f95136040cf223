"""Ablation study of the small-face model: remove one component or dataset at a time.

Only validation data is evaluated: PETS 2009 below frame 400, street/, and the recipe's held-out WIDER images.
"""

import argparse
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import heads
from small_face import SETTINGS

import lcdetect
from lcdetect import LabelledImage, Model
from lcdetect.model.refiner import RefinerChain, RefinerModel

SHORT_RUN_SETTINGS: dict[str, Any] = {"stage_negatives": 60_000, "look_views": 1, "look_trees": 400, "progress": False}
SHORT_RUN_IMAGE_STRIDE = 3  # A short run trains on every third image.


def ablate_components(model: Model) -> Iterator[tuple[str, Model]]:
    """Yield (removed component, model) for each variant of `model` that needs no retraining."""
    assert model.second_look
    chain = model.second_look

    def replace_refiners(*refiners: RefinerModel) -> Model:
        return replace(model, second_look=RefinerChain(refiners, chain.neighbor_weight))

    def replace_configs(**changes: Any) -> Model:
        """Return `model` with `changes` applied to the RefinerConfig of every refiner."""
        return replace_refiners(
            *(replace(refiner, config=refiner.config.replace(**changes)) for refiner in chain.refiners)
        )

    first_refiner, second_refiner, face_refiner = chain.refiners
    final_refiner = replace(
        second_refiner,
        config=second_refiner.config.replace(min_center_distance=face_refiner.config.min_center_distance),
    )
    yield "nothing", model
    yield "the second look and the context", replace(model, second_look=None, context=None)
    yield "its face look", replace_refiners(first_refiner, final_refiner)
    yield "moving the boxes", replace_configs(delta_unit=1e-6)
    yield "one box a head", replace_configs(min_center_distance=0.0)
    yield "the mirror image", replace_configs(average_with_mirror=False)
    yield "the context", replace(model, second_look=RefinerChain(chain.refiners), context=None)


def ablate_datasets(data_directory: Path) -> Iterator[tuple[str, Model]]:
    """Yield (excluded dataset, model) from a short training run without each dataset in turn."""
    datasets = {
        load.__name__.removeprefix("load_"): heads.get_training_split(load(data_directory))[::SHORT_RUN_IMAGE_STRIDE]
        for load in heads.DATASET_LOADERS
    }
    backgrounds = heads.list_backgrounds(data_directory)[::SHORT_RUN_IMAGE_STRIDE]
    for excluded in ("nothing", *datasets):
        images = [image for name, dataset in datasets.items() if name != excluded for image in dataset]
        yield f"{excluded}, in a short run", lcdetect.train(images, backgrounds, **SETTINGS | SHORT_RUN_SETTINGS)


def evaluate_to_table_row(name: str, model: Model, images: list[LabelledImage], test_directory: Path) -> str:
    """Evaluate `model` on PETS, street/ and the WIDER `images`, and return a Markdown table row titled `name`.

    The cells are the two recalls in % at 1 false positive per frame, and the average precision on `images`.
    """
    (pets,) = lcdetect.evaluate(test_directory / "pets2009/people.csv", model, match="body", stop=400, every=2).table
    (street,) = lcdetect.evaluate(
        test_directory / "street/people.csv", model, match="body", frames=test_directory / "street/frames"
    ).table
    (wider,) = lcdetect.evaluate(images, model, scales=[0.5], sizes="all").table
    return f"| {name} | {pets['recall@1']:.1f} | {street['recall@1']:.1f} | {wider['AP']:.3f} |"


def main() -> None:
    """Print the ablation table."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="directory of the training datasets, as for small_face.py")
    parser.add_argument("tests", type=Path, help="directory that contains pets2009/ and street/")
    parser.add_argument(
        "--retrain", action="store_true", help="ablate training datasets instead of the shipped model's components"
    )
    arguments = parser.parse_args()
    images = heads.get_validation_split(lcdetect.read_labels(arguments.data / "wider"))
    models = ablate_datasets(arguments.data) if arguments.retrain else ablate_components(lcdetect.load_model())
    print("| left out | PETS | street | WIDER, AP |\n|---|---|---|---|")
    for name, model in models:
        print(evaluate_to_table_row(name, model, images, arguments.tests), flush=True)


if __name__ == "__main__":
    main()
