"""Headers, separators, quotes, compression and the cutting of blocks."""

import bz2
import csv as stdlib_csv
import gzip
import io
import lzma
import os
import pickle
import random
import sys
import zipfile

import pyarrow as pa
import pyarrow.csv as arrow_csv
import pytest

import streamreg as sr
from streamreg.errors import DataError, UnknownNameError
from streamreg.sources import Use, csv, open_source
from streamreg.sources.text.row_ends import Dialect
from tests.sources.reading import count_rows, partitions, read, schema

CLEAN = "y,x,g\n1.5,10,a\n2.5,20,b c\n"
EXPECTED = {"y": [1.5, 2.5], "x": [10, 20], "g": ["a", "b c"]}
SAVED = {
    "clean": CLEAN,
    **{f"separator {mark!r}": CLEAN.replace(",", mark) for mark in ";\t|"},
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.strip(),
    "byte-order mark": '\ufeff"y"' + CLEAN[1:],
    "quotes": '"y","x","g"\n"1.5","10","a"\n"2.5","20","b c"\n',
    "spaces": ' Y , x ,g\n 1.5 , 10 , a \n2.5, "20", "b c"\n',
    "empty rows": "\n\ny,x,g\n\n1.5,10,a\n   \n,\n2.5,20,b c\n,,\n,,\n\n",
    "unnamed columns": ",y,x,g,,\n0,1.5,10,a,,\n1,2.5,20,b c,,\n",
    "title": 'Sales of 5" nails; by y\ny,by month\nSource:,us\n\n' + CLEAN,
    "padded title": "y,,\n,,\n" + CLEAN,
    "write.table": '"y" "x" "g"\n"1" 1.5 10 "a"\n"2" 2.5 20 "b c"\n',
    "write.table with commas": '"y","x","g"\n"7",1.5,10,"a"\n"3",2.5,20,"b c"\n',
    "write.table with no quotes": "y\tx\tg\nTP53\t1.5\t10\ta\nEGFR\t2.5\t20\tb c\n",
    "aligned": '   y    x  g\r\n 1.5   10  a  \r\n  \r\n 2.5 \t 20  "b c"',
    "aligned with an index": 'y by x\n\n     y   x  g\n0  1.5  10  a\n1  2.5  20  "b c"\n',
    "savetxt": '# y x g\n1.5e+00 1.0e+01 a\n2.5e+00 2.0e+01 "b c"\n',
    "separators that end rows": "y,x,g\n1.5,10,a,\n2.5,20,b c,\n",
    "cp1252 in a title": b"Temp\xe9rature\n" + CLEAN.encode(),
    "separator hint": "sep=;\ny;x;g\n1,5;10;a\n2,5;20;b c\n",
}


@pytest.mark.parametrize("text", SAVED.values(), ids=SAVED)
def test_a_file_as_people_save_it(save, text):
    path = save(text)
    assert read(path, *EXPECTED) == EXPECTED
    assert schema(path, "y").names == ["y", "x", "g"]
    assert count_rows(partitions(path, "y")) == 2


def zipped(data):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("data.csv", data)
    return buffer.getvalue()


PACKERS = {
    "gz": lambda data: gzip.compress(data[:9]) + gzip.compress(data[9:]),
    "bz2": bz2.compress,
    "xz": lzma.compress,
    "zst": lambda data: pa.compress(data, "zstd", asbytes=True),
    "lz4": lambda data: pa.compress(data, "lz4", asbytes=True),
    "zip": zipped,
}


@pytest.mark.parametrize("suffix", PACKERS)
def test_compressed_files_whole_and_truncated(save, suffix):
    packed = PACKERS[suffix](CLEAN.encode())
    assert read(save(packed, f"a.csv.{suffix}"), *EXPECTED) == EXPECTED
    with pytest.raises(DataError, match=rf"Cannot read .*a\.csv\.{suffix}"):
        read(save(packed[:-6], f"a.csv.{suffix}"), *EXPECTED)


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_standard_input_is_read_once(monkeypatch, pack):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(pack(CLEAN.encode()))))
    source = open_source("-")
    assert read(source, *EXPECTED) == EXPECTED
    with pytest.raises(DataError, match="Pass the data again"):
        partitions(source, "y")


@pytest.mark.skipif(not os.path.isdir("/dev/fd"), reason="needs pipes with names")
def test_a_pipe_by_name():
    output, entrance = os.pipe()
    os.write(entrance, CLEAN.encode())
    os.close(entrance)
    assert read(f"/dev/fd/{output}", *EXPECTED) == EXPECTED
    os.close(output)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
def test_another_encoding_must_be_named(save, encoding):
    path = save("y,g\n1,Süd\n".encode(encoding))
    with pytest.raises(DataError, match=r"--encoding .encoding= in sr.csv"):
        read(path, "g")
    assert read(csv(path, encoding=encoding), "g") == {"g": ["Süd"]}


