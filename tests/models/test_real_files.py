"""Public files, fitted as they are."""

from fractions import Fraction

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import statsmodels.formula.api as smf

import streamreg as sr
from tests.support.feeding import assert_close


def test_taxi_files_whose_types_drift(reference):
    folder = reference / "real" / "nyc_green"
    formula = (
        "total_amount ~ C(payment_type) + store_and_fwd_flag + trip_distance + passenger_count"
    )
    frame = pd.concat(map(pd.read_parquet, sorted(folder.iterdir())), ignore_index=True)
    fit, expected = sr.ols(formula, folder, vcov="HC1"), smf.ols(formula, frame).fit(cov_type="HC1")
    assert fit.names == list(expected.params.index)
    assert (fit.nobs, fit.n_dropped) == (expected.nobs, len(frame) - expected.nobs)
    assert_close([fit.coef, fit.stderr], [expected.params, expected.bse], 1e-8)


def test_air_quality_needs_only_its_missing_code(reference):
    path = reference / "real" / "AirQualityUCI.csv"
    fit = sr.ols("`CO(GT)` ~ `C6H6(GT)` + T + RH + AH", sr.csv(path, na=-200))
    frame = pd.read_csv(path, sep=";", decimal=",", na_values=["-200", "-200,0"])
    expected = smf.ols("Q('CO(GT)') ~ Q('C6H6(GT)') + T + RH + AH", frame).fit()
    assert fit.nobs == expected.nobs
    assert_close([fit.coef, fit.stderr], [expected.params, expected.bse])


def numeric_columns(file):
    table, types = pq.read_table(file), pa.types
    while any(map(types.is_struct, table.schema.types)):
        table = table.flatten()
    for name, column in zip(table.column_names, table.columns, strict=True):
        tests = types.is_integer, types.is_floating, types.is_decimal, types.is_boolean
        if any(test(column.type) for test in tests):
            yield name, [v for v in column.to_pylist() if v is not None and v == v]


def test_the_mean_of_every_numeric_column_from_many_writers(reference):
    compared = 0
    for file in sorted((reference / "parquet-testing").glob("*.parquet")):
        for name, values in numeric_columns(file):
            formula = f"`{name}` ~ 1"
            if not values or np.isinf(np.array(values, float)).any():
                with pytest.raises(sr.StreamregError, match=r"No usable rows|infinite"):
                    sr.ols(formula, file)
                continue
            fit, mean = sr.ols(formula, file), sum(map(Fraction, values)) / len(values)
            assert fit.nobs == len(values), (file.name, name)
            assert_close(fit.coef, [mean], 1e-14, 1e-13 * np.nan_to_num(fit.sigma))
            compared += 1
    assert compared > 150
