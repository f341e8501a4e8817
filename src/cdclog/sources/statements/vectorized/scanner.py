"""Scans CQL text with NumPy: for statements, as `cql.parser.splitter.spans` does, and for literals."""

import bisect
import itertools
import string

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cdclog.cql.parser.splitter import OPAQUE_OR_UNCLOSED, spans
from cdclog.engine.columnar import arrays
from cdclog.engine.columnar.arrays import Bools, Ints

_OTHER_OPENERS = (b'"', b"$$", b"--", b"//", b"/*")
_IS_SPACE = arrays.marked(256, np.frombuffer(b" \t\r\n", np.uint8).astype(np.int64))
_LONGEST_INDENT = 16
_IN_WORD = bytes(chr(n) in string.ascii_letters + string.digits + "_.-" for n in range(256))
_UUID_LENGTH = 36


class ScannedText:
    """`begins`, `ends` and `is_write` have an entry for each complete statement."""

    def __init__(self, text: bytes) -> None:
        self.text, self.data = text, np.frombuffer(text, np.uint8)
        self._words = arrays.words_at(self.data)
        # Where each string, quoted name and comment starts and ends, in turn.
        self.edges = self._opaque_edges()
        self.stops = self._find(b";")
        self.stops = self.stops[self.is_outside(self.stops)] + 1
        self._find_statements()

    def is_outside(self, positions: Ints) -> Bools:
        return np.asarray(np.searchsorted(self.edges, positions, "right") & 1 == 0)

    def has_word(self, positions: Ints, *words: bytes) -> Bools:
        """Whether one of the words, of at most eight letters, starts there in any case."""
        found = self._words[positions] | np.uint64(int.from_bytes(b" " * 8))
        is_word = (found & np.uint64(256 ** len(w) - 1) == int.from_bytes(w, "little") for w in words)
        return np.asarray(np.logical_or.reduce(list(is_word)))

    def byte_at(self, positions: Ints) -> arrays.Bytes:
        return self.data.take(positions, mode="clip")

    def _find(self, wanted: bytes) -> Ints:
        if wanted not in self.text:
            return arrays.NO_INDEXES
        found = np.flatnonzero(self.data == wanted[0])
        return np.asarray(found[self.byte_at(found + len(wanted) - 1) == wanted[-1]])

    def _opaque_edges(self) -> Ints:
        """Quotes simply pair up, unless something else opens between the pairs."""
        self.edges = self._find(b"'").copy()
        self.edges[1::2] += 1
        if not any(self.is_outside(self._find(opener)).any() for opener in _OTHER_OPENERS):
            return self.edges
        found = (match.span() for match in OPAQUE_OR_UNCLOSED.finditer(self.text))
        return np.fromiter(itertools.chain.from_iterable(found), np.int64)

    def _find_statements(self) -> None:
        starts = np.append(0, self.stops)
        begins = starts[:-1].copy()
        for _ in range(_LONGEST_INDENT):
            if not (is_space := _IS_SPACE[self.data[begins]]).any():
                break
            begins += is_space
        has_verb = self.has_word(begins, b"insert", b"update", b"delete")
        is_plain = has_verb & _IS_SPACE[self.byte_at(begins + 6)]

        is_end, is_write, done = is_plain.copy(), is_plain.copy(), len(begins)
        places, last = [] if is_plain.all() else starts.tolist(), -1
        for fragment in np.flatnonzero(~is_plain).tolist():
            if fragment <= last:
                continue
            begin, end, writes = next(spans(self.text, places[fragment]), (0, -1, False))
            last = bisect.bisect_left(places, end, fragment) - 1
            if places[last + 1 : last + 2] != [end]:  # A shell command, whose quotes need not pair up.
                done = fragment
                break
            is_end[fragment:last], is_end[last], begins[last], is_write[last] = False, True, begin, writes

        rest = np.array(list(spans(self.text, int(starts[done]))), np.int64).reshape(-1, 3)
        found = np.flatnonzero(is_end[:done])
        self.begins: Ints = np.append(begins[found], rest[:, 0])
        self.ends: Ints = np.append(self.stops[found], rest[:, 1])
        self.is_write: Bools = np.append(is_write[found], rest[:, 2] == 1)
        self.is_regular = bool(len(found)) and self.stops[found[-1]] == len(self.text)


