"""Model averaging: enumeration, adaptive sampling without replacement, and Markov chains."""
