"""Normal predictors, with a knob for each way in which real data departs from the textbook."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from data_gen.spec import BLOCK_ROWS, Spec, level_names, split

Floats = NDArray[np.float64]

BLOCK_CELLS = 4_000_000
INTERCEPT = 2.0
INTEGER_SPREAD = 1_000
OUTLIER_SIZE = 30.0


@dataclass(frozen=True, kw_only=True)
class Linear(Spec):
    """Columns `y`, `x0`, `x1`, …, then categories `g0`, … and panel ids `id0`, ….

    With every knob at its default, the assumptions of least squares hold.
    """

    predictors: int = 3
    noise: float = 1.0
    """The standard deviation of the errors."""
    mean: float = 0.0
    """The mean of every predictor."""
    correlation: float = 0.0
    """The correlation of every pair of predictors."""
    collinearity: float = 0.0
    """The correlation of the last predictor with `x0`, such as 1 - 1e-12; at 1 it is a copy."""
    heteroscedasticity: float = 0.0
    """The slope in `x0` of the log of the errors' standard deviation."""
    autocorrelation: float = 0.0
    """The correlation of each error with the one before: an AR(1) process."""
    nonlinearity: float = 0.0
    """The coefficient of a centred square of `x0` that the formula leaves out."""
    outliers: float = 0.0
    """The share of rows whose error is 30 standard deviations off."""
    gaps: float = 0.0
    """The share of rows with a null in one of the predictors."""
    categories: tuple[int, ...] = ()
    """The number of levels of each string column."""
    panels: tuple[int, ...] = ()
    """The number of levels of each id column. Its effects move both `y` and `x0`."""
    weighted: bool = False
    """Whether there is a last column `w`, between 0.5 and 2, that has no part in the model."""
    sorted: bool = False
    """Whether `x0` rises steadily from the first row to the last."""
    dtype: str = "float64"
    """The type of the predictors. Integers have a standard deviation of 1,000, floats of 1."""

    @property
    def formula(self) -> str:
        terms = [*self._slopes, *(f"C(g{i})" for i in range(len(self.categories)))]
        effects = " + ".join(f"id{i}" for i in range(len(self.panels)))
        return "y ~ " + " + ".join(terms) + (f" | {effects}" if effects else "")

    @property
    def coefficients(self) -> dict[str, float]:
        intercept = {} if self.panels else {"Intercept": INTERCEPT}
        contrasts = {
            f"C(g{i})[T.{level}]": float(_level_effect(np.array(code)))
            for i, count in enumerate(self.categories)
            for code, level in enumerate(level_names("L", count))
            if code > 0
        }
        return intercept | self._slopes | contrasts

    @property
    def _slopes(self) -> dict[str, float]:
        return {f"x{j}": (-1) ** j * (1 + j % 8) / 4 for j in range(self.predictors)}

    def _blocks(self, rng: np.random.Generator) -> Iterator[pa.Table]:
        levels = [pa.array(level_names("L", count)) for count in self.categories]
        panel_effects = [rng.standard_normal(count) for count in self.panels]
        last_shock = rng.standard_normal()
        start = 0
        for size in split(self.rows, min(BLOCK_ROWS, BLOCK_CELLS // self.predictors)):
            z = self._standard_predictors(rng, start, size)
            shocks = self._shocks(rng, size, last_shock)
            y = INTERCEPT + self._errors(rng, shocks, z[0]) + self.nonlinearity * (z[0] ** 2 - 1)
            labels = {}
            for i, names in enumerate(levels):
                codes = rng.integers(len(names), size=size)
                labels[f"g{i}"] = names.take(codes)
                y += _level_effect(codes)
            for i, effects in enumerate(panel_effects):
                labels[f"id{i}"] = ids = rng.integers(len(effects), size=size)
                y += effects[ids]
                z[0] += effects[ids] / 2
            columns = {}
            gap_column = self._gap_column(rng, size)
            for j, (name, slope) in enumerate(self._slopes.items()):
                # y follows the stored values, so that rounding them adds no error.
                x = self._stored(z[j])
                y += slope * x.astype(np.float64, copy=False)
                columns[name] = pa.array(x, mask=gap_column == j if self.gaps else None)
            weights = {"w": rng.uniform(0.5, 2, size)} if self.weighted else {}
            yield pa.table({"y": y} | columns | labels | weights)
            start, last_shock = start + size, shocks[-1]

    def _standard_predictors(self, rng: np.random.Generator, start: int, size: int) -> Floats:
        """One predictor a row, each with mean 0 and variance 1."""
        z = rng.standard_normal((self.predictors, size))
        if self.correlation:
            z = _blend(rng.standard_normal(size), z, np.sqrt(self.correlation))
        if self.sorted:
            z[0] = np.sqrt(12) * ((np.arange(start, start + size) + 0.5) / self.rows - 0.5)
        if self.collinearity:
            z[-1] = _blend(z[0], rng.standard_normal(size), self.collinearity)
        return z

    def _shocks(self, rng: np.random.Generator, size: int, previous: float) -> Floats:
        """Standard normal values that carry on from `previous`."""
        shocks = rng.standard_normal(size)
        if rho := self.autocorrelation:
            from scipy.signal import lfilter

            shocks, _ = lfilter([np.sqrt(1 - rho**2)], [1, -rho], shocks, zi=[rho * previous])
        return shocks

    def _errors(self, rng: np.random.Generator, shocks: Floats, z0: Floats) -> Floats:
        if self.outliers:
            struck = rng.random(len(shocks)) < self.outliers
            shocks = shocks + struck * np.copysign(OUTLIER_SIZE, shocks)
        return self.noise * np.exp(self.heteroscedasticity * z0) * shocks

    def _gap_column(self, rng: np.random.Generator, size: int) -> NDArray[np.int64]:
        """For each row, the predictor that is null, or -1."""
        return np.where(rng.random(size) < self.gaps, rng.integers(self.predictors, size=size), -1)

    def _stored(self, z: Floats) -> NDArray[np.generic]:
        if np.issubdtype(self.dtype, np.integer):
            return np.rint(self.mean + INTEGER_SPREAD * z).astype(self.dtype)
        return (self.mean + z).astype(self.dtype, copy=False)


def _blend(shared: Floats, own: Floats, correlation: float) -> Floats:
    """Unit-variance values with the given correlation to `shared`."""
    blended: Floats = correlation * shared + np.sqrt((1 - correlation) * (1 + correlation)) * own
    return blended


def _level_effect(codes: NDArray[np.int64]) -> Floats:
    """Zero at the reference level, and different at every other."""
    return np.sin(codes)
