"""Row filters. An expression is parsed to a tree of known operations and is never executed as code."""

import ast
import re
from functools import reduce
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from daskgmm.errors import InputError
from daskgmm.sources.values import arrow_field, plain

_TOKEN = re.compile(r"""`[^`]*`|(?:'[^']*')+|(?:"[^"]*")+|[\d.]+(?:[eE][-+]?\d+)?\w*|\w+|[<>=!]=|<>|&&|\|\||\*\*|\S""")
# SQL's and pandas' spellings, in Python's.
_SPELLINGS = {"=": "==", "<>": "!=", "&": "and", "&&": "and", "|": "or", "||": "or", "~": "not", "!": "not"}
_SPELLINGS |= {"null": "None", "none": "None", "true": "True", "false": "False"}
_SPELLINGS |= {word: word for word in ("and", "or", "not", "in", "is")}
_COMPARE = {
    ast.Eq: "equal", ast.NotEq: "not_equal", ast.Lt: "less", ast.LtE: "less_equal", ast.Gt: "greater",
    ast.GtE: "greater_equal",
}  # fmt: skip
_ARITHMETIC = {
    ast.Add: np.add, ast.Sub: np.subtract, ast.Mult: np.multiply, ast.Div: np.divide, ast.Mod: np.mod,
    ast.Pow: np.power,
}  # fmt: skip
_HELP = "use columns, numbers and 'quoted text' with == != < <= > >= in, is null, and, or, not, + - * / % ** and abs()"
_LONGEST = 100_000


