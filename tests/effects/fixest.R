# Writes fixest.json beside this script, from the panel that panels.py saves in the given folder.
library(fixest)
setFixest_notes(FALSE)
panel <- read.csv(file.path(commandArgs(TRUE)[1], "panel.csv"))
here <- dirname(sub("--file=", "", grep("--file=", commandArgs(), value = TRUE)))

formulas <- c(
  "y ~ x + d | worker",
  "y ~ x + fixed + kind | worker",
  "y ~ x + d | team^year",
  "y ~ x + d | worker + firm",
  "y ~ x + fixed + kind | firm + worker",
  "y ~ x + d | kind + year",
  "y ~ x + d | worker + firm + year",
  "y ~ x | worker + kind^year",
  "y ~ x | d ~ z1",
  "y ~ x + kind | d + e ~ z1 + z2 + z3",
  "y ~ x | worker | d ~ z1 + z2",
  "y ~ x | worker + firm | d + e ~ z1 + z2 + z3"
)
covariances <- list(
  classical = "iid", HC1 = "hetero", worker = ~worker, team = ~team, "worker firm" = ~ worker + firm,
  NW = NW(2) ~ worker + year, DK = DK(2) ~ year
)
test <- function(t) if (is.list(t)) list(statistic = t$stat, p = t$p, df = c(t$df, t$df1, t$df2))

results <- list()
for (formula in formulas) for (weighted in c(FALSE, TRUE)) {
  m <- feols(as.formula(formula), panel, weights = if (weighted) ~w, fixef.tol = 1e-11, vcov = "iid")
  result <- list(
    formula = formula, weighted = weighted, nobs = nobs(m), df_resid = nobs(m) - m$nparams,
    coef = as.list(coef(m)), sse = m$ssr, r2 = unname(r2(m, "r2")), adj_r2 = unname(r2(m, "ar2")),
    r2_within = unname(r2(m, "wr2")), fitted = head(fitted(m), 5), residuals = head(resid(m), 5),
    errors = lapply(covariances, function(v) {
      s <- summary(m, vcov = v)
      stopifnot(min(eigen(vcov(m, vcov = v, vcov_fix = FALSE))$values) > 0)  # nothing to repair
      list(stderr = I(unname(se(s))), p = I(unname(pvalue(s))))
    })
  )
  if (isTRUE(m$is_iv)) {
    result$first_stage <- unname(lapply(fitstat(m, "ivf1"), test))
    result$first_stage_by_team <- unname(lapply(m$iv_first_stage, function(stage) {
      test(wald(stage, "^z", vcov = ~team, print = FALSE))
    }))
    result$wu_hausman <- test(m$iv_wh)
    result$sargan <- test(m$iv_sargan)
  }
  results[[length(results) + 1]] <- jsonlite::toJSON(result, auto_unbox = TRUE, digits = I(12))
}
writeLines(c("[", paste(results, collapse = ",\n"), "]"), file.path(here, "fixest.json"))
