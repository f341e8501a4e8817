"""Parses collections, tuples and user types as cqlsh prints them, and as its COPY FROM takes them.

They look like CQL, but any brackets will do, nothing needs quotes and a null may be nothing at all, so only
the type can say where a value ends.
"""

import re
from collections.abc import Callable, Iterator

from cdclog.cql.parser.lexer import excerpt
from cdclog.cql.types import CqlType, ListType, MapType, Native, SetType, TupleType, UserType, Value, slot
from cdclog.cql.values.sort_keys import sorted_map, sorted_set
from cdclog.errors import suggestion

_QUOTED = re.compile(r"'((?:[^']++|'')*+)'")
# A colon ends a map's key only before a space or a quote, as times and addresses have colons too.
_BARE = re.compile(r"(?:[^,:\])}]++|:(?=[0-9a-fA-F:]))*+")
_BARE_KEY = re.compile(r"[^,:\])}]*+")
_FIELD = re.compile(r'"((?:[^"]|"")*+)"|[^:,\])}]*+')
_PUNCTUATION = re.compile(r"[][(){},:]")
_CLOSERS = {"[": "]", "{": "}", "(": ")"}
_NONE = "in some tuples or user types, None was read as null, as cqlsh prints it: as text, write 'None'"


def read_literal(
    text: str, type_: CqlType, scalar: Callable[[str, str], Value], null: str | None, notes: set[str]
) -> Value:
    return _Reader(text, scalar, ("", "null", "None", null or ""), notes).whole(type_)


class _Reader:
    def __init__(
        self, text: str, scalar: Callable[[str, str], Value], nulls: tuple[str, ...], notes: set[str]
    ) -> None:
        self._text, self._at, self._scalar, self._nulls, self._notes = text, 0, scalar, nulls, notes

    def skip(self) -> int:
        while self._text[self._at : self._at + 1].isspace():
            self._at += 1
        return self._at

    def unexpected(self, wanted: str, type_: CqlType) -> ValueError:
        return ValueError(
            f"{excerpt(self._text)} is not a {type_}: expected {wanted} at character {self._at + 1}"
        )

    def _accept(self, symbol: str) -> bool:
        is_next = self._text.startswith(symbol, self.skip())
        self._at += is_next
        return is_next

    def _expect(self, symbol: str, type_: CqlType) -> None:
        if not self._accept(symbol):
            raise self.unexpected(repr(symbol), type_)

    def _take(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if found := pattern.match(self._text, self.skip()):
            self._at = found.end()
        return found

    def _items(self, opener: str, type_: CqlType) -> Iterator[int]:
        """Yields when an item is to be read."""
        closer = next((closer for first, closer in _CLOSERS.items() if self._accept(first)), None)
        if not closer:
            raise self.unexpected(repr(opener), type_)
        number = 0
        while not self._accept(closer):
            if number:
                self._expect(",", type_)
                if not isinstance(type_, TupleType) and self._accept(closer):  # A tuple may end in a null.
                    return
            yield number
            number += 1

    def whole(self, type_: CqlType) -> Value:
        value = self.value(type_)
        if self.skip() < len(self._text):
            raise self.unexpected("the end", type_)
        return value

    def value(self, type_: CqlType, is_key: bool = False, is_element: bool = False) -> Value:
        if isinstance(type_, Native):
            return self._native(type_, is_key, is_element)
        if quoted := self._take(_QUOTED):
            return _Reader(quoted[1].replace("''", "'"), self._scalar, self._nulls, self._notes).whole(type_)
        start = self._at
        if (bare := self._take(_BARE_KEY)) and bare[0].strip() in self._nulls:
            return None
        self._at = start
        match type_:  # In rows of any format, the last of a repeated key wins.
            case SetType():
                elements = [self._element(type_.element) for _ in self._items("{", type_)]
                return sorted_set(elements[::-1], type_.element)
            case MapType():
                entries = [self._entry(type_) for _ in self._items("{", type_)]
                return sorted_map(entries[::-1], type_.key)
            case TupleType():
                return {slot(n): self._item(type_, n) for n in self._items("(", type_)}
            case UserType():
                return self._fields(type_)
        items = [self._element(type_.element) for _ in self._items("[", type_)]
        if not isinstance(type_, ListType) and len(items) != type_.size:
            raise ValueError(f"a {type_} cannot have {len(items)} elements")
        return items

    def _bare_text(self, is_key: bool) -> str:
        """Up to a comma or a closing bracket, outside brackets of its own."""
        start, depth = self.skip(), 0
        for found in _PUNCTUATION.finditer(self._text, start):
            depth += (found[0] in _CLOSERS) - (found[0] in _CLOSERS.values())
            if depth < 0 or (not depth and found[0] in (",:" if is_key else ",")):
                self._at = found.start()
                break
        text = self._text[start : self._at].strip()
        # COPY FROM would keep the quotes of PostgreSQL's {"a b"}, or of Python's [b'a'], as text.
        if text.startswith(('"', "'")) or text.endswith(('"', "'")):
            raise ValueError(f"inside {excerpt(self._text)}, text takes single quotes or none")
        return text

    def _native(self, type_: Native, is_key: bool, is_element: bool) -> Value:
        if quoted := self._take(_QUOTED):
            text = quoted[1].replace("''", "'")
            if text == "None" and type_.name in ("timestamp", "inet"):  # a null in a tuple
                return None
        elif type_.name in ("text", "ascii"):
            if (text := self._bare_text(is_key)) == "None":
                if is_element:  # which is never null
                    return text
                self._notes.add(_NONE)
            if text in self._nulls:
                return None
        else:
            bare = self._take(_BARE if type_.name in ("time", "inet", "timestamp") else _BARE_KEY)
            if (text := bare[0].strip() if bare else "") in self._nulls:
                return None
        try:
            return self._scalar(type_.name, text)
        except ValueError as error:
            raise ValueError(f"{excerpt(text)} is not a valid {type_}: {error}") from None

    def _element(self, type_: CqlType, is_key: bool = False) -> Value:
        if (value := self.value(type_, is_key, is_element=True)) is None:
            raise ValueError("a collection cannot hold null")
        return value

    def _entry(self, type_: MapType) -> tuple[Value, Value]:
        key = self._element(type_.key, is_key=True)
        self._expect(":", type_)
        return key, self._element(type_.value)

    def _item(self, type_: TupleType, number: int) -> Value:
        if number >= len(type_.items):
            raise self.unexpected("')'", type_)
        return self.value(type_.items[number])

    def _fields(self, type_: UserType) -> Value:
        value: dict[str, Value] = {}
        for number in self._items("{", type_):
            found = self._take(_FIELD)
            name = (
                ""
                if not found
                else found[0].strip(" \t'")
                if found[1] is None
                else found[1].replace('""', '"')
            )
            if re.fullmatch(rf"field_{number}_+", name) and number < len(type_.names):
                name = type_.names[number]  # The driver renames a field whose name Python cannot take.
            if name not in type_.names:
                hint = suggestion(name, type_.names)
                raise ValueError(f"type {type_.name} has no field {excerpt(name)}{hint}")
            if slot(index := type_.names.index(name)) in value:
                raise ValueError(f"the field {name} is given twice")
            self._expect(":", type_)
            value[slot(index)] = self.value(type_.items[index])
        return value
