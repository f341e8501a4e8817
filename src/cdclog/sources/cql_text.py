"""Cuts CQL text into statements."""

from __future__ import annotations

import re

from cdclog.cql import syntax
from cdclog.cql.lexer import CqlError, UnfinishedError
from cdclog.cql.parser import parse
from cdclog.cql.script import open_statement, skip_gap, spans
from cdclog.sources.splits import Stretch

CHANGES_SCHEMA = re.compile(rb"(?:create|alter|drop|truncate|use)\b", re.IGNORECASE)
_LOOKAHEAD_WORDS = 4


class CqlCutter:
    def stretches(self, text: bytes) -> list[Stretch]:
        found: list[Stretch] = []
        first = last = count = 0
        for begin, end, is_write in spans(text):
            if is_write:
                first, last, count = first if count else begin, end, count + 1
                continue
            if count:
                found.append(Stretch(first, last, count))
            found.append(Stretch(begin, end, 0))
            count = 0
        return [*found, Stretch(first, last, count)] if count else found

    def ending(self, rest: bytes) -> Stretch | CqlError | None:
        begin = skip_gap(rest, 0)
        if not (last := rest[begin:]):
            return None
        # A writer can stop inside a word or a character, so only text that ends like a statement is judged.
        looks_finished = last.rstrip().endswith(b";")
        try:
            if isinstance(parse(open_statement(last)), syntax.NotAWrite):
                return None
        except CqlError as error:
            awaits_batch_end = isinstance(error, UnfinishedError) and "never closed" not in str(error)
            is_wrong = not isinstance(error, UnfinishedError) and (
                last.endswith(b"\n") or _is_past_mending(last, error)
            )
            if is_wrong or (looks_finished and not awaits_batch_end):
                return Stretch(begin, len(rest), 0)
        return CqlError(str(lacks_its_end(last)), len(rest[:begin].decode(errors="replace")))


def _is_past_mending(statement: bytes, error: CqlError) -> bool:
    """Whether the fault lies further from the end than the parser looks ahead."""
    words = statement.decode(errors="replace")[error.at :].split()
    return len(words) > (_LOOKAHEAD_WORDS if error.at else 1)


def lacks_its_end(statement: bytes) -> CqlError:
    lack = "APPLY BATCH;" if statement[:5].lower() == b"begin" else "';'"
    return CqlError(f"the last statement does not end with {lack}")
