"""Arithmetic and numeric casts as Cassandra does them, which is as Java does: integers wrap round.

What a server refuses raises ValueError.
"""

import math
import operator
from collections.abc import Callable
from decimal import MAX_EMAX, MIN_EMIN, ROUND_HALF_UP, Context, Decimal
from fractions import Fraction
from typing import Any

import numpy as np

from cdclog.cql.types import INTEGER_BYTES, Native, Value
from cdclog.cql.values.scalars import parse_scalar

_SIZES = {"tinyint": 1, "smallint": 2, "int": 4, "bigint": 8, "float": 4, "double": 8}
_SIZES |= {"varint": 9, "decimal": 9}  # more than any other
NUMBER_TYPES = tuple(map(Native, _SIZES))

_FLOATS: dict[str, Any] = {"float": np.float32, "double": np.float64}
_FRACTIONAL = (*_FLOATS, "decimal")
_MOST_DIGITS = 10_000
_DECIMALS = Context(_MOST_DIGITS, ROUND_HALF_UP, MIN_EMIN, MAX_EMAX, traps=[])
_LEAST_SCALE, _MOST_SCALE = 32, 1000  # of a decimal quotient
_RING_OPERATORS: dict[str, Callable[..., Any]] = {"+": operator.add, "-": operator.sub, "*": operator.mul}
_TRANSCENDENTAL = {"exp": Decimal.exp, "log": Decimal.ln, "log10": Decimal.log10}


def result_type(left: Native, right: Native) -> Native:
    size = max(_SIZES[left.name], _SIZES[right.name])
    is_fractional = left.name in _FRACTIONAL or right.name in _FRACTIONAL
    return next(
        t for t in NUMBER_TYPES if _SIZES[t.name] == size and (t.name in _FRACTIONAL) == is_fractional
    )


def operate(symbol: str, left_type: Native, right_type: Native, left: Value, right: Value) -> Value:
    name = result_type(left_type, right_type).name
    if name in _FLOATS:
        with np.errstate(all="ignore"):
            apply = _RING_OPERATORS.get(symbol) or (np.divide if symbol == "/" else np.fmod)
            return _float(apply(_FLOATS[name](left), _FLOATS[name](right)), name)
    if symbol in "/%" and not Decimal(right):
        raise ValueError("division by zero")
    if name == "decimal":
        return _decimal(_on_decimals(symbol, _widened(left), _widened(right)))
    a, b = _whole(left), _whole(right)
    if symbol in _RING_OPERATORS:
        return _integer(_RING_OPERATORS[symbol](a, b), name)
    quotient = math.trunc(Fraction(a, b))
    return _integer(quotient if symbol == "/" else a - quotient * b, name)


def add(type_: Native, left: Value, right: Value) -> Value:
    """Of two numbers or two texts of one type. It never fails."""
    return operate("+", type_, type_, left, right) if type_ in NUMBER_TYPES else left + right


def negate(type_: Native, value: Value) -> Value:
    if type_.name in _FLOATS:
        return _float(-value, type_.name)
    if type_.name == "decimal":
        return _decimal(Decimal(value).copy_negate())
    return _integer(-_whole(value), type_.name)


def absolute(type_: Native, value: Value) -> Value:
    return negate(type_, value) if Decimal(value).is_signed() else value


def rounded(type_: Native, value: Value) -> Value:
    if type_.name == "decimal":
        return _decimal(
            _bounded(Decimal(value)).to_integral_value(ROUND_HALF_UP).quantize(1, context=_DECIMALS)
        )
    if type_.name not in _FLOATS:
        return value
    nearest = math.floor(Fraction(value) + Fraction(1, 2)) if math.isfinite(value) else value
    return _float(_saturated(nearest, _SIZES[type_.name]), type_.name)


def transcendental(function: str, type_: Native, value: Value) -> Value:
    """In decimal, as the platform's own library may differ from another's in the last bit."""
    number, is_exact = Decimal(value), type_.name in ("varint", "decimal")
    digits = min(max(_LEAST_SCALE, len(number.as_tuple().digits)), _MOST_SCALE) if is_exact else 40
    result = _TRANSCENDENTAL[function](number, Context(digits, traps=[]))
    if not is_exact:
        return cast(Native("double"), type_, float(result))
    if not result.is_finite():
        raise ValueError("the result is no finite number")
    return _decimal(result) if type_.name == "decimal" else _integer(int(_bounded(result)), "varint")


def total(type_: Native, values: list[Value]) -> Value:
    if type_.name in _FLOATS:
        return _float(_kahan_sum(values), type_.name)
    result = parse_scalar(type_.name, "0")
    for value in values:
        result = add(type_, result, value)
    return result


