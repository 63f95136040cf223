"""Classify 25x25 crops as face or non-face by Haar-like features and Gentle AdaBoost.

The data is the 200 crops of Labeled Faces in the Wild that ship with scikit-image. Writes face_features.png.
"""

import numpy as np
from skimage.data import lfw_subset
from skimage.util import img_as_ubyte
from sklearn.model_selection import train_test_split

from lcdetect import GentleBoostClassifier, haar

windows = img_as_ubyte(lfw_subset())
is_face = np.arange(len(windows)) < 100
features = haar.enumerate_features((25, 25), pool="extended")[::10]
values = haar.evaluate_features(windows, features)

train_values, test_values, train_labels, test_labels = train_test_split(
    values, is_face, stratify=is_face, random_state=0
)
classifier = GentleBoostClassifier(n_estimators=50).fit(train_values, train_labels)
print(f"{len(features)} features; accuracy on held-out crops: {classifier.score(test_values, test_labels):.2f}")

selected_features = features[classifier.selected_features_[:7]]
haar.draw_features(selected_features, background=windows[is_face].mean(axis=0)).savefig("face_features.png")
