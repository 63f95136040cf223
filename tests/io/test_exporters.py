"""Labels as each labeling tool exports them, including optional fields and unannotated frames."""

import json
import re

import numpy as np
import pytest
from synthetic_data import write_video
from test_dataset_layouts import BOX, YOLO_ROW, expand_per_image, verify_and_get_stems, write_files

import lcdetect
from lcdetect import DataError, UsageError, read_labels

CVAT_BOX = 'xtl="40" ytl="20" xbr="70" ybr="50"'


def detect_fixed_box(image):
    return [BOX], [1]


def get_evaluation_notes(labels, **options):
    return " ".join(lcdetect.evaluate(labels, detect_fixed_box, **options).notes)


@pytest.fixture
def video(tmp_path):
    return write_video(tmp_path / "v.avi", [np.zeros((100, 200, 3), np.uint8)] * 20)


def format_cvat_task(frames, start, stop, frame_filter="", task_tag="task", size=(200, 100)):
    boxes = "".join(f'<box frame="{frame}" outside="0" {CVAT_BOX}/>' for frame in frames)
    task = (
        f"<start_frame>{start}</start_frame><stop_frame>{stop}</stop_frame><frame_filter>{frame_filter}</frame_filter>"
    )
    original_size = f"<original_size><width>{size[0]}</width><height>{size[1]}</height></original_size>"
    meta = f"<{task_tag}>{task}</{task_tag}>{original_size}"
    track = f'<track id="0" label="face">{boxes}<box frame="{stop + 1}" outside="1" {CVAT_BOX}/></track>'
    return f"<annotations><meta>{meta}</meta>{track * bool(frames)}</annotations>"


@pytest.mark.parametrize(
    ("task", "frames"),
    [
        (([5, 10], 0, 15, "step=5"), [0, 5, 10, 15]),
        (([11], 10, 13), [10, 11, 12, 13]),
        (([9], 3, 11, "step=3", "job"), [3, 6, 9]),
        (([18], 17, 21), [17, 18, 19]),  # CVAT may count more frames than can be decoded.
        (([], 4, 5), [4, 5]),
    ],
)
def test_cvat_task_covers_only_its_frame_range(tmp_path, video, task, frames):
    images = read_labels(write_files(tmp_path, {"l.xml": format_cvat_task(*task)}) / "l.xml")
    assert [image.frame for image in images] == frames
    assert [image.frame for image in images if len(image.boxes)] == task[0]


def test_cvat_task_matches_exported_frames_and_resized_video(tmp_path, video):
    write_files(tmp_path, {"l.xml": format_cvat_task([10], 5, 15, "step=5", size=(400, 200))})
    assert read_labels(tmp_path / "l.xml")[1].boxes.tolist() == [[20, 10, 15, 15]]
    assert "17 other frames are unlabeled" in get_evaluation_notes(tmp_path / "l.xml")
    write_files(tmp_path, {f"images/frame_{frame:06}.PNG": None for frame in (5, 10, 15)})
    assert [image.path.stem for image in read_labels(tmp_path / "l.xml", tmp_path / "images") if len(image.boxes)] == [
        "frame_000010"
    ]


def test_cvat_project_subsets_are_splits_and_multiple_videos_are_rejected(tmp_path):
    images = (f'<image name="a.jpg" subset="{subset}"><box {CVAT_BOX}/></image>' for subset in ("Train", "Validation"))
    files = {"images/Train/a.jpg": None, "images/Validation/a.jpg": None}
    write_files(tmp_path, files | {"annotations.xml": f"<annotations>{''.join(images)}</annotations>"})
    (image,) = lcdetect.evaluate(tmp_path, detect_fixed_box).ground_truth
    assert image.path.parent.name == "Validation"
    assert "1 outside the val split" in get_evaluation_notes(tmp_path)
    for input_path in (tmp_path, tmp_path / "annotations.xml"):
        assert [image.path.parent.name for image in read_labels(input_path, split="train")] == ["Train"]
        with pytest.raises(DataError, match="no test split"):
            read_labels(input_path, split="test")
    project = "<annotations><meta><project><tasks><task/><task/></tasks></project></meta><track/></annotations>"
    with pytest.raises(DataError, match="export each task alone"):
        read_labels(write_files(tmp_path, {"annotations.xml": project}))


