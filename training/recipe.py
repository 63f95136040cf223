"""The command line that the model training recipes share."""

import argparse
import time
from collections.abc import Callable
from pathlib import Path

from lcdetect import Model

MODELS_DIRECTORY = Path(__file__).resolve().parent.parent / "models"


def run_recipe(model_name: str, build_model: Callable[[Path, Path, int | None], Model]) -> None:
    """Parse the command line, train a model, save it, and delete its checkpoint.

    Parameters
    ----------
    model_name : str
        Name of the model; the default output is models/`model_name`.lcd.
    build_model : callable
        Takes the directory of the training datasets, the checkpoint path, and the thread count (None for the
        default), and returns the trained model.
    """
    parser = argparse.ArgumentParser(description=f"Rebuild the {model_name} model.")
    parser.add_argument(
        "data", type=Path, help="directory of the training datasets; models/small-face.md gives its layout"
    )
    parser.add_argument("--out", type=Path, default=MODELS_DIRECTORY / f"{model_name}.lcd")
    parser.add_argument("--threads", type=int)
    arguments = parser.parse_args()
    start_time = time.monotonic()
    checkpoint = Path(f"{arguments.out}.checkpoint")
    build_model(arguments.data, checkpoint, arguments.threads).save(arguments.out)
    checkpoint.unlink(missing_ok=True)
    print(f"wrote {arguments.out} in {(time.monotonic() - start_time) / 60:.1f} minutes")
