"""Splits CQL text into statements, for the split planner."""

import re

import numpy as np

from cdclog.cql.parser import syntax
from cdclog.cql.parser.lexer import CqlError, UnfinishedError
from cdclog.cql.parser.splitter import open_statement, skip_gap
from cdclog.cql.parser.statements import parse
from cdclog.sources.splits import ByteRange
from cdclog.sources.statements.vectorized.scanner import ScannedText

CHANGES_SCHEMA = re.compile(rb"(?:create|alter|drop|truncate|use)\b", re.IGNORECASE)
_SEARCH_INDEX = re.compile(rb'(?:\A|"cql"\s*:\s*")alter\s+search\s+index\b', re.IGNORECASE)
_LOOKAHEAD_WORDS = 4


class CqlSplitter:
    def byte_ranges(self, text: bytes) -> list[ByteRange]:
        scan = ScannedText(text)
        opens = ~(scan.is_write & np.roll(scan.is_write, 1))
        opens[:1] = True
        firsts, lasts = np.flatnonzero(opens), np.flatnonzero(np.roll(opens, -1))
        writes = (lasts - firsts + 1) * scan.is_write[firsts]
        return list(map(ByteRange, scan.begins[firsts].tolist(), scan.ends[lasts].tolist(), writes.tolist()))

    def ending(self, rest: bytes) -> ByteRange | CqlError | None:
        begin = skip_gap(rest, 0)
        if not (last := rest[begin:]):
            return None
        # A writer can stop inside a word or a character, so an error near the end may mean nothing.
        looks_finished = last.rstrip().endswith(b";")
        try:
            if isinstance(parse(open_statement(without_attributes(last))), syntax.NotAWrite):
                return None
        except CqlError as error:
            is_unfinished = isinstance(error, UnfinishedError)
            awaits_batch_end = is_unfinished and "never closed" not in str(error)
            is_wrong = not is_unfinished and (last.endswith(b"\n") or _is_beyond_lookahead(last, error))
            if is_wrong or (looks_finished and not awaits_batch_end):
                return ByteRange(begin, len(rest), 0)
        return CqlError(str(unterminated_error(last)), len(rest[:begin].decode(errors="replace")))


def _is_beyond_lookahead(statement: bytes, error: CqlError) -> bool:
    """Whether the error lies further from the end than the parser looks ahead."""
    words = statement.decode(errors="replace")[error.at :].split()
    return len(words) > (_LOOKAHEAD_WORDS if error.at else 1)


def without_attributes(statement: bytes) -> bytes:
    """DSE marks a search index's attributes with @, which is no token of CQL."""
    return statement.replace(b"@", b" ") if _SEARCH_INDEX.search(statement) else statement


def unterminated_error(statement: bytes) -> CqlError:
    lack = "APPLY BATCH;" if statement[:5].lower() == b"begin" else "';'"
    return CqlError(f"the last statement does not end with {lack}")
