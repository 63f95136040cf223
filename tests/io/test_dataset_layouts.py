"""Complete datasets, in the directory layouts in which they are distributed."""

import json

import numpy as np
import pytest
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import lcdetect
from lcdetect import DataError, read_labels

STEMS_BY_SPLIT = {"train": ["a", "b", "c"], "val": ["d", "e"]}
BOX = [40, 20, 30, 30]


def write_files(root, files):
    """Write `files`, a mapping of relative path to content, under `root`. None writes a 200x100 noise image."""
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        if text is None:
            Image.fromarray(np.random.default_rng(0).integers(0, 256, (100, 200), np.uint8)).save(root / name)
        else:
            (root / name).write_bytes(text.encode() if isinstance(text, str) else text)
    return root


def expand_per_image(pattern, text=None):
    return {pattern.format(split=split, name=name): text for split, names in STEMS_BY_SPLIT.items() for name in names}


def expand_per_split(pattern, format_text):
    return {pattern.format(split=split): format_text(names) for split, names in STEMS_BY_SPLIT.items()}


def format_coco(names):
    images = [{"id": ord(name), "file_name": f"{name}.jpg"} for name in names]
    objects = [{"image_id": ord(name), "category_id": 3, "bbox": BOX} for name in names]
    return json.dumps({"images": images, "annotations": objects, "categories": [{"id": 3, "name": "face"}]})


YOLO_ROW = "0 0.275 0.35 0.15 0.3\n"
VOC = "<annotation><object><name>face</name><bndbox><xmin>41</xmin><ymin>21</ymin><xmax>70</xmax><ymax>50</ymax>"
VOC += "</bndbox></object></annotation>"
DATASETS = {
    "yolo": expand_per_image("images/{split}/{name}.jpg")
    | expand_per_image("labels/{split}/{name}.txt", YOLO_ROW)
    | {"data.yaml": "path: /gone\ntrain: images/train\nval: images/val\nnames: {0: face}"},
    "exported": expand_per_image("{split}/images/{name}.jpg")
    | expand_per_image("{split}/labels/{name}.txt", YOLO_ROW)
    | {"data.yaml": "train: ../train/images\nval: ../val/images\nnames: [face]"},
    "coco": expand_per_image("{split}2017/{name}.jpg")
    | expand_per_split("annotations/instances_{split}2017.json", format_coco)
    | expand_per_split("annotations/captions_{split}2017.json", format_coco),
    "voc": expand_per_image("JPEGImages/{name}.jpg")
    | expand_per_image("Annotations/{name}.xml", VOC)
    | expand_per_split("ImageSets/Main/{split}.txt", "\n".join),
    "wider": expand_per_image("WIDER_{split}/images/0--Parade/{name}.jpg")
    | expand_per_split(
        "wider_face_split/wider_face_{split}_bbx_gt.txt",
        lambda names: "".join(f"0--Parade/{name}.jpg\n1\n40 20 30 30 0 0 0 0 0 0\n" for name in names),
    ),
}


def verify_and_get_stems(images):
    for image in images:
        assert image.boxes.round(6).tolist() == [BOX]
        assert image.path.is_file()
    return [image.path.stem for image in images]


@pytest.mark.parametrize(
    ("name", "path"),
    [
        *((name, ".") for name in DATASETS),
        ("yolo", "data.yaml"),
        ("exported", "data.yaml"),
        ("coco", "annotations"),
        ("wider", "wider_face_split"),
    ],
)
def test_training_and_evaluation_select_their_default_splits(tmp_path, name, path):
    labels = write_files(tmp_path, DATASETS[name]) / path
    assert verify_and_get_stems(read_labels(labels, split="train")) == STEMS_BY_SPLIT["train"]
    assert "split train" in lcdetect.check_data(labels)
    assert "3 labels in 3 images" in lcdetect.check_data(labels)
    evaluation = lcdetect.evaluate(labels, lambda image: ([BOX], [1]))
    assert verify_and_get_stems(evaluation.ground_truth) == STEMS_BY_SPLIT["val"]
    assert "split val" in evaluation.notes[0]
    with pytest.raises(DataError, match="no test split; its splits are: train, val"):
        read_labels(labels, split="test")


