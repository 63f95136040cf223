"""pets_eval/protocols.py, on synthetic sequences."""

import subprocess
import sys
from pathlib import Path

import cv2
import pytest
from synthetic_data import load_astronaut

SCRIPT_PATH = Path(__file__).parents[2] / "pets_eval" / "protocols.py"


@pytest.mark.slow
def test_pets2003_protocol_selects_every_100th_frame_of_six_sequences(tmp_path):
    for name in ("A1", "A2", "B1", "B2", "D1", "D2"):
        (tmp_path / name).mkdir()
        for frame_index in (100, 150, 200):
            cv2.imwrite(str(tmp_path / name / f"image{frame_index:05}.jpg"), load_astronaut(160))
        rows = "".join(f"{frame_index},64,32,77,32\n" for frame_index in (100, 150, 200))
        (tmp_path / f"{name}.csv").write_text("frame,left_eye_x,left_eye_y,right_eye_x,right_eye_y\n" + rows)
    result = subprocess.run(
        [sys.executable, SCRIPT_PATH, "pets2003", tmp_path, "--out", tmp_path / "out"], capture_output=True, text=True
    )
    assert "| local-context | 0.5 | 100.0 |" in result.stdout, result.stderr
    assert "| object-centered | 0.25 | 0.0 |" in result.stdout, result.stderr
    assert "12 frames, 12 labels" in (tmp_path / "out" / "report.html").read_text()
