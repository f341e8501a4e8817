"""Takes users' values out of a message."""

import re

MASK = "(withheld)"

# As `excerpt` writes it. An apostrophe in a word opens nothing.
_QUOTED = r"""(?<!\w)(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")"""
_PIECE = re.compile(rf"{re.escape(MASK)}|({_QUOTED})|(\w+)")
_KEYWORDS = (
    "insert into update delete from set where values using timestamp ttl begin apply batch json and null"
)


def masked(message: str, removed: str = "", kept: str = "") -> str:
    """Without the words of `removed`, and without quotations, but for those of the text that is `kept`."""
    safe = _words(f"{kept} {_KEYWORDS}")
    secret = _words(removed) - safe

    def mask(piece: re.Match[str]) -> str:
        quotation, word = piece.groups()
        if quotation:
            is_safe = (words := _words(quotation)) <= safe and (bool(words) or len(quotation) <= len("'.'"))
            return quotation if is_safe else MASK
        return MASK if word and word.lower() in secret else piece[0]

    return _PIECE.sub(mask, message)


def _words(text: str) -> set[str]:
    return set(re.findall(r"\w+", text.lower()))
