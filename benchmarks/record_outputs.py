"""Run every command on real inputs, and compare SHA-256 digests of the outputs with the recorded ones.

    python benchmarks/record_outputs.py OUTPUT_DIRECTORY [--update] [--only NAME...]

A refactoring must leave every digest unchanged. After an intended change of results, `--update` rewrites
recorded-outputs.json. Encoders and training depend on the libraries' versions, so install those of constraints.txt.
Messages, HTML pages and plots hold prose and timings: they stay in OUTPUT_DIRECTORY for `diff -r`, without a digest.
"""

import argparse
import csv
import hashlib
import json
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
from common import get_data_path

DIGEST_FILE = Path(__file__).with_name("recorded-outputs.json")
_PETS = "../data/pets2009/vtest.avi"
_FACES = "../data/few-faces"
_NEGATIVES = "--negatives ../data/backgrounds"
_SMALL_TRAINING = f"train --positives {_FACES}/training.xml --recipe ../small.toml --out model.lcd"
_SMALL_RECIPE = "max_positives = 300\nstage_negatives = 600\nstages = 3\n"

# Each job runs in a separate directory, next to links to `data` and `opencv`.
JOBS = {
    "demo": ["demo"],
    "detect-video": [f"detect {_PETS} --stop 60 --time --out rows.csv --video boxes.mp4"],
    "detect-fixed-camera": [f"detect {_PETS} --stop 200 --fixed-camera --out rows.csv --draw-scene scene.png"],
    "detect-images": [
        f"detect {_FACES} --out rows.csv --draw drawn --crops crops",
        f"detect {_FACES} --model local-context --model object-centered --format coco --out coco.json",
        f"detect {_FACES} --format voc --out voc",
        f"detect {_FACES} --format yolo --out yolo",
        f"detect {_FACES} --format labelme --out labelme",
        f"detect {_FACES} --model ../opencv/cascades/lbp_frontalface_improved.xml --format jsonl --out lbp.jsonl",
        f"detect {_FACES} --model ../opencv/cascades/kruppa_upperbody_old.xml --out upper-body.csv",
    ],
    "track": [
        f"track {_PETS} --stop 300 --line 384,0,384,576 --zone 100,100,500,100,500,400 --began 2020-01-01T10:00:00"
        " --out tracks.csv --people people.csv --events events.csv --best best --report report",
        "track ../data/street/frames --format mot --out street.txt --video street.mp4",
    ],
    "blur": [
        "blur ../data/rooms/hall.mp4 --out hall.mp4",
        "blur ../data/rooms/hall.mp4 --covers hall.mp4.covers.csv --keep 1 --out edited.mp4",
        "blur ../data/pets2000 --out images",
        f"blur {_FACES}/2007_007763.jpg --out group.png",
    ],
    "crowd": [
        f"detect {_FACES} --crowd --out rows.csv",
        "refine rows.csv --out refined.csv",
        f"density {_FACES}/2007_007763.jpg --out density.npy --draw density.png",
    ],
    "eval": [
        f"eval --truth {_FACES}/testing.xml --model small-face --model local-context --scales 1,0.5 --out faces",
        "eval --truth ../data/street/people.csv --frames ../data/street/frames --match body --every 10"
        " --model small-face --out bodies",
    ],
    "experiment": [f"experiment --truth {_FACES}/testing.xml --out report"],
    "export": ["export object-centered new.xml", "inspect local-context --draw features.png"],
    "train-haar": [f"{_SMALL_TRAINING} {_NEGATIVES} --features haar", "export model.lcd old.xml --old-format"],
    "train-lbp": [f"{_SMALL_TRAINING} {_NEGATIVES} --features lbp"],
    "train-objects": [
        f"train --positives {_FACES}/training.xml --window object --out model.lcd --sheet sheet.png",
        f"detect {_FACES} --model model.lcd --out rows.csv",
    ],
    "adapt": [
        f"train --from small-face --positives ../data/pets2009/heads.csv --frames {_PETS} --stop 20 --out model.lcd"
    ],
    "opencv-tools": [
        f"createsamples -img {_FACES}/2007_007763.jpg -vec warped.vec -num 50 -w 20 -h 20",
        "traincascade -data cascade -vec ../opencv/samples/faces20.vec -bg ../data/backgrounds -w 20 -h 20"
        " -numPos 200 -numNeg 400 -numStages 3",
    ],
}


