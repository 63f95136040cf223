"""Training data: positive samples, augmentation, synthetic negatives and hard negative mining."""
