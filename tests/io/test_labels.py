"""Every label format gives the same boxes, and invalid labels give errors with file, line and cause."""

import json

import numpy as np
import pytest
from fuzzing import generate_mutations
from PIL import Image
from synthetic_data import generate_walking_frames, write_images, write_video

from lcdetect import DataError
from lcdetect.io.labels.reading import read_labels

# Three 200x100 images: two boxes, none, one.
BOXES = [[[10, 20, 30, 40], [100.5, 10, 50, 25]], [], [[0, 0, 20, 10]]]


def format_voc(name, boxes, size=(200, 100), label="head"):
    objects = "".join(
        f"<object><name>{label}</name><bndbox><xmin>{x + 1}</xmin><ymin>{y + 1}</ymin><xmax>{x + w}</xmax>"
        f"<ymax>{y + h}</ymax></bndbox></object>\n"
        for x, y, w, h in boxes
    )
    shape = f"<size><width>{size[0]}</width><height>{size[1]}</height></size>"
    return f"<annotation>\n<filename>{name}</filename>{shape}\n{objects}</annotation>"


def format_rows(formatter):
    return "".join(formatter(n, *box) + "\n" for n, boxes in enumerate(BOXES) for box in boxes)


def format_label_files(name, formatter):
    return {name.format(n): "".join(formatter(*box) + "\n" for box in boxes) for n, boxes in enumerate(BOXES)}


def format_cvml_frame(index, boxes):
    objects = "".join(
        f'<object><box h="{h}" w="{w}" xc="{x + w / 2}" yc="{y + h / 2}"/></object>' for x, y, w, h in boxes
    )
    return f'<frame number="{index}"><objectlist>{objects}</objectlist></frame>\n'


def format_labelme(name, boxes):
    shapes = [{"label": "head", "points": [[x + w, y], [x, y + h]], "shape_type": "rectangle"} for x, y, w, h in boxes]
    shapes.append({"label": "nose", "points": [[5, 5]], "shape_type": "point"})
    return json.dumps({"shapes": shapes, "imagePath": name, "imageWidth": 200, "imageHeight": 100}, indent=1)


def format_image_elements(start, formatter):
    return "".join(f"{start.format(n)}\n{''.join(formatter(*box) for box in BOXES[n])}</image>\n" for n in range(3))


def format_cvat_box(x, y, w, h, extra='label="head"'):
    return f'<box {extra} xtl="{x}" ytl="{y}" xbr="{x + w}" ybr="{y + h}"/>\n'


def format_landmark_files(formatter):
    def row(x, y, w, h):
        offsets = [(0.3, 0.4), (0.7, 0.4), (0.5, 0.6), (0.35, 0.8), (0.65, 0.8)]
        points = " ".join(formatter.format((x + u * w) / 200, (y + v * h) / 100) for u, v in offsets)
        return f"0 {(x + w / 2) / 200} {(y + h / 2) / 100} {w / 200} {h / 100} {points}"

    return format_label_files("labels/{}.txt", row)


def format_polygon_row(x, y, w, h):
    offsets = [(0, 0.5), (0.2, 0), (0.7, 0), (1, 0.4), (0.9, 0.9), (0.5, 1), (0.1, 0.9)]
    return "0 " + " ".join(f"{(x + u * w) / 200} {(y + v * h) / 100}" for u, v in offsets)


