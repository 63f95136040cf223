"""`lcdetect.Scene`: when a fixed camera's scene is learnt, and from which frames.

A *step* counts the frames that it is given. Every so many steps a *sample* is scanned whole. Each *period* takes its
model from the latest samples before it, so those are all that it takes to go on and give the same boxes.
"""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress

import numpy as np

from lcdetect.core.errors import DataError
from lcdetect.core.files import PathLike
from lcdetect.detection.pipeline import Pipeline
from lcdetect.io.video.planes import Pixels, to_array
from lcdetect.scene.drawing import draw_scene
from lcdetect.scene.files import read_scene, write_scene
from lcdetect.scene.model import Sample, SceneModel

_SAMPLES = 16
_SAMPLES_A_PERIOD = 4
_LONGEST_STRIDE = 32  # steps from one sample to the next
_LIVE_STRIDE = 16
_BRIEF_STRIDE = 5
MEMORY = _SAMPLES * _LONGEST_STRIDE  # the most steps that a scene looks back

SampleReader = Callable[[range], Iterable[tuple[int, Pixels, np.ndarray | None]]]  # each step, picture and mask


class Scene:
    """What one fixed camera teaches, with no labels: its background, the size of a head in each place, and what never
    moves. It serves one detector and one thread.

    >>> scene = Scene()
    >>> for picture in pictures:
    ...     found = detector.detect(picture, scene=scene)
    """

    def __init__(self) -> None:
        self.step = 0  # of the next frame
        self.model: SceneModel | None = None
        self._stride = _LIVE_STRIDE
        self._samples: dict[int, Sample | None] = {}  # by step; None for one that could not be read
        self._window: range | None = None  # the steps of the samples that `model` is learnt from

    @property
    def is_learnt(self) -> bool:
        return self.model is not None

    def save(self, path: PathLike, overwrite: bool = False) -> None:
        """The file holds up to 20 shrunk frames, with whoever was in them."""
        samples = {step: sample for step, sample in self._samples.items() if sample}
        write_scene(path, self.step, self._stride, samples, overwrite)

    @classmethod
    def load(cls, path: PathLike) -> "Scene":
        """It goes on exactly as the scene that was saved would have."""
        scene = cls()
        scene.step, scene._stride, samples = read_scene(path)
        scene._samples.update(samples)
        return scene

    def draw(self) -> np.ndarray:
        """The background, with a head's size in green, who stays and stirs in yellow, and what never moves in red."""
        if self.model is None:
            raise DataError("the scene has seen too few frames to be drawn")
        return draw_scene(self.model)

    def observe(self, pipeline: Pipeline, frames: Sequence[Pixels], mask: np.ndarray | None) -> SceneModel | None:
        """Learn from the next frames, which lie in one period, and give the model to weigh them in."""
        window = self._window_of(self.period_of(self.step) * _SAMPLES_A_PERIOD)
        if window != self._window:
            self._learn(window, pipeline)
        for pixels in frames:
            self._sample(pipeline, self.step, pixels, mask)
            self.step += 1
        return self.model

    def period_of(self, step: int) -> int:
        return step // (_SAMPLES_A_PERIOD * self._stride)

    def _window_of(self, end: int) -> range:
        """The steps of the samples before the `end`-th."""
        return range(max(0, end - _SAMPLES) * self._stride, end * self._stride, self._stride)

    def _learn(self, window: range, pipeline: Pipeline) -> None:
        self._samples = {step: sample for step, sample in self._samples.items() if step >= window.start}
        samples = [sample for step in window if (sample := self._samples.setdefault(step, None))]
        self.model = SceneModel.learnt(samples, pipeline.proposer.model.subject, self._stride < _BRIEF_STRIDE)
        self._window = window

    def _sample(self, pipeline: Pipeline, step: int, pixels: Pixels, mask: np.ndarray | None) -> None:
        if step % self._stride or step in self._samples:
            return
        self._samples[step] = None
        if (first := self._samples.get(self._first_of_period(step))) and (same := first.repeated_in(pixels)):
            self._samples[step] = same
            return
        with suppress(DataError):  # The frame's own scan reports it.
            self._samples[step] = Sample.of(pixels, pipeline.run(to_array(pixels), mask), pipeline.min_box_size)

    def _first_of_period(self, step: int) -> int:
        return step - step % (_SAMPLES_A_PERIOD * self._stride)


class RecordedScene(Scene):
    """Of footage that can be read twice, so that its first frames have a scene too, and `step` may be set at will.

    `steps` is the footage's length, or 0 if that is unknown.
    """

    def __init__(self, steps: int, read: SampleReader) -> None:
        super().__init__()
        self._read = read
        self._stride = int(np.clip(steps // _SAMPLES, 1, _LONGEST_STRIDE)) if steps else _LONGEST_STRIDE

    def _window_of(self, end: int) -> range:
        return super()._window_of(max(end, _SAMPLES))

    def _sample(self, pipeline: Pipeline, step: int, pixels: Pixels, mask: np.ndarray | None) -> None:
        """A scan that begins within a period leaves its samples to be read in their order."""
        first = self._first_of_period(step)
        if step == first or first in self._samples:
            super()._sample(pipeline, step, pixels, mask)

    def _learn(self, window: range, pipeline: Pipeline) -> None:
        if missing := [step for step in window if step not in self._samples]:
            for sampled in self._read(range(missing[0], missing[-1] + 1, self._stride)):
                super()._sample(pipeline, *sampled)
        super()._learn(window, pipeline)
