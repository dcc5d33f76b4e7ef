"""An encoding for an export: it gives the same features, and holds no value of any row.

An indicator keeps only fingerprints of its value. Whoever has a value can test it against those,
but cannot list them. A ramp keeps knots that are rounded.
"""

import dataclasses
import math
from collections.abc import Container
from typing import Any

import numpy as np

from mixture_agents.data import encoder, ramps, spellings
from mixture_agents.data.encoding import EQUALS, RAMP, VALUE, WORD, Encoding, Feature, covered_range

# Earlier releases did not round their knots. This moves a feature by a thousandth of a step or
# less, and leaves rounded knots as they are.
_STEPS_PER_GAP = 1024


def sealed(encoding: Encoding) -> Encoding:
    """It can be applied and stored, but not extended."""
    features = [_ramp(each) if each.kind == RAMP else each for each in encoding.features]
    for kind in (VALUE, WORD, EQUALS):
        places = [index for index, feature in enumerate(features) if feature.kind == kind]
        for index, own in zip(
            places, encoder.fingerprints([features[at] for at in places]), strict=True
        ):
            features[index] = Feature(features[index].column, kind, fingerprints=own)
    columns = {
        name: dataclasses.replace(
            column,
            covered=(),
            baseline=None,
            is_wordy=encoding.types[name].is_wordy,
            keeps_forms=spellings.keep_forms(encoding.by_column[name]),
        )
        for name, column in encoding.columns.items()
    }
    return dataclasses.replace(encoding, columns=columns, features=features)


def typical(encoding: Encoding, name: str) -> Any:
    """As in `KnownColumns`, whether the encoding is sealed or not."""
    features = encoding.by_column[name]
    if covered := encoding.columns[name].covered:
        return covered
    for ramp in (feature for feature in features if feature.kind == RAMP):
        return covered_range(np.ldexp(ramp.knots, ramp.exponent or 0).tolist())
    values = [feature for feature in features if feature.kind == VALUE]
    return _Texts(values) if values else ()


@dataclasses.dataclass(frozen=True)
class _Texts(Container[str]):
    features: list[Feature]

    def __contains__(self, text: object) -> bool:
        [(wanted, *_)] = encoder.fingerprints([Feature("", VALUE, text)])
        return any(wanted in own for own in encoder.fingerprints(self.features))


def _ramp(ramp: Feature) -> Feature:
    """As fractions, since among dense ids even a rounded knot would spell somebody's."""
    knots = ramps.blurred(ramp.knots, _STEPS_PER_GAP)
    exponent = math.frexp(np.abs(knots).max())[1]
    return dataclasses.replace(ramp, knots=np.ldexp(knots, -exponent).tolist(), exponent=exponent)