CVAT_IMAGES = format_image_elements('<image name="{}.png" width="200" height="100">', format_cvat_box)
CVAT_TRACK = format_rows(lambda n, *box: format_cvat_box(*box, f'frame="{n}" outside="0"')) + format_cvat_box(
    1, 1, 9, 9, 'frame="1" outside="1"'
)
DLIB_IMAGES = format_image_elements(
    "<image file='images/{}.png'>", lambda x, y, w, h: f"<box top='{y}' left='{x}' width='{w}' height='{h}'/>"
)
COCO = {
    "images": [{"id": n + 7, "file_name": f"C:\\data\\{n}.png", "width": 200, "height": 100} for n in range(3)],
    "annotations": [{"image_id": n + 7, "bbox": box, "category_id": 1} for n in range(3) for box in BOXES[n]],
    "categories": [{"id": 1, "name": "head"}],
}
TABLE = "image,x,y,w,h\n0.png,10,20,30,40\n0.png,100.5,10,50,25\n1.png,,,,\n2.png,0,0,20,10\n"
FORMATS = {
    "csv": {"l.csv": TABLE},
    "corners": {"l.csv": "filename,width,height,class,xmin,ymin,xmax,ymax\n0.png,200,100,a,10,20,40,60\n"
                "0.png,200,100,a,150.5,35,100.5,10\n1.png\n2.png,200,100,a,0,0,20,10\n"},
    "coco": {"l.json": json.dumps(COCO, indent=1)},
    "voc": {f"Annotations/{n}.xml": format_voc("stale.jpg", boxes) for n, boxes in enumerate(BOXES)},
    "yolo": format_label_files(
        "labels/{}.txt", lambda x, y, w, h: f"0 {(x + w / 2) / 200} {(y + h / 2) / 100} {w / 200} {h / 100}"
    ),
    "yolo-landmarks": format_landmark_files("{} {}"),
    "yolo-visibilities": format_landmark_files("{} {} 2"),
    "yolo-no-landmarks": format_landmark_files("-1 -1"),
    "yolo-polygons": format_label_files("labels/{}.txt", format_polygon_row),
    "labelme": {f"images/{n}.json": format_labelme(f"{n}.png", boxes) for n, boxes in enumerate(BOXES)},
    "cvat": {"l.xml": f"<annotations><version>1.1</version>\n{CVAT_IMAGES}</annotations>"},
    "cvat-video": {"l.xml": f'<annotations><track id="0" label="head">\n{CVAT_TRACK}</track></annotations>'},
    "dlib": {"l.xml": f"<dataset><name>x</name><images>\n{DLIB_IMAGES}</images></dataset>"},
    "crowd-face": format_label_files("annotation/{}.txt", lambda *box: ",".join(map(str, box))),
    "mot": {"gt.txt": format_rows(lambda n, x, y, w, h: f"{n + 1},5,{x + 1},{y + 1},{w},{h},1,1,0.8")},
    "cvml": {"l.xml": f"<dataset>\n{''.join(format_cvml_frame(*item) for item in enumerate(BOXES))}</dataset>"},
    "wider": {"l.txt": "0.png\n2\n10 20 30 40 0 0 0 0 0 0 \n100.5 10 50 25 0 0 0 0 0 0 \n"
              "1.png\n0\n0 0 0 0 0 0 0 0 0 0\n2.png\n1\n0 0 20 10 2 0 0 0 1 0\n"},
    "info": {"info.dat": "images/0.png 2 10 20 30 40 100.5 10 50 25\nimages/1.png 0\nimages/2.png 1 0 0 20 10\n"},
}  # fmt: skip
TEXT_VARIANTS = {
    "clean": lambda text: text,
    "windows": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "old-mac": lambda text: text.replace("\n", "\r"),
    "gaps": lambda text: "\n" + text.replace("\n", " \n\n"),
}


@pytest.fixture
def dataset_directory(tmp_path):
    write_images(tmp_path / "images", [np.zeros((100, 200), np.uint8)] * 3)
    return tmp_path


def write_labels(dataset_directory, files, text_variant=TEXT_VARIANTS["clean"]):
    for name, text in files.items():
        (dataset_directory / name).parent.mkdir(exist_ok=True)
        (dataset_directory / name).write_bytes(text_variant(text).encode())
    return dataset_directory / name.split("/")[0]


def assert_expected_labels(images):
    assert [image.path.name for image in images] == ["0.png", "1.png", "2.png"]
    assert [image.boxes.round(6).tolist() for image in images] == BOXES


@pytest.mark.parametrize("text_variant", TEXT_VARIANTS)
@pytest.mark.parametrize("label_format", FORMATS)
def test_every_format_and_line_ending_gives_same_labels(dataset_directory, label_format, text_variant):
    (dataset_directory / "README.txt").write_text("Exported on 3 May 2024\n\nThe set has 3 images.\n")
    path = write_labels(dataset_directory, FORMATS[label_format], TEXT_VARIANTS[text_variant])
    assert_expected_labels(read_labels(path))
    assert_expected_labels(read_labels(dataset_directory))


@pytest.mark.parametrize(
    "text",
    [
        TABLE.replace(",", ";").replace("100.5", "100,5"),
        TABLE.replace(",", "\t"),
        "sep=,\n" + TABLE,
        "My labels,,,,\n,,,,\n" + TABLE.replace("image,x,y,w,h", '"File Name", X ,Y,Width (px),HEIGHT') + ",,,,\n",
        TABLE.replace("\n", ",\n").replace("0.png", "0.PNG"),
        TABLE + "image,x,y,w,h\n2.png,5,5,0,9\n",
    ],
)
def test_spreadsheet_csv_variants_give_same_labels(dataset_directory, text):
    assert_expected_labels(read_labels(write_labels(dataset_directory, {"l.csv": text})))


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"l.csv": TABLE.replace("100.5", '"1,005"')}, r"l\.csv:3: 1,005 may have a thousands separator"),
        ({"annotation/0.txt": "1;2;3;4\n1.005;2;3;4\n"}, r"0\.txt:2: 1\.005 may have a thousands separator"),
        ({"annotation/0.txt": "#DIV/0!,2,3,4\n1,2,3,4\n"}, r"0\.txt:1: a value is '#DIV/0!'"),
        ({"gt.txt": "1,1,5,5,9,9,1,1,1\n2,1,1,100,5,9,9,1,1,1\n"}, r"gt\.txt:2: 10 numbers, where the first row has 9"),
        ({"l.csv": TABLE.replace("100.5", "100,5")}, r"l\.csv:3: 6 values under 5 columns"),
        ({"l.csv": TABLE.replace("30,40", "nan,40")}, r"l\.csv:2: w is 'nan'"),
        ({"l.csv": TABLE.replace("30,40", "-30,40")}, r"l\.csv:2: .* negative"),
        ({"l.csv": "image,x,y,w,h\n0.png,.1,.2,.3,.4\n"}, r"l\.csv:2: .* look like fractions"),
        ({"l.csv": "a,b\n1,2\n"}, r"l\.csv:1: no header"),
        ({"l.txt": "0.png\n2\n1 1 5 5\n"}, r"l\.txt:2: the count is 2, but 1 lines"),
        ({"labels/0.txt": "0 50 50 20 20\n"}, r"0\.txt:1: .* look like pixels"),
        ({"l.json": '{"images": [\n{"file_name"}]}'}, r"l\.json:2: not valid JSON"),
        ({"0.xml": format_voc("0.png", [[1, 1, 5, 5]], (300, 100))}, "image size of 300x100 pixels, but"),
        ({"0.xml": format_voc("0.png", [[1, 1, 5, 5]]).replace("<xmax>6<", "<xmax>x<")}, r"0\.xml:3: xmax is 'x'"),
    ],
)
def test_errors_name_file_line_and_cause(dataset_directory, files, cause):
    with pytest.raises(DataError, match=cause):
        read_labels(write_labels(dataset_directory, files))


