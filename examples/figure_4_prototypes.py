"""The paper's figure 4: the 14 prototypes of the extended feature set. Writes figure_4.png."""

from itertools import groupby

from lcdetect import haar

features = haar.enumerate_features((12, 12), pool="extended")
largest_features = [
    max(group, key=lambda feature: feature.rectangles[0][2] * feature.rectangles[0][3])
    for _, group in groupby(features, key=lambda feature: feature.prototype)
]
print(f"{len(largest_features)} prototypes give {len(features)} features in a 12x12 window")
haar.draw_features(largest_features).savefig("figure_4.png")
