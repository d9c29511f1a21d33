"""Files with so many columns that threads decode a row group together."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose, assert_array_equal

import streamreg as sr
from streamreg.errors import DataError
from streamreg.sources import Request, Use, open_source

ROWS = 3_000
NUMBERS = [f"x{index}" for index in range(20)]
FORMULA = f"y ~ {' + '.join(NUMBERS)} + kind + C(year)"


def wide_frame():
    rng = np.random.default_rng(3)
    frame = pd.DataFrame(rng.normal(size=(ROWS, len(NUMBERS))), columns=NUMBERS)
    frame["y"] = frame.sum(axis=1) + rng.normal(size=ROWS)
    frame["kind"] = rng.choice(["b", "a", "c"], ROWS)
    frame["year"] = np.repeat([2023, 2024], ROWS // 2)
    frame["id"] = np.arange(ROWS)
    frame.loc[5::41, "x7"] = frame.loc[9::53, "kind"] = None
    return frame


FRAME = wide_frame()


def write(frame, folder):
    for year, rows in frame.groupby("year"):
        (folder / f"year={year}").mkdir()
        pq.write_table(
            pa.Table.from_pandas(rows.drop(columns="year"), preserve_index=False),
            folder / f"year={year}" / "part.parquet",
            row_group_size=700,
            write_page_checksum=True,
        )
    return folder


@pytest.fixture(autouse=True)
def several_shares(monkeypatch):
    monkeypatch.setattr("streamreg.sources.sizes.BATCH_ROWS", 256)
    monkeypatch.setattr("streamreg.sources.sizes._SHARED_VALUES", 1)
    monkeypatch.setattr("streamreg.sources.files.source.SMALL_FILE_BYTES", 0)


def test_these_files_are_cut_into_several_shares(tmp_path):
    request = Request(dict.fromkeys(NUMBERS, Use.NUMBER))
    partitions = open_source(write(FRAME, tmp_path)).partitions(request)
    assert [len(partition.shares()) for partition in partitions] == [5, 5]


@pytest.mark.parametrize("where", [None, "id >= 800 and kind != 'b'"])
def test_fit_and_residuals_equal_those_of_the_whole_table(tmp_path, where):
    chosen = FRAME.query(where) if where else FRAME
    expected = smf.ols(FORMULA, chosen).fit(cov_type="HC1")
    fit = sr.ols(FORMULA, write(FRAME, tmp_path), where=where, vcov="HC1")
    assert_allclose(fit.coef, expected.params[fit.names], atol=1e-12)
    assert_allclose(fit.stderr, expected.bse[fit.names])
    rows = fit.residuals(keep=["id"]).to_pandas()
    assert_array_equal(rows.id, FRAME.id)
    assert_allclose(rows.residual, expected.resid.reindex(FRAME.index), atol=1e-11)


def test_threads_and_checkpoints_do_not_change_a_bit(tmp_path_factory):
    folder = write(FRAME, tmp_path_factory.mktemp("data"))
    checkpoint = tmp_path_factory.mktemp("work") / "checkpoint"
    alone = sr.ols(FORMULA, folder, threads=1)
    for options in ({"threads": 5}, {"checkpoint": checkpoint}):
        assert_array_equal(sr.ols(FORMULA, folder, **options).coef, alone.coef)


def test_an_infinity_is_traced_to_its_file_and_row(tmp_path):
    frame = FRAME.assign(x3=FRAME.x3.mask(FRAME.id == ROWS // 2 + 899, np.inf))
    with pytest.raises(DataError, match=r"x3.*row 900 of .*year=2024"):
        sr.ols(FORMULA, write(frame, tmp_path))


@pytest.mark.parametrize("threads", [1, 4])
def test_a_damaged_page_is_an_error_that_names_the_file(tmp_path, threads):
    path = write(FRAME, tmp_path) / "year=2024" / "part.parquet"
    content = bytearray(path.read_bytes())
    content[pq.read_metadata(path).row_group(1).column(9).dictionary_page_offset + 200] ^= 1
    path.write_bytes(content)
    with pytest.raises(DataError, match="year=2024"):
        sr.ols(FORMULA, tmp_path, threads=threads)
