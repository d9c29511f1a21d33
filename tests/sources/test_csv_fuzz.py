"""Damaged and odd files give a fit or a StreamregError, and nothing else."""

import io
import random
from contextlib import suppress

import pytest

import streamreg as sr

FILES = [
    b'Title\n\ny,x,g,t\n1.5,10,a,2024-01-31\n2,20,"b\nc",2024-02-01\n4,25,"NA",NA\n3,1,a,\n',
    b"y;x;g;t\r\n1,5;1.000;07;31.01.2024\r\n2;2;7;01.02.2024\r\n4;3;7;02.02.2024\r\nTotal;6;;\r\n",
    b'"y" "x" "g" "t"\n"1" 1 2 "a" 09:30\n"2" 2 1 "b c" 10:15:01\n"3" 3 5 NA 23:00\n',
    b" y   x  g  t\n 1   2  1  2024-01-01T10:00+01:00\n 3  -4  2  2024-01-02T11:00+01:00\n",
    b"1\t2\ttrue\t3 Apr 2024\n2\t9007199254740993\tfalse\t4 May 2024\n3\t1e5\ttrue\t\n",
]
PIECES = [
    *(bytes([byte]) for byte in b",;\t| \"'\n\r\0\xff\xb0.-+:07ey"),
    *(b"\xef\xbb\xbf", b"\r\n", b"  ", b'""', b"NA", b"1e999", b"9" * 20, b"+24:00", b"Z", b"nan"),
    *("−".encode(), "\u2028".encode(), "\u00a0".encode(), "٣".encode(), b"\x1f\x8b", b"\x0c"),
]
OPTIONS = {
    "names": [["y", "x", "g", "t"], ["y"], ["y", "y", "", "x"]],
    "footer": [1, 2, 10**30],
    "separator": [" ", ",", "tab", "."],
    "quote": ["", "'", " ", ","],
    "decimal": [",", "."],
    "thousands": ["", " ", ",", "_"],
    "date_format": ["%d.%m.%Y", "%H:%M", "%z", "%", "%Y-%m-%dT%H:%M%z"],
    "timezone": ["UTC", "Asia/Tokyo"],
    "na": ["7", 2.5, "", "9" * 30, "\udcff"],
    "text": ["g", "t"],
    "encoding": ["cp1252", "utf-16", "utf-8-sig", "idna"],
}
FORMULAS = ["y ~ x", "y ~ .", "y ~ g", "y ~ x | g", "y ~ t", "y ~ hour(t)", "y ~ C(t) + C(x)"]


def damaged(choose):
    data = bytearray(choose.choice(FILES))
    if choose.random() < 0.2:
        data += data[data.index(b"\n") + 1 :] * 5
    for _ in range(choose.randrange(4)):
        start = choose.choice([0, len(data), *choose.choices(range(len(data) + 1), k=8)])
        data[start : start + choose.choice([0, 0, 1, 1, 5, 99])] = choose.choice([b"", *PIECES])
    return bytes(data)


def try_files(seed, count, save):
    choose = random.Random(seed)
    for _ in range(count):
        data, formula = damaged(choose), choose.choice(FORMULAS)
        names = choose.sample(list(OPTIONS), choose.randrange(3))
        options = {name: choose.choice(OPTIONS[name]) for name in names}
        source = io.BytesIO(data) if choose.random() < 0.5 else save(data)
        try:
            with suppress(sr.StreamregError):
                sr.ols(formula, sr.csv(source, **options), threads=1)
        except Exception as error:
            error.add_note(f"{formula} on {data} with {options}")
            raise


@pytest.mark.parametrize("seed", range(2))
def test_only_streamreg_errors_come_out(save, small_blocks, seed):
    try_files(seed, 200, save)
