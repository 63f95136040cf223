"""Plot the trajectories and line crossings that `track` gives for PETS 2009, for the README.

The figure contains no pixels of the video, which is third-party data.
"""

from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from networks import get_data_path

import lcdetect
from lcdetect.evaluation.plots import render_figure

OUTPUT_PATH = Path(__file__).resolve().parent.parent / "docs/trails.png"
LINE = (384, 0, 384, 576)
COMMAND = "lcdetect track vtest.avi --line {},{},{},{}".format(*LINE)
_MARGIN_PIXELS = 25  # above and below the trajectories
_DIRECTION_STYLES = {"forward": ("to the right", "-"), "backward": ("to the left", "--")}


def draw_trajectories(panel: Axes, columns: dict[str, np.ndarray]) -> None:
    """Draw LINE, and the box centers of each track in `columns`, with a dot at its last position."""
    xs, ys = columns["x"] + columns["w"] / 2, columns["y"] + columns["h"] / 2
    for track_id in np.unique(columns["id"]):
        in_track = columns["id"] == track_id
        (trajectory,) = panel.plot(xs[in_track], ys[in_track], lw=1.3, alpha=0.85)
        panel.plot(xs[in_track][-1], ys[in_track][-1], "o", ms=4, color=trajectory.get_color())
    panel.plot(LINE[::2], LINE[1::2], color="black", lw=2)
    y_limits = (ys.max() + _MARGIN_PIXELS, ys.min() - _MARGIN_PIXELS)
    panel.set(xlim=(0, 2 * LINE[0]), ylim=y_limits, aspect="equal", xticks=[], yticks=[])


def draw_counts(panel: Axes, events: list[dict], duration_seconds: float) -> None:
    """Draw the cumulative number of crossing `events` in each direction, against time."""
    for direction, (label, style) in _DIRECTION_STYLES.items():
        times = sorted(event["time"] for event in events if event["event"] == direction)
        counts = [*range(len(times) + 1), len(times)]
        panel.step(
            [0, *times, duration_seconds], counts, style, color="black", where="post", label=f"{len(times)} {label}"
        )
    panel.set(title="Crossings of the line", xlabel="seconds", xlim=(0, duration_seconds), ylim=0)
    panel.yaxis.set_major_locator(MaxNLocator(integer=True))
    panel.grid(alpha=0.3)
    panel.legend(loc="upper left")


def main() -> None:
    """Track PETS 2009, and write the figure to OUTPUT_PATH."""
    tracks = lcdetect.track(get_data_path("data/pets2009/vtest.avi"), line=LINE)
    columns = {name: np.asarray(column) for name, column in tracks.to_dict().items()}
    figure = Figure(figsize=(11, 3.9), layout="constrained")
    trajectory_panel, count_panel = figure.subplots(1, 2, width_ratios=(2, 1))
    draw_trajectories(trajectory_panel, columns)
    trajectory_panel.set_title(f"Head trajectories: {tracks.count} people counted")
    draw_counts(count_panel, tracks.events, columns["time"].max())
    figure.suptitle(COMMAND, family="monospace")
    OUTPUT_PATH.write_bytes(render_figure(figure))
    print(f"wrote {OUTPUT_PATH}: {tracks.count} people, {tracks.crossings}")


if __name__ == "__main__":
    main()
