"""What the cells of a column are taken to mean."""

import datetime as dt
import io

import pandas as pd
import pyarrow as pa
import pytest

import streamreg as sr
from streamreg.errors import DataError
from streamreg.sources import Use, csv
from tests.sources.reading import read, schema


@pytest.fixture
def column(save, small_blocks):
    """Reads cells as the column x of a file."""

    def read_cells(cells, use=Use.VALUE, between=";", beside="0", **options):
        quoted = (f'"{cell}"' if between in cell else cell for cell in cells)
        text = f"x{between}z\n" + "".join(f"{cell}{between}{beside}\n" for cell in quoted)
        return read(csv(save(text), **options), x=use)["x"]

    return read_cells


@pytest.mark.parametrize("between", ";,\t")
@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1.5", "+2", "-.5", "1e3", "−4"], [1.5, 2, -0.5, 1000, -4]),
        (["1,5", "1,234", "1.234,5", "1.234"], [1.5, 1.234, 1234.5, 1234]),
        (["1,234.5", "1,234", "1.234", "12,34,567"], [1234.5, 1234, 1.234, 1234567]),
        (["1,234", "1,234,567"], [1234, 1234567]),
        (["1 234", "1\u00a0234,5", "1'234"], [1234, 1234.5, 1234]),
        (["1", "NA", "", " n/a ", "NULL", "NaN", "#N/A", ".", "None"], [1] + [None] * 8),
        (["1"] * 300 + ["2.5"], [1] * 300 + [2.5]),
        (["1"] * 300 + ["2,5"], [1] * 300 + [2.5]),
        ([""] * 300 + ["2.5"], [None] * 300 + [2.5]),
        ([""] * 300 + ["a"], [None] * 300 + ["a"]),
        (["TRUE", "false", ""], [True, False, None]),
        (["None", "NA", " a", "a", "?"], ["None", None, "a", "a", "?"]),
    ],
)
def test_values(column, between, cells, values):
    assert column(cells, between=between) == values


@pytest.mark.parametrize("between", ";,")
@pytest.mark.parametrize("start", [[], [1] * 300])
def test_long_integers_stay_exact_wherever_they_begin(column, start, between):
    values = start + [1_700_000_000_000_000_001 + step for step in range(100)]
    assert column([*map(str, values), "NA"], between=between) == [*values, None]


@pytest.mark.parametrize("word", ["oops", "0x1F", "$5", "5%", "(5)", "1,23,4", "1.2.3", "-", "1_0"])
@pytest.mark.parametrize("before", [0, 3, 300])
def test_a_stray_word_never_makes_a_category(column, word, before):
    with pytest.raises(DataError, match=f"in column 'x', on line {before + 2} .*--na") as raised:
        column(["1"] * before + [word, "2", "3"])
    assert repr(word) in str(raised.value)


def test_numbers_after_a_long_run_of_one_word(column):
    cells = ["unknown"] * 300 + [str(number) for number in range(100)]
    with pytest.raises(DataError, match="starts with words"):
        column(cells)
    assert column(cells, na="unknown") == [None] * 300 + list(range(100))


def test_words_where_a_number_is_needed(column):
    with pytest.raises(DataError, match=r"'a' in column 'x', on line 2 .* not a number"):
        column(["a", "b"], Use.NUMBER)


@pytest.mark.parametrize(("cell", "between"), [("1,234", ";"), ("1,234", ","), ("1.234", ";")])
@pytest.mark.parametrize("before", [0, 300])
def test_an_ambiguous_mark_needs_an_option(column, cell, between, before):
    cells, mark = ["7"] * before + [cell], cell[1]
    with pytest.raises(DataError, match=f"line {before + 2} .*--decimal.*--thousands"):
        column(cells, between=between)
    assert column(cells, between=between, decimal=mark)[-1] == 1.234
    assert column(cells, between=between, thousands=mark)[-1] == 1234


def test_another_column_can_settle_a_mark(column):
    assert column(["1,234"], beside="0,5") == [1.234]
    assert column(["1.234"], beside="0,5") == [1234]
    assert column(["1,234"], between=",", beside="0.5") == [1234]
    assert column(["1.234"], between=",") == [1.234]
    with pytest.raises(DataError, match="--decimal"):
        column(["1.234"], between=",", beside='"1,5"')


def test_a_late_point_among_decimal_commas_is_an_error(column):
    with pytest.raises(DataError, match=r"'2.5' .* decimal comma"):
        column(["1,5"] * 300 + ["2.5"])


