import json

import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from synthetic_data import load_astronaut, write_images


@pytest.fixture
def photos(tmp_path):
    write_images(tmp_path / "val", [load_astronaut(96), load_astronaut(128), load_astronaut(160)])
    for path in list((tmp_path / "val").iterdir()):
        path.rename(path.with_name(f"photo{path.name}"))
    return tmp_path / "val"


def test_a_broken_picture_shifts_no_id(run_cli, photos):
    whole = json.loads(run_cli("detect", photos, "--format", "coco").stdout)
    (photos / "photo1.png").write_bytes(b"")
    assert json.loads(run_cli("detect", photos, "--format", "coco").stdout) == [r for r in whole if r["image_id"] != 2]


def test_cocoeval_takes_results_with_the_ids_of_its_ground_truth(run_cli, photos, tmp_path):
    ids = {1: 70, 2: 5, 3: 31}
    found = json.loads(run_cli("detect", photos, "--format", "coco").stdout)
    truth = {
        "info": {},
        "images": [{"id": ids[place + 1], "file_name": f"photo{place}.png"} for place in range(3)],
        "categories": [{"id": 1, "name": "car"}, {"id": 4, "name": "Face"}],
        "annotations": [
            {"id": n, "image_id": ids[row["image_id"]], "category_id": 4, "bbox": row["bbox"], "area": 99, "iscrowd": 0}
            for n, row in enumerate(found, 1)
        ],
    }
    (tmp_path / "truth.json").write_text(json.dumps(truth))
    words = ["detect", photos, "--coco-truth", tmp_path / "truth.json", "--out", tmp_path / "found.json"]
    assert "car, Face" in run_cli(*words).stderr and run_cli(*words, "--coco-class", "face").exit_code == 0
    labels = COCO(tmp_path / "truth.json")
    scoring = COCOeval(labels, labels.loadRes(str(tmp_path / "found.json")), "bbox")
    for step in (scoring.evaluate, scoring.accumulate, scoring.summarize):
        step()
    assert scoring.stats[0] == pytest.approx(1)
    (photos / "photo2.png").rename(photos / "other.png")
    assert "other.png nowhere" in run_cli(*words, "--coco-class", "face").stderr


@pytest.mark.parametrize(("parent", "flags"), [("face", ["--coco-class", "face"]), ("faces-a1b2", [])])
def test_an_empty_parent_category_is_no_choice(run_cli, photos, tmp_path, parent, flags):
    truth = {
        "images": [{"id": place, "file_name": f"photo{place}.png"} for place in range(3)],
        "categories": [
            {"id": 0, "name": parent, "supercategory": "none"},
            {"id": 1, "name": "face", "supercategory": parent},
        ],
        "annotations": [{"image_id": 0, "category_id": 1}],
    }
    (tmp_path / "truth.json").write_text(json.dumps(truth))
    run = run_cli("detect", photos, "--coco-truth", tmp_path / "truth.json", "--format", "coco", *flags)
    assert {row["category_id"] for row in json.loads(run.stdout)} == {1}
