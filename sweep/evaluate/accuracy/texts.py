"""How close a text is to the original's, in words."""

import re
import unicodedata

EDITS, WORDS = "edits", "words"
"""Of one sample: the words to insert, delete or replace, and the original's words."""
ONLY_WORDS = "only words"
"""Marks a text of which no other output tells how close it came to changing."""
_WITHOUT_SPACES = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff"
_WORD = re.compile(f"[{_WITHOUT_SPACES}]|[^\\s{_WITHOUT_SPACES}]+")


def words_of(text: str, spoken: bool) -> list[str]:
    """Speech has neither case nor punctuation. In a script without spaces, each sign is a word."""
    if spoken:
        text = "".join(c for c in text.casefold() if not unicodedata.category(c).startswith("P"))
    return _WORD.findall(text)


def word_errors(want: str, got: str, spoken: bool) -> dict[str, int]:
    from rapidfuzz.distance import Levenshtein

    theirs, ours = words_of(want, spoken), words_of(got, spoken)
    return {EDITS: Levenshtein.distance(theirs, ours), WORDS: len(theirs)}
