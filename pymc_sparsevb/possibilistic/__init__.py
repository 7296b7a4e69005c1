"""The numerics of possibilistic inferential models. Arrays in and out."""
