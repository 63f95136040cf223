"""Define the types of output file, each recognized by an embedded signature or a manifest record, not by heuristics.

The type names are stored in manifests and must not change.
"""

import re
from pathlib import Path

from PIL import Image

from lcdetect.core.outputs import OutputType, read_last_bytes

SOFTWARE_TAG = "lcdetect"  # Written to the metadata of output images and videos.
JOB_IMAGE_PATTERN = re.compile(r"(?P<stem>.*)\.(?P<ending>boxes\.jpg|(face|person)-\d+(\.\w+)?\.png)", re.DOTALL)
_XML_TRAILER = b"</lcdetect>\n</opencv_storage>\n"


def has_software_tag(path: Path) -> bool:
    """Return whether `path` is a PNG or JPEG file with `SOFTWARE_TAG` in its metadata."""
    try:
        with Image.open(path, formats=("PNG", "JPEG")) as image:
            return image.info.get("Software") == SOFTWARE_TAG or image.info.get("comment") == SOFTWARE_TAG.encode()
    except (OSError, ValueError, Image.DecompressionBombError):
        return False


DETECTIONS = OutputType("a table of detections")
REFINED_DETECTIONS = OutputType("a table of refined detections")
TRACKS = OutputType("a table of tracks")
PEOPLE = OutputType("a table of people")
EVENTS = OutputType("a table of events")
TRACKING_REPORT = OutputType("a part of a report on footage")
REDACTION_BOXES = OutputType("a table of covers")
REDACTED_COPY = OutputType("a copy with its heads hidden")
ANNOTATED_VIDEO = OutputType("an annotated video")
REVIEW_PAGE = OutputType("a review sheet")
DRAWING = OutputType("a drawing")
# A job's annotated images and crops are too numerous for manifest records; `JOB_IMAGE_PATTERN` matches their names.
JOB_IMAGE = OutputType("a job's picture", has_software_tag)
EVALUATION_REPORT = OutputType("a part of a report")
DENSITY_MAP = OutputType("a density map")
VEC_SAMPLES = OutputType("a file of samples")
SCENE_LIST = OutputType("a list of drawn scenes")
EXPORTED_XML = OutputType("an exported cascade", lambda path: read_last_bytes(path, len(_XML_TRAILER)) == _XML_TRAILER)
