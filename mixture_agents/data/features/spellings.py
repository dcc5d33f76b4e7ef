"""How a text is cut into parts, and the ways to write one in Unicode.

TensorFlow cannot normalise, so a feature matches each way.
"""

import dataclasses
import functools
import re
import sys
import unicodedata
from collections.abc import Sequence

import numpy as np

from mixture_agents.data.columns import Column
from mixture_agents.data.features.encoding import TAG, VALUE, WORD, Feature
from mixture_agents.data.table_format import LIST_SEPARATOR, MAX_TAGS, MAX_TEXT, composed

WITH_AMOUNT = re.compile(r"(.*):=(-?[0-9]{1,40}(?:\.[0-9]*)?(?:e[-+]?[0-9]{1,2})?)")  # A tag.
_SPACES = " \t\n\v\f\r"
_CURLY = {"'": ("\u2018", "\u2019"), '"': ("\u201c", "\u201d")}
_STRAIGHT = {ord(curly): quote for quote, pair in _CURLY.items() for curly in pair}


def tidy(text: str, match_case: bool) -> str:
    return text.strip(_SPACES) if match_case else text.strip(_SPACES).lower()


def words(text: str) -> list[str]:
    """The runs of letters, marks and digits, in lower case. A long text is cut."""
    return _word(text.isascii()).findall(text[:MAX_TEXT].lower())


def tags(text: str) -> list[str]:
    listed = text.split(LIST_SEPARATOR)[:MAX_TAGS]
    return list(filter(None, (tag.strip(_SPACES) for tag in listed)))


def tag_names(text: str) -> list[str]:
    """The tags less their amounts, which an indicator does not have."""
    if ":=" not in text:
        return tags(text)
    return [found[1] if (found := WITH_AMOUNT.fullmatch(tag)) else tag for tag in tags(text)]


PARTS = {WORD: words, TAG: tag_names}


def of_features(features: Sequence[Feature]) -> list[list[str]]:
    """The spellings that each feature matches, its own first.

    No two features of a column share a spelling.
    """
    taken = {(feature.column, feature.value) for feature in features}
    spelt = []
    for feature in features:
        others = [text for text in _forms(feature.value) if (feature.column, text) not in taken]
        taken.update((feature.column, text) for text in others)
        spelt.append([feature.value, *others])
    return spelt


def plain(text: str) -> str:
    """The one form in which features' values are compared: composed, and with straight quotes."""
    return composed(text).translate(_STRAIGHT)


def normalised(column: Column) -> Column:
    if all(map(str.isascii, column.distinct)):
        return column
    return dataclasses.replace(column, distinct=np.array(list(map(plain, column.distinct)), object))


def keep_forms(features: Sequence[Feature]) -> bool:
    """Whether an earlier release gave features to two forms of one value."""
    values = [feature.value for feature in features if feature.kind == VALUE and feature.value]
    return len(set(map(plain, values))) < len(values)


def _forms(text: str) -> list[str]:
    """A text's spellings: with straight or curly quotes, either line end, and in NFC or NFD."""
    straight = plain(text).replace("\r\n", "\n")
    texts = (text, plain(text), straight, _curled(straight))
    return list(dict.fromkeys(unicodedata.normalize(f, t) for t in texts for f in ("NFC", "NFD")))


def _curled(text: str) -> str:
    """Replaces straight quotes with curly ones, as a word processor or a phone would."""
    for quote, (opening, closing) in _CURLY.items():
        text = re.sub(rf"(?<![^\s(\[]){quote}", opening, text).replace(quote, closing)
    return text


@functools.cache
def _word(is_ascii: bool) -> re.Pattern[str]:
    """Python's `\\w` has the underscore, and lacks the marks that many scripts spell with."""
    codes = range(0x300, 0 if is_ascii else min(sys.maxunicode, 0x1F000))
    marks = "".join(c for c in map(chr, codes) if unicodedata.category(c).startswith("M"))
    return re.compile(rf"(?:[^\W_]|[{marks}])+" if marks else r"[^\W_]+")
