"""A picture of the last scene that was learnt."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from lcdetect.core.files import PathLike
from lcdetect.core.outputs import Output
from lcdetect.io.images import create_image_output, encode_image
from lcdetect.jobs.frames import Frame
from lcdetect.jobs.parts import Sink
from lcdetect.jobs.sources import Source
from lcdetect.scene.drawing import draw_scene
from lcdetect.scene.model import SceneModel


@dataclass
class _State:
    encoded_image: np.ndarray | None = None  # the bytes of the output file, since a resumed job may see no more frames


class ScenePicture(Sink):
    name = "scene"
    state: _State

    def __init__(self, path: PathLike, overwrite: bool) -> None:
        self._output = create_image_output(path, overwrite)
        self.state = _State()
        self._scene: SceneModel | None = None
        self._drawn_scene: SceneModel | None = None

    @property
    def outputs(self) -> Mapping[str, Output]:
        return {"--draw-scene": self._output}

    def write(self, source: Source, frame: Frame) -> None:
        self._scene = frame.scene or self._scene

    def export_state(self) -> _State:
        self._draw_latest_scene()
        return self.state

    def _draw_latest_scene(self) -> None:
        if self._scene is not None and self._scene is not self._drawn_scene:
            content = encode_image(draw_scene(self._scene), Path(self._output.path).suffix)
            self.state.encoded_image = np.frombuffer(content, np.uint8)
            self._drawn_scene = self._scene

    def finish(self) -> None:
        self._draw_latest_scene()
        if self.state.encoded_image is not None:
            self._output.write(self.state.encoded_image.tobytes())
