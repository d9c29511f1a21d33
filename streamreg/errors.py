"""The errors that a user can cause."""

import re
from collections.abc import Iterable

# A secret that was not percent-encoded may hold "/" or "@". `Path` leaves one slash of the two.
# Only S3 has no ports, so elsewhere digits after the colon are one.
CREDENTIALS = re.compile(r"(?i)(s3:/{1,2}|\w\w:/{1,2}(?![^/:@]*:\d+/))([^/:@]*:[^@]*@(?:[^/?]*@)?)")
_CARET_LINES = re.compile(r"\n( {4}.*)\n( +\^)\Z")


def printable(text: str) -> str:
    """Text from the data, with the characters that would steer a terminal spelled out."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


class StreamregError(Exception):
    """Base of every error that a user can cause; its message names the cause."""

    def __init__(self, message: object = "") -> None:
        lines = self._lines(CREDENTIALS.sub(r"\1", str(message)))
        super().__init__("\n".join(map(printable, lines)))

    def _lines(self, message: str) -> list[str]:
        return [message]


class FormulaError(StreamregError, ValueError):
    """A formula, filter or hypothesis that cannot be understood."""

    def _lines(self, message: str) -> list[str]:
        return list(filter(None, _CARET_LINES.split(message)))


class DataError(StreamregError, ValueError):
    """Data that cannot be read or does not suit the model."""


class NoFiles(DataError):
    """A path that stands for no data."""

    only_path = ""
    """That path, if no other was given."""


class ModelError(StreamregError, ValueError):
    """A request that this model or these options cannot answer."""


class StateError(StreamregError, ValueError):
    """A state that cannot be opened, merged or updated."""


class OutputError(StreamregError, OSError):
    """A result that cannot be written."""


class MissingExtraError(StreamregError, ImportError):
    """A feature whose optional dependency is not installed."""

    def __init__(self, extra: str) -> None:
        self.extra = extra
        super().__init__(extra)

    def __str__(self) -> str:
        return (
            f"This needs streamreg's {self.extra!r} extra. "
            f"In streamreg's source folder, run: pip install '.[{self.extra}]'"
        )


class UnknownNameError(StreamregError, KeyError):
    """A column, term or option that does not exist."""

    def __str__(self) -> str:
        return str(self.args[0])  # KeyError would quote the message.


def unknown_name(kind: str, name: str, known: Iterable[str], where: str = "") -> UnknownNameError:
    """An error such as "Unknown column 'fair' in trips.parquet. Did you mean 'fare'?"."""
    from difflib import get_close_matches

    names = list(known)
    by_lower_case = {candidate.lower(): candidate for candidate in names}
    if nearest := get_close_matches(str(name).lower(), by_lower_case, n=1):
        hint = f"Did you mean {by_lower_case[nearest[0]]!r}?"
    else:
        hint = f"Choose from: {', '.join(names[:20])}{', ...' if len(names) > 20 else '.'}"
    place = f" in {where}" if where else ""
    return UnknownNameError(f"Unknown {kind} {name!r}{place}. {hint}")
