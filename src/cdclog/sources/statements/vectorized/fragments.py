"""Separates literals from the text around them, which is the same in CQL and in JSON."""

import string
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cdclog.engine.columnar import arrays
from cdclog.engine.columnar.arrays import Bools, Ints

_IS_SPACE = arrays.marked(256, np.frombuffer(b" \t\r\n", np.uint8).astype(np.int64))
_LONGEST_INDENT = 16
_IN_WORD = bytes(chr(n) in string.ascii_letters + string.digits + "_.-" for n in range(256))
_UUID_LENGTH = 36


class Spelling(IntEnum):
    """How a literal is written. A bare one only looks like a literal, until it is converted."""

    BARE = 0
    QUOTED = 1
    JSON_BARE = 2
    JSON_QUOTED = 3


@dataclass
class Fragments:
    """The pieces of some statements that are prepared one by one. Most statements are one piece."""

    statement: Ints
    queries: pa.DictionaryArray  # the text, with a marker for each literal
    first_literal: Ints
    literals: pa.Array  # without quotes and escapes
    spellings: Ints  # by literal
    is_doubtful: Bools  # so that it must fall back to the parser

    @property
    def literal_counts(self) -> Ints:
        return np.diff(self.first_literal, append=len(self.literals))


class QuotedText:
    """Text with strings in it. `begins` and `ends` have an entry for each complete statement."""

    begins: Ints
    ends: Ints
    edges: Ints  # where each string, quoted name and comment starts and ends, in turn

    def __init__(self, text: bytes) -> None:
        self.text, self.data = text, np.frombuffer(text, np.uint8)
        self._eight_bytes = arrays.words_at(self.data)

    def is_outside(self, positions: Ints) -> Bools:
        return np.asarray(np.searchsorted(self.edges, positions, "right") & 1 == 0)

    def has_word(self, positions: Ints, *words: bytes) -> Bools:
        """Whether one of the words, of at most eight letters, starts there in any case."""
        found = self._eight_bytes[positions] | np.uint64(int.from_bytes(b" " * 8))
        is_word = (found & np.uint64(256 ** len(w) - 1) == int.from_bytes(w, "little") for w in words)
        return np.asarray(np.logical_or.reduce(list(is_word)))

    def byte_at(self, positions: Ints) -> arrays.Bytes:
        return self.data.take(positions, mode="clip")

    def is_space(self, positions: Ints) -> Bools:
        return np.asarray(_IS_SPACE[self.byte_at(positions)])

    def after_space(self, positions: Ints) -> Ints:
        """Gives up on a long run of it."""
        for _ in range(_LONGEST_INDENT):
            if not (is_space := self.is_space(positions)).any():
                break
            positions = positions + is_space
        return positions

    def find(self, wanted: bytes) -> Ints:
        """Where one or two bytes occur."""
        if wanted[0] not in self.text:
            return arrays.NO_INDEXES
        found = np.flatnonzero(self.data == wanted[0])
        return np.asarray(found[self.byte_at(found + 1) == wanted[1]]) if wanted[1:] else found

    @cached_property
    def words(self) -> tuple[Ints, Ints]:
        """Their starts and ends, inside strings too."""
        in_word = np.frombuffer(b"\0" + self.text.translate(_IN_WORD) + b"\0", bool)
        edges = np.flatnonzero(in_word[1:] != in_word[:-1])
        return edges[0::2], edges[1::2]

    def bare_literals(self) -> tuple[Ints, Ints]:
        """The starts and ends of numbers, blobs, durations, UUIDs and booleans."""
        starts, ends = self.words
        first, length = self.data.take(starts), ends - starts
        is_literal = first - np.uint8(ord("0")) < 10

        signed = np.flatnonzero(first == ord("-"))
        is_literal[signed] = self.byte_at(starts[signed] + 1) - np.uint8(ord("0")) < 10
        long = np.flatnonzero(length == _UUID_LENGTH)
        is_literal[long] |= self.data[starts[long] + 8] == ord("-")
        for word in (b"true", b"false"):
            alike = np.flatnonzero((first | np.uint8(ord(" ")) == word[0]) & (length == len(word)))
            is_literal[alike] = self.has_word(starts[alike], word)

        found = np.flatnonzero(is_literal)
        found = found[self.is_outside(starts[found])]
        return starts[found], ends[found]

    def queries(self, begins: Ints, ends: Ints, starts: Ints, stops: Ints, marker: bytes) -> pa.Array:
        """The text from each begin to its end, with the marker for each literal from start to stop."""
        between = arrays.slices(self.data, merged(begins, stops), merged(starts, ends))
        offsets = np.append(np.searchsorted(starts, begins), len(starts)) + np.arange(len(begins) + 1)
        pieces = pa.ListArray.from_arrays(pa.array(offsets, pa.int32()), between)
        return pc.binary_join(pieces, marker).dictionary_encode()


def merged(one: Ints, other: Ints) -> Ints:
    return np.sort(np.append(one, other), kind="stable")
