"""Models as immutable, validated data. `lcdetect.training` creates them and `lcdetect.detection` runs them.

Read the modules in this order:

- `families`: the features that a tree node can test (Haar, LBP, and differences of channel pixels).
- `cascade`: the boosted cascade that accepts or rejects a window.
- `refiner`: the boosted forests that rescore and regress the cascade's candidate boxes.
- `objects`: the object classes, their sizes, and their suppression settings.
- `model`: all of these together with scan settings and score calibration, and their file sections.
"""
