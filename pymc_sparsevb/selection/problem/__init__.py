"""The regression, its prior on models and its unknown scales."""
