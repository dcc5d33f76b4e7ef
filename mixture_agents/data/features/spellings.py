"""The ways to write one text in Unicode. TensorFlow cannot normalise, so a feature matches each."""

import dataclasses
import re
import unicodedata
from collections.abc import Sequence

import numpy as np

from mixture_agents.data.columns import Column
from mixture_agents.data.features.encoding import VALUE, Feature
from mixture_agents.data.table_format import composed

_CURLY = {"'": ("\u2018", "\u2019"), '"': ("\u201c", "\u201d")}
_STRAIGHT = {ord(curly): quote for quote, pair in _CURLY.items() for curly in pair}


def of_features(features: Sequence[Feature]) -> list[list[str]]:
    """Each one's texts, its own first. None of them is another's in the same column."""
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
    """An earlier release also kept Windows' line ends in a CSV's cells."""
    straight = plain(text).replace("\r\n", "\n")
    texts = (text, plain(text), straight, _curled(straight))
    return list(dict.fromkeys(unicodedata.normalize(f, t) for t in texts for f in ("NFC", "NFD")))


def _curled(text: str) -> str:
    """As a word processor or a phone would have it."""
    for quote, (opening, closing) in _CURLY.items():
        text = re.sub(rf"(?<![^\s(\[]){quote}", opening, text).replace(quote, closing)
    return text
