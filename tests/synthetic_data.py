"""Synthetic images, videos and random models for the tests."""

import cv2
import numpy as np
from skimage import data

from lcdetect.model.cascade import Cascade
from lcdetect.model.families import CHANNEL_COUNT, FeatureType
from lcdetect.model.refiner import CropConfig, Forest, LinearModel, RefinerConfig, RefinerModel
from lcdetect.training.features.haar_pool import FeaturePool


def load_astronaut(size=256):
    """Return scikit-image's astronaut as a (size, size, 3) uint8 BGR image."""
    return cv2.resize(cv2.cvtColor(data.astronaut(), cv2.COLOR_RGB2BGR), (size, size), interpolation=cv2.INTER_AREA)


def load_gray_astronaut(size=256):
    """Return scikit-image's astronaut as a (size, size) uint8 image."""
    return cv2.cvtColor(load_astronaut(size), cv2.COLOR_BGR2GRAY)


def create_texture(rng, width, height):
    """Return a (height, width) uint8 image of low-frequency noise plus Gaussian pixel noise."""
    low_frequency = cv2.resize(rng.uniform(30, 220, (height // 6 + 2, width // 6 + 2)), (width, height))
    return np.clip(low_frequency + rng.normal(0, 10, (height, width)), 0, 255).astype(np.uint8)


def create_cluttered_image(rng, width=160, height=120):
    """Return a (height, width) uint8 texture with 12 random discs and rectangles."""
    image = create_texture(rng, width, height)
    for _ in range(12):
        x, y, size, gray_level = (int(rng.integers(limit)) for limit in (width, height, 16, 256))
        if rng.random() < 0.5:
            cv2.circle(image, (x, y), size + 2, gray_level, -1)
        else:
            cv2.rectangle(image, (x, y), (x + 2 * size, y + int(rng.integers(3, 30))), gray_level, -1)
    return image


def draw_sign(image, box, rng):
    """Draw a no-entry sign, a dark disc with a bright bar, into the square `box` (x, y, size) of a gray `image`."""
    x, y, size = box[:3]
    disc_level, bar_level = int(rng.integers(10, 90)), int(rng.integers(150, 250))
    cv2.circle(image, (x + size // 2, y + size // 2), round(0.46 * size), disc_level, -1, cv2.LINE_AA)
    cv2.rectangle(image, (x + size // 6, y + 2 * size // 5), (x + 5 * size // 6, y + 3 * size // 5), bar_level, -1)


def create_sign_image(rng):
    """Return a cluttered 160x120 gray image with two signs, and their boxes as x, y, w, h."""
    image, boxes = create_cluttered_image(rng), []
    for left in (0, 80):
        size = int(rng.integers(26, 56))
        boxes.append([left + int(rng.integers(80 - size)), int(rng.integers(120 - size)), size, size])
        draw_sign(image, boxes[-1], rng)
    return image, boxes


def write_sign_dataset(directory, image_count, seed):
    """Write `image_count` sign images to `directory`/images, and return the path of `directory`/labels.csv."""
    rng, rows = np.random.default_rng(seed), ["image,x,y,w,h"]
    (directory / "images").mkdir(parents=True)
    for index in range(image_count):
        image, boxes = create_sign_image(rng)
        cv2.imwrite(str(directory / "images" / f"{index}.png"), image)
        rows += [f"images/{index}.png,{','.join(map(str, box))}" for box in boxes]
    (directory / "labels.csv").write_text("\n".join(rows) + "\n")
    return directory / "labels.csv"


def write_images(directory, images):
    """Write `images` as 0.png, 1.png, ... and return `directory`."""
    directory.mkdir(parents=True, exist_ok=True)
    for index, image in enumerate(images):
        cv2.imwrite(str(directory / f"{index}.png"), image)
    return directory


def generate_walking_frames(frame_count, first_stationary_frame=None):
    """Yield 320x160 BGR frames in which an astronaut crosses a smooth background until `first_stationary_frame`."""
    background = cv2.cvtColor(
        cv2.GaussianBlur(create_texture(np.random.default_rng(0), 320, 160), (0, 0), 8), cv2.COLOR_GRAY2BGR
    )
    person = load_astronaut(96)
    for frame_index in range(frame_count):
        frame = background.copy()
        step = min(frame_index, frame_count if first_stationary_frame is None else first_stationary_frame)
        x = 2 * abs((step + 100) % 200 - 100)
        frame[30:126, x : x + 96] = person
        yield frame


def write_video(path, frames, fps=10):
    """Write BGR `frames` as Motion JPEG at `fps`, and return `path`."""
    frames = list(frames)
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"MJPG"), fps, frames[0].shape[1::-1])
    for frame in frames:
        writer.write(frame)
    writer.release()
    return path


def create_random_cascade(rng, feature_type, size, stage_sizes, max_nodes=1, is_cumulative=False):
    """Return a cascade of random trees with 1 to `max_nodes` nodes, for patches of `size`. Stage thresholds are 0."""
    tree_sizes = rng.integers(1, max_nodes + 1, sum(stage_sizes))
    node_count, children = int(tree_sizes.sum()), []
    for tree_size in tree_sizes:
        links, free_slots = np.zeros(2 * tree_size, int), [0, 1]
        for node in range(1, tree_size):
            links[free_slots.pop(rng.integers(len(free_slots)))] = node
            free_slots += [2 * node, 2 * node + 1]
        links[free_slots] = -rng.permutation(tree_size + 1)
        children.append(links.reshape(-1, 2))
    if feature_type in (FeatureType.PAIR, FeatureType.CELL_PAIR):
        rects, cell_size = np.zeros((node_count, 3, 4), int), 1 if feature_type == FeatureType.PAIR else 2
        rects[:, :2, :2], rects[:, :2, 2:] = (
            rng.integers(0, size, (node_count, 2, 2)) // cell_size * cell_size,
            cell_size,
        )
        types, weights = np.full(node_count, feature_type), np.tile([1, -1, 0], (node_count, 1))
        weights[rng.random(node_count) < 0.2, 1] = 0
        channels, thresholds = rng.integers(0, CHANNEL_COUNT, (node_count, 3)), rng.normal(5, 20, node_count)
    else:
        pool = FeaturePool("lbp" if feature_type == FeatureType.LBP else "all", size)
        types, rects, weights, _ = pool.to_model_features(rng.permutation(pool.sample_features(rng, node_count)))
        channels, thresholds = np.zeros((node_count, 3)), rng.normal(0, 0.01, node_count)
    return Cascade(
        size,
        types,
        rects,
        weights,
        channels,
        thresholds,
        rng.integers(0, 2**32, (node_count * (feature_type == FeatureType.LBP), 8)),
        np.concatenate(children),
        rng.integers(-127, 128, node_count + len(tree_sizes)) / 64,
        tree_sizes,
        np.array(stage_sizes),
        np.zeros(len(stage_sizes)),
        np.full(len(stage_sizes), is_cumulative),
    )


def create_random_forest(rng, feature_count, tree_count=5, depth=3, oblivious=False):
    """Return `tree_count` random complete or `oblivious` trees of `depth`, over `feature_count` features."""
    node_count = depth if oblivious else 2**depth - 1
    return Forest(
        rng.integers(0, feature_count, (tree_count, node_count, 2), np.uint16),
        rng.integers(-30, 30, (tree_count, node_count), np.int8),
        rng.integers(-127, 128, (tree_count, 2**depth), np.int8),
    )


def create_random_refiner(rng, average_with_mirror=True):
    """Return a random RefinerModel with two crops, one score forest, four box regressors and a linear model."""
    config = RefinerConfig(
        (CropConfig(6, 8, 2, 3, 1), CropConfig(4, 4, 1, 1, 0.5)),
        input_score_weight=0.5,
        min_raw_score=-9,
        min_center_distance=0.6,
        average_with_mirror=average_with_mirror,
    )
    score_forest, *box_regressors = (create_random_forest(rng, config.feature_count) for _ in range(5))
    linear_model = LinearModel.from_weights([(rng.normal(0, 1e-4, config.feature_count), 0.1) for _ in range(5)])
    return RefinerModel(config, (score_forest,), tuple(box_regressors), linear_model)


def generate_street_frames(frame_count, people, seed=0, size=(320, 240)):
    """Yield BGR frames of `size` (width, height) that show people on a textured background.

    Each of `people` maps a frame index to (x, y, face_size, body_color), where x and y are the face's center in
    pixels, or to a false value if the person is absent.
    """
    rng = np.random.default_rng(seed)
    background = cv2.cvtColor(cv2.GaussianBlur(create_texture(rng, *size), (0, 0), 2), cv2.COLOR_GRAY2BGR)
    for frame_index in range(frame_count):
        frame = background.copy()
        for x, y, face_size, body_color in filter(None, (person(frame_index) for person in people)):
            cv2.rectangle(
                frame,
                (round(x - 1.2 * face_size), round(y + face_size)),
                (round(x + 1.2 * face_size), round(y + 7 * face_size)),
                body_color,
                -1,
            )
            scale = face_size / 24
            transform = np.array([[scale, 0, x - 56 * scale], [0, scale, y - 30 * scale]])
            head_shoulder_mask = np.zeros((128, 128), np.uint8)
            cv2.ellipse(head_shoulder_mask, (56, 27), (19, 23), 0, 0, 360, 1, -1)
            head_shoulder_mask[46:70, 26:86] = 1
            is_foreground = cv2.warpAffine(head_shoulder_mask, transform, size) > 0
            frame[is_foreground] = cv2.warpAffine(load_astronaut(128), transform, size)[is_foreground]
        yield frame
