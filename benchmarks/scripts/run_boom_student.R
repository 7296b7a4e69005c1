# Run BoomSpikeSlab's sampler for Student t errors, for 1,000 sweeps. See responses.py.
suppressMessages(library(BoomSpikeSlab))
setwd(commandArgs(trailingOnly = TRUE)[1])
X <- as.matrix(read.table("X.txt"))
y <- scan("y.txt", quiet = TRUE)
rho <- c(1, scan("rho.txt", quiet = TRUE))
prior <- StudentSpikeSlabPrior(cbind(1, X), y, prior.inclusion.probabilities = rho)
seconds <- system.time(
  fit <- lm.spike(
    y ~ X, niter = 1000, prior = prior, error.distribution = "student", ping = 0, seed = 1
  )
)[["elapsed"]]
write(seconds, "seconds.txt")
write(colMeans(fit$beta[-(1:100), -1] != 0), "answer.txt", ncolumns = 1)
