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

from streamreg.errors import DataError, UnknownNameError
from streamreg.sources import Use, csv, open_source
from streamreg.sources.text.rows import Dialect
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
    def open_text(text):
        if request.param == "stream":
            return csv(io.BytesIO(text.encode()))
        return open_source(save(text if request.param == "plain" else gzip.compress(text.encode())))

    return open_text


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
    monkeypatch.setattr("streamreg.sources.text.rows._TAIL_BYTES", 5)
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
    ],
)
def test_bad_options_are_named(save, options):
    with pytest.raises(DataError, match=f"{next(iter(options))}= in sr.csv"):
        csv(save(CLEAN), **options)
