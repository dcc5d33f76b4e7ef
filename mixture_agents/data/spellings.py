"""The ways to write one text in Unicode. TensorFlow cannot normalise, so a feature matches each."""

import dataclasses
import unicodedata
from collections.abc import Sequence

import numpy as np

from mixture_agents.data.columns import Column
from mixture_agents.data.encoding import VALUE, Feature
from mixture_agents.data.table_format import composed


def of_features(features: Sequence[Feature]) -> list[list[str]]:
    """Each one's texts, its own first. None of them is another's in the same column."""
    taken = {(feature.column, feature.value) for feature in features}
    spelt = []
    for feature in features:
        others = [text for text in _forms(feature.value) if (feature.column, text) not in taken]
        taken.update((feature.column, text) for text in others)
        spelt.append([feature.value, *others])
    return spelt


def normalised(column: Column, features: Sequence[Feature] = ()) -> Column:
    """The column in one form, unless an earlier release gave `features` to two forms of a value."""
    if all(map(str.isascii, column.distinct)):
        return column
    values = [feature.value for feature in features if feature.kind == VALUE]
    if len(set(map(composed, values))) < len(values):
        return column
    texts = np.array(list(map(composed, column.distinct)), object)
    return dataclasses.replace(column, distinct=texts)


def _forms(text: str) -> list[str]:
    """An earlier release also kept Windows' line ends in a CSV's cells."""
    texts = (text, text.replace("\r\n", "\n"))
    return list(dict.fromkeys(unicodedata.normalize(f, t) for t in texts for f in ("NFC", "NFD")))