def test_non_utf8_labels_are_rejected(dataset_directory):
    (dataset_directory / "l.csv").write_text(TABLE, "utf-16")
    with pytest.raises(DataError, match=r"l\.csv:1: not UTF-8"):
        read_labels(dataset_directory)


def test_multiclass_labels_require_class_selection(dataset_directory):
    path = write_labels(
        dataset_directory, {"data.yaml": "names: [Cat, dog]", "labels/0.txt": "0 .5 .5 .1 .1\n1 .1 .1 .3 .1 .3 .5\n"}
    )
    with pytest.raises(DataError, match=r"several classes: cat \(1\), dog \(1\)"):
        read_labels(path)
    with pytest.raises(DataError, match="no class bird"):
        read_labels(path, classes=["bird"])
    assert read_labels(path, classes=["Dog"])[0].boxes.round(6).tolist() == [[20, 10, 40, 40]]


def test_eye_positions_convert_to_face_box(dataset_directory):
    path = write_labels(
        dataset_directory, {"l.csv": "frame,left_eye_x,left_eye_y,right_eye_x,right_eye_y\n2,60,50,40,50\n"}
    )
    (image,) = read_labels(path, dataset_directory / "images")
    assert image.path.name == "2.png"
    assert image.boxes.tolist() == [[25, 30, 50, 50]]


def test_frames_without_rows_are_unlabeled_except_in_mot(tmp_path):
    write_video(tmp_path / "v.avi", generate_walking_frames(30))

    def read_frame_indices(*indices):
        table = "frame,x,y,w,h\n" + "".join(f"{index},1,1,9,9\n" for index in indices)
        return [image.frame for image in read_labels(write_labels(tmp_path, {"l.csv": table}))]

    assert read_frame_indices(20, 0, 5, 10) == [0, 5, 10, 20]
    assert read_frame_indices(1, 8, 27) == [1, 8, 27]
    assert len(read_labels(write_labels(tmp_path, {"gt.txt": "3,1,1,1,9,9,1,-1,-1,-1\n"}))) == 30


def test_boxes_are_rotated_if_tool_ignored_exif_orientation(tmp_path):
    exif = Image.Exif()
    exif[274] = 6
    Image.new("L", (200, 100)).save(tmp_path / "a.jpg", exif=exif)
    for size, expected in [((200, 100), [40, 10, 40, 30]), ((100, 200), [10, 20, 30, 40])]:
        assert read_labels(write_labels(tmp_path, {"a.xml": format_voc("a.jpg", [[10, 20, 30, 40]], size)}))[
            0
        ].boxes.tolist() == [expected]


@pytest.mark.parametrize("label_format", FORMATS)
def test_fuzzed_labels_give_finite_boxes_or_a_clear_error(dataset_directory, label_format):
    path, (name, text) = (
        write_labels(dataset_directory, FORMATS[label_format]),
        next(iter(FORMATS[label_format].items())),
    )
    error_count = boxes_read = 0
    for content in generate_mutations(text.encode(), 250):
        (dataset_directory / name).write_bytes(content)
        try:
            images = read_labels(path)
        except DataError as error:
            assert str(dataset_directory) in str(error)
            error_count += 1
            continue
        for image in images:
            assert np.isfinite(image.boxes).all()
            assert (image.boxes[:, 2:] > 0).all()
            boxes_read += len(image.boxes)
    assert error_count >= 50
    assert boxes_read >= 30


@pytest.mark.parametrize(
    ("name", "frame_count", "label_count"),
    [
        ("indoor", 117, 383),
        ("classroom", 150, 5780),
        ("crowd-face", 34, 10_725),
        ("pets2009/heads.csv", 159, 508),
        ("pets2009/PETS2009-S2L1.xml", 795, 4650),
    ],
)
def test_real_datasets_have_expected_counts(data_root, name, frame_count, label_count):
    images = read_labels(data_root / "data" / name)
    assert len(images) == frame_count
    assert sum((~image.ignore).sum() for image in images) == label_count
