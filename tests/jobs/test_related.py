import numpy as np
from synthetic_data import generate_street_frames, write_images

from lcdetect.jobs.related import are_unrelated
from lcdetect.jobs.sources import find_sources


def test_frames_are_related_and_photos_are_not_whatever_their_sizes(tmp_path):
    frames = list(generate_street_frames(8, [lambda n: (40 + 6 * n, 60, 16, (20, 20, 160))]))
    for name, pictures, are_photos in (
        ("frames", frames, False),
        ("one", frames[:1], True),
        ("sizes", [own[number:] for number, own in enumerate(frames)], True),
        ("views", [np.full_like(own, 200 * (number % 2)) for number, own in enumerate(frames)], True),
    ):
        write_images(tmp_path / name, pictures)
        if name == "frames":
            (tmp_path / name / "0.png").write_bytes(b"broken")
        (source,), _ = find_sources(tmp_path / name, as_frames=True)
        assert are_unrelated(source) == are_photos, name
