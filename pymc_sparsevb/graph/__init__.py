"""Run PyTensor graphs in NumPy. Nothing here knows of regressions."""
