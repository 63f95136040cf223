"""Tests of image decoding: EXIF orientation, bit depths, color modes, transparency and invalid files."""

import struct
import zlib

import cv2
import numpy as np
import pytest
from PIL import Image
from synthetic_data import load_astronaut, load_gray_astronaut

from lcdetect import DataError
from lcdetect.core.boxes import orient_boxes
from lcdetect.core.outputs import Output, OutputType
from lcdetect.io.images import list_images, read_image, read_image_size, to_gray

GRAY_IMAGE = load_gray_astronaut(96)[:64]
INVERSE_TRANSPOSES = {
    2: "FLIP_LEFT_RIGHT",
    3: "ROTATE_180",
    4: "FLIP_TOP_BOTTOM",
    5: "TRANSPOSE",
    6: "ROTATE_90",
    7: "TRANSVERSE",
    8: "ROTATE_270",
}


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp"])
@pytest.mark.parametrize("orientation", INVERSE_TRANSPOSES)
def test_exif_orientation_is_applied_to_pixels_and_boxes(tmp_path, orientation, suffix):
    stored_image, exif = (
        Image.fromarray(GRAY_IMAGE).transpose(Image.Transpose[INVERSE_TRANSPOSES[orientation]]),
        Image.Exif(),
    )
    exif[274] = orientation
    stored_image.save(path := tmp_path / f"a.{suffix}", exif=exif, **{} if suffix == "tif" else {"quality": 98})
    assert read_image_size(path) == (96, 64)
    assert abs(read_image(path).astype(int) - GRAY_IMAGE).mean() < 2
    x, y, w, h = orient_boxes(np.array([[5, 9, 7, 3]]), stored_image.size, orientation)[0]
    assert sorted(GRAY_IMAGE[y : y + h, x : x + w].ravel()) == sorted(np.asarray(stored_image)[9:12, 5:12].ravel())


@pytest.mark.parametrize(
    ("name", "image"),
    [
        ("16.png", Image.fromarray(GRAY_IMAGE.astype(np.uint16) * 257)),
        ("12.tif", Image.fromarray(GRAY_IMAGE.astype(np.uint16) * 16)),
        ("float.tif", Image.fromarray(GRAY_IMAGE / np.float32(255))),
        ("cmyk.tif", Image.fromarray(GRAY_IMAGE).convert("CMYK")),
        ("palette.gif", Image.fromarray(GRAY_IMAGE).convert("P")),
        ("alpha.png", Image.fromarray(GRAY_IMAGE).convert("LA")),
        ("Ünï 顔 %d.PNG", Image.fromarray(load_astronaut(96)[:64, :, ::-1]).convert("RGBA")),
    ],
)
def test_bit_depth_color_mode_and_file_name_do_not_change_pixels(tmp_path, name, image):
    image.save(tmp_path / name)
    assert np.array_equal(read_image(tmp_path / name), GRAY_IMAGE)


def test_truncated_and_oversized_images_are_rejected(tmp_path):
    Image.fromarray(load_astronaut()).save(tmp_path / "cut.jpg")
    (tmp_path / "cut.jpg").write_bytes((tmp_path / "cut.jpg").read_bytes()[:5000])
    header = b"IHDR" + struct.pack(">IIBBBBB", 13_000, 13_000, 8, 0, 0, 0, 0)
    chunk = struct.pack(">I", 13) + header + struct.pack(">I", zlib.crc32(header))
    (tmp_path / "huge.png").write_bytes(b"\x89PNG\r\n\x1a\n" + chunk + b"\0\0\0\0IDAT")
    for name, cause in [("cut.jpg", "truncated"), ("huge.png", "150 megapixels")]:
        with pytest.raises(DataError, match=f"{name}.*{cause}"):
            read_image(tmp_path / name)


def test_list_images_uses_natural_order_and_skips_other_files(tmp_path):
    for name in ["10.jpg", "2.JPG", "._2.JPG", "Thumbs.db", "notes.txt", "__MACOSX/3.jpg", "sub/1.png"]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "sub/loop").symlink_to(tmp_path)
    assert [path.name for path in list_images(tmp_path)] == ["2.JPG", "10.jpg", "1.png"]


def test_failed_write_preserves_existing_file(tmp_path):
    (tmp_path / "a").write_text("old")
    with (
        pytest.raises(DataError, match="No space"),
        Output(tmp_path / "a", OutputType("any", lambda _: True)).replace_atomically() as temporary,
    ):
        temporary.write_text("partial")
        raise OSError(28, "No space left on device")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize(
    ("dtype", "scale", "offset", "outlier"),
    [("f4", 1 / 255, 0, 1.6), ("u2", 4, 0, 65535), ("u2", 3, 30000, 0), ("f4", 1e-5, 0, 1), ("f4", 0.05, 290, 0)],
)
def test_uint8_conversion_preserves_contrast_for_any_value_range(dtype, scale, offset, outlier):
    gray = to_gray(load_astronaut(128))
    scaled_image = (gray.astype(float) * scale + offset).astype(dtype)
    scaled_image[3, 3] = outlier
    assert np.corrcoef(to_gray(scaled_image).ravel(), gray.ravel())[0, 1] > 0.995
    assert to_gray(scaled_image).std() > 0.9 * gray.std()


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
def test_12_bit_color_image_is_scaled_to_8_bits(tmp_path, name):
    bgr = np.random.default_rng(0).integers(0, 256, (20, 30, 3), np.uint8)
    cv2.imwrite(str(tmp_path / name), bgr.astype(np.uint16) * 16)
    assert np.array_equal(read_image(tmp_path / name, color=True), bgr)


@pytest.mark.parametrize("name", ["a.pam", "a.pfm", "a.hdr", "a.ras", "a.tif", "a.tga", "a.pcx"])
def test_rare_formats_are_read(tmp_path, name):
    bgr = cv2.resize(np.random.default_rng(0).integers(0, 256, (5, 6, 3), np.uint8), (30, 20))
    if name in ("a.tga", "a.pcx"):
        Image.fromarray(bgr[..., ::-1]).save(tmp_path / name)
    else:
        cv2.imwrite(str(tmp_path / name), bgr if name in ("a.pam", "a.ras") else np.float32(bgr / 255))
    assert cv2.absdiff(read_image(tmp_path / name, color=True), bgr).max() <= 4


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_transparent_pixels_become_white_unless_alpha_is_zero_everywhere(tmp_path, dtype):
    max_value = np.iinfo(dtype).max
    pixels = cv2.cvtColor(load_astronaut(96), cv2.COLOR_BGR2BGRA).astype(dtype) * (max_value // 255)
    pixels[:48, :, 3] = 0
    cv2.imwrite(str(tmp_path / "erased.png"), pixels)
    pixels[..., 3] = 0
    cv2.imwrite(str(tmp_path / "unused.png"), pixels)
    transparent_image, zero_alpha_image = (
        read_image(tmp_path / name, color=True) for name in ("erased.png", "unused.png")
    )
    assert (transparent_image[:48] == 255).all()
    assert np.array_equal(transparent_image[48:], load_astronaut(96)[48:])
    assert np.array_equal(zero_alpha_image, load_astronaut(96))
