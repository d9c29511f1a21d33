"""Python's parser, put to reading the tokens of an expression. Nothing is ever run.

Each token goes on a line of its own, and each name, number or string becomes a placeholder. So
a line number leads back to a token, and Python's keywords and literals play no part.
"""

import ast
import re
from collections.abc import Sequence

from streamreg.errors import FormulaError
from streamreg.formula.expression import Column, Expression, Literal
from streamreg.formula.limits import MAX_DEPTH
from streamreg.formula.tokens import (
    BOOLEANS,
    KEYWORDS,
    Span,
    Token,
    number_value,
    string_value,
    unquote,
)

_IN_PYTHON = {"^": "**", "&": "and", "&&": "and", "|": "or", "||": "or", "!": "not", "%in%": "in"}
_RESPELLED = ("**", "and", "or")
_TOO_DEEP = f"An expression may be at most {MAX_DEPTH} operations deep."


class Syntax:
    """The syntax tree of a span of tokens."""

    def __init__(self, span: Span) -> None:
        self.span = span
        self._lines = [_python(token, index) for index, token in enumerate(span.tokens[:-1])]
        self.root = self._parse()

    def _parse(self) -> ast.expr:
        span = self.span
        if not self._lines:
            raise span.unexpected(0)
        for index, token in enumerate(span.tokens[:-1]):
            if token.text in (".", ":", "~"):
                raise span.unexpected(index)
            if index and self._lines[index][0] == self._lines[index - 1][0] == "_":
                raise span.unexpected(index)
        try:
            root = ast.parse("(" + "\n".join(self._lines) + "\n)", mode="eval").body
        except SyntaxError as error:
            index = min((error.lineno or 1) - 1, len(self._lines))
            equals = [i for i in span.outermost() if span.tokens[i].text == "="]
            if equals:
                raise span.unexpected(equals[0], "Compare with '=='.") from None
            raise span.unexpected(index) from None
        except (RecursionError, MemoryError):  # how the parser reports its own limits
            raise span.error(_TOO_DEEP) from None
        level: list[ast.AST] = [root]
        for _ in range(MAX_DEPTH + 2):  # a leaf and its context come below the last operation
            level = [child for node in level for child in ast.iter_child_nodes(node)]
        if level:
            raise span.error(_TOO_DEEP)
        return root

    def error(self, message: str, node: ast.expr | ast.keyword) -> FormulaError:
        return self.span.error(message, node.lineno - 1)

    def word(self, node: ast.expr | ast.keyword) -> str:
        """The text of the token that `node` starts with."""
        return self.span.tokens[node.lineno - 1].text

    def function(self, node: ast.expr) -> str | None:
        """The name of the function, if `node` is a call of one."""
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Name):
            return self.word(node.func)
        return None

    def atom(self, index: int) -> Expression:
        kind, text, start = self.span.tokens[index]
        if kind == "number":
            return Literal(number_value(text, self.span.text, start))
        if kind == "string":
            return Literal(string_value(text))
        return Literal(BOOLEANS[text]) if text in BOOLEANS else Column(unquote(text))

    def arguments(
        self, call: ast.Call, parameters: Sequence[str], required: int = 1
    ) -> dict[str, ast.expr]:
        """The arguments of a call under the names of their parameters."""
        usage = f"Write {self.word(call)}({', '.join(parameters)})."
        if len(call.args) > len(parameters):
            raise self.error(f"Too many arguments. {usage}", call.args[len(parameters)])
        bound = dict(zip(parameters, call.args, strict=False))
        for keyword in call.keywords:
            name = self.word(keyword)
            if name not in parameters or name in bound:
                problem = "Repeated" if name in bound else "Unknown"
                raise self.error(f"{problem} argument {name!r}. {usage}", keyword)
            bound[name] = keyword.value
        if not bound.keys() >= set(parameters[:required]):
            raise self.error(f"An argument is missing. {usage}", call)
        return bound

    def display(self, node: ast.expr) -> str:
        """`node` as it was written, with the spacing and brackets that formulaic gives names."""
        indices = range(node.lineno - 1, node.end_lineno or node.lineno)
        operators = [self.span.tokens[i].text for i in indices if self._lines[i] in _RESPELLED]
        if {"&", "|"} & set(operators):
            node = _BracketComparisons().visit(ast.parse(ast.unparse(node)))
        spellings = iter(operators)

        def restore(match: re.Match[str]) -> str:
            if not match[1]:
                return next(spellings)
            atom = self.atom(int(match[1]))
            return str(atom) if isinstance(atom, Literal) else self.span.tokens[int(match[1])].text

        return re.sub(r"_(\d+)|\*\*|\band\b|\bor\b", restore, ast.unparse(node))


class _BracketComparisons(ast.NodeTransformer):
    """Writes `(a > 0) & (b > 0)`, which means the same in Python as in R."""

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.BoolOp:
        values = [self.visit(value) for value in node.values]
        node.values = [
            ast.Name(f"({ast.unparse(value)})") if isinstance(value, ast.Compare) else value
            for value in values
        ]
        return node


def _python(token: Token, index: int) -> str:
    if token.kind == "symbol" or token.text in KEYWORDS:
        return _IN_PYTHON.get(token.text, token.text)
    return f"_{index}"