def format_voc(corners, metadata="", name="face"):
    box = "".join(
        f"<{tag}>{value}</{tag}>" for tag, value in zip(("xmin", "ymin", "xmax", "ymax"), corners, strict=True)
    )
    return f"<annotation>{metadata}<object><name>{name}</name><bndbox>{box}</bndbox></object></annotation>"


def format_coco(name="a.jpg", **fields):
    objects = [{"id": 1, "image_id": 1, "category_id": 1, "bbox": BOX} | fields]
    images = [{"id": 1, "file_name": name, "width": 200, "height": 100}]
    return json.dumps({"images": images, "annotations": objects, "categories": [{"id": 1, "name": "face"}]})


FRAME_EXPORTS = {
    "l.xml": f'<annotations><image name="frame_000007" id="7"><box {CVAT_BOX}/></image></annotations>',
    "l.json": format_coco("frame_000007.png"),
    "Annotations/frame_000007.xml": format_voc((41, 21, 70, 50)),
    "obj_train_data/frame_000007.txt": YOLO_ROW,
}


@pytest.mark.parametrize("name", FRAME_EXPORTS)
def test_cvat_image_exports_resolve_to_video_frames(tmp_path, video, name):
    labels = write_files(tmp_path / "export", {name: FRAME_EXPORTS[name]})
    (image,) = read_labels(labels, frames=video)
    assert image.path == video
    assert image.frame == 7
    assert image.boxes.round(6).tolist() == [BOX]


PASCAL_TEXT = 'Image filename : "Set/Train/pos/a.jpg"\nImage size (X x Y x C) : 200 x 100 x 3\nDatabase : "Rh\xf4ne"\n'
PASCAL_BOX = 'Bounding box for object 1 "PASperson" (Xmin, Ymin) - (Xmax, Ymax) : ({}, {}) - ({}, {})\r\n'
CVAT_SOURCE = "<source><annotation>Unknown</annotation><image>Unknown</image></source>"
POLYGON = "".join(f"<pt><x>{x}</x><y>{y}</y></pt>" for x, y in [(40, 20), (70, 30), (50, 50)])
SINGLE_IMAGE_EXPORTS = {
    "makesense": ("a.xml", format_voc((40, 20, 70, 50), "<source><database>Unspecified</database></source>")),
    "Label Studio": ("a.xml", format_voc((40, 20, 70, 50), "<owner><name>Label Studio</name></owner>")),
    "CVAT": ("a.xml", format_voc((40.0, 20.0, 70.0, 50.0), CVAT_SOURCE)),
    "Roboflow": ("a.xml", format_voc((41, 21, 71, 51), "<source><database>roboflow.com</database></source>")),
    "labelImg": ("a.xml", format_voc((41, 21, 70, 50), "<source><database>Unknown</database></source><segmented/>")),
    "polygon": ("a.xml", f"<annotation><objects><object><polygon>{POLYGON}</polygon></object></objects></annotation>"),
    "Penn-Fudan": ("a.txt", (PASCAL_TEXT + PASCAL_BOX.format(41, 21, 70, 50)).encode("latin-1")),
    "INRIA": ("a.txt", f"# Top left pixel co-ordinates : (0, 0)\n{PASCAL_TEXT}{PASCAL_BOX.format(40, 20, 69, 49)}"),
    "corners from 0": ("l.csv", "image_name,width,height,x0,y0,x1,y1\na.jpg,200,100,40,20,70,50"),
    "centers": ("l.csv", "image,x_center,y_center,width,height\na.jpg,55,35,30,30"),
    "centers in parentheses": ("l.csv", "image,x (centre),y (centre),w (px),h (px)\na.jpg,55,35,30,30"),
    "redundant centers": ("l.csv", "image,x,y,w,h,cx,cy\na.jpg,40,20,30,30,55,35"),
    "no bbox": ("l.json", format_coco(bbox=[], segmentation=[[40, 20, 70, 30, 50, 50]])),
    "pandas": ("l.json", format_coco(image_id=1.0, category_id=1.0, iscrowd=None)),
    "CVAT mask": ("l.json", format_coco(iscrowd=1, segmentation={"counts": []}, attributes={"occluded": False})),
    "track id": ("a.txt", YOLO_ROW.strip() + " 37"),
    "one landmark": ("a.txt", YOLO_ROW.strip() + " 0.27 0.35 2"),
    "rotated, with an id": ("a.txt", "0 0.2 0.2 0.35 0.2 0.35 0.5 0.2 0.5 12"),
    "exponents": ("a.txt", "0 2.75e-1 3.5e-1 1.5e-1 3e-1 9e-1"),
    "resized": ("l.csv", "label_name,bbox_x,bbox_y,bbox_width,bbox_height,image_name,image_width,image_height\n"
                "face,80,40,60,60,a.jpg,400,200"),
    "image data first": ("a.json", json.dumps({"imageData": "A" * 70_000, "imagePath": "a.jpg",
                                            "shapes": [{"points": [[40, 20], [70, 50]]}]})),
}  # fmt: skip


