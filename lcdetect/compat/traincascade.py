"""Translation of opencv_traincascade's flags to `lcdetect.train` settings."""

import re
from pathlib import Path
from typing import Any

from lcdetect.core.errors import DataError, UsageError
from lcdetect.core.outputs import Output
from lcdetect.io.opencv_writer import export
from lcdetect.io.output_types import EXPORTED_XML
from lcdetect.io.vec import read_vec
from lcdetect.training.data.training_image import TrainingImage
from lcdetect.training.settings import create_settings
from lcdetect.training.trainer import train

_BOOSTING_BY_FLAG_VALUE = {"GAB": "gentle", "DAB": "discrete", "RAB": "real", "LB": "logit"}
_FLAGS_BY_SETTING = {
    "max_positives": "-numPos",
    "stage_negatives": "-numNeg",
    "stages": "-numStages",
    "hit_rate": "-minHitRate",
    "false_alarm_rate": "-maxFalseAlarmRate",
    "weight_trim": "-weightTrimRate",
    "depth": "-maxDepth",
    "max_trees": "-maxWeakCount",
    "size": "-w and -h",
    "features": "-featureType",
    "pool": "-mode",
    "boosting": "-bt",
    "min_acceptance": "-acceptanceRatioBreakValue",
}
_FIXED_SETTINGS = {"window": "object", "mirror": False, "copies": 1, "holdout": 0}  # as in opencv_traincascade


def train_cascade(
    output_directory: Path,
    vec_path: Path,
    backgrounds_path: Path,
    flags: dict[str, Any],
    old_format: bool,
    overwrite: bool,
) -> Path:
    """Train a Haar or LBP cascade, and export it as OpenCV XML.

    Parameters
    ----------
    output_directory : Path
        Directory for cascade.xml and cascade.checkpoint.
    vec_path : Path
        .vec file of positives.
    backgrounds_path : Path
        List or directory of background images.
    flags : dict
        Values of opencv_traincascade's flags, keyed by setting name, and "threads".
    old_format : bool
        Write OpenCV's old XML format (-baseFormatSave).
    overwrite : bool
        Allow cascade.xml to replace an existing file.

    Returns
    -------
    Path
        The XML file.
    """
    if flags["features"] == "HOG":
        raise UsageError("HOG cascades are not supported: no OpenCV since 3.0 can run them")
    if old_format and flags["features"] == "LBP":
        raise UsageError("-baseFormatSave supports only Haar cascades")
    options = flags | _FIXED_SETTINGS
    threads = options.pop("threads")
    options["features"] = flags["features"].lower()
    options["pool"] = flags["pool"].lower()
    if options["features"] == "lbp":  # opencv_traincascade ignores -mode for LBP.
        del options["pool"]
    options["boosting"] = _BOOSTING_BY_FLAG_VALUE[flags["boosting"]]
    options["min_acceptance"] = max(flags["min_acceptance"], 0)
    xml_path = output_directory / "cascade.xml"
    try:
        settings = create_settings(options)
        with Output(xml_path, EXPORTED_XML, overwrite).acquire_lock():
            positives = [TrainingImage(sample) for sample in read_vec(vec_path, settings.size)]
            model = train(
                positives,
                backgrounds_path,
                checkpoint=output_directory / "cascade.checkpoint",
                threads=threads,
                **options,
            )
            del model.settings["window"]  # A .vec file has no window type, so --window may set it on loading.
            export(model, xml_path, old_format, overwrite)
    except (DataError, UsageError) as error:
        raise type(error)(_insert_flag_names(str(error))) from error
    return xml_path


def _insert_flag_names(message: str) -> str:
    """Return the error `message` with setting names replaced by "-flag (setting)"."""
    for name, flag in _FLAGS_BY_SETTING.items():
        message = re.sub(rf"\b{name}(?= = | must )", f"{flag} ({name})", message)
    return message
