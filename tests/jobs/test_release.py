"""Nothing that shows faces shares a folder with blurred copies."""

from pathlib import Path

import pytest
from synthetic_data import load_astronaut, write_images


@pytest.fixture(autouse=True)
def photos(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_images(tmp_path / "raw", [load_astronaut(96)])


def test_no_job_shows_faces_in_a_folder_of_copies(run_cli):
    assert run_cli("blur", "raw", "--out", "safe").exit_code == 0
    for command, option, place in [
        ("detect", "--draw", "safe"),
        ("detect", "--crops", "safe/crops"),
        ("track", "--best", "safe"),
        ("track", "--video", "safe/look.mp4"),
    ]:
        done = run_cli(command, "raw", option, place)
        assert done.exit_code == 2 and "would show faces" in done.stderr
    assert [path.name for path in Path("safe").glob("[!.]*")] == ["0.png"]
    assert (
        run_cli("blur", "raw", "--out", "safe").exit_code == run_cli("detect", "raw", "--draw", "look").exit_code == 0
    )


def test_copies_do_not_join_drawings(run_cli):
    assert run_cli("detect", "raw", "--draw", "safe/look").exit_code == 0
    done = run_cli("blur", "raw", "--out", "safe")
    assert done.exit_code == 2 and "0.boxes.jpg" in done.stderr