@pytest.mark.parametrize("tool", SINGLE_IMAGE_EXPORTS)
def test_every_tool_convention_gives_same_box(tmp_path, tool):
    name, content = SINGLE_IMAGE_EXPORTS[tool]
    (image,) = read_labels(write_files(tmp_path, {"a.jpg": None, name: content}))
    assert verify_and_get_stems([image]) == ["a"]
    assert not image.ignore.any()


def test_zero_based_voc_is_detected_and_reported(tmp_path):
    write_files(tmp_path, {"a.jpg": None, "a.xml": format_voc((0, 5, 8, 13))})
    assert read_labels(tmp_path)[0].boxes.tolist() == [[0, 5, 8, 8]]
    assert "count pixels from 0" in get_evaluation_notes(tmp_path)


def test_cvat_rotated_box_is_equal_in_coco_and_xml(tmp_path):
    xml = '<annotations><image name="a.jpg">{}</image></annotations>'
    xml = xml.format('<box xtl="40" ytl="20" xbr="80" ybr="40" rotation="90"/>')
    write_files(
        tmp_path,
        {"a.jpg": None, "l.xml": xml, "l.json": format_coco(bbox=[40, 20, 40, 20], attributes={"rotation": 90})},
    )
    assert [read_labels(tmp_path / name)[0].boxes.round().tolist() for name in ("l.xml", "l.json")] == [
        [[50, 10, 20, 40]]
    ] * 2


@pytest.mark.parametrize(
    "name",
    ["my%20photo", "0a1b2c3d-my_photo", "0a1b2c3d__my%20photo"],
)
def test_label_studio_names_resolve_to_original_images(tmp_path, name):
    notes = json.dumps({"categories": [{"id": 7, "name": "face"}]})
    yolo = {f"labels/{name}.txt": "7" + YOLO_ROW[1:], "classes.txt": "face\n", "notes.json": notes}
    write_files(tmp_path, {"images/my photo.jpg": None} | yolo)
    assert verify_and_get_stems(read_labels(tmp_path, classes="face")) == ["my photo"]
    for url in (f"/data/upload/3/{name}.jpg", f"/data/local-files/?d=shots/{name}.jpg", f"s3://b/{name}.jpg?k=1"):
        assert verify_and_get_stems(
            read_labels(write_files(tmp_path, {"result.json": format_coco(url)}) / "result.json")
        ) == ["my photo"]


