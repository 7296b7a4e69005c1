"""The deviance, its simulation, and the contours that approximate its tail probability."""
