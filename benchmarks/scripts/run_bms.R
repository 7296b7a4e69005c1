# Enumerate every model with BMS, under a unit-information g-prior and a uniform model prior.
folder <- commandArgs(trailingOnly = TRUE)[1]
read <- function(name) as.matrix(read.table(file.path(folder, paste0(name, ".txt"))))
data <- cbind(y = read("y")[, 1], read("X"))
seconds <- system.time(
  fit <- BMS::bms(data, mcmc = "enumerate", g = "UIP", mprior = "uniform", user.int = FALSE)
)[["elapsed"]]
write(seconds, file.path(folder, "seconds.txt"))
write(coef(fit, order.by.pip = FALSE)[, "PIP"], file.path(folder, "answer.txt"), ncolumns = 1)
