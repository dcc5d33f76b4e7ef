"""The twin of `data/tables/dates.py` in TensorFlow ops, for the export."""

import functools
import math
from collections.abc import Callable

import tensorflow as tf

from mixture_agents.data.tables import dates
from mixture_agents.data.tables.dates import DAY, ISO


def date_features(text: tf.Tensor, order: str, utc: bool) -> tuple[tf.Tensor, tf.Tensor]:
    """Days since 1970 (NaN if not a date), and the places in the week, the year and the day."""
    distinct, places = tf.unique(text)  # Rows share few dates, and parsing is slow.
    valid, days, minute = (tf.gather(part, places) for part in _parser(order, utc)(distinct))
    time = tf.cast(minute, tf.float32) / DAY
    angles = 2 * math.pi * tf.stack([tf.cast(_month(days), tf.float32) / 12, time], axis=1)
    cycles = tf.concat([tf.one_hot(days % 7, 7), tf.cos(angles), tf.sin(angles)], axis=1)
    days = tf.cast(days, tf.float64) + tf.cast(time, tf.float64)
    days = tf.where(valid, days, tf.constant(math.nan, tf.float64))
    return days, tf.where(valid[:, None], cycles, 0.0)


@functools.cache
def _parser(order: str, utc: bool) -> Callable[[tf.Tensor], tuple[tf.Tensor, ...]]:
    """It is traced once for the process."""
    parse = tf.function(lambda text: _parse(text, order, utc), autograph=False)
    return parse.get_concrete_function(tf.TensorSpec([None], tf.string))


def _parse(text: tf.Tensor, order: str, utc: bool) -> tuple[tf.Tensor, ...]:
    """Whether each is a date, its days since 1970, and its minute of the day."""
    text = tf.strings.lower(tf.strings.strip(text))
    for pattern, rewrite in dates.rewrites(order):
        text = tf.strings.regex_replace(text, pattern, rewrite, replace_global=False)
    matched = tf.strings.regex_full_match(text, ISO)
    text = tf.where(matched, text, "1970-1-1")
    year, month, day, hour, minute = (_number(text, group) for group in range(1, 6))
    half = tf.strings.regex_replace(text, ISO, r"\6")
    hour = tf.where(half == "", hour, hour % 12 + tf.where(half == "p", 12, 0))
    year += tf.where(tf.strings.substr(text, 2, 1) == "-", tf.where(year < 69, 2000, 1900), 0)
    valid = matched & (month >= 1) & (month <= 12) & (day >= 1)
    valid &= (day <= dates.month_length(year, month)) & (hour < 24) & (minute < 60)
    minute += hour * 60
    if utc:
        is_west = tf.strings.regex_replace(text, ISO, r"\7") == "-"
        minute += tf.where(is_west, 1, -1) * (60 * _number(text, 8) + _number(text, 9))
    return valid, dates.days(year, month, day) + minute // DAY, minute % DAY


def _number(text: tf.Tensor, group: int) -> tf.Tensor:
    return tf.strings.to_number(tf.strings.regex_replace(text, ISO, rf"0\{group}"), tf.int32)


def _month(days: tf.Tensor) -> tf.Tensor:
    """From 1 to 12, by Howard Hinnant's `civil_from_days`."""
    of_era = (days + 719_468) % 146_097
    year = (of_era - of_era // 1460 + of_era // 36_524 - of_era // 146_096) // 365
    of_year = of_era - (365 * year + year // 4 - year // 100)
    return ((5 * of_year + 2) // 153 + 2) % 12 + 1
