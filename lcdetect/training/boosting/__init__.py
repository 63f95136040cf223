"""Boosted decision trees: LogitBoost, and Discrete, Real and Gentle AdaBoost.

Read the modules in this order:

- `booster`: the boosting loop, which adds one tree at a time to the samples' raw scores.
- `losses`: each algorithm's gradients, hessians and leaf values.
- `trees`: level-wise tree growing, with a randomized feature search.
- `splits`: the best threshold or category subset of each feature, from histograms.
- `sampling`: weight trimming and importance sampling, which shrink the split search.
- `table`, `classifier`: the same loop on a precomputed feature matrix, and its scikit-learn estimator.
"""
