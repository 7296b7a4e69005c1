"""From a PyMC model to a spike-and-slab regression."""
