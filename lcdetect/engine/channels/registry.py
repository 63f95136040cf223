"""The registry of channel implementations, by feature family name."""

from typing import Any, NamedTuple

from numba.extending import overload

from lcdetect.engine.channels.cells import CellPlanes, fill_cell_channels
from lcdetect.engine.channels.pixels import PixelPlanes, fill_pixel_channels
from lcdetect.engine.channels.planes import PlaneLayout
from lcdetect.engine.levels import DEFAULT_TILE_SIZE, TileSize
from lcdetect.model.families import CELLS, CHANNELS, FeatureFamily

ChannelPlanes = PixelPlanes | CellPlanes
_KERNELS_BY_PLANES_TYPE = {PixelPlanes: fill_pixel_channels, CellPlanes: fill_cell_channels}


class ChannelConfig(NamedTuple):
    """The buffer type and tile size with which a feature family's channels are computed."""

    family: FeatureFamily
    planes_type: type[PixelPlanes] | type[CellPlanes]
    tile_size: TileSize

    def create_layout(self, patch_size: tuple[int, int]) -> PlaneLayout:
        """Return the plane layout for patches of `patch_size`, (width, height) in pixels."""
        return PlaneLayout.from_patch_size(patch_size, self.family.cell_size, self.tile_size)


CHANNEL_CONFIGS = {
    CHANNELS.name: ChannelConfig(CHANNELS, PixelPlanes, DEFAULT_TILE_SIZE),
    # The overhang of a tall patch would be a large fraction of a small tile.
    CELLS.name: ChannelConfig(CELLS, CellPlanes, TileSize(768, 416)),
}


def fill_channels(planes: ChannelPlanes, width: int, height: int) -> None:
    """Compute `planes.channels` from the top left `width` x `height` pixels of `planes.tile`. Callable in kernels."""
    _KERNELS_BY_PLANES_TYPE[type(planes)](planes, width, height)


@overload(fill_channels)
def _overload_fill_channels(planes: Any, width: Any, height: Any) -> Any:
    """Dispatch on the type of `planes` at compile time, so that a model compiles only its family's kernel."""
    fill_kernel = _KERNELS_BY_PLANES_TYPE[planes.instance_class]

    def call_kernel(planes: Any, width: Any, height: Any) -> None:
        fill_kernel(planes, width, height)

    return call_kernel
