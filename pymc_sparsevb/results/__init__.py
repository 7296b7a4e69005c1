"""From a fit to an ArviZ result, and from a result to tables."""
