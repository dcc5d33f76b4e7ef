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
_YEAR = r"(\d{4}|\d\d)\b"
_CLOCK = r"(?:,?[ t](\d\d?):(\d\d)(?::\d\d(?:[.,]\d+)?)? ?(?:([ap])m)? ?(?:z|utc|[+-][\d:]+)?)?"
_ISO = r"^(\d{4}|\d\d)-(\d\d?)-(\d\d?)" + _CLOCK + "$"
# Day and month in either order, as in 01/02/2024.
NUMERIC = r"^(\d\d?)[-/.](\d\d?)[-/.]" + _YEAR


class Dates(NamedTuple):
    """int32 tensors shaped as the text. Times are the clock as written; zones are ignored."""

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


def parse(text: tf.Tensor, order: str) -> Dates:
    """Reads 2024-12-31, 31 Dec 2024, Dec 31, 2024 and, by `order`, 31/12/24 or 12/31/24."""
    text = tf.strings.lower(tf.strings.strip(text))
    for pattern, rewrite in _rewrites(order):
        text = tf.strings.regex_replace(text, pattern, rewrite, replace_global=False)
    matched = tf.strings.regex_full_match(text, _ISO)
    text = tf.where(matched, text, "1970-1-1")
    year, month, day, hour, minute = (
        tf.strings.to_number(tf.strings.regex_replace(text, _ISO, rf"0\{group}"), tf.int32)
        for group in range(1, 6)
    )
    half = tf.strings.regex_replace(text, _ISO, r"\6")
    hour = tf.where(half == "", hour, hour % 12 + tf.where(half == "p", 12, 0))
    year += tf.where(tf.strings.substr(text, 2, 1) == "-", tf.where(year < 69, 2000, 1900), 0)
    length = _days(year + month // 12, month % 12 + 1, 1) - _days(year, month, 1)
    valid = matched & (month >= 1) & (month <= 12) & (day >= 1) & (day <= length)
    return Dates(valid & (hour < 24) & (minute < 60), year, month, day, hour * 60 + minute)


def may_be_date(text: str) -> bool:
    """A quick test that every date passes: it has a day and a year."""
    return re.search(r"\d\D+\d\d", text) is not None


@functools.cache
def parser(order: str) -> Callable[[tf.Tensor], tuple[Dates, tf.Tensor]]:
    """`parse` for `[N]` texts, with their ISO spellings. It is traced once for the process."""

    def run(text: tf.Tensor) -> tuple[Dates, tf.Tensor]:
        dates = parse(text, order)
        return dates, dates.iso()

    return tf.function(run, autograph=False).get_concrete_function(tf.TensorSpec([None], tf.string))


def to_iso(texts: np.ndarray, order: str) -> np.ndarray:
    """`YYYY-MM-DD HH:MM` for each text, or "" for one that is no date."""
    spelt = parser(order)(tf.constant(texts, tf.string))[1].numpy()
    return np.array([text.decode() for text in spelt], object)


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