def test_a_late_byte_that_is_not_utf8_names_its_line(save):
    path = save(b"y,g\n" + b"1,a\n" * 9000 + b"2,\xfc\n")
    assert len(read(path, "y")["y"]) == 9001
    with pytest.raises(DataError, match=r"line 9002 .*--encoding"):
        read(path, "g")


def test_bytes_that_are_not_utf8_matter_only_where_they_are_used(save):
    path = save("y,town,°C,x\n1,Köln,3,5\n2,Genève,4,7\n4,Bern,5,8\n".encode("cp1252"))
    assert read(path, "y", "x") == {"y": [1, 2, 4], "x": [5, 7, 8]}
    for formula in ("y ~ town", "y ~ `°C`", "y ~ . - town"):
        with pytest.raises(DataError, match="--encoding"):
            sr.ols(formula, path)


def test_an_empty_cell_between_single_spaces(save):
    assert read(save("y x z\n1 2 3\n4  6\n"), "x", "z") == {"x": [2, None], "z": [3, 6]}


@pytest.mark.parametrize("text", ["y,x\n1,2,3\n2,5,6\n", 'y,x\n"1",2,\n"2",5,\n'])
def test_a_cell_too_many_that_may_be_at_either_end(save, text):
    with pytest.raises(DataError, match=r"line 2 .* has 3 cells"):
        read(save(text), "y")


@pytest.mark.parametrize("between", [",", ";", "\t", " ", "   "])
def test_a_file_with_no_header_needs_names(save, between):
    text = "\ufeff1.5,10,a\n2.5,20,b\n".replace(",", between)
    with pytest.raises(UnknownNameError, match=r"--names .names="):
        read(save(text), "y", "x")
    assert read(csv(save(text), names=["y", "x", "g"]), "y", "g") == {"y": [1.5, 2.5], "g": [*"ab"]}
    with pytest.raises(DataError, match=r"has 3 cells, but --names .* has 2"):
        read(csv(save(text), names=["y", "x"]), "y")


def test_a_second_header_does_not_hide_the_rows_above_it(save):
    with pytest.raises(DataError, match=r"line 3 .* has 1 cell"):
        read(save("y,x\n1,2\nMay\ny,x\n3,4\n"), "y")


def test_an_index_is_not_taken_for_the_first_aligned_column(save):
    with pytest.raises(UnknownNameError, match="Unknown column 'y'"):
        read(save("   y  unit price\n0  5           7\n1  6           9\n"), "y")


def test_names_for_the_pieces_of_a_split_file(save):
    paths = [save("y,x\n1,2\n", "1.csv"), save("3,4\n", "2.csv")]
    assert read(csv(paths, names=["y", "x"]), "y") == {"y": [1, 3]}


def test_each_file_has_its_own_layout(save):
    paths = [save(CLEAN, "1.csv"), save("y,x,g\n", "2.csv"), save("G;y\nz;3,5\n", "3.csv")]
    assert read(paths, "y", "g") == {"y": [1.5, 2.5, 3.5], "g": ["a", "b c", "z"]}


def test_a_misspelt_column_gets_a_suggestion(save):
    with pytest.raises(UnknownNameError, match="Did you mean 'fare'"):
        schema(save("Title\n\nfare;dist\n1;2\n"), "fair")


def test_duplicate_names(save):
    path = save("a,a,b\n1,2,3\n")
    assert read(path, "b") == {"b": [3]}
    with pytest.raises(DataError, match="2 columns named 'a'"):
        read(path, "a")


def test_a_row_of_empty_cells_among_others_keeps_its_place(save):
    assert read(save("y,x\n1,2\n,\n3,4\n"), "y") == {"y": [1, None, 3]}


@pytest.fixture(params=["plain", "gzip", "stream"])
def opened(request, save, small_blocks):
    def open_text(text, **options):
        if request.param == "stream":
            return csv(io.BytesIO(text.encode()), **options)
        packed = text if request.param == "plain" else gzip.compress(text.encode())
        return csv(save(packed), **options)

    return open_text