DARKNET = (
    expand_per_image("obj/{name}.jpg")
    | expand_per_image("obj/{name}.txt", YOLO_ROW)
    | {"obj/empty.jpg": None, "cars.names": "car\n"}
)
DARKNET |= {
    "train.txt": "data/obj/a.jpg\n/content/obj/b.jpg\nobj\\c.jpg\n",
    "valid.txt": "obj/d.jpg\nobj/e.jpg\nobj/empty.jpg",
}


@pytest.mark.parametrize(
    ("extra_files", "input_path"),
    [
        ({}, "."),
        (
            {"cars.data": "classes= 1\ntrain = data/train.txt\nvalid = data/valid.txt\nnames = data/cars.names"},
            "cars.data",
        ),
        ({"cars.yaml": "train: train.txt\nvalidation: valid.txt\nnames: [car]"}, "."),
    ],
)
def test_darknet_image_lists_and_class_names_are_read(tmp_path, extra_files, input_path):
    labels = write_files(tmp_path, DARKNET | extra_files) / input_path
    assert verify_and_get_stems(read_labels(labels, classes="car", split="train")) == ["a", "b", "c"]
    assert verify_and_get_stems(read_labels(tmp_path / "train.txt", classes="car")) == ["a", "b", "c"]
    assert [image.path.stem for image in lcdetect.evaluate(labels, detect_fixed_box).ground_truth] == [
        "d",
        "e",
        "empty",
    ]


def test_config_with_only_class_count_is_accepted(tmp_path):
    files = expand_per_image("images/{split}/{name}.jpg") | expand_per_image("labels/{split}/{name}.txt", YOLO_ROW)
    write_files(tmp_path, files | {"data.yaml": "train: images/train\nval: images/val\nnc: 1"})
    assert all(
        verify_and_get_stems(read_labels(tmp_path / name, split="val")) == ["d", "e"]
        for name in ("data.yaml", "labels")
    )


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("via.csv", 'filename,region_shape_attributes\nc.jpg,"{""x"":9,""y"":3}"', "VIA's CSV"),
        ("via.json", '{"c.jpg12": {"filename": "c.jpg", "regions": [{"shape_attributes": {}}]}}', "VIA's"),
        ("bare.csv", "face,90,33,41,53,c.jpg,256,256", "no header"),
        ("by-stem.tsv", "c\t90\t33\t41\t53", "no header"),
        ("p.json", '[{"data": {"image": "/d/c.jpg"}, "result": [{"original_width": 9}]}]', "Label Studio"),
        ("ml.json", '[{"image": "c.jpg", "annotations": [{"coordinates": {}}]}]', "CreateML"),
        ("_annotations.txt", "c.jpg 1,2,30,40,0 5,6,70,80,0", "not .*in CSV"),
        ("boxes.xlsx", b"PK\3\4\xff", "spreadsheet"),
    ],
)
def test_unsupported_formats_are_rejected_by_name(tmp_path, name, text, cause):
    write_files(tmp_path, expand_per_image("{name}.jpg") | {name: text})
    for input_path in (tmp_path, tmp_path / name):
        with pytest.raises(DataError, match=f"{name}:1: .*{cause}"):
            lcdetect.check_data(input_path, tmp_path)


def test_image_lists_and_predictions_next_to_crops_are_not_labels(tmp_path):
    others = {"all.txt": "a.jpg\nb.jpg\n", "found.csv": "image,x,y,w,h,score\na.jpg,1,1,9,9,0.5\n"}
    assert "5 images are crops" in lcdetect.check_data(
        write_files(tmp_path, expand_per_image("{name}.jpg") | others), tmp_path
    )


def test_duplicate_boxes_are_dropped_unless_track_ids_differ(tmp_path, video):
    write_files(tmp_path, {"set/a.jpg": None, "set/a.txt": YOLO_ROW * 3})
    evaluation = lcdetect.evaluate(tmp_path / "set", detect_fixed_box)
    assert evaluation.table[0]["AP"] == 1
    assert "2 repeated" in evaluation.notes[0]
    write_files(tmp_path, {"gt.txt": "1,1,9,9,9,9\n1,2,9,9,9,9\n1,2,9,9,9,9\n"})
    assert read_labels(tmp_path / "gt.txt", video)[0].attributes["id"].tolist() == [1, 2]


