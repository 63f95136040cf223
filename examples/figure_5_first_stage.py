"""The paper's figure 5: the first features of both shipped Haar models, on the mean of their positives.

Writes figure_5_object-centered.png and figure_5_local-context.png.
"""

import lcdetect
from lcdetect import haar

for name in ("object-centered", "local-context"):
    model = lcdetect.load_model(name)
    stage = model.stages[0]
    print(f"{name}: the first stage has {stage.tree_count} trees on {len(stage.features)} features")
    mean_window = None if model.prototypes is None else model.prototypes.mean(axis=0)
    figure = haar.draw_features(stage.features[:14], background=mean_window)
    figure.suptitle(name)
    figure.savefig(f"figure_5_{name}.png")
