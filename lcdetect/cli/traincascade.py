"""`lcdetect traincascade`: a replacement for opencv_traincascade."""

from pathlib import Path
from typing import Any

import click

from lcdetect.cli import shared


def _create_choice_keywords(*names: str) -> dict[str, Any]:
    """Return the `click.option` keywords for a case-insensitive choice that defaults to the first of `names`."""
    return {"type": click.Choice(names, case_sensitive=False), "default": names[0]}


@click.command("traincascade", cls=shared.OpenCVStyleCommand)
@click.option(
    "-data",
    "output_directory",
    type=shared.PATH,
    required=True,
    help="Output directory for cascade.xml and the checkpoint.",
)
@click.option("-vec", type=shared.PATH, required=True)
@click.option("-bg", type=shared.PATH, required=True)
@click.option("-w", "width", default=24)
@click.option("-h", "height", default=24)
@click.option("-numPos", "max_positives", default=2000)
@click.option("-numNeg", "stage_negatives", default=1000)
@click.option("-numStages", "stages", default=20)
@click.option("-minHitRate", "hit_rate", default=0.995)
@click.option("-maxFalseAlarmRate", "false_alarm_rate", default=0.5)
@click.option("-weightTrimRate", "weight_trim", default=0.95)
@click.option("-maxDepth", "depth", default=1)
@click.option("-maxWeakCount", "max_trees", default=100)
@click.option("-featureType", "features", **_create_choice_keywords("HAAR", "LBP", "HOG"))
@click.option("-mode", "pool", **_create_choice_keywords("BASIC", "CORE", "ALL"))
@click.option("-bt", "boosting", **_create_choice_keywords("GAB", "DAB", "RAB", "LB"))
@click.option("-acceptanceRatioBreakValue", "min_acceptance", default=-1.0)
@click.option("-numThreads", "threads", type=click.IntRange(1, 1024))
@click.option("-baseFormatSave", "old_format", is_flag=True, help="Write the old XML format.")
@click.option("-stageType", expose_value=False, **_create_choice_keywords("BOOST"))
@click.option("-precalcValBufSize", "-precalcIdxBufSize", "buffers", type=int, expose_value=False, help="Ignored.")
@shared.overwrite_option
def command(output_directory: Path, vec: Path, bg: Path, old_format: bool, overwrite: bool, **flags: Any) -> None:
    """Train a cascade with the options of opencv_traincascade, and write cascade.xml to the -data directory."""
    from lcdetect.compat.traincascade import train_cascade

    flags["size"] = (flags.pop("width"), flags.pop("height"))
    shared.log_message(f"wrote {train_cascade(output_directory, vec, bg, flags, old_format, overwrite)}")
