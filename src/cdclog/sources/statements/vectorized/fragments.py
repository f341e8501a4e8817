"""Separates CQL text into query strings with bind markers, and their literals."""

from __future__ import annotations

import string

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cdclog.engine.columnar import arrays
from cdclog.engine.columnar.arrays import Bools, Ints
from cdclog.sources.statements.vectorized.scanner import ScannedText

_IN_WORD = bytes(chr(n) in string.ascii_letters + string.digits + "_.-" for n in range(256))
_UUID_LENGTH = 36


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
    everything = pa.Array.from_buffers(
        pa.binary(), 2 * len(starts), [None, pa.py_buffer(offsets), pa.py_buffer(text)]
    )
    return everything.take(np.arange(1, 2 * len(starts), 2))
