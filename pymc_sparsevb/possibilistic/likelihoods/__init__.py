"""What the refits ask of a likelihood, and the likelihoods that have closed forms."""
