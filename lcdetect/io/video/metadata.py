"""Reading a video's creation time from its metadata tags."""

from contextlib import suppress
from datetime import datetime
from pathlib import Path

from lcdetect.core.errors import DataError
from lcdetect.io.video.reading import open_video_file

# In order of preference: on an iPhone, "creation_time" is the time of the export.
_CREATION_TIME_TAGS = ("com.apple.quicktime.creationdate", "creation_time")
_PLAUSIBLE_YEARS = range(1990, 2200)  # An unset clock gives 1904 or 1970.


def read_creation_time(path: Path) -> datetime | None:
    """Return the timezone-aware creation time of the video at `path`, or None if it has no plausible one.

    A tag without a time zone is in local time. An unreadable file gives None; its reader reports the error.
    """
    with suppress(DataError, OSError), open_video_file(path) as container:
        tags = {**container.stream.metadata, **container.av_container.metadata}
        for name in _CREATION_TIME_TAGS:
            with suppress(ValueError):
                creation_time = datetime.fromisoformat(tags.get(name, ""))
                if creation_time.year in _PLAUSIBLE_YEARS:
                    return creation_time.astimezone()
    return None
