"""The boosting loop: forward stagewise additive modeling with decision trees.

The model is a sum of trees, and a sample's *raw score* F is the sum of the leaves that it reaches. Each iteration

1. computes the gradient g and hessian h of the loss at every sample's F,
2. grows a tree that groups samples of similar g / h,
3. computes each leaf's value from its sums of g and h, and
4. updates ``F += shrinkage * leaf_value``.

The `Loss` determines steps 1 and 3, so this one loop implements LogitBoost, the AdaBoost variants and box regression.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from lcdetect.model.families import MAX_LEAF_UNITS
from lcdetect.training.boosting.losses import Loss, sum_derivatives_by_leaf
from lcdetect.training.boosting.trees import Tree, TreeGrower

# Maps the derivatives of all samples to a subsample's feature data and its importance-weighted derivatives.
Subsampler = Callable[[np.ndarray], tuple[Any, np.ndarray]]


@dataclass(frozen=True)
class Booster:
    """Generator of boosted trees.

    Attributes
    ----------
    grower : TreeGrower
        Finds each tree's splits.
    shrinkage : float
        Learning rate, which multiplies every leaf value.
    leaf_unit : float or None
        If set, leaves are rounded to integer multiples of it, at most MAX_LEAF_UNITS in magnitude. Later trees
        correct the rounding error, since the raw scores are updated with the rounded values.
    subsample : Subsampler or None
        If set, each tree's splits are searched on a new subsample. Leaf values always use all samples.
    bias : float
        Added to the raw scores when the loss is evaluated. It is not part of any tree.
    """

    grower: TreeGrower
    shrinkage: float
    leaf_unit: float | None = None
    subsample: Subsampler | None = None
    bias: float = 0.0

    def generate_trees(
        self, feature_data: Any, loss: Loss, raw_scores: np.ndarray, rng: np.random.Generator
    ) -> Iterator[Tree]:
        """Yield one tree per boosting iteration, until the caller stops iterating.

        Parameters
        ----------
        feature_data : Any
            The samples, in the layout of the grower's feature space.
        loss : Loss
            Holds the targets and weights of the same samples.
        raw_scores : ndarray of shape (samples,)
            Initial raw scores. Each tree is added to them in place before it is yielded.
        rng : Generator
            Draws the candidate features.
        """
        grower = self.grower
        while True:
            derivatives = loss.compute_derivatives(raw_scores + self.bias)
            if self.subsample is None:
                levels, leaf_indices = grower.grow_tree(feature_data, derivatives, loss.criterion, rng)
            else:
                levels, _ = grower.grow_tree(*self.subsample(derivatives), loss.criterion, rng)
                leaf_indices = grower.compute_leaf_indices(levels, feature_data, len(raw_scores))
            gradients, hessians = sum_derivatives_by_leaf(leaf_indices, 1 << grower.depth, derivatives)
            leaf_values = loss.compute_leaf_values(gradients, hessians, grower.regularization)
            tree = Tree(levels, self._quantize_leaves(self.shrinkage * leaf_values))
            raw_scores += tree.leaves[leaf_indices]
            yield tree

    def _quantize_leaves(self, values: np.ndarray) -> np.ndarray:
        """Round leaf values to the precision in which the model stores them."""
        if self.leaf_unit is not None:
            values = np.clip(np.rint(values / self.leaf_unit), -MAX_LEAF_UNITS, MAX_LEAF_UNITS) * self.leaf_unit
        return values.astype(np.float32)
