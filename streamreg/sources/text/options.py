"""What a user can say about a CSV file that the file does not say itself."""

from __future__ import annotations

import codecs
from dataclasses import dataclass

from streamreg.errors import DataError


def option(name: str) -> str:
    """An option as both the command line and Python spell it."""
    return f"--{name.replace('_', '-')} ({name}= in sr.csv)"


@dataclass(frozen=True)
class Options:
    separator: str | None = None
    decimal: str | None = None
    thousands: str | None = None
    date_format: str | None = None
    na: tuple[str, ...] = ()
    usual_na: bool = True
    text: tuple[str, ...] = ()
    quote: str = '"'
    encoding: str = "utf-8"

    def __post_init__(self) -> None:
        if self.separator is not None and not _is_mark(self.separator):
            raise _invalid("separator", self.separator, "one ASCII character such as ';' or a tab")
        if self.quote and (not _is_mark(self.quote) or self.quote == self.separator):
            raise _invalid("quote", self.quote, "one ASCII character, or empty for none")
        if self.decimal not in (None, ".", ","):
            raise _invalid("decimal", self.decimal, "'.' or ','")
        if self.thousands not in (None, "", ".", ",", " ", "'", "_"):
            raise _invalid("thousands", self.thousands, "a point, comma, space or apostrophe")
        if self.thousands and self.thousands == self.decimal:
            raise _invalid("thousands", self.thousands, "different from the decimal mark")
        if self.date_format is not None and "%" not in self.date_format:
            raise _invalid("date_format", self.date_format, "a strptime format such as '%d/%m/%Y'")
        try:
            " ".encode(self.encoding)
        except LookupError:
            raise _invalid("encoding", self.encoding, "an encoding such as 'cp1252'") from None

    @property
    def is_utf8(self) -> bool:
        return codecs.lookup(self.encoding).name in ("utf-8", "utf-8-sig")

    @property
    def decimal_mark(self) -> str | None:
        """The decimal mark that was given, or that the thousands mark leaves."""
        return self.decimal or {",": ".", ".": ","}.get(self.thousands or "")


def _is_mark(text: str) -> bool:
    return len(text) == 1 and text.isascii() and not text.isalnum() and text not in "\r\n"


def _invalid(name: str, value: object, expected: str) -> DataError:
    return DataError(f"{option(name)} must be {expected}, not {value!r}.")
