"""From a possibilistic fit to its group in a result, and the questions asked of it."""
