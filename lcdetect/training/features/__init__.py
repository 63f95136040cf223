"""Feature spaces for the split search: Haar-like features, local binary patterns and channel pixel differences."""
