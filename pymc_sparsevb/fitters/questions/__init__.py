"""The questions that a result of fit_im answers. Some run further fits."""