def test_codes_for_missing_match_by_value(column):
    assert column(["-200", "-200,0", "2,5", "x"], na=[-200, "x"]) == [None, None, 2.5, None]
    assert column(["99", "99.0", "1"], Use.LABEL, na=99) == [None, None, 1]
    assert column(["NA", "ZA", ""], usual_na=False) == ["NA", "ZA", None]


@pytest.mark.parametrize(
    ("cells", "levels"),
    [
        (["10", " 2", "1.0", "NA", "1e+05"], [10, 2, 1, None, 100_000]),
        (["9007199254740993", "1"], [9007199254740993, 1]),
        (["0,5", "1"], [0.5, 1]),
        (["007", "7"], ["007", "7"]),
        (["7"] * 300 + ["007"], ["7"] * 300 + ["007"]),
        (["1.1", "1.10"], ["1.1", "1.10"]),
        (["1", "12E3"], ["1", "12E3"]),
        (["1" * 20, "1" * 19 + "2"], ["1" * 20, "1" * 19 + "2"]),
        (["2024-01-31"], [dt.date(2024, 1, 31)]),
        (["03/04/2024"], ["03/04/2024"]),
        (["true", "maybe"], ["true", "maybe"]),
    ],
)
def test_labels(column, cells, levels):
    assert column(cells, Use.LABEL) == levels


def test_a_code_beyond_the_survey_is_an_error_that_an_option_settles(column, monkeypatch):
    monkeypatch.setattr("streamreg.sources.text.inference.LABEL_SAMPLE_BYTES", 100)
    cells = ["7"] * 300 + ["007"]
    with pytest.raises(DataError, match=r"'007' .* line 302 .*--text"):
        column(cells, Use.LABEL)
    assert column(cells, Use.LABEL, text="x") == cells


def test_a_label_has_one_kind_in_all_files(save):
    paths = [save("g,y\n7,1\n", "1.csv"), save("g,y\n007,1\n", "2.csv")]
    assert read(paths, g=Use.LABEL) == {"g": ["7", "007"]}


APRIL_3, APRIL_13 = dt.date(2024, 4, 3), dt.date(2024, 4, 13)


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["2024-04-03", " 2024-04-13", ""], [APRIL_3, APRIL_13, None]),
        (
            ["2024-04-03T10:30", "2024-04-03"],
            [dt.datetime(2024, 4, 3, 10, 30), dt.datetime(2024, 4, 3)],
        ),
        (
            ["2024-04-03 10:00:00+00:00", "2024-04-03 10:00:00 UTC"],
            [dt.datetime(2024, 4, 3, 10, tzinfo=dt.UTC)] * 2,
        ),
        (["1970-01-01 00:00:00.000000001"], [pd.Timestamp(1)]),
        (["03/04/2024"] * 300 + ["13/04/2024"], [APRIL_3] * 300 + [APRIL_13]),
        (["4/3/2024", "4/13/2024", "NA"], [APRIL_3, APRIL_13, None]),
        (["03.04.2024"], [APRIL_3]),
        (["09:30", "23:59:59.5", ""], [dt.time(9, 30), dt.time(23, 59, 59, 500_000), None]),
        (["9:30", "1:05 PM", "NA"], [dt.time(9, 30), dt.time(13, 5), None]),
        (["3 Apr 2024"], [APRIL_3]),
        (["4/13/2024 1:05 PM"], [dt.datetime(2024, 4, 13, 13, 5)]),
    ],
)
def test_dates(column, cells, values):
    assert column(cells) == values


@pytest.mark.parametrize(("cell", "form"), [("03/04/2024", "%d/%m/%Y"), ("24-04-03", "%y-%m-%d")])
def test_an_ambiguous_date_needs_an_option(column, cell, form):
    with pytest.raises(DataError, match=r"line 2 .*--date-format"):
        column([cell])
    assert column([cell], date_format=form) == [APRIL_3]


@pytest.mark.parametrize("cells", [["2024-01-31", "2024-02-31"], ["31/01/2024", "31/02/2024"]])
def test_a_day_that_does_not_exist(column, cells):
    with pytest.raises(DataError, match=rf"'{cells[1]}' in column .* on line 3 .* is not a"):
        column(cells)


def test_a_time_of_day_in_a_given_format_or_out_of_range(column):
    assert column(["18.05.00"], date_format="%H.%M.%S") == [dt.time(18, 5)]
    with pytest.raises(DataError, match=r"'25:10' .* line 3 .* not a time of day"):
        column(["09:30", "25:10"])