class Where:
    """A condition on rows. As in SQL, a row whose answer depends on a gap is left out."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.columns: list[str] = []
        if len(text) > _LONGEST:
            raise InputError(f"--where is longer than {_LONGEST:,} characters: filter on a column instead")
        try:
            self.tree = ast.parse(" ".join(map(self._translate, _TOKEN.findall(text))), mode="eval").body
            self._check(self.tree)
        except (SyntaxError, RecursionError, MemoryError):
            raise InputError(f"cannot read --where {text[:200]!r}: {_HELP}; put odd names in `backticks`") from None
        if not self.columns:
            raise InputError(f"--where {text!r} names no column: put names with spaces in `backticks`, not quotes")

    def _translate(self, token: str) -> str:
        """Columns become c0, c1 and so on, so that a name like `class` or `from` is no trouble."""
        if token.lower() in _SPELLINGS:
            return _SPELLINGS[token.lower()]
        if len(token) > 1 and token[0] in "'\"":
            return repr(token[1:-1].replace(2 * token[0], token[0]))  # As in SQL's 'O''Hare'.
        if token == "abs" or not (token.isidentifier() or (len(token) > 1 and token[0] == "`")):
            return token
        if (name := token.strip("`")) not in self.columns:
            self.columns.append(name)
        return f"c{self.columns.index(name)}"

    def _check(self, node: ast.AST) -> None:
        match node:
            case ast.BoolOp(values=children) | ast.Call(ast.Name("abs"), [_] as children, []):
                pass
            case ast.UnaryOp(ast.Not() | ast.USub(), operand):
                children = [operand]
            case ast.BinOp(left, operator, right) if type(operator) in _ARITHMETIC:
                children = [left, right]
            case ast.Compare(left, [ast.In() | ast.NotIn()], [right]):
                children = [left, *getattr(right, "elts", [right])]
                if not all(map(_is_literal, children[1:])):
                    raise SyntaxError
            case ast.Compare(left, [ast.Is() | ast.IsNot() | ast.Eq() | ast.NotEq()], [ast.Constant(None)]):
                children = [left]
            case ast.Compare(left, operators, others) if all(type(operator) in _COMPARE for operator in operators):
                children = [left, *others]
            case ast.Constant(str() | int() | float()):
                children = []
            case ast.Name(name) if name != "abs":
                children = []
            case _:
                raise SyntaxError
        for child in children:
            self._check(child)

    @property
    def _terms(self) -> list[ast.expr]:
        """Conditions that must all hold."""
        tree = self.tree
        return tree.values if isinstance(tree, ast.BoolOp) and isinstance(tree.op, ast.And) else [tree]

    @property
    def pinned(self) -> set[str]:
        """Columns that the condition holds to one value."""
        found = set()
        for term in self._terms:
            match term:
                case ast.Compare(ast.Name(name), [ast.Eq()], [value]) if _is_literal(value):
                    found.add(self.columns[int(name[1:])])
        return found

    def allows(self, columns: dict[str, Any]) -> np.ndarray | bool:
        """Where the condition could hold, knowing only these columns."""
        known = {"abs", *(f"c{index}" for index, name in enumerate(self.columns) if name in columns)}
        terms = [t for t in self._terms if known.issuperset(n.id for n in ast.walk(t) if isinstance(n, ast.Name))]
        return self.test(columns, ast.BoolOp(ast.And(), terms)) if terms else True

    def test(self, columns: dict[str, Any], tree: ast.expr | None = None) -> np.ndarray:
        values = {f"c{index}": plain(columns[name]) for index, name in enumerate(self.columns) if name in columns}
        try:
            with np.errstate(all="ignore"):
                return _truth(_evaluate(tree or self.tree, values)).fill_null(False).to_numpy(zero_copy_only=False)
        except (pa.ArrowException, TypeError, OverflowError) as error:
            types = ", ".join(f"{self.columns[int(key[1:])]} is {array.type}" for key, array in values.items())
            raise InputError(
                f"cannot apply --where {self.text!r} ({types}): compare numbers with numbers, text with 'text' "
                f"and dates with '2020-01-31' ({str(error).splitlines()[0]})"
            ) from None


def _is_literal(node: ast.AST) -> bool:
    return isinstance(node.operand if isinstance(node, ast.UnaryOp) else node, ast.Constant)


def _evaluate(node: ast.AST, values: dict[str, Any]) -> Any:
    """An Arrow array, or a Python value for a constant."""
    match node:
        case ast.Name(name):
            return values[name]
        case ast.BoolOp(operator, terms):
            join = pc.and_kleene if isinstance(operator, ast.And) else pc.or_kleene
            return reduce(join, (_truth(_evaluate(term, values)) for term in terms))
        case ast.UnaryOp(ast.Not(), operand):
            return pc.invert(_truth(_evaluate(operand, values)))
        case ast.UnaryOp(_, ast.Constant(int() | float() as number)):
            return -number
        case ast.UnaryOp(_, operand):
            return _calculate(np.negative, _evaluate(operand, values))
        case ast.Call(args=[operand]):
            return _calculate(np.abs, _evaluate(operand, values))
        case ast.BinOp(left, operator, right):
            return _calculate(_ARITHMETIC[type(operator)], _evaluate(left, values), _evaluate(right, values))
        case ast.Compare(left, [ast.In() | ast.NotIn() as operator], [right]):
            column = _evaluate(left, values)
            tests = (_compare("equal", column, _evaluate(item, values)) for item in getattr(right, "elts", [right]))
            found = reduce(pc.or_kleene, tests)
            return found if isinstance(operator, ast.In) else pc.invert(found)
        case ast.Compare(left, [operator], [ast.Constant(None)]):
            return (pc.is_null if isinstance(operator, ast.Is | ast.Eq) else pc.is_valid)(_evaluate(left, values))
        case ast.Compare(left, operators, others):
            sides = [_evaluate(side, values) for side in (left, *others)]
            names = [_COMPARE[type(operator)] for operator in operators]
            return reduce(pc.and_kleene, map(_compare, names, sides, sides[1:]))
    return ast.literal_eval(node)


def _truth(value: Any) -> Any:
    if not isinstance(value, pa.Array) or not (pa.types.is_boolean(value.type) or pa.types.is_integer(value.type)):
        raise TypeError("it is not a condition on a column")
    return value.cast(pa.bool_())


def _calculate(function: Any, *operands: Any) -> Any:
    arrays = [np.asarray(operand) for operand in operands]
    if any(array.dtype.kind not in "biuf" for array in arrays):
        raise TypeError("arithmetic needs numbers")
    whole = function in (np.mod, np.abs) and all(array.dtype.kind == "i" for array in arrays)  # Identifiers stay exact.
    result = function(*(array.astype(np.int64 if whole else np.float64) for array in arrays))
    return plain(result) if result.ndim else result.item()


def _compare(name: str, left: Any, right: Any) -> Any:
    sides = [_like(left, right), _like(right, left)]
    types = [side.type for side in sides]
    has_text = any(arrow_field("", type).kind == "text" for type in types)
    if any(map(pa.types.is_floating, types)) and types[0] != types[1] and not has_text:
        sides = [side.cast(pa.float64(), safe=False) for side in sides]
    return pc.call_function(name, sides)


def _like(value: Any, other: Any) -> Any:
    """A constant in the type of the column that it is compared with."""
    if isinstance(value, pa.Array):
        return value
    type = other.type if isinstance(other, pa.Array) else pa.null()
    if isinstance(value, str) and pa.types.is_timestamp(type):
        if type.tz and not re.search(r":.*(Z|[+-]\d\d:?\d\d)$", value):
            return pc.assume_timezone(pa.scalar(value).cast(pa.timestamp(type.unit)), type.tz)
        return pa.scalar(value).cast(type)
    if isinstance(value, str):
        return pa.scalar(value).cast(type) if pa.types.is_date(type) else pa.scalar(value)
    if pa.types.is_floating(type):
        return pa.scalar(float(value), type)
    if pa.types.is_boolean(type) and value in (0, 1):
        return pa.scalar(bool(value))
    return pa.scalar(value, type if pa.types.is_uint64(type) and isinstance(value, int) and value >= 0 else None)
