"""Migrate the progress files of earlier releases.

Releases 0.1.0 and 0.2.0 wrote format version 1, for `detect` only. Release 0.3.0 wrote version 3.
"""

import hashlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from lcdetect.io.migrations.models import compute_legacy_fingerprint
from lcdetect.model.model import Model

_SHIPPED_NAMES_BY_FINGERPRINT = {
    "8b4fd3ad7d1fe278b3b89f84898338de6d4e20a4a4a1bfbf3aca314ad47ddf89": "small-face",  # 0.1.0
    "d0f977d353faf0cc636f94e53b18730d0f46875fbc0780092451868a65b33af9": "local-context",
    "17dc2698e80ea3d442af8f4eb8c53830b84b4936dbb4744aa10309e323253f87": "object-centered",
    "c535c395298532a87a126397cd5ed36b68dd6dfe17db31cd24ff81f4db73a572": "small-face",  # 0.2.0
    "6fce98165e2a663c57733d210a18b7d432e3621b31e9864525b7c2d649b751f2": "local-context",
    "ff82ab2069b5cd76d0cf57194ebbfbdda7edf4d64f49aae854e8486da8895ad0": "object-centered",
}


def migrate_progress(
    stored_progress: dict[str, Any], models: Mapping[str, Model], files: Sequence[Path], sources: Sequence[str]
) -> dict[str, Any]:
    """Convert a progress file from version 1 to version 3.

    The digests in the file are matched against the models and inputs of the job that is resuming.

    Parameters
    ----------
    stored_progress : dict
        JSON object of the version 1 file.
    models : mapping of str to Model
        The job's models, by current fingerprint.
    files : sequence of Path
        The job's input files.
    sources : sequence of str
        The job's identifier for each source.

    Returns
    -------
    dict
        JSON object of version 3.
    """
    options = dict(stored_progress["job"])
    cursor = dict(stored_progress["place"])
    additional_models = options.pop("further --model", None) or []
    current_fingerprints = {compute_legacy_fingerprint(model): fingerprint for fingerprint, model in models.items()}
    stored_fingerprints = [options.pop("--model"), *(fingerprint for fingerprint, _ in additional_models)]
    options["--fixed-camera"] = options.pop("--motion")
    states = {
        "rows": {"size": cursor.pop("size"), "checksum": None},
        "video": {"frames": cursor["frames"]},
        "boxes": {"is_staged": False},
        "face": {"is_staged": False},
    }
    stored_sources = stored_progress.get("sources")
    if stored_sources is None:  # 0.1.0 had one digest of all inputs.
        stored_sources = sources if options["inputs"] == _compute_input_digest(files) else ["other inputs"]
        if options["--format"] == "mot":  # Its zero-based MOT rows must not mix with one-based rows.
            del states["rows"]
    return {
        "job": "detect",
        "options": options,
        "models": [
            {
                "fingerprint": current_fingerprints.get(fingerprint, fingerprint),
                "shipped_as": _SHIPPED_NAMES_BY_FINGERPRINT.get(fingerprint),
            }
            for fingerprint in stored_fingerprints
        ],
        "sources": list(stored_sources),
        "place": cursor | {"is_scanned": False},
        "states": states,
    }


def migrate_progress_from_version_3(stored: dict[str, Any]) -> dict[str, Any]:
    """Add the fields of version 4 to `stored`, the JSON object of a version 3 file, in place, and return it.

    Version 3 does not store the frames of its templates, snapshots and thumbnails, so they keep their pixels.
    """
    states = stored["states"]
    is_finishing = stored["place"]["source"] >= len(stored["sources"])
    for name in states.keys() & {"face", "boxes", "person"}:
        states[name]["is_pruned"] = is_finishing  # Staged images may have been moved, and must not be taken as stale.
    if "video" in states:
        states["video"]["is_complete"] = False
    if stored["job"] == "detect":
        states["scene"] = {"encoded_image": None}
    if "tracks" in states:
        states["tracks"]["glimpse_step"] = None
        for tracklet in states["tracks"]["hindsight"]["association"]["tracklets"]:
            tracklet["snapshot_origin"] = None
    if "covers" in states:
        for head in (*states["covers"]["people"].values(), *states["covers"]["strays"]):
            if head["template"]:
                head["template"]["origin"] = None
    if "copies" in states:
        states["copies"] |= {"run_id": "", "copy_count": 0}
    if "review" in states:
        tracks = states["review"]["tracks"].values()
        track_entries = [track[key] for track in tracks for key in ("entry", "beginning", "guess") if track[key]]
        for entry in (*track_entries, *states["review"]["doubts"]):
            migrate_review_entry(entry)
    return stored | {"finished": {}, "manifest_size": 0}


def migrate_review_entry(entry: dict[str, Any]) -> dict[str, Any]:
    """Convert `entry` in place if it has format version 3, which stored a rendered `tile`, and return it."""
    if entry.get("tile"):
        entry.setdefault("thumbnail", None)
    return entry


def _compute_input_digest(files: Sequence[Path]) -> str:
    """Return the digest of the paths and sizes of `files`, as 0.1.0 computed it."""
    listing = [(str(file), file.stat().st_size if file.is_file() else None) for file in files]
    return hashlib.sha256(ascii(listing).encode()).hexdigest()
