"""Tests of multipage images, recoverable file defects, color profiles and directory listings."""

import io

import cv2
import numpy as np
import pytest
import tifffile
from ffmpeg_cli import needs_ffmpeg, run_ffmpeg
from PIL import Image, ImageCms
from synthetic_data import load_astronaut

from lcdetect import DataError
from lcdetect.io.images import apply_color_profile, read_image
from lcdetect.io.media import list_media
from lcdetect.io.video.reading import VideoReader

IMAGE = load_astronaut(96)
PAGES = np.stack([np.roll(IMAGE[..., ::-1], 9 * page, axis=1) for page in range(3)])


def add_alpha_channel(pages):
    return np.concatenate([pages, np.full_like(pages[..., :1], 65535)], axis=-1)


@pytest.mark.parametrize(
    ("pages", "options"),
    [
        (PAGES.astype(np.uint16) * 16, {}),
        (PAGES.astype(np.uint16) * 4, {"compression": "zlib", "byteorder": ">"}),
        (add_alpha_channel(PAGES.astype(np.uint16) * 16), {}),
        (PAGES / np.float32(255), {}),
    ],
)
def test_high_bit_depth_tiff_pages_are_converted_to_uint8(tmp_path, pages, options):
    tifffile.imwrite(tmp_path / "all.tif", pages, photometric="rgb", **options)
    images = [image for _, image in VideoReader(tmp_path / "all.tif").iter_frames()]
    assert np.array_equal(images, PAGES[..., ::-1])


@pytest.mark.parametrize(("name", "has_default_image"), [("a.png", False), ("a.apng", True), ("a.avif", False)])
def test_animation_frames_have_expected_pixels_and_timestamps(tmp_path, name, has_default_image):
    first, *other_pages = map(Image.fromarray, [PAGES[0] // 2] * has_default_image + list(PAGES))
    first.save(
        tmp_path / name,
        save_all=True,
        append_images=other_pages,
        duration=[100, 300, 50],
        default_image=has_default_image,
    )
    frames = list(VideoReader(tmp_path / name).read(range(9)))
    assert [frame.time for frame in frames] == pytest.approx([0, 0.1, 0.4])
    assert np.abs([frame.get_image() for frame in frames] - PAGES[..., ::-1].astype(int)).mean() < 5


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_blocks": 1}, {"subsampling": 0}])
def test_jpeg_without_end_marker_is_accepted_only_if_pixel_data_is_complete(options):
    Image.fromarray(IMAGE[:48, :48]).save(file := io.BytesIO(), "JPEG", **options)
    content = file.getvalue()
    expected = read_image(content, color=True)
    assert all(np.array_equal(read_image(content[:-removed_bytes], color=True), expected) for removed_bytes in (1, 2))
    last_scan_bytes = len(content) - content.rindex(b"\xff\xda")
    for removed_bytes in range(6, min(last_scan_bytes - 16, 200)):
        with pytest.raises(DataError):
            read_image(content[:-removed_bytes])


def test_apply_color_profile_converts_to_srgb_and_ignores_corrupt_profiles(tmp_path):
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = srgb.replace(b"rXYZ", b"....").replace(b"bXYZ", b"rXYZ").replace(b"....", b"bXYZ")
    swapped = swapped.replace("sRGB".encode("utf-16-be"), "swap".encode("utf-16-be"))
    for profile, expected in ((srgb, IMAGE), (b"damaged", IMAGE), (swapped, IMAGE[..., ::-1])):
        Image.fromarray(IMAGE).save(path := tmp_path / "a.png", icc_profile=profile)
        assert np.abs(apply_color_profile(IMAGE, path).astype(int) - expected).max() <= 1


@needs_ffmpeg
def test_list_media_classifies_files_by_suffix_and_content(tmp_path):
    run_ffmpeg("-f lavfi -i testsrc2=s=96x64:d=0.2 -f mpegts", tmp_path / "no-suffix")
    for name in ("a.264", "b.VOB", "c.dat"):
        (tmp_path / name).write_bytes((tmp_path / "no-suffix").read_bytes())
    for name in ("d.jpg", "e.thumb"):
        (tmp_path / name).write_bytes(cv2.imencode(".jpg", IMAGE)[1].tobytes())
    run_ffmpeg("-f lavfi -i sine=d=0.2 -i", tmp_path / "d.jpg", "-map 0 -map 1 -c:v copy", tmp_path / "song.mp3")
    for name in ("notes.txt", "notes.nfo", "broken.mp4", "broken.png"):
        (tmp_path / name).write_text("Some words.\n" * 400)
    media = list_media(tmp_path)
    assert {path.name for path in media.videos} == {"a.264", "b.VOB", "c.dat", "no-suffix", "broken.mp4"}
    assert {path.name for path in {*media.files} - media.videos} == {"d.jpg", "e.thumb", "broken.png"}
    assert media.warning.endswith("notes.nfo, song.mp3, notes.txt")


def test_directory_listing_skips_thumbnail_caches(tmp_path):
    cv2.imwrite(str(tmp_path / "a.jpg"), IMAGE)
    (tmp_path / "Thumbs.db").write_bytes(bytes.fromhex("d0cf11e0a1b11ae1") + bytes(2040))
    media = list_media(tmp_path)
    assert [path.name for path in media.files] == ["a.jpg"]
    assert not media.videos
