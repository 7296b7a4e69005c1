"""The weighted Gaussian linear model, on which every selection method is built."""