@pytest.mark.parametrize("between", [",", "   "])
def test_a_footer_is_left_out_wherever_blocks_end(opened, between):
    for count in [1, *range(25, 90, 3)]:
        rows = "".join(f"{n}{between}{-n}\r\n" for n in range(count))
        notes = '\r\nSource: "the office\r\n' + "and so on, and on, " * (count // 4) + "y,x"
        data = opened(rows + notes, names=["y", "x"], footer=3)
        assert read(data, "x") == {"x": [-n for n in range(count)]}


@pytest.mark.parametrize("footer", [1, 3])
def test_blank_lines_after_a_footer_may_be_counted_or_not(opened, footer):
    assert read(opened("y,x\n1,2\n3,4\nSource: us\n\n\n", footer=footer), "y") == {"y": [1, 3]}


@pytest.mark.parametrize("between", ", ")
@pytest.mark.parametrize("note", ["Notes", "Source:,us", '"As of May', "y,on,x", "Total,4"])
def test_notes_below_the_data_ask_for_a_footer(opened, note, between):
    text = f"y,x\n1,2\n3,4\n\n{note}\n".replace(",", between)
    with pytest.raises(DataError, match=r"line 5 .*--footer .footer="):
        read(opened(text), "y", "x")
    assert read(opened(text, footer=1), "y") == {"y": [1, 3]}


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_blocks_are_cut_between_rows_and_know_their_numbers(opened, line_end):
    choose = random.Random(1)
    notes = ["".join(choose.choices('a,"\n', k=choose.randrange(9))) for _ in range(400)]
    text = io.StringIO()
    stdlib_csv.writer(text, lineterminator=line_end, quoting=stdlib_csv.QUOTE_NONNUMERIC).writerows(
        [("note", "n"), *((f"<{note}>" if note else "", n) for n, note in enumerate(notes, 1))]
    )
    parts = partitions(opened(text.getvalue()), "n", note=Use.LABEL)
    assert len(parts) > 10
    batches = [batch for part in parts for batch in pickle.loads(pickle.dumps(part)).batches()]
    assert [note for batch in batches for note in batch.data["note"].to_pylist()] == [
        f"<{note}>" if note else None for note in notes
    ]
    assert all(batch.start.row(0) == batch.data["n"][0].as_py() for batch in reversed(batches))


def test_row_ends_agree_with_arrow_on_any_mixture_of_quotes(monkeypatch):
    monkeypatch.setattr("streamreg.sources.text.row_ends._TAIL_BYTES", 5)
    dialect, choose = Dialect(b",", b'"', 1), random.Random(2)

    def arrow_rows(data):
        others = []
        parse = arrow_csv.ParseOptions(invalid_row_handler=lambda row: others.append(row) or "skip")
        options = arrow_csv.ReadOptions(column_names=["a"], use_threads=False)
        return arrow_csv.read_csv(pa.BufferReader(data), options, parse).num_rows + len(others)

    for _ in range(1500):
        data = b"".join(
            choose.choices([b"a", b"a,", b'"', b'"', b"\n", b"\r"], k=choose.randint(1, 30))
        )
        total = arrow_rows(data)
        assert len(dialect.rows(data).starts) == total, data
        end = dialect.last_row_end(data, len(data))
        assert arrow_rows(data[:end] + b"\n") + arrow_rows(data[end:] or b"\n") == total, data
        assert arrow_rows(data[end:] or b"\n") <= 1, data


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("1", "line 205 .* has 1 cell, but the header has 2"),
        ("1,a,b", "line 205 .* has 3 cells"),
        ("oops,a", "'oops' in column 'y', on line 205 "),
        ('1,"a', "quote that opens on line 205 "),
        ('1,"a\n2,"b', "quote that opens on line 205 "),
    ],
)
def test_a_bad_row_is_named_by_its_line(opened, row, message):
    text = 'Title\ny,g\n1,"two\nlines"\n' + "1,a\n\n" * 100 + row + "\n" + "1,a\n" * 100
    with pytest.raises(DataError, match=message):
        read(opened(text), "y")


def test_a_row_of_totals_is_not_taken_for_data(save):
    path = save("firm,y\nBP,1\nShell,2\nTotal,3\n,\n")
    with pytest.raises(DataError, match=r"line 4 .* totals"):
        read(path, "y")
    assert read(csv(path, text="firm"), "y") == {"y": [1, 2, 3]}
    assert read(save("firm,y\nTotal,1\nShell,2\nTotal,3\n"), "y") == {"y": [1, 2, 3]}


def test_quotes_can_be_plain_text(save):
    path = save('y\tg\n1\t"a\n2\t5" b\n')
    assert read(csv(path, quote=""), "g") == {"g": ['"a', '5" b']}


def test_limits(save, small_blocks, monkeypatch):
    monkeypatch.setattr("streamreg.sources.text.blocks.MAX_ROW_BYTES", 1000)
    with pytest.raises(DataError, match=r"row on line 3 .* long"):
        read(save("y,g\n1,a\n2," + "a" * 2000), "y")
    with pytest.raises(DataError, match="no header"):
        read(save("y" * 2000), "y")
    monkeypatch.setattr("streamreg.sources.text.header.MAX_COLUMNS", 2)
    with pytest.raises(DataError, match="3 columns; the limit is 2"):
        read(save(CLEAN), "y")


@pytest.mark.parametrize(
    "options",
    [
        {"separator": ";;"},
        {"decimal": "x"},
        {"thousands": ",", "decimal": ","},
        {"date_format": "dd/mm/yyyy"},
        {"quote": "''"},
        {"encoding": "klingon"},
        {"date_format": "%d/%d"},
        {"timezone": "Paris"},
        {"footer": -1},
        *({"names": names} for names in ("y,x", [], {"y", "x"}, 3)),
        *({name: 1.5} for name in ("separator", "quote", "date_format", "encoding", "footer")),
        *({name: b","} for name in ("decimal", "thousands", "timezone", "usual_na", "na", "text")),
    ],
)
def test_bad_options_are_named(save, options):
    with pytest.raises(DataError, match=f"{next(iter(options))}= in sr.csv"):
        csv(save(CLEAN), **options)
