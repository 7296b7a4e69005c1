# Run BoomSpikeSlab's probit sampler for 1,000 sweeps on the declared prior. See peers.py.
suppressMessages(library(BoomSpikeSlab))
setwd(commandArgs(trailingOnly = TRUE)[1])
X <- as.matrix(read.table("X.txt"))
y <- scan("y.txt", quiet = TRUE)
prior <- LogitZellnerPrior(X, y, prior.inclusion.probabilities = scan("rho.txt", quiet = TRUE))
prior$mu <- rep(0, ncol(X))
prior$siginv <- diag(scan("sd.txt", quiet = TRUE)^-2)
seconds <- system.time(
  fit <- probit.spike(
    y ~ X - 1, niter = 1000, prior = prior, initial.value = rep(0, ncol(X)), ping = 0, seed = 1
  )
)[["elapsed"]]
write(seconds, "seconds.txt")
write.table(fit$beta[-(1:100), ], "answer.txt", row.names = FALSE, col.names = FALSE)