@pytest.mark.parametrize(
    ("name", "path"),
    [
        ("yolo", "images/val"),
        ("yolo", "labels/val"),
        ("exported", "val/images"),
        ("coco", "val2017"),
        ("coco", "annotations/instances_val2017.json"),
        ("voc", "ImageSets/Main/val.txt"),
        ("wider", "WIDER_val"),
        ("wider", "WIDER_val/images"),
        ("wider", "wider_face_split/wider_face_val_bbx_gt.txt"),
    ],
)
def test_any_path_of_a_split_resolves_to_its_labels(tmp_path, name, path):
    labels = write_files(tmp_path, DATASETS[name]) / path
    assert verify_and_get_stems(read_labels(labels)) == STEMS_BY_SPLIT["val"]
    assert "2 labels in 2 images" in lcdetect.check_data(labels)


def test_labeled_images_are_not_treated_as_crops(tmp_path):
    assert "labels in" in lcdetect.check_data(write_files(tmp_path / "voc", DATASETS["voc"]) / "JPEGImages")
    crops = write_files(tmp_path / "crops", expand_per_image("{name}.jpg"))
    assert "5 images are crops" in lcdetect.check_data(crops, crops)
    for name, text in [("a.txt", "face at the top left"), ("all.json", '{"a.jpg": {"regions": []}}')]:
        with pytest.raises(DataError, match=f"{name}:1: looks like labels"):
            lcdetect.check_data(write_files(tmp_path / name, expand_per_image("{name}.jpg") | {name: text}), crops)


def test_corrupt_label_file_is_rejected_and_empty_file_has_no_boxes(tmp_path):
    directory = write_files(tmp_path, DATASETS["yolo"] | {"labels/train/b.txt": ""}) / "labels/train"
    assert [len(image.boxes) for image in read_labels(directory)] == [1, 0, 1]
    for text in ("zero, about half", YOLO_ROW.encode("utf-16")):
        with pytest.raises(DataError, match=r"b\.txt"):
            read_labels(write_files(directory, {"b.txt": text}))


def test_same_file_name_in_other_directory_does_not_match(tmp_path, monkeypatch):
    monkeypatch.chdir(write_files(tmp_path, {"cam1/1.jpg": None, "cam2/1.jpg": None}))
    rows = "image,x,y,w,h,score\ncam1/1.jpg,40,20,30,30,0.5\ncam2/1.jpg,1,1,9,9,0.9\n"
    write_files(tmp_path, {"l.csv": "image,x,y,w,h\ncam1/1.jpg,40,20,30,30\n", "p.csv": rows})
    assert lcdetect.evaluate("l.csv", predictions="p.csv").table[0]["AP"] == 1
    (tmp_path / "cam1/1.jpg").unlink()
    for labels in ("p.csv", "l.csv"):
        with pytest.raises(DataError, match=r"no image cam1/1\.jpg"):
            read_labels(labels)


@pytest.mark.parametrize("unrelated_name", ["mask.jpg", "a_mask2.jpg"])
def test_unrelated_image_does_not_shift_frame_indices(tmp_path, unrelated_name):
    files = {f"f{index:04}.jpg": None for index in range(100, 104)} | {unrelated_name: None}
    for frame in (102, 2):
        (image,) = read_labels(write_files(tmp_path, files | {"l.csv": f"frame,x,y,w,h\n{frame},1,1,9,9\n"}) / "l.csv")
        assert image.path.name == "f0102.jpg"


def test_two_image_sequences_require_frames_pattern(tmp_path):
    files = dict.fromkeys(["f0.jpg", "f1.jpg", "a_mask1.jpg", "a_mask2.jpg"]) | {"l.csv": "frame,x,y,w,h\n1,1,1,9,9\n"}
    with pytest.raises(DataError, match=r"different image sequences.*--frames"):
        read_labels(write_files(tmp_path, files) / "l.csv")
    (image,) = read_labels(tmp_path / "l.csv", tmp_path / "f%d.jpg")
    assert image.path.name == "f1.jpg"


@pytest.mark.parametrize(("setting", "width"), [("kpt_shape: [3, 2]", 40), ("task: segment", 70)])
def test_ambiguous_yolo_rows_require_dataset_config(tmp_path, setting, width):
    rows = "0 .5 .5 .2 .2 .45 .45 .55 .45 .5 .55\n0 .5 .5 .2 .2 .9 .9 .8 .8 .7 .9\n"
    write_files(tmp_path, {"a.jpg": None, "a.txt": rows, "classes.txt": "face\n"})
    with pytest.raises(DataError, match=r"a\.txt:1 looks like a box with landmarks, and .*a\.txt:2 like a polygon"):
        read_labels(tmp_path)
    (tmp_path / "data.yaml").write_text(f"names: [face]\n{setting}\n")
    assert read_labels(tmp_path)[0].boxes[0, 2] == pytest.approx(width)


