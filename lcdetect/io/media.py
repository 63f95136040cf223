"""Classify files as still images or videos, by the same rules for explicit paths and for directory contents."""

from pathlib import Path
from typing import NamedTuple

from lcdetect.core.files import PathLike, list_files
from lcdetect.io.images import IMAGE_SUFFIXES, exclude_job_images, is_image_file
from lcdetect.io.video.multipage import is_multipage_image
from lcdetect.io.video.reading import has_video_stream, is_video

# Skipped without being opened, since a data set can have thousands of label and text files.
_TEXT_SUFFIXES = {".txt", ".csv", ".tsv", ".xml", ".json", ".jsonl", ".yaml", ".yml", ".md", ".html", ".ini", ".log"}
_MAX_NAMES_IN_WARNING = 3


def is_still_image(path: Path) -> bool:
    """Return whether `path` is a single-frame image.

    A corrupt file with an image suffix counts as one, so that the image reader reports the error.
    """
    has_image_suffix = path.suffix.lower() in IMAGE_SUFFIXES
    return (has_image_suffix or (not is_video(path) and is_image_file(path))) and not is_multipage_image(path)


class MediaListing(NamedTuple):
    """The media files in and below a directory.

    Attributes
    ----------
    files : list of Path
        Still images and videos, in natural order.
    videos : set of Path
        The members of `files` that are videos or multipage images.
    skipped_files : list of Path
        Files that are neither, with text files last.
    """

    files: list[Path]
    videos: set[Path]
    skipped_files: list[Path]

    @property
    def warning(self) -> str:
        """A message that names the first skipped files, or an empty string if there are none."""
        count = len(self.skipped_files)
        names = ", ".join(path.name for path in self.skipped_files[:_MAX_NAMES_IN_WARNING])
        overflow_text = f" and {count - _MAX_NAMES_IN_WARNING} more" if count > _MAX_NAMES_IN_WARNING else ""
        return f"skipped files that are not images or videos: {names}{overflow_text}" if count else ""


def list_media(directory: PathLike) -> MediaListing:
    """List the images, videos and skipped files in and below `directory`, classified by suffix or content.

    Images that lcdetect wrote are omitted; see `exclude_job_images`.
    """
    files, videos, other_files, text_files = [], set(), [], []
    for path in list_files(directory):
        suffix = path.suffix.lower()
        if suffix in _TEXT_SUFFIXES:
            text_files.append(path)
        elif not (suffix in IMAGE_SUFFIXES or is_video(path) or path.is_file()):  # Opening a pipe would hang.
            other_files.append(path)
        elif is_still_image(path):
            files.append(path)
        elif is_video(path) or is_multipage_image(path) or has_video_stream(path):
            files.append(path)
            videos.add(path)
        else:
            other_files.append(path)
    files = exclude_job_images(files)
    return MediaListing(files, videos.intersection(files), other_files + text_files)
