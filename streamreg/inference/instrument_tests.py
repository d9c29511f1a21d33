"""Whether instruments are strong, valid and needed. As in fixest, errors are taken as classical."""

from streamreg.errors import ModelError
from streamreg.inference.distributions import chi2_pvalue, ratio
from streamreg.inference.estimates import Estimates
from streamreg.inference.hypotheses import TestResult, f_test
from streamreg.inference.least_squares import Stages


def first_stage(fit: Estimates) -> dict[str, TestResult]:
    stages = _stages(fit)
    df = fit.df_resid + stages.endogenous - stages.excluded
    return {
        name: f_test(
            f"First-stage F of {name}", _f(shares, stages.excluded, df), stages.excluded, df
        )
        for name, shares in stages.first.items()
    }


def sargan(fit: Estimates) -> TestResult | None:
    stages = _stages(fit)
    if not (df := stages.excluded - stages.endogenous):
        return None
    statistic = float(ratio(fit.nobs * stages.projected, fit.sse))
    return TestResult("Sargan", statistic, df, chi2_pvalue(statistic, df))


def wu_hausman(fit: Estimates) -> TestResult:
    stages = _stages(fit)
    df = stages.endogenous, fit.df_resid - stages.endogenous
    return f_test("Wu-Hausman", _f(stages.augmented, *df), *df)


def _f(shares: tuple[float, float], df: int, df_resid: int) -> float:
    explained, left = shares
    return float(ratio(explained * df_resid, left * df))


def _stages(fit: Estimates) -> Stages:
    if fit._solution.stages is None:
        raise ModelError(f"{fit.formula} has no instruments, as 'y ~ x | price ~ cost' has.")
    return fit._solution.stages
