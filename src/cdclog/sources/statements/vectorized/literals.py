"""Converts the literals that the rows of prepared statements refer to by number, a column at a time."""

from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cdclog.cql import types
from cdclog.cql.parser import syntax
from cdclog.cql.parser.lexer import CqlError, TokenKind
from cdclog.cql.parser.terms import term
from cdclog.cql.parser.token_stream import TokenStream
from cdclog.cql.types import CqlType, MapType, Native, SetType, TupleType, UserType, Value
from cdclog.cql.values import timeuuids
from cdclog.cql.values.scalars import accepts, parse_scalar
from cdclog.engine.columnar import arrays
from cdclog.engine.columnar.arrays import Bools, Ints, numbers, present
from cdclog.engine.mutation_schema import plain_type
from cdclog.sources.splits import Notation
from cdclog.sources.statements.record_fields import MAY_BE_INSTANT, timestamp_micros
from cdclog.sources.statements.vectorized.fragments import Fragments, Spelling
from cdclog.sources.statements.vectorized.prepared import FIRST_CONSTANT, Constants
from cdclog.sources.tabular import casts
from cdclog.sources.tabular.casts import Converted
from cdclog.sources.tabular.text_values import NUMERIC, ValueParser

_MOST_DIGITS = 20
_INTEGER = r"^-?\d{1,18}$"
_ISO_INSTANT = (
    r"^[12]\d{3}-\d\d-\d\d[ T]([01]\d|2[0-3])(:[0-5]\d){2}(\.\d{1,6})?(Z|[+-](0\d|1[0-4]):[0-5]\d)$"
)
_LIKE_SECONDS = range(10**9, 3 * 10**9)  # As bound timestamps, these get a warning.


class LiteralBinder:
    """Beside the numbers, each method takes the part that each of them counts in.

    A part is one use of a prepared statement, and `fragment` says whose literals it has.
    """

    def __init__(
        self, fragments: Fragments, fragment: Ints, constants: Constants, date_order: str | None
    ) -> None:
        self._fragments, self._fragment, self._date_order = fragments, fragment, date_order
        self._first = fragments.first_literal[fragment]
        self._texts, self._spellings = fragments.literals, fragments.spellings
        if constants:
            texts, spellings = zip(*constants, strict=True)
            self._texts = pa.concat_arrays([self._texts, pa.array(texts, pa.binary())])
            self._spellings = np.append(self._spellings, spellings)
        self._is_read = np.zeros(len(self._texts), bool)
        self.falls_back: Bools = fragments.is_doubtful[fragment]  # to the parser, by part
        self.notes: list[tuple[str, Ints]] = []  # warnings, each with the parts that give it

    def values(self, given: pa.Array, type_: CqlType, part: Ints) -> pa.Array:
        target, is_given = plain_type(type_), present(given)
        if not is_given.any():
            return pa.nulls(len(given), target)
        if isinstance(type_, Native):
            return self._natives(numbers(given), is_given, type_, part)
        if isinstance(type_, TupleType | UserType):
            fields = zip(given.flatten(), type_.items, strict=True)
            return arrays.struct([self.values(*field, part) for field in fields], is_given, target)

        counts, items = arrays.unnest(given)
        owners = arrays.expand(counts)[0]
        if isinstance(type_, MapType):
            both = zip(items.flatten(), (type_.key, type_.value), strict=True)
            sides = [self.values(*side, part[owners]) for side in both]
            items = arrays.struct(sides, np.ones(len(items), bool), target.value_type)
        else:
            sides = [items := self.values(items, type_.element, part[owners])]
        if isinstance(type_, SetType | MapType) and counts.max() > 1:
            order = np.arange(len(items))
            valid = np.flatnonzero(~self.falls_back[part[owners]])
            among_valid, is_last = casts.key_order(owners[valid], sides[0].take(valid), type_)
            self.falls_back[part[owners[valid][~is_last]]] = True  # A repeated key.
            order[valid] = valid[among_valid]
            items = items.take(order)
        return arrays.nest(counts, items, is_given, target)

    def integers(self, given: Ints, low: int, high: int) -> Ints:
        """Those of USING. Takes a number, or -1, for every part. Gives 0 for the latter."""
        part = np.flatnonzero(given >= 0)
        literal = self._read(given[part], part)
        self.falls_back[part] |= self._spellings[literal] == Spelling.QUOTED
        return self._within(_cast(self._text(literal), _INTEGER, pa.int64()), part, low, high)

    def timestamps(self, given: Ints) -> Ints:
        """Those of records' own fields, as `integers` gives them."""
        part = np.flatnonzero(given >= 0)
        text = self._text(self._read(given[part], part))
        micros = _cast(text, _INTEGER, pa.int64())
        if micros.null_count:
            micros = micros.fill_null(_cast(text, _ISO_INSTANT, pa.timestamp("us", "UTC")).cast(pa.int64()))
            rest = np.flatnonzero(~present(micros))
            read = partial(timestamp_micros, date_order=self._date_order)
            micros = casts.patch(micros, rest, casts.each_distinct(text.take(rest), read, pa.int64())).values
        return self._within(micros, part, timeuuids.MIN_MICROS, timeuuids.MAX_MICROS)

    def refuse_unread_instants(self, is_untimed: Bools) -> None:
        """A record without a timestamp gets a warning, if one of its other fields may be meant as that."""
        unread = np.flatnonzero(~self._is_read[: len(self._fragments.literals)])
        if len(unread) and is_untimed.any():
            found = unread[casts.is_true(pc.match_substring_regex(self._text(unread), MAY_BE_INSTANT))]
            owners = np.searchsorted(self._fragments.first_literal, found, "right") - 1
            self.falls_back |= is_untimed & np.isin(self._fragment, owners)

    def _read(self, given: Ints, part: Ints) -> Ints:
        """The literals that the numbers stand for."""
        first = np.where(
            given < FIRST_CONSTANT, self._first[part], len(self._fragments.literals) - FIRST_CONSTANT
        )
        self._is_read[literal := first + given] = True
        return literal

    def _text(self, literal: Ints) -> pa.Array:
        return self._texts.take(literal).view(pa.string())

    def _within(self, values: pa.Array, part: Ints, low: int, high: int) -> Ints:
        given, found = numbers(values), np.zeros(len(self.falls_back), np.int64)
        is_valid = present(values) & (given >= low) & (given <= high)
        self.falls_back[part] |= ~is_valid
        found[part] = given * is_valid
        return found

    def _natives(self, given: Ints, is_given: Bools, type_: Native, part: Ints) -> pa.Array:
        rows = np.flatnonzero(is_given)
        literal = self._read(given[rows], part[rows])
        spellings = self._spellings[literal]
        pieces: list[pa.Array] = []
        order = np.full(len(given), -1)
        for spelling in np.flatnonzero(np.bincount(spellings)).tolist():
            chosen = spellings == spelling
            own, text = rows[chosen], self._text(literal[chosen])
            values = self._converted(text, type_, Spelling(spelling), part[own])
            if values.null_count:
                self.falls_back[part[own][~present(values)]] = True
            if len(own) == len(given):
                return values
            order[own] = sum(map(len, pieces)) + np.arange(len(own))
            pieces.append(values)
        return arrays.take(pa.concat_arrays(pieces), order)

    def _converted(self, text: pa.Array, type_: Native, spelling: Spelling, part: Ints) -> pa.Array:
        """Null where the parser must decide."""
        match spelling, type_.name:
            case Spelling.JSON_QUOTED, _:
                parser = _Bound(notation=Notation(self._date_order))
                values = _valid(casts.convert(text, type_, parser))
                for note, texts in parser.noted.items():
                    self.notes.append((note, part[np.asarray(pc.is_in(text, pa.array(texts)))]))
                return values
            case Spelling.QUOTED, name if accepts(name, TokenKind.STRING):
                return _valid(casts.convert(text, type_, _Quoted()))
            case Spelling.BARE, "timestamp":  # milliseconds
                return _bare(text, types.BIGINT)
            case Spelling.JSON_BARE, "timestamp":
                millis = numbers(values := _bare(text, types.BIGINT))
                return arrays.only(values, (millis < _LIKE_SECONDS.start) | (millis >= _LIKE_SECONDS.stop))
            case Spelling.BARE, name if name not in ("text", "ascii"):
                return _bare(text, type_)
            # A %s writes a number into the statement, so it has to mean the same in CQL as in JSON.
            case Spelling.JSON_BARE, name if name in NUMERIC or name == "boolean":
                return _bare(text, type_)
        return pa.nulls(len(text), plain_type(type_))


