# Prints the coefficients, their errors and the residual sd of one fit.
# Arguments: "lm" or "biglm", the formula and the number of rows.
# Standard input: the formula's columns in turn, as raw float64.
arguments <- commandArgs(trailingOnly = TRUE)
formula <- as.formula(arguments[2])
input <- file("stdin", "rb")
read_column <- function(name) readBin(input, "double", as.integer(arguments[3]))
data <- list2DF(sapply(all.vars(formula), read_column, simplify = FALSE))

if (arguments[1] == "lm") {
  fit <- lm(formula, data)
} else {
  if (!requireNamespace("biglm", quietly = TRUE)) quit(status = 3)
  fit <- biglm::biglm(formula, data)
}
errors <- sqrt(diag(suppressWarnings(vcov(fit))))
residual_sd <- sqrt(deviance(fit) / (nrow(data) - sum(!is.na(coef(fit)))))
cat(sprintf("%.17g", c(coef(fit), errors, residual_sd)), "\n")
