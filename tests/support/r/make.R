# Writes the data and R's results that the tests compare with. In this folder: Rscript make.R
suppressMessages({library(car); library(fixest); library(jsonlite); library(sandwich)})

save_json <- function(entries, name) {
  lines <- sapply(entries, toJSON, digits = I(12), auto_unbox = TRUE, na = "null", null = "null")
  writeLines(c("{", paste0('"', names(entries), '": ', lines, collapse = ",\n"), "}"), name)
}

set.seed(1)
n <- 40
d <- data.frame(
  x = round(rnorm(n, 5, 2), 2), z = round(rexp(n) + 0.1, 2), o = round(rnorm(n), 2),
  w = round(exp(rnorm(n, 0, 1.5)) + 0.01, 2), g = sample(c("a", "b", "c"), n, TRUE),
  h = sample(c("u", "v"), n, TRUE), firm = sample(9, n, TRUE), year = sample(5, n, TRUE)
)
d$y <- round(100 + d$x - 2 * d$z + (d$g == "b") + rnorm(n) * d$z, 2)
d$s <- round(d$x + d$z, 2)
d$z[7] <- NA
new <- data.frame(x = c(4, 20, 5), z = c(1, 2, 0.5), o = c(0, 1, -1), g = c("c", "a", "b"), h = "v")
new$s <- new$x + new$z
save_json(list(fitted = as.list(d), new = as.list(new)), "data.json")

cases <- list(
  simple = list("y ~ x"),
  weighted = list("y ~ x + z + g", "w"),
  interactions = list("y ~ x*g + z*h"),
  crossed = list("y ~ g*h + x", "w"),
  aliased = list("y ~ x + z + s + g"),
  no_intercept = list("y ~ x + z - 1", "w"),
  cell_means = list("y ~ g + x - 1"),
  offset = list("y ~ x + g + offset(o)", "w"),
  transformed = list("log(y) ~ sqrt(z) + I(x^2) + offset(o/100)")
)
for_cases <- function(describe) lapply(cases, function(case) {
  d$weight <- if (length(case) > 1) d$w else rep(1, n)
  model <- do.call(lm, list(as.formula(case[[1]]), d, weights = d$weight))
  c(list(formula = case[[1]], weights = if (length(case) > 1) case[[2]]), describe(model, d))
})
by_term <- function(table) list(
  term = I(rownames(table)), df = table$Df, sum_sq = table$`Sum Sq`, f = table$`F value`,
  p = table$`Pr(>F)`
)

save_json(for_cases(function(m, d) {
  s <- summary(m)
  f <- s$fstatistic
  bounds <- function(kind) unname(t(suppressWarnings(predict(m, new, interval = kind, level = 0.9))))
  list(
    table = unname(t(coef(s))), conf_int = unname(na.omit(confint(m, level = 0.9))),
    figures = list(
      nobs = nobs(m), df_resid = m$df.residual, df_model = f[[2]], sse = deviance(m),
      sigma = s$sigma, r2 = s$r.squared, adj_r2 = s$adj.r.squared, fvalue = f[[1]],
      f_pvalue = pf(f[[1]], f[[2]], f[[3]], lower.tail = FALSE), loglik = c(logLik(m)),
      aic = AIC(m), bic = BIC(m)
    ),
    anova_1 = by_term(anova(m)),
    anova_2 = by_term(suppressMessages(Anova(m, singular.ok = TRUE))),
    confidence = bounds("confidence"), prediction = bounds("prediction")
  )
}), "lm.json")

cases <- cases[c("weighted", "interactions", "aliased", "no_intercept", "offset")]
save_json(for_cases(function(m, d) list(rows = as.integer(names(resid(m))) - 1, columns = list(
  fitted = fitted(m), residual = resid(m), standardized = weighted.residuals(m) / sigma(m),
  leverage = hatvalues(m), studentized = rstandard(m), studentized_external = rstudent(m),
  cooks_distance = cooks.distance(m), dffits = dffits(m)
))), "residuals.json")

save_json(for_cases(function(m, d) {
  errors <- function(v) sqrt(diag(v))
  tested <- function(v) {
    test <- linearHypothesis(m, "x = 0.5", vcov. = v, singular.ok = TRUE)
    list(stderr = errors(v), wald = test$F[2], p = test$`Pr(>F)`[2])
  }
  f <- suppressMessages(feols(formula(m), d, weights = ~weight))
  clustered <- function(by, ...) {
    raw <- suppressWarnings(vcov(f, cluster = by, ssc = ssc(...), vcov_fix = FALSE))
    # Negative eigenvalues go where X'WX is the identity, and not among the coefficients.
    root <- chol(solve(vcov(f, "iid")))
    parts <- eigen(root %*% raw %*% t(root), symmetric = TRUE)
    stderr <- sqrt(rowSums((solve(root, parts$vectors) %*% diag(sqrt(pmax(parts$values, 0))))^2))
    df <- min(lengths(lapply(model.frame(by, d[obs(f), ]), unique))) - 1
    list(stderr = stderr, p = c(2 * pt(-abs(coef(f) / stderr), df)), repaired = min(parts$values) < -1e-10 * max(parts$values))
  }
  list(
    sandwich = c(
      sapply(paste0("HC", 0:3), function(type) tested(vcovHC(m, type)), simplify = FALSE),
      list(
        lags_3 = tested(NeweyWest(m, lag = 3, prewhite = FALSE)),
        lags_1_adjusted = tested(NeweyWest(m, lag = 1, prewhite = FALSE, adjust = TRUE))
      )
    ),
    anova_HC3 = if (!anyNA(coef(m))) head(Anova(m, vcov. = vcovHC(m))$F, -1),
    fixest = list(
      firm = clustered(~firm), smallest = clustered(~firm + year),
      each = clustered(~firm + year, G.df = "conventional")
    )
  )
}), "covariances.json")

d <- na.omit(d)
nested <- lapply(c("y ~ x", "y ~ x + z", "y ~ x*g + z"), lm, d)
table <- do.call(anova, nested)
joint <- linearHypothesis(nested[[3]], c("x + 2*z = -3", "gb = gc"))
pearson <- cor.test(d$x, d$y, alternative = "greater")
save_json(list(
  nested = list(
    df_resid = table$Res.Df, sse = table$RSS, df = table$Df, sum_sq = table$`Sum of Sq`,
    f = table$F, p = table$`Pr(>F)`
  ),
  wald = c(joint$F[2], joint$`Pr(>F)`[2]),
  vif = vif(lm(y ~ x + z + I(x * z), d, weights = w)),
  pearson = c(pearson$estimate, pearson$statistic, pearson$p.value),
  standardized = coef(lm(scale(y) ~ scale(x) + scale(z), d))[-1],
  spline = predict(lm(y ~ splines::bs(x, df = 6) + z, d), new[-2, ]),
  polynomial = predict(lm(y ~ poly(x, 3) + z, d), new)
), "tests.json")
save_json(as.list(airquality[c("Temp", "Wind", "Ozone")]), "airquality.json")