def _valid(found: Converted) -> pa.Array:
    return arrays.only(found.values, ~arrays.marked(len(found.values), np.fromiter(found.errors, np.int64)))


def _cast(text: pa.Array, pattern: str, target: pa.DataType) -> pa.Array:
    """Null where the pattern does not match, and everywhere if Arrow refuses a match."""
    if pa.types.is_integer(target) and (found := _all_integers(text)) is not None:
        return found
    with suppress(pa.ArrowInvalid):
        return pc.if_else(pc.match_substring_regex(text, pattern), text, None).cast(target)
    return pa.nulls(len(text), target)


def _all_integers(text: pa.Array) -> pa.Array | None:
    """If all are bigints, which is far quicker to tell without a regular expression."""
    is_short = pc.less_equal(pc.binary_length(text), _MOST_DIGITS)
    if pc.all(pc.and_(is_short, pc.ascii_is_decimal(pc.ascii_ltrim(text, "-")))).as_py():
        with suppress(pa.ArrowInvalid):
            return text.cast(pa.int64())
    return None


def _bare(text: pa.Array, type_: Native) -> pa.Array:
    whole = _all_integers(text) if type_.name in types.INTEGER_BYTES else None
    return _valid(casts.convert(text if whole is None else whole, type_, _Bare()))


class _Quoted(ValueParser):
    def from_text(self, text: str, type_: CqlType) -> Value:
        return parse_scalar(str(type_), text)


class _Bare(ValueParser):
    def from_text(self, text: str, type_: CqlType) -> Value:
        try:
            found = term(TokenStream(text))
        except CqlError as error:
            raise ValueError from error
        is_all = isinstance(found, syntax.Constant) and len(found.text) == len(text)
        if not (isinstance(found, syntax.Constant) and is_all and accepts(str(type_), found.kind)):
            raise ValueError
        return parse_scalar(str(type_), found.text)


@dataclass
class _Bound(ValueParser):
    noted: dict[str, list[str]] = field(default_factory=dict)  # the texts that gave each warning

    def from_text(self, text: str, type_: CqlType) -> Value:
        self.notes.clear()
        value = self.scalar(str(type_), text)
        for note in self.notes:
            self.noted.setdefault(note, []).append(text)
        return value
