"""Reproduce the local-context paper's figures 7 and 10, and test its speed claim, on substitute data sets.

With --paper, train the local-context and object-centered models by the paper's exact recipe, and score those.
"""

import sys
from typing import Any

import cv2
from baselines import RESULTS_DIRECTORY, create_neighbor_count_detector, format_markdown_table, get_machine_description
from networks import get_data_path
from protocols import format_speed_table

import lcdetect
from lcdetect.evaluation.findings import CONTEXT_NAME, LIENHART_NAME
from lcdetect.evaluation.plots import render_figure
from lcdetect.io.loading import LIENHART_MODEL, resolve_model_path
from lcdetect.model.model import RELATIVE_BOX_BY_WINDOW

DATA_DIRECTORY = get_data_path() / "data"
FIRST_TEST_FRAME = 400  # of PETS 2009
TIMED_IMAGE_STEP = 6


def format_evaluation(evaluation: lcdetect.Evaluation) -> str:
    """Format an experiment in Markdown: its summary and size range, its table with intervals, and its findings."""
    summary = evaluation.summary + "; " + next(note for note in evaluation.notes if note.startswith("at every scale"))
    findings = "".join(f"- {line}\n" for line in evaluation.findings[1:])
    table = format_markdown_table(evaluation.format_cells(with_intervals=True))
    return f"{summary}.\n\n{table}\n{evaluation.findings[0]}\n\n{findings}"


def measure_unrestricted_times() -> str:
    """Return a Markdown table of detection times on indoor/ without a size range, as the paper measured them."""
    images = lcdetect.read_labels(DATA_DIRECTORY / "indoor/faces.csv")[::TIMED_IMAGE_STEP]
    detectors = {
        CONTEXT_NAME: CONTEXT_NAME,
        LIENHART_NAME: LIENHART_MODEL,
        f"{LIENHART_NAME}, run by cv2": create_neighbor_count_detector(
            cv2.CascadeClassifier(str(resolve_model_path(LIENHART_MODEL))), RELATIVE_BOX_BY_WINDOW["object"]
        ),
    }
    results = lcdetect.evaluate(images, detectors, scales=(1, 0.25), sizes="all", threads=1).results
    context_result, baseline_results = results[1], results[2::2]  # at scale 0.25, and at scale 1
    rows = [
        [
            result.name,
            f"{result.scale:g}",
            f"{result.mean_milliseconds:.1f}",
            f"{sum(result.detection_seconds) / sum(context_result.detection_seconds):.1f}",
        ]
        for result in (context_result, *baseline_results)
    ]
    return format_markdown_table([["detector", "scale", "ms/frame", "times context's"], *rows])


def evaluate_shipped_models() -> None:
    """Run the experiment with the shipped models, and write local-context.md and its two ROC plots."""
    indoor = lcdetect.experiment(DATA_DIRECTORY / "indoor/faces.csv", at=(1, 5))
    outdoor = lcdetect.experiment(
        DATA_DIRECTORY / "pets2009/people.csv", match="body", scales=[1], start=FIRST_TEST_FRAME, every=10
    )
    sections = {
        "indoor/, in place of PETS 2003 (figure 7)": format_evaluation(indoor) + "\n![ROC](indoor.png)\n",
        "The speed claim, on indoor/": format_markdown_table(format_speed_table(indoor.results))
        + f"\nWith no limit on the sizes, as in the paper, on every {TIMED_IMAGE_STEP}th image:\n\n"
        + measure_unrestricted_times(),
        "PETS 2009, in place of PETS 2000 (figure 10)": f"Every 10th frame from {FIRST_TEST_FRAME} on. "
        + format_evaluation(outdoor)
        + "\n![ROC](pets2009.png)\n",
    }
    write_report("local-context.md", "Local context on the stand-ins", "", sections)
    (RESULTS_DIRECTORY / "indoor.png").write_bytes(render_figure(indoor.roc_figure()))
    (RESULTS_DIRECTORY / "pets2009.png").write_bytes(render_figure(outdoor.roc_figure()))


def evaluate_paper_recipe() -> None:
    """Train by the paper's recipe, on unoccluded, sharp faces like the paper's, and write paper-recipe.md."""
    images = lcdetect.read_labels(DATA_DIRECTORY / "wider-train")
    for image in images:
        flags = (image.attributes.get(name, 0) for name in ("occlusion", "pose", "illumination"))
        image.ignore[(sum(flags) > 0) | (image.attributes.get("blur", 0) > 1) | (image.boxes[:, 3] < 24)] = True
    options: dict[str, Any] = {"recipe": "paper", "at": (1, 5), "scales": (0.5, 0.25)}
    indoor = lcdetect.experiment(DATA_DIRECTORY / "indoor/faces.csv", images, DATA_DIRECTORY / "backgrounds", **options)
    write_report("paper-recipe.md", "The paper's exact recipe", " --paper", {"indoor/": format_evaluation(indoor)})


def write_report(filename: str, title: str, flags: str, sections: dict[str, str]) -> None:
    """Print a Markdown report, and write it to `filename` in RESULTS_DIRECTORY.

    `sections` maps headings to Markdown text. `flags` is appended to the command line that the report cites, so it
    is empty or starts with a space.
    """
    text = f"# {title}\nWritten by `python pets_eval/stand_ins.py{flags}`. One thread; {get_machine_description()}.\n"
    text += "".join(f"\n## {heading}\n{body}" for heading, body in sections.items())
    (RESULTS_DIRECTORY / filename).write_bytes(text.encode())
    print(text)


if __name__ == "__main__":
    evaluate_paper_recipe() if "--paper" in sys.argv else evaluate_shipped_models()