def average(type_: Native, values: list[Value]) -> Value:
    if not values:
        return total(type_, values)
    if type_.name in _FLOATS:
        return _float(_kahan_sum(values) / len(values), type_.name)
    if type_.name != "decimal":
        return _integer(math.trunc(Fraction(sum(map(_whole, values)), len(values))), type_.name)
    mean = Decimal(0)
    for count, value in enumerate(values, 1):  # Each step is rounded to the scale so far.
        gap = _bounded(_DECIMALS.subtract(Decimal(value), mean))
        units = round(Fraction(gap) / count * Fraction(10) ** _scale(gap))
        mean = _DECIMALS.add(mean, _DECIMALS.scaleb(units, -_scale(gap)))
    return _decimal(mean)


def cast(source: Native, target: Native, value: Value) -> Value:
    if target.name in _FLOATS:
        return _float(float(value) if isinstance(value, str) else value, target.name)
    if target.name == "decimal":
        return parse_scalar("decimal", float_text(source, value) if source.name in _FLOATS else str(value))
    if source.name in _FLOATS:
        whole = _saturated(value, 8 if _SIZES[target.name] >= 8 else 4)
    else:
        whole = int(_bounded(Decimal(value))) if source.name == "decimal" else _whole(value)
    return _integer(_integer(whole, "bigint"), target.name)


def float_text(type_: Native, value: float) -> str:
    """As Java writes it, with the fewest digits that identify it."""
    if not math.isfinite(value):
        return str(Decimal(value))
    shortest = _FLOATS[type_.name](value)
    if not value or 1e-3 <= abs(value) < 1e7:
        return np.format_float_positional(shortest, trim="0")
    digits, exponent = np.format_float_scientific(shortest, trim="0").split("e")
    return f"{digits}E{int(exponent)}"


def _on_decimals(symbol: str, a: Decimal, b: Decimal) -> Decimal:
    if symbol in _RING_OPERATORS:
        return {"+": _DECIMALS.add, "-": _DECIMALS.subtract, "*": _DECIMALS.multiply}[symbol](a, b)
    exact = Fraction(_bounded(a)) / Fraction(_bounded(b))
    if symbol == "%":
        # The whole quotient has the dividend's scale less the divisor's, where its digits allow.
        whole = _DECIMALS.normalize(math.trunc(exact))
        if not whole or _scale(whole) < _scale(a) - _scale(b):
            whole = _DECIMALS.quantize(whole, _DECIMALS.scaleb(1, _scale(b) - _scale(a)))
        return _DECIMALS.subtract(a, _DECIMALS.multiply(whole, b))
    wanted = max(_LEAST_SCALE - (a.adjusted() - b.adjusted()), _scale(a), _scale(b), _LEAST_SCALE)
    scale = min(wanted, _MOST_SCALE)
    units = math.floor(abs(exact) * 10**scale + Fraction(1, 2))
    return _DECIMALS.normalize(_DECIMALS.scaleb(units if exact > 0 else -units, -scale))


def _widened(value: Value) -> Decimal:
    """Beside a decimal, a number of fixed size goes by way of a double."""
    return Decimal(
        value if isinstance(value, str) else cast(Native("double"), Native("decimal"), float(value))
    )


def _scale(number: Decimal) -> int:
    return -int(number.as_tuple().exponent)


def _bounded(number: Decimal) -> Decimal:
    if max(abs(_scale(number)), number.adjusted()) >= _MOST_DIGITS:
        raise ValueError(f"it needs more than {_MOST_DIGITS:,} digits")
    return number


def _kahan_sum(values: list[float]) -> float:
    result = error = 0.0
    for value in values:
        term = value - error
        result, error = result + term, (result + term) - result - term
    return result + error if math.isfinite(result + error) else sum(values)


def _saturated(number: float, size: int) -> int:
    limit = 1 << (8 * size - 1)
    return 0 if math.isnan(number) else int(max(-limit, min(number, limit - 1)))


def _whole(value: int | str) -> int:
    return int(Decimal(value))  # int() and str() stop at 4,300 digits


def _integer(number: int, name: str) -> Value:
    if name == "varint":
        return str(Decimal(number))
    limit = 1 << (8 * INTEGER_BYTES[name] - 1)
    return (number + limit) % (2 * limit) - limit


def _float(number: Any, name: str) -> float:
    with np.errstate(over="ignore"):
        # A NaN's sign depends on the processor, and would reach the write's digest.
        return math.nan if math.isnan(number) else float(_FLOATS[name](number))


def _decimal(number: Decimal) -> Value:
    return parse_scalar("decimal", str(number))
