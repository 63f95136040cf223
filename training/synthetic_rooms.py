"""Synthetic fixed-camera videos with what the real ones lack: stationary people, posters, and lighting changes."""

from collections.abc import Iterable, Iterator, Sequence
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple

import av
import cv2
import numpy as np
from cutouts import Cutout, load_cutouts
from scipy.ndimage import gaussian_filter1d

from lcdetect.core.boxes import compute_box_sizes, compute_centers
from lcdetect.core.subjects import HEADS
from lcdetect.io.images import read_image, rescale_image

DIRECTORY_NAME = "staged-rooms"
FPS = 10
POSTER_ID = -1  # The person id of a poster, which is a static distractor.
_FRAME_SIZE = (512, 384)
_FRAME_COUNT = 400
_MIN_VISIBLE_FRACTION = 0.6  # A face that is more occluded is ignored.


class _Actor(NamedTuple):
    """A person or poster, and its motion through the video."""

    id: int
    cutout: Cutout
    trajectory: np.ndarray  # (frames, 3): the face's center x, y and size, in pixels
    shears: np.ndarray  # (frames,): horizontal shear, which makes the person lean


class _GroundPlane(NamedTuple):
    """Linear perspective: the image `rows` and `face_sizes`, in pixels, of the farthest and the nearest heads."""

    rows: tuple[float, float]
    face_sizes: tuple[float, float]

    def project(self, relative_x: np.ndarray, depth: np.ndarray, relative_height: float) -> np.ndarray:
        """Return (N, 3) rows of face center x, y and size in pixels, for (N,) `relative_x` and `depth`.

        `relative_x` is a fraction of the frame width, and `depth` is from 0 (farthest) to 1 (nearest).
        `relative_height` is the person's height, where 1 is a standing adult.
        """
        face_size = np.interp(depth, (0, 1), self.face_sizes)
        row = np.interp(depth, (0, 1), self.rows) + 8 * face_size * (1 - relative_height)
        return np.column_stack([relative_x * _FRAME_SIZE[0], row, face_size])


def _sample_smooth_noise(rng: np.random.Generator, seconds: float) -> np.ndarray:
    """Return (frames,) noise with zero mean and unit variance, smoothed with a Gaussian of sigma `seconds`."""
    noise = gaussian_filter1d(rng.normal(0, 1, _FRAME_COUNT), seconds * FPS, mode="wrap")
    return (noise - noise.mean()) / noise.std()


def _sample_walk(ground_plane: _GroundPlane, rng: np.random.Generator) -> np.ndarray:
    """Return the (frames, 3) trajectory of a person who enters at one edge, may stop and turn, and leaves."""
    stops = rng.uniform(0.1, 0.9, (rng.integers(3), 2))
    waypoints = np.vstack([(rng.choice((-0.1, 1.1)), rng.random()), stops, (1.1, rng.random())])
    waypoints[-1, 0] = rng.choice((-0.1, 1.1)) if len(stops) else 1 - waypoints[0, 0]
    speed = rng.uniform(3, 7) * np.mean(ground_plane.face_sizes) / FPS
    walk_frames = np.linalg.norm(np.diff(waypoints, axis=0) * (_FRAME_SIZE[0], 250), axis=1) / speed
    wait_frames = rng.choice((0, 0, 2, 6, 20), len(walk_frames)) * FPS
    times = np.cumsum(
        [rng.uniform(-0.1, 0.85) * _FRAME_COUNT, *np.column_stack([walk_frames, wait_frames + 0.01]).ravel()]
    )[:-1]
    frames = np.arange(_FRAME_COUNT)
    relative_x, depth = (
        gaussian_filter1d(np.interp(frames, times, coordinates.repeat(2)[1:-1]), 3) for coordinates in waypoints.T
    )
    return ground_plane.project(relative_x, depth, rng.normal(1, 0.05))


