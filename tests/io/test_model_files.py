"""Tests of saving, loading, exporting and validating models, and of .vec files."""

import dataclasses
import gzip
import io
import json
import re
import zipfile
from pathlib import Path

import cv2
import numpy as np
import pytest
from fuzzing import generate_mutations
from synthetic_data import create_random_cascade, create_random_refiner, create_texture, load_astronaut

import lcdetect
from lcdetect.core.sections import Section
from lcdetect.io.vec import read_vec, write_vec
from lcdetect.model.families import FeatureType
from lcdetect.model.refiner import RefinerChain

IMAGE = create_texture(np.random.default_rng(0), 40, 36)


def create_small_model(family=FeatureType.HAAR):
    cascade = create_random_cascade(
        np.random.default_rng(0), family, (14, 12), [2, 2], 3, is_cumulative=family == FeatureType.PAIR
    )
    second_look = (
        RefinerChain((create_random_refiner(np.random.default_rng(1)),), 1.0) if family == FeatureType.PAIR else None
    )
    return lcdetect.Model(cascade, face=(0.25, 0.1, 0.5, 0.5), settings={"seed": 3}, second_look=second_look)


def rewrite_archive_member(path, name, transform):
    """Replace the member `name` of the ZIP file at `path` with `transform(content)`."""
    with zipfile.ZipFile(path) as archive:
        members = {member: archive.read(member) for member in archive.namelist()}
    members[name] = transform(members[name])
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for member, content in members.items():
            archive.writestr(member, content)


def count_rejected_files(path, contents):
    """Write each of `contents` to `path`, run detection with it, and count those that raise DataError."""
    rejected_count = 0
    for content in contents:
        path.write_bytes(content)
        try:
            lcdetect.Detector(path, threads=1).detect(IMAGE, threshold=0)
        except lcdetect.DataError as error:
            assert path.name in str(error)
            rejected_count += 1
    return rejected_count


@pytest.mark.parametrize("family", [FeatureType.HAAR, FeatureType.LBP, FeatureType.PAIR])
def test_model_round_trips_regardless_of_file_suffix(tmp_path, family):
    model = create_small_model(family)
    model.save(tmp_path / "new" / "model.xml")
    loaded = lcdetect.load_model(tmp_path / "new" / "model.xml")
    assert [path.name for path in (tmp_path / "new").iterdir()] == ["model.xml"]
    assert loaded.face == model.face
    assert loaded.settings == model.settings
    assert loaded.scanning == model.scanning
    assert list(loaded.to_sections()) == list(model.to_sections())
    for section, loaded_section in zip(model.to_sections().values(), loaded.to_sections().values(), strict=True):
        assert section.values == loaded_section.values
        assert all(np.array_equal(array, loaded_section.arrays[name]) for name, array in section.arrays.items())


@pytest.mark.parametrize("name", ["local-context", "object-centered"])
@pytest.mark.parametrize("flags", [[], ["--old-format"]])
@pytest.mark.slow
def test_exported_haar_models_preserve_detections_and_match_opencv(run_cli, tmp_path, name, flags):
    assert run_cli("export", name, tmp_path / "out.xml", *flags).exit_code == 0
    before, after = (
        lcdetect.Detector(model).detect(load_astronaut(), threshold=0) for model in (name, tmp_path / "out.xml")
    )
    assert np.array_equal(before.boxes, after.boxes)
    assert np.array_equal(before.scores, after.scores)
    opencv_boxes = cv2.CascadeClassifier(str(tmp_path / "out.xml")).detectMultiScale(load_astronaut(), 1.1, 0)
    lcdetect_boxes = lcdetect.CascadeClassifier(name).detectMultiScale(load_astronaut(), 1.1, 0)
    assert len(lcdetect_boxes)
    assert sorted(lcdetect_boxes.tolist()) == sorted(opencv_boxes.tolist())


def test_export_rejects_channel_model(run_cli, tmp_path):
    run = run_cli("export", "small-face", tmp_path / "out.xml")
    assert run.exit_code == 1
    assert "only Haar and LBP" in run.stderr
    assert not list(tmp_path.iterdir())