class Fragments:
    """A fragment runs up to a semicolon, so a batch has several. Its query has `?` for each literal.

    A bare literal is only something that looks like one, until it is converted.
    """

    def __init__(self, scan: ScannedText) -> None:
        statement = np.searchsorted(scan.ends, scan.stops)
        is_real = scan.stops > scan.begins[statement]  # and not a spare semicolon
        self.statement: Ints = statement[is_real]
        begins = np.maximum(np.append(0, scan.stops[:-1])[is_real], scan.begins[self.statement])
        ends = scan.stops[is_real]

        starts, stops = (_merged(*both) for both in zip(_strings(scan), _bare(scan), strict=True))
        self.is_string: Bools = scan.data[starts] == ord("'")
        self.literals = _slices(scan.text, starts + self.is_string, stops - self.is_string)
        if b"''" in scan.text:
            self.literals = pc.replace_substring(self.literals, b"''", b"'")
        self.first_literal: Ints = np.searchsorted(starts, begins)
        self.literal_counts: Ints = np.diff(self.first_literal, append=len(starts))

        between = _slices(scan.text, _merged(begins, stops), _merged(starts, ends))
        offsets = pa.array(arrays.offsets_of(self.literal_counts + 1), pa.int32())
        self.queries = pc.binary_join(pa.ListArray.from_arrays(offsets, between), b"?").dictionary_encode()


def _strings(scan: ScannedText) -> tuple[Ints, Ints]:
    starts, ends = scan.edges[0::2], scan.edges[1::2]
    is_string = scan.data[starts] == ord("'")
    starts, ends = starts[is_string], ends[is_string]
    goes_on = np.append(ends[:-1] == starts[1:], False)[: len(ends)]  # after a doubled quote
    return starts[~np.roll(goes_on, 1)], ends[~goes_on]


def _bare(scan: ScannedText) -> tuple[Ints, Ints]:
    """Numbers, blobs, durations, UUIDs and booleans."""
    in_word = np.frombuffer(b"\0" + scan.text.translate(_IN_WORD) + b"\0", bool)
    edges = np.flatnonzero(in_word[1:] != in_word[:-1])
    starts, ends = edges[0::2], edges[1::2]
    first, length = scan.data[starts], ends - starts
    is_literal = first - np.uint8(ord("0")) < 10

    signed = np.flatnonzero(first == ord("-"))
    is_literal[signed] = scan.byte_at(starts[signed] + 1) - np.uint8(ord("0")) < 10
    long = np.flatnonzero(length == _UUID_LENGTH)
    is_literal[long] |= scan.data[starts[long] + 8] == ord("-")
    for word in (b"true", b"false"):
        alike = np.flatnonzero((first | np.uint8(ord(" ")) == word[0]) & (length == len(word)))
        is_literal[alike] = scan.has_word(starts[alike], word)

    found = np.flatnonzero(is_literal)
    found = found[scan.is_outside(starts[found])]
    return starts[found], ends[found]


def _merged(one: Ints, other: Ints) -> Ints:
    return np.sort(np.append(one, other), kind="stable")


def _slices(text: bytes, starts: Ints, ends: Ints) -> pa.Array:
    """They must be in order, and not overlap."""
    offsets = np.zeros(2 * len(starts) + 1, np.int32)
    offsets[1::2], offsets[2::2] = starts, ends
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(text)]
    everything = pa.Array.from_buffers(pa.binary(), 2 * len(starts), buffers)
    return everything.take(np.arange(1, 2 * len(starts), 2))