def _sample_actors(people: Sequence[Cutout], rng: np.random.Generator) -> list[_Actor]:
    """Sample a ground plane and the walking people, seated people and posters on it."""
    nearest_face_size = rng.uniform(13, 24)
    top = rng.uniform(30, 110)
    ground_plane = _GroundPlane(
        (top, top + rng.choice((10, 80, 160))), (nearest_face_size * rng.uniform(0.55, 0.8), nearest_face_size)
    )
    roles = ["walker"] * rng.choice((3, 6, 14)) + ["seated"] * rng.choice((0, 0, 2, 5)) + ["poster"] * rng.integers(3)
    actors = []
    for actor_id, role in enumerate(roles, 1):
        pixels, face = people[int(rng.integers(len(people)))]
        if role == "walker":
            trajectory = _sample_walk(ground_plane, rng)
        else:
            relative_x, depth = np.full((2, _FRAME_COUNT), rng.uniform(0.07, 0.93, (2, 1)))
            trajectory = ground_plane.project(relative_x, depth, 0.75 if role == "seated" else 1)
            pixels = pixels[: int(face[1] + rng.uniform(2.5, 4.5) * face[3])]
        sway = 0 if role == "poster" else np.exp(rng.uniform(np.log(0.04), np.log(0.2)))
        trajectory[:, :2] += (
            sway
            * trajectory[:, 2:]
            * np.column_stack([_sample_smooth_noise(rng, 1.5), 0.5 * _sample_smooth_noise(rng, 1.5)])
        )
        shears = 0.3 * sway * _sample_smooth_noise(rng, 1)
        shaded = Cutout((pixels * (*[rng.uniform(0.5, 1)] * 3, 1)).astype(np.uint8), face)
        actors.append(_Actor(POSTER_ID if role == "poster" else actor_id, shaded, trajectory, shears))
    return actors


def _paste_actor(
    image: np.ndarray, instance_map: np.ndarray, instance_index: int, actor: _Actor, frame_index: int
) -> np.ndarray:
    """Composite `actor` into `image` in place, and return its face box as (x, y, w, h) at `frame_index`.

    Its opaque pixels are set to `instance_index` in the (H, W) `instance_map`.
    """
    (pixels, face), (x, y, face_size) = actor.cutout, actor.trajectory[frame_index]
    scale = face_size / compute_box_sizes(face[None])[0]
    left, top = int(np.clip(x - 4 * face_size, 0, _FRAME_SIZE[0])), int(max(y - 2 * face_size, 0))
    region = np.s_[top : int(y + 11 * face_size), left : int(max(x + 4 * face_size, 0))]
    if instance_map[region].size:
        linear = scale * np.array([[1, actor.shears[frame_index]], [0, 1]])
        warp = np.column_stack([linear, (x - left, y - top) - linear @ compute_centers(face[None])[0]])
        layer = cv2.warpAffine(cv2.GaussianBlur(pixels, (0, 0), 0.35 / scale), warp, instance_map[region].shape[::-1])
        alpha = layer[..., 3:] / np.float32(255)
        image[region] = image[region] + alpha * (layer[..., :3] - image[region].astype(np.float32))
        instance_map[region][alpha[..., 0] > 0.5] = instance_index
    return np.append((x, y) - scale * face[2:] / 2, scale * face[2:])