def hourly(save, zone, start, form=None):
    """A file whose y is the hour that it shows."""
    times = pd.date_range(start, periods=72, freq="h", tz=zone)
    return save(pd.DataFrame({"y": times.hour, "t": times}).to_csv(date_format=form, index=False))


@pytest.mark.parametrize("form", [None, "%Y-%m-%dT%H:%M:%S%z", "%a %b %d %H:%M:%S %z %Y"])
@pytest.mark.parametrize("zone", ["America/New_York", "Asia/Kolkata", "UTC"])
def test_times_with_one_offset_keep_their_clock(save, zone, form):
    data = csv(hourly(save, zone, "2024-01-05", form), date_format=form)
    assert sr.ols("y ~ hour(t)", data).coef == pytest.approx([0, 1], abs=1e-9)
    assert sr.ols("y ~ t", data, where="t >= '2024-01-07 20:00'").nobs == 4


@pytest.mark.parametrize(
    ("zone", "start"), [("America/New_York", "2024-03-09"), ("Europe/London", "2024-03-30")]
)
def test_times_across_a_change_of_clocks_need_their_zone(save, small_blocks, zone, start):
    path = hourly(save, zone, start)
    with pytest.raises(DataError, match=r"line 2[78] .* another offset .*--timezone"):
        sr.ols("y ~ hour(t)", path)
    fit = sr.ols("y ~ hour(t)", csv(path, timezone=zone))
    assert fit.coef == pytest.approx([0, 1], abs=1e-9)
    rows = pd.read_csv(path)
    assert fit.predict(path)["fitted"] == pytest.approx(rows.y, abs=1e-9)
    rows["t"] = pd.to_datetime(rows.t, utc=True)
    assert sr.ols("y ~ t", path).coef == pytest.approx(sr.ols("y ~ t", rows).coef)
    state = sr.Accumulator("y ~ hour(t)").update(hourly(save, zone, "2024-01-05"))
    with pytest.raises(DataError, match=r"change of clocks.*--timezone"):
        state.update(csv(io.BytesIO(hourly(save, zone, "2024-07-05").read_bytes())))


@pytest.mark.parametrize(
    "cells",
    [
        ["125 b", "126.5 ep", "127 e"],
        ["125 b", ":", ": c", ": z", "130"],
        ["125b", "126p", "127"],
        ["125 (p)", "126[1]"],
    ],
)
def test_numbers_with_flags_never_make_a_category(column, cells):
    with pytest.raises(DataError, match=r"line 2 .* a flag"):
        column(cells)
    assert column(cells, Use.LABEL) == cells


def test_marks_for_missing_in_official_statistics(column):
    assert column([":", ": ", "..", "1.5"]) == [None, None, None, 1.5]


@pytest.mark.parametrize("cells", [["1st", "2nd"], ["36 months", "60 months"], ["<5", "5-9", ">9"]])
def test_categories_may_start_with_digits(column, cells):
    assert column(cells) == cells


@pytest.mark.parametrize("use", [Use.VALUE, Use.LABEL])
def test_a_quoted_na_is_text_unless_every_cell_is_quoted(save, small_blocks, use):
    path = save('"g","y"\n' + '"NA",1\nNA,"NA"\n"ZA",NA\n"",2\n' * 30)
    assert read(path, "y", g=use) == {
        "y": [1, None, None, 2] * 30,
        "g": ["NA", None, "ZA", None] * 30,
    }
    assert read(csv(path, na="NA"), g=use)["g"][:3] == [None, None, "ZA"]
    path = save('"g","y"\n"NA","1"\n"ZA","NA"\n')
    assert read(path, "y", g=use) == {"y": [1, None], "g": [None, "ZA"]}


def test_the_schema_tells_words_from_numbers(save):
    fields = schema(save("y,n,g,d,id,price\n1,2,a,2024-01-01,5,$3\n"), "y", id=Use.LABEL)
    words = pa.dictionary(pa.int32(), pa.string())
    assert fields.types == [
        pa.float64(),
        pa.float64(),
        words,
        pa.date32(),
        pa.int64(),
        pa.float64(),
    ]


def test_air_quality_needs_only_its_missing_code(reference):
    path = reference / "real" / "AirQualityUCI.csv"
    expected = pd.read_csv(path, sep=";", decimal=",")
    expected = expected.dropna(how="all").iloc[:, 2:15]
    found = pd.DataFrame(read(csv(path, na=-200), *expected.columns))
    pd.testing.assert_frame_equal(found, expected.mask(expected == -200), rtol=1e-14, atol=0)