def run_job(commands: list[str], directory: Path) -> None:
    """Run the `lcdetect` command lines in an emptied `directory`, and store their messages in messages.log.

    Exit at the first command that fails.
    """
    shutil.rmtree(directory, ignore_errors=True)
    directory.mkdir()
    log_path = directory / "messages.log"
    with log_path.open("w") as log:
        for command in commands:
            arguments = [sys.executable, "-m", "lcdetect", *shlex.split(command)]
            if subprocess.run(arguments, cwd=directory, stdout=log, stderr=log).returncode:
                sys.exit(f"`lcdetect {command}` failed; see {log_path}")


def compute_digest(path: Path) -> str:
    """Return 16 hexadecimal digits of the SHA-256 of a file's content, without its timings and release number."""
    if path.suffix == ".lcd":
        with np.load(path) as archive:
            sections = json.loads(archive["header.json"])["sections"]
            sections.get("training", {}).get("values", {}).pop("history", None)
            arrays = [archive[key].tobytes() for key in sorted(archive) if key != "header.json"]
        content = json.dumps(sections, sort_keys=True).encode() + b"".join(arrays)
    elif path.suffix == ".csv":
        with path.open(newline="") as file:
            content = json.dumps([{**row, "ms/frame": None} for row in csv.DictReader(file)]).encode()
    else:
        content = path.read_bytes()
    return hashlib.sha256(content).hexdigest()[:16]


def has_digest(relative_path: Path) -> bool:
    """Return whether a job's file is a result, and not a text report, a plot or lcdetect's internal state."""
    is_plot = relative_path.stem.startswith(("roc", "precision")) and relative_path.suffix == ".png"
    is_hidden = any(part.startswith(".") for part in relative_path.parts)
    return not (is_plot or is_hidden or relative_path.suffix in (".log", ".html", ".pdf", ".svg"))


def compute_job_digests(directory: Path) -> dict[str, str]:
    """Return a digest for each result file at the top of `directory`, and one for each subdirectory's results."""
    digests: dict[str, str] = {}
    for path in sorted(directory.rglob("*")):
        relative_path = path.relative_to(directory)
        if path.is_file() and has_digest(relative_path):
            key = relative_path.parts[0]
            combined = f"{digests.get(key, '')} {relative_path.as_posix()} {compute_digest(path)}"
            digests[key] = hashlib.sha256(combined.encode()).hexdigest()[:16]
    return digests


def main() -> None:
    """Run the jobs and print which outputs changed. Exit with status 1 if any did, unless --update is given."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("output_directory", type=Path)
    parser.add_argument("--update", action="store_true", help="record these outputs as the expected ones")
    parser.add_argument("--only", nargs="+", choices=JOBS, default=list(JOBS), metavar="NAME", help="the jobs to run")
    options = parser.parse_args()
    root = options.output_directory
    root.mkdir(parents=True, exist_ok=True)
    (root / "small.toml").write_text(_SMALL_RECIPE)
    for name in ("data", "opencv"):
        if not (root / name).exists():
            (root / name).symlink_to(get_data_path(name).resolve())

    expected = json.loads(DIGEST_FILE.read_text())
    changed_count = 0
    for name in options.only:
        run_job(JOBS[name], root / name)
        actual = compute_job_digests(root / name)
        changed = sorted({key for key, _ in actual.items() ^ expected.get(name, {}).items()})
        print(f"{name}: {'changed: ' + ', '.join(changed) if changed else 'unchanged'}", flush=True)
        changed_count += len(changed)
        if options.update:
            expected[name] = actual
            DIGEST_FILE.write_text(json.dumps(expected, indent=1, sort_keys=True) + "\n")
    sys.exit(changed_count > 0 and not options.update)


if __name__ == "__main__":
    main()
