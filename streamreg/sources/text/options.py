"""What a user can say about a CSV file that the file does not say itself."""

from __future__ import annotations

import codecs
import re
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from numbers import Integral
from zoneinfo import ZoneInfo

from streamreg.errors import DataError

_STRINGS = ("separator", "decimal", "thousands", "date_format", "quote", "encoding", "timezone")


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
    names: tuple[str, ...] = field(default=(), repr=False)
    footer: int = field(default=0, repr=False)
    timezone: str | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        for name in _STRINGS:
            if not isinstance(value := getattr(self, name), str | None):
                raise invalid(name, value, "a string")
        if (
            isinstance(self.footer, bool)
            or not isinstance(self.footer, Integral)
            or self.footer < 0
        ):
            raise invalid("footer", self.footer, "a number of lines")
        if not isinstance(self.usual_na, bool):
            raise DataError(f"usual_na= in sr.csv must be True or False, not {self.usual_na!r}.")
        if self.separator is not None and not _is_mark(self.separator):
            raise invalid("separator", self.separator, "one ASCII character such as ';' or a tab")
        if self.quote and (not _is_mark(self.quote) or self.quote == self.separator):
            raise invalid("quote", self.quote, "one ASCII character, or empty for none")
        if self.decimal not in (None, ".", ","):
            raise invalid("decimal", self.decimal, "'.' or ','")
        if self.thousands not in (None, "", ".", ",", " ", "'", "_"):
            raise invalid("thousands", self.thousands, "a point, comma, space or apostrophe")
        if self.thousands and self.thousands == self.decimal:
            raise invalid("thousands", self.thousands, "different from the decimal mark")
        if self.date_format is not None and not _is_date_format(self.date_format):
            raise invalid("date_format", self.date_format, "a strptime format such as '%d/%m/%Y'")
        if self.timezone not in (None, "UTC"):
            try:
                ZoneInfo(str(self.timezone))
            except (LookupError, ValueError, OSError):
                raise invalid("timezone", self.timezone, "a zone such as 'Europe/Paris'") from None
        try:
            " ".encode(self.encoding)
        except (LookupError, ValueError):
            raise invalid("encoding", self.encoding, "an encoding such as 'cp1252'") from None

    def identity(self) -> str:
        """For checkpoints. Options outside the repr count only if set, so that old ones resume."""
        later = (self.names, self.footer, self.timezone)
        return repr(self) + (repr(later) if any(later) else "")

    @property
    def is_utf8(self) -> bool:
        return codecs.lookup(self.encoding).name in ("utf-8", "utf-8-sig")

    @property
    def decimal_mark(self) -> str | None:
        """The decimal mark that was given, or that the thousands mark leaves."""
        return self.decimal or {",": ".", ".": ","}.get(self.thousands or "")


def _is_mark(text: str) -> bool:
    return len(text) == 1 and text.isascii() and not text.isalnum() and text not in "\0\r\n"


def _is_date_format(form: str) -> bool:
    try:
        with suppress(ValueError):
            datetime.strptime("", form)
    except re.error:  # A directive occurs twice.
        return False
    return "%" in form


def invalid(name: str, value: object, expected: str) -> DataError:
    return DataError(f"{option(name)} must be {expected}, not {value!r}.")
