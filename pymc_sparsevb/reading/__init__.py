"""From a PyMC model to a problem. The only code that inspects PyTensor graphs."""
