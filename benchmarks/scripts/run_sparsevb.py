"""Run PyPI's sparsevb, for a logit or Gaussian response, in its own environment. See peers.py."""

import sys
import time
import warnings
from pathlib import Path

import numpy as np
import sparsevb

warnings.simplefilter("ignore")
folder = Path(sys.argv[1])
X, y = np.loadtxt(folder / "X.txt"), np.loadtxt(folder / "y.txt")
seconds = []
for _ in range(4):
    started = time.perf_counter()
    fit = (sparsevb.svb_fit_logit if np.isin(y, [0, 1]).all() else sparsevb.svb_fit_linear)(X, y)
    seconds.append(time.perf_counter() - started)
np.savetxt(folder / "seconds.txt", [np.median(seconds[1:])])
np.savetxt(folder / "answer.txt", fit["gamma"])
