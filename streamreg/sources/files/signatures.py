"""What a file holds, by its name or else by its first bytes."""

import re
from enum import StrEnum

from streamreg.errors import DataError
from streamreg.sources.files.datafile import DataFile
from streamreg.sources.formats.ipc import FILE_MAGIC, STREAM_MAGIC


class FileType(StrEnum):
    PARQUET = "Parquet"
    IPC = "Arrow IPC"
    ORC = "ORC"
    JSON = "JSON Lines"
    CSV = "CSV"
    FOREIGN = "data in a format that is not read"
    TABLE = "text that may be a table"
    DOCUMENT = "JSON that may be a note"
    OTHER = "not data"


_FOREIGN = {
    suffix: (what, how)
    for suffixes, what, how in (
        ("dta", "a Stata file", "pandas.read_stata(path)"),
        ("sas7bdat xpt", "a SAS file", "pandas.read_sas(path, encoding='latin-1')"),
        ("xlsx xlsm xlsb xls", "an Excel workbook", "pandas.read_excel(path)"),
        ("ods", "an OpenDocument workbook", "pandas.read_excel(path)"),
        ("sav zsav", "an SPSS file", "pandas.read_spss(path)"),
        ("rds", "an R file", "pyreadr.read_r(path)[None]"),
        ("rdata rda", "an R workspace", "pyreadr.read_r(path)[name]"),
        ("avro", "an Avro file", "polars.read_avro(path)"),
    )
    for suffix in suffixes.split()
}
_BY_SUFFIX = {
    **dict.fromkeys(("parquet", "parq", "pq"), FileType.PARQUET),
    **dict.fromkeys(("arrow", "arrows", "feather", "ipc"), FileType.IPC),
    **dict.fromkeys(("csv", "tsv", "psv", "tab"), FileType.CSV),
    **dict.fromkeys(("jsonl", "ndjson"), FileType.JSON),
    **dict.fromkeys(_FOREIGN, FileType.FOREIGN),
    "orc": FileType.ORC,
}
_BY_START = (
    (re.compile(b"PAR1|PARE[^ -~]"), FileType.PARQUET),
    (re.compile(FILE_MAGIC + b"|" + STREAM_MAGIC), FileType.IPC),
    (re.compile(rb"ORC[^\0]*\0"), FileType.ORC),
    (re.compile(rb"(\xef\xbb\xbf)?\{.*\}\s*\n\{"), FileType.JSON),
)
_HEAD_BYTES = 8 << 10
_CODEC = re.compile(r"(?i)(\.(gz|gzip|bz2|xz|zst|zstd|lz4|snappy|zip))+\Z")
_SUFFIX = re.compile(r"\.([a-z][a-z0-9]*)(?:[-._][0-9][-._0-9t]*)?\Z")  # as in log.csv.1
_NOT_DATA = re.compile("md|rst|html|xml|svg|py|r|sh|sql|do|ipynb|ya?ml|toml|ini|crc|md5|sha[0-9]+")
_UNFINISHED = (".tmp", ".temp", ".part", ".partial", ".crdownload", ".inprogress", ".bak", "~")
_NOTES = ("readme", "license", "licence", "notice", "changelog", "makefile", "manifest")


def unpacked(name: str) -> str:
    """The name without the suffixes of compressions."""
    return _CODEC.sub("", name)


def suffix_of(name: str) -> str:
    """The last suffix that neither names a compression nor numbers a rotated log."""
    found = _SUFFIX.search(unpacked(name.lower()))
    return found[1] if found else ""


def is_clutter(name: str) -> bool:
    name = name.lower()
    is_note = name.partition(".")[0] in _NOTES and suffix_of(name) not in _BY_SUFFIX
    return is_note or name.endswith(_UNFINISHED)


def file_type_of(file: DataFile, name: str) -> FileType:
    suffix = suffix_of(name)
    if suffix in _BY_SUFFIX:
        return _BY_SUFFIX[suffix]
    head, is_packed = file.head(_HEAD_BYTES), unpacked(name) != name
    for start, kind in _BY_START:
        if start.match(head):
            return kind
    if suffix == "json":
        return FileType.JSON if is_packed else FileType.DOCUMENT
    if not head or _NOT_DATA.fullmatch(suffix):
        return FileType.OTHER
    # A part file with no suffix is data even if it is damaged: to skip it would lose its rows.
    if "." not in unpacked(name):
        return FileType.CSV
    return (
        FileType.TABLE if (is_packed and suffix != "tar") or _is_tabular(head) else FileType.OTHER
    )


def _is_tabular(head: bytes) -> bool:
    """Whether its first lines have numbers, and the same number of cells."""
    lines = re.sub(rb'"[^"]*"', b"_", head).splitlines()[:10]
    if len(lines) < 2 or b"\0" in head or not re.search(b"[0-9]", head):
        return False
    widths = (
        {len(line.split(mark)) for line in lines if line}
        for mark in (b",", b";", b"|", b"\t", None)
    )
    return any(len(each) == 1 and each != {1} for each in widths)


def refusal(path: str, name: str, in_folder: bool) -> DataError:
    """The error for a file that is, or may be, data that would not be read."""
    if known := _FOREIGN.get(suffix_of(name)):
        cause = f"is {known[0]}, which streamreg does not read. Pass {known[1]} as the data."
    else:
        cause = "may hold rows, but its name does not say so. To read it, name it in a list."
    way_out = " To leave it out, use a pattern such as 'folder/*.csv'." * in_folder
    return DataError(f"{path} {cause}{way_out}")
