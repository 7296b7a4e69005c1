"""The search for the posterior's modes, which the Markov chains start in and cross between."""
