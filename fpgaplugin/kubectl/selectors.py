"""Judges the CEL selectors that people write for FPGAs, well enough to explain a claim.

It knows comparisons, ``in``, ``&&``, ``||``, ``!``, optional attributes and three methods of
strings, which Python's parser reads once the operators are respelt. Nothing is executed. All else
is unknown, which is None.
"""

import ast
import operator
import re
import warnings
from collections.abc import Callable, Iterator, Mapping
from functools import cache
from typing import Any

DRIVER = "fpga.fpgaplugin.io"

Attributes = Mapping[str, str | int | None]

_TOKEN = re.compile(r""""(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|//[^\n]*|&&|\|\||!=|!|[.[]\?""")
# Python's `not` binds less tightly than CEL's `!`, and its `~` just as tightly.
_RESPELT = {"&&": " and ", "||": " or ", "!": "~", ".?": ".", "[?": "["}
_OPERATORS: dict[object, Callable[[Any, Any], object]] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.In: lambda item, items: item in items,
    "startsWith": str.startswith,
    "endsWith": str.endswith,
    "contains": operator.contains,
}


@cache
def _parse(expression: str) -> ast.expr:
    text = _TOKEN.sub(lambda t: "" if t[0][:2] == "//" else _RESPELT.get(t[0], t[0]), expression)
    try:
        with warnings.catch_warnings(action="ignore"):  # of escapes that Python does not have
            return ast.parse(f"({text}\n)", mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return ast.Constant(None)


def _attribute(node: ast.AST) -> str | None:
    """The name, as a catalog has it, that ``device.attributes[DOMAIN].NAME`` reads."""
    match node:
        case (
            ast.Attribute(value=domain, attr=name)
            | ast.Subscript(value=domain, slice=ast.Constant(value=str(name)))
        ):
            match domain:
                case ast.Subscript(
                    ast.Attribute(ast.Name("device"), "attributes"), ast.Constant(of)
                ):
                    return name if of == DRIVER else f"{of!s}/{name}"
    return None


def _apply(name: object, left: object, right: object) -> object:
    if left is None or right is None or name not in _OPERATORS:
        return None
    try:
        return _OPERATORS[name](left, right)
    except TypeError:
        return None


def _value(node: ast.expr, attributes: Attributes) -> object:
    if name := _attribute(node):
        return attributes.get(name)
    match node:
        case ast.Constant(value):
            return value
        case ast.Name("true" | "false" as word):
            return word == "true"
        case ast.Attribute(ast.Name("device"), "driver"):
            return DRIVER
        case ast.List(items):
            values = [_value(item, attributes) for item in items]
            return None if None in values else values
        case ast.UnaryOp(ast.Invert(), operand):
            return _apply(ast.Eq, _value(operand, attributes), False)
        case ast.BoolOp(kind, operands):
            values, decisive = [_value(x, attributes) for x in operands], isinstance(kind, ast.Or)
            return decisive if decisive in values else None if None in values else not decisive
        case ast.Compare(left, [comparison], [right]):
            return _apply(type(comparison), _value(left, attributes), _value(right, attributes))
        case ast.Call(ast.Name("has"), [optional]) if name := _attribute(optional):
            return name in attributes
        case ast.Call(ast.Attribute(optional, "orValue"), [other]) if name := _attribute(optional):
            return attributes[name] if name in attributes else _value(other, attributes)
        case ast.Call(ast.Attribute(text, method), [argument]):
            return _apply(method, _value(text, attributes), _value(argument, attributes))
    return None


def accepts(expression: str, attributes: Attributes) -> bool | None:
    try:
        verdict = _value(_parse(expression), attributes)
    except RecursionError:
        return None
    return verdict if isinstance(verdict, bool) else None


def attributes_needed(expression: str) -> list[str]:
    """Those that it reads without allowing for their absence."""
    nodes, optional = [*ast.walk(_parse(expression))], set()
    for node in nodes:
        match node:
            case ast.Call(ast.Name("has"), [read]) | ast.Call(ast.Attribute(read, "orValue")):
                optional.add(_attribute(read))
    return [name for name in map(_attribute, nodes) if name and name not in optional]


def values_asked(expression: str) -> Iterator[tuple[str, str]]:
    """Each attribute that it wants to equal some text, with that text."""
    for node in ast.walk(_parse(expression)):
        match node:
            case ast.Compare(left, [ast.Eq()], [ast.Constant(str(text))]) if name := _attribute(
                left
            ):
                yield name, text