def test_window_parameter_sets_box_offset_of_gzipped_opencv_xml(tmp_path):
    with open(cv2.data.haarcascades + "haarcascade_eye.xml", "rb") as file:
        (tmp_path / "eye").write_bytes(gzip.compress(file.read()))
    assert lcdetect.load_model(tmp_path / "eye").face == (0, 0, 1, 1)
    assert lcdetect.load_model(tmp_path / "eye", window="context").face == (0.25, 0.1, 0.5, 0.5)


@pytest.mark.parametrize("comment", [b"<!------------\n an eye\n---------->", b"<!-- M\xfcller -- see <html> -->"])
def test_invalid_xml_comments_are_ignored(tmp_path, comment):
    with open(cv2.data.haarcascades + "haarcascade_eye.xml", "rb") as file:
        (tmp_path / "eye.xml").write_bytes(file.read().replace(b"?>", b"?>" + comment, 1))
    assert lcdetect.load_model(tmp_path / "eye.xml").face == (0, 0, 1, 1)


@pytest.mark.parametrize(
    ("name", "index", "value", "cause"),
    [
        ("rects", (0, 0, 2), 2**31 - 1, "outside the 14x12 window"),
        ("rects", (0, 1, 0), -1, "outside the 14x12 window"),
        ("children", (1, 0), 1, "cyclic"),
        ("children", (0, 0), 900, "outside its tree"),
        ("children", (0, 0), -(2**31), "outside its tree"),
        ("tree_sizes", 0, 1000, "do not add up"),
        ("stage_sizes", 0, -1, "no trees"),
        ("leaves", 0, np.nan, "NaN"),
        ("kinds", 1, 9, "unknown kind"),
        ("channels", (0, 0), 3, "only channel 0"),
    ],
)
def test_invalid_cascade_arrays_are_rejected(name, index, value, cause):
    cascade = create_small_model().cascade
    array = getattr(cascade, name).copy()
    array[index] = value
    with pytest.raises(lcdetect.DataError, match=cause):
        dataclasses.replace(cascade, **{name: array})


def create_section_setter(name, section):
    """Return a header transform that sets the section `name` and marks the file as written by release 9.1."""

    def transform(text):
        header = json.loads(text) | {"release": "9.1"}
        header["sections"][name] = section
        return json.dumps(header)

    return transform


def test_unknown_section_is_preserved_if_optional_and_rejected_if_required(tmp_path):
    path = tmp_path / "model"
    notes = Section({"by": "someone"}, {"marks": np.arange(3)}, required=False)
    dataclasses.replace(create_small_model(), unknown_sections={"notes": notes}).save(path)
    lcdetect.load_model(path).save(path)
    loaded_notes = lcdetect.load_model(path).unknown_sections["notes"]
    assert loaded_notes.values == notes.values
    assert loaded_notes.arrays["marks"].tolist() == [0, 1, 2]
    rewrite_archive_member(path, "header.json", create_section_setter("notes", {"required": True, "values": {}}))
    with pytest.raises(lcdetect.DataError, match=r"needs the section 'notes'; lcdetect 9\.1 wrote it"):
        lcdetect.load_model(path)


def test_missing_setting_gets_default_and_unknown_setting_is_rejected(tmp_path):
    path = tmp_path / "model"
    create_small_model().save(path)
    rewrite_archive_member(
        path, "header.json", create_section_setter("scanning", {"required": True, "values": {"scale_step": 1.3}})
    )
    assert lcdetect.load_model(path).scanning == create_small_model().scanning.replace(scale_step=1.3)
    rewrite_archive_member(
        path, "header.json", create_section_setter("scanning", {"required": True, "values": {"zigzag": 2}})
    )
    with pytest.raises(lcdetect.DataError, match=r"zigzag.*lcdetect 9\.1 wrote it"):
        lcdetect.load_model(path)


def test_detect_rejects_density_estimator(run_cli):
    run = run_cli("detect", "a.png", "--model", Path(__file__).parents[1] / "stored/density-1.lcd")
    assert run.exit_code == 1
    assert "density-1.lcd: is a density estimator, not a detector" in run.stderr


