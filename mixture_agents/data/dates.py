"""Reads dates from text in TensorFlow ops, so that training and the export cannot disagree."""

import functools
import re
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import tensorflow as tf

ORDERS = ("dmy", "mdy")
_MONTHS = (
    "jan(?:uary)?", "feb(?:ruary)?", "mar(?:ch)?", "apr(?:il)?", "may", "june?", "july?",
    "aug(?:ust)?", "sep(?:t|tember)?", "oct(?:ober)?", "nov(?:ember)?", "dec(?:ember)?",
)  # fmt: skip
_DAY = 24 * 60
_YEAR = r"(\d{4}|\d\d)\b"
_CLOCK = r",?[ t](\d\d?):(\d\d)(?::\d\d(?:[.,]\d+)?)? ?(?:([ap])m)? ?"
_ZONE = r"(?:z|utc|gmt)?(?:([+-])(\d\d??):?(\d\d)?(?::\d\d)?)?(?: utc|\[[\w/+-]+\])?"
_ISO = rf"^(\d{{4}}|\d\d)-(\d\d?)-(\d\d?)(?:{_CLOCK}{_ZONE})?$"
# Day and month in either order, as in 01/02/2024.
NUMERIC = r"^(\d\d?)[-/.](\d\d?)[-/.]" + _YEAR


class Dates(NamedTuple):
    """int32 tensors shaped as the text."""

    valid: tf.Tensor
    year: tf.Tensor
    month: tf.Tensor
    day: tf.Tensor
    minute: tf.Tensor

    @property
    def days(self) -> tf.Tensor:
        """Since 1 January 1970, a Thursday."""
        return _days(self.year, self.month, self.day)

    def iso(self) -> tf.Tensor:
        """`YYYY-MM-DD HH:MM`, or empty where not valid."""
        two = [self.month, self.day, self.minute // 60, self.minute % 60]
        month, day, hour, minute = (tf.as_string(part, width=2, fill="0") for part in two)
        year = tf.as_string(self.year, width=4, fill="0")
        text = tf.strings.join([year, "-", month, "-", day, " ", hour, ":", minute])
        return tf.where(self.valid, text, "")


def parse(text: tf.Tensor, order: str, utc: bool = True) -> Dates:
    """Reads 2024-12-31, 31 Dec 2024, Dec 31, 2024 and, by `order`, 31/12/24 or 12/31/24.

    With `utc`, a time that has a zone is moved to UTC, the only zone that Parquet keeps.
    """
    text = tf.strings.lower(tf.strings.strip(text))
    for pattern, rewrite in _rewrites(order):
        text = tf.strings.regex_replace(text, pattern, rewrite, replace_global=False)
    matched = tf.strings.regex_full_match(text, _ISO)
    text = tf.where(matched, text, "1970-1-1")
    year, month, day, hour, minute = (_number(text, group) for group in range(1, 6))
    half = tf.strings.regex_replace(text, _ISO, r"\6")
    hour = tf.where(half == "", hour, hour % 12 + tf.where(half == "p", 12, 0))
    year += tf.where(tf.strings.substr(text, 2, 1) == "-", tf.where(year < 69, 2000, 1900), 0)
    length = _days(year + month // 12, month % 12 + 1, 1) - _days(year, month, 1)
    valid = matched & (month >= 1) & (month <= 12) & (day >= 1) & (day <= length)
    valid, minute = valid & (hour < 24) & (minute < 60), hour * 60 + minute
    if not utc:
        return Dates(valid, year, month, day, minute)
    is_west = tf.strings.regex_replace(text, _ISO, r"\7") == "-"
    minute += tf.where(is_west, 1, -1) * (60 * _number(text, 8) + _number(text, 9))
    return Dates(valid, *_calendar(_days(year, month, day) + minute // _DAY), minute % _DAY)


def may_be_date(text: str) -> bool:
    """A quick test that every date passes: it has a day and a year."""
    return re.search(r"\d\D+\d\d", text) is not None


@functools.cache
def parser(order: str, utc: bool) -> Callable[[tf.Tensor], tuple[Dates, tf.Tensor]]:
    """`parse` for `[N]` texts, with their ISO spellings. It is traced once for the process."""

    def run(text: tf.Tensor) -> tuple[Dates, tf.Tensor]:
        dates = parse(text, order, utc)
        return dates, dates.iso()

    return tf.function(run, autograph=False).get_concrete_function(tf.TensorSpec([None], tf.string))


def to_iso(texts: np.ndarray, order: str, utc: bool = True) -> np.ndarray:
    """`YYYY-MM-DD HH:MM` for each text, or "" for one that is no date."""
    spelt = parser(order, utc)(tf.constant(texts, tf.string))[1].numpy()
    return np.array([text.decode() for text in spelt], object)


def _number(text: tf.Tensor, group: int) -> tf.Tensor:
    return tf.strings.to_number(tf.strings.regex_replace(text, _ISO, rf"0\{group}"), tf.int32)


def _rewrites(order: str) -> list[tuple[str, str]]:
    """Each turns one spelling into year-month-day, which no later rule matches."""
    day = r"(\d\d?)(?:st|nd|rd|th)?"
    rules = [
        (r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? ", ""),
        (NUMERIC, r"\3-\2-\1" if order == "dmy" else r"\3-\1-\2"),
        (r"^(\d{4})[/.](\d\d?)[/.](\d\d?)", r"\1-\2-\3"),
    ]
    for number, name in enumerate(_MONTHS, 1):
        rules.append((rf"^{day}[-/. ]*{name}[-/., ]*{_YEAR}", rf"\2-{number}-\1"))
        rules.append((rf"^{name}[-/. ]*{day}[-/., ]+{_YEAR}", rf"\2-{number}-\1"))
    return rules


def _days(year: tf.Tensor, month: tf.Tensor, day: tf.Tensor | int) -> tf.Tensor:
    """Counts years from March, which puts the leap day last."""
    year -= tf.cast(month <= 2, tf.int32)
    leap_days = year // 4 - year // 100 + year // 400
    return 365 * year + leap_days + (153 * ((month + 9) % 12) + 2) // 5 + day - 719_469


def _calendar(days: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """The year, month and day: the inverse of `_days` (Howard Hinnant's `civil_from_days`)."""
    era, of_era = (days + 719_468) // 146_097, (days + 719_468) % 146_097
    year = (of_era - of_era // 1460 + of_era // 36_524 - of_era // 146_096) // 365
    of_year = of_era - (365 * year + year // 4 - year // 100)
    from_march = (5 * of_year + 2) // 153
    day = of_year - (153 * from_march + 2) // 5 + 1
    return 400 * era + year + from_march // 10, (from_march + 2) % 12 + 1, day
