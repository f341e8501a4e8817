"""Scans CQL text with NumPy: for statements, as `cql.parser.splitter.spans` does, and for literals."""

import bisect
import itertools

import numpy as np
import pyarrow.compute as pc

from cdclog.cql.parser.splitter import OPAQUE_OR_UNCLOSED, spans
from cdclog.engine.columnar import arrays
from cdclog.engine.columnar.arrays import Bools, Ints
from cdclog.sources.statements.vectorized.fragments import Fragments, QuotedText, Spelling, merged

_OTHER_OPENERS = (b'"', b"$$", b"--", b"//", b"/*")
_VERBS = (b"insert", b"update", b"delete")
_LONGEST_HEADER = 6  # words: BEGIN UNLOGGED BATCH USING TIMESTAMP 1


class ScannedText(QuotedText):
    """`is_write` has an entry for each complete statement."""

    def __init__(self, text: bytes) -> None:
        super().__init__(text)
        self.edges = self._opaque_edges()
        self.stops = self.find(b";")
        self.stops = self.stops[self.is_outside(self.stops)] + 1
        self._find_statements()

    def fragments(self) -> Fragments:
        """Each runs up to a semicolon, or is the header of a batch. Its query has `?` for each literal."""
        statement = np.searchsorted(self.ends, self.stops)
        is_real = self.stops > self.begins[statement]  # and not a spare semicolon
        begins = np.maximum(np.append(0, self.stops[:-1]), self.begins[statement])[is_real]
        begins, ends = self.after_space(begins), self.stops[is_real]
        cuts = self._header_ends(begins, ends)
        begins, ends = merged(begins, cuts), merged(ends, cuts)

        strings, has_doubled_quote = self._strings()
        starts, stops = (merged(*both) for both in zip(strings, self.bare_literals(), strict=True))
        is_string = self.data[starts] == ord("'")
        literals = arrays.slices(self.data, starts + is_string, stops - is_string)
        if has_doubled_quote:
            literals = pc.replace_substring(literals, b"''", b"'")
        return Fragments(
            statement=np.searchsorted(self.ends, ends),
            queries=self.queries(begins, ends, starts, stops, b"?"),
            first_literal=np.searchsorted(starts, begins),
            literals=literals,
            spellings=np.where(is_string, Spelling.QUOTED, Spelling.BARE),
            is_doubtful=np.zeros(len(begins), bool),
        )

    def _opaque_edges(self) -> Ints:
        """Quotes simply pair up, unless something else opens between the pairs."""
        self.edges = self.find(b"'").copy()
        self.edges[1::2] += 1
        if not any(self.is_outside(self.find(opener)).any() for opener in _OTHER_OPENERS):
            return self.edges
        found = (match.span() for match in OPAQUE_OR_UNCLOSED.finditer(self.text))
        return np.fromiter(itertools.chain.from_iterable(found), np.int64)

    def _find_statements(self) -> None:
        starts = np.append(0, self.stops)
        begins = self.after_space(starts[:-1]).copy()
        is_plain = self.has_word(begins, *_VERBS) & self.is_space(begins + 6)
        is_end, done = is_plain.copy(), len(begins)

        openers, closers = self._plain_batches(begins, is_plain)
        steps = np.zeros(len(begins), np.int64)
        steps[openers], steps[closers] = 1, -1
        is_end[np.cumsum(steps) > 0], is_end[closers], begins[closers] = False, True, begins[openers]
        is_plain[openers] = is_plain[closers] = True

        is_write = is_plain.copy()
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
        self.begins = np.append(begins[found], rest[:, 0])
        self.ends = np.append(self.stops[found], rest[:, 1])
        self.is_write: Bools = np.append(is_write[found], rest[:, 2] == 1)
        self.is_regular = bool(len(found)) and self.stops[found[-1]] == len(self.text)

    def _plain_batches(self, begins: Ints, is_plain: Bools) -> tuple[Ints, Ints]:
        """The first and last fragments of batches that have only plain writes, and `APPLY BATCH;` alone."""
        others = np.flatnonzero(~is_plain)
        openers, closers = others[:-1], others[1:]
        is_batch = self.has_word(begins[openers], b"begin") & self.is_space(begins[openers] + 5)
        is_batch &= self.stops[closers] - begins[closers] == len(b"apply batch;")
        openers, closers = openers[is_batch], closers[is_batch]
        if not len(openers):
            return openers, closers
        at = begins[closers]
        is_batch = self.has_word(at, b"apply") & self.is_space(at + 5) & self.has_word(at + 6, b"batch")
        # An APPLY with no semicolon before it would end the batch sooner.
        applies = np.flatnonzero(self.data[4:] | np.uint8(ord(" ")) == ord("y"))
        applies = applies[self.has_word(applies, b"apply")]
        is_batch &= np.searchsorted(applies, begins[openers]) == np.searchsorted(applies, at)
        return openers[is_batch], closers[is_batch]

    def _header_ends(self, begins: Ints, ends: Ints) -> Ints:
        """Where the first writes of batches start, so that they share their queries with other writes."""
        opens = self.has_word(begins, b"begin")
        words, begins, ends = self.words[0], begins[opens], ends[opens]
        following = np.searchsorted(words, begins)[:, None] + np.arange(1, _LONGEST_HEADER + 1)
        starts = words.take(following, mode="clip")
        is_verb = self.has_word(starts, *_VERBS) & self.is_outside(starts) & (starts < ends[:, None])
        return np.asarray(starts[is_verb & (np.cumsum(is_verb, axis=1) == 1)])

    def _strings(self) -> tuple[tuple[Ints, Ints], bool]:
        """Their starts and ends, and whether any has a doubled quote."""
        starts, ends = self.edges[0::2], self.edges[1::2]
        is_string = self.data[starts] == ord("'")
        starts, ends = starts[is_string], ends[is_string]
        goes_on = np.append(ends[:-1] == starts[1:], False)[: len(ends)]  # after a doubled quote
        return (starts[~np.roll(goes_on, 1)], ends[~goes_on]), bool(goes_on.any())