def test_malicious_model_files_are_rejected(tmp_path):
    path, pickled = tmp_path / "model", io.BytesIO()
    np.save(pickled, np.array([print], object))
    for name, transform, cause in [
        ("cascade/leaves.npy", lambda _: pickled.getvalue(), "not numbers"),
        (
            "cascade/leaves.npy",
            lambda old: re.sub(rb"\((\d+),\), }\s{12}", rb"(\g<1>000000000000,), }", old),
            "does not match",
        ),
        ("cascade/leaves.npy", lambda _: bytes(300 << 20), "unpacks to more"),
        ("header.json", lambda old: json.dumps(json.loads(old) | {"version": 99}), "upgrade"),
        ("header.json", lambda _: b"[" * 100_000, "damaged"),
    ]:
        create_small_model().save(path)
        rewrite_archive_member(path, name, transform)
        with pytest.raises(lcdetect.DataError, match=cause):
            lcdetect.load_model(path)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('<!DOCTYPE a [<!ENTITY b "bb"><!ENTITY c "&b;&b;">]><opencv_storage>&c;</opencv_storage>', "entities"),
        ('<!DOCTYPE a [<!ENTITY b SYSTEM "other.txt">]><opencv_storage>&b;</opencv_storage>', "entities"),
        ("<opencv_storage>" + "<a>" * 100_000, "levels"),
        (
            "<opencv_storage>\n<cascade>\n<featureType>HAAR</featureType></cascade></opencv_storage>",
            ":2: <features> is",
        ),
        ("", "empty"),
    ],
    ids=range(5),
)
def test_malicious_or_incomplete_xml_is_rejected(tmp_path, text, cause):
    (tmp_path / "bad.xml").write_text(text)
    with pytest.raises(lcdetect.DataError, match=cause):
        lcdetect.load_model(tmp_path / "bad.xml")


@pytest.mark.parametrize(
    ("family", "old_format"), [(FeatureType.HAAR, False), (FeatureType.HAAR, True), (FeatureType.LBP, False)]
)
def test_fuzzed_xml_runs_or_raises_data_error(tmp_path, family, old_format):
    lcdetect.export(create_small_model(family), tmp_path / "a.xml", old_format)
    assert (
        50 < count_rejected_files(tmp_path / "a.xml", generate_mutations((tmp_path / "a.xml").read_bytes(), 400)) < 400
    )


@pytest.mark.parametrize("family", [FeatureType.HAAR, FeatureType.LBP, FeatureType.PAIR])
def test_fuzzed_model_file_runs_or_raises_data_error(tmp_path, family):
    path = tmp_path / "model"
    create_small_model(family).save(path)
    original_content = path.read_bytes()

    def generate_corrupt_archives():
        with zipfile.ZipFile(io.BytesIO(original_content)) as archive:
            for name in archive.namelist():
                for content in generate_mutations(archive.read(name), 150 if name.endswith("json") else 25):
                    path.write_bytes(original_content)
                    rewrite_archive_member(path, name, lambda _, content=content: content)
                    yield path.read_bytes()

    assert count_rejected_files(path, generate_mutations(original_content, 200)) > 100
    assert count_rejected_files(path, generate_corrupt_archives()) > 100


def test_vec_file_round_trips_and_fuzzed_file_parses_or_raises_data_error(tmp_path):
    samples = np.random.default_rng(0).integers(0, 256, (5, 6, 8), np.uint8)
    write_vec(tmp_path / "a.vec", samples)
    assert np.array_equal(read_vec(tmp_path / "a.vec", (8, 6)), samples)
    rejected_count = 0
    for content in generate_mutations((tmp_path / "a.vec").read_bytes(), 300):
        (tmp_path / "a.vec").write_bytes(content)
        try:
            loaded_samples = read_vec(tmp_path / "a.vec", (8, 6))
        except lcdetect.DataError as error:
            assert "a.vec" in str(error)
            rejected_count += 1
            continue
        records = np.frombuffer(content[12:], [("gap", "u1"), ("pixels", "<i2", (6, 8))])
        assert np.array_equal(loaded_samples, records["pixels"])
    assert 150 < rejected_count < 290