def test_data_report_accounts_for_every_label(tmp_path):
    rng = np.random.default_rng(0)
    class_names = ["common"] * 12 + ["rare", "other"]
    rows = [
        f"{n}.jpg,{rng.integers(150)},{rng.random() * 50:.2f},40,40,{class_name},0"
        for n in range(12)
        for class_name in class_names
    ]
    rows += [rows[0], "0.jpg,1,1,0,9,rare,0", "0.jpg,1,1,30,30,rare,1"]
    write_files(
        tmp_path, {f"{n}.jpg": None for n in range(12)} | {"l.csv": "\n".join(["image,x,y,w,h,class,ignore", *rows])}
    )
    options = {"classes": ["common", "rare"], "window": "object", "max_per_photo": 10, "frame_range": (0, 11)}
    report = lcdetect.check_data(tmp_path, **options)
    categories = r"objects|more are|of other|of zero|repeated|labels (?:are|under)|beyond|of common"
    assert sum(map(int, re.findall(rf"(\d+) (?:{categories})", report))) == len(rows)


def test_tall_boxes_use_body_matching_only_on_request(tmp_path):
    write_files(tmp_path, {"a.jpg": None, "l.csv": "image,x,y,w,h\na.jpg,40,10,40,80\n"})

    def compute_ap(box, **options):
        return lcdetect.evaluate(tmp_path / "l.csv", lambda image: ([box], [1]), **options).table[0]["AP"]

    wide_box, head_box = [38, 20, 44, 60], [54, 10, 12, 12]
    assert compute_ap(wide_box) == compute_ap(wide_box, match="face") == compute_ap(wide_box, match="overlap") == 1
    assert compute_ap(head_box, match="body") == 1
    assert compute_ap(head_box, match="face") == 0
    with pytest.raises(UsageError, match="use --match body"):
        compute_ap(head_box)


def test_experiment_passes_frames_only_to_positives_without_images(tmp_path, monkeypatch):
    table = "image,x,y,w,h\na.jpg,40,20,30,30\n"
    write_files(tmp_path, {"far/shots/a.jpg": None, "labels/of/l.csv": table, "own/a.jpg": None, "own/l.csv": table})
    frames_arguments = []

    def train(positives, negatives, **options):
        frames_arguments.append(options.get("frames"))
        return lcdetect.load_model("local-context")

    monkeypatch.setitem(lcdetect.experiment.__globals__, "train", train)
    ground_truth, frames = tmp_path / "labels/of/l.csv", tmp_path / "far/shots"
    for positives in (ground_truth, tmp_path / "own/l.csv"):
        lcdetect.experiment(ground_truth, positives, frames=frames, scales=[1])
    assert frames_arguments == [frames, frames, None, None]


@pytest.mark.parametrize("name", ["no", "010", "1.10", "null"])
def test_yaml_class_names_are_read_verbatim(tmp_path, name):
    write_files(tmp_path, {"a.jpg": None, "a.txt": YOLO_ROW, "data.yaml": f"names: [{name}]\ntrain: .\ntest: null"})
    assert read_labels(tmp_path)[0].classes.tolist() == [name]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("l.csv", "image,x1,y1,x2,y2,x3,y3,x4,y4\na.jpg,40,20,70,22,70,50,40,48", "l.csv:1: .* polygon"),
        ("a.txt", f"{PASCAL_TEXT}Objects with ground truth : 2\n{PASCAL_BOX.format(1, 1, 9, 9)}", "a.txt:4: states 2"),
    ],
)
def test_partially_readable_labels_are_rejected(tmp_path, name, content, cause):
    with pytest.raises(DataError, match=cause):
        read_labels(write_files(tmp_path, {"a.jpg": None, name: content}))