def _render_frames(
    background: np.ndarray, actors: list[_Actor], rng: np.random.Generator, rows: list
) -> Iterator[np.ndarray]:
    """Yield the BGR frames, with an occluding pillar, lighting changes and sensor noise.

    Each frame's people.csv rows are appended to `rows`. Posters and mostly occluded faces are marked as ignored.
    """
    gains = np.exp(gaussian_filter1d(rng.normal(0, rng.choice((0.01, 0.25)), 4).repeat(_FRAME_COUNT // 4), 5))
    pillar = np.s_[:, (left := rng.integers(100, 400)) : left + rng.choice((0, 25, 70))]
    noise = rng.normal(0, rng.uniform(1, 4), (2 * _FRAME_SIZE[1], _FRAME_SIZE[0], 3)).astype(np.int16)
    for frame_index in range(_FRAME_COUNT):
        image, instance_map = background.copy(), np.full(background.shape[:2], -1, np.int8)
        present_actors = [actor for actor in actors if -0.08 < actor.trajectory[frame_index, 0] / _FRAME_SIZE[0] < 1.08]
        present_actors.sort(key=lambda actor: actor.trajectory[frame_index, 2] * (actor.id != POSTER_ID))
        faces = [
            _paste_actor(image, instance_map, instance_index, actor, frame_index)
            for instance_index, actor in enumerate(present_actors)
        ]
        image[pillar], instance_map[pillar] = background[pillar], -1
        for instance_index, (actor, face) in enumerate(zip(present_actors, faces, strict=True)):
            x, y, w, h = np.rint(face).astype(int)
            visible_fraction = (instance_map[max(y, 0) : y + h, max(x, 0) : max(x + w, 0)] == instance_index).sum() / (
                w * h
            )
            rows.append(
                (
                    frame_index,
                    actor.id,
                    *HEADS.estimate_body_boxes(face[None])[0],
                    visible_fraction < _MIN_VISIBLE_FRACTION or actor.id == POSTER_ID,
                )
            )
        start = rng.integers(_FRAME_SIZE[1])
        yield cv2.addWeighted(image, gains[frame_index], noise[start : start + _FRAME_SIZE[1]], 1, 0, dtype=cv2.CV_8U)


def write_video(video: Path, images: Iterable[np.ndarray], size: tuple[int, int], fps: float, crf: int) -> None:
    """Encode an H.264 video, which appears under its final name only when complete.

    Parameters
    ----------
    video : Path
        Output path.
    images : iterable of (H, W, 3) uint8
        BGR frames.
    size : (int, int)
        Width and height in pixels; both must be even.
    fps : float
        Frames per second.
    crf : int
        Constant rate factor; higher values compress more.
    """
    video.parent.mkdir(exist_ok=True)
    partial_path = video.with_suffix(".partial.mp4")
    with av.open(str(partial_path), "w") as file:
        options = {"preset": "veryfast", "crf": str(crf), "threads": "1"}
        stream = file.add_stream("libx264", Fraction(fps).limit_denominator(), options, width=size[0], height=size[1])
        assert isinstance(stream, av.VideoStream)
        for image in images:
            file.mux(stream.encode(av.VideoFrame.from_ndarray(image, "bgr24")))
        file.mux(stream.encode())
    partial_path.replace(video)


def _write_room_video(
    video: Path, background_paths: Sequence[Path], people: Sequence[Cutout], rng: np.random.Generator
) -> np.ndarray:
    """Render one random room to `video`, and return its people.csv rows."""
    background = read_image(background_paths[int(rng.integers(len(background_paths)))], color=True)
    background = cv2.resize(
        rescale_image(background, min(1, _FRAME_SIZE[0] / background.shape[1])),
        _FRAME_SIZE,
        interpolation=cv2.INTER_CUBIC,
    )
    rows: list = []
    crf = rng.integers(20, 31)
    write_video(video, _render_frames(background, _sample_actors(people, rng), rng, rows), _FRAME_SIZE, FPS, int(crf))
    return np.array(rows)


def generate_synthetic_rooms(data_directory: Path, room_indices: range) -> Iterator[tuple[Path, np.ndarray]]:
    """Yield the video path and the (N, 7) people.csv rows of each of `room_indices`, which are also the seeds.

    Both are cached in `data_directory`/staged-rooms.
    """
    output_directory = data_directory / DIRECTORY_NAME
    people: list[Cutout] = []
    for room_index in room_indices:
        video, label_path = output_directory / f"staged-{room_index}.mp4", output_directory / f"staged-{room_index}.npy"
        if not label_path.exists():
            people = people or load_cutouts(data_directory)
            background_paths = sorted(
                path for path in (data_directory / "houses").iterdir() if "bathroom" not in path.name
            )
            np.save(label_path, _write_room_video(video, background_paths, people, np.random.default_rng(room_index)))
        yield video, np.load(label_path)
