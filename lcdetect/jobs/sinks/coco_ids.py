"""The ids in COCO results, which mean something only if they are those of the ground truth."""

import hashlib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

import msgspec

from lcdetect.core.errors import DataError, UsageError
from lcdetect.core.files import read_text
from lcdetect.jobs.sources import Pictures, Source, files_of


class _Image(msgspec.Struct):
    id: int | str
    file_name: str


class _Category(msgspec.Struct):
    id: int
    name: str = ""
    supercategory: str | None = None


class _Annotation(msgspec.Struct):
    category_id: Any = None


class _Truth(msgspec.Struct):
    images: list[_Image]
    categories: list[_Category] = []
    annotations: list[_Annotation] | None = None


@dataclass(frozen=True)
class CocoIds:
    images: dict[str, Any]  # by the picture's name; one that is not here counts by its place
    categories: dict[str, int]  # by class; the name of the only one is empty

    @classmethod
    def from_names(cls, sources: Sequence[Source], classes: Sequence[str]) -> "CocoIds":
        """COCO's own pictures are named by their ids. Where all are named so, the ids are kept."""
        categories = {name: number for number, name in enumerate(classes, 1)}
        if not all(isinstance(source, Pictures) for source in sources):
            return cls({}, categories)
        paths = [path for source in sources for path in files_of(source)]
        ids = {str(path): int(path.stem) for path in paths if path.stem.isdecimal()}
        return cls(ids if len(set(ids.values())) == len(paths) else {}, categories)

    @classmethod
    def from_truth(
        cls, sources: Sequence[Source], path: Path, classes: Sequence[str], category: str | None
    ) -> "CocoIds":
        if not all(isinstance(source, Pictures) for source in sources):
            raise UsageError("--coco-truth gives the ids of pictures, and there is a video among the inputs")
        try:
            truth = msgspec.json.decode(read_text(path), type=_Truth)
        except (msgspec.DecodeError, RecursionError) as error:
            raise DataError(f"{path}: not a COCO ground-truth file: {error}") from error
        ids_by_name = defaultdict(list)
        for image in truth.images:
            ids_by_name[PurePosixPath(image.file_name.replace("\\", "/")).parts].append(image.id)
        ids: dict[str, Any] = {}
        owners: dict[Any, Path] = {}
        for picture in (picture for source in sources for picture in files_of(source)):
            parts = picture.absolute().parts
            found = next((ids_by_name[parts[at:]] for at in range(len(parts)) if parts[at:] in ids_by_name), [])
            if len(found) != 1:
                raise DataError(f"{path}: names the picture {picture} {'more than once' if found else 'nowhere'}")
            if owners.setdefault(found[0], picture) != picture:
                raise DataError(f"{path}: cannot tell {picture} from {owners[found[0]]}")
            ids[str(picture)] = found[0]
        categories = _without_parents(truth)
        return cls(ids, {name: _category_id(categories, name or category, path) for name in classes})

    def digest(self) -> str:
        """Progress files hold it."""
        numbers = ", ".join(map(str, self.categories.values()))
        return hashlib.sha256(f"CocoIds(images={self.images!a}, category={numbers})".encode()).hexdigest()


def _without_parents(truth: _Truth) -> list[_Category]:
    """Roboflow puts a category with no objects above the others, and it may have the name of one."""
    used = {thing.category_id for thing in truth.annotations or () if isinstance(thing.category_id, int)}

    def is_empty_parent(own: _Category) -> bool:
        has_child = any(other.supercategory == own.name and other is not own for other in truth.categories)
        return own.id not in used and own.supercategory == "none" and has_child

    return [category for category in truth.categories if not is_empty_parent(category)]


def _category_id(categories: list[_Category], wanted: str | None, path: Path) -> int:
    if not categories and wanted is None:
        return 1
    chosen = [
        category.id
        for category in categories
        if wanted is None or wanted.casefold() in (category.name.casefold(), str(category.id))
    ]
    if len(chosen) != 1:
        names = ", ".join(category.name or str(category.id) for category in categories[:20])
        if wanted and not chosen:
            raise UsageError(f"{path}: has no category {wanted}; its categories are: {names}")
        raise UsageError(f"{path}: say with --coco-class which of its categories the model finds: {names}")
    return chosen[0]
