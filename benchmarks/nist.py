"""Correct digits on NIST's problems, beside other tools: `python -m benchmarks.nist FOLDER`."""

import argparse
import shutil
import subprocess
import sys
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

import streamreg as sr
from benchmarks.markdown import table
from benchmarks.nist_problems import Digits, Problem, load_problems

R_MISSING_PACKAGE = 3


def streamreg(problem: Problem, formula: str | None = None) -> Digits:
    fit = sr.ols(formula or problem.formula, problem.columns)
    return problem.digits(fit.coef, fit.stderr, fit.sigma)


def statsmodels(problem: Problem, method: str) -> Digits:
    import statsmodels.api as sm

    y, *predictors = problem.columns.values()
    x = np.column_stack([np.ones_like(y)] * problem.intercept + predictors)
    with warnings.catch_warnings(action="ignore"):
        fit = sm.OLS(y, x).fit(method=method)
        return problem.digits(fit.params, fit.bse, np.sqrt(fit.scale))


def in_r(problem: Problem, function: str) -> Digits:
    if not shutil.which("Rscript"):
        raise ModuleNotFoundError(name="R")
    script = Path(__file__).with_suffix(".R")
    # Raw bytes in, as R's reading of decimals is not correctly rounded.
    done = subprocess.run(
        ["Rscript", str(script), function, problem.formula, str(len(problem.columns["y"]))],
        input=np.concatenate(list(problem.columns.values())).tobytes(),
        stdout=subprocess.PIPE,
    )
    if done.returncode == R_MISSING_PACKAGE:
        raise ModuleNotFoundError(name=function)
    done.check_returncode()
    *figures, residual_sd = (float(word.replace(b"NA", b"nan")) for word in done.stdout.split())
    coef, se = np.reshape(figures, (2, -1))
    return problem.digits(coef, se, residual_sd)


SOLVERS: dict[str, Callable[[Problem], Digits]] = {
    "ceiling": Problem.ceiling,
    "streamreg": streamreg,
    "statsmodels": partial(statsmodels, method="pinv"),
    "statsmodels, QR": partial(statsmodels, method="qr"),
    "R lm": partial(in_r, function="lm"),
    "R biglm": partial(in_r, function="biglm"),
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.nist", description=__doc__)
    parser.add_argument("folder", type=Path, help="holds certified.json and the problems")
    folder = parser.parse_args().folder
    if not (folder / "certified.json").is_file():
        parser.error(f"{folder} holds no certified.json")
    problems = load_problems(folder)

    columns = {}
    for name, solver in SOLVERS.items():
        try:
            columns[name] = [_cell(solver(problem)) for problem in problems.values()]
        except ModuleNotFoundError as error:
            print(f"Skipped {name}: {error.name} is not installed.", file=sys.stderr)
    rows = [list(row) for row in zip(problems, *columns.values(), strict=True)]

    filip, formula = problems["Filip"], "y ~ poly(x, 10)"
    exact = {"ceiling": filip.ceiling("f64_exact_powers"), "streamreg": streamreg(filip, formula)}
    rows.append([f"Filip, `{formula}`", *(_cell(exact[c]) if c in exact else "" for c in columns)])

    print("Correct digits: worst coefficient / worst standard error / residual standard deviation.")
    print("The ceiling is an exact solve of the float64 data. A dropped term counts as 0.\n")
    print(table(["", *columns], rows))


def _cell(digits: Digits) -> str:
    return " / ".join(f"{value:.1f}" for value in digits)


if __name__ == "__main__":
    main()
