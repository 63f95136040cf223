"""Stage-by-stage cascade training with hard negative mining: Viola-Jones cascades and soft cascades."""
