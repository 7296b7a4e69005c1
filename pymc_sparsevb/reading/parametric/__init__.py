"""From a PyMC model with continuous parameters to a possibilistic problem."""
