"""Weighing texts by their words, in any script.

The weights are scikit-learn's own, set up by a pattern alone, so that an export can hold them.
"""

import re
import unicodedata
from collections.abc import Sequence
from functools import cache
from itertools import groupby
from typing import Any

from sklearn.feature_extraction.text import TfidfVectorizer

WORD = r"\w+"
UNSPACED = (
    "\u0e00-\u0eff"  # Thai and Lao
    "\u1000-\u109f\u1780-\u17ff"  # Myanmar and Khmer
    "\u1950-\u19df\u1a20-\u1aaf\u1b00-\u1b7f\ua980-\ua9df"  # Tai, Balinese and Javanese
    "\u3005-\u3007\u3040-\u312f\u31f0-\u31ff\uff66-\uff9f"  # kana and Bopomofo
    "\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003ffff"  # Chinese characters
    "\ua000-\ua48f\uac00-\ud7a3"  # Yi, and Korean, which joins particles to its words
)
"""The letters of scripts in which spaces don't set words apart."""
SEVERAL_WORDS = rf"\w\W* \W*\w|(?:(?=\w)[{UNSPACED}]\W*){{3}}"
PAIRS_FROM = 0.05
"""The share of all words that must be such letters, for pairs to be worth their columns."""
COLUMNS_PER_WORD = 4
"""A word that is not set apart takes one for each of its letters, and for each of their pairs."""


def word_weights(texts: Sequence[str], most: int, **settings: Any) -> TfidfVectorizer:
    """An unfitted vectorizer for the ``most`` commonest words of texts like these.

    A word includes its combining marks. In a script without spaces each letter counts as a word,
    and so does each pair of neighbours.

    >>> word_weights(["很好吃"], 9).build_analyzer()("很好吃")
    ['很', '好', '吃', '很 好', '好 吃']
    >>> word_weights(["खाना अच्छा"], 9).build_analyzer()("खाना अच्छा")
    ['खाना', 'अच्छा']
    """
    pattern = WORD
    whole = " ".join(texts).lower()
    if not whole.isascii() and re.search(rf"\w[{_marks()}]|(?=\w)[{UNSPACED}]", whole):
        letter = rf"(?=\w)[{UNSPACED}][{_marks()}]*"
        pattern = rf"{letter}|(?:[^\W{UNSPACED}][{_marks()}]*)+"
        if re.subn(letter, "", whole)[1] >= PAIRS_FROM * re.subn(pattern, "", whole)[1]:
            most *= COLUMNS_PER_WORD
            settings |= {"ngram_range": (1, 2)}
    return TfidfVectorizer(max_features=most, token_pattern=pattern, **settings)


@cache
def _marks() -> str:
    """Vowel signs, tones and accents, as ranges. Python's own patterns take them for no letter."""
    ranges = []
    for is_mark, run in groupby(map(chr, range(0x20000)), _is_mark):
        if is_mark:
            marks = list(run)
            ranges.append(f"{marks[0]}-{marks[-1]}")
    return "".join(ranges)


def _is_mark(character: str) -> bool:
    is_for_emoji = "\ufe00" <= character <= "\ufe0f"
    return unicodedata.category(character) in {"Mn", "Mc"} and not is_for_emoji
