"""Run millipede for 1,500 iterations on the declared prior, in its own environment."""

import sys
import time
from pathlib import Path

import millipede
import numpy as np
import pandas as pd

folder = Path(sys.argv[1])
X, y, rho, sd = (np.loadtxt(folder / f"{name}.txt") for name in ("X", "y", "rho", "sd"))
frame = pd.DataFrame(X).rename(columns=str).assign(y=y)
kind, columns = millipede.NormalLikelihoodVariableSelector, ["y"]
if np.isin(y, [0, 1]).all():
    kind = millipede.BernoulliLikelihoodVariableSelector
elif (y % 1 == 0).all():
    kind, columns = millipede.NegativeBinomialLikelihoodVariableSelector, ["y", "offset"]
    frame = frame.assign(offset=0.0)
started = time.perf_counter()
selector = kind(frame, *columns, S=float(rho.sum()), tau=float(sd[0] ** -2))
selector.run(T=1000, T_burnin=500, verbosity=None, seed=1)
np.savetxt(folder / "seconds.txt", [time.perf_counter() - started])
np.savetxt(folder / "answer.txt", selector.pip.to_numpy())
