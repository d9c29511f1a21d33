"""Linear hypotheses about coefficients, such as `x1 = x2, 2*x3 - C(g)[T.b] = 1`."""

import math
import re
from collections.abc import Iterable
from itertools import pairwise

from streamreg.errors import FormulaError, unknown_name
from streamreg.formula.tokens import (
    MAX_BRACKETS,
    NUMBER,
    QUOTED_NAME,
    number_value,
    require_text,
    syntax_error,
    unquote,
)

Hypothesis = tuple[dict[str, float], float]

# The weight of each coefficient, and under None the constant.
_Linear = dict[str | None, float]

_NUMBER = re.compile(NUMBER)
_QUOTED = re.compile(QUOTED_NAME)
_NAME_ENDS = re.compile(r"\s*(?:[-+*/=,)]|$)")
_UNKNOWN = re.compile(r"(?:\([^()]*\)|\[[^\[\]]*\]|[^-+*/=,()])+")


def parse_hypotheses(text: str, names: Iterable[str]) -> list[Hypothesis]:
    """For each equation, the weights of the coefficients and the value of their weighted sum."""
    require_text(text, "A hypothesis")
    return _Parser(text, list(names)).hypotheses()


class _Parser:
    """A name may hold any character, so the text is matched against the names that exist."""

    def __init__(self, text: str, names: list[str]) -> None:
        self._text = text
        self._position = 0
        self._names = dict.fromkeys(names)
        self._by_spelling: dict[str, list[str]] = {}
        for name in names:
            self._by_spelling.setdefault(_normalized(name), []).append(name)
        self._longest = 2 * max(map(len, names), default=0)  # A name may gain spaces.

    def hypotheses(self) -> list[Hypothesis]:
        hypotheses = self._equations()
        while self._take(","):
            hypotheses += self._equations()
        if self._position < len(self._text):
            raise self._unexpected()
        return hypotheses

    def _equations(self) -> list[Hypothesis]:
        start = self._skip_space()
        sides = [self._sum(depth=0)]
        while self._take("==", "="):
            sides.append(self._sum(depth=0))
        equations = []
        for left, right in pairwise(sides if len(sides) > 1 else [*sides, {}]):
            difference = _add(dict(left), right, -1)
            weights = {k: weight for k, weight in difference.items() if k is not None and weight}
            if not weights:
                raise syntax_error("This says nothing about any coefficient.", self._text, start)
            if not all(map(math.isfinite, difference.values())):
                raise syntax_error("The numbers here are too large.", self._text, start)
            equations.append((weights, 0.0 - difference.get(None, 0.0)))
        return equations

    def _sum(self, depth: int) -> _Linear:
        total = self._product(depth)
        while sign := self._take("+", "-"):
            _add(total, self._product(depth), 1 if sign == "+" else -1)
        return total

    def _product(self, depth: int) -> _Linear:
        left = self._signed(depth)
        while operator := self._take("*", "/"):
            position = self._position - 1
            right = self._signed(depth)
            if operator == "*" and left.keys() == {None}:
                left, right = right, left
            if right.keys() != {None}:
                raise syntax_error("A hypothesis must be linear.", self._text, position)
            if operator == "/" and not right[None]:
                raise syntax_error("Division by zero.", self._text, position)
            by = right[None]
            left = {k: w * by if operator == "*" else w / by for k, w in left.items()}
        return left

    def _signed(self, depth: int) -> _Linear:
        sign = 1
        while (atom := self._atom()) is None and (symbol := self._take("+", "-")):
            sign *= 1 if symbol == "+" else -1
        if atom is None:
            if not self._take("("):
                raise self._unknown()
            if depth == MAX_BRACKETS:
                raise self._error(f"Brackets may nest at most {MAX_BRACKETS} deep.")
            atom = self._sum(depth + 1)
            if not self._take(")"):
                raise self._unexpected()
        return _add({}, atom, sign)

    def _atom(self) -> _Linear | None:
        """The longest name or number that starts here. A number wins a tie."""
        text, start = self._text, self._skip_space()
        number = _NUMBER.match(text, start)
        shortest = number.end() if number else start
        for stop in range(min(start + self._longest, len(text)), shortest, -1):
            if text[stop - 1].isspace() or not _NAME_ENDS.match(text, stop):
                continue
            if (name := self._name(text[start:stop])) is not None:
                self._position = stop
                return {name: 1.0}
        if (quoted := _QUOTED.match(text, start)) and unquote(quoted[0]) in self._names:
            self._position = quoted.end()
            return {unquote(quoted[0]): 1.0}
        if number:
            self._position = number.end()
            return {None: float(number_value(number[0], text, start))}
        return None

    def _name(self, written: str) -> str | None:
        """The name as written or, in a call such as `I(x**2)`, but for its spacing."""
        if written in self._names:
            return written
        alike = self._by_spelling.get(_normalized(written), []) if "(" in written else []
        return alike[0] if len(alike) == 1 else None

    def _skip_space(self) -> int:
        while self._text[self._position : self._position + 1].isspace():
            self._position += 1
        return self._position

    def _take(self, *symbols: str) -> str | None:
        self._skip_space()
        for symbol in symbols:
            if self._text.startswith(symbol, self._position):
                self._position += len(symbol)
                return symbol
        return None

    def _error(self, message: str) -> FormulaError:
        return syntax_error(message, self._text, self._position)

    def _unexpected(self) -> FormulaError:
        character = self._text[self._position : self._position + 1]
        return self._error(f"Unexpected {repr(character) if character else 'end of text'}.")

    def _unknown(self) -> FormulaError:
        written = _UNKNOWN.match(self._text, self._position)
        if not written:
            return self._unexpected()
        return self._error(str(unknown_name("term", written[0].strip(), list(self._names))))


def _normalized(text: str) -> str:
    return "".join(text.split()).replace('"', "'")


def _add(total: _Linear, other: _Linear, sign: int) -> _Linear:
    for key, weight in other.items():
        total[key] = total.get(key, 0.0) + sign * weight
    return total
