# Run susieR on a Gaussian response, allowing twice as many effects as the prior expects.
setwd(commandArgs(trailingOnly = TRUE)[1])
invisible(loadNamespace("susieR"))
X <- as.matrix(read.table("X.txt"))
y <- scan("y.txt", quiet = TRUE)
effects <- max(10, 2 * round(sum(scan("rho.txt", quiet = TRUE))))
seconds <- min(replicate(3, system.time(fit <<- susieR::susie(X, y, L = effects))[["elapsed"]]))
write(seconds, "seconds.txt")
write(fit$pip, "answer.txt", ncolumns = 1)
