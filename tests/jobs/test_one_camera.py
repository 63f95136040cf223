from contextlib import closing
from datetime import datetime

import av
import pytest
from synthetic_data import generate_street_frames, write_video

import lcdetect
from lcdetect.io.labels.images import FrameRange
from lcdetect.jobs.frames import FrameReader
from lcdetect.jobs.one_camera import joined
from lcdetect.jobs.sources import find_sources

QUICK = {"threads": 1, "min_face": 12, "max_face": 20}


@pytest.fixture(scope="module")
def frames():
    return list(generate_street_frames(45, [lambda n: (20 + 3 * n, 25, 15, (20, 20, 160))], size=(192, 96)))


def cut(folder, frames):
    folder.mkdir()
    for name, part in (("2", frames[:17]), ("9", frames[17:30]), ("10", frames[30:])):
        write_video(folder / f"{name}.avi", part)
    return folder


def write_tagged(path, frames, tag):
    with av.open(str(path), "w") as container:
        container.metadata["creation_time"] = tag
        stream = container.add_stream("mpeg4", rate=10, width=192, height=96, bit_rate=2_000_000)
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "bgr24")))
        container.mux(stream.encode())


def test_a_recording_in_pieces_is_tracked_as_the_whole_is(frames, tmp_path):
    folder = cut(tmp_path / "camera", frames)
    whole = lcdetect.track(write_video(tmp_path / "whole.avi", frames), line=(75, 0, 75, 96), **QUICK)
    pieces = lcdetect.track(folder, one_camera=True, line=(75, 0, 75, 96), **QUICK)
    places = {"image": None, "frame": None}
    assert pieces.to_dict() | places == whole.to_dict() | places
    assert pieces.count == 1 and pieces.crossings == {"right": 1, "left": 0} and not pieces.warnings
    assert (pieces.frames[30].name, pieces.frames[30].frame_index) == (str(folder / "10.avi"), 0)
    assert pieces.people[0].last_frame == whole.people[0].last_frame


def test_files_with_one_view_are_pointed_out_and_others_are_not(frames, tmp_path):
    folder = cut(tmp_path / "camera", frames)
    assert "add --one-camera" in lcdetect.track(folder, stop=2, **QUICK).warnings[0]
    other = write_video(tmp_path / "other.avi", generate_street_frames(2, [], seed=1, size=(192, 96)))
    assert not lcdetect.track([folder / "2.avi", other], stop=2, **QUICK).warnings


@pytest.mark.parametrize("wanted", [FrameRange(), FrameRange(3, 41, 4), FrameRange(16, None, 15), FrameRange(50)])
def test_joined_files_can_be_read_from_any_step(frames, tmp_path, wanted):
    (source,), _ = joined(find_sources(cut(tmp_path / "camera", frames), True)[0])
    expected = list(enumerate(range(45)[wanted.start : wanted.stop : wanted.every]))
    with closing(FrameReader(source, wanted, in_colour=False)) as reader:
        for first, stop in ((0, None), (5, 17), (17, 31), (1, 2)):
            read = [(own.step, own.passed + own.number, round(10 * own.time)) for own in reader.frames(first, stop)]
            assert read == [(step, number, number) for step, number in expected[first:stop]]


def test_a_pause_between_tagged_files_is_kept_and_ids_go_on(frames, tmp_path):
    write_tagged(tmp_path / "a.mp4", frames[:22], "2026-03-01T08:30:00Z")
    write_tagged(tmp_path / "b.mp4", frames[22:], "2026-03-01T09:30:00Z")
    tracks = lcdetect.track(tmp_path, one_camera=True, line=(125, 0, 125, 96), **QUICK)
    (event,) = tracks.events
    assert tracks.clock == "tag" and [(own.id, own.first_time // 3600) for own in tracks.people] == [(1, 0), (2, 1)]
    late = datetime.fromisoformat(event["clock"]) - datetime.fromisoformat("2026-03-01T09:30:00Z")
    assert late.total_seconds() == pytest.approx(event["frame"] / 10)


def test_broken_files_are_named_and_the_rest_goes_on(frames, tmp_path):
    folder = cut(tmp_path / "camera", frames)
    (folder / "1.avi").write_bytes(b"no video")
    content = (folder / "9.avi").read_bytes()
    (folder / "9.avi").write_bytes(content[: len(content) // 2])
    tracks = lcdetect.track(folder, one_camera=True, **QUICK)
    assert "1.avi" in tracks.failures[0] and "9.avi" in tracks.failures[-1]
    assert [own.frame_index for own in tracks.frames if own.name.endswith("10.avi")] == list(range(15))
    write_video(folder / "11.avi", generate_street_frames(2, []))
    with pytest.raises(lcdetect.UsageError, match="differ in size"):
        lcdetect.track(folder, one_camera=True)
