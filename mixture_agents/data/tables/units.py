"""Numbers that are written with a unit or a currency, such as `5 kg`, `¥100` and `100 USD`."""

import re

import numpy as np

from mixture_agents.data.columns import Column

_CURRENCY = (
    r"[A-Z]{0,3}[$¢£¤¥฿₠-₿￠￡￥￦]|"
    r"USD|EUR|GBP|JPY|CNY|RMB|CHF|CAD|AUD|NZD|INR|BRL|MXN|SEK|NOK|DKK|PLN|CZK|ZAR|KRW|Rs\.?|kr\.?"
)
_UNIT = rf"(?:{_CURRENCY}|[%‰]|[°℃℉]?[^\W\d_]{{0,12}}(?:/[^\W\d_]{{1,5}})?[23]?\.?)"
_AMOUNT = re.compile(rf"[-+]?({_CURRENCY})?\s?[-+]?\d(?:[\d.,'\s]{{0,30}}\d)?\s?({_UNIT})")
_MOST_UNITS = 3  # More, and they are streets or the letters of codes.
_COMPARED = 500
_FREQUENT = 4


def unit_of(text: str) -> str | None:
    """The unit, which is empty for a bare number; None if the text is no amount."""
    found = _AMOUNT.fullmatch(text)
    return found and (found[1] or "") + found[2]


def example(column: Column) -> str | None:
    """A cell with a unit, if most of the column's different texts are amounts in a few units."""
    texts = [text for text in column.distinct[:: 1 + len(column.distinct) // _COMPARED] if text]
    units = {text: unit for text in texts if (unit := unit_of(text)) is not None}
    named = {text: unit.lower() for text, unit in units.items() if unit}
    is_amounts = 2 * len(units) > len(texts) and len(set(named.values())) <= _MOST_UNITS
    return next(iter(named), None) if is_amounts else None


def are_too_varied(column: Column) -> bool:
    """Whether most cells are too rare to serve as categories, as `36 months` and `60 months` do."""
    counts = np.bincount(np.asarray(column.codes), minlength=len(column.distinct))
    counts = counts[column.distinct != ""]
    return len(counts) > _FREQUENT and 2 * counts[counts < _FREQUENT].sum() > counts.sum()