def test_unlabeled_frames_and_images_are_skipped(tmp_path):
    write_files(tmp_path, {f"{index}.jpg": None for index in range(9)})

    def count_evaluated_images(column, indices, **options):
        rows = "".join(f"{index}{'.jpg' * (column == 'image')},40,20,30,30\n" for index in indices)
        labels = write_files(tmp_path, {"l.csv": f"{column},x,y,w,h\n{rows}"}) / "l.csv"
        return len(lcdetect.evaluate(labels, lambda image: ([BOX], [1]), **options).ground_truth)

    for column in ("image", "frame"):
        assert [count_evaluated_images(column, indices) for indices in ([0, 1, 8], [0, 1, 2, 3, 4, 5, 6, 8])] == [3, 8]
        assert count_evaluated_images(column, [0, 1, 8], unlisted="empty") == 9


def test_mot_sequences_count_pedestrians_and_ignore_their_distractors(tmp_path):
    rows = "1,1,41,21,30,30,1,1,1\n1,2,101,21,30,30,0,7,1\n1,3,151,21,30,30,0,3,1\n"
    for name in ("MOT17-02", "MOT17-04"):
        write_files(tmp_path / "train" / name, {"gt/gt.txt": rows, "det/det.txt": rows, "img1/000001.jpg": None})
    for classes in ([], ["1"], ["pedestrian"]):
        images = read_labels(tmp_path, classes=classes)
        assert [image.path.parts[-3] for image in images] == ["MOT17-02", "MOT17-04"]
        assert images[0].boxes.tolist() == [BOX, [100, 20, 30, 30]]
        assert images[0].ignore.tolist() == [False, True]


def test_other_classes_are_skipped_and_scored_ground_truth_is_reported(tmp_path):
    rows = "image,x,y,w,h,score,class\na.jpg,40,20,30,30,0.5,Face\na.jpg,1,1,9,9,0.9,car\na.jpg,1,1,0,9,0.9,face\n"
    write_files(tmp_path, {"a.jpg": None, "p.csv": rows})
    evaluation = lcdetect.evaluate(tmp_path / "p.csv", predictions=tmp_path / "p.csv", classes=["face"])
    assert evaluation.table[0]["AP"] == 1
    assert "look like a detector's predictions" in evaluation.notes[0]


def test_coco_results_and_crowds_score_as_in_cocoeval(tmp_path):
    rng = np.random.default_rng(1)
    annotations, results = [], []
    for image_id in range(20):
        annotations.append({"image_id": image_id, "category_id": 3, "bbox": [0, 0, 200, 90], "iscrowd": 1.0})
        for column in range(6):
            box = [60 * column, int(rng.integers(200)), 40, 40]
            annotations.append({"image_id": image_id, "category_id": 3 if column else 5, "bbox": box, "iscrowd": 0})
            for base_box in (box, [*rng.integers(0, 300, 2), 40, 40]):
                jittered_box = (base_box + rng.normal(0, 4, 4)).tolist()
                results.append(
                    {
                        "image_id": image_id,
                        "category_id": annotations[-1]["category_id"],
                        "bbox": jittered_box,
                        "score": rng.random(),
                    }
                )
    ground_truth = {
        "info": {},
        "images": [{"id": image_id, "file_name": f"x{image_id}.jpg"} for image_id in range(20)],
        "annotations": [annotation | {"id": index, "area": 1600} for index, annotation in enumerate(annotations, 1)],
        "categories": [{"id": 3, "name": "face"}, {"id": 5, "name": "car"}],
    }
    write_files(tmp_path, {"truth.json": json.dumps(ground_truth), "found.json": json.dumps(results)})
    labels = COCO(tmp_path / "truth.json")
    coco_eval = COCOeval(labels, labels.loadRes(results), "bbox")
    coco_eval.params.catIds = [3]
    coco_eval.params.recThrs = np.linspace(0, 1, 10_001)
    for step in (coco_eval.evaluate, coco_eval.accumulate, coco_eval.summarize):
        step()
    (row,) = lcdetect.evaluate(tmp_path / "truth.json", predictions=tmp_path / "found.json", classes="face").table
    assert row["AP"] == pytest.approx(coco_eval.stats[1], abs=1e-3)
    assert 0.2 < row["AP"] < 0.9


def test_evaluation_prefers_test_split_if_trainval_exists(tmp_path):
    write_files(tmp_path, DATASETS["voc"] | {"ImageSets/Main/trainval.txt": "a\nd", "ImageSets/Main/test.txt": "c"})
    assert verify_and_get_stems(lcdetect.evaluate(tmp_path, lambda image: ([BOX], [1])).ground_truth) == ["c"]
