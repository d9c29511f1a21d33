import random

import pytest

from streamreg.errors import FormulaError
from streamreg.formula import parse, parse_expression

OPERATORS = "+ - * / // % ^ ** < == & | and or"
TOKENS = """x x z 1 0 2.5 'a' ( ) ( ) [ ] , , = + - * ** ^ : | & ! ~ . in not < %in% True
    I( C( bs( poly( scale( offset( c( df= ) ) )"""


@pytest.mark.parametrize(
    ("written", "canonical"),
    [
        ("2*x^2", "2 * x ** 2"),
        ("-x^2", "-x ** 2"),
        ("(-2)^x", "(-2) ** x"),
        ("a^b^c", "a ** (b ** c)"),
        ("a-(b-c)", "a - (b - c)"),
        ("a>0 & b<1 | !c==2", "a > 0 and b < 1 or not c == 2"),
        ("0<x<=1", "0 < x and x <= 1"),
        ("g not in ('a', \"b'\")", "not g in ['a', \"b'\"]"),
        ("g %in% c(1, -2)", "g in [1, -2]"),
        ("np.log(`a b`) + a.b + `in`", "log(`a b`) + a.b + `in`"),
        ("f == TRUE", "f == True"),
        ("x - 17*10^17 + 1/4 + 007", "x - 1700000000000000000 + 0.25 + 7"),
        (r"s == 'a&b^\d\n'", r"s == 'a&b^\\d\n'"),
        ("Q('a b')\n > 1_000", "`a b` > 1000"),
    ],
)
def test_canonical_text(written, canonical):
    assert str(parse_expression(written)) == canonical
    assert parse_expression(canonical) == parse_expression(written)


def test_constants_of_different_types_differ():
    assert len({parse_expression(f"x + {one}") for one in ("1", "1.0", "True", "'1'")}) == 4


def test_columns():
    expression = parse_expression("log(a) > b and g == 'u' and year(t) in [2024] and c > 0")
    assert expression.columns == ("a", "b", "g", "t", "c")
    assert expression.numeric_columns == ("a", "t", "c")
    assert (expression.column, parse_expression("`a b`").column) == (None, "a b")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("scale(x) > 1", "needs its constants"),
        ("year = 2024", "Compare with '=='"),
        ("x in z", "list of constants"),
        ("", "end of text"),
        (3, "must be a string"),
    ],
)
def test_refusals(text, message):
    with pytest.raises(FormulaError, match=message):
        parse_expression(text)


def random_expression(chance, depth):
    if depth == 0:
        return chance.choice(["a", "`b c`", "in_", "log(_1)"])
    left, right = (random_expression(chance, chance.randrange(depth)) for _ in range(2))
    operator = chance.choice(OPERATORS.split())
    shape = chance.choice(["({} {} {})", "(-({}) {} {})", "(!{} {} {})", "({} {} {} * -0.1)"])
    return shape.format(left, operator, right)


def shape_of(node):
    return (node.operator, *map(shape_of, node.operands)) if node.operands else str(node)


def test_canonical_text_and_names_keep_the_meaning():
    chance = random.Random(0)
    for _ in range(400):
        text = random_expression(chance, 4)
        expression = parse_expression(text)
        name = parse(f"I({text}) ~ x").expand(()).response.name
        assert shape_of(parse_expression(str(expression))) == shape_of(expression), text
        assert shape_of(parse_expression(name)) == shape_of(expression), text
        assert parse(f"{name} ~ x").expand(()).response.name == name


def test_any_run_of_tokens_parses_or_is_refused_clearly():
    chance = random.Random(1)
    pieces = TOKENS.split()
    accepted = 0
    for _ in range(4000):
        text = " ".join(chance.choices(pieces, k=chance.randint(1, 6)))
        for formula in (f"y ~ {text}", f"y ~ bs(x, {text})", f"I({text}) ~ x"):
            try:
                model = parse(formula).expand(["u"])
            except FormulaError:
                continue
            assert parse(str(model)).expand(()) == model, formula
            accepted += 1
    assert accepted > 100
